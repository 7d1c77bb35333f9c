"""Where aiohttp's client is bent to what measuring needs: each connection is seen, and so is the start of sending."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.connector import Connection

from proxy.relay.tap import UnderTls

# The loop copies the context into each socket, so the callback is in a list that can be emptied: otherwise every
# exchange would stay in a cycle until a full collection, which stops all streams.
_waiting: ContextVar[list[Callable[[asyncio.Transport], None]]] = ContextVar("waiting")
# Copying more than this in one go would make other streams' timestamps late.
_SLICE_BYTES = 256 << 10


@contextmanager
def on_connect(callback: Callable[[asyncio.Transport], None]) -> Iterator[None]:
    """Tells `callback` of the connection that a request of the running task gets."""
    _waiting.set(waiting := [callback])
    try:
        yield
    finally:
        waiting.clear()


class Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        if connection.transport is None:
            connection.close()
            raise aiohttp.ServerDisconnectedError
        for callback in _waiting.get():
            callback(connection.transport)
        return connection

    async def _wrap_create_connection(self, *arguments: Any, addr_infos: Any, req: Any, **options: Any) -> Any:
        """With one address there is nothing to race, and the loop's own connect takes fewer turns than aiohttp's."""
        if options.get("ssl"):
            return await self._with_tls(addr_infos, req, options["timeout"], options["server_hostname"])
        if len(addr_infos) > 1 or addr_infos[0][0] != socket.AF_INET:
            return await super()._wrap_create_connection(*arguments, addr_infos=addr_infos, req=req, **options)
        try:
            return await self._loop.create_connection(arguments[0], *addr_infos[0][4])
        except OSError as error:
            raise aiohttp.ClientConnectorError(req.connection_key, error) from error

    async def _with_tls(self, addresses: Any, request: aiohttp.ClientRequest, limits: Any, host: str) -> Any:
        """In two steps, which is the only way to get at the transport under TLS."""
        plain, _ = await self._wrap_create_connection(
            asyncio.Protocol, addr_infos=addresses, req=request, timeout=limits
        )
        request.server_hostname = host
        secured = await self._start_tls_connection(plain, request, limits)
        if not plain.is_closing():
            UnderTls(plain)
        return secured


class Body(aiohttp.BytesPayload):
    """aiohttp sends it from a task of its own, which on a busy loop starts well after the connection stands."""

    def __init__(
        self, data: bytes, on_start: Callable[[], None], size: int | None, rest: AsyncIterator[bytes] | None = None
    ) -> None:
        """`size` is that of `data` and `rest` together, if it is known."""
        # Set afterwards, because aiohttp warns of a large body, which it would copy whole.
        super().__init__(b"")
        self._value, self._size, self._on_start, self._rest = data, size, on_start, rest

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        self._on_start()
        view = memoryview(self._value)
        for start in range(0, len(view), _SLICE_BYTES):
            if start:
                await asyncio.sleep(0)
            await _unless_closed(writer.write(view[start : start + _SLICE_BYTES]))
        if self._rest:
            # Or aiohttp might try again, without what the client has sent meanwhile.
            self._consumed = True
            async for data in self._rest:
                await _unless_closed(writer.write(data))
        await _unless_closed(writer.write_eof())


async def _unless_closed(write: Awaitable[None]) -> None:
    """A backend may answer and close before it has read the request, so only the reading side says how it ended."""
    try:
        await write
    except ConnectionError:
        # aiohttp cancels this when the reply has ended or failed.
        await asyncio.Event().wait()
