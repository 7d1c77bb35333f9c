"""The client's side of an exchange."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from aiohttp import web

from captures.exchange import Exchange, Headers
from proxy.http.headers import without
from proxy.http.refusal import OwnReply, Refusal
from proxy.relay.memory import FREE_BYTES, MemoryBudget
from proxy.workers.recorder.capture import OTHER_BYTES, START_BYTES

Result = TypeVar("Result")

# Up to this many unread bytes, a slow client does not hold up the reads from the backend, so their times stay true.
MAX_UNREAD_BYTES = 8 << 20
# A client that is behind and takes nothing for this long has stopped reading.
TIMEOUT_S = 30


class ClientGone(Exception):
    pass


class Sink:
    """Where a reply goes. This one discards it, and a client's methods raise ClientGone."""

    has_started = False

    async def start(self, status: int, reason: str | None, headers: Headers) -> None:
        self.has_started = True

    def write(self, data: bytes) -> bool:
        """Never waits. True when the receiver is far behind."""
        return False

    async def catch_up(self) -> None:
        pass


class BufferedReply(Sink):
    """A reply that is kept back until it is whole, so that the proxy can add to it."""

    async def start(self, status: int, reason: str | None, headers: Headers) -> None:
        self.has_started, self.body = True, bytearray()
        self._status, self._reason, self._headers = status, reason, headers

    def write(self, data: bytes) -> bool:
        self.body += data
        return False

    async def pass_on(self, sink: Sink, body: bytes) -> None:
        headers = self._headers if body == self.body else without(self._headers, "content-length", "etag")
        await sink.start(self._status, self._reason, headers)
        sink.write(body)


class Upload:
    """A request body that is too long to hold, on its way from the client to the backend."""

    def __init__(self, read: Callable[[], Awaitable[bytes]], length: int | None) -> None:
        """`read` gives what follows the start that the exchange holds. `length` is the whole, if the client said it."""
        self._read, self.length = read, length
        # Why the client's bytes stopped coming.
        self.failure: Refusal | None = None

    async def rest(self, exchange: Exchange) -> AsyncIterator[bytes]:
        size = len(exchange.request_body)
        try:
            while data := await self._read():
                size += len(data)
                exchange.request_size = self.length or size
                yield data
        except Refusal as refusal:
            self.failure = refusal
            raise


class Client(Sink):
    def __init__(self, request: web.BaseRequest, memory: MemoryBudget) -> None:
        """A large request has a share of `memory` until `release`."""
        self._request, self._transport, self._memory = request, request.transport, memory
        self._share = self.waited_ns = 0
        self.response: web.StreamResponse | None = None
        self._is_chunked = False

    async def read_body(self, limit: int) -> bytes:
        too_large = Refusal(413, "request_too_large", f"the request is larger than --max-body ({limit} bytes)")
        length, size, parts = self._request.content_length, 0, []
        if (length or 0) > limit:
            raise too_large
        self._invite_body()
        while data := await self._read():
            if (size := size + len(data)) > limit:
                raise too_large
            if size > FREE_BYTES and not self._share:
                await self._take_share(length or limit)
            parts.append(data)
        self.release(keep=size)
        return b"".join(parts)

    async def read_start(self) -> tuple[bytes, Upload | None]:
        """A body that is no inference: all of a short one, or the start of a long one and the way to its rest."""
        length, body = self._request.content_length, bytearray()
        most = OTHER_BYTES if (length or 0) <= OTHER_BYTES else START_BYTES
        self._invite_body()
        while data := await self._read():
            body += data
            if len(body) > FREE_BYTES and not self._share:
                # With no share to be had, it goes on as a stream.
                self._share = most = most if self._memory.take_if_free(most) else 0
            if len(body) != length and len(body) > most:
                return bytes(body), Upload(self._read, length)
        return bytes(body), None

    def release(self, keep: int = 0) -> None:
        if self._share > keep:
            self._memory.give_back(self._share - keep)
            self._share = keep

    async def _take_share(self, size: int) -> None:
        """Meanwhile nothing is read, so the rest of the request stays with the client."""
        if not self._memory.take_if_free(size):
            began_ns = time.monotonic_ns()
            await self._memory.take(size)
            self.waited_ns = (time.monotonic_ns() - began_ns) // 1000 * 1000
        self._share = size

    def _invite_body(self) -> None:
        request = self._request
        is_waiting = request.headers.get("Expect", "").lower() == "100-continue" and not request.content.is_eof()
        if is_waiting and self._transport:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def start(self, status: int, reason: str | None, headers: Headers) -> None:
        self.has_started = True
        self.response = web.StreamResponse(status=status, reason=reason, headers=headers)
        try:
            await self.response.prepare(self._request)
        except ConnectionError as error:
            raise ClientGone from error
        self._is_chunked = "Transfer-Encoding" in self.response.headers

    def write(self, data: bytes) -> bool:
        """Writes straight to the socket, since a callback cannot await aiohttp. True if the client is far behind."""
        transport = self._transport
        if transport is None or transport.is_closing():
            raise ClientGone
        if data:
            transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data)
        return transport.get_write_buffer_size() > MAX_UNREAD_BYTES

    async def catch_up(self) -> None:
        while unread := self._unread():
            try:
                return await _with_timeout(self._request.writer.drain)
            except TimeoutError:
                if self._transport and self._unread() >= unread:
                    self._transport.abort()
                    raise ClientGone(f"the client read nothing for {TIMEOUT_S} s") from None
            except ConnectionError as error:
                raise ClientGone from error
        return None

    async def break_off(self) -> None:
        """Delivers what was written, then closes with no end of body: a clean end would pass for a whole reply."""
        with suppress(ClientGone):
            await self.catch_up()
        if self._transport:
            self._transport.close()

    async def _read(self) -> bytes:
        """The next bytes of the request's body, or none at its end."""
        content = self._request.content
        if (data := content.read_nowait()) or content.at_eof():
            return data
        try:
            return await _with_timeout(content.readany)
        except TimeoutError:
            raise Refusal(408, "request_stalled", f"no more of the request came for {TIMEOUT_S} s") from None

    def _unread(self) -> int:
        transport = self._transport
        return transport.get_write_buffer_size() if transport and not transport.is_closing() else 0


async def _with_timeout(wait: Callable[[], Awaitable[Result]]) -> Result:
    """Waits up to TIMEOUT_S, a second at a time so that a suspended proxy blames no client. Raises TimeoutError."""
    for _ in range(TIMEOUT_S):
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                return await wait()
    raise TimeoutError


def respond(reply: OwnReply) -> web.Response:
    # The challenge makes a browser ask for the token.
    headers = {"WWW-Authenticate": 'Basic realm="Tachograph: the token is the password"'} if reply.status == 401 else {}
    return web.Response(status=reply.status, body=reply.body, content_type=reply.content_type, headers=headers)
