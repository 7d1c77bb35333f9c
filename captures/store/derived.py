"""Turns, calls and findings: everything that can be worked out again from the raw exchanges."""

import re
from collections.abc import Callable
from dataclasses import asdict, fields
from operator import attrgetter
from typing import Any, NamedTuple

from captures import jsonio
from captures.agents.base import Role
from captures.checks.finding import Finding
from captures.exchange import Stop
from captures.sessions.records import UNREAD, Call, CallStatus, Opening, Outcome, Report, Task, Turn
from captures.store.database import NO_LIMIT, Database, Row, insert_in_order, update_in_order
from captures.store.digests import Digests, StoredDigests

# Raise it whenever the same bytes would be read differently.
ANALYSER_VERSION = 2

# The fields that are columns as they stand. Those of the end are apart, so that it leaves most indexes untouched.
_OF_END = (
    *("outcome", "ended_at", "reply_key", "invites_retry", "reached_backend"),
    *("prompt_tokens", "completion_tokens", "may_be_cached", "model"),
)
_NOT_AS_THEY_STAND = ("stop", "is_continued", "digests", "report")
_OF_START = [field.name for field in fields(Turn) if field.name not in (*_OF_END, *_NOT_AS_THEY_STAND)]
_start_of, _end_of = attrgetter(*_OF_START), attrgetter(*_OF_END)
_TURN_FLAGS = [place for place, field in enumerate(fields(Turn)) if field.type is bool]
_UNSET = asdict(Report())
_values_of = attrgetter(*_UNSET)
_IS_CONTINUED = "EXISTS (SELECT 1 FROM turns WHERE parent = t.seq)"
# In the order of a turn's fields, and then three that go into other fields.
_READ = {field.name: field.name for field in fields(Turn)} | {"stop": "stop_code", "is_continued": _IS_CONTINUED}
_BESIDES = "stop_reason, digests_hash, digests_parent"
_TURNS = f"SELECT {', '.join(_READ.values())}, {_BESIDES} FROM turns t"
_BRIEFLY = _READ | {"digests": "NULL", "is_continued": "FALSE"}
_IN_BRIEF = f"SELECT {', '.join(_BRIEFLY.values())}, {_BESIDES} FROM turns WHERE seq = ?"
_CALL_COLUMNS = [field.name for field in fields(Call)]
_CALLS = f"SELECT {', '.join(_CALL_COLUMNS)} FROM calls"
_DIGESTS = f"SELECT session, {', '.join(StoredDigests._fields)} FROM turns WHERE seq = ?"
# Far more than the agents that run at once with one opening.
_CANDIDATES = 300
_CALLS_WITH_TASKS = 1000
_RECENT = "run IS NULL AND steady_at > ? AND NOT is_named"
_ESCAPES = re.compile(r"(\\\\)|\\u0000")
_ENDED = (*_OF_END, "analyser", "used_tokens", "report", "stop_code", "stop_reason")
_ADD_TURN = insert_in_order("turns", (*_OF_START, *_ENDED, *StoredDigests._fields))
_END_TURN = update_in_order("turns", _ENDED, "seq")
_SETTLED = ("kinds", "status", "detail", "settled_by", "has_result")
_OF_CALL = [name for name in _CALL_COLUMNS if name not in (*_SETTLED, "tasks", "seq")]
_own_of = attrgetter(*_OF_CALL)
_ADD_CALL = insert_in_order("calls", (*_OF_CALL, "tasks", *_SETTLED))
_SAVE_CALL = update_in_order("calls", (*_OF_CALL, "tasks", *_SETTLED), "seq")
_SETTLE_CALL = update_in_order("calls", _SETTLED, "seq")
_REPLAYABLE = """
SELECT e.id, t.seq, t.started_at, t.ended_at, e.api FROM turns t JOIN exchanges e USING (seq)
WHERE t.session = :session AND t.outcome IS NOT NULL AND length(t.digests) > 0
    AND (:side_calls OR t.role = 'main')
    AND (t.outcome = 'ok' OR NOT :only_answered)
    -- A guard refused it, so no model ever saw it.
    AND (t.reached_backend OR t.outcome != 'stopped')
    -- A failed attempt that the agent sent again counts once.
    AND NOT (t.invites_retry AND EXISTS (
        SELECT 1 FROM turns r WHERE r.parent = t.seq AND r.is_retry AND (r.reached_backend OR r.outcome != 'stopped')
    ))
ORDER BY t.steady_at, t.seq
"""
_OF_RUN = """
SELECT e.id, t.seq, t.started_at, t.ended_at, e.api FROM turns t JOIN exchanges e USING (seq)
WHERE t.session IN (SELECT id FROM sessions WHERE run = ?) AND t.ended_at IS NOT NULL
ORDER BY t.seq
"""
_AROUND = """
SELECT e.id, t.seq, t.started_at, coalesce(t.ended_at, :end), e.api FROM exchanges e JOIN turns t USING (seq)
WHERE e.started_at BETWEEN :start AND :end AND t.reached_backend ORDER BY t.started_at
"""
_TRAFFIC = """
SELECT t.seq, t.session, t.role, t.model, e.backend, e.machine, t.started_at, t.ended_at
FROM exchanges e JOIN turns t USING (seq)
WHERE e.started_at BETWEEN ? AND ? AND t.reached_backend AND t.ended_at IS NOT NULL ORDER BY t.started_at, t.seq
"""
_ORDER = """
SELECT seq, started_at, steady_at, CASE WHEN extends_parent THEN parent ELSE 0 END FROM turns
WHERE session = ? AND seq > ? ORDER BY seq
"""


