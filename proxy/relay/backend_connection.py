"""One connection to a backend. A read is parsed and handed on in the call that brought it.

Awaiting each read would cost a future, a task switch and one more turn of the loop for every chunk.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from proxy.http.messages import LAST_CHUNK, NotHttp, ReplyParser
from proxy.relay.tap import Tap

# Copying more than this in one go would make other streams' timestamps late.
_SLICE_BYTES = 256 << 10


class Outgoing(NamedTuple):
    method: str
    head: bytes
    body: bytes
    # What follows `body`, as the client sends it.
    rest: AsyncIterator[bytes] | None
    is_chunked: bool


class BackendConnection(asyncio.Protocol):
    def __init__(self) -> None:
        self.tap, self.reply = Tap(self), ReplyParser()
        # Set once it is open. It is the tap's own, or that of TLS.
        self.transport: asyncio.Transport
        # Why no more of the reply will come.
        self.error: Exception | None = None
        self._step: Callable[[], bool] | None = None
        self._followed: asyncio.Future[None]
        self._sender: asyncio.Task[None] | None = None
        # Made when the sender has to wait, which few do.
        self._may_write: asyncio.Event | None = None
        self._is_chunked = self._is_paused = False

    def send(self, request: Outgoing, now_ns: int) -> None:
        """Writes the start of the request at once, and any more from a task. No read counts as earlier than now."""
        self.reply.method, self._is_chunked = request.method, request.is_chunked
        self.tap.arrived_ns = now_ns
        body = memoryview(request.body)
        self._write(body[:_SLICE_BYTES], request.head)
        if request.rest or len(body) > _SLICE_BYTES:
            self._sender = asyncio.create_task(self._send_rest(body, request.rest))

    async def follow(self, step: Callable[[], bool]) -> None:
        """Calls `step` now and after each event, until it returns False or raises. Only meanwhile is the reply read."""
        if step():
            self._step, self._followed = step, asyncio.get_running_loop().create_future()
            self._pause_reading(False)
            try:
                await self._followed
            finally:
                self._step = None

    def abort(self) -> None:
        """Closing would first try to send the rest of a request that the backend is not reading."""
        if self._sender:
            self._sender.cancel()
        self.tap.transport.abort()

    def data_received(self, data: bytes) -> None:
        if self.error is None:
            try:
                self.reply.feed(data)
            except NotHttp as error:
                self.error = error
            self._take_step()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        if self.error is None:
            # Only a FIN says that all the backend sent has come. A broken pipe is a reset that follows one.
            is_orderly = error is None or isinstance(error, BrokenPipeError)
            self.error = error or ConnectionError()
            self.reply.close(is_orderly)
            self._take_step()

    def pause_writing(self) -> None:
        self._may_write = self._may_write or asyncio.Event()

    def resume_writing(self) -> None:
        if may_write := self._may_write:
            self._may_write = None
            may_write.set()

    def _take_step(self) -> None:
        if self._step and not self._followed.done():
            try:
                if self._step():
                    return
                self._followed.set_result(None)
            except Exception as error:
                self._followed.set_exception(error)
        if not self.reply.is_over:
            self._pause_reading(True)

    def _pause_reading(self, is_paused: bool) -> None:
        # Under TLS, so that it holds no bytes back when the connection ends.
        transport = self.tap.transport
        if is_paused != self._is_paused and not transport.is_closing():
            self._is_paused = is_paused
            (transport.pause_reading if is_paused else transport.resume_reading)()

    async def _send_rest(self, body: memoryview, rest: AsyncIterator[bytes] | None) -> None:
        try:
            for start in range(_SLICE_BYTES, len(body), _SLICE_BYTES):
                await self._wait_for_room()
                self._write(body[start : start + _SLICE_BYTES])
                await asyncio.sleep(0)
            if rest:
                async for data in rest:
                    self._write(data)
                    await self._wait_for_room()
                self._write(b"", LAST_CHUNK if self._is_chunked else b"")
        except Exception as error:
            self.error = self.error or error
            self._take_step()

    async def _wait_for_room(self) -> None:
        if self._may_write:
            await self._may_write.wait()

    def _write(self, data: bytes | memoryview, before: bytes = b"") -> None:
        """A backend may answer and close before it has read the request, so only reading says how it ended."""
        if not (self.error or self.transport.is_closing() or self.tap.transport.is_closing()):
            parts = (b"%x\r\n" % len(data), data, b"\r\n") if self._is_chunked and data else (data,)
            self.transport.writelines([part for part in (before, *parts) if part])
