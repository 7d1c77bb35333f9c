"""Hermes' own record of its sessions, `state.db`. It is only ever read."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from captures.errors import TachographError
from captures.jsonio import as_text

FILE_NAME = "state.db"
# Enough to know a conversation by, however long it is.
_MESSAGES = 60
_SPANS = """
SELECT id, (SELECT min(timestamp) FROM messages WHERE session_id = s.id) AS first,
    (SELECT max(timestamp) FROM messages WHERE session_id = s.id) AS last
FROM sessions s WHERE typeof(first) IN ('real', 'integer') AND typeof(last) IN ('real', 'integer')
"""
_OPENING = """
SELECT substr(content, 1, 4000) FROM messages WHERE session_id = ? AND role = 'user' ORDER BY timestamp LIMIT 1
"""


class StateUnreadable(TachographError):
    pass


@dataclass(frozen=True, slots=True)
class HermesSession:
    id: str
    title: str
    parent: str
    started_at: float
    ended_at: float
    # The addresses that it has sent requests to.
    urls: tuple[str, ...]


class HermesState:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self._db.row_factory = sqlite3.Row
        self._db.text_factory = lambda data: data.decode(errors="replace")
        # The times of each session's first and last message.
        self.spans: dict[str, tuple[float, float]] = {
            str(id): (first, last) for id, first, last in self._db.execute(_SPANS)
        }

    def session(self, id: str) -> HermesSession:
        # Its columns differ between versions.
        row = dict(self._db.execute("SELECT * FROM sessions WHERE id = ?", (id,)).fetchone() or {})
        urls = [row.get("billing_base_url")]
        with suppress(sqlite3.OperationalError):
            query = "SELECT billing_base_url FROM session_model_usage WHERE session_id = ?"
            urls += (url for (url,) in self._db.execute(query, (id,)))
        started_at, ended_at = (
            at if isinstance(at := row.get(name), float) else 0 for name in ("started_at", "ended_at")
        )
        title, parent = as_text(row.get("title")), as_text(row.get("parent_session_id"))
        ended_at = max(ended_at, self.spans[id][1])
        return HermesSession(id, title, parent, started_at, ended_at, tuple(filter(None, map(as_text, urls))))

    def call_ids(self, id: str, start: float, end: float) -> set[str] | None:
        """Of its first results in that time. None if it has no message there."""
        query = "SELECT tool_call_id FROM messages WHERE session_id = ? AND timestamp BETWEEN ? AND ? LIMIT ?"
        rows = self._db.execute(query, (id, start, end, _MESSAGES)).fetchall()
        return {call for (call,) in rows if call} if rows else None

    def opening(self, id: str) -> str:
        return as_text(next(iter(self._db.execute(_OPENING, (id,)).fetchone() or ()), ""))


@contextmanager
def open_state(home: Path) -> Iterator[HermesState]:
    """Raises StateUnreadable for a file that is damaged, locked or of an unknown form."""
    path = (home / FILE_NAME).resolve()
    # With no log beside it, nothing has it open, and a reader that is only read-only would make one and leave it.
    mode = "ro" if path.with_name(f"{path.name}-wal").exists() else "ro&immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True, timeout=0.2)) as connection:
            yield HermesState(connection)
    except sqlite3.Error as error:
        raise StateUnreadable(f"{path}: {error}") from error
