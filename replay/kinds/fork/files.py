"""The files that a fork's tries start from, and the scripts that its check needs beside them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from captures.snapshots.reading import Snapshots, as_text
from captures.snapshots.restoring import restore
from proxy.launcher.check_files import Use, Version, is_outside, paths_in
from proxy.launcher.child import Command
from replay.kinds.fork.point import ForkPoint
from replay.sandbox.base import is_within
from replay.sandbox.workspace import Copies, Workspace

_BEFORE_S = 0.001
_RUNNABLE = 0o755
# Git's log of HEAD says where it stood. The first line makes sure that the repository is a copy.
_REWIND = """
case $(git rev-parse --absolute-git-dir) in "$2"*) ;; *) exit ;; esac
earlier=$(git rev-parse -q --verify "HEAD@{$1}") && [ "$earlier" != "$(git rev-parse HEAD)" ] && git reset -q "$earlier"
"""
_REWIND_TIMEOUT_S = 120


def restore_into(start: Copies, snapshots: Snapshots, point: ForkPoint) -> list[str]:
    """The working folder comes from the snapshot, and the rest is today's. Returns the paths that it lacks."""
    layout, at = start.layout, point.snapshot.at
    folder, private = layout.folder, start.private(layout.folder)
    start.layout = replace(layout, copied=layout.copied - {folder}, left_out=layout.left_out | {folder})
    start.copy_originals()
    others = (layout.copied | layout.read_only | layout.left_out | layout.hidden) - {folder}
    skipped = {str(path.relative_to(folder)) for path in others if path.is_relative_to(folder)}
    lacking = restore(snapshots, point.snapshot, private, folder, skipped)
    # By its time, an expected file counts as written by the turns before.
    for path in point.written:
        with suppress(OSError):
            os.utime(private / path, (at - _BEFORE_S, at - _BEFORE_S), follow_symlinks=False)
    return list(map(as_text, lacking))


async def rewind_repository(workspace: Workspace, at: float) -> None:
    """A repository outside the folder is in no snapshot, and today's has the commits of the later turns."""
    layout = workspace.layout
    if any((path / "HEAD").is_file() for path in layout.copied if not is_within(path, layout.folder)):
        private = "/" if workspace.sandbox.has_mounts else f"{workspace.root}/"
        rewind = Command(["/bin/sh", "-c", _REWIND, "sh", str(int(at))], {"PATH": os.environ.get("PATH", os.defpath)})
        words, environment = workspace.confined(rewind)
        await workspace.run(Command([*words, private], environment), _REWIND_TIMEOUT_S)


@dataclass(slots=True)
class CheckFiles:
    """The user's versions of the files that a check names. A check is often written after the run that it judges."""

    # Where the fork was started.
    base: Path
    snapshots: Snapshots
    # The recorded agent changed these.
    written: set[str]

    def todays(self, path: str) -> Version | None:
        """None if it is still the recorded agent's, which could be the answer or a rewritten check."""
        today = Version.of(self.base / path)
        is_agents = today and path in self.written and today.content == self._recorded(-1, path)
        return None if is_agents else today

    def original(self, path: str) -> Version | None:
        """From before the recorded run."""
        content, today = self._recorded(0, path), Version.of(self.base / path)
        return None if content is None else Version(content, today.permissions if today else _RUNNABLE)

    def _recorded(self, place: int, path: str) -> bytes | None:
        return self.snapshots.content([one.commit for one in self.snapshots.log if one.commit][place], path)

    def absent_from(self, folder: Path, check: str) -> list[str]:
        return [path for path, use in self._lacking(folder, check) if use is Use.DATA]

    def add_scripts(self, workspace: Workspace, check: str) -> None:
        """A script may be what the agent had to fix, so only a missing one is added. Raises OSError."""
        for path, use in self._lacking(workspace.folder, check):
            target = workspace.layout.folder / path
            # What is read-only shows only in the sandbox.
            is_shown = is_within(target, *workspace.layout.read_only)
            if use is not Use.DATA and not is_shown and (today := Version.of(self.base / path)):
                workspace.put(target, today)

    def _lacking(self, folder: Path, check: str) -> Iterator[tuple[str, Use]]:
        for path, use in paths_in(check, self.base):
            is_users = not is_outside(path) and path not in self.written and os.path.isfile(self.base / path)  # noqa: PTH113
            if is_users and not os.path.lexists(folder / path):
                yield path, use
