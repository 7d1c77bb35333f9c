"""The proxy's end of the process that takes snapshots."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from captures.snapshots.place import discard
from captures.snapshots.reading import Snapshots
from captures.snapshots.records import END, START, Snapshot, SnapshotError
from captures.snapshots.taking import SnapshotLog
from proxy.settings import SnapshotFolder
from proxy.workers.process import Child

log = logging.getLogger("tachograph")

# The first reads every file, and no request waits for it.
FIRST_TIMEOUT_S, TIMEOUT_S = 600, 20


class SnapshotLink:
    def __init__(self, store_folder: Path, session: str, folder: SnapshotFolder) -> None:
        self._store_folder, self._session, self._folder = store_folder, session, folder
        self._began_ns = time.time_ns()
        self._child: Child[None, str | SnapshotError] | None = None
        self._log: SnapshotLog | None = None
        self._one_at_a_time = asyncio.Lock()
        self._tasks: set[asyncio.Task[Snapshot]] = set()
        self._problems: set[str] = set()
        self._given_up: str | None = None
        self._has_turns = False

    async def start(self) -> None:
        """Takes the first snapshot. If they are required, raises SnapshotError when it fails."""
        self._has_turns = bool(Snapshots(self._store_folder, self._session).log)
        try:
            first = await self._take(START, FIRST_TIMEOUT_S)
            if first.problem and self._folder.is_required:
                raise SnapshotError(first.problem)
        except BaseException:
            await self._close()
            raise
        self._warn_of(first)

    async def take(self, exchange_id: str) -> None:
        """Returns when the folder is kept as it is now, or that has failed. It raises nothing."""
        self._has_turns = True
        # A client that leaves must not take the answer with it, or the next request would get an old one.
        task = asyncio.create_task(self._take(exchange_id, TIMEOUT_S))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        self._warn_of(await asyncio.shield(task))

    async def finish(self) -> None:
        """Takes the last snapshot. Without a turn there is no session, and none is kept."""
        try:
            if self._has_turns:
                self._warn_of(await self._take(END, TIMEOUT_S))
        finally:
            await self._close()

    async def _close(self) -> None:
        if self._child:
            await self._child.end(grace_s=1)
        if self._log:
            self._log.close()
            if not self._has_turns:
                await asyncio.to_thread(discard, self._log.place)

    async def _take(self, before: str, timeout_s: float) -> Snapshot:
        async with self._one_at_a_time:
            at, folder = time.time(), str(self._folder.seen_at or self._folder.path)
            try:
                self._log = self._log or await asyncio.to_thread(SnapshotLog, self._store_folder, self._session)
                snapshot = Snapshot(before, at, folder, await self._ask(timeout_s))
                await asyncio.to_thread(self._log.add, snapshot)
            except (SnapshotError, OSError) as error:
                problem = f"{self._store_folder}: {error.strerror}" if isinstance(error, OSError) else str(error)
                snapshot = Snapshot(before, at, folder, problem=problem)
                if self._log:
                    with suppress(OSError):
                        await asyncio.to_thread(self._log.add, snapshot)
            return snapshot

    async def _ask(self, timeout_s: float) -> str:
        if self._given_up:
            raise SnapshotError(self._given_up)
        arguments = (self._store_folder, self._session, self._folder.path, self._began_ns)
        child = self._child = self._child or await Child.start("proxy.workers.snapshots", *arguments)
        child.send([None])
        try:
            answers = await asyncio.wait_for(child.receive(), timeout_s)
        except TimeoutError:
            # Another try would hold up the next turn as long.
            self._given_up = f"one took over {timeout_s:g} s, so no more are taken"
            child.process.kill()
            raise SnapshotError(self._given_up) from None
        if not answers:
            self._child = None
            raise SnapshotError(f"its process ended with status {await child.end(grace_s=1)}")
        if isinstance(answer := answers[0], SnapshotError):
            raise answer
        return answer

    def _warn_of(self, snapshot: Snapshot) -> None:
        if snapshot.problem and snapshot.problem not in self._problems:
            self._problems.add(snapshot.problem)
            log.warning("A snapshot failed, and the run goes on without it: %s", snapshot.problem)
