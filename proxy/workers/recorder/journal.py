"""The proxy's side of the journal: every exchange is written down as it happens, by a thread, and kept until stored."""

import asyncio
import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from captures.journal.files import FOLDER, JournalFile, next_birth_ns, session_key
from captures.journal.frames import Frame, bytes_in, head_frame, reply_frame, request_frames
from captures.store.disk import sync_log
from proxy.workers.recorder.capture import Capture
from proxy.workers.recorder.scribe import Append, Results, Scribe

log = logging.getLogger("tachograph")

# What ends this soon after a write goes with the next, so that the recorder can store several in one commit.
GATHER_S = 0.1
# The loop relays nothing while it makes the frames of these.
_AT_ONCE = 16


@dataclass(slots=True, eq=False)
class Pending:
    """An exchange that the store does not have whole."""

    id: str
    file: JournalFile
    key: str
    # None once all of it is on disk.
    capture: Capture | None
    is_inference: bool
    # The bytes in its file, and the frames that are to follow them.
    size: int = 0
    unwritten: list[Frame] = field(default_factory=list)
    has_ended: bool = False
    # Whether its last head had a status, and an ending. None before the first.
    head: tuple[bool, bool] | None = None
    # No verdict needs it yet, so the recorder may hear of it with others.
    can_wait: bool = False

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def is_whole(self) -> bool:
        """Whether its frames include its ending."""
        return bool(self.head and self.head[1])


