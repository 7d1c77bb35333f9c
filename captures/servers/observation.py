"""An exchange, as far as it tells of the server that answered."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from captures import jsonio
from captures.exchange import Exchange, header
from captures.jsonio import Json, as_dict, as_text, objects_in
from captures.wire.encoding import Decoder, Undecodable
from captures.wire.framing import EVENT_END

MODELS_PATH = "/v1/models"
# A stream shows its server in its first events, and in those with the reason for finishing, the usage and `[DONE]`.
_END_BYTES, _END_EVENTS = 4096, 3
_MAX_BYTES = 4 << 20


class Question(NamedTuple):
    path: str
    # With one, it is a POST.
    body: bytes | None = None


# Sends a question to the backend. None if no answer came in time.
Send = Callable[[Question], Awaitable[Exchange | None]]


@dataclass(frozen=True, slots=True)
class Observation:
    # The path without its query.
    route: str = ""
    server_header: str = ""
    # Of a lookup that succeeded: its body, the entries if it is a list of models, and the model that it asked about.
    document: Json = field(default_factory=dict)
    models: list[Json] = field(default_factory=list)
    model: str | None = None
    # Of a turn: the first and the last bytes of its reply.
    reply_ends: bytes = b""

    @classmethod
    def of_turn(cls, exchange: Exchange) -> "Observation":
        body = _body(exchange)
        first = body[:_END_BYTES].split(EVENT_END, _END_EVENTS)[:_END_EVENTS]
        last = body[-_END_BYTES:].rstrip().rsplit(EVENT_END, _END_EVENTS)[-_END_EVENTS:]
        return cls(*_head(exchange), reply_ends=EVENT_END.join(first + last))

    @classmethod
    def of_lookup(cls, exchange: Exchange) -> "Observation":
        route, server_header = _head(exchange)
        document = _object(_body(exchange)) if exchange.status == 200 else {}
        models = objects_in(document.get("data")) if route.endswith("/models") else []
        asked = _object(exchange.request_body)
        in_query = parse_qs(exchange.path.partition("?")[2]).get("model", [""])[0]
        model = as_text(asked.get("model") or asked.get("name")) or in_query or None
        return cls(route, server_header, document, models, model)


def _head(exchange: Exchange) -> tuple[str, str]:
    if exchange.made_by_proxy:
        return "", ""
    return unquote(exchange.path.partition("?")[0]).rstrip("/"), header(exchange.response_headers, "server")


def _body(exchange: Exchange) -> bytes:
    if not (encoding := header(exchange.response_headers, "content-encoding")):
        return b"" if exchange.made_by_proxy else exchange.response_body
    with suppress(Undecodable):
        return Decoder(encoding, _MAX_BYTES).feed(exchange.response_body)
    return b""


def _object(body: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        return as_dict(jsonio.loads_bounded(body)) if len(body) <= _MAX_BYTES else {}
    return {}
