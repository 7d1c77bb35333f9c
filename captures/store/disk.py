"""The store's file: its bytes, the room around it, the lock for rebuilding it, and the names of its failures."""

import fcntl
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from errno import EDQUOT, EINVAL, ENOENT, ENOSPC, ENOTDIR, ENOTSUP
from pathlib import Path

from captures.errors import StoreDamaged, StoreError, StoreFull, StoreUnavailable
from captures.store.database import on_failure

FILE_NAME = "captures.db"
_MOST_RESERVED = 8 << 20
_BLOCK = 1 << 20
_descriptors: dict[tuple[int, int], int] = {}
# SQLite quotes a damaged schema in its message, which Python may then fail to decode.
FAILURES = (sqlite3.DatabaseError, UnicodeDecodeError)
# With less than this free, SQLite cannot make its lock file.
LOCK_FILE_BYTES = 32 << 10

# Has SQLite sync as `flush_to_disk` does. It changes nothing on Linux.
FULL_SYNC = "PRAGMA fullfsync = ON"

_WORTH_RETRYING = (
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_SCHEMA),
    *(sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR),
    *(sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_INTERRUPT),
)
# Damage that has no code of its own.
_SIGNS: tuple[str, ...] = (
    "Could not decode",
    "malformed",
    "no such table",
    "no such column",
    "no column named",
    "unsupported file",
)
_SIGNS += ("vtable constructor failed", "invalid fts5 file format")


def descriptor_of(path: Path) -> int:
    """Returns a descriptor that must stay open: closing any drops this process's SQLite locks on the file."""
    for key in [key for key, descriptor in _descriptors.items() if not os.fstat(descriptor).st_nlink]:
        os.close(_descriptors.pop(key))
    status = path.stat()
    if (key := (status.st_dev, status.st_ino)) not in _descriptors:
        _descriptors[key] = os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
    return _descriptors[key]


def log_of(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def size_with_log(path: Path) -> int:
    return size_of(path) + size_of(log_of(path))


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(path).free


def spare_bytes(path: Path) -> int:
    """The free room beyond what is kept for `rm` and `prune`, which write before they can free anything."""
    usage = shutil.disk_usage(path)
    return usage.free - min(_MOST_RESERVED, usage.total // 10)


def copy_file(source: Path, target: Path) -> None:
    """Makes a private copy, which takes its name only once it is whole and synced."""
    descriptor, draft = descriptor_of(source), target.with_name(f"{FILE_NAME}.copying")
    draft.unlink(missing_ok=True)
    created = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    with os.fdopen(created, "wb", buffering=0) as out, on_failure(draft.unlink):
        while block := os.pread(descriptor, _BLOCK, out.tell()):
            out.write(block)
        flush_to_disk(created)
    draft.replace(target)


def sync(path: Path) -> None:
    with _opened(path) as descriptor:
        flush_to_disk(descriptor)


def sync_log(folder: Path) -> bool:
    """Makes the commits of every process outlast a power cut. False if it failed, and is worth another try.

    SQLite locks nothing in the log, so closing it drops no lock. What has left the log was synced on its way.
    """
    try:
        sync(log_of(folder / FILE_NAME))
    except OSError as error:
        # There is no log, or the file system cannot sync.
        return error.errno in (ENOENT, ENOTDIR, EINVAL, ENOTSUP)
    return True


def flush_to_disk(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache, where a power cut takes it."""
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        # Some network and foreign file systems do not have it.
        with suppress(OSError):
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


def folders_with_room(size: int) -> Iterator[Path]:
    """Temporary folders, in the order in which SQLite chooses among them, and then memory."""
    for name in filter(None, (os.environ.get("TMPDIR"), "/var/tmp", "/tmp", "/dev/shm")):
        with suppress(OSError):
            if os.access(name, os.W_OK) and free_bytes(Path(name)) > 2 * size + _BLOCK:
                yield Path(name)


def private_database(size: int, original: sqlite3.Connection | None = None) -> sqlite3.Connection:
    """Empty, or a copy, with room for `size` bytes. It has no name once this returns, so it cannot be left behind."""
    folder = next(folders_with_room(size), None)
    with ExitStack() as stack:
        if folder is None:
            name = ":memory:"
        elif sys.platform == "darwin":
            # Apple's SQLite fails once its file is unlinked. With no name, it makes a temporary file of its own.
            name = ""
        else:
            name = stack.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix="tachograph-")).name
        connection = sqlite3.connect(name, isolation_level=None)
        connection.execute("PRAGMA synchronous = OFF")
        if original:
            original.backup(connection)
        connection.executescript("PRAGMA journal_mode = MEMORY; PRAGMA temp_store = MEMORY")
    return connection


@contextmanager
def writers_kept_out(folder: Path, wait_s: float) -> Iterator[None]:
    """The lock is on the folder itself, so it takes no room and cannot be left behind."""
    deadline = time.monotonic() + wait_s
    with _opened(folder) as descriptor:
        while not _locks(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise StoreUnavailable(f"another command is rebuilding the store in {folder}; wait for it to end")
            time.sleep(0.02)
        yield


def refuse_while_rebuilt(path: Path) -> None:
    with _opened(path.parent) as descriptor:
        if not _locks(descriptor, fcntl.LOCK_SH):
            raise StoreUnavailable(f"{path} is being rebuilt; try again when that ends")


def _locks(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def full(path: Path) -> StoreFull:
    return StoreFull(f"cannot use {path}: the disk is full; `tachograph prune` makes room")


def named(error: Exception, path: Path) -> StoreError:
    """SQLite's failure as one of the store's, whose type says whether trying again can help."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        return full(path)
    if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
        with suppress(OSError):
            if free_bytes(path) < LOCK_FILE_BYTES:
                return full(path)
    if code in _WORTH_RETRYING:
        return StoreUnavailable(f"cannot use {path}: {error}")
    # What follows may quote a conversation.
    reason = "its schema is not text" if isinstance(error, UnicodeError) else str(error).partition(" with text")[0]
    is_corrupt = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or isinstance(error, UnicodeError)
    if is_corrupt or any(sign in reason for sign in _SIGNS):
        return StoreDamaged(f"{path} is damaged ({reason})")
    return StoreError(f"{path} refused a statement: {reason}")


@contextmanager
def named_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise named(error, path) from error
    except OSError as error:
        kind = StoreFull if error.errno in (ENOSPC, EDQUOT) else StoreUnavailable
        raise kind(f"cannot use {path.parent}: {error.strerror}") from error
