"""Which paths the `.gitignore` files leave out. Git is asked once for each, until one of those files changes."""

import os
from contextlib import suppress
from pathlib import Path

from captures.snapshots.git import Git
from captures.snapshots.records import SnapshotError


class Ignoring:
    def __init__(self, git: Git, folder: Path) -> None:
        self._git, self._folder = git, folder
        self._answers: dict[tuple[str, bool], bool] = {}
        self._rule_files: dict[str, object] = {}
        # The rules of a repository around the folder hold too, unless they ignore the folder itself.
        self._top = next((one for one in (folder, *folder.parents) if os.path.lexists(one / ".git")), folder)
        if self._top != folder and self._ask([""]):
            self._top = folder

    def note_rules(self, parent: str, version: object) -> None:
        """`version` differs whenever the `.gitignore` in that subfolder does, and is None without one."""
        if self._rule_files.get(parent) != version:
            self._rule_files[parent] = version
            self._answers.clear()

    def among(self, entries: list[tuple[str, bool]]) -> set[str]:
        """Each entry is a path, and whether it is a folder."""
        if not self._rule_files and self._top == self._folder:
            return set()
        if new := [entry for entry in entries if entry not in self._answers]:
            ignored = self._untracked(self._ask([path for path, _ in new]))
            self._answers |= {entry: entry[0] in ignored for entry in new}
        return {entry[0] for entry in entries if self._answers[entry]}

    def _ask(self, paths: list[str]) -> set[str]:
        # The dot keeps a name that starts with a colon from being read as a pattern.
        start = "/".join([".", *self._folder.relative_to(self._top).parts, ""])
        given = os.fsencode("\0".join((start + path).rstrip("/") for path in paths))
        found = self._git.run("check-ignore", "--no-index", "--stdin", "-z", given=given, work_tree=str(self._top))
        return {path[len(start) :] for path in os.fsdecode(found).split("\0")[:-1]}

    def _untracked(self, paths: set[str]) -> set[str]:
        """A file that its repository tracks is not ignored, and nor is a folder with one."""
        tracked: dict[Path, set[str]] = {}
        untracked = set()
        for path in paths:
            whole = self._folder / path
            top = next(one for one in whole.parents if one == self._top or os.path.lexists(one / ".git"))
            if top not in tracked:
                tracked[top] = self._tracked_in(top)
            if str(whole.relative_to(top)) not in tracked[top]:
                untracked.add(path)
        return untracked

    def _tracked_in(self, top: Path) -> set[str]:
        own, paths = top / ".git", set[str]()
        with suppress(OSError, SnapshotError):
            if own.is_file():
                own = top / os.fsdecode(own.read_bytes()).removeprefix("gitdir: ").rstrip("\n")
            listed = self._git.run("ls-files", "-z", work_tree=str(top), index=str(own / "index"))
            for path in os.fsdecode(listed).split("\0"):
                while path and path not in paths:
                    paths.add(path)
                    path = path.rpartition("/")[0]
        return paths
