"""What a reader asks to keep up with a store: whether anything has changed, and what is new."""

from collections.abc import Collection
from typing import NamedTuple

from captures.store import Entry, Store

_SESSION = """
SELECT (SELECT count(*) FROM exchanges WHERE session = :id), (SELECT sum(seq) FROM exchanges WHERE session = :id),
    label, reset_turn, (SELECT count(*) FROM launches WHERE session = :id)
FROM sessions WHERE id = :id
"""
_STORE = "SELECT (SELECT max(seq) FROM exchanges), (SELECT count(*) FROM sessions), (SELECT count(*) FROM launches)"
_OPEN_RUNS = "SELECT id, writer, (SELECT count(*) FROM run_rows WHERE run = r.id) FROM runs r WHERE ended_at IS NULL"
_AFTER = f"""
SELECT {", ".join(Entry._fields)}, steady_at FROM exchanges
WHERE session = ? AND (steady_at, seq) > (?, ?) ORDER BY steady_at, seq
"""
_FAILING = """
SELECT seq FROM turns WHERE session = ?1 AND seq >= ?2 AND outcome NOT IN ('ok', 'no_reply', 'incomplete')
UNION SELECT turn FROM findings
WHERE turn IN (SELECT seq FROM turns WHERE session = ?1 AND seq >= ?2) AND kind IN ({kinds})
"""
_REQUEST_SIZE = "SELECT b.size FROM exchanges e JOIN bodies b ON b.id = coalesce(e.sent, e.request) WHERE e.seq = ?"


class SessionMark(NamedTuple):
    """Changes when a turn begins or ends, and with the session's label, reset and launches."""

    exchanges: int
    # Tells a session from one with as many exchanges, after a late turn has been put in its place.
    seq_sum: int
    label: str | None
    reset_turn: int
    launches: int
    # Turns that have not ended, and those among them whose proxy has died.
    unfinished: tuple[int, ...]
    abandoned: tuple[int, ...]


def session_mark(store: Store, session: str) -> SessionMark:
    count, total, label, reset_turn, launches = store.db.one(_SESSION, {"id": session}) or (0, 0, None, 0, 0)
    own = [entry for entry in store.raw.unfinished() if entry.session == session and entry.api]
    abandoned = tuple(entry.seq for entry in own if not store.db.is_alive(entry.writer))
    unfinished = tuple(entry.seq for entry in own)
    return SessionMark(count, int(total or 0), label, reset_turn or 0, launches, unfinished, abandoned)


def stream_mark(store: Store, seq: int) -> int:
    """Grows with the reply of an exchange in flight."""
    return int(store.db.value("SELECT count(*) FROM pieces WHERE exchange = ?", (seq,)))


def traffic_mark(store: Store) -> tuple[object, ...]:
    """Changes when an exchange begins or ends, and when a session comes or goes."""
    return *store.db.all(_STORE)[0], *(entry.seq for entry in store.raw.unfinished())


def runs_mark(store: Store) -> tuple[object, ...]:
    open_runs = sorted((run, store.db.is_alive(writer), rows) for run, writer, rows in store.db.all(_OPEN_RUNS))
    return *store.db.all("SELECT count(*), max(ended_at) FROM runs")[0], *open_runs


def entries_after(store: Store, session: str, place: tuple[float, int]) -> list[tuple[Entry, float]]:
    """Each with its `steady_at`, in their order. `place` is the `steady_at` and `seq` of the last one known."""
    return [(Entry(*tuple(row)[:-1]), row["steady_at"]) for row in store.db.all(_AFTER, (session, *place))]


def failing_turns(store: Store, session: str, since: int, kinds: Collection[str]) -> set[int]:
    """From the turn `since` on: those that ended badly, or have a finding of one of these kinds."""
    query = _FAILING.format(kinds=", ".join(f"?{place}" for place in range(3, 3 + len(kinds))))
    return set(store.db.column(query, (session, since, *kinds)))


def turns_with_failed_calls(store: Store, session: str) -> set[int]:
    return set(store.db.column("SELECT turn FROM calls WHERE session = ? AND status = 'failed'", (session,)))


def turns_not_extended(store: Store, session: str, since: int) -> list[int]:
    """From the turn `since` on, the latest first: those whose messages are not all in a later request."""
    query = (
        "SELECT seq FROM turns t WHERE session = ? AND seq >= ?"
        " AND NOT EXISTS (SELECT 1 FROM turns WHERE parent = t.seq AND extends_parent) ORDER BY seq DESC"
    )
    return store.db.column(query, (session, since))


def request_size(store: Store, seq: int) -> int:
    return store.db.value(_REQUEST_SIZE, (seq,)) or 0
