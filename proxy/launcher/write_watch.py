"""Tells a file that was filled again with the same bytes from one that only got a new date. Linux alone can."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# From inotify(7).
_MODIFY, _CLOSE_WRITE, _DELETE_SELF, _OVERFLOW = 0x2, 0x8, 0x400, 0x4000
_EVENT = struct.Struct("iIII")


class WriteWatch:
    """The kernel keeps the events until `close` reads them."""

    def __init__(self, path: Path) -> None:
        self._queue = self._watch = -1
        if sys.platform == "linux":
            libc, path = ctypes.CDLL(None), path.resolve()
            self._queue = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            # Equal events in a row are merged. The folder's own come between those of the file, and keep them apart.
            if libc.inotify_add_watch(self._queue, bytes(path.parent), _MODIFY) >= 0:
                self._watch = libc.inotify_add_watch(self._queue, bytes(path), _MODIFY | _CLOSE_WRITE | _DELETE_SELF)

    def close(self) -> bool | None:
        """Returns whether the file was written, or None if that is not known."""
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
