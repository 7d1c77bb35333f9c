"""An exchange while it is happening. The journal takes its reply as it comes, so a long one is never in memory."""

import asyncio
import time
from collections.abc import Callable

from captures.apis import api_of
from captures.exchange import Ending, Exchange
from captures.wire.framing import NAMES_AN_ERROR
from proxy.http.headers import masked
from proxy.http.refusal import OwnReply

# Of a body that is no inference, this much is kept whole. Of one known to be longer, only `START_BYTES`.
OTHER_BYTES, START_BYTES = 4 << 20, 64 << 10
# Past this, the journal is called to take what has come.
_LONG_BYTES = 256 << 10
# Past this, reading waits for it.
_AHEAD_BYTES = 1 << 20
# The digits below a microsecond are noise, and would be a third of what the times take on disk.
_TICK_NS = 1000
# How much of an error may have gone to the journal before its key came.
_ERROR_BYTES = 4096


class Capture:
    __slots__ = (
        *("_call_at", "_kept", "_reads", "_reads_taken", "_received", "_room", "_taken", "_was_taken"),
        *("api", "began_ns", "body", "exchange", "is_ahead", "keys", "on_long", "on_sent", "zero_ns"),
    )

    def __init__(self, exchange: Exchange, max_reply: int) -> None:
        self.exchange = exchange
        self.api = api_of(exchange.method, exchange.path)
        self.began_ns = self.zero_ns = time.monotonic_ns()
        self.on_long: Callable[[], None] | None = None
        # Gives those that went to the backend, which it may quote in an error.
        self.keys: Callable[[], list[bytes]] = list
        self.on_sent: Callable[[], None] | None = None
        # The end of what is kept of the reply, and its reads: all of a short one, and of one for a run.
        self.body = bytearray()
        self._reads: list[tuple[int, int]] = []
        # Bytes of the reply: that came, that are kept, that the journal has, and that may be kept.
        self._received = self._kept = self._taken = 0
        self._room = max_reply if self.api else OTHER_BYTES
        self._reads_taken, self._call_at = 0, _LONG_BYTES
        self._was_taken: asyncio.Event | None = None
        # The journal is far behind it.
        self.is_ahead = False

    @property
    def has_news(self) -> bool:
        return self._kept > self._taken

    @property
    def is_held_back(self) -> bool:
        """An error's body stays out of the journal until its end, when any key in it is masked."""
        return (self.exchange.status or 0) >= 400

    @property
    def is_about_to_end(self) -> bool:
        """Its last event has just come. A connection that stays open longer than this is left open."""
        if self.exchange.ending or not (self.api and self._reads):
            return False
        return time.monotonic_ns() - self.zero_ns - self._reads[-1][1] < 100e6 and self.api.has_ended(self.body)

    @property
    def whole_body(self) -> bytearray | None:
        """The reply so far, unless it is long, or some of it is not kept."""
        return self.body if len(self.body) == self._received <= _LONG_BYTES else None

    def connected(self) -> None:
        """Starts the clock again, so that connecting is no part of any figure."""
        self.zero_ns = time.monotonic_ns()
        self.exchange.connect_ns = self.zero_ns - self.began_ns

    def sent(self) -> None:
        """The request is on its way, so what is done now does not delay it."""
        on_sent, self.on_sent = self.on_sent, None
        if on_sent:
            on_sent()

    def expect(self, status: int, length: int | None) -> None:
        if status >= 400 or not self.api:
            self._room = min(self._room, OTHER_BYTES if (length or 0) <= OTHER_BYTES else START_BYTES)

    def add(self, data: bytes, now_ns: int) -> None:
        self._received += len(data)
        if self._received > self._room:
            self.exchange.response_size = self._received
            if not (data := data[: max(0, self._room - self._kept)]):
                return
        self.body += data
        self._kept += len(data)
        self._reads.append((self._kept, (now_ns - self.zero_ns) // _TICK_NS * _TICK_NS))
        if self._kept > self._call_at and self.on_long and not self.is_held_back:
            self._call_at, self.is_ahead = self._kept + _LONG_BYTES, self._kept - self._taken > _AHEAD_BYTES
            self.on_long()

    async def wait_until_taken(self) -> None:
        self._was_taken = asyncio.Event()
        await self._was_taken.wait()

    def keep_no_more(self) -> None:
        self._room = self._kept

    def take(self) -> tuple[bytearray, list[tuple[int, int]]]:
        """The bytes and the reads that have come since the last call."""
        self._mask_keys()
        new = self.body[len(self.body) - (self._kept - self._taken) :], self._reads[self._reads_taken :]
        if len(self.body) > _LONG_BYTES and not self.exchange.run:
            self.body, self._reads = self.body[-START_BYTES:], self._reads[-1:]
        self._taken, self._reads_taken, self._call_at = self._kept, len(self._reads), self._kept + _LONG_BYTES
        self.is_ahead = False
        if self._was_taken:
            self._was_taken.set()
        return new

    def _mask_keys(self) -> None:
        """From an error on that came with a good status. In a model's own words, the same letters are no key."""
        body = self.body
        start = body.find(b'"error"', max(0, len(body) - (self._kept - self._taken) - _ERROR_BYTES))
        if start >= 0 and (error := NAMES_AN_ERROR.search(body, start)):
            start = body.rfind(b"\n", 0, error.start()) + 1
            body[start:] = masked(bytes(body[start:]), self.keys())

    def rewind(self) -> None:
        """Offers the reply again to a journal that lost it. If its start is gone, it is recorded without its bytes."""
        self._taken = self._reads_taken = 0
        if len(self.body) < self._kept:
            self.body, self._reads, self._kept, self._room = bytearray(), [], 0, 0
            self.exchange.response_size = self._received

    def end(self, ending: Ending, error: str | None = None) -> None:
        """Records the ending and the duration, unless it has an ending already."""
        exchange = self.exchange
        if exchange.ending is None:
            exchange.duration_ns = time.monotonic_ns() - self.zero_ns
            exchange.ending, exchange.error = ending, error

    def answered_by_proxy(self, reply: OwnReply) -> None:
        """Puts the proxy's own reply on record, unless that would replace bytes from the backend."""
        exchange = self.exchange
        if not self._received:
            exchange.made_by_proxy, exchange.status = True, reply.status
            exchange.response_headers = [("Content-Type", reply.content_type)]
            self.body, self._reads = bytearray(reply.body), [(len(reply.body), exchange.duration_ns or 0)]
            self._received = self._kept = len(reply.body)

    def replace_reply(self, body: bytes, *, is_whole: bool) -> None:
        """For a reply that has ended and was held back. It counts as one read, at the time of the last."""
        if not is_whole or self.exchange.response_size:
            # Its true size is not known.
            self.exchange.response_size = max(self._received, len(body) + 1)
        self.body, self._reads = bytearray(body), [(len(body), self._reads[-1][1])] if body else []
        self._received = self._kept = len(body)

    def hand_over(self) -> None:
        """Copies the reply into the exchange, if a run is going to read it there."""
        if self.exchange.run:
            self._mask_keys()
            self.exchange.response_body, self.exchange.reads = bytes(self.body), self._reads.copy()
