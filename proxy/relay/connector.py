"""Opens connections to one backend, and keeps a few for the next requests. None waits for one: that would be TTFT."""

import asyncio
import ipaddress
import math
import socket
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohappyeyeballs

from captures.exchange import header
from proxy.http.tls import tls_context
from proxy.relay.backend_connection import BackendConnection

# Servers drop an idle connection after 2 s or more, and some give it a thread until then.
KEEP_S, _MAX_IDLE = 1, 4
_ADDRESSES_LAST_S = 10
_NEXT_ADDRESS_AFTER_S = 0.25


class _Idle(NamedTuple):
    timer: asyncio.TimerHandle
    after_stream: bool


class Connector:
    """A request could cross the close of a kept connection, and a reset does not say whether it was read.

    So a plain connection, which is cheap, carries one request. One with TLS is used again,
    but only once another has stayed open while idle, and until one is closed early.
    That is learnt apart for streams, since a server may close only after those.
    """

    def __init__(self, root: str) -> None:
        url = urlsplit(root)
        self._tls = tls_context() if url.scheme == "https" else None
        self.may_keep = self._tls is not None
        usual_port = 443 if self._tls else 80
        self._host, self._port = url.hostname or "", url.port or usual_port
        self.host_header = url.netloc.removesuffix(f":{usual_port}")
        if not self.host_header.isascii():
            with suppress(UnicodeError):
                self.host_header = self.host_header.encode("idna").decode()
        self._is_address = _is_address(self._host)
        self._addresses: list[aiohappyeyeballs.AddrInfoType] = []
        self._addresses_until = -math.inf
        self._idle: dict[BackendConnection, _Idle] = {}
        # By `after_stream`.
        self._keeps_connections = {False: False, True: False}

    def take_idle(self) -> BackendConnection | None:
        for connection, idle in reversed(list(self._idle.items())):
            if self._keeps_connections[idle.after_stream]:
                if connection.tap.is_quiet():
                    self._idle.pop(connection).timer.cancel()
                    return connection
                self._drop(connection, False)
        return None

    async def connect(self) -> BackendConnection:
        """Raises OSError, or ValueError for a malformed name."""
        loop, connection = asyncio.get_running_loop(), BackendConnection()
        tap = connection.tap
        if self._is_address:
            # There is nothing to look up or to race, and the loop's own connect takes fewer turns.
            await loop.create_connection(lambda: tap, self._host, self._port)
        else:
            addresses = await self._resolve()
            opened = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER_S)
            await loop.create_connection(lambda: tap, sock=opened)
        connection.transport = tap.transport
        if self._tls:
            start_tls = partial(loop.start_tls, tap.transport, connection, server_hostname=self._host.rstrip("."))
            if connection.error or not (secured := await start_tls(self._tls)):
                connection.abort()
                raise connection.error or ConnectionError()
            connection.transport = secured
            tap.go_under_tls()
        return connection

    def give_back(self, connection: BackendConnection) -> None:
        head = connection.reply.head
        after_stream = not (head and header(head.headers, "content-length"))
        is_wanted = self._keeps_connections[after_stream] or all(
            idle.after_stream != after_stream for idle in self._idle.values()
        )
        if connection.is_reusable and is_wanted and len(self._idle) < _MAX_IDLE:
            timer = asyncio.get_running_loop().call_later(KEEP_S, self._drop, connection, True)
            self._idle[connection] = _Idle(timer, after_stream)
            connection.go_idle(partial(self._drop, connection, False))
        else:
            connection.abort()

    def close(self) -> None:
        for connection in list(self._idle):
            self._drop(connection, False)

    def _drop(self, connection: BackendConnection, has_lasted: bool) -> None:
        timer, after_stream = self._idle.pop(connection)
        self._keeps_connections[after_stream] = has_lasted
        timer.cancel()
        connection.abort()

    async def _resolve(self) -> list[aiohappyeyeballs.AddrInfoType]:
        if time.monotonic() > self._addresses_until:
            found = await asyncio.get_running_loop().getaddrinfo(
                self._host, self._port, type=socket.SOCK_STREAM, flags=socket.AI_ADDRCONFIG
            )
            self._addresses, self._addresses_until = list(found), time.monotonic() + _ADDRESSES_LAST_S
        return self._addresses


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False
