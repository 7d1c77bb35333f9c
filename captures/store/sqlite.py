"""The store in SQLite: opens the file, refuses what is not ours, and migrates what is older."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress

from captures import jsonio
from captures.errors import StoreDamaged, StoreError, StoreRefused, StoreUnavailable
from captures.store import disk
from captures.store.database import Database, OnAnswer, Parameters, Row, on_failure
from captures.store.disk import FAILURES, FILE_NAME, LOCK_FILE_BYTES, full, named, named_errors
from captures.store.location import Location
from captures.store.migration import migrate
from captures.store.schema import MIGRATIONS, SQLITE, script

APPLICATION_ID = 0x54414348
# Every format has these in its first pages, so they tell a store whose header is lost from another program's file.
_OWN_NAMES, _SCHEMA_BYTES = (b"CREATE TABLE run_rows", b"CREATE INDEX turns_by_preamble"), 512 << 10
# With less free room than this, a writer looks closely.
_TIGHT_BYTES = 256 << 20
_PAGE_BYTES = 4096
_PAGES = "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size"


class Sqlite(Database):
    # It works on a copy, which no other connection sees.
    is_private = False
    _inode = 0
    _is_removing = False

    def __init__(self, location: Location, *, write: bool, wait_s: float, on_answer: OnAnswer, upgrade: bool) -> None:
        folder, self._on_answer = location.folder, on_answer
        self.path, self._wait_s = folder / FILE_NAME, wait_s
        super().__init__(location, str(self.path))
        if folder.exists() and not folder.is_dir():
            raise StoreRefused(f"{folder} is a file; --captures takes the folder that holds {FILE_NAME}")
        with named_errors(self.path):
            version = self._inspect()
            self.exists = write or version > 0
            if write:
                self._connection = self._open_to_write(upgrade or not version)
            elif 0 < version < len(MIGRATIONS):
                self._connection = self._open_older(upgrade)
            else:
                self._connection = self._connect_to_read() if version else empty_store()
            _prepare(self._connection)

    def run(self, sql: str, parameters: Parameters = ()) -> int:
        return self._execute(sql, parameters).rowcount

    def insert(self, sql: str, parameters: Parameters, key: str) -> int:
        return self._execute(sql, parameters).lastrowid or 0

    def all(self, sql: str, parameters: Parameters = (), answer_bytes: int = 0) -> Sequence[Row]:
        try:
            try:
                return self._execute(sql, parameters).fetchall()
            except FAILURES as error:
                raise self._named(error) from error
        except StoreError as error:
            if not (self.recover and self.recover(error)):
                raise
        return self.all(sql, parameters)

    def writing(self, *parts: str) -> AbstractContextManager[None]:
        return self._transaction(self._begin_writing)

    def claim(self, part: str) -> None:
        """A writer has the whole file."""

    def reading(self) -> AbstractContextManager[None]:
        return self._transaction(lambda: self.run("BEGIN"))

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    def used_bytes(self) -> int:
        pages, free, size = self.all(_PAGES)[0]
        return int((pages - free) * size)

    def start_removing(self) -> Callable[[], int]:
        self.run("PRAGMA secure_delete = ON")
        self._is_removing = True
        return self.used_bytes

    def batch_bytes(self) -> int:
        """What is deleted is overwritten by way of the log, which needs the room."""
        return min(super().batch_bytes(), max(_PAGE_BYTES, disk.free_bytes(self.path) // 8))

    def after_batch(self) -> None:
        if disk.free_bytes(self.path) < _TIGHT_BYTES:
            self.checkpoint(wait=True)

    def shrink(self) -> bool:
        if not (before := self.value("PRAGMA freelist_count")):
            return False
        with self.writing():
            # Python takes one step of this statement, and a step frees one page.
            for _ in range(min(before, self.batch_bytes() // _PAGE_BYTES)):
                self._execute("PRAGMA incremental_vacuum(1)", ()).close()
            return bool(self.value("PRAGMA freelist_count") < before)

    def work_on_a_copy(self) -> None:
        if not self.is_private:
            with named_errors(self.path), self.switched_to(self._copy_of(self._connection)):
                pass

    @contextmanager
    def switched_to(self, copy: sqlite3.Connection) -> Iterator[None]:
        """Works on `copy` from here on. A transaction that was open goes on there, after the block."""
        self._connection.close()
        self._connection, self.is_private = _prepare(copy), True
        was_within, self._is_within = self._is_within, False
        try:
            yield
        finally:
            self._is_within = was_within
            if was_within:
                self.run("BEGIN")

    def damage(self, tables: Sequence[str] = ()) -> list[str]:
        found = []
        for check in [f"PRAGMA integrity_check({table})" for table in tables] or ["PRAGMA integrity_check"]:
            try:
                with named_errors(self.path):
                    for (lines,) in self._connection.execute(check):
                        found += [line for line in lines.splitlines() if line != "ok" and not line.startswith("***")]
            except StoreDamaged as error:
                found.append(error.cause)
        if not found:
            # A flipped bit in the schema's text may rename a column, and SQLite sees nothing wrong in that.
            with named_errors(self.path), closing(empty_store()) as model:
                absent = _columns_of(model) - _columns_of(self._connection)
            found += [f"the table {table} has no column {column}" for table, column in sorted(absent)]
        return found

    def checkpoint(self, *, wait: bool) -> None:
        """Syncs the log into the file. With `wait`, it also empties the log, unless a reader stays in it."""
        if self.is_private:
            return
        if not wait:
            self.all("PRAGMA wal_checkpoint(PASSIVE)")
            return
        # It waits with the write lock held, so it waits briefly and often.
        self.run("PRAGMA busy_timeout = 50")
        try:
            deadline = time.monotonic() + min(self._wait_s, 2)
            while self.value("PRAGMA wal_checkpoint(TRUNCATE)") and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            self.run(f"PRAGMA busy_timeout = {round(self._wait_s * 1000)}")

    def close(self) -> None:
        self._connection.close()

    def _execute(self, sql: str, parameters: Parameters) -> sqlite3.Cursor:
        try:
            try:
                return self._connection.execute(sql, parameters)
            except UnicodeEncodeError:
                cleaned = jsonio.plain(parameters if isinstance(parameters, dict) else list(parameters))
                return self._connection.execute(sql, cleaned)
        except FAILURES as error:
            raise self._named(error) from error

    def _begin_writing(self) -> None:
        self.run("BEGIN IMMEDIATE")
        if self.is_private:
            return
        # Only now, since any of this may have changed during the wait for the lock.
        with named_errors(self.path):
            # Writes to a deleted file succeed, and are lost.
            if self._has_moved():
                raise StoreUnavailable(f"{self.path} was moved or deleted")
            disk.refuse_while_rebuilt(self.path)
            if not self._is_removing and self._is_full():
                raise full(self.path)
        self._refuse_newer(self.value("PRAGMA user_version"), len(MIGRATIONS))

    def _has_moved(self) -> bool:
        try:
            return self.path.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def _is_full(self) -> bool:
        """The pages that wait in the log will need room in the file too."""
        spare = disk.spare_bytes(self.path)
        if spare > _TIGHT_BYTES:
            return False
        pages, free, size = self.all(_PAGES)[0]
        return bool(spare + free * size < pages * size - disk.size_of(self.path))

    def _inspect(self) -> int:
        """The format version, read without changing the file. 0 when there is no store yet."""
        if not self.path.exists():
            return 0
        not_ours = StoreRefused(f"{self.path} is not a Tachograph store; choose another folder with --captures")
        # SQLite takes a file too short for its header for an empty database.
        if self.path.is_dir() or 0 < self.path.stat().st_size < 100:
            raise not_ours
        self._inode = self.path.stat().st_ino
        try:
            with named_errors(self.path), closing(self._connect_to_read()) as connection:
                identity, version, tables = connection.execute(
                    "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
                ).fetchone()
        except StoreDamaged:
            if self._looks_ours():
                raise
            raise not_ours from None
        if (identity != APPLICATION_ID or version < 1) and (identity or version or tables):
            raise StoreDamaged(f"the header of {self.path} is damaged") if self._looks_ours() else not_ours
        self._refuse_newer(version, len(MIGRATIONS))
        return int(version)

    def _looks_ours(self) -> bool:
        start = os.pread(disk.descriptor_of(self.path), _SCHEMA_BYTES, 0)
        if start[68:72] != APPLICATION_ID.to_bytes(4):
            return any(name in start for name in _OWN_NAMES)
        self._refuse_newer(int.from_bytes(start[63:64]), len(MIGRATIONS))
        return True

    def _connect_to_read(self) -> sqlite3.Connection:
        # On a full or read-only disk SQLite cannot make its lock file. With no log, the file is whole by itself.
        can_lock = os.access(self.path.parent, os.W_OK) and disk.free_bytes(self.path) > LOCK_FILE_BYTES
        mode = "mode=ro" if can_lock or disk.size_of(disk.log_of(self.path)) else "immutable=1"
        uri = f"{self.path.absolute().as_uri()}?{mode}"
        return sqlite3.connect(uri, uri=True, timeout=self._wait_s, isolation_level=None)

    def _open_older(self, upgrade: bool) -> sqlite3.Connection:
        """A store that cannot be upgraded now is read from a copy that can."""
        if upgrade and os.access(self.path, os.W_OK) and disk.spare_bytes(self.path) > 0:
            with suppress(StoreUnavailable), named_errors(self.path):
                return self._open_to_write(upgrade)
        with closing(self._connect_to_read()) as original:
            copy = self._copy_of(original)
        self.is_private = True
        with on_failure(copy.close):
            self._migrate(copy)
        return copy

    def _copy_of(self, original: sqlite3.Connection) -> sqlite3.Connection:
        return disk.private_database(disk.size_with_log(self.path), original)

    def _open_to_write(self, upgrade: bool) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite gives its side files the mode of this one.
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        self._inode = self.path.stat().st_ino
        connection = sqlite3.connect(self.path, timeout=self._wait_s, isolation_level=None)
        with on_failure(connection.close):
            connection.execute(disk.FULL_SYNC)
            if upgrade and connection.execute("PRAGMA user_version").fetchone()[0] < len(MIGRATIONS):
                disk.refuse_while_rebuilt(self.path)
                self._use_a_log(connection)
                self._migrate(connection)
            connection.execute("PRAGMA synchronous = NORMAL")
            # Or each savepoint's journal would go through a temporary file.
            connection.execute("PRAGMA temp_store = MEMORY")
            # In KB. A writer keeps to the last pages of each table and index.
            connection.execute("PRAGMA cache_size = -1000")
            connection.execute("PRAGMA journal_size_limit = 4194304")
        return connection

    def _use_a_log(self, connection: sqlite3.Connection) -> None:
        deadline = time.monotonic() + self._wait_s
        while True:
            try:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError:
                # Two processes that create one store collide here, and SQLite does not wait for this lock.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def _migrate(self, connection: sqlite3.Connection) -> None:
        connection.execute("BEGIN IMMEDIATE")
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        self._refuse_newer(version, len(MIGRATIONS))
        migrate(connection.execute, script(SQLITE, version), self.name, self._on_answer)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        connection.execute("COMMIT")

    def _named(self, error: Exception) -> StoreError:
        failure = named(error, self.path)
        if isinstance(failure, StoreDamaged) and not self.is_private and self._has_moved():
            return StoreUnavailable(f"{self.path} was moved or deleted")
        return failure


class Private(Sqlite):
    """A database that stands in for the store at `location`."""

    is_private = True

    def __init__(self, location: Location, connection: sqlite3.Connection) -> None:
        self.path = location.folder / FILE_NAME
        Database.__init__(self, location, location.url or str(self.path))
        self._connection = _prepare(connection)


class Empty(Private):
    """What a reader sees where there is no store yet."""

    exists = False

    def __init__(self, location: Location) -> None:
        super().__init__(location, empty_store())


def _columns_of(connection: sqlite3.Connection) -> set[tuple[str, str]]:
    query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    return {(table, column) for table, column in connection.execute(query)}


def _prepare(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.row_factory = sqlite3.Row
    # Or a garbled page may read as rows that were never stored.
    connection.execute("PRAGMA cell_size_check = ON")
    return connection


def empty_store(version: int | None = None) -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.executescript(script(SQLITE, up_to=version))
    return connection
