"""A trial's results. The tasks are fixed, so the try is the unit, and a verdict speaks of these tasks alone."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean, median
from typing import ClassVar

from captures.jsonio import Json
from captures.output import text
from captures.output.sections import Check, Section
from captures.output.serialise import fields_of
from captures.output.sharing import Safe
from captures.sessions.records import CheckState
from captures.store import Store
from proxy.launcher.check_files import Use, paths_in
from replay.kinds.trial.plan import TrialPlan, TrialState, Try
from replay.kinds.trial.verdict import CHECK_NOT_STARTED, UNDECIDED
from replay.ranking.scores import Scores
from replay.results.benchmark import BenchBackend, BenchReceipt
from replay.results.choice import Lead, Speeds, choose
from replay.results.comparison import Comparison, compare
from replay.results.statistics import Share, share_true, wilson_interval
from replay.runs.rows import Row
from replay.sandbox.base import Sandbox

# With one backend, a wider interval means too few tries.
_WIDEST_INTERVAL = 0.3
_LEVEL_WITHIN = 0.1
_READ_ONLY = "Read-only file system"


class Passes(Share):
    """Of the tries that were decided."""

    def to_json(self) -> int:
        return self.count


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return text.percent_within(self.value, self.low, self.high)


@dataclass(kw_only=True)
class TrialBackend(BenchBackend):
    # The undecided too.
    tries: int = 0
    pass_rate: Estimate | None = None
    # The chance that `in_a_row` tries of a task all pass. None if a task has fewer tries than that.
    pass_k: Estimate | None = None
    median_try_s: float | None = None
    suspect_tries: int = 0
    # Means of a try. None if the backend left a reply uncounted.
    try_prompt_tokens: float | None = None
    try_completion_tokens: float | None = None
    tool_errors: int = 0


@dataclass(frozen=True, slots=True)
class TaskFacts:
    id: Safe
    # The state of its check before the agent did anything.
    check_before: Safe | None
    has_changed: bool
    # Whether an agent that does nothing fails it.
    is_telling: bool


@dataclass(init=False)
class TrialReceipt(BenchReceipt):
    backend_type, result_type = TrialBackend, Try
    why_undecided: ClassVar = UNDECIDED
    plan: TrialPlan
    backends: Sequence[TrialBackend]
    results: Sequence[Try]
    sandboxes: list[Safe]
    in_a_row: int
    tasks: list[TaskFacts]
    # Of the whole time of the tries that passed on both sides.
    try_comparisons: list[Comparison]

    def __init__(self, store: Store, run: TrialState) -> None:
        super().__init__(store, run)
        self.sandboxes, self.in_a_row = run.sandboxes, min(self.plan.in_a_row, self.plan.repeats)
        self.tasks = [
            TaskFacts(
                task.id,
                start.check,
                start.has_changed,
                bool(task.expect_files) or start.check not in (None, CheckState.PASSED),
            )
            for task in self.plan.sources
            if (start := run.starts.get(task.id))
        ]
        # A check that starts after some tries was left out, or broken, by the others.
        started = {
            one.source
            for one in self.results
            if (check := one.facts.get("check")) and check.state != CheckState.NOT_STARTED
        }
        started |= {task.id for task in self.tasks if task.check_before != CheckState.NOT_STARTED}
        for result in self.results:
            if result.mode == CHECK_NOT_STARTED and result.source in started:
                result.decide("check_failed", result.detail)
        for backend in self.backends:
            self._add_figures(backend, self.tries_of(backend.name))
        times = {
            one.name: [*map(_as_row, filter(lambda r: r.passed, self.tries_of(one.name)))] for one in self.backends
        }
        margin = self.plan.margin_percent
        self.try_comparisons = [
            compare("duration_s", times[a], times[b], margin)
            for a, b in combinations(times, 2)
            if times[a] and times[b]
        ]

    def tries_of(self, backend: str) -> list[Try]:
        return [result for result in self.results if result.backend == backend]

    def _add_figures(self, backend: TrialBackend, tries: list[Try]) -> None:
        decided = [one for one in tries if one.passed is not None]
        passes = share_true(one.passed for one in tries)
        if passes.rate is not None:
            backend.pass_rate = Estimate(passes.rate, *wilson_interval(passes.rate, passes.of))
            backend.pass_k = all_pass(decided, self.in_a_row, backend.pass_rate)
            backend.median_try_s = median(one.wall_s or 0 for one in decided)
            backend.suspect_tries = sum(one.is_suspect for one in decided)
            backend.try_prompt_tokens = _tokens([row.prompt_tokens for row in _answered(decided)], len(decided))
            backend.try_completion_tokens = _tokens([row.completion_tokens for row in _answered(decided)], len(decided))
        backend.passed, backend.tries = Passes(**fields_of(passes, Share)), len(tries)
        backend.undecided, backend.tool_errors = (
            len(tries) - len(decided),
            sum(one.facts.get("tool_errors", 0) for one in tries),
        )

    @property
    def judged(self) -> list[TrialBackend]:
        """The backends with a decided try, the best first."""
        return sorted((one for one in self.backends if one.passed.of), key=lambda one: -(one.passed.rate or 0))

    @property
    def has_results(self) -> bool:
        return bool(self.judged)

    def lead(self, a: str, b: str) -> Lead:
        return self._scores(a).lead_over(self._scores(b))

    def _scores(self, backend: str) -> Scores:
        """Each try is a case of its own."""
        return Scores([replace(one, category=str(one.repeat)) for one in self.tries_of(backend)])

    def _are_level(self, a: str, b: str) -> bool:
        change = self._scores(a).minus(self._scores(b))
        return change is not None and max(-change.low, change.high) <= _LEVEL_WITHIN

    def qualifies(self, backend: BenchBackend) -> bool:
        return backend.passed.of > 0

    def choose(self, names: list[str]) -> str | None:
        # The fastest would be the one that does least.
        is_telling = all(task.is_telling for task in self.tasks)
        speeds = Speeds(self.plan.margin_percent).add_comparisons(self.try_comparisons if is_telling else [])
        winner = choose(names, self.lead, speeds).winner if len(self.judged) > 1 else None
        return next((one.name for one in self.backends if one.name == winner and one.passed.count), None)

    def recommendation(self, name: str) -> str:
        rivals = [one.name for one in self.judged if one.name != name and one.name not in self.failed_gates]
        if not rivals:
            return f"Use {name}: it alone passed the gates."
        by_passes = all(self.lead(name, rival) >= Lead.LIKELY for rival in rivals)
        reason = "passes more often" if by_passes else "is faster, and is not seen to pass less often"
        return f"Use {name}: it {reason}."

    def sum_up(self) -> Iterator[str]:
        if not (judged := self.judged):
            yield "No try was decided, so nothing is known of any model."
            return
        yield f"Tries passed: {', '.join(f'{one.name} {one.passed.count} of {one.passed.of}' for one in judged)}."
        best, *others = judged
        if not best.passed.count:
            yield "No try passed."
        elif close := [one.name for one in others if self.lead(best.name, one.name) < Lead.LIKELY]:
            who = " or ".join(close)
            if all(self._are_level(best.name, name) for name in close):
                yield f"{best.name} passes as often as {who}, to within {_LEVEL_WITHIN * 100:g} percentage points."
            else:
                yield f"There are too few tries to tell if {best.name} passes more often than {who}; raise --repeats."
        elif not others and self.is_too_wide(best.pass_rate):
            yield f"There are too few tries to tell how often it passes: {best.pass_rate}; raise --repeats."
        yield from self._about_the_tasks()

    def is_too_wide(self, rate: Estimate | None) -> bool:
        return rate is not None and rate.high - rate.low > _WIDEST_INTERVAL

    def untimed(self) -> Iterator[str]:
        if suspect := [f"{one.suspect_tries} on {one.name}" for one in self.backends if one.suspect_tries]:
            why = text.why_suspect(reason for row in self.rows for reason in row.suspect)
            yield f"Tries with suspect timing decide nothing by their speed{why}: {', '.join(suspect)}."

    def about_task(self, task: TaskFacts) -> Iterator[str]:
        of = f" of {task.id}" if len(self.tasks) > 1 else ""
        if task.check_before == CheckState.PASSED:
            yield f"The check{of} passes before the agent does anything, so it does not show that work was done."
        elif not task.is_telling:
            yield f"A pass{of} only means that the command exited 0; define success with --check or --expect-file."
        if task.has_changed:
            yield f"The folder{of} had changed when the trial was resumed, so its tries did not all start alike."

    def _about_the_tasks(self) -> Iterator[str]:
        for task in self.tasks:
            yield from self.about_task(task)
        if Sandbox.name in self.sandboxes:
            yield "Tries ran without a sandbox."

    def caveats(self, backend: BenchBackend) -> Iterator[str]:
        tries = self.tries_of(backend.name)
        for mode, count in Counter(one.mode for one in tries if one.passed is None).items():
            share = f"{count} of {text.plural(len(tries), 'try')} on {backend.name}"
            yield f"No verdict on the model comes from {share}: {self.why_undecided.get(mode, mode)}."
        if changed := [paths for one in tries if (paths := one.facts.get("put_back"))]:
            who = f"{text.plural(len(changed), 'try')} on {backend.name}"
            remedy = "If that was the task, name the file with --expect-file"
            yield f"{who} changed the check's own files, so the check ran with yours. {remedy}."
        if edited := sum(self._changed_a_script(one) for one in tries if one.passed):
            who = f"{text.plural(edited, 'try')} that passed on {backend.name}"
            yield f"{who} changed a script that the check runs. Unless that was the task, protect it with --read-only."
        if any(_READ_ONLY in one.facts.get("output", "") for one in tries if not one.passed):
            yield f"The agent met a read-only file on {backend.name}. --copy PATH gives each try its own copy of one."

    def _changed_a_script(self, one: Try) -> bool:
        """One that was taken for the agent's work, although it is no expected file."""
        checks = (task.check or "" for task in self.plan.sources if task.id == one.source)
        scripts = {path for check in checks for path, use in paths_in(check) if use is not Use.DATA}
        scripts -= {*one.facts.get("put_back", []), *(file.path for file in one.facts.get("expected_files", []))}
        return any(change.path in scripts and change.change != "added" for change in one.facts.get("changes", []))

    def describe_plan(self) -> str:
        tasks, tries = text.plural(len(self.plan.tasks), "task"), text.plural(self.plan.repeats, "try")
        planned = f"{tasks}, {tries} of each" if len(self.plan.tasks) > 1 else tries
        return f"{planned} on each backend, sandbox: {' and '.join(self.sandboxes) or text.UNKNOWN}"

    def sections(self) -> list[Section]:
        from replay.kinds.trial.sections import sections_of

        return sections_of(self)

    def records(self) -> list[Json]:
        """A cell holds no list, and no program's output."""
        left_out = ("changes", "put_back", "expected_files", "output", "check_output")
        return [{name: value for name, value in one.items() if name not in left_out} for one in super().records()]

    def checks(self) -> Iterator[Check]:
        yield from super().checks()
        for one in self.results:
            if one.passed is None:
                yield Check(one.backend, one.name, f"undecided, {one.mode}: {one.detail}")


def all_pass(tries: Sequence[Try], k: int, rate: Estimate) -> Estimate | None:
    """pass^k: of all sets of k tries of a task, the share in which each passed. It is the mean over the tasks."""
    made, passed = Counter(one.source for one in tries), Counter(one.source for one in tries if one.passed)
    if min(made.values()) < k:
        return None
    chance = fmean(math.comb(passed[task], k) / math.comb(count, k) for task, count in made.items())
    # If some tasks always pass and the others never, it is as high as the pass rate.
    high = rate.high ** (k if len(made) == 1 else 1)
    return Estimate(chance, min(chance, rate.low**k), max(chance, high))


def _answered(tries: Sequence[Try]) -> Iterator[Row]:
    return (row for one in tries for row in one.requests if not row.has_failed)


def _tokens(counts: list[int | None], tries: int) -> float | None:
    return sum(count or 0 for count in counts) / tries if counts and None not in counts else None


def _as_row(result: Try) -> Row:
    """The whole try as one turn, for the paired comparison."""
    return Row(
        backend=result.backend,
        source=result.source,
        repeat=result.repeat,
        turn=1,
        exchange="",
        session="",
        outcome="ok",
        duration_s=result.wall_s,
        is_suspect=result.is_suspect,
    )
