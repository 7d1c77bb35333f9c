"""The kinds of finding, with all that the rest of the program needs to know of each."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from captures.jsonio import plain, shorten
from captures.output.sharing import Keep, Safe

Fault = Literal["model", "backend", "tool", "client"]


class Kind(NamedTuple):
    fault: Fault
    # `call` makes a call invalid. `no_step` is a reply that is neither a call nor an answer. `history` is about the
    # request, so a replay does not hold it against its backend.
    scope: Literal["call", "no_step", "reply", "history"]
    # What its cause says.
    sentence: str
    # What `--redact` keeps: details, and `message` if that is built from figures alone.
    safe: tuple[str, ...] = ()
    # Agents answer it by sending the same request again.
    is_retried: bool = False


KINDS = {
    "unknown_tool": Kind("model", "call", "The model called a tool that does not exist", ("call",)),
    "invalid_json": Kind("model", "call", "The arguments of a call were not JSON", safe=("call",), is_retried=True),
    "schema_violation": Kind("model", "call", "The arguments of a call broke the tool's schema", safe=("call", "rule")),
    "truncated_call": Kind("model", "call", "The token limit cut a call", safe=("call",), is_retried=True),
    "leaked_call": Kind("model", "no_step", "The model wrote a call as text, so nothing ran it", ("place",)),
    "tool_choice_ignored": Kind("backend", "reply", "The backend ignored tool_choice"),
    "parallel_not_allowed": Kind(
        "backend", "reply", "A reply had several calls where one was allowed", safe=("message",)
    ),
    "response_format_violation": Kind(
        "backend", "reply", "A reply was not in the format that was asked for", safe=("rule",)
    ),
    "bad_call_id": Kind("backend", "reply", "A call had no id of its own, so its result may go astray", safe=("call",)),
    "empty_reply": Kind("model", "no_step", "A reply was empty", ("message",), is_retried=True),
    "token_limit": Kind("client", "reply", "The token limit cut a reply", ("message", "limit", "place")),
    "stray_token": Kind("backend", "reply", "A control token or a tokeniser's mark reached the answer"),
    "repeated_reply": Kind("model", "reply", "The model gave the same reply in three turns running", ("message",)),
    "bad_history": Kind(
        "client",
        "history",
        "The backend refused a request whose calls and results do not pair up",
        ("message", "message_index", "rule"),
    ),
    "tool_error": Kind("tool", "history", "A tool call failed"),
    "bad_schema": Kind("client", "reply", "A request held a schema that cannot be used", safe=("call",)),
    "protocol": Kind("backend", "reply", "A reply would break the API's official client", safe=("message", "rule")),
    "loop": Kind("model", "reply", "The model's output kept repeating", ("place", "period_chars")),
    "repeated_call": Kind("model", "history", "The model repeated a call that kept giving the same result"),
    "context_truncated": Kind(
        "backend",
        "reply",
        "The backend dropped much of the prompt without saying so",
        ("message", "prompt_tokens", "at_least"),
    ),
    "tools_ignored": Kind(
        "backend", "reply", "The backend never showed the model its tools", ("message", "evidence", "prompt_tokens")
    ),
    "cache_lost": Kind(
        "backend",
        "history",
        "The backend read again much of a prompt that it had just read",
        (
            *("message", "cause", "lost_tokens", "lost_s", "is_estimate", "evidence", "change", "message_index"),
            *("is_compression", "evicted_by", "evicted_by_role", "idle_s", "backend_changed"),
        ),
    ),
    "prefix_changed": Kind(
        "client",
        "history",
        "The agent rewrote its history, which loses the backend's cache",
        ("message", "message_index"),
    ),
}
INVALID_CALL, NO_STEP, OF_HISTORY = (
    frozenset(name for name, kind in KINDS.items() if kind.scope == scope) for scope in ("call", "no_step", "history")
)


def _is_safe(finding: "Finding", name: str) -> bool:
    return finding.kind in KINDS and name in KINDS[finding.kind].safe


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Safe
    fault: Fault
    message: Annotated[str, Keep(lambda message, finding, _: message if _is_safe(finding, "message") else "")]
    # What the kind has to add: `call` (the position in the reply), `tool`, `path`, `rule`, `nearest` and so on.
    # `message_index` counts messages as chat completions list them, so the system prompt and each result are one.
    details: Annotated[
        dict[str, Any], Keep(lambda details, finding, _: {n: v for n, v in details.items() if _is_safe(finding, n)})
    ] = field(default_factory=dict)

    @property
    def is_no_step(self) -> bool:
        """It shows that the reply is neither a call nor an answer."""
        return self.kind in NO_STEP or self._ended_in_reasoning

    @property
    def is_retried(self) -> bool:
        return KINDS[self.kind].is_retried or self._ended_in_reasoning

    @property
    def _ended_in_reasoning(self) -> bool:
        return self.kind == "token_limit" and self.details.get("place") == "reasoning"

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "fault": self.fault, "message": self.message, **self.details}


def found(kind: str, message: str, /, *, fault: Fault | None = None, **details: Any) -> Finding:
    brief = {name: shorten(value) if isinstance(value, str) else value for name, value in details.items()}
    return Finding(kind, fault or KINDS[kind].fault, shorten(message, 400), plain(brief))
