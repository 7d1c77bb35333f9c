"""A fork's results: a trial's, with the passes from each turn and what they show."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar

from captures.output import sections as ui
from captures.output import text
from captures.output.sharing import Hidden, ModelName, Safe
from captures.sessions.records import CheckState
from captures.store import Store
from replay.kinds.fork.loss import Loss, find_loss
from replay.kinds.fork.plan import NOT_FORKED, ForkPlan, ForkState
from replay.kinds.trial.receipt import Estimate, TaskFacts, TrialReceipt
from replay.results.gates import GateResult
from replay.results.sections import PERCENT_TICKS
from replay.results.statistics import Share, share_true, wilson_interval

_NOT_RESTORED = (
    "Not restored: a shell's `cd` and `export`, background processes, subagents at work, and files outside the folder, "
    "such as the agent's memory, which is today's."
)
_MOST_NAMED = 8


@dataclass(frozen=True, slots=True)
class FromTurn:
    """One backend's tries from one turn."""

    name: Safe
    passed: int
    # The undecided too.
    tries: int
    pass_rate: Estimate | None


@dataclass(frozen=True, slots=True)
class TurnResults:
    turn: int
    backends: list[FromTurn]
    # Paths that its snapshot left out, and that have changed or gone since.
    not_restored: list[Hidden]


