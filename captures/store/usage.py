"""What a session has used: in all, and of each limit that is set."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from captures import jsonio
from captures.errors import NotFound
from captures.exchange import Stop
from captures.output.serialise import IF_SET
from captures.output.sharing import ModelName, Safe
from captures.sessions.limits import DEFAULT_ERROR_KINDS, Error, Limits, Tally, backend_error_runs, errors_among
from captures.sessions.records import Outcome, Turn, seconds_between
from captures.store import Store
from captures.store.database import NO_LIMIT

_COUNTED = "FROM turns WHERE session = :session AND seq > :since"
_REFUSED = "coalesce(outcome = 'stopped' AND NOT reached_backend, FALSE)"
_IS_RUN = "EXISTS (SELECT 1 FROM sessions WHERE id = :session AND run IS NOT NULL)"
# A resumed replay sends its interrupted turn again. An agent's has been used.
_MAIN = f"{_COUNTED} AND role = 'main' AND NOT ({_IS_RUN} AND coalesce(outcome, '') = 'interrupted')"
_CALLS = "FROM calls WHERE session = :session AND turn > :since"
_TOTALS = """
SELECT s.id, s.label, s.run, s.started_at, s.last_at, CASE WHEN s.reset_turn > 0 THEN s.reset_at END AS reset_at,
    count(t.seq) FILTER (WHERE role = 'main') AS turns,
    count(t.seq) FILTER (WHERE role != 'main') AS side_calls,
    sum(prompt_tokens) FILTER (WHERE role = 'main') AS prompt_tokens,
    sum(completion_tokens) FILTER (WHERE role = 'main') AS completion_tokens,
    (SELECT count(*) FROM calls WHERE session = s.id) AS calls, s.agent_ids,
    min(model) FILTER (WHERE role = 'main') AS one_model, max(model) FILTER (WHERE role = 'main') AS other_model
FROM sessions s LEFT JOIN turns t ON t.session = s.id WHERE s.id = ? GROUP BY s.id
"""
_ALL_MAIN = "FROM turns WHERE session = ? AND role = 'main'"
_MODELS = f"SELECT model {_ALL_MAIN} AND model IS NOT NULL GROUP BY 1 ORDER BY min(seq)"
_LAST_ENDING = f"SELECT seq, outcome, stop_code, stop_reason {_ALL_MAIN} ORDER BY seq DESC LIMIT 1"
_FINDINGS = """
SELECT kind, count(*) FROM findings WHERE turn IN (SELECT seq FROM turns WHERE session = ?) GROUP BY kind ORDER BY kind
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Session:
    id: Safe
    label: str | None
    run: Safe | None
    started_at: float
    last_at: float
    models: list[ModelName]
    turns: int
    side_calls: int
    calls: int
    # As the error cap counts them: of the kinds that it was given, since the last reset.
    errors: int
    findings: dict[Safe, int]
    prompt_tokens: int | None
    completion_tokens: int | None
    # Of the last main turn. None while it is in flight.
    outcome: Safe | None
    stop: Stop | None
    max_errors: int | None = field(default=None, metadata=IF_SET)
    reset_at: float | None = field(default=None, metadata=IF_SET)
    # Hermes' own ids for it: its conversations, and then their subagents.
    agent_ids: list[str] | None = field(default=None, metadata=IF_SET)
    # The state of the check that ran after its last turn.
    check: Safe | None = field(default=None, metadata=IF_SET)


class ErrorCount(NamedTuple):
    errors: list[Error]
    cap: int | None

    @property
    def numbers(self) -> dict[Error, int]:
        return {error: number for number, error in enumerate(self.errors, 1)}


def session_totals(store: Store, session: str, counted: ErrorCount | None = None) -> Session:
    """`counted` is for a caller that has counted the errors already."""
    db = store.db
    if (row := db.one(_TOTALS, (session,))) is None:
        raise NotFound(f"session {session} is not in the store")
    last, outcome, code, reason = db.one(_LAST_ENDING, (session,)) or (None, None, None, "")
    errors, cap = counted or _error_count(store, session, last)
    launch = store.catalog.final_launch(session, row["last_at"])
    totals = dict(zip(row.keys(), row, strict=True))
    agent_ids, model, other_model = map(totals.pop, ("agent_ids", "one_model", "other_model"))
    return Session(
        **totals,
        check=launch.check.state if launch and launch.check else None,
        models=[model] if model and model == other_model else db.column(_MODELS, (session,)),
        errors=len(errors),
        max_errors=cap,
        agent_ids=(agent_ids or "").split() or None,
        findings={kind: count for kind, count in db.all(_FINDINGS, (session,))},  # noqa: C416
        outcome=outcome,
        stop=Stop(code, reason) if code else None,
    )


