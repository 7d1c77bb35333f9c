"""Sits on a backend's socket, under TLS if there is any, and learns there what the event loop does not tell."""

import asyncio
import errno
import os
import socket
import struct
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any, cast

# The head, a chunk with the role, the first token, and one to spare. A peek at every chunk would cost too much.
KERNEL_STAMPED_READS = 4
# SO_TIMESTAMPNS_NEW, which Python does not name. Its stamp has the same layout on every processor.
# As with tcpdump, the kernel stamps all of the machine's incoming packets while any socket asks for it.
_TIMESTAMP, _SECONDS_AND_NS = 64, struct.Struct("qq")
_ANCILLARY_BYTES = socket.CMSG_SPACE(_SECONDS_AND_NS.size)
_PEEK = int(socket.MSG_PEEK | socket.MSG_DONTWAIT)
# Only the one event loop uses it, and each read is parsed before the next.
_buffer = memoryview(bytearray(256 << 10))


class Tap(asyncio.BufferedProtocol):
    """Stamps each read and hands it on. The loop asks this kind of protocol for a buffer just before it reads."""

    def __init__(self, inner: asyncio.Protocol) -> None:
        self._inner: Any = inner
        self._is_under_tls = False
        self._stamps_left = 0
        self._stamp_ns: int | None = None
        self._error: OSError | None = None
        self.arrived_ns = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._socket = _Borrowed(socket.AF_INET, socket.SOCK_STREAM, 0, transport.get_extra_info("socket").fileno())

    def go_under_tls(self) -> None:
        """Takes the socket back from TLS, after its handshake."""
        transport = self.transport
        if transport.is_closing():
            return
        self._inner, self._is_under_tls = transport.get_protocol(), True
        # uvloop settles how it reads at the moment when reading starts.
        transport.pause_reading()
        transport.set_protocol(self)
        transport.resume_reading()

    def stamp_first_reads(self) -> None:
        """Asks Linux when the next few reads arrived, so that TTFT stays true while the proxy waits for a core.

        The kernel tells only whoever reads, and the event loop does not ask. So each of these reads is peeked at first.
        """
        if kernel_stamps_reads() and not self.transport.is_closing():
            with suppress(OSError):
                self._socket.setsockopt(socket.SOL_SOCKET, _TIMESTAMP, 1)
                self._stamps_left = KERNEL_STAMPED_READS

    def get_buffer(self, size_hint: int) -> Any:
        buffer = self._inner.get_buffer(size_hint) if self._is_under_tls else _buffer
        return self._peek(memoryview(buffer)) if self._stamps_left else buffer

    def buffer_updated(self, size: int) -> None:
        self.arrived_ns = self._stamp_ns or time.monotonic_ns()
        if self._stamps_left:
            self._stamp_ns, self._stamps_left = None, self._stamps_left - 1
        if self._is_under_tls:
            self._inner.buffer_updated(size)
        else:
            self._inner.data_received(_buffer[:size])

    def eof_received(self) -> None:
        # The loop reports a reset as an orderly end if bytes came just before it.
        with suppress(OSError):
            if self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNRESET:
                self._error = OSError(errno.ECONNRESET, os.strerror(errno.ECONNRESET))
        if self._is_under_tls and not self._error:
            self._inner.eof_received()
        # Closing would first try to send the rest of a request that the backend is not reading.
        self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._stamps_left, self._stamp_ns = 0, None
        # The loop stops reading when a write fails, though the backend's answer may be waiting in the socket.
        if error:
            with suppress(OSError):
                while size := os.readv(self._socket.fileno(), [self.get_buffer(len(_buffer))]):
                    self.buffer_updated(size)
        self._socket.detach()
        inner, self._inner = self._inner, None
        inner.connection_lost(self._error or error)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def _peek(self, buffer: memoryview) -> memoryview:
        self._stamp_ns, size = None, 0
        try:
            size, ancillary, _, _ = self._socket.recvmsg_into([buffer], _ANCILLARY_BYTES, _PEEK)
            if ancillary:
                self._stamp_ns = self._by_our_clock(*_SECONDS_AND_NS.unpack(ancillary[0][2]))
        except BlockingIOError:
            pass
        except OSError as error:
            # A reset is told only once. The loop's own read will take it for an orderly end.
            self._error = error
        # The stamp is that of the last byte seen, so nothing that came later may be read with it.
        return buffer[:size] if size else buffer

    def _by_our_clock(self, seconds: int, nanoseconds: int) -> int | None:
        """The stamp is by the wall clock. None if it is impossible, as it may be just after that clock was set."""
        age_ns = time.time_ns() - seconds * 10**9 - nanoseconds
        arrived_ns = time.monotonic_ns() - age_ns
        return arrived_ns if age_ns >= 0 and arrived_ns > self.arrived_ns else None


class _Borrowed(socket.SocketType):
    """The descriptor stays the loop's."""

    def __del__(self) -> None:
        self.detach()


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
