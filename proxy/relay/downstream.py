"""The client's side of an exchange."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from http.client import responses
from typing import TypeVar

from aiohttp import web

from captures.exchange import Exchange, header
from proxy.http.headers import without
from proxy.http.messages import LAST_CHUNK, ReplyHead, has_no_body, head_bytes
from proxy.http.refusal import OwnReply, Refusal
from proxy.listening.connection import Connection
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

    def start(self, head: ReplyHead, data: bytes = b"") -> bool:
        """Sends the head, with the body's first bytes. Returns what `write` does."""
        self.has_started = True
        return False

    def write(self, data: bytes) -> bool:
        """Never waits. True when the receiver is far behind."""
        return False

    async def catch_up(self) -> None:
        pass


class BufferedReply(Sink):
    """A reply that is kept back until it is whole, so that the proxy can add to it."""

    def start(self, head: ReplyHead, data: bytes = b"") -> bool:
        self.has_started, self._head, self.body = True, head, bytearray(data)
        return False

    def write(self, data: bytes) -> bool:
        self.body += data
        return False

    def pass_on(self, sink: Sink, body: bytes) -> None:
        status, reason, headers = self._head
        headers = headers if body == self.body else without(headers, "content-length", "etag")
        sink.start(ReplyHead(status, reason, headers), body)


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


class _Written(web.StreamResponse):
    """A response that `Client` writes by itself. aiohttp would add headers, and drop bytes that are not UTF-8."""

    def __init__(self, transport: asyncio.Transport, end: bytes, keeps_alive: bool) -> None:
        super().__init__()
        self._transport, self._end, self._keeps_alive = transport, end, keeps_alive

    @property
    def keep_alive(self) -> bool:
        return self._keeps_alive

    def force_close(self) -> None:
        self._keeps_alive = False

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        end, self._end = self._end, b""
        if end and not self._transport.is_closing():
            self._transport.write(end)


class Client(Sink):
    def __init__(self, request: web.BaseRequest, memory: MemoryBudget) -> None:
        """A large request has a share of `memory` until `release`."""
        self._request, self._connection, self._memory = request, Connection.of(request), memory
        self._transport = self._connection.transport
        self._share = self._received = self.waited_ns = 0
        self.response: web.StreamResponse | None = None
        self._is_chunked = self._has_no_body = False

    @property
    def request_size(self) -> int:
        """As the client declared it, or else as much as has come."""
        return self._request.content_length or self._received

    async def read_body(self, limit: int) -> bytes:
        length, parts = self._request.content_length, []
        if (length or 0) <= limit:
            self._invite_body()
            while (data := await self._read()) and self._received <= limit:
                if self._received > FREE_BYTES:
                    await self._take_share((length or limit) - self._share)
                    self.release(keep=self._received)
                parts.append(data)
        if self.request_size > limit:
            raise Refusal(413, "request_too_large", f"the request is larger than --max-body ({limit} bytes)")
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
        if not self._memory.take_if_free(size, is_under_way=bool(self._share)):
            began_ns = time.monotonic_ns()
            await self._memory.take(size, is_under_way=bool(self._share))
            self.waited_ns += (time.monotonic_ns() - began_ns) // 1000 * 1000
        self._share += size

    def _invite_body(self) -> None:
        request = self._request
        is_waiting = request.headers.get("Expect", "").lower() == "100-continue" and not request.content.is_eof()
        if is_waiting and not self._transport.is_closing():
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def start(self, head: ReplyHead, data: bytes = b"") -> bool:
        request, (status, reason, headers) = self._request, head
        major, minor = version = request.version
        self._has_no_body = has_no_body(request.method, status)
        has_length = self._has_no_body or bool(header(headers, "content-length"))
        self._is_chunked = not has_length and version >= (1, 1)
        keeps_alive = request.keep_alive and (has_length or self._is_chunked)
        own = [("Transfer-Encoding", "chunked")] if self._is_chunked else []
        if keeps_alive != (version >= (1, 1)):
            own.append(("Connection", "keep-alive" if keeps_alive else "close"))
        first_line = f"HTTP/{major}.{minor} {status} {responses.get(status, '') if reason is None else reason}"
        self.has_started = True
        self.response = _Written(self._transport, LAST_CHUNK if self._is_chunked else b"", keeps_alive)
        if self._transport.is_closing():
            raise ClientGone
        self._connection.start_reply(head_bytes(first_line, headers + own) + self._framed(data), self._is_chunked)
        return self._transport.get_write_buffer_size() > MAX_UNREAD_BYTES

    def write(self, data: bytes) -> bool:
        transport = self._transport
        if transport.is_closing():
            raise ClientGone
        transport.write(self._framed(data))
        return transport.get_write_buffer_size() > MAX_UNREAD_BYTES

    def _framed(self, data: bytes) -> bytes:
        if self._is_chunked and data:
            return b"%x\r\n%b\r\n" % (len(data), data)
        return b"" if self._has_no_body else data

    async def catch_up(self) -> None:
        while unread := self._unread():
            try:
                return await _with_timeout(self._connection.drain)
            except TimeoutError:
                if self._unread() >= unread:
                    self._transport.abort()
                    raise ClientGone(f"the client read nothing for {TIMEOUT_S} s") from None
        return None

    async def break_off(self) -> None:
        """Delivers what was written, then closes with no end of body: a clean end would pass for a whole reply."""
        with suppress(ClientGone):
            await self.catch_up()
        self._transport.close()

    async def _read(self) -> bytes:
        """The next bytes of the request's body, or none at its end."""
        content = self._request.content
        try:
            if not ((data := content.read_nowait()) or content.at_eof()):
                data = await _with_timeout(content.readany)
        except TimeoutError:
            raise Refusal(408, "request_stalled", f"no more of the request came for {TIMEOUT_S} s") from None
        except web.RequestPayloadError:
            raise Refusal(400, "malformed_request", "the request's body is not valid HTTP") from None
        self._received += len(data)
        return data

    def _unread(self) -> int:
        return 0 if self._transport.is_closing() else self._transport.get_write_buffer_size()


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
