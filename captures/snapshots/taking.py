"""Takes snapshots of one folder. Each reads only the files that have changed since the one before."""

import fcntl
import json
import os
import re
import shutil
import stat
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

from captures.exchange import new_id
from captures.snapshots.git import FILE, FILES, FOLDER, LINK, NOTES, PROGRAM, Git, escaped
from captures.snapshots.ignoring import Ignoring
from captures.snapshots.place import LOG, place_of
from captures.snapshots.records import Notes, Reason, Snapshot, SnapshotError
from captures.snapshots.scanning import MAX_FILE_BYTES, Listing, Scanner, version_of

# Snapshots leave this much of the disk to the captures.
RESERVED_BYTES = 64 << 20
# A file may be written again within one tick of its clock, which on some file systems counts whole seconds.
_TICK_NS, _SLOW_TICK_NS = 20_000_000, 2_000_000_000
_NEEDS_ESCAPE = re.compile(rb'["\\\x00-\x1f]')


class SnapshotLog:
    """Appends to a session's log. While it is open, `rm` and `prune` leave the snapshots alone. Raises OSError."""

    def __init__(self, store_folder: Path, session: str) -> None:
        self.place = place_of(store_folder, session)
        for folder in (store_folder, self.place.parent, self.place):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._descriptor = os.open(self.place / LOG, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_SH)

    def add(self, snapshot: Snapshot) -> None:
        # The break comes first, so that a line that a full disk cut short spoils no other.
        os.write(self._descriptor, f"\n{json.dumps(asdict(snapshot))}".encode())

    def close(self) -> None:
        os.close(self._descriptor)


class Taker:
    def __init__(self, store_folder: Path, session: str, folder: Path, began_ns: int | None = None) -> None:
        self._store_folder, self._folder = store_folder, folder.resolve()
        self._git = Git(place_of(store_folder, session))
        self._began_ns = began_ns or time.time_ns()
        self._scanner: Scanner | None = None
        self._branch = f"refs/heads/{new_id()}"
        self._commit: str | None = None
        # The files of that commit. One without a version must be read again.
        self._versions: dict[str, tuple[int, ...] | None] = {}
        self._notes = b""

    def take(self) -> str:
        """Returns the commit that holds the folder as it is now. Raises SnapshotError."""
        try:
            self._scanner = self._scanner or self._prepare()
            now_ns = time.time_ns()
            return self._keep(self._scanner.scan(), now_ns)
        except OSError as error:
            raise SnapshotError(f"{error.filename or self._folder}: {error.strerror}") from error

    def _prepare(self) -> Scanner:
        self._git.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (self._git.directory / "HEAD").exists():
            self._git.run("init", "--quiet", "--bare", "--template=")
        return Scanner(self._folder, Ignoring(self._git, self._folder), self._store_folder, self._began_ns)

    def _keep(self, listing: Listing, now_ns: int) -> str:
        changed = [path for path, status in listing.files.items() if self._versions.get(path) != version_of(status)]
        gone = self._versions.keys() - listing.files.keys()
        if self._commit and not changed and not gone and _notes_of(listing) == self._notes:
            return self._commit
        needed = sum(listing.files[path].st_size for path in changed)
        if shutil.disk_usage(self._git.directory).free < needed + RESERVED_BYTES:
            raise SnapshotError(
                f"the disk of {self._store_folder} is nearly full, and its room is left to the captures"
            )
        try:
            commit, notes = self._write(listing, changed, gone)
        except (SnapshotError, OSError):
            for pattern in ("fast_import_crash_*", "objects/*/tmp_*"):
                for leftover in self._git.directory.glob(pattern):
                    leftover.unlink(missing_ok=True)
            raise
        for path in {*gone, *changed} - listing.files.keys():
            self._versions.pop(path, None)
        for path in filter(listing.files.__contains__, changed):
            status = listing.files[path]
            tick_ns = _TICK_NS if status.st_ctime_ns % 10**9 else _SLOW_TICK_NS
            self._versions[path] = version_of(status) if status.st_ctime_ns < now_ns - tick_ns else None
        self._commit, self._notes = commit, notes
        return commit

    def _write(self, listing: Listing, changed: list[str], gone: set[str]) -> tuple[str, bytes]:
        """Takes out of the listing what cannot be read. `fast-import` stores bytes as they are, with no filter."""
        with self._git.talking("fast-import", "--quiet", "--done", "--force") as (stream, answers):
            stream.write(f"commit {self._branch}\nmark :1\ncommitter tachograph <> {int(time.time())} +0000\n".encode())
            stream.write(f"data 0\nfrom {self._commit}\n".encode() if self._commit else b"data 0\n")
            stream.writelines(b"D %b\n" % _quoted(FILES + path) for path in gone)
            for path in changed:
                if (content := self._content(path, listing)) is None:
                    del listing.files[path]
                    stream.write(b"D %b\n" % _quoted(FILES + path))
                else:
                    _put(stream, _git_mode(listing.files[path].st_mode), FILES + path, content)
            _put(stream, FILE, NOTES, notes := _notes_of(listing))
            stream.write(b"\nget-mark :1\ndone\n")
            stream.flush()
            commit = answers.readline().decode().strip()
        return commit, notes

    def _content(self, path: str, listing: Listing) -> bytes | None:
        whole = f"{self._folder}/{path}"
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                if stat.S_ISLNK(listing.files[path].st_mode):
                    return os.readlink(os.fsencode(whole))  # noqa: PTH115 - a Path would tidy the target
                # It may have become a link or a pipe since it was listed.
                with open(
                    whole, "rb", opener=lambda name, how: os.open(name, how | os.O_NOFOLLOW | os.O_NONBLOCK)
                ) as file:
                    if os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES:
                        return file.read()
                listing.left_out[path] = Reason.LARGE
        except OSError:
            listing.left_out[path] = Reason.UNREADABLE
        return None


def _git_mode(mode: int) -> str:
    return LINK if stat.S_ISLNK(mode) else FOLDER if stat.S_ISDIR(mode) else PROGRAM if mode & stat.S_IXUSR else FILE


def _notes_of(listing: Listing) -> bytes:
    modes = {path: status.st_mode for group in (listing.files, listing.folders) for path, status in group.items()}
    usual = {_git_mode(mode): mode for mode, _ in reversed(Counter(modes.values()).most_common())}
    usual_modes = set(usual.values())
    notes = Notes(
        usual={kind: stat.S_IMODE(mode) for kind, mode in usual.items()},
        permissions={path: stat.S_IMODE(mode) for path, mode in modes.items() if mode not in usual_modes},
        folders=sorted(listing.folders.keys() - {path.rpartition("/")[0] for path in listing.files}),
        left_out=listing.left_out,
    )
    return json.dumps(asdict(notes), sort_keys=True).encode()


def _quoted(path: str) -> bytes:
    return b'"%b"' % _NEEDS_ESCAPE.sub(lambda found: b"\\%03o" % found[0][0], os.fsencode(escaped(path)))


def _put(stream: IO[bytes], mode: str, path: str, content: bytes) -> None:
    stream.writelines((b"M %b inline %b\ndata %d\n" % (mode.encode(), _quoted(path), len(content)), content, b"\n"))
