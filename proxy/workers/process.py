"""Starts a child process, and carries messages between it and its parent. Every worker uses this.

The child's stdin is one end of a socket pair that nothing else can reach. A frame on it is a length and a pickled list.
The first holds the child's arguments, because a command line or an environment would show a database's password.
A child ends when the socket closes.
"""

import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

# Only a parent imports it, since it would add 3 MB to each child.
if TYPE_CHECKING:
    from asyncio import StreamReader, StreamWriter

Sent = TypeVar("Sent")
Received = TypeVar("Received")

_LENGTH = struct.Struct("<Q")
# A terminal or a supervisor sends these to the whole group, while the parent still has work for its children.
# Stopped by Ctrl-Z in the middle of a write, a child would keep the store locked against every other command.
_BLOCKED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP}


def spawn(module: str, *arguments: object) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Runs the module as a program. Returns its process and this end of its socket. Raises OSError."""
    ours, theirs = socket.socketpair()
    # A child inherits the mask, so a Ctrl-C cannot hit it even while Python starts.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED)
    # -P keeps the working directory off the import path, where an agent's own proxy.py would shadow ours.
    command = [sys.executable, "-P", "-m", module]
    try:
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL)
    finally:
        theirs.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with suppress(ConnectionError):
        ours.sendall(_frame(arguments))
    return process, ours


def ask(connection: socket.socket, *messages: object) -> Any:
    """Sends to a spawned child, and blocks until it answers. Raises EOFError or OSError once it has gone."""
    connection.sendall(_frame(messages))
    return _read_frame(connection)


class Child(Generic[Sent, Received]):
    """The parent's end, on the event loop."""

    def __init__(self, process: subprocess.Popen[bytes], reader: "StreamReader", writer: "StreamWriter"):
        self.process, self._reader, self.writer = process, reader, writer

    @classmethod
    async def start(cls, module: str, *arguments: object) -> Self:
        import asyncio

        process, connection = spawn(module, *arguments)
        return cls(process, *await asyncio.open_unix_connection(sock=connection))

    def send(self, messages: Sequence[Sent]) -> None:
        """Never waits. `writer.drain` waits while the child is not reading."""
        if messages and not self.writer.is_closing():
            self.writer.write(_frame(messages))

    async def receive(self) -> list[Received]:
        """Returns the next messages, or none once the child has gone."""
        try:
            (length,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
            return list(pickle.loads(await self._reader.readexactly(length)))
        except (EOFError, OSError):
            return []

    async def end(self, grace_s: float = 0) -> int:
        """Closes the socket, and kills the child unless it exits in time. Returns its exit status."""
        import asyncio

        self.writer.transport.abort()
        try:
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self.process.wait, grace_s)
        finally:
            self.process.kill()
        return await asyncio.to_thread(self.process.wait)


class Parent(Generic[Sent, Received]):
    """The child's end. It blocks, and any thread may send."""

    def __init__(self) -> None:
        self._socket, self._sending = socket.socket(fileno=0), threading.Lock()
        try:
            self.arguments = _read_frame(self._socket)
        except (EOFError, ConnectionError):
            sys.exit()

    def send(self, *messages: Sent) -> None:
        # If the parent has died, what it had already sent is still worth working on.
        with self._sending, suppress(OSError):
            self._socket.sendall(_frame(messages))

    def receive(self, wait_s: float | None) -> list[Received] | None:
        """Returns all that has come, after waiting this long for the first. None once the parent has gone."""
        messages: list[Received] = []
        try:
            while select.select([self._socket], [], [], 0 if messages else wait_s)[0]:
                messages += _read_frame(self._socket)
        except (EOFError, ConnectionError):
            return messages or None
        return messages

    def messages(self, idle_s: float | None = None) -> Iterator[Received]:
        """Yields each, until the parent has gone or has sent nothing for `idle_s`."""
        while messages := self.receive(idle_s):
            yield from messages


def _read_frame(connection: socket.socket) -> Any:
    return pickle.loads(_read(connection, *_LENGTH.unpack(_read(connection, _LENGTH.size))))


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    # Being stopped and continued ends the wait early.
    while len(data) < size:
        if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data


def _frame(messages: Sequence[object]) -> bytes:
    data = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data