def tally(store: Store, session: str, limits: Limits, arriving: Turn | None = None) -> Tally:
    """With `arriving`, as of that turn and since the last reset. Without, the worst of the whole session."""
    counter = _Counter(store, session, store.catalog.reset_turn(session) if arriving else 0)
    used: dict[str, Any] = {}
    if limits.max_errors is not None:
        errors, used["unsettled_errors"] = counter.errors(limits.error_kinds, settled_only=arriving is not None)
        used["errors"] = len(errors)
    if limits.max_backend_errors is not None:
        used["backend_errors"] = counter.backend_errors(last_run_only=arriving is not None)
    if limits.max_turns is not None:
        used["turns"] = counter.turns()
    if limits.max_session_tokens is not None:
        used["tokens"] = counter.tokens()
    if limits.max_wall_time is not None:
        used["wall_s"] = counter.wall_s(arriving)
    if limits.max_repeats is not None:
        used["repeats"], used["repeated_tool"] = counter.longest_streak()
    return Tally(**used)


def error_count(store: Store, session: str) -> ErrorCount:
    return _error_count(store, session, store.db.value(_LAST_ENDING, (session,)))


def _error_count(store: Store, session: str, last_main_turn: int | None) -> ErrorCount:
    """What stands against the cap of that turn, and the cap. An invalid call counts until the agent repairs it."""
    limits = store.raw.limits_of(last_main_turn) if last_main_turn else {}
    counter = _Counter(store, session, store.catalog.reset_turn(session))
    errors, _ = counter.errors(frozenset(limits.get("error_kinds", DEFAULT_ERROR_KINDS)), settled_only=False)
    return ErrorCount(errors, limits.get("max_errors"))


def thermal_stop(store: Store, session: str) -> Stop | None:
    """Returns the session's thermal stop. It stands until a reset, or the agent would heat the GPU again."""
    counted = {"session": session, "since": store.catalog.reset_turn(session)}
    reason = store.db.value(f"SELECT stop_reason {_COUNTED} AND stop_code = 'thermal' LIMIT 1", counted)
    return Stop("thermal", reason) if reason else None


class _Counter:
    """Counts over a session's turns after `since`."""

    def __init__(self, store: Store, session: str, since: int) -> None:
        self._store, self._db, self._session, self._since = store, store.db, session, since
        self._counted = {"session": session, "since": since}

    def errors(self, kinds: frozenset[str], *, settled_only: bool) -> tuple[list[Error], int]:
        """The errors, and the invalid calls that are left out of them because the agent may still repair them."""
        failed = self._store.derived.failed_calls(self._session)
        waiting = [call for call in failed if call.settled_by is None]
        counted = [call for call in failed if (call.settled_by > self._since if call.settled_by else not settled_only)]
        findings = [
            Error(row["turn"], jsonio.loads(row["details"]).get("call", kind))
            for kind in sorted(kinds - DEFAULT_ERROR_KINDS)
            for row in self._db.all(
                f"SELECT turn, details FROM findings WHERE kind = :kind AND turn IN (SELECT seq {_COUNTED})",
                self._counted | {"kind": kind},
            )
        ]
        return errors_among(counted, findings, kinds), len(waiting) if settled_only else 0

    def backend_errors(self, *, last_run_only: bool) -> int:
        counted = dict(self._counted)
        if last_run_only:
            last_good = self._db.value(f"SELECT seq {_COUNTED} AND outcome = 'ok' ORDER BY seq DESC LIMIT 1", counted)
            counted["since"] = last_good or self._since
        outcomes = self._db.column(f"SELECT outcome {_COUNTED} AND outcome IS NOT NULL ORDER BY seq", counted)
        return max(backend_error_runs(list(map(Outcome, outcomes))))

    def turns(self) -> int:
        used: int = self._db.value(f"SELECT count(*) {_MAIN} AND NOT {_REFUSED}", self._counted)
        # A refused turn is not used, but one that ends the session shows that the agent wanted it.
        return used + bool(self._db.value(f"SELECT {_REFUSED} {_MAIN} ORDER BY seq DESC LIMIT 1", self._counted))

    def tokens(self) -> int:
        return self._db.value(f"SELECT sum(used_tokens) {_COUNTED}", self._counted) or 0

    def wall_s(self, last: Turn | None) -> float:
        first, last = self._turn("seq" if last else "steady_at"), last or self._turn("steady_at DESC")
        return max(0, seconds_between(first, last)) if first and last else 0

    def longest_streak(self) -> tuple[int, str]:
        """A streak that began before a reset counts only from there."""
        fresh = self._db.value(f"SELECT seq {_CALLS} AND streak = 1 ORDER BY seq LIMIT 1", self._counted)
        counted = self._counted | {"fresh": fresh or NO_LIMIT}
        queries = [
            f"SELECT count(*), min(name) {_CALLS} AND seq < :fresh HAVING count(*) > 0",
            f"SELECT streak, name {_CALLS} AND seq = :fresh",
            f"SELECT streak, name {_CALLS} AND seq > :fresh AND streak > 1 ORDER BY streak DESC, seq LIMIT 1",
        ]
        streaks = [(length, name) for query in queries for length, name in self._db.all(query, counted)]
        return max(streaks, key=lambda streak: streak[0], default=(0, ""))

    def _turn(self, order: str) -> Turn | None:
        """Only its times."""
        query = f"SELECT seq, session, started_at, steady_at, clock, uptime_s {_COUNTED} ORDER BY {order} LIMIT 1"
        return Turn(*row) if (row := self._db.one(query, self._counted)) else None
