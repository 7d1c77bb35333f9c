"""A session's snapshots, and what changed between them."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from captures.output.serialise import from_json
from captures.snapshots.git import FILES, NOTES, Git, escaped, is_gits_own, unescaped
from captures.snapshots.place import LOG, place_of
from captures.snapshots.records import END, START, FileChange, LeftOut, Notes, Reason, Snapshot, SnapshotError

_CHANGES: dict[str, Literal["added", "removed"]] = {"A": "added", "D": "removed"}
_WITHOUT_REPOSITORIES = ("--", FILES, ":(exclude,glob)**/%.git", ":(exclude,glob)**/%.git/**")


class Snapshots:
    """Methods that read a commit raise SnapshotError."""

    def __init__(self, store_folder: Path, session: str) -> None:
        self.git = Git(place_of(store_folder, session))
        # In the order in which they were taken, those that failed too. Empty if the session has none.
        self.log = _read_log(self.git.directory / LOG)

    def before(self, exchange_id: str) -> Snapshot | None:
        return next((one for one in self.log if one.before == exchange_id), None)

    def whole_run(self) -> tuple[str, str] | None:
        """The commits from before the agent started and after it ended. None unless both were taken."""
        if not self.log:
            return None
        first, last = self.log[0], self.log[-1]
        is_whole = (first.before, last.before) == (START, END)
        return (first.commit, last.commit) if is_whole and first.commit and last.commit else None

    def changes(self, pairs: Sequence[tuple[str, str]]) -> list[list[FileChange]]:
        """For each earlier and later commit, the files that differ. What is in a `.git` is not among them."""
        if not pairs:
            return []
        given = "".join(f"{later} {earlier}\n" for earlier, later in pairs).encode()
        words = ("diff-tree", "--stdin", "--always", "-r", "-z", "--raw", "--numstat", "--no-renames")
        fields = iter(os.fsdecode(self.git.run(*words, *_WITHOUT_REPOSITORIES, NOTES, given=given)).split("\0")[:-1])
        found: list[list[FileChange]] = []
        letters: dict[str, str] = {}
        have_new_notes = set[int]()
        for one in fields:
            if one.startswith(":"):
                letters[next(fields)] = one[-1]
            elif "\t" not in one:
                found.append([])
            elif one.split("\t", 2)[2] == NOTES:
                have_new_notes.add(len(found) - 1)
            else:
                added, removed, path = one.split("\t", 2)
                change: Literal["added", "changed", "removed"] = _CHANGES.get(letters[path]) or "changed"
                counts = (None, None) if added == "-" else (int(added), int(removed))
                found[-1].append(FileChange(as_text(unescaped(path.removeprefix(FILES))), change, *counts))
        if len(found) != len(pairs):
            raise SnapshotError(f"the snapshots in {self.git.directory} are damaged")
        for place in have_new_notes:
            found[place] = self._without_left_out(found[place], pairs[place])
        return found

    def patch(self, earlier: str, later: str) -> str:
        """A unified diff."""
        words = ("diff-tree", "-r", "--patch", "--no-renames", f"--relative={FILES}", earlier, later)
        return self.git.run(*words, *_WITHOUT_REPOSITORIES).decode(errors="replace")

    def content(self, commit: str, path: str) -> bytes | None:
        """None if the commit has no such file."""
        entry = self.git.run("ls-tree", "-z", commit, f"{FILES}{escaped(path)}").split()
        return self.git.run("cat-file", "blob", entry[2].decode()) if entry[1:2] == [b"blob"] else None

    def notes(self, commit: str) -> Notes:
        return from_json(Notes, json.loads(self.git.run("cat-file", "blob", f"{commit}:{NOTES}")))

    def left_out(self, commit: str) -> list[LeftOut]:
        """Apart from what is in a `.git`."""
        paths = self.notes(commit).left_out
        return [LeftOut(as_text(path), Reason(reason)) for path, reason in paths.items() if not is_gits_own(path)]

    def _without_left_out(self, changes: list[FileChange], commits: tuple[str, str]) -> list[FileChange]:
        """A file that grew too large or became ignored was not removed, and one that came back was not added."""
        hidden = {one.path for commit in commits for one in self.left_out(commit)} if changes else set()
        return [one for one in changes if hidden.isdisjoint([one.path, *map(str, Path(one.path).parents)])]


def as_text(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _read_log(path: Path) -> list[Snapshot]:
    log = []
    with suppress(OSError), path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):
                log.append(Snapshot(**json.loads(line)))
    return log
