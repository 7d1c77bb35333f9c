"""Opens a connection to one backend for each request.

On a kept connection a request could cross the backend's close, and a reset does not say whether it was read.
"""

import asyncio
import ipaddress
import math
import socket
import time
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import aiohappyeyeballs

from proxy.http.tls import tls_context
from proxy.relay.backend_connection import BackendConnection

_ADDRESSES_LAST_S = 10
_NEXT_ADDRESS_AFTER_S = 0.25


class Connector:
    def __init__(self, root: str) -> None:
        url = urlsplit(root)
        self._tls = tls_context() if url.scheme == "https" else None
        usual_port = 443 if self._tls else 80
        self._host, self._port = url.hostname or "", url.port or usual_port
        self.host_header = url.netloc.removesuffix(f":{usual_port}")
        if not self.host_header.isascii():
            with suppress(UnicodeError):
                self.host_header = self.host_header.encode("idna").decode()
        # Set while there is no other to race it against.
        self._only_address = self._host if _is_address(self._host) else None
        self._addresses: list[aiohappyeyeballs.AddrInfoType] = []
        self._addresses_until = math.inf if self._only_address else -math.inf

    async def connect(self) -> BackendConnection:
        """Raises OSError, or ValueError for a malformed name."""
        loop, connection = asyncio.get_running_loop(), BackendConnection()
        tap = connection.tap
        if time.monotonic() > self._addresses_until:
            await self._resolve()
        if self._only_address:
            # The loop's own connect takes fewer turns.
            await loop.create_connection(lambda: tap, self._only_address, self._port)
        else:
            opened = await aiohappyeyeballs.start_connection(
                self._addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER_S
            )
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

    async def _resolve(self) -> None:
        found = await asyncio.get_running_loop().getaddrinfo(
            self._host, self._port, type=socket.SOCK_STREAM, flags=socket.AI_ADDRCONFIG
        )
        self._addresses, self._addresses_until = list(found), time.monotonic() + _ADDRESSES_LAST_S
        # An IPv6 address may need its scope too.
        self._only_address = str(found[0][4][0]) if [each[0] for each in found] == [socket.AF_INET] else None


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False
