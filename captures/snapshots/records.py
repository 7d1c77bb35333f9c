"""What is kept about a snapshot, beside the contents of its files."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from captures.errors import TachographError
from captures.output.sharing import Hidden

# In place of an exchange's id: before the agent starts, and after it has ended.
START, END = "start", "end"


class SnapshotError(TachographError):
    pass


class Reason(StrEnum):
    """Why a path is not in a snapshot."""

    IGNORED = "ignored"
    LARGE = "very large"
    UNREADABLE = "unreadable"
    SPECIAL = "not a regular file"
    STORE = "the store"
    SETTINGS = "hidden in the home folder"
    # Those that a repository had before the first snapshot. Git only adds to them, so a fork can take today's.
    GIT_OBJECTS = "git's objects"


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A line of a session's log. It has a commit or a problem."""

    # The exchange whose request it came before, or START or END.
    before: str
    at: float
    # Where the agent saw the files.
    folder: str
    commit: str | None = None
    problem: str | None = None


@dataclass(slots=True)
class Notes:
    """What a git tree cannot hold. Paths are relative to the folder."""

    # For each of git's modes, the permissions that most have. Then the paths with others.
    usual: dict[str, int] = field(default_factory=dict)
    permissions: dict[str, int] = field(default_factory=dict)
    # Those with no kept file directly in them.
    folders: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class FileChange:
    path: Hidden
    change: Literal["added", "changed", "removed"]
    # None for a file that is not text.
    lines_added: int | None
    lines_removed: int | None


@dataclass(frozen=True, slots=True)
class LeftOut:
    path: Hidden
    reason: Reason
