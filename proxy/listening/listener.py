"""An HTTP server with the defaults that would break a proxy turned off, and the event loop that it runs on."""

import asyncio
import errno
import gc
import logging
import math
import os
import socket
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import uvloop
from aiohttp import web

from captures.errors import TachographError
from proxy.http.refusal import Refusal
from proxy.listening.connection import Connection, Handler
from proxy.listening.descriptors import Descriptors
from proxy.listening.peers import Address

log = logging.getLogger("tachograph")
_http_log = logging.getLogger("tachograph.http")

Result = TypeVar("Result")

_HEADER_BYTES = 1 << 16
_BACKLOG = 2048
_ACCEPTS_AT_ONCE = 32
# While clients wait to be accepted, a connection that has been idle this long gives up its place.
_MAX_IDLE_S = 1
_RETRY_S = 0.25
_WARN_EVERY_S = 60
_COLLECT_EVERY_S = 0.1
# Relaying leaves no cycles, so only failures give a full collection anything to find.
_FULL_EVERY = 600


def _without_request(record: logging.LogRecord) -> bool:
    """Rewrites aiohttp's own messages, which quote the offending request, and so may hold a key."""
    kind = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else "unknown cause"
    record.msg, record.args, record.exc_info = "A request could not be handled (%s)", (kind,), None
    return True


_http_log.addFilter(_without_request)


class Listener:
    """It accepts by itself, because the loop's own server cannot pause, and drops clients when descriptors run out."""

    def __init__(self, handler: Handler, on_dismissal: Callable[[Refusal], None] = lambda _: None) -> None:
        """`on_dismissal` is told of each idle connection that is closed to make room."""
        self._loop, self._on_dismissal = asyncio.get_running_loop(), on_dismissal
        self._handler = handler
        self._server = web.Server(
            self._serve,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=_http_log,
            max_line_size=_HEADER_BYTES,
            max_field_size=_HEADER_BYTES,
        )
        self._descriptors = Descriptors()
        self._sockets: list[socket.socket] = []
        # Each has its connection once the loop has taken it.
        self._clients: dict[socket.socket, Connection | None] = {}
        self._starting: set[asyncio.Task[None]] = set()
        self._requests = 0
        # Set while accepting is paused.
        self._retry: asyncio.TimerHandle | None = None
        self._warned_at = -math.inf

    async def open(self, host: str, port: int) -> int:
        """Returns the port, which is a free one if 0 was asked for."""
        try:
            self._sockets = _bind(host, port)
        except (OSError, UnicodeError) as error:
            cause, fix = "the name does not resolve", "choose another --port or --host"
            if not isinstance(error, socket.gaierror | UnicodeError):
                cause = os.strerror(error.errno or 0).lower()
            raise TachographError(f"cannot listen on {host}:{port}: {cause}; {fix}") from error
        self._resume()
        return int(self._sockets[0].getsockname()[1])

    @contextmanager
    def room_for_backend(self) -> Iterator[None]:
        """Holds a descriptor's place for a connection to a backend. Raises Refusal if there is none."""
        if self._requests >= self._descriptors.max_requests:
            raise self._descriptors.refusal()
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    def stop_accepting(self) -> None:
        sockets, self._sockets = self._sockets, []
        for listening in sockets:
            self._loop.remove_reader(listening.fileno())
            listening.close()
        for connection in filter(None, self._clients.values()):
            connection.take_no_more()

    async def close(self) -> None:
        self.stop_accepting()
        await asyncio.gather(*self._starting)
        await self._server.shutdown(0.2)

    def _accept(self, listening: socket.socket) -> None:
        room = self._descriptors.max_connections - len(self._clients)
        if room <= 0:
            return self._pause()
        for _ in range(min(room, _ACCEPTS_AT_ONCE)):
            try:
                client, address = listening.accept()
            except (BlockingIOError, ConnectionError):
                break
            except OSError:
                return self._pause()
            self._clients[client] = None
            task = self._loop.create_task(self._start(client, Address(*address[:2])))
            self._starting.add(task)
            task.add_done_callback(self._starting.discard)
        return None

    async def _start(self, client: socket.socket, peer: Address) -> None:
        connection = Connection(self._server(), peer, lambda: self._release(client))
        try:
            await self._loop.connect_accepted_socket(lambda: connection, client)
        except OSError:
            client.close()
            self._release(client)
        if client in self._clients:
            self._clients[client] = connection

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        return await Connection.of(request).serve(request, self._handler)

    def _release(self, client: socket.socket) -> None:
        self._clients.pop(client, None)
        if self._retry:
            self._resume()

    def _pause(self) -> None:
        """Leaves new clients in the kernel's queue until a connection closes."""
        for listening in self._sockets:
            self._loop.remove_reader(listening.fileno())
        self._retry = self._loop.call_later(_RETRY_S, self._make_room)
        if time.monotonic() - self._warned_at > _WARN_EVERY_S:
            self._warned_at = time.monotonic()
            log.warning("New connections have to wait: %s", self._descriptors.refusal().message)

    def _make_room(self) -> None:
        refusal = self._descriptors.refusal()
        for connection in filter(None, self._clients.values()):
            if connection.idle_s > _MAX_IDLE_S:
                connection.dismiss(refusal.reply)
                self._on_dismissal(refusal)
        self._resume()

    def _resume(self) -> None:
        if self._retry:
            self._retry.cancel()
            self._retry = None
        for listening in self._sockets:
            self._loop.add_reader(listening.fileno(), self._accept, listening)


def run_loop(main: Coroutine[Any, Any, Result]) -> Result:
    """Runs `main` on uvloop, and collects garbage in small steps so that the collector never stops all streams.

    Left alone, it runs by the count of new objects less freed ones. In steady traffic that stays near zero while the
    young generation grows, and the collection that comes at last takes tens of milliseconds.
    """

    def collect(step: int) -> None:
        gc.collect(1 if step % _FULL_EVERY else 2)
        runner.get_loop().call_later(_COLLECT_EVERY_S, collect, step + 1)

    # Imported modules never become garbage.
    gc.freeze()
    usual = gc.get_threshold()
    gc.set_threshold(usual[0], usual[1], _FULL_EVERY)
    try:
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.get_loop().call_later(_COLLECT_EVERY_S, collect, 1)
            return runner.run(main)
    finally:
        gc.set_threshold(*usual)


def _bind(host: str, port: int) -> list[socket.socket]:
    """A socket for each address of the host, all on one port."""
    sockets: list[socket.socket] = []
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    addresses = {address: family for family, _, _, _, address in found}
    for number, (address, family) in enumerate(addresses.items(), 1):
        try:
            sockets.append(socket.create_server((address[0], port, *address[2:]), family=family, backlog=_BACKLOG))
        except OSError as error:
            # `localhost` has an IPv6 address even where IPv6 is turned off.
            if error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL) and (sockets or number < len(addresses)):
                continue
            for opened in sockets:
                opened.close()
            raise
        sockets[-1].setblocking(False)
        port = sockets[-1].getsockname()[1]
    return sockets
