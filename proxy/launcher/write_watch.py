"""Tells a file that was filled again with the same bytes from one that only got a new date. Only the kernel can."""

import ctypes
import os
import select
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Protocol

# From inotify(7).
_MODIFY, _CLOSE_WRITE, _DELETE_SELF, _OVERFLOW = 0x2, 0x8, 0x400, 0x4000
_EVENT = struct.Struct("iIII")


class WriteWatch(Protocol):
    """The kernel keeps the events until `close` reads them."""

    def close(self) -> bool | None:
        """Returns whether the file was written, or None if that is not known."""


def watch_writes(path: Path) -> WriteWatch | None:
    with suppress(OSError):
        if sys.platform == "linux":
            return _Inotify(path)
        if hasattr(select, "kqueue"):
            return _Kqueue(path)
    return None


class _Kqueue:
    """For macOS and the BSDs, which report a new date as an event of another kind."""

    def __init__(self, path: Path) -> None:
        # The type stubs have these names only on those systems.
        bsd: Any = select
        with ExitStack() as stack:
            self._queue = stack.enter_context(closing(bsd.kqueue()))
            # While it is open, no new file can get its inode.
            file = stack.enter_context(path.open("rb"))
            wanted = bsd.kevent(file, bsd.KQ_FILTER_VNODE, bsd.KQ_EV_ADD | bsd.KQ_EV_CLEAR, bsd.KQ_NOTE_WRITE)
            self._queue.control([wanted], 0)
            self._opened = stack.pop_all()

    def close(self) -> bool | None:
        with self._opened:
            return bool(self._queue.control(None, 1, 0))


class _Inotify:
    def __init__(self, path: Path) -> None:
        libc, path = ctypes.CDLL(None), path.resolve()
        self._queue, self._watch = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), -1
        # Equal events in a row are merged. The folder's own come between those of the file, and keep them apart.
        if libc.inotify_add_watch(self._queue, bytes(path.parent), _MODIFY) >= 0:
            self._watch = libc.inotify_add_watch(self._queue, bytes(path), _MODIFY | _CLOSE_WRITE | _DELETE_SELF)

    def close(self) -> bool | None:
        if self._queue < 0:
            return None
        try:
            return self._saw_a_write() if self._watch >= 0 else None
        finally:
            os.close(self._queue)

    def _saw_a_write(self) -> bool | None:
        # Emptying a file and filling it are two changes. `touch -m` is reported as one, and `touch` as none.
        last = 0
        for watch, kind in self._events():
            if kind & _OVERFLOW:
                return None
            if watch == self._watch:
                if kind & _DELETE_SELF or kind & last & _MODIFY:
                    return True
                last = kind
        return False

    def _events(self) -> Iterator[tuple[int, int]]:
        with suppress(BlockingIOError):
            while data := os.read(self._queue, 1 << 16):
                offset = 0
                while offset < len(data):
                    watch, kind, _, name_bytes = _EVENT.unpack_from(data, offset)
                    offset += _EVENT.size + name_bytes
                    yield watch, kind
