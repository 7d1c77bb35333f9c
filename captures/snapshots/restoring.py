"""Makes a folder as it stood at a snapshot."""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from captures.snapshots.git import FILES, FOLDER, LINK, unescaped
from captures.snapshots.reading import Snapshots
from captures.snapshots.records import Notes, Reason, Snapshot, SnapshotError

_BORROWED = (Reason.IGNORED, Reason.LARGE, Reason.GIT_OBJECTS)


def restore(snapshots: Snapshots, snapshot: Snapshot, into: Path, source: Path | None = None) -> list[str]:
    """Fills `into`, which is new or empty. Returns the paths of that time that it lacks. Raises SnapshotError.

    What the snapshot left out, such as a virtual environment, is copied from `source`. A file that was written there
    after the snapshot is not, since it could hold the work of later turns.
    """
    assert snapshot.commit
    notes = snapshots.notes(snapshot.commit)
    try:
        into.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path in notes.folders:
            (into / path).mkdir(parents=True, exist_ok=True)
        _write_files(snapshots, snapshot.commit, notes, into)
        folders = [Path(parent, name) for parent, names, _ in os.walk(into) for name in names]
        lacking = [
            path
            for path, reason in notes.left_out.items()
            if not (source and reason in _BORROWED and _borrow(source / path, into / path, snapshot, reason))
        ]
        # Last, since a folder may be read-only.
        for folder in reversed(folders):
            if not folder.is_symlink():
                folder.chmod(notes.permissions.get(str(folder.relative_to(into)), notes.usual[FOLDER]))
    except OSError as error:
        raise SnapshotError(f"cannot restore {error.filename or into}: {error.strerror}") from error
    return [path for path in lacking if notes.left_out[path] != Reason.STORE]


def _write_files(snapshots: Snapshots, commit: str, notes: Notes, into: Path) -> None:
    entries = os.fsdecode(snapshots.git.run("ls-tree", "-r", "-z", commit, FILES)).split("\0")[:-1]
    with snapshots.git.talking("cat-file", "--batch") as (asking, answers):
        for entry in entries:
            about, name = entry.split("\t", 1)
            (mode, _, blob), path = about.split(), unescaped(name.removeprefix(FILES))
            asking.write(f"{blob}\n".encode())
            asking.flush()
            size = answers.readline().rpartition(b" ")[2].strip()
            if not size.isdigit() or len(content := answers.read(int(size))) < int(size) or not answers.read(1):
                raise SnapshotError(f"the snapshots in {snapshots.git.directory} are damaged, and have lost {path}")
            target = into / path
            target.parent.mkdir(parents=True, exist_ok=True)
            if mode == LINK:
                target.symlink_to(os.fsdecode(content))
            else:
                with target.open("xb") as file:
                    file.write(content)
                target.chmod(notes.permissions.get(path, notes.usual[mode]))


def _borrow(source: Path, target: Path, snapshot: Snapshot, reason: str) -> bool:
    """False if any of it is gone, or has been written since."""
    latest = float("inf") if reason == Reason.GIT_OBJECTS else snapshot.at
    return all(list(_copy(source, target, latest)))


def _copy(source: Path, target: Path, latest: float) -> Iterator[bool]:
    try:
        status = source.lstat()
        if stat.S_ISDIR(status.st_mode):
            target.mkdir(exist_ok=True)
            for child in source.iterdir():
                yield from _copy(child, target / child.name, latest)
        # A move or a copy can keep an old time of writing. A new hard link changes the other time, and nothing else.
        elif max(status.st_mtime, status.st_ctime if status.st_nlink == 1 else 0) > latest:
            yield False
        elif stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK) and not os.path.lexists(target):
            shutil.copy2(source, target, follow_symlinks=False)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        yield False
