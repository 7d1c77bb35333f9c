"""Which sessions a list or a search is about."""

from dataclasses import dataclass
from typing import NamedTuple

from captures.store.database import Database

STATES = {
    "all": "TRUE",
    # Only these can have any. Whether the cap counts them is for `error_count` to say.
    "with errors": "EXISTS (SELECT 1 FROM turns JOIN findings ON turn = seq WHERE session = s.id)",
    "stopped": "EXISTS (SELECT 1 FROM turns WHERE session = s.id AND outcome = 'stopped')",
    "backend failed": "EXISTS (SELECT 1 FROM turns WHERE session = s.id AND outcome IN ('backend_error', 'truncated'))",
}
# A statement takes only so many values.
_MOST_NAMES = 10_000
_FAILED_TOOL = "s.id IN (SELECT session FROM calls WHERE status = 'failed' AND name = :tool)"
_FINDING = "s.id IN (SELECT (SELECT session FROM turns WHERE seq = turn) FROM findings WHERE kind = :kind)"


class Condition(NamedTuple):
    """SQL about the session `s`."""

    sql: str
    values: dict[str, object]


def using(db: Database, table: str, column: str, part: str, *, prefer_exact: bool = False) -> Condition:
    """The session has a row in `table` whose `column` holds `part`, in any letter case. There are few such names."""
    known = db.column(f"SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL")
    alike = [part] if prefer_exact and part in known else [one for one in known if part.casefold() in one.casefold()]
    prefix = f"{column}_{'chosen' if prefer_exact else 'alike'}"
    values: dict[str, object] = {f"{prefix}_{number}": one for number, one in enumerate(alike[:_MOST_NAMES])}
    listed = ", ".join(f":{name}" for name in values)
    sql = f"EXISTS (SELECT 1 FROM {table} WHERE session = s.id AND {column} IN ({listed}))"
    return Condition(sql if values else "FALSE", values)


@dataclass(frozen=True, slots=True)
class SessionFilter:
    """A session must meet all that is set."""

    # It had a turn at this time or later.
    since: float | None = None
    # A model's name, or if no model has that name, a part of one in any letter case.
    model: str | None = None
    failed_tool: str | None = None
    finding: str | None = None
    state: str = "all"

    def condition(self, db: Database) -> Condition:
        values: dict[str, object] = {"since": self.since, "tool": self.failed_tool, "kind": self.finding}
        terms = [STATES[self.state], self.since is not None and "s.last_at >= :since"]
        terms += [bool(self.failed_tool) and _FAILED_TOOL, bool(self.finding) and _FINDING]
        if self.model:
            uses = using(db, "turns", "model", self.model, prefer_exact=True)
            terms.append(uses.sql)
            values |= uses.values
        return Condition(" AND ".join(term for term in terms if isinstance(term, str)), values)


EVERY_SESSION = SessionFilter()