class Journal:
    def __init__(self, home: Path, writer: str, max_memory: int, on_news: Callable[[Pending], None]) -> None:
        """`on_news` is called when more of an exchange is on disk, or has failed to get there."""
        self._home, self._writer, self._born_ns, self._numbers = home, writer, next_birth_ns(home), count()
        self._max_memory, self._on_news = max_memory, on_news
        self._scribe = Scribe(home)
        # By name, in the order of the requests.
        self.pending: dict[str, Pending] = {}
        # By the exchange's id.
        self.in_flight: dict[str, Pending] = {}
        self.memory_bytes = self.disk_bytes = 0
        # Why the disk is not taking exchanges.
        self.trouble: str | None = None
        self._due: dict[Pending, None] = {}
        self._failed: dict[Pending, None] = {}
        # By the exchange's id.
        self._awaited: dict[str, asyncio.Future[None]] = {}
        # Files that may go once the store's log is synced: before the next sync, and in the one under way.
        self._stored: list[JournalFile] = []
        self._leaving: list[JournalFile] = []
        # Whole on disk, and not synced: since this tick, and since the one before.
        self._unsynced: tuple[list[Pending], list[Pending]] = [], []
        self._syncing: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()
        # Something that is due may not wait for the pause to end.
        self._is_urgent = self._is_flushing = self._is_closed = False
        # After a write.
        self._pause: asyncio.TimerHandle | None = None
        self._batch: list[Pending] = []
        self._ticks_writing = 0

    @property
    def ended(self) -> int:
        return len(self.pending) - len(self.in_flight)

    @property
    def is_full(self) -> bool:
        return self.trouble is not None and self.memory_bytes > self._max_memory

    def add(self, capture: Capture) -> Pending:
        key = session_key(capture.exchange.named_session)
        file = JournalFile.named(self._home, self._writer, self._born_ns, next(self._numbers), key)
        pending = Pending(capture.exchange.id, file, key, capture, capture.api is not None)
        self.pending[pending.name] = self.in_flight[capture.exchange.id] = pending
        capture.on_long = lambda: self.write(pending, at_once=True)
        return pending

    def end(self, capture: Capture, *, at_once: bool) -> Pending | None:
        capture.on_long = None
        capture.sent()
        if pending := self.in_flight.pop(capture.exchange.id, None):
            pending.has_ended = True
            self.write(pending, at_once=at_once)
        return pending

    def write(self, pending: Pending, *, at_once: bool = False) -> None:
        # A session's requests reach the recorder in their order.
        if pending.head is None:
            for earlier in self.in_flight.values():
                if earlier.head is None and earlier.key == pending.key and earlier.name < pending.name:
                    self._due[earlier] = None
        self._due[pending] = None
        if at_once or self._pause is None:
            self._flush_soon()

    def write_now(self, pending: Pending) -> None:
        # It may have gone with another write while it was connecting.
        if pending.head is None or pending.unwritten:
            self._awaited.setdefault(pending.id, self._loop.create_future())
            self.write(pending, at_once=True)

    async def wait_for(self, exchange_id: str) -> None:
        """Returns once what `write_now` began has been written, or could not be."""
        if written := self._awaited.get(exchange_id):
            await written

    def forget(self, pending: Pending) -> None:
        """Drops an exchange that the store now has, and queues its file for deletion."""
        del self.pending[pending.name]
        self._failed.pop(pending, None)
        self.memory_bytes -= bytes_in(pending.unwritten)
        self.disk_bytes -= pending.size
        pending.unwritten, pending.capture = [], None
        self.discard(pending.file)

    def discard(self, file: JournalFile) -> None:
        """Deletes the file of a stored exchange, once a power cut can no longer take that from the store."""
        self._stored.append(file)

    def tick(self) -> None:
        for pending in (*self._failed, *self.in_flight.values()):
            if pending.unwritten or _has_news(pending):
                self._due[pending] = None
        if self._due:
            self._flush_soon()
        self._ticks_writing = self._ticks_writing + 1 if self._batch else 0
        if self._ticks_writing > 2:
            self._report("its disk does not answer")
            for pending in (*self._batch, *self._due):
                self._collect(pending)
                self._announce(pending)
        if self._syncing is None or self._syncing.done():
            # A healthy store has had them long before now.
            slow = [pending.file for pending in self._unsynced[1] if pending.name in self.pending]
            self._unsynced = [], self._unsynced[0]
            self._leaving, self._stored = self._leaving + self._stored, []
            self._syncing = self._loop.run_in_executor(None, self._sync, slow) if slow or self._leaving else None

    def close(self) -> int:
        """Writes the rest, in the temporary folder if need be. Returns how many exchanges no disk would take."""
        self._is_closed = True
        self._discard_synced(self._leaving + self._stored)
        self._scribe.close()
        left, problem = [], None
        for pending in self.pending.values():
            self._collect(pending)
            try:
                if pending.unwritten:
                    pending.file.append(pending.size, pending.unwritten)
                pending.file.sync()
            except OSError as error:
                left.append(pending)
                problem = error.strerror
        if kept := len(self.pending) - len(left):
            log.error("%d exchanges are kept in %s. The next command adds them to the store", kept, self._home / FOLDER)
        lost = self._keep_elsewhere(left) if left else 0
        if lost:
            log.error("%d exchanges are lost, because no disk would take them: %s", lost, problem)
        return lost

    def _end_pause(self) -> None:
        self._pause = None
        if self._due:
            self._flush_soon()

    def _sync(self, slow: list[JournalFile]) -> None:
        """On a thread of its own, since requests wait for the scribe."""
        if self._discard_synced(self._leaving):
            self._leaving = []
        for file in slow:
            file.sync()

    def _discard_synced(self, files: list[JournalFile]) -> bool:
        if is_synced := bool(files) and sync_log(self._home):
            # The scribe may still be writing one that reached the store from memory.
            self._scribe.discard(files)
        return is_synced

    def _flush_soon(self) -> None:
        """By callbacks, since a task would take three more turns of the loop."""
        self._is_urgent = self._is_flushing
        if not self._is_flushing:
            self._is_flushing = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        batch, self._due, self._is_urgent = list(self._due), {}, False
        self._write_batch(batch, 0)

    def _write_batch(self, batch: list[Pending], collected: int) -> None:
        if self._is_closed:
            return
        for pending in batch[collected : collected + _AT_ONCE]:
            self._collect(pending)
        if collected + _AT_ONCE < len(batch):
            self._loop.call_soon(self._write_batch, batch, collected + _AT_ONCE)
            return
        self._batch = [pending for pending in batch if pending.unwritten]
        jobs = [Append(pending.file, pending.size, pending.unwritten.copy()) for pending in self._batch]
        if jobs:
            self._scribe.append(jobs, self._take_results)
        else:
            # If the scribe were stuck, no batch would show it.
            self._take_results([], [])

    def _take_results(self, jobs: list[Append], results: Results) -> None:
        if self._is_closed:
            return
        batch, self._batch, self._ticks_writing, self._is_flushing = self._batch, [], 0, False
        self._pause = self._pause or self._loop.call_later(GATHER_S, self._end_pause)
        if self._is_urgent:
            self._flush_soon()
        for pending, (_, _, frames), result in zip(batch, jobs, results, strict=True):
            if pending.name in self.pending:
                self._take_result(pending, len(frames), result)
        if results:
            error = next((result for result in results if isinstance(result, OSError)), None)
            self._report(error.strerror or str(error) if error else self.trouble if self._failed else None)

    def _take_result(self, pending: Pending, frames: int, result: int | OSError) -> None:
        if isinstance(result, int):
            self.memory_bytes -= bytes_in(pending.unwritten[:frames])
            self.disk_bytes += result - pending.size
            pending.size, pending.unwritten = result, pending.unwritten[frames:]
            self._failed.pop(pending, None)
            if pending.is_whole and not pending.unwritten:
                pending.capture = None
                self._unsynced[0].append(pending)
        elif isinstance(result, FileNotFoundError) and pending.size and pending.capture:
            # The folder was deleted under the proxy.
            self.memory_bytes -= bytes_in(pending.unwritten)
            self.disk_bytes -= pending.size
            pending.size, pending.unwritten, pending.head = 0, [], None
            pending.capture.rewind()
            return self.write(pending, at_once=True)
        else:
            self._failed[pending] = None
        return self._announce(pending)

    def _announce(self, pending: Pending) -> None:
        self._on_news(pending)
        if (written := self._awaited.pop(pending.id, None)) and not written.cancelled():
            written.set_result(None)

    def _collect(self, pending: Pending) -> None:
        """Makes frames of what is new in it."""
        if (capture := pending.capture) is None or pending.is_whole:
            return
        exchange = capture.exchange
        frames = request_frames(exchange) if pending.head is None else []
        head, pending.head = pending.head, (exchange.status is not None, pending.has_ended)
        if head != pending.head and not pending.has_ended:
            frames.append(head_frame(replace(exchange, ending=None) if exchange.ending else exchange))
        if capture.has_news and (pending.has_ended or not capture.is_held_back):
            frames.append(reply_frame(*capture.take()))
        if pending.has_ended:
            frames.append(head_frame(exchange))
        elif self.is_full:
            capture.keep_no_more()
        pending.unwritten += frames
        self.memory_bytes += bytes_in(frames)

    def _report(self, trouble: str | None) -> None:
        if trouble and not self.trouble:
            log.error("Exchanges now wait in memory, because %s cannot take them: %s", self._home / FOLDER, trouble)
        self.trouble = trouble

    def _keep_elsewhere(self, left: list[Pending]) -> int:
        kept = 0
        with suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix="tachograph-journal-"))
            for pending in left:
                with suppress(OSError):
                    frames = [*pending.file.frames(0, pending.size)[0], *pending.unwritten]
                    JournalFile(str(folder), pending.name).append(0, frames)
                    pending.file.discard()
                    kept += 1
        if kept:
            fix = f"Move its files into {self._home / FOLDER}, and the next command adds them to the store"
            log.error("%d exchanges are kept in %s. %s", kept, folder, fix)
        return len(left) - kept


def _has_news(pending: Pending) -> bool:
    capture = pending.capture
    return capture is not None and (capture.has_news or pending.head != (capture.exchange.status is not None, False))
