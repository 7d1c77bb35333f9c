"""Which paths ask a model for output, and how each API is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from captures.wire.chat_reply import ChatAssembler
from captures.wire.chat_request import read_request
from captures.wire.reply import Reply
from captures.wire.request import Request


class Assembler(Protocol):
    # Its deltas, error and `finished` are current after each event; the rest only after finish().
    reply: Reply

    def add_event(self, name: bytes, data: bytes, at_ns: int) -> None: ...
    def add_document(self, document: dict[str, Any]) -> None: ...
    def finish(self) -> Reply: ...


@dataclass(frozen=True, slots=True)
class Dialect:
    read_request: Callable[[dict[str, Any]], Request]
    assembler: Callable[[Request], Assembler]


@dataclass(frozen=True, slots=True)
class Api:
    name: str
    path_ending: str
    # Without one, an exchange is stored and counted, and its bodies are not read.
    dialect: Dialect | None = None
    can_be_a_turn: bool = True


CHAT = Api("chat", "/chat/completions", Dialect(read_request, ChatAssembler))

APIS = (
    CHAT,
    Api("completions", "/completions"),
    Api("responses", "/responses"),
    Api("messages", "/v1/messages"),
    Api("embeddings", "/embeddings", can_be_a_turn=False),
    Api("ollama_chat", "/api/chat"),
    Api("ollama_generate", "/api/generate"),
)


def api_of(method: str, path: str) -> Api | None:
    """None for probes and everything else that is not inference."""
    if method != "POST":
        return None
    path = path.partition("?")[0].rstrip("/")
    return next((api for api in APIS if path.endswith(api.path_ending)), None)
