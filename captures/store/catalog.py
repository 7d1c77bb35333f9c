"""Sessions: their labels, how a user names or finds one, and the commands that were launched in them."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from captures import jsonio
from captures.errors import NotFound
from captures.exchange import Stop
from captures.output.serialise import to_json
from captures.sessions.records import CheckResult, ExpectedFile, Launch
from captures.store.database import LABELS_PART, NO_LIMIT, Database, decoding
from captures.store.filters import EVERY_SESSION, SessionFilter, using
from captures.store.runs import LAST_RUN

_LABEL_WORDS = 5
_LABEL_CHARS = 40
_OPENING_CHARS = 120
_TITLE_CHARS = 100
# A stray side call has a session of its own, which is not what anybody means by the last one.
_LAST = """
SELECT id FROM sessions s WHERE run IS NULL
    AND (is_named OR EXISTS (SELECT 1 FROM turns WHERE session = s.id AND role = 'main'))
ORDER BY steady_at DESC LIMIT 1
"""
_BY_OTHER_NAME = """
SELECT id FROM sessions WHERE first_label = ? OR agent_ids LIKE ? ESCAPE '!' ORDER BY steady_at DESC LIMIT 1
"""
_HEAD = """
SELECT id, is_named, started_at, last_at, label, reset_at, run, (SELECT id FROM exchanges WHERE seq = reset_turn)
FROM sessions WHERE id = ?
"""

# SQLite lowers only ASCII, and so does PostgreSQL in an id, so the search comes lowered in both ways.
_HOLDS = "(lower({0}) LIKE :lowered ESCAPE '!' OR lower({0}) LIKE :ascii_lowered ESCAPE '!')".format
_MATCHES = f"""{_HOLDS("s.id || ' ' || coalesce(label, '') || ' ' || coalesce(agent_ids, '') || opening")}
    OR {_HOLDS("(SELECT backend FROM exchanges WHERE session = s.id LIMIT 1)")}"""


@dataclass(slots=True)
class SessionHead:
    """A session, apart from its exchanges and launches."""

    id: str
    is_named: bool
    started_at: float
    last_at: float
    label: str | None = None
    reset_at: float | None = None
    run: str | None = None
    # The id of the last exchange that its reset covers. A bundle of version 1 has only `reset_at`.
    reset_after: str | None = None
    agent_ids: tuple[str, ...] = ()
    title: str | None = None


@dataclass(frozen=True, slots=True)
class AgentNames:
    """What the agent calls a session in its own records."""

    ids: tuple[str, ...] = ()
    title: str | None = None


def as_opening(first_user_text: str) -> str:
    return jsonio.shorten(first_user_text, _OPENING_CHARS)


def label_from_title(title: str | None) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in _masked(title or ""))
    # One that starts with a dash would be taken for an option.
    return " ".join(printable.split()).lstrip("- ")[:_TITLE_CHARS].rstrip()


def _masked(text: str) -> str:
    # The proxy opens a store too, and has no use for the masker's megabyte.
    from captures.masking import mask_keys

    return mask_keys(text)


def _forms_of(wanted: str, session: str) -> tuple[str, ...]:
    """A label is unique, so one that is taken gets the start of the id added."""
    return wanted, f"{wanted}-{session[:4]}", f"{wanted}-{session}"


def _escaped(text: str) -> str:
    return re.sub("([!%_])", r"!\1", text[:1000])


class Reset(NamedTuple):
    session: str
    at: float
    # The number of the last turn that it covers.
    turn: int | None


def _label_from(opening: str) -> str:
    words = re.findall(r"[^\W_]+", _masked(opening).lower())
    return "-".join(words[:_LABEL_WORDS])[:_LABEL_CHARS].rstrip("-")


class Catalog:
    def __init__(self, db: Database) -> None:
        self._db = db
        # How many times it has merged two sessions.
        self.merges = 0

    def ensure(self, session: str, at: float, *, is_named: bool, run: str | None = None) -> None:
        self._db.run(
            "INSERT INTO sessions (id, is_named, started_at, last_at, steady_at, run) VALUES (?1, ?2, ?3, ?3, ?3, ?4)"
            " ON CONFLICT DO NOTHING",
            (session, is_named, at, run),
        )

    def touch(self, session: str, at: float, steady_at: float) -> None:
        update = "UPDATE sessions SET last_at = ?2, steady_at = ?3 WHERE id = ?1 AND steady_at < ?3"
        self._db.run(update, (session, at, steady_at))

    def merge(self, session: str, *, into: str) -> None:
        """Hands over its exchanges, and removes it. What was derived from them must be gone."""
        if times := self._db.one("SELECT last_at, steady_at FROM sessions WHERE id = ?", (session,)):
            self.touch(into, *times)
        self._db.run("UPDATE exchanges SET session = ? WHERE session = ?", (into, session))
        self._db.delete("sessions", "id = ?", (session,))
        self.merges += 1

    def head(self, session: str) -> SessionHead | None:
        row = self._db.one(_HEAD, (session,))
        if row is None:
            return None
        names = self.agent_names(session)
        return replace(SessionHead(*row), is_named=bool(row["is_named"]), agent_ids=names.ids, title=names.title)

    def steady_at(self, session: str) -> float | None:
        """Where its latest turn stands in the order of exchanges. None if there is no such session."""
        at: float | None = self._db.value("SELECT steady_at FROM sessions WHERE id = ?", (session,))
        return at

    def backdate(self, session: str, at: float) -> None:
        self._db.run("UPDATE sessions SET started_at = ?2 WHERE id = ?1 AND started_at > ?2", (session, at))

    def label_of(self, session: str) -> str | None:
        label: str | None = self._db.value("SELECT label FROM sessions WHERE id = ?", (session,))
        return label

    def set_label(self, session: str, wanted: str) -> None:
        self._db.claim(LABELS_PART)
        taken = "SELECT 1 FROM sessions WHERE (label = ?1 OR id = ?1 OR first_label = ?1) AND id != ?2"
        for label in _forms_of(wanted, session):
            if label not in ("last", LAST_RUN) and not self._db.value(taken, (label, session)):
                self._db.run("UPDATE sessions SET label = ? WHERE id = ?", (label, session))
                return

    def describe(self, session: str, first_user_text: str) -> None:
        """Takes a session's opening words, and a label from them, if it has none yet."""
        row = self._db.one("SELECT label, opening FROM sessions WHERE id = ?", (session,))
        if row is None or row["opening"]:
            return
        opening = as_opening(first_user_text)
        self._db.run("UPDATE sessions SET opening = ? WHERE id = ?", (opening, session))
        if row["label"] is None and (label := _label_from(opening)):
            self.set_label(session, label)

    def given_name(self, session: str) -> str | None:
        """The label or the name that the user gave a session. One that was made up for it does not count."""
        is_named = self._db.value("SELECT is_named FROM sessions WHERE id = ?", (session,))
        is_chosen = is_named and not re.fullmatch("[0-9a-f-]{16,}", session)
        return self._given_label(session) or (session if is_chosen else None)

    def _given_label(self, session: str) -> str | None:
        row = self._db.one("SELECT label, opening, title FROM sessions WHERE id = ?", (session,))
        label, opening, title = row or (None, None, None)
        made_up = (*_forms_of(_label_from(opening or ""), session), *_forms_of(label_from_title(title), session))
        return None if label in made_up else label

    def agent_names(self, session: str) -> AgentNames:
        ids, title = self._db.one("SELECT agent_ids, title FROM sessions WHERE id = ?", (session,)) or (None, None)
        return AgentNames(tuple((ids or "").split()), title)

    def set_agent_names(self, session: str, names: AgentNames) -> None:
        """The title becomes the label unless the user gave one. The label that it replaces still finds the session."""
        if (label := label_from_title(names.title)) and not self._given_label(session):
            self._db.run("UPDATE sessions SET first_label = coalesce(first_label, label) WHERE id = ?", (session,))
            self.set_label(session, label)
        # With a space on each side of every id, so that one is found whole.
        ids = jsonio.clean(f" {' '.join(names.ids)} ")
        update = "UPDATE sessions SET agent_ids = ?, title = ? WHERE id = ?"
        self._db.run(update, (ids, label or None, session))

    def span(self, session: str) -> tuple[float, float]:
        """From its first request to the end of its last reply."""
        last_end = "SELECT ended_at FROM turns WHERE session = s.id ORDER BY seq DESC LIMIT 1"
        row = self._db.one(f"SELECT started_at, last_at, ({last_end}) FROM sessions s WHERE id = ?", (session,))
        started_at, last_at, ended_at = row or (0, 0, 0)
        return started_at, max(last_at, ended_at or 0)

    def during(self, start: float, end: float) -> list[str]:
        query = "SELECT id FROM sessions WHERE run IS NULL AND last_at >= ? AND started_at <= ?"
        return self._db.column(query, (start, end))

    def call_ids(self, session: str) -> set[str]:
        return set(self._db.column("SELECT id FROM calls WHERE session = ? AND id IS NOT NULL", (session,)))

    def opening_of(self, session: str) -> str:
        return str(self._db.value("SELECT opening FROM sessions WHERE id = ?", (session,)) or "")

    def exact(self, reference: str) -> str | None:
        """The session with this id, label or agent's id. `last` is the recording with the latest inference request."""
        query = "SELECT id FROM sessions WHERE id = ?1 OR label = ?1 ORDER BY id != ?1"
        session: str | None = self._db.value(query, (jsonio.clean(reference),))
        return session or (self._db.value(_LAST) if reference == "last" else self._by_other_name(reference))

    def _by_other_name(self, reference: str) -> str | None:
        """A conversation that the agent resumed may be in several sessions, of which this is the latest."""
        reference = jsonio.clean(reference)
        session: str | None = self._db.value(_BY_OTHER_NAME, (reference, f"% {_escaped(reference)} %"))
        return self._db.location.unsaved_ids.get(reference, session) if reference else None

    def with_prefix(self, prefix: str) -> list[str]:
        query = "SELECT id FROM sessions WHERE id >= ? AND id < ? ORDER BY id LIMIT 4"
        return self._db.column(query, (prefix, prefix + "\U0010ffff")) if prefix else []

    def resolve(self, reference: str) -> str:
        if session := self.exact(reference):
            return session
        matches = self.with_prefix(reference)
        if len(matches) == 1:
            return matches[0]
        if self._db.one("SELECT id FROM runs WHERE id = ?", (jsonio.clean(reference),)):
            raise NotFound(f"{reference} is a run, not a session; `tachograph runs {reference}` shows it")
        if matches:
            raise NotFound(f"{reference!r} starts several sessions' ids ({', '.join(matches)}); give more of the id")
        if not self.newest(1):
            raise NotFound(f"no session is recorded in {self._db.location}; record one with `tachograph run`")
        raise NotFound(f"no session has the label or id {reference!r}; `tachograph sessions` lists them")

    def newest(
        self, limit: int | None = None, run: str | None = None, wanted: SessionFilter = EVERY_SESSION
    ) -> list[str]:
        """The recordings, or the sessions that a run made."""
        which, (sql, values) = "run IS NULL" if run is None else "run = :run", wanted.condition(self._db)
        query = f"SELECT id FROM sessions s WHERE {which} AND {sql} ORDER BY steady_at DESC LIMIT :limit"
        return self._db.column(query, values | {"run": run, "limit": limit or NO_LIMIT})

    def find(self, text: str, wanted: SessionFilter, limit: int | None = None) -> list[str]:
        """The recordings that match, the most recently used first."""
        sql, values = wanted.condition(self._db)
        pattern, matches = f"%{_escaped(text)}%", _MATCHES
        for table, column in (("turns", "model"), ("calls", "name")) if text else ():
            uses = using(self._db, table, column, text)
            matches, values = f"{matches} OR {uses.sql}", values | uses.values
        ascii_lowered = re.sub("[A-Z]+", lambda capitals: capitals[0].lower(), pattern)
        matching = f"SELECT id FROM sessions s WHERE run IS NULL AND {sql} AND ({matches})"
        return self._db.column(
            f"{matching} ORDER BY steady_at DESC LIMIT :limit",
            values | {"lowered": pattern.lower(), "ascii_lowered": ascii_lowered, "limit": limit or NO_LIMIT},
        )

    def every(self) -> list[str]:
        return self._db.column("SELECT id FROM sessions ORDER BY started_at")

    def reset(self, session: str, at: float, last_turn: int = NO_LIMIT) -> None:
        """Takes its turns up to `last_turn` out of the counts. `at` is for the record, and decides nothing."""
        self._db.run(
            "UPDATE sessions SET reset_at = ?2,"
            " reset_turn = (SELECT max(seq) FROM turns WHERE session = ?1 AND seq <= ?3) WHERE id = ?1",
            (session, at, last_turn),
        )
        self._db.announce(jsonio.dumps([session, at, self.reset_turn(session) or None]).decode())

    def extend_reset(self, session: str, last_turn: int) -> None:
        self._db.run("UPDATE sessions SET reset_turn = ? WHERE id = ?", (last_turn, session))

    def resets(self) -> list[Reset]:
        """The last reset of each session that has had one."""
        query = "SELECT id, reset_at, reset_turn FROM sessions WHERE reset_at IS NOT NULL"
        return [Reset(*row) for row in self._db.all(query)]

    def reset_turn(self, session: str) -> int:
        """Limits count the turns after this one: 0 if the session was never reset."""
        return self._db.value("SELECT reset_turn FROM sessions WHERE id = ?", (session,)) or 0

    def last_reset_turn(self, session: str, head: SessionHead) -> int:
        """The number here of the last turn that the reset in another store's `head` covers."""
        if head.reset_after:
            return self._db.value("SELECT seq FROM exchanges WHERE id = ?", (head.reset_after,)) or 0
        query = "SELECT max(seq) FROM turns WHERE session = ? AND started_at < ?"
        return self._db.value(query, (session, head.reset_at)) or 0

    def add_launch(self, session: str, launch: Launch) -> None:
        details = jsonio.plain(to_json(launch))
        row = (session, details.pop("started_at"), jsonio.dumps(details).decode())
        self._db.run("INSERT INTO launches VALUES (?, ?, ?)", row)

    def launches(self, session: str) -> list[Launch]:
        rows = self._db.all("SELECT * FROM launches WHERE session = ? ORDER BY started_at", (session,))
        with decoding(f"a launch of session {session}"):
            return [launch_of(row["started_at"], jsonio.loads(row["details"])) for row in rows]

    def final_launch(self, session: str, last_at: float) -> Launch | None:
        """None if the session went on after it, until `last_at`."""
        launches = self.launches(session)
        return launches[-1] if launches and launches[-1].ended_at >= last_at else None


def launch_of(started_at: float, details: jsonio.Json) -> Launch:
    files = [ExpectedFile(**file) for file in details["expected_files"]]
    others: jsonio.Json = {"started_at": started_at, "expected_files": files}
    others |= {"check": CheckResult(**details["check"])} if details.get("check") else {}
    others |= {"stop": Stop(**details["stop"])} if details.get("stop") else {}
    return Launch(**details | others)
