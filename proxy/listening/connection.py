"""One client's connection: whose it is, whether it is idle, and what its FIN means."""

import asyncio
import itertools
import socket
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, cast

from aiohttp import web

from proxy.http.refusal import OwnReply
from proxy.listening.peers import Address, ask_kernel, kernel_can_tell, search_own_processes

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_STATUS_LINE_START = b"HTTP/1."
# Parsers limit the digits of a chunk's size, some to 16.
_MAX_ZEROS = 7
_CHECK_EVERY_S = 0.05
# The checks that send a byte. A tunnel between the client and the proxy takes three to notice and pass on a reset.
_SENDING_CHECKS = frozenset({0, 1, 2, 4, 20, 100, 600})
# The kernel's own probes need no byte. The other end answers them with a reset once it has forgotten its socket.
_PROBE_EVERY_S = 10
_PROBE_AFTER = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE", 0)
# aiohttp does not say whether it holds a request that has not begun. It begins one within two turns of the loop.
_TURNS_TO_BEGIN = 10


class Connection(asyncio.Protocol):
    """Stands between the socket and aiohttp's protocol, as TLS would."""

    def __init__(self, server: asyncio.Protocol, peer: Address, on_close: Callable[[], None]) -> None:
        self._server, self._peer, self._on_close = server, peer, on_close
        self._user: int | None = None
        self._open_request: web.BaseRequest | None = None
        self._idle_since = time.monotonic()
        self._has_fin = self._is_last = self._has_head = self._is_chunked = False
        # How much of the status line has gone ahead of the reply.
        self._sent_ahead = 0
        self._fin_watch: asyncio.Task[None] | None = None
        self._closing: asyncio.Handle | None = None
        self._may_write = asyncio.Event()
        self._may_write.set()

    @staticmethod
    def of(request: web.BaseRequest) -> "Connection":
        if request.transport is None:
            # As aiohttp is about to do, for a client that has left.
            raise asyncio.CancelledError
        return cast(_Outlet, request.transport).connection

    async def user(self) -> int | None:
        """The user of this machine who holds the other end, or None if it is remote or has been closed."""
        if self._user is None and kernel_can_tell():
            self._user = ask_kernel(self._peer, self.own_address)
        elif self._user is None:
            self._user = await asyncio.to_thread(search_own_processes, self._peer, self.own_address)
        return self._user

    @property
    def idle_s(self) -> float:
        """How long it has been without a request, and with nothing left to send."""
        transport = self.transport
        is_busy = self._open_request is not None or transport.is_closing() or transport.get_write_buffer_size()
        return 0 if is_busy else time.monotonic() - self._idle_since

    def dismiss(self, reply: OwnReply) -> None:
        """Closes an idle connection. The reply is for a request that may be on its way."""
        head = f"HTTP/1.1 {reply.status} \r\nContent-Type: {reply.content_type}\r\nContent-Length: {len(reply.body)}"
        self.transport.write(f"{head}\r\nConnection: close\r\n\r\n".encode() + reply.body)
        self.transport.close()

    def take_no_more(self) -> None:
        """Closes it now, or after the open request."""
        self._is_last = True
        if self._open_request is None:
            self.transport.close()

    async def serve(self, request: web.BaseRequest, handler: Handler) -> web.StreamResponse:
        """Sends the handler's response to its end, so that the connection is known to be idle afterwards."""
        self._open_request, self._has_head, self._is_chunked = request, False, False
        if self._has_fin:
            self._watch(request)
        try:
            response = await handler(request)
            if self._is_last:
                response.force_close()
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write_eof()
            return response
        except Exception:
            if self._has_head:
                # Or aiohttp would write its 500 into the body.
                self.transport.close()
            raise
        finally:
            self._stop_watching()
            self._open_request, self._idle_since = None, time.monotonic()
            if self._has_fin:
                self._close_unless_begun()

    def start_reply(self, data: bytes, is_chunked: bool) -> None:
        """Writes bytes that begin with a head. With `is_chunked`, each later write must be of whole chunks."""
        self._is_chunked = is_chunked
        self.write(data)

    def write(self, data: bytes) -> None:
        """Leaves out what has gone ahead."""
        sent, self._sent_ahead, self._has_head = self._sent_ahead, 0, True
        self.transport.write(data[sent:])

    async def drain(self) -> None:
        await self._may_write.wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.own_address = Address(*transport.get_extra_info("sockname")[:2])
        self._server.connection_made(cast(asyncio.Transport, _Outlet(self)))

    def data_received(self, data: bytes) -> None:
        self._server.data_received(data)

    def eof_received(self) -> bool:
        """True keeps the connection open for writing."""
        if not self._has_fin:
            self._has_fin = True
            if self._open_request is None:
                self._close_unless_begun()
            else:
                self._watch(self._open_request)
        return True

    def pause_writing(self) -> None:
        self._may_write.clear()
        self._server.pause_writing()

    def resume_writing(self) -> None:
        self._may_write.set()
        self._server.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._stop_watching()
        self._open_request = None
        self._may_write.set()
        self._server.connection_lost(error)
        self._on_close()

    def _close_unless_begun(self, turns_left: int = _TURNS_TO_BEGIN) -> None:
        if turns_left:
            self._closing = asyncio.get_running_loop().call_soon(self._close_unless_begun, turns_left - 1)
        else:
            self.transport.close()

    def _watch(self, request: web.BaseRequest) -> None:
        self._stop_watching()
        if request.content.is_eof():
            self._fin_watch = asyncio.create_task(self._abort_if_gone())
        else:
            # The rest of the request can never come.
            self.transport.close()

    def _stop_watching(self) -> None:
        for waiting in (self._fin_watch, self._closing):
            if waiting:
                waiting.cancel()
        self._fin_watch = self._closing = None

    async def _abort_if_gone(self) -> None:
        """Tells a client that has only stopped sending from one that has left, and aborts the latter's connection.

        Both send the same FIN. Only data tells them apart: a closed socket answers it with a reset. While the backend
        is silent there is none to pass on, so bytes that the reply is sure to hold go ahead of it, one at a time: the
        start of the status line, or, once the head has gone, zeros before the size of the next chunk.
        """
        transport, ends, zeros = self.transport, (self._peer, self.own_address), 0
        if transport.is_closing():
            return
        is_local, own_socket = kernel_can_tell() and ask_kernel(*ends) is not None, transport.get_extra_info("socket")
        with suppress(OSError):
            own_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in (_PROBE_AFTER, socket.TCP_KEEPINTVL):
                own_socket.setsockopt(socket.IPPROTO_TCP, option, _PROBE_EVERY_S)
        checks = itertools.count()
        while not transport.is_closing():
            if next(checks) in _SENDING_CHECKS:
                if not self._has_head and (byte := _STATUS_LINE_START[self._sent_ahead : self._sent_ahead + 1]):
                    self._sent_ahead += 1
                    transport.write(byte)
                elif self._is_chunked and zeros < _MAX_ZEROS:
                    zeros += 1
                    transport.write(b"0")
            # The loop no longer reads this socket, so it would see a reset only at the next write.
            was_reset = transport.is_closing() or own_socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if was_reset or (is_local and ask_kernel(*ends) is None):
                transport.abort()
            await asyncio.sleep(_CHECK_EVERY_S)


class _Outlet:
    """The transport as aiohttp sees it."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.write = connection, connection.write

    def writelines(self, parts: Iterable[bytes]) -> None:
        self.write(b"".join(parts))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.connection.transport, name)
