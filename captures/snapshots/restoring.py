"""Makes a folder as it stood at a snapshot."""

import math
import os
import shutil
import stat
from collections.abc import Iterator, Set
from pathlib import Path

from captures.snapshots.git import FILES, FOLDER, LINK, unescaped
from captures.snapshots.reading import Snapshots
from captures.snapshots.records import Reason, Snapshot, SnapshotError

_BORROWED = (Reason.IGNORED, Reason.LARGE, Reason.GIT_OBJECTS)


def restore(
    snapshots: Snapshots, snapshot: Snapshot, into: Path, source: Path | None = None, skipped: Set[str] = frozenset()
) -> list[str]:
    """Fills `into`, but for the `skipped` paths. Returns the paths of that time that it lacks. Raises SnapshotError.

    What the snapshot left out, such as a virtual environment, is copied from `source`. A file that was written there
    after the snapshot is not, since it could hold the work of later turns.
    """
    assert snapshot.commit
    restorer = _Restorer(snapshots, snapshot.commit, into, skipped)
    try:
        restorer.write_files()
        folders = [Path(parent, name) for parent, names, _ in os.walk(into) for name in names]
        lacking = [
            path
            for path, reason in restorer.notes.left_out.items()
            if reason != Reason.STORE and not restorer.borrow(path, reason, source, snapshot.at)
        ]
        # Last, since a folder may be read-only.
        for folder in reversed(folders):
            restorer.set_permissions(str(folder.relative_to(into)), FOLDER)
    except OSError as error:
        raise SnapshotError(f"cannot restore {error.filename or into}: {error.strerror}") from error
    return lacking


class _Restorer:
    def __init__(self, snapshots: Snapshots, commit: str, into: Path, skipped: Set[str]) -> None:
        self._git, self._commit, self._into = snapshots.git, commit, into
        self._skipped = tuple(f"{path}/" for path in skipped)
        self.notes = snapshots.notes(commit)

    def write_files(self) -> None:
        self._into.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in filter(self._is_wanted, self.notes.folders):
            (self._into / path).mkdir(parents=True, exist_ok=True)
        entries = os.fsdecode(self._git.run("ls-tree", "-r", "-z", self._commit, FILES)).split("\0")[:-1]
        with self._git.talking("cat-file", "--batch") as (asking, answers):
            for entry in entries:
                about, name = entry.split("\t", 1)
                (mode, _, blob), path = about.split(), unescaped(name.removeprefix(FILES))
                if self._is_wanted(path):
                    asking.write(f"{blob}\n".encode())
                    asking.flush()
                    size = answers.readline().rpartition(b" ")[2].strip()
                    if not size.isdigit() or len(content := answers.read(int(size) + 1)) <= int(size):
                        raise SnapshotError(f"the snapshots in {self._git.directory} are damaged, and have lost {path}")
                    self._write(path, mode, content[:-1])

    def borrow(self, path: str, reason: str, source: Path | None, at: float) -> bool:
        """False if any of it is gone, or has been written since."""
        if not (source and reason in _BORROWED):
            return not self._is_wanted(path)
        return all(list(self._copy(source, path, math.inf if reason == Reason.GIT_OBJECTS else at)))

    def set_permissions(self, path: str, mode: str) -> None:
        if self._is_wanted(path) and mode in self.notes.usual and not (self._into / path).is_symlink():
            (self._into / path).chmod(self.notes.permissions.get(path, self.notes.usual[mode]))

    def _is_wanted(self, path: str) -> bool:
        return not f"{path}/".startswith(self._skipped)

    def _write(self, path: str, mode: str, content: bytes) -> None:
        target = self._into / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if mode == LINK:
            target.symlink_to(os.fsdecode(content))
        else:
            with target.open("xb") as file:
                file.write(content)
            self.set_permissions(path, mode)

    def _copy(self, source: Path, path: str, latest: float) -> Iterator[bool]:
        if not self._is_wanted(path):
            return
        original, target = source / path, self._into / path
        try:
            status = original.lstat()
            if stat.S_ISDIR(status.st_mode):
                target.mkdir(exist_ok=True)
                for child in original.iterdir():
                    yield from self._copy(source, f"{path}/{child.name}", latest)
            # A move can keep an old time of writing. A new hard link changes the other time, and nothing else.
            elif max(status.st_mtime, status.st_ctime if status.st_nlink == 1 else 0) > latest:
                # Any later run writes these all over a virtual environment, and Python makes them again.
                yield path.endswith(".pyc")
            elif stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK) and not os.path.lexists(target):
                shutil.copy2(original, target, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            yield False
