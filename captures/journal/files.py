"""The journal's folder. A name has the writer, the place and the session's key, so no file is opened to be queued."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from captures.exchange import Exchange
from captures.journal.frames import FIRST_LINE, Frame, Unreadable, encoded, exchange_in, read_frames, read_spooled
from captures.store import disk
from captures.store.writers import holds_lock

FOLDER = "journal"
_JOURNAL, _SPOOLED, _SET_ASIDE = ".journal", ".exchange", ".bad"
# One crash may be chance. After two, the exchange is stored without analysis.
POISON_STRIKES = 2
# After this many it is not stored at all.
MOST_STRIKES = 5
# That one system call takes.
_MOST_PARTS = 1024


@lru_cache(1024)
def session_key(named_session: str | None) -> str:
    """One key stands for all the sessions with no name."""
    return sha256(ascii(named_session).encode()).hexdigest()[:16]


class Loaded(NamedTuple):
    # None if the file was cut short before its request was whole.
    exchange: Exchange | None
    # The exchange is what came before the damage.
    is_damaged: bool = False
    is_poison: bool = False


@dataclass(frozen=True, slots=True)
class JournalFile:
    # Apart, because making a `Path` and its text takes as long as writing a turn.
    folder: str
    name: str

    @classmethod
    def at(cls, path: Path) -> "JournalFile":
        return cls(str(path.parent), path.name)

    @classmethod
    def named(cls, home: Path, writer: str, born_ns: int, number: int, key: str) -> "JournalFile":
        return cls(f"{home}/{FOLDER}", f"{writer}-{born_ns:016x}.{number:012d}-{key}-{_JOURNAL}")

    def __fspath__(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def path(self) -> Path:
        return Path(self)

    @property
    def writer(self) -> str:
        return self.name.split("-")[0]

    @property
    def key(self) -> str:
        return self.name.split("-")[2]

    def append(self, size: int, frames: Sequence[Frame]) -> int:
        """Writes after its `size` bytes, and returns the new size. Raises FileNotFoundError if they are gone."""
        parts = encoded(frames) if size else [FIRST_LINE, *encoded(frames)]
        descriptor, end = self._open(is_new=not size), size + sum(map(len, parts))
        try:
            # One call, since each one hands the interpreter to the event loop and has to win it back.
            if (written := os.pwritev(descriptor, parts[:_MOST_PARTS], size)) < end - size:
                with os.fdopen(descriptor, "wb", closefd=False) as file:
                    file.seek(size + written)
                    file.write(memoryview(b"".join(parts))[written:])
        finally:
            os.close(descriptor)
        return end

    def frames(self, start: int = 0, end: int | None = None) -> tuple[list[Frame], bool]:
        """As `read_frames`. A file with nothing to read need not exist."""
        if end is not None and end <= start:
            return [], False
        with open(self, "rb") as file:  # noqa: PTH123
            return read_frames(file, start, os.fstat(file.fileno()).st_size if end is None else end)

    def load(self, size: int | None = None, unwritten: Sequence[Frame] = ()) -> Loaded:
        """Its first `size` bytes, then the frames that no disk took. Raises Unreadable and FileNotFoundError."""
        try:
            if self.name.endswith(_SPOOLED):
                exchange, is_poison = read_spooled(self.path.read_bytes())
                return Loaded(exchange, is_poison=is_poison)
            frames, is_damaged = self.frames(0, size)
            return Loaded(exchange_in(frames if is_damaged else [*frames, *unwritten]), is_damaged)
        except (FileNotFoundError, Unreadable):
            raise
        except OSError as error:
            raise Unreadable(f"it cannot be read: {error.strerror}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise Unreadable("it is damaged") from error

    def sync(self) -> None:
        for path in (self.path, self.path.parent):
            with suppress(OSError):
                disk.sync(path)

    def discard(self) -> None:
        _remove(self)

    def empty(self) -> None:
        """Discards what a running proxy has yet to store. Its recorder would take a missing file for a loss."""
        with suppress(OSError):
            os.truncate(self, 0)

    def set_aside(self) -> Path | None:
        """Keeps a file that the store will not take, where nothing tries it again."""
        with suppress(OSError):
            return self.path.rename(self.path.with_suffix(_SET_ASIDE))
        return None

    def _open(self, *, is_new: bool) -> int:
        if not is_new:
            return os.open(self, os.O_WRONLY)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with suppress(FileNotFoundError):
            return os.open(self, flags, 0o600)
        self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        return os.open(self, flags, 0o600)


class Strikes:
    """Counts the processes that died while analysing an exchange, by the markers that they did not remove."""

    def __init__(self, home: Path) -> None:
        self._folder = home / FOLDER / "strikes"

    def against(self, name: str) -> int:
        return sum(not _is_running(int(marker.suffix[1:])) for marker in self._markers(name))

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        marker = self._folder / f"{name}.{os.getpid()}"
        with suppress(OSError):
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            marker.touch(0o600)
        try:
            yield
        except Exception:
            # An interrupt leaves the marker, since a hang ends that way.
            _remove(marker)
            raise
        _remove(marker)

    def forget(self, name: str) -> None:
        for marker in self._markers(name):
            _remove(marker)

    def _markers(self, name: str) -> list[Path]:
        with suppress(OSError):
            return [path for path in self._folder.iterdir() if path.stem == name and path.suffix[1:].isdecimal()]
        return []


def _remove(path: os.PathLike[str]) -> None:
    with suppress(OSError):
        os.unlink(path)  # noqa: PTH108


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return process != os.getpid()


def files_in(home: Path) -> list[JournalFile]:
    """Each writer's in the order of its requests, after those of the writers that started before it."""
    found = []
    for folder, suffix in (("spool", _SPOOLED), (FOLDER, _JOURNAL)):
        with suppress(OSError):
            paths = [path for path in (home / folder).iterdir() if path.suffix == suffix and path.name.count("-") > 2]
            found += sorted(paths, key=lambda path: path.name.split("-")[1])
    return list(map(JournalFile.at, found))


def left_behind(home: Path, but_not_by: str | None = None) -> list[JournalFile]:
    """The files of proxies that have ended."""
    files = files_in(home)
    dead = {writer for writer in {file.writer for file in files} - {but_not_by} if not holds_lock(home, writer)}
    return [file for file in files if file.writer in dead]


def set_aside_of(home: Path, session: str) -> list[JournalFile]:
    """The files of a named session that the store would not take whole."""
    return list(map(JournalFile.at, (home / FOLDER).glob(f"*-{session_key(session)}-{_SET_ASIDE}")))


def discard_unreadable(home: Path, sessions: list[str]) -> None:
    """Removes the files of these named sessions that could not be read, and are known only by their key."""
    keys = set(map(session_key, sessions))
    for file in [*left_behind(home), *(file for session in sessions for file in set_aside_of(home, session))]:
        if file.key in keys:
            file.discard()


def next_birth_ns(home: Path) -> int:
    """Puts a new writer's files after all that wait, even if the clock has been set back."""
    births = (file.name.split("-")[1].partition(".")[0] for file in files_in(home))
    return max([time.time_ns(), *(int(born, 16) + 1 for born in births if re.fullmatch("[0-9a-f]{16}", born))])
