"""Sits between a backend's socket and aiohttp, so that a read is stamped and handed on in the call that brought it.

Awaiting each read would cost a future, a task switch and one more turn of the loop for every chunk.
"""

import asyncio
import os
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache
from typing import Any, cast

from proxy.workers.recorder.capture import Capture

# The head, a chunk with the role, the first token, and one to spare. A peek at every chunk would cost too much.
KERNEL_STAMPED_READS = 4
# SO_TIMESTAMPNS_NEW, which Python does not name. Its stamp has the same layout on every processor.
_TIMESTAMP, _SECONDS_AND_NS = 64, struct.Struct("qq")
_ANCILLARY_BYTES = socket.CMSG_SPACE(_SECONDS_AND_NS.size)
# Only the one event loop uses it, and each read is copied out before the next.
_buffer = memoryview(bytearray(256 << 10))


class _Forwarding(asyncio.BaseProtocol):
    """Passes the events that carry no data on to the protocol behind it."""

    _inner: asyncio.Protocol

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


class Tap(_Forwarding, asyncio.Protocol):
    def __init__(self, transport: asyncio.Transport) -> None:
        self._inner = cast(asyncio.Protocol, transport.get_protocol())
        # Under TLS the socket's bytes are not the reply's.
        self._plain = None if transport.get_extra_info("sslcontext") else transport
        self._step: Callable[[], bool] | None = None
        self._ended: asyncio.Future[None]
        self.arrived_ns = 0
        transport.set_protocol(self)

    async def repeat(self, step: Callable[[], bool]) -> None:
        """Calls `step` now and after each event on the connection, until it returns False or raises."""
        if step():
            self._step, self._ended = step, asyncio.get_running_loop().create_future()
            try:
                await self._ended
            finally:
                self._step = None

    def data_received(self, data: bytes, arrived_ns: int | None = None) -> None:
        self.arrived_ns = arrived_ns or time.monotonic_ns()
        self._inner.data_received(data)
        self._take_step()

    def connection_lost(self, error: Exception | None) -> None:
        if error and self._plain:
            for size in _last_reads(self._plain, lambda: _buffer):
                self.data_received(bytes(_buffer[:size]))
        self._inner.connection_lost(error)
        self._take_step()

    def _take_step(self) -> None:
        if self._step and not self._ended.done():
            try:
                if not self._step():
                    self._ended.set_result(None)
            except Exception as error:
                self._ended.set_exception(error)


class UnderTls(_Forwarding, asyncio.BufferedProtocol):
    """Gives TLS the last reads of a connection that failed. A tap hears of that only after the socket is closed."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._inner = transport, cast(asyncio.Protocol, transport.get_protocol())
        self._tls = cast(asyncio.BufferedProtocol, self._inner)
        _hand_over(transport, self)

    def get_buffer(self, size_hint: int) -> Any:
        return self._tls.get_buffer(size_hint)

    def buffer_updated(self, size: int) -> None:
        self._tls.buffer_updated(size)

    def connection_lost(self, error: Exception | None) -> None:
        for size in _last_reads(self._transport, lambda: self.get_buffer(len(_buffer))) if error else ():
            self.buffer_updated(size)
        self._tls.connection_lost(error)


def _last_reads(transport: asyncio.Transport, buffer: Callable[[], memoryview]) -> Iterator[int]:
    """The loop stops reading when a write fails, though the backend's answer may be waiting in the socket."""
    if connection := transport.get_extra_info("socket"):
        with suppress(OSError):
            while size := os.readv(connection.fileno(), [buffer()]):
                yield size


def _hand_over(transport: asyncio.Transport, protocol: asyncio.BaseProtocol) -> None:
    # uvloop settles how it reads at the moment when reading starts.
    was_reading = transport.is_reading()
    transport.pause_reading()
    transport.set_protocol(protocol)
    if was_reading:
        transport.resume_reading()


def stamp_first_reads(transport: asyncio.Transport, tap: Tap, capture: Capture) -> None:
    """Asks Linux when a reply's first reads arrived, so that TTFT stays true while the proxy waits for a core.

    The kernel tells only whoever reads, and the event loop does not ask. So each of these reads is peeked at first.
    That cannot be done under TLS, which reads the socket itself.
    """
    if kernel_stamps_reads() and transport.get_extra_info("sslcontext") is None and not transport.is_closing():
        _FirstReads(transport, tap, capture)


def kernel_stamps_reads() -> bool:
    """macOS stamps only datagrams."""
    return _stamping_kept_on() is not None


@cache
def _stamping_kept_on() -> socket.socket | None:
    """The kernel takes a moment to begin stamping, and stops when no socket asks for it."""
    if sys.platform != "linux":
        return None
    keeper = socket.socket()
    try:
        keeper.setsockopt(socket.SOL_SOCKET, _TIMESTAMP, 1)
    except OSError:
        keeper.close()
        return None
    return keeper


class _Borrowed(socket.SocketType):
    """The descriptor stays the loop's."""

    def close(self) -> None:
        self.detach()


class _FirstReads(_Forwarding, asyncio.BufferedProtocol):
    """Stands before the tap. The loop asks this kind of protocol for a buffer just before it reads."""

    def __init__(self, transport: asyncio.Transport, tap: Tap, capture: Capture) -> None:
        self._transport, self._tap, self._inner, self._capture = transport, tap, tap, capture
        self._descriptor: int = transport.get_extra_info("socket").fileno()
        self._reads_left = KERNEL_STAMPED_READS
        self._arrived_ns: int | None = None
        self._error: OSError | None = None
        with suppress(OSError), self._borrowed() as connection:
            connection.setsockopt(socket.SOL_SOCKET, _TIMESTAMP, 1)
            _hand_over(transport, self)

    def get_buffer(self, _size_hint: int) -> memoryview:
        self._arrived_ns, size = None, 0
        try:
            with self._borrowed() as connection:
                flags = socket.MSG_PEEK | socket.MSG_DONTWAIT
                size, ancillary, _, _ = connection.recvmsg_into([_buffer], _ANCILLARY_BYTES, flags)
            if ancillary:
                self._arrived_ns = self._by_our_clock(*_SECONDS_AND_NS.unpack(ancillary[0][2]))
        except BlockingIOError:
            pass
        except OSError as error:
            # A reset is told only once. The loop's own read will take it for an orderly end.
            self._error = error
        # The stamp is that of the last byte seen, so nothing that came later may be read with it.
        return _buffer[:size] if size else _buffer

    def buffer_updated(self, size: int) -> None:
        self._reads_left -= 1
        if not self._reads_left:
            _hand_over(self._transport, self._tap)
        self._tap.data_received(bytes(_buffer[:size]), self._arrived_ns)

    def connection_lost(self, error: Exception | None) -> None:
        self._tap.connection_lost(error or self._error)

    def _by_our_clock(self, seconds: int, nanoseconds: int) -> int | None:
        """The stamp is by the wall clock. None if it is impossible, as it may be just after that clock was set."""
        age_ns = time.time_ns() - seconds * 10**9 - nanoseconds
        arrived_ns = time.monotonic_ns() - age_ns
        return arrived_ns if age_ns >= 0 and arrived_ns > max(self._capture.zero_ns, self._tap.arrived_ns) else None

    def _borrowed(self) -> closing[_Borrowed]:
        return closing(_Borrowed(socket.AF_INET, socket.SOCK_STREAM, 0, self._descriptor))
