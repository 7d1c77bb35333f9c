"""The kinds of finding, and whose fault each one is."""

from dataclasses import dataclass, field
from typing import Any

from captures.jsonio import plain, shorten

FAULTS = {
    "unknown_tool": "model",
    "invalid_json": "model",
    "schema_violation": "model",
    "truncated_call": "model",
    "leaked_call": "model",
    "tool_choice_ignored": "backend",
    "parallel_not_allowed": "backend",
    "response_format_violation": "backend",
    "bad_call_id": "backend",
    "empty_reply": "model",
    "tool_error": "tool",
    "bad_schema": "client",
    "protocol": "backend",
    "loop": "model",
    "repeated_call": "model",
    "context_truncated": "backend",
    "prefix_changed": "client",
}

# These make a call invalid.
INVALID_CALL = frozenset({"unknown_tool", "invalid_json", "schema_violation", "truncated_call"})
# These replies have no call, and are no answer either.
NO_STEP = ("leaked_call", "empty_reply")


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    # "model", "backend", "tool" or "client".
    fault: str
    message: str
    # What the kind has to add: `call` (the position in the reply), `tool`, `path`, `rule`, `nearest` and so on.
    details: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "fault": self.fault, "message": self.message, **self.details}


def found(kind: str, message: str, /, *, fault: str | None = None, **details: Any) -> Finding:
    brief = {name: shorten(value) if isinstance(value, str) else value for name, value in details.items()}
    return Finding(kind, fault or FAULTS[kind], shorten(message, 400), plain(brief))
