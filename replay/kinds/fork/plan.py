"""Which turns a fork starts at, and what it could not restore of them."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from captures.output.sharing import Hidden, Safe
from replay.kinds.trial.plan import Task, TrialPlan, TrialState
from replay.runs.plan import Strict

NOT_FORKED = "not_forked"


class ForkTurn(Strict):
    # As `show` numbered it.
    number: Annotated[int, Field(ge=1)]
    exchange: Safe

    @property
    def name(self) -> str:
        return f"turn {self.number}"


class ForkPlan(TrialPlan):
    # The command and its check. Its folder is not used, since the snapshots say where they were taken.
    tasks: Annotated[list[Task], Field(min_length=1, max_length=1)]
    session: Safe
    turns: Annotated[list[ForkTurn], Field(min_length=1)]
    # The backend that repeats the recorded one, or else why there is none.
    control: Safe | None = None
    no_control: Safe | None = None

    def name_sources(self) -> list[str]:
        return [turn.name for turn in self.turns]

    @property
    def sources(self) -> list[Task]:
        return [self.tasks[0].model_copy(update={"id": name}) for name in self.source_names]


@dataclass(kw_only=True)
class ForkState(TrialState):
    # By the name of a turn, the paths of that time that its tries lacked.
    lacking: dict[str, list[Hidden]] = field(default_factory=dict)
    # The model that the control's replies name, if the recorded one named another.
    control_is_now: str | None = None
