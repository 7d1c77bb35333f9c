"""What a sandbox is asked to do. The base class confines nothing, and serves `--no-sandbox`."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from captures.errors import TachographError


class NoSandbox(TachographError):
    def __init__(self, cause: str, remedy: str) -> None:
        risk = "add --no-sandbox, which lets the agent change your real files"
        super().__init__(f"nothing was run without a working sandbox: {cause}. {remedy}, or {risk}")


@dataclass(slots=True)
class Confinement:
    """All paths are absolute, with their links resolved."""

    # Where the command starts, as it sees it.
    folder: Path
    # For each path that can be written, what stands there. Without mounts, the two are the same.
    writable: dict[Path, Path] = field(default_factory=dict)
    # Real files that show inside a writable folder.
    read_only: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)


class Sandbox:
    name = "none"
    # Empty if it confines nothing.
    program = ""
    # How to get it working.
    remedy = ""
    # Whether it can put a copy at the path of the original.
    has_mounts = False

    def require(self) -> None:
        if not shutil.which(self.program):
            raise NoSandbox(f"`{self.program}` is not on PATH", self.remedy)

    def wrap(self, words: list[str], confinement: Confinement) -> list[str]:
        """Returns the command that runs `words` inside it."""
        return words

    def has_failed(self, status: int | None, output: str) -> bool:
        """Whether a command's failure is the sandbox's own, so that the command never ran."""
        return bool(self.program and status) and output.startswith(f"{self.program}: ")


def is_within(path: Path, *folders: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
