"""The same five cases on each backend, with only the URL and the model changed.

A case's time runs from its first request to the end of its last, so it leaves out Hermes' own start. Rates are averaged
over the cases, and are None without usage. The fastest backend that passes every case is recommended.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import Field

from captures.jsonio import Json as Json
from captures.output import sections as ui
from captures.output import text
from captures.output.sharing import Hidden, Safe
from captures.store import Store
from replay.cases.model import Expect, MockTools
from replay.kinds import Kind
from replay.kinds.contract.hermes import drive_hermes
from replay.results.benchmark import OUTCOMES, BenchBackend, BenchReceipt, case_link, outcome_cells
from replay.results.benchmark import flat as flat
from replay.results.sections import backends_section as backends_section
from replay.results.sections import comparison_section
from replay.runs.case_engine import Attempt, BenchEngine, BenchPlan, Fault, TurnResult, fault_of, user
from replay.runs.plan import Positive, Strict
from replay.runs.rows import Result
from replay.runs.state import RunState


class Closing(Strict):
    prompt: str
    expect: Expect
    timeout_s: Positive


class ContractCase(Strict):
    id: Safe
    prompt: str
    tools: MockTools
    expect: Expect
    tool_policy: Literal["required-then-auto"] | None = "required-then-auto"
    steps: Annotated[int, Field(ge=1)] = 1
    must_stream: bool = False
    closing: Closing | None = None


class Agent(Strict):
    name: Literal["built-in", "hermes"] = "built-in"
    version: Safe | None = None


class ContractPlan(BenchPlan):
    cases: Annotated[list[ContractCase], Field(min_length=1)]
    agent: Agent = Agent()

    def name_sources(self) -> list[str]:
        return [case.id for case in self.cases]


@dataclass(kw_only=True)
class ContractBackend(BenchBackend):
    row_status: Safe = ""
    failure_detail: Hidden | None = None
    overall_pass: bool = False
    # A case passes when each of its repeats does.
    passing_case_count: int = 0
    failing_cases: list[Safe] = field(default_factory=list)
    mean_case_wallclock_s: float | None = None
    mean_completion_tok_s: float | None = None


@dataclass(init=False)
class ContractReceipt(BenchReceipt):
    backend_type = ContractBackend
    plan: ContractPlan
    backends: Sequence[ContractBackend]
    agent: Agent

    def __init__(self, store: Store, run: RunState) -> None:
        super().__init__(store, run)
        self.agent = self.plan.agent
        for one in self.backends:
            results = self.results_of(one.name)
            failures, is_whole = [result for result in results if not result.passed], len(results) == self.plan.size
            timed = [result for result in results if not result.is_suspect]
            walls = [result.wall_s for result in timed if result.wall_s]
            rates = [rate for result in timed if (rate := _completion_rate(result))]
            one.row_status = one.status if is_whole or one.status != "ok" else "incomplete"
            one.failure_detail = one.reason or next((f"{r.source}: {r.mode}: {r.detail}" for r in failures), None)
            one.overall_pass = is_whole and not failures
            one.failing_cases = list(dict.fromkeys(result.source for result in failures))
            one.passing_case_count = len({result.source for result in results}) - len(one.failing_cases)
            one.mean_case_wallclock_s = fmean(walls) if walls else None
            one.mean_completion_tok_s = fmean(rates) if rates else None

    def sum_up(self) -> Iterator[str]:
        passing = [backend.name for backend in self.backends if backend.overall_pass]
        yield f"{', '.join(passing) or 'No backend'} {'pass' if len(passing) > 1 else 'passes'} the contract."
        for one in self.backends:
            if failed := ", ".join(one.failing_cases):
                yield f"{one.name} passes {one.passing_case_count} of {len(self.plan.cases)}; it fails {failed}."

    def describe_plan(self) -> str:
        driver = f"Hermes {self.agent.version}" if self.agent.name == "hermes" else "the built-in tool loop"
        cases, repeats = text.plural(len(self.plan.cases), "case"), text.plural(self.plan.repeats, "repeat")
        return f"{cases} driven by {driver}, {repeats}, temperature 0, seed 0, tool_choice required then auto"

    def sections(self) -> list[ui.Section]:
        columns: list[ui.Heading] = ["Name", *ui.words("Status"), "Model", *ui.words("Result")]
        columns += [*ui.figures("Cases", "Ready", "Mean per case", "tok/s"), "Notes"]
        note = "tok/s is completion tokens over a case's whole time, not the decode rate."
        rows = [[r.backend, case_link(r), _took(r), *outcome_cells(r)] for r in self.results]
        cases = ui.Table(
            ["Backend", *ui.words("Case"), *ui.figures("Took"), *ui.words("Result"), "Detail"],
            rows,
            failures_first=True,
        )
        legend = "? suspect timing" if any(result.is_suspect for result in self.results) else ""
        return [
            ui.table_section("backends", "Backends", ui.Table(columns, list(map(self._row, self.backends))), note),
            ui.table_section("cases", "Cases", cases, legend),
            comparison_section(self.comparisons, self.plan.margin_percent),
        ]

    def _row(self, one: ContractBackend) -> list[ui.Line]:
        is_open = one.row_status in ("pending", "incomplete") and not one.failing_cases
        outcome = ui.status(OUTCOMES[None if is_open else one.overall_pass])
        passed = f"{one.passing_case_count} of {len(self.plan.cases)}"
        speeds = (*map(text.seconds, (one.ready_s, one.mean_case_wallclock_s)), text.rate(one.mean_completion_tok_s))
        return [one.name, ui.status(one.row_status), one.model or "", outcome, passed, *speeds, one.reason or ""]


def _took(result: Result) -> str:
    return text.seconds(result.wall_s) + ("?" if result.is_suspect else "")


def _completion_rate(result: Result) -> float | None:
    counts: list[Any] = [row.completion_tokens for row in result.requests]
    return sum(counts) / result.wall_s if result.wall_s and None not in counts else None


class ContractEngine(BenchEngine):
    plan: ContractPlan
    # The program, if Hermes drives the cases. Only the user can give it.
    hermes: Path | None = None

    async def attempt(self, attempt: Attempt) -> None:
        case = self.plan.cases[attempt.unit.source]
        attempt.client = self.client_with(attempt.backend, tool_policy=case.tool_policy)
        if self.hermes:
            turns, problem = await drive_hermes(self.hermes, attempt, case.prompt, case.tools, case.steps)
        else:
            turns, problem = await attempt.converse([user(case.prompt)], case.tools, case.steps), None
        fault = ("agent_failure", problem) if problem else _fault(case, turns)
        if fault is None and case.closing:
            attempt.client = self.client_with(attempt.backend, case.closing.timeout_s)
            fault = fault_of(case.closing.expect, [await attempt.ask([user(case.closing.prompt)])])
            fault = fault and (fault[0], f"the closing request: {fault[1]}")
        attempt.result.decide(*fault or ())


def _fault(case: ContractCase, turns: list[TurnResult]) -> Fault | None:
    if fault := fault_of(case.expect, turns):
        return fault
    if case.must_stream and not all(turn.reply.streamed for turn in turns):
        return "not_streamed", "a request for a stream was answered with one JSON body"
    return None


def _to_resume(plan: Json) -> list[str]:
    return ["--hermes", "PATH"] if Agent.model_validate(plan.get("agent") or {}).name == "hermes" else []


KIND = Kind("bench contract", ContractPlan, ContractEngine, ContractReceipt, to_resume=_to_resume)
