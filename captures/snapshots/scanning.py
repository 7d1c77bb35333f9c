"""Lists what a snapshot keeps. Git's own walk would skip nested repositories, empty folders and permissions."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from captures.snapshots.ignoring import Ignoring
from captures.snapshots.records import Reason, SnapshotError

MAX_FILE_BYTES = 32 << 20
MAX_PATHS, MAX_BYTES = 200_000, 2 << 30
_BATCH = 20_000


@dataclass(slots=True)
class Listing:
    files: dict[str, os.stat_result] = field(default_factory=dict)
    folders: dict[str, os.stat_result] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    size: int = 0


def version_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_mode, status.st_ino


class Scanner:
    def __init__(self, folder: Path, ignoring: Ignoring, store_folder: Path, began_ns: int) -> None:
        """Of a repository's objects, only those written since `began_ns` are kept."""
        self._folder, self._ignoring, self._began_ns = folder, ignoring, began_ns
        self._store = store_folder.stat()
        self._home = Path(os.environ.get("HOME", os.devnull)).resolve()
        if os.path.samestat(self._store, folder.stat()):
            raise SnapshotError("the working folder is the store itself; choose another folder with --captures")

    def scan(self) -> Listing:
        """Many folders at a time, so that git is seldom asked. Raises SnapshotError and OSError."""
        listing, parents = Listing(), [""]
        while parents:
            found: dict[str, os.stat_result] = {}
            while parents and len(found) < _BATCH:
                found |= self._children(parents.pop(), listing)
            asked = [(path, stat.S_ISDIR(status.st_mode)) for path, status in found.items()]
            ignored = self._ignoring.among(asked)
            for path, status in found.items():
                if path in ignored:
                    listing.left_out[path] = Reason.IGNORED
                elif self._add(path, status, listing):
                    parents.append(f"{path}/")
            self._check_size(listing)
        return listing

    def _children(self, parent: str, listing: Listing) -> dict[str, os.stat_result]:
        """Those that the ignore rules decide on. The others go straight into the listing."""
        found = self._read(parent, listing)
        rules = found.get(f"{parent}.gitignore")
        self._ignoring.note_rules(parent, rules and version_of(rules))
        if f"{self._folder}/{parent}" == f"{self._home}/":
            hidden = [path for path in found if path[len(parent)] == "." or path[len(parent) :] == "Library"]
            for path in hidden:
                listing.left_out[path] = Reason.SETTINGS
                del found[path]
        if own := found.pop(f"{parent}.git", None):
            self._add_repository(f"{parent}.git", own, listing)
        return found

    def _add_repository(self, path: str, status: os.stat_result, listing: Listing, *, is_object: bool = False) -> None:
        """With its branches and its index, a fork does not see what was committed after its turn."""
        is_old = is_object and not stat.S_ISDIR(status.st_mode) and status.st_mtime_ns < self._began_ns
        if is_old or path.endswith(".lock") or not self._add(path, status, listing):
            return
        found = self._read(f"{path}/", listing)
        for child, own in found.items():
            holds_objects = f"{path}/HEAD" in found and child in (f"{path}/objects", f"{path}/lfs")
            if holds_objects:
                listing.left_out[child] = Reason.GIT_OBJECTS
            self._add_repository(child, own, listing, is_object=is_object or holds_objects)

    def _read(self, parent: str, listing: Listing) -> dict[str, os.stat_result]:
        found = {}
        try:
            with os.scandir(f"{self._folder}/{parent}") as entries:
                for entry in entries:
                    try:
                        found[parent + entry.name] = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
        except OSError as error:
            if not parent:
                raise
            del listing.folders[parent[:-1]]
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                listing.left_out[parent[:-1]] = Reason.UNREADABLE
            return {}
        return found

    def _add(self, path: str, status: os.stat_result, listing: Listing) -> bool:
        """True for a folder to look into."""
        kind = stat.S_IFMT(status.st_mode)
        if kind in (stat.S_IFREG, stat.S_IFLNK) and status.st_size <= MAX_FILE_BYTES:
            listing.files[path] = status
            listing.size += status.st_size
        elif kind != stat.S_IFDIR:
            listing.left_out[path] = Reason.LARGE if kind == stat.S_IFREG else Reason.SPECIAL
        elif os.path.samestat(status, self._store):
            listing.left_out[path] = Reason.STORE
        else:
            listing.folders[path] = status
            return True
        return False

    def _check_size(self, listing: Listing) -> None:
        if listing.size > MAX_BYTES or len(listing.files) + len(listing.folders) > MAX_PATHS:
            over = f"{MAX_BYTES >> 30} GB" if listing.size > MAX_BYTES else f"{MAX_PATHS:,} files"
            fix = "work in a smaller folder, or list the bulk in a .gitignore"
            raise SnapshotError(f"{self._folder} is too large for snapshots, with over {over}; {fix}")