class TurnOrder(NamedTuple):
    seq: int
    started_at: float
    steady_at: float
    # The turn whose messages it adds to, or 0.
    extends: int


class Span(NamedTuple):
    """An ended turn."""

    exchange: str
    seq: int
    started_at: float
    ended_at: float
    api: str


class Served(NamedTuple):
    """An ended turn that reached a backend."""

    seq: int
    session: str
    role: str
    model: str | None
    backend: str
    machine: str
    started_at: float
    ended_at: float


class Derived:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._digests = Digests(db)

    def add(self, turn: Turn) -> None:
        """Stores a new turn, which may have ended."""
        self._db.run(_ADD_TURN, (*_start_of(turn), *_ended(turn), *self._digests.stored(turn)))

    def end(self, turn: Turn) -> None:
        """Stores what a turn has gained since it was added."""
        self._db.run(_END_TURN, (*_ended(turn), turn.seq))

    def add_findings(self, turn: int, findings: list[Finding]) -> None:
        for finding in findings:
            row = (turn, finding.kind, finding.fault, finding.message, _queryable(finding.details))
            self._db.run("INSERT INTO findings VALUES (?, ?, ?, ?, ?)", row)

    def forget(self, session: str, from_turn: int = 0) -> None:
        since = (session, from_turn)
        self._db.delete("findings", "turn IN (SELECT seq FROM turns WHERE session = ? AND seq >= ?)", since)
        self._db.delete("calls", "session = ? AND turn >= ?", since)
        self._db.delete("turns", "session = ? AND seq >= ?", since)

    def hand_over(self, turns: list[int], *, to: str) -> None:
        """Gives them to another session, with their exchanges. They are then to be derived again."""
        for turn in turns:
            for table, column in (("exchanges", "seq"), ("turns", "seq"), ("calls", "turn")):
                self._db.run(f"UPDATE {table} SET session = ? WHERE {column} = ?", (to, turn))

    def withdraw(self, turn: int, kind: str, is_wrong: Callable[[Finding], bool]) -> None:
        """Removes the findings of a turn that a later request has shown to be wrong."""
        query = "SELECT rowid, fault, message, details FROM findings WHERE turn = ? AND kind = ?"
        for row in self._db.all(query, (turn, kind)):
            if is_wrong(Finding(kind, row["fault"], row["message"], jsonio.loads(row["details"]))):
                self._db.run("DELETE FROM findings WHERE rowid = ?", (row["rowid"],))

    def save_call(self, call: Call) -> None:
        values = (*_own_of(call), " ".join(map(":".join, call.tasks)), *_settled(call))
        if call.seq is None:
            call.seq = self._db.insert(_ADD_CALL, values, "seq")
        else:
            self._db.run(_SAVE_CALL, (*values, call.seq))

    def settle_call(self, call: Call) -> None:
        """As `save_call`, where only what comes of a result may have changed."""
        if call.seq is None:
            self.save_call(call)
        else:
            self._db.run(_SETTLE_CALL, (*_settled(call), call.seq))

    def turn(self, seq: int) -> Turn | None:
        return next(iter(self._turns("WHERE seq = ?", seq)), None)

    def turn_in_brief(self, seq: int) -> Turn | None:
        """Without its digests, which grow with its history."""
        row = self._db.one(_IN_BRIEF, (seq,))
        return _turn(row, b"") if row else None

    def digests_of(self, turn: Turn) -> bytes:
        """Read now, if the turn was read in brief."""
        if turn.digests or not (row := self._db.one(_DIGESTS, (turn.seq,))):
            return turn.digests
        return self._digests.of(row)

    def analyser_of(self, seq: int) -> int | None:
        version: int | None = self._db.value("SELECT analyser FROM turns WHERE seq = ?", (seq,))
        return version

    def outdated_turns(self, session: str) -> set[int]:
        """Those that an older analyser read."""
        query = "SELECT seq FROM turns WHERE session = ? AND analyser < ?"
        return set(self._db.column(query, (session, ANALYSER_VERSION)))

    def findings_of(self, turn: int) -> list[Finding]:
        rows = self._db.all("SELECT * FROM findings WHERE turn = ? ORDER BY rowid", (turn,))
        return [Finding(row["kind"], row["fault"], row["message"], jsonio.loads(row["details"])) for row in rows]

    def latest_main_turns(self, count: int) -> list[Turn]:
        """Of every session, the latest first. Those in flight are left out."""
        return self._turns("WHERE role = 'main' AND outcome IS NOT NULL ORDER BY seq DESC LIMIT ?", count)

    def turn_order(self, session: str, *, after: int) -> list[TurnOrder]:
        return [TurnOrder(*row) for row in self._db.all(_ORDER, (session, after))]

    def first_turns_since(self, since: float, *, but_not_of: str) -> list[Turn]:
        """Of the sessions with no name, the earliest first. Titles do not count."""
        first = "SELECT min(seq) FROM turns WHERE session = s.id AND role != 'title'"
        firsts = f"SELECT ({first}) FROM sessions s WHERE {_RECENT} AND id != ?"
        clause = f"WHERE seq IN ({firsts}) AND steady_at > ? ORDER BY steady_at LIMIT {_CANDIDATES}"
        return self._turns(clause, since, but_not_of, since)

    def turns_after_twins(self, opening: Turn, since: float) -> list[Turn]:
        """The main turns of other sessions with this opening and no name, unless they extend a later turn."""
        others = f"SELECT id FROM sessions WHERE {_RECENT} AND id != ?"
        twins = f"SELECT session FROM turns WHERE request_key = ? AND session IN ({others})"
        is_plain = "SELECT 1 FROM turns p WHERE p.seq = t.parent AND t.extends_parent AND p.request_key != ?"
        clause = (
            f"WHERE session IN ({twins}) AND steady_at > ? AND role = 'main' AND request_key != ?"
            f" AND NOT EXISTS ({is_plain}) ORDER BY steady_at LIMIT {_CANDIDATES}"
        )
        key = opening.request_key
        return self._turns(clause, key, since, opening.session, since, key, key)

    def turns_answering(self, turn: int, among: list[int]) -> set[int]:
        """Those whose history brought a call with the id of one of this turn's."""
        query = (
            "SELECT turn FROM calls WHERE position IS NULL AND id IN (SELECT id FROM calls WHERE turn = ?)"
            f" AND turn IN ({', '.join('?' * len(among))})"
        )
        return set(self._db.column(query, (turn, *among)))

    def replayable_turns(self, session: str, *, side_calls: bool, only_answered: bool) -> list[Span]:
        parameters = {"session": session, "side_calls": side_calls, "only_answered": only_answered}
        return [Span(*row) for row in self._db.all(_REPLAYABLE, parameters)]

    def turns_of_run(self, run: str) -> list[Span]:
        return [Span(*row) for row in self._db.all(_OF_RUN, (run,))]

    def turns_between(self, start: float, end: float) -> list[Span]:
        """Those of any session that began then and reached a backend. One in flight lasts until `end`."""
        return [Span(*row) for row in self._db.all(_AROUND, {"start": start, "end": end})]

    def served_between(self, start: float, end: float) -> list[Served]:
        """Those of any session that began then, the earliest first."""
        return [Served(*row) for row in self._db.all(_TRAFFIC, (start, end))]

    def calls_in(self, session: str) -> list[Call]:
        return self._calls("WHERE session = ? ORDER BY seq", session)

    def calls_shown_at(self, turn: int) -> list[Call]:
        """Those of its reply, and those that it brought only as history."""
        return self._calls("WHERE turn = ? ORDER BY seq", turn)

    def failed_calls(self, session: str) -> list[Call]:
        return self._calls("WHERE session = ? AND status = 'failed' ORDER BY seq + 0", session)

    def unread_results(self, session: str) -> tuple[int, list[Call]]:
        """How many calls are `is_unread`, and one of them whose status is unknown, if there is one."""
        unread = f"WHERE session = ? AND kinds LIKE '%{UNREAD}%' AND status"
        count = self._db.value(f"SELECT count(*) FROM calls {unread} != 'failed'", (session,))
        return count, self._calls(f"{unread} = 'unknown' LIMIT 1", session) if count else []

    def calls_settled_since(self, session: str, turn: int) -> list[Call]:
        return self._calls("WHERE session = ? AND settled_by >= ? ORDER BY seq", session, turn)

    def statuses_settled_by(self, turn: Turn) -> list[CallStatus]:
        query = "SELECT status FROM calls WHERE turn IN (?1, ?2) AND settled_by = ?1 ORDER BY seq"
        return list(map(CallStatus, self._db.column(query, (turn.seq, turn.parent))))

    # The History protocol.

    def turns_with_request(self, key: bytes, session: str | None) -> list[Turn]:
        return self._candidates("request_key", key, session)

    def turns_with_reply(self, key: bytes, session: str | None) -> list[Turn]:
        return self._candidates("reply_key", key, session)

    def last_main_turn(self, session: str, before: int = NO_LIMIT) -> Turn | None:
        clause = "WHERE session = ? AND role = 'main' AND seq < ? ORDER BY seq DESC LIMIT 1"
        return next(iter(self._turns(clause, session, before)), None)

    def turns_before(self, turn: Turn, count: int) -> list[Turn]:
        """In its session, the latest first."""
        return self._turns("WHERE session = ? AND seq < ? ORDER BY seq DESC LIMIT ?", turn.session, turn.seq, count)

    def has_preamble(self, key: bytes, before: int) -> bool:
        return bool(self._db.value("SELECT 1 FROM turns WHERE preamble_key = ? AND seq < ? LIMIT 1", (key, before)))

    def recent_agents(self, since: float, session: str | None) -> list[Opening]:
        """Sessions whose turns have tools, the latest first. A given `session` counts whatever its age."""
        query = (
            f"SELECT id, opening FROM sessions s WHERE {'id = ?' if session else _RECENT}"
            " AND EXISTS (SELECT 1 FROM turns WHERE session = s.id AND role IN ('main', 'subagent') AND has_tools)"
            " ORDER BY steady_at DESC LIMIT 50"
        )
        return [Opening(*row) for row in self._db.all(query, (session or since,))]

    def titles_without_a_turn(self, since: float) -> list[Opening]:
        query = (
            f"SELECT id, opening FROM sessions s WHERE {_RECENT}"
            " AND NOT EXISTS (SELECT 1 FROM turns WHERE session = s.id AND role != 'title')"
            " ORDER BY steady_at LIMIT 50"
        )
        return [Opening(*row) for row in self._db.all(query, (since,))]

    def openings_since(self, turn: int, session: str | None) -> list[int]:
        """The later turns that continue none, and may be a subagent's. Without a `session`, of those with no name."""
        own = "s.id = ?" if session else "s.run IS NULL AND NOT s.is_named"
        query = (
            "SELECT seq FROM turns t WHERE seq > ? AND parent IS NULL AND role IN ('main', 'subagent', 'auxiliary')"
            f" AND EXISTS (SELECT 1 FROM sessions s WHERE s.id = t.session AND {own}) ORDER BY seq LIMIT {_CANDIDATES}"
        )
        return self._db.column(query, (turn, session) if session else (turn,))

    def has_title(self, session: str) -> bool:
        query = "SELECT 1 FROM turns WHERE session = ? AND role = 'title' AND NOT invites_retry LIMIT 1"
        return bool(self._db.value(query, (session,)))

    def calls_with_task(self, key: str, session: str | None) -> list[Call]:
        """Among the latest calls that have tasks, the latest first."""
        latest = f"SELECT seq FROM calls WHERE tasks != '' ORDER BY seq DESC LIMIT {_CALLS_WITH_TASKS}"
        found = f"WHERE seq IN ({latest}) AND tasks LIKE ?"
        if session is not None:
            return self._calls(f"{found} AND session || '' = ? ORDER BY seq DESC", f"%{key}:%", session)
        unnamed = "NOT (SELECT is_named FROM sessions WHERE id = calls.session)"
        return self._calls(f"{found} AND {unnamed} ORDER BY seq DESC", f"%{key}:%")

    def calls_of(self, turn: int) -> list[Call]:
        return self._calls("WHERE turn = ? AND position IS NOT NULL ORDER BY position", turn)

    def call_with_id(self, session: str, call_id: str) -> Call | None:
        # The index has only the start of an id, because PostgreSQL refuses a long key.
        # With a plain `id = ?2`, SQLite would fill that into the other term, which then fits no index.
        same = "session = ?1 AND substr(id, 1, 64) = substr(?2, 1, 64) AND id || '' = ?2"
        row = self._db.one(f"{_CALLS} WHERE {same} ORDER BY seq DESC LIMIT 1", (session, call_id))
        return _call(row) if row else None

    def last_call(self, session: str) -> Call | None:
        row = self._db.one(f"{_CALLS} WHERE session = ? ORDER BY seq DESC LIMIT 1", (session,))
        return _call(row) if row else None

    def _candidates(self, column: str, key: bytes, session: str | None) -> list[Turn]:
        newest = f"ORDER BY seq DESC LIMIT {_CANDIDATES}"
        if session is not None:
            # As an expression, the session cannot tempt the planner to its own index.
            return self._turns(f"WHERE {column} = ? AND session || '' = ? {newest}", key, session)
        unnamed = "NOT (SELECT is_named FROM sessions WHERE id = t.session)"
        return self._turns(f"WHERE {column} = ? AND {unnamed} {newest}", key)

    def _turns(self, clause: str, *parameters: object) -> list[Turn]:
        return [_turn(row, self._digests.of(row)) for row in self._db.all(f"{_TURNS} {clause}", parameters)]

    def _calls(self, clause: str, *parameters: object) -> list[Call]:
        return [_call(row) for row in self._db.all(f"{_CALLS} {clause}", parameters)]


