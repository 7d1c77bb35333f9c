"""Which of the user's files a command gets a copy of."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Self

from captures.errors import BadInput
from captures.output.text import size

# Many small files take as long to copy as a large one.
_LEAST_BYTES = 16 << 10
_XDG = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
}


@dataclass(slots=True)
class Layout:
    """All paths are absolute, with their links resolved."""

    folder: Path
    home: Path
    # Folders and files. The working folder is one of them.
    copied: set[Path]
    # In these a command can make new files, which are its own. What they hold already stays read-only.
    extended: set[Path]
    # Inside what is copied or extended: what stays the user's own, and what is not there at all.
    read_only: set[Path] = field(default_factory=set)
    left_out: set[Path] = field(default_factory=set)
    # Folders whose links are copied as what they lead to.
    following: set[Path] = field(default_factory=set)
    # Cannot be read.
    hidden: set[Path] = field(default_factory=set)

    @classmethod
    def of(cls, folder: Path, environment: Mapping[str, str]) -> Self:
        home = Path(environment.get("HOME") or os.path.expanduser("~")).resolve()  # noqa: PTH111
        folder = folder.resolve()
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder")
        if folder in (home, Path("/")):
            what = "your home folder" if folder == home else "the root folder"
            raise BadInput(f"{folder} is {what}, which is too large to copy for each try; go to the task's own folder")
        shared = [home, home / ".local", *(home / usual for usual in _XDG.values())]
        shared += [Path(environment[name]) for name in _XDG if environment.get(name)]
        return cls(folder, home, {folder, *_git_directories(folder)}, {path.resolve() for path in shared} - {Path("/")})

    def add_files_of(self, programs: Iterable[str], most_bytes: int) -> None:
        """Copies what a program keeps under its own name, such as ~/.codex or ~/.config/opencode."""
        for name in programs:
            own = [self.home / f".{name}", self.home / f".{name}.json"]
            own += [folder / name for folder in self.extended if folder != self.home and folder.name != ".cache"]
            for path in (path.resolve() for path in own if os.path.exists(path)):  # noqa: PTH110 (it never raises)
                if path not in self.extended and self.is_small(path, most_bytes):
                    self.copied.add(path)

    def add_repository_around(self, most_bytes: int) -> None:
        """Git writes there for an agent that works in a subfolder. The repository's other files stay read-only."""
        top = next((one for one in (self.folder, *self.folder.parents) if os.path.lexists(one / ".git")), self.folder)
        if top != self.folder:
            found = [*_git_directories(top)] or [top / ".git"]
            self.copied.update(path for path in found if path.is_dir() and self.is_small(path, most_bytes))

    def is_small(self, path: Path, most_bytes: int) -> bool:
        total = 0
        with suppress(OSError):
            for _, status in self._walk(path):
                if (total := total + max(status.st_size, _LEAST_BYTES)) > most_bytes:
                    break
            else:
                return True
        return False

    def passes_over(self, path: Path) -> bool:
        """Whether the copy of the folder around it does without it."""
        return any(path in paths for paths in (self.copied, self.read_only, self.left_out, self.hidden))

    def survey(self, most_bytes: int) -> str:
        """Returns a digest of the folder's names, sizes and times. Raises BadInput as soon as it is too large."""
        total, parts, digest = 0, Counter[Path](), sha256()
        for root in sorted(filter(Path.exists, self.copied)):
            for path, status in self._walk(root):
                if path != root and _is_unreadable(path, status):
                    # Such as a container's volume. It is as closed to the agent as it is to the user.
                    self.read_only.add(path)
                    continue
                total += (weight := max(status.st_size, _LEAST_BYTES))
                parts[Path(*path.parts[: len(root.parts) + 1])] += weight
                if total > most_bytes:
                    raise BadInput(
                        f"{root} is too large to copy for each try: it takes over {size(most_bytes)}, where a file "
                        f"counts as at least {size(_LEAST_BYTES)}. The largest part seen is "
                        f"{parts.most_common(1)[0][0]}. Use a smaller folder, leave a part uncopied with --read-only "
                        "PATH, or raise --max-copy"
                    )
                if root == self.folder and ".git" not in path.parts and not stat.S_ISDIR(status.st_mode):
                    digest.update(os.fsencode(f"{path.relative_to(root)} {status.st_size} {status.st_mtime_ns}\n"))
        return digest.hexdigest()

    def _walk(self, root: Path) -> Iterator[tuple[Path, os.stat_result]]:
        yield root, root.stat()
        waiting = [root] if root.is_dir() else []
        while waiting:
            follows = (folder := waiting.pop()) in self.following
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            for entry in entries:
                with suppress(FileNotFoundError):
                    if not self.passes_over(path := Path(entry.path)):
                        yield path, entry.stat(follow_symlinks=follows)
                        # The caller may have made it read-only meanwhile.
                        if entry.is_dir(follow_symlinks=follows) and path not in self.read_only:
                            waiting.append(path)


def _is_unreadable(path: Path, status: os.stat_result) -> bool:
    needed = os.R_OK | (os.X_OK if stat.S_ISDIR(status.st_mode) else 0)
    return not (stat.S_ISLNK(status.st_mode) or os.access(path, needed))


def git_link(file: Path) -> Path | None:
    """Where the `.git` file of a worktree or a submodule says that its repository is."""
    with suppress(OSError, ValueError):
        if file.is_file() and (found := re.fullmatch(r"gitdir: (.+)\s*", file.read_text())):
            return (file.parent / found[1]).resolve()
    return None


def _git_directories(folder: Path) -> Iterator[Path]:
    """The repository, if it is outside the folder. An agent that commits writes there."""
    own = folder / ".git"
    if (found := own.resolve() if own.is_symlink() else git_link(own)) and (found / "HEAD").is_file():
        is_worktree = (found / "commondir").is_file()
        yield (found / (found / "commondir").read_text().strip()).resolve() if is_worktree else found
