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
_FAILED_TOOL = "s.id IN (SELECT session FROM calls WHERE status = 'failed' AND name = :tool)"
_FINDING = "s.id IN (SELECT (SELECT session FROM turns WHERE seq = turn) FROM findings WHERE kind = :kind)"


class Condition(NamedTuple):
    """SQL about the session `s`."""

    sql: str
    values: dict[str, object]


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
            known = db.column("SELECT DISTINCT model FROM turns WHERE model IS NOT NULL")
            alike = [self.model] if self.model in known else [m for m in known if self.model.casefold() in m.casefold()]
            models = {f"model_{number}": model for number, model in enumerate(alike)}
            listed = ", ".join(f":{name}" for name in models) or "NULL"
            terms.append(f"EXISTS (SELECT 1 FROM turns WHERE session = s.id AND model IN ({listed}))")
            values |= models
        return Condition(" AND ".join(term for term in terms if isinstance(term, str)), values)


EVERY_SESSION = SessionFilter()
