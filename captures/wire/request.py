"""A request in the shape that checks and sessions need, whichever API carried it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

from captures import jsonio
from captures.wire.thinking import split_thinking

Total = TypeVar("Total", int, bytes)


@dataclass(slots=True)
class ToolCall:
    id: str | None
    name: str
    arguments: str

    def parsed_arguments(self) -> jsonio.Json | None:
        """None unless the arguments are a JSON object. Servers send a call without arguments as empty text."""
        try:
            value = jsonio.loads_exact(self.arguments.strip() or "{}", strict=True)
        except ValueError:
            return None
        return value if isinstance(value, dict) else None


@dataclass(slots=True)
class Message:
    role: str
    text: str
    calls: list[ToolCall] = field(default_factory=list)
    # On a tool result: the call that it answers.
    call_id: str | None = None
    # Images and other parts that are not text. They count only for telling messages apart.
    attachments: list[Any] = field(default_factory=list)
    # On a tool result, where the API has such fields: the client's own word that it failed, and the tool's name.
    is_error: bool = False
    tool_name: str = ""
    # On an assistant's message: where it stands in the request's own list, so that a replay can replace it.
    items: range = range(0)
    # It holds a server's summary, which stands for all the messages before it.
    is_compaction: bool = False
    # On an assistant's message: reasoning that is sent back apart from its text. It tells no messages apart.
    reasoning: str = ""

    @property
    def is_system(self) -> bool:
        return self.role in ("system", "developer")

    @property
    def text_without_thinking(self) -> str:
        return split_thinking(self.text)[1] if self.role == "assistant" else self.text


@dataclass(slots=True)
class Tool:
    name: str
    description: str
    schema: Any
    # A custom tool takes any text, where a function takes JSON.
    free_text: bool = False


class Tools(dict[str, Tool]):
    """By name. Requests share them, so nothing may change them once they are read."""

    def __init__(self) -> None:
        super().__init__()
        self.totals: dict[Callable[[Tool], int], int] = {}


class ServerState(NamedTuple):
    """Part of a prompt that the request only refers to."""

    field: str
    reference: str
    # It stands for the earlier turns, not for a stored prompt or a single item.
    holds_history: bool = True
    # Every turn of the conversation has the same reference, where otherwise each reply gives a new one.
    names_conversation: bool = False
    # The request's system prompt goes before what the server holds.
    follows_system: bool = True


@dataclass(slots=True)
class Request:
    model: str | None = None
    stream: bool = False
    messages: list[Message] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=Tools)
    # "auto", "none" or "required"; `only_tools` narrows which tools may be called.
    tool_choice: str = "auto"
    only_tools: list[str] = field(default_factory=list)
    parallel_calls: bool = True
    max_tokens: int | None = None
    wants_json: bool = False
    response_schema: Any = None
    server_state: ServerState | None = None
    # The server is asked to keep the reply, so a later request may refer to it.
    keeps_reply: bool = False
    # One text, not a list of messages. A conversation goes on by making it longer.
    is_bare_prompt: bool = False
    # It loads or unloads a model, and asks for no output.
    only_loads: bool = False
    # The model may not end the reply before `max_tokens`, as in a sweep.
    runs_to_limit: bool = False
    # The server is told to drop what does not fit.
    allows_truncation: bool = False

    def add_tool(self, tool: jsonio.Json, schema_field: str = "parameters", free_text: bool = False) -> None:
        if name := jsonio.clean(jsonio.as_text(tool.get("name"))):
            self.tools[name] = Tool(name, jsonio.as_text(tool.get("description")), tool.get(schema_field), free_text)

    def want_format(self, kind: Any, schema: Any) -> None:
        if kind in ("json_object", "json_schema"):
            default = {"type": "object"} if kind == "json_object" else {}
            self.wants_json, self.response_schema = True, default if schema is None else schema

    def allow_only(self, names: Iterable[str], mode: Any) -> None:
        self.only_tools = [name for name in names if name]
        if self.only_tools and mode != "auto":
            self.tool_choice = "required"

    def refer_to(self, state: ServerState | None) -> None:
        """If the server holds the history, one message leads in its place, with the calls that the others answer."""
        self.server_state = state
        if not (state and state.holds_history):
            return
        own = takewhile(lambda message: message.role != "assistant", self.messages)
        calls = [ToolCall(result.call_id, "", result.call_id or "") for result in own if result.role == "tool"]
        self.messages.insert(0, Message("assistant", _in_place_of(state), calls))

    def stands_for_history(self, message: Message) -> bool:
        """Whether it is the one that `refer_to` put in, which nobody said."""
        return self.server_state is not None and message.text == _in_place_of(self.server_state)


def _in_place_of(state: ServerState) -> str:
    return f"[earlier turns: {state.field} {state.reference}]"


@dataclass(slots=True)
class Block:
    """The messages of some items in a row. Requests share them, so nothing may change them."""

    messages: list[Message] = field(default_factory=list)
    # The items that bear on the rest of the request.
    kept_items: list[Any] = field(default_factory=list)
    totals: dict[Callable[[Message], Any], Any] = field(default_factory=dict)

    def joined(self, later: "Block") -> "Block":
        totals = dict(self.totals)
        for measure in totals:
            # Requests that are read together are joined before any of them is measured.
            for part in [later.totals[measure]] if measure in later.totals else map(measure, later.messages):
                totals[measure] += part
        return Block(self.messages + later.messages, self.kept_items + later.kept_items, totals)


class MessageList(list[Message]):
    """Ends with blocks that later requests of the conversation can share. A slice or a copy is a plain list."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        super().__init__()
        for block in blocks:
            self += block.messages
        self.blocks, self.in_blocks = blocks, len(self)


def sum_over(messages: list[Message], measure: Callable[[Message], int]) -> int:
    """A block is measured only once, so `measure` must depend on nothing but the message."""
    return _total(messages, measure, lambda parts: sum(parts))


def sum_over_tools(tools: dict[str, Tool], measure: Callable[[Tool], int]) -> int:
    """As `sum_over`."""
    totals = tools.totals if isinstance(tools, Tools) else {}
    if measure not in totals:
        totals[measure] = sum(map(measure, tools.values()))
    return totals[measure]


def join_over(messages: list[Message], measure: Callable[[Message], bytes]) -> bytes:
    """As `sum_over`."""
    return _total(messages, measure, b"".join)


def last_from_user(messages: list[Message]) -> Message | None:
    """It may be the first of a long history."""
    place = join_over(messages, _is_from_user).rfind(1)
    return messages[place] if place >= 0 else None


def _is_from_user(message: Message) -> bytes:
    return b"\1" if message.role == "user" else b"\0"


def _total(messages: list[Message], measure: Callable[[Message], Total], add: Callable[[list[Total]], Total]) -> Total:
    if not isinstance(messages, MessageList):
        return add(list(map(measure, messages)))
    parts = list(map(measure, messages[: len(messages) - messages.in_blocks]))
    for block in messages.blocks:
        if (total := block.totals.get(measure)) is None:
            total = block.totals[measure] = add(list(map(measure, block.messages)))
        parts.append(total)
    return add(parts)
