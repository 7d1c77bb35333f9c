"""The plan of `bench tasks`, and its receipt: a ranking, with what the judges said."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from captures.jsonio import Json
from captures.output import sections as ui
from captures.output import text
from captures.output.serialise import IF_SET, fields_of
from captures.output.sharing import Keep, Safe
from captures.store import Store
from replay.cases.model import Case
from replay.cases.score import key_of
from replay.kinds.tasks.judges import CODE, JudgePair, TaskResult, pairs_of_judges, verdict_on_case
from replay.ranking.receipt import RankedPlan, RankedReceipt
from replay.results.benchmark import BenchBackend
from replay.results.sections import backends_section, comparison_section
from replay.results.statistics import Share, share, share_true
from replay.runs.plan import Target
from replay.runs.readiness import Readiness
from replay.runs.state import RunState

_OF_THE_SERVER = ("backend_error", "truncated", "context_truncated", "tools_ignored")
_VERDICTS = {True: "pass", False: "fail", None: "no verdict"}


class TasksPlan(RankedPlan):
    cases: Annotated[list[Case], Field(min_length=1)]
    judges: list[Target] = Field(default_factory=list)

    @model_validator(mode="after")
    def _judges_are_distinct(self) -> Self:
        names = [CODE, *(judge.name for judge in self.judges)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the name {twice[0]!r} is taken; give the judge another")
        return self

    def name_sources(self) -> list[str]:
        return [case.id for case in self.cases]

    @property
    def categories(self) -> list[str]:
        return [case.category for case in self.cases]

    @property
    def addresses(self) -> list[str]:
        return [*super().addresses, *(f"judge {judge.server_name}" for judge in self.judges)]


@dataclass(kw_only=True)
class TasksState(RunState):
    judge_readiness: dict[str, Readiness] = field(default_factory=dict, metadata=IF_SET)


@dataclass(kw_only=True)
class TasksBackend(BenchBackend):
    reasoning_share: float | None = None


@dataclass(kw_only=True)
class JudgeResults(Readiness):
    FIRST_FIELDS: ClassVar = ("name", "url")
    name: Safe
    url: Safe
    no_verdict: int
    pass_rates: dict[Safe, Share]


@dataclass(init=False)
class TasksReceipt(RankedReceipt):
    backend_type, result_type = TasksBackend, TaskResult
    plan: TasksPlan
    backends: Sequence[TasksBackend]
    results: Sequence[TaskResult]
    judges: list[JudgeResults]
    judge_agreement: list[JudgePair]
    # Any other word may be someone's name.
    labelled_by: Annotated[list[str], Keep(lambda names, *_: [name for name in names if name in ("human", "model")])]

    def __init__(self, store: Store, run: TasksState) -> None:
        super().__init__(store, run)
        self.judges = [self._judge(judge, run.judge_readiness.get(judge.name)) for judge in self.plan.judges]
        self.judge_agreement = list(pairs_of_judges([judge.name for judge in self.judges], self.results))
        self.labelled_by = sorted({case.labelled_by for case in self.plan.cases if case.labelled_by})
        for backend in self.backends:
            answers = [answer for r in self.results if r.backend == backend.name for answer in r.answers]
            hidden, shown = sum(one.reasoning_chars for one in answers), sum(len(one.text) for one in answers)
            backend.reasoning_share = share(hidden, hidden + shown).rate

    def _judge(self, judge: Target, readiness: Readiness | None) -> JudgeResults:
        asked = [result for result in self.results if any(judge.name in one.verdicts for one in result.answers)]
        verdicts = [(result.backend, verdict_on_case(result, judge.name)) for result in asked]
        return JudgeResults(
            **fields_of(readiness or Readiness("pending"), Readiness),
            name=judge.name,
            url=judge.url,
            no_verdict=sum(verdict is None for _, verdict in verdicts),
            pass_rates={b.name: share_true(v for name, v in verdicts if name == b.name) for b in self.backends},
        )

    def caveats(self, backend: BenchBackend) -> Iterator[str]:
        name, own = backend.name, self.results_of(backend.name)
        failed = [result for result in own if result.passed is False]
        if lost := sum(result.mode in _OF_THE_SERVER for result in failed):
            yield f"The server, not the model, is behind {lost} of {name}'s {len(failed)} failures."
        if backend.undecided:
            yield f"No score was given to {backend.undecided} of {name}'s {len(own)} results."

    def describe_plan(self) -> str:
        plan, categories = self.plan, len(set(map(key_of, self.plan.categories)))
        cases = f"{text.plural(len(plan.cases), 'case')} in {categories} categor{'y' if categories == 1 else 'ies'}"
        judges = plan.judges and text.plural(len(plan.judges), "judge")
        labels = self.labelled_by and f"{' and '.join(self.labelled_by)}-labelled"
        return text.listed([cases, text.plural(plan.repeats, "repeat"), f"{plan.concurrency} at once", judges, labels])

    def sections(self) -> list[ui.Section]:
        shares = [backend.reasoning_share for backend in self.backends if backend.turns]
        reasoning = [["reasoning, of all text", *map(text.percent, shares)]] if any(shares) else []
        against = [one for one in self.comparisons if self.ranking.baseline in (one.a, one.b)]
        note = "The models wrote different answers, which the time per turn includes."
        speeds = comparison_section(against, self.plan.margin_percent, note)
        return [
            *self.ranking_sections(),
            *self._judge_sections(),
            backends_section(self.backends),
            *self.summaries(*reasoning),
            self.unless_small(speeds, has_news=any(one.winner for one in against)),
            self.failed_cases(Judges=_verdicts) if self.judges else self.failed_cases(),
        ]

    def _judge_sections(self) -> Iterator[ui.Section]:
        rows: list[list[ui.Line]] = [
            [j.name, ui.status(j.status), j.reason or j.model or "", *map(str, [*j.pass_rates.values(), j.no_verdict])]
            for j in self.judges
        ]
        figures = ui.figures(*(backend.name for backend in self.backends), "No verdict")
        table = ui.Table(["Judge", *ui.words("Status"), "Model", *figures], rows)
        note = "What each judge passed, of the cases on which it gave a verdict."
        yield ui.table_section("judges", "Judges", table, note)
        rows = [[f"{p.a} and {p.b}", str(share(p.count, p.of)), text.decimal(p.kappa, 2)] for p in self.judge_agreement]
        table = ui.Table(["Between", *ui.figures("Same verdict", "Kappa")], rows)
        yield ui.table_section("agreement", "Agreement of the judges", table, "`code` needs no model.")

    def records(self) -> list[Json]:
        return [{name: value for name, value in record.items() if name != "answers"} for record in super().records()]


def _verdicts(result: TaskResult) -> str:
    return ", ".join(f"{name}: {_VERDICTS[v.passed]}" for one in result.answers for name, v in one.verdicts.items())
