"""Some servers read only `max_tokens`, and others refuse it. Only a refusal tells them apart, so it is sent first."""

import re
from dataclasses import dataclass

from captures.exchange import Ending, Exchange, header
from captures.wire.encoding import Decoder
from proxy.http.messages import ReplyHead
from proxy.relay.downstream import Sink

_REFUSALS = (400, 422)
_MAX_HELD_BYTES = 1 << 16
# A value that is too large is refused in other words, and another field would not cure that.
_OF_THE_FIELD = re.compile(
    rb"(?i)unsupported|unknown|unrecogni[sz]ed|unexpected|deprecated|forbidden|not (?:supported|permitted|allowed)"
    rb"|\b(?:instead|both|same time)\b"
)


def refuses_max_tokens(exchange: Exchange, body: bytes) -> bool:
    """Whether the reply with this body refuses the field itself."""
    if exchange.status not in _REFUSALS or exchange.made_by_proxy or exchange.ending is not Ending.COMPLETE:
        return False
    try:
        said = Decoder(header(exchange.response_headers, "content-encoding"), _MAX_HELD_BYTES).feed(body)
    except ValueError:
        return False
    return b"max_tokens" in said and bool(_OF_THE_FIELD.search(said))


@dataclass(slots=True)
class LimitChoice:
    """The choice of field for one request."""

    # The models of its backend that are known to refuse `max_tokens`.
    refusing: set[str]
    was_refused: bool = False
    # The model that was asked with `max_tokens`.
    tried_on: str | None = None

    def avoids_max_tokens(self, model: str) -> bool:
        if self.was_refused or model in self.refusing:
            return True
        self.tried_on = model
        return False


class HeldRefusal(Sink):
    """Keeps a short refusal back until it is known whether the request goes again. All else passes at once."""

    def __init__(self, sink: Sink) -> None:
        self._sink, self.body = sink, bytearray()
        self.head: ReplyHead | None = None

    def start(self, head: ReplyHead, data: bytes = b"") -> bool:
        self.has_started = True
        if head.status not in _REFUSALS:
            return self._sink.start(head, data)
        self.head = head
        return self.write(data)

    def write(self, data: bytes) -> bool:
        if not self.head:
            return self._sink.write(data)
        self.body += data
        return len(self.body) > _MAX_HELD_BYTES

    async def catch_up(self) -> None:
        self.release()
        await self._sink.catch_up()

    def release(self) -> None:
        head, self.head = self.head, None
        if head:
            self._sink.start(head, bytes(self.body))
