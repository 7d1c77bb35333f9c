"""Whether the files of `--expect-file` were written during the session."""

import stat
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from captures.sessions.records import ExpectedFile, FileState, Launch
from proxy.launcher.write_watch import watch_writes

# White space, and the marks and zeros that it has in any Unicode encoding.
_BLANK = b" \t\r\n\v\f\x00\xef\xbb\xbf\xff\xfe"
_CHUNK_BYTES = 1 << 20
# A file's times come from a coarser clock than ours.
_TICK_S = 0.02


@dataclass(frozen=True, slots=True)
class _Version:
    inode: int
    modified_ns: int
    digest: bytes
    # Moving it sets this time too, but so does a change of its mode.
    touched_at: float


class Earlier(NamedTuple):
    """A time in which the session ran before, and the paths that are known not to have been written in it."""

    start: float
    end: float
    unwritten: frozenset[str] = frozenset()

    @classmethod
    def of(cls, launch: Launch) -> "Earlier":
        unwritten = frozenset(file.path for file in launch.expected_files if file.state != FileState.PRESENT)
        return cls(launch.started_at, launch.ended_at, unwritten)


class ExpectedFiles:
    """Made before the command starts, to note what is there already."""

    def __init__(
        self, paths: tuple[str, ...], started_at: float, earlier: list[Earlier], folder: Path = Path()
    ) -> None:
        self._folder = folder
        self._before = {path: _look_at(folder / path) for path in paths}
        there = (path for path, version in self._before.items() if isinstance(version, _Version))
        self._watches = {path: watch_writes(folder / path) for path in there}
        self._started_at, self._earlier = started_at, earlier

    def states(self) -> list[ExpectedFile]:
        """To be called once, when the command has ended."""
        written = {path: watch.close() for path, watch in self._watches.items() if watch}
        return [ExpectedFile(path, self._state(path, written.get(path)).value) for path in self._before]

    def _state(self, path: str, was_written: bool | None) -> FileState:
        before, now = self._before[path], _look_at(self._folder / path)
        if isinstance(now, FileState):
            return now
        if isinstance(before, FileState) or (before.inode, before.digest) != (now.inode, now.digest):
            # A new link to an old file has written nothing.
            leads_to_old = (self._folder / path).is_symlink() and now.touched_at < self._started_at - _TICK_S
            return self._by_earlier_runs(path, now) if leads_to_old else FileState.PRESENT
        state = FileState.PRESENT if was_written else self._by_earlier_runs(path, before)
        # No date tells a write of the same bytes from `touch`.
        may_be_written = was_written is None and now.modified_ns != before.modified_ns
        return FileState.REDATED if state is FileState.STALE and may_be_written else state

    def _by_earlier_runs(self, path: str, version: _Version) -> FileState:
        times = (version.modified_ns / 1e9, version.touched_at)
        runs = [run for run in self._earlier if path not in run.unwritten]
        return FileState.PRESENT if any(run.start <= at <= run.end for run in runs for at in times) else FileState.STALE


def _look_at(path: Path) -> _Version | FileState:
    """What a link leads to is what counts. Gives a state if there is no content to compare."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return FileState.NOT_A_FILE
        digest, is_blank = sha256(), True
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
                is_blank = is_blank and not chunk.strip(_BLANK)
    except (FileNotFoundError, NotADirectoryError):
        return FileState.MISSING
    except OSError:
        return FileState.UNREADABLE
    if is_blank:
        return FileState.EMPTY
    return _Version(status.st_ino, status.st_mtime_ns, digest.digest(), status.st_ctime)
