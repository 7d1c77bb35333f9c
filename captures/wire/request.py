"""A request in the shape that checks and sessions need, whichever API carried it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class ToolCall:
    id: str | None
    name: str
    arguments: str


@dataclass(slots=True)
class Message:
    role: str
    text: str
    calls: list[ToolCall] = field(default_factory=list)
    # On a tool result: the call that it answers.
    call_id: str | None = None
    # Images and other parts that are not text. They count only for telling messages apart.
    attachments: list[Any] = field(default_factory=list)

    @property
    def is_system(self) -> bool:
        return self.role in ("system", "developer")


@dataclass(slots=True)
class Tool:
    name: str
    description: str
    schema: Any
    # A custom tool takes any text, where a function takes JSON.
    free_text: bool = False


@dataclass(slots=True)
class Request:
    model: str | None = None
    stream: bool = False
    messages: list[Message] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    # "auto", "none" or "required"; `only_tools` narrows which tools may be called.
    tool_choice: str = "auto"
    only_tools: list[str] = field(default_factory=list)
    parallel_calls: bool = True
    max_tokens: int | None = None
    wants_json: bool = False
    response_schema: Any = None
