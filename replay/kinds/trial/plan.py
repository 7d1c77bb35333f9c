"""What a trial is to try, and what it stores of each try."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Annotated, TypedDict

from pydantic import Field, field_validator

from captures.output.serialise import IF_SET, NEVER
from captures.output.sharing import FileName, Hidden, Safe
from captures.sessions.records import CheckResult, ExpectedFile
from captures.snapshots.records import FileChange
from replay.runs import defaults
from replay.runs.case_engine import BenchPlan
from replay.runs.plan import Positive, Strict
from replay.runs.rows import Result
from replay.runs.state import RunState


class Task(Strict):
    """A stored one is for the reader alone. The engine runs only those that the user has given it."""

    id: Annotated[Safe, Field(min_length=1, max_length=200)]
    # These three are relative to where the trial started.
    folder: Hidden = "."
    copied: list[Hidden] = Field(default_factory=list)
    read_only: list[Hidden] = Field(default_factory=list)
    command: Annotated[list[Hidden], Field(min_length=1)]
    check: Hidden | None = None
    # Relative to the folder.
    expect_files: list[FileName] = Field(default_factory=list)
    timeout_s: Positive = defaults.TRY_TIMEOUT_S
    check_timeout_s: Positive = defaults.CHECK_TIMEOUT_S

    @field_validator("expect_files")
    @classmethod
    def _are_inside(cls, paths: list[str]) -> list[str]:
        for path in paths:
            if PurePath(path).is_absolute() or ".." in PurePath(path).parts:
                raise ValueError(f"{path} is outside the task's folder, where a try cannot write")
        return paths


class TrialPlan(BenchPlan):
    unit_name, unit_verb = "try", "make"
    repeats: Annotated[int, Field(ge=1, le=10_000)] = defaults.TRIES
    tasks: Annotated[list[Task], Field(min_length=1)]
    # The k of pass^k.
    in_a_row: Annotated[int, Field(ge=1)] = defaults.IN_A_ROW

    def name_sources(self) -> list[str]:
        return [task.id for task in self.tasks]

    @property
    def sources(self) -> list[Task]:
        """A task for each of `source_names`."""
        return self.tasks


@dataclass(slots=True)
class TaskStart:
    """What was found of a task before any try."""

    # Of the names, sizes and times of its files.
    digest: str
    # The state of its check on the untouched folder.
    check: Safe | None = None
    # The folder was not the same when the trial was resumed.
    has_changed: bool = False


@dataclass(kw_only=True)
class TrialState(RunState):
    plan: TrialPlan = field(metadata=NEVER)
    # For the recorder, which loads no kind of run.
    has_an_agent: bool = True
    starts: dict[str, TaskStart] = field(default_factory=dict)
    # Each that confined some of its tries.
    sandboxes: list[str] = field(default_factory=list)
    # Where it started, and a proof that this user gave its tasks. With them it is resumed without naming them again.
    started_in: str | None = field(default=None, metadata=IF_SET)
    signature: str | None = field(default=None, metadata=IF_SET)


@dataclass(frozen=True, slots=True)
class FirstCause:
    """The first that `explain` gives."""

    kind: Safe
    message: str
    fix: str


class TryFacts(TypedDict, total=False):
    # None if the agent sent nothing.
    session: Safe | None
    # None if it had to be ended.
    exit_status: int | None
    # The end of what it printed.
    output: str
    check: CheckResult | None
    # The check's own files that the agent changed. The check ran the user's.
    put_back: list[Hidden]
    expected_files: list[ExpectedFile]
    tool_errors: int
    cause: FirstCause | None
    # None without snapshots of its start and its end. Only the first of them are listed.
    files_changed: int | None
    changes: list[FileChange]


@dataclass(slots=True, kw_only=True)
class Try(Result):
    """Its `wall_s` is the agent's own time, without copying, snapshots and the check."""

    facts: TryFacts = field(default_factory=TryFacts)
