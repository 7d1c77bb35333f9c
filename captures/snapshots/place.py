"""Where each session's snapshots are. They stay on this machine, whichever database has the session."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from captures.errors import StoreUnavailable

LOG = "snapshots.jsonl"


def place_of(store_folder: Path, session: str) -> Path:
    # A session's id is any text that a user chose.
    return store_folder / "snapshots" / sha256(session.encode(errors="replace")).hexdigest()[:32]


def places(store_folder: Path) -> Iterator[Path]:
    return store_folder.glob("snapshots/" + "[0-9a-f]" * 32)


def size_of(place: Path) -> int:
    size = 0
    for folder, _, names in os.walk(place):
        for name in names:
            with suppress(OSError):
                size += os.lstat(f"{folder}/{name}").st_size
    return size


def is_in_use(place: Path) -> bool:
    """Whoever takes snapshots holds a shared lock on the log."""
    try:
        with (place / LOG).open("rb") as log:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def discard(place: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            shutil.rmtree(place)
    except OSError as error:
        raise StoreUnavailable(f"cannot remove the snapshots in {place}: {error.strerror}") from error
