"""The thread that writes and deletes the journal's files, so that a slow disk holds up no stream."""

import asyncio
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from errno import ENOSPC
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from captures.journal.files import JournalFile
from captures.journal.frames import Frame, bytes_in

# The journal leaves the store this much room to take it in: a twentieth of a small disk.
_RESERVE_BYTES, _RESERVE_SHARE = 64 << 20, 20
# A disk with this much room does not fill in this time.
_AMPLE_BYTES, _MEASURE_S = 4 << 30, 0.5

# Each file's new size, or its error.
Results = list[int | OSError]


class Append(NamedTuple):
    file: JournalFile
    size: int
    frames: list[Frame]


OnWritten = Callable[[list[Append], Results], None]


class Scribe:
    """A guarded request waits for its write, and an executor's hand-offs take longer than the write itself."""

    def __init__(self, home: Path) -> None:
        self._home, self._loop = home, asyncio.get_running_loop()
        self._room = self._measure_at = 0.0
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def append(self, jobs: list[Append], on_written: OnWritten) -> None:
        """`on_written` is called on the event loop."""
        self._work.put(partial(self._append, jobs, on_written))

    def discard(self, files: list[JournalFile]) -> None:
        self._work.put(partial(_discard, files))

    def close(self) -> None:
        """Waits for the work in hand."""
        self._work.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while work := self._work.get():
            work()

    def _append(self, jobs: list[Append], on_written: OnWritten) -> None:
        results: Results = []
        if self._room < _AMPLE_BYTES or time.monotonic() > self._measure_at:
            self._room, self._measure_at = _room(self._home), time.monotonic() + _MEASURE_S
        for file, size, frames in jobs:
            try:
                if (needed := bytes_in(frames)) > self._room:
                    raise OSError(ENOSPC, "the disk is nearly full")
                results.append(file.append(size, frames))
                self._room -= needed
            except OSError as error:
                results.append(error)
        # The loop may have been closed.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(on_written, jobs, results)


def _discard(files: list[JournalFile]) -> None:
    for file in files:
        file.discard()


def _room(home: Path) -> float:
    try:
        disk = shutil.disk_usage(home)
    except OSError:
        # The write will make the folder, or name the cause.
        return _AMPLE_BYTES - 1
    return disk.free - min(_RESERVE_BYTES, disk.total // _RESERVE_SHARE)