@dataclass(init=False)
class ForkReceipt(TrialReceipt):
    why_undecided: ClassVar = TrialReceipt.why_undecided | {NOT_FORKED: "the command did not take the recorded history"}
    plan: ForkPlan
    control: Safe | None
    # The model that answered there, if the recorded reply named another.
    control_is_now: ModelName | None
    turns: list[TurnResults]
    # By backend, where its tries show one.
    lost: dict[Safe, Loss]

    def __init__(self, store: Store, run: ForkState) -> None:
        super().__init__(store, run)
        self.control, names = self.plan.control, [backend.name for backend in self.backends]
        self.control_is_now = run.control_is_now
        self.turns = [
            TurnResults(turn.number, [self._from(turn.name, name) for name in names], run.lacking.get(turn.name, []))
            for turn in self.plan.turns
        ]
        self.lost = {name: loss for name in names if (loss := find_loss(self._by_turn(name)))}

    def _passes(self, source: str, backend: str) -> Share:
        return share_true(one.passed for one in self.tries_of(backend) if one.source == source)

    def _from(self, source: str, backend: str) -> FromTurn:
        passes, tries = self._passes(source, backend), sum(one.source == source for one in self.tries_of(backend))
        rate = None if passes.rate is None else Estimate(passes.rate, *wilson_interval(passes.rate, passes.of))
        return FromTurn(backend, passes.count, tries, rate)

    def _by_turn(self, backend: str) -> dict[int, Share]:
        """The turns with a decided try."""
        return {turn.number: passes for turn in self.plan.turns if (passes := self._passes(turn.name, backend)).of}

    def apply_gates(self) -> list[GateResult]:
        """The control is there to be compared with, and is expected to fail."""
        return [gate for gate in super().apply_gates() if gate.backend != self.control or len(self.backends) == 1]

    def recommendation(self, name: str) -> str:
        said, model = super().recommendation(name), next(one.model for one in self.backends if one.name == name)
        if name == self.control:
            return said.replace(f"Use {name}", "Keep the recorded backend", 1)
        # The control may be another model of the same backend.
        return said.replace(f"Use {name}", f"Use {model} on {name}", 1) if model not in (None, name) else said

    def sum_up(self) -> Iterator[str]:
        yield from super().sum_up()
        for backend in self.judged if len(self.turns) > 1 else ():
            yield self._where_lost(backend.name)
        yield self._about_the_control()
        yield _NOT_RESTORED
        for turn in self.turns:
            if paths := turn.not_restored:
                named = text.listed([*paths[:_MOST_NAMED], paths[_MOST_NAMED:] and f"{len(paths) - _MOST_NAMED} more"])
                lack = "its tries lack what could not be read, or has been written or removed there since"
                yield f"The snapshot of turn {turn.turn} left out {named}, and {lack}."

    def is_too_wide(self, rate: Estimate | None) -> bool:
        """The rate over several turns answers no question."""
        return len(self.turns) == 1 and super().is_too_wide(rate)

    def about_task(self, task: TaskFacts) -> Iterator[str]:
        if task.check_before == CheckState.PASSED:
            yield f"The check passes at {task.id} already, so a pass from there shows only that no harm was done."
        elif not task.is_telling and task is self.tasks[0]:
            yield "A pass only means that the command exited 0; define success with --check or --expect-file."

    def _where_lost(self, name: str) -> str:
        passes = self._by_turn(name)
        if loss := self.lost.get(name):
            first, last = loss.passes_from, loss.fails_from
            where = f"in turn {first}" if last == first + 1 else f"in turns {first} to {last - 1}"
            counts = [f"{passes[turn].count} of {passes[turn].of}" for turn in (first, last)]
            evidence = f"{counts[0]} passed from turn {first}, and {counts[1]} from turn {last}"
            return f"For {name}, the run was lost {where}: {evidence}."
        rates = [share.rate or 0 for share in passes.values()]
        if not any(rates) and min(passes) == 1:
            return f"No try on {name} passed, even from the first turn."
        if not any(rates):
            return f"No try on {name} passed: the run was lost before turn {min(passes)}, or the task is beyond it."
        if any(earlier > later for earlier, later in combinations(rates, 2)):
            return f"There are too few tries on {name} to tell where the run was lost; raise --repeats."
        return (
            f"On {name}, tries passed from turn {max(passes)} as often as from any before, so no loss shows until then."
        )

    def _about_the_control(self) -> str:
        control = next((one for one in self.judged if one.name == self.control), None)
        if control is None:
            why = self.plan.no_control or "none of its tries was decided"
            return f"There is no control, since {why}. A second try on the recorded backend might pass as well."
        if self.control_is_now:
            return f"{control.name} is no true control: its server now answers as {self.control_is_now}, another model."
        who, passed = f"The recorded backend ran as {control.name}", f"{control.passed.count} of {control.passed.of}"
        return f"{who}, and passed {passed}" + (": a second try alone can pass." if control.passed.count else ".")

    def describe_plan(self) -> str:
        each = "turn and backend" if len(self.turns) > 1 else "backend"
        start = f"session {self.plan.session} from {text.listed(self.plan.source_names)}"
        sandbox = " and ".join(self.sandboxes) or text.UNKNOWN
        return f"{start}; {text.plural(self.plan.repeats, 'try')} for each {each}, sandbox: {sandbox}"

    def sections(self) -> list[ui.Section]:
        return [self._turns_section() if section.id == "tasks" else section for section in super().sections()]

    def _turns_section(self) -> ui.Section:
        def cell(source: str, one: FromTurn) -> str:
            decided = self._passes(source, one.name).of
            return f"{one.passed} of {decided}, {one.pass_rate}" if decided else text.UNKNOWN

        shown = list(zip(self.plan.source_names, self.turns, strict=True)) if len(self.turns) > 1 else []
        rows = [[str(turn.turn), *(cell(source, one) for one in turn.backends)] for source, turn in shown]
        lanes = [
            ui.Lane(
                f"{one.name}, {source}", one.name, point=100 * rate.value, interval=(100 * rate.low, 100 * rate.high)
            )
            for source, turn in shown
            for one in turn.backends
            if (rate := one.pass_rate)
        ]
        chart = ui.Charts([ui.Lanes("", "percent of tries passed, with its 95% interval", lanes, PERCENT_TICKS)])
        table = ui.Table(ui.figures("From turn", *(backend.name for backend in self.backends)), rows)
        return ui.table_section("tasks", "Passes from each turn", table, charts=chart, place=ui.Place.TOP)
