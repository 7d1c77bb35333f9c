"""Puts a rebuilt database in the place of a damaged one.

It goes into the same file, as one transaction. So an interruption changes nothing, and the connections that other
processes hold stay valid, which they would not if the file were swapped.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from captures.errors import StoreDamaged, StoreUnavailable
from captures.store import disk
from captures.store.database import on_failure
from captures.store.disk import FAILURES, named_errors
from captures.store.pages import HEADER_BYTES, Pages

_WAIT_S = 30
_KEPT = ".damaged-"


class Replacement:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._holder: sqlite3.Connection | None = None
        self._version = 0

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps every writer out of the store, except `put`."""
        with named_errors(self._path), disk.writers_kept_out(self._path.parent, _WAIT_S):
            try:
                # With a header that SQLite cannot read, nobody else can write either.
                with suppress(StoreDamaged), named_errors(self._path):
                    self._hold()
                yield
            finally:
                if self._holder:
                    self._holder.close()

    def keep_copy(self) -> Path:
        """Copies the damaged file, and returns where."""
        stem = f"{self._path}{_KEPT}{time.strftime('%Y%m%d-%H%M%S')}"
        kept = next(path for n in count() if not (path := Path(f"{stem}-{n}" if n else stem)).exists())
        for source, target in ((disk.log_of(self._path), Path(f"{kept}-wal")), (self._path, kept)):
            if disk.size_of(source):
                disk.copy_file(source, target)
        disk.sync(self._path.parent)
        return kept

    def put(self, rebuilt: sqlite3.Connection) -> None:
        if self._holder is None:
            self._write_header(rebuilt)
            self._hold()
        holder, deadline = self._holder, time.monotonic() + _WAIT_S
        assert holder

        def check(status: int, left: int, total: int) -> None:
            if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                if time.monotonic() > deadline:
                    raise StoreUnavailable(f"cannot use {self._path}: database is locked")
            # The first page is copied, so the lock is held again. An older Tachograph may have had it meanwhile.
            elif left == total - 1 and _data_version(holder) != self._version:
                fix = "stop it and try again"
                raise StoreUnavailable(f"another program wrote to {self._path} during the repair; {fix}")

        # SQLite copies only into a connection that is outside a transaction.
        with closing(self._connect()) as target:
            holder.execute("ROLLBACK")
            rebuilt.backup(target, pages=1, progress=check, sleep=0.01)
            with suppress(*FAILURES):
                target.executescript("PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(TRUNCATE)")

    def _hold(self) -> None:
        holder = self._connect()
        with on_failure(holder.close):
            holder.execute("BEGIN IMMEDIATE")
            self._version = _data_version(holder)
        self._holder = holder

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=_WAIT_S, isolation_level=None)
        # With this, SQLite also opens a file that is shorter than its header says.
        connection.execute("PRAGMA writable_schema = ON")
        connection.execute(disk.FULL_SYNC)
        return connection

    def _write_header(self, rebuilt: sqlite3.Connection) -> None:
        """Enough for SQLite to open the file. With no version in it, the store still reads as damaged."""
        size = rebuilt.execute("PRAGMA page_size").fetchone()[0]
        header = b"SQLite format 3\0" + (size if size < 1 << 16 else 1).to_bytes(2) + bytes([2, 2, 0, 64, 32, 32])
        rest = bytes(4) + Pages(self._path).count.to_bytes(4)
        descriptor = disk.descriptor_of(self._path)
        os.pwrite(descriptor, (header + rest).ljust(HEADER_BYTES, b"\0"), 0)
        disk.flush_to_disk(descriptor)


def kept_copies(folder: Path) -> list[Path]:
    """The damaged files that repairs have kept, and their logs."""
    return sorted(folder.glob(f"{disk.FILE_NAME}{_KEPT}*"))


def _data_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA data_version").fetchone()[0])