def _ended(turn: Turn) -> tuple[object, ...]:
    stop = (turn.stop.code, turn.stop.reason) if turn.stop else (None, None)
    return (*_end_of(turn), ANALYSER_VERSION, turn.used_tokens, _queryable(_stored(turn.report)), *stop)


def _settled(call: Call) -> tuple[object, ...]:
    return " ".join(call.kinds), call.status.value, call.detail, call.settled_by, call.has_result


def _queryable(value: dict[str, Any]) -> str:
    """PostgreSQL's JSON operators fail on a NUL, half a surrogate pair or NaN anywhere in the value."""
    text = jsonio.dumps(value).decode()
    if "\\u" in text or "NaN" in text or "Infinity" in text:
        text = _ESCAPES.sub(lambda escape: escape[1] or "\ufffd", jsonio.dumps(jsonio.plain(value)).decode())
    return text


def _stored(report: Report) -> dict[str, Any]:
    """Leaves out what is not set. One reason often explains many unknown figures, so it is stored once."""
    pairs = zip(_UNSET.items(), _values_of(report), strict=True)
    values = {name: value for (name, unset), value in pairs if value != unset}
    names: dict[str, list[str]] = {}
    for name, reason in report.unknown.items():
        names.setdefault(reason, []).append(name)
    return values | {"unknown": {reason: " ".join(own) for reason, own in names.items()}} if names else values


def _report(stored: str) -> Report:
    report = Report(**jsonio.loads(stored))
    report.unknown = {name: reason for reason, names in report.unknown.items() for name in names.split()}
    return report


def _turn(row: Row, digests: bytes) -> Turn:
    *values, reason, _, _ = row
    for place in _TURN_FLAGS:
        values[place] = bool(values[place])
    turn = Turn(*values)
    turn.role, turn.outcome = Role(turn.role), turn.outcome and Outcome(turn.outcome)
    turn.digests, turn.report = digests, _report(row["report"])
    turn.stop = Stop(row["stop_code"], reason) if turn.stop else None
    return turn


def _call(row: Row) -> Call:
    *own, kinds, status, detail, settled_by, has_result, tasks, seq = row
    call = Call(*own)
    call.kinds, call.status, call.detail, call.seq = kinds.split(), CallStatus(status), detail, seq
    call.settled_by, call.has_result = settled_by, bool(has_result)
    if tasks != "":
        call.tasks = [Task(*task.partition(":")[::2]) for task in tasks.split()]
    return call
