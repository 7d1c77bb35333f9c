"""The files that a fork's tries start from, and the scripts that its check needs beside them."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from captures.snapshots.reading import Snapshots, as_text
from captures.snapshots.restoring import restore
from proxy.launcher.check import Use, paths_in
from replay.kinds.fork.point import ForkPoint
from replay.sandbox.workspace import Copies

_BEFORE_S = 0.001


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


@dataclass(slots=True)
class CheckFiles:
    """The files of the present folder that a check names. A check is often written after the run that it judges."""

    base: Path
    # Those that it runs, and the others. None that the recorded agent wrote, which would hand a try the answer.
    programs: list[str] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)

    def find(self, check: str, agents_own: set[str]) -> None:
        by_use = {Use.PROGRAM: self.programs, Use.SCRIPT: self.scripts, Use.DATA: self.data}
        for path, use in paths_in(check):
            if path not in agents_own and os.path.isfile(self.base / path):  # noqa: PTH113 (it never raises)
                by_use[use].append(path)

    def absent_from(self, folder: Path) -> list[str]:
        return [path for path in self.data if not os.path.lexists(folder / path)]

    def add_to(self, folder: Path) -> None:
        """A program is always today's. A script may be what the agent had to fix, so only a missing one is added."""
        for path in [*self.programs, *(path for path in self.scripts if not os.path.lexists(folder / path))]:
            target = folder / path
            # The agent may have left a link that leads out of its folder.
            if target.parent.resolve().is_relative_to(folder):
                with suppress(OSError):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.unlink(missing_ok=True)
                    shutil.copy2(self.base / path, target)
