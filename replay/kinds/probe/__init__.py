"""Is this endpoint fit for Hermes? Each failure says what to change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from captures.jsonio import Json as Json
from captures.output import sections as ui
from captures.output import text
from captures.output.sharing import Hidden as Hidden
from captures.output.sharing import Safe
from captures.servers import UNKNOWN
from captures.store import Store
from replay.kinds import Kind
from replay.kinds.probe.checks import CHECKS, Probe, ProbeFacts, Subject
from replay.results.benchmark import OUTCOMES as OUTCOMES
from replay.results.benchmark import BenchBackend, BenchReceipt, case_link, outcome_cells
from replay.results.benchmark import flat as flat
from replay.results.sections import backends_section
from replay.results.sections import comparison_section as comparison_section
from replay.runs.case_engine import Attempt, BenchEngine, BenchPlan
from replay.runs.filler import MOST_TOKENS
from replay.runs.rows import Result
from replay.runs.state import RunState

_SLOW = "Raise the deadline that is named, or give the model more of the GPU."
# These mean the same in every probe.
_FIXES = {
    **dict.fromkeys(("connect_timeout", "first_token_timeout", "stall_timeout", "total_timeout"), _SLOW),
    "loop": "Check the chat template and its stop words, or choose a larger model; the output is repeating.",
    "truncated": "Read the server's log; it broke the reply off, as one does that runs out of memory.",
}
_REFUSED = "Read the server's message, and check the model's name and the key."
_STRICT = "Upgrade the server, which refuses stream_options; --no-include-usage probes the rest without it."


class ProbePlan(BenchPlan):
    unit_name = "probe"
    probes: Annotated[list[Probe], Field(min_length=1)]
    # Essential probes that the user left out.
    skipped: list[Safe] = Field(default_factory=list)
    # Of the recall probe, in tokens.
    depth: Annotated[int, Field(ge=1, le=MOST_TOKENS)] = 60_000
    concurrency: Literal[1] = 1

    def name_sources(self) -> list[str]:
        return [probe.id for probe in self.probes]


@dataclass(slots=True, kw_only=True)
class ProbeResult(Result):
    facts: ProbeFacts


@dataclass(kw_only=True)
class ProbeBackend(BenchBackend):
    fit: bool | None = None


@dataclass(init=False)
class ProbeReceipt(BenchReceipt):
    backend_type, result_type = ProbeBackend, ProbeResult
    plan: ProbePlan
    backends: Sequence[ProbeBackend]
    results: Sequence[ProbeResult]

    def __init__(self, store: Store, run: RunState) -> None:
        super().__init__(store, run)
        for one in self.backends:
            is_whole = len(self.results_of(one.name)) == self.plan.size and not self._undecided(one)
            is_failing = self._probes(one, passed=False, essential=True)
            one.fit = False if is_failing or one.status == "startup_failure" else is_whole or None

    @property
    def has_results(self) -> bool:
        """What a server says of its context decides that probe without a turn."""
        unasked = {backend.name for backend in self.backends if not backend.turns}
        return super().has_results or any(r.backend in unasked and r.passed is not None for r in self.results)

    def _probes(self, backend: ProbeBackend, passed: bool | None, essential: bool) -> list[str]:
        wanted = (backend.name, passed, essential)
        return list({r.source: None for r in self.results if (r.backend, r.passed, r.facts["essential"]) == wanted})

    def _undecided(self, backend: ProbeBackend) -> list[str]:
        return self._probes(backend, None, essential=True) + self.plan.skipped

    def sum_up(self) -> Iterator[str]:
        for one in (backend for backend in self.backends if self.results_of(backend.name)):
            if vital := ", ".join(self._probes(one, passed=False, essential=True)):
                yield f"{one.name} is not fit for Hermes: it fails {vital}."
            elif one.fit:
                lesser = ", ".join(self._probes(one, passed=False, essential=False))
                yield f"{one.name} is fit for Hermes{lesser and f', though it fails {lesser}'}."
            else:
                undecided = ", ".join(self._undecided(one)) or "the rest"
                yield f"{one.name} may be fit for Hermes; {undecided} stayed undecided."

    def qualifies(self, backend: BenchBackend) -> bool:
        return isinstance(backend, ProbeBackend) and bool(backend.fit)

    def choose(self, names: list[str]) -> str | None:
        """A probe does not say which of two fit backends is better."""
        return names[0] if len(names) == 1 else None

    def describe_plan(self) -> str:
        recall = f"recall over {self.plan.depth:,} tokens" if any(p.check == "recall" for p in self.plan.probes) else ""
        return text.listed([text.plural(len(self.plan.probes), "probe"), recall])

    def sections(self) -> list[ui.Section]:
        rows = [
            [r.backend, case_link(r, "" if r.facts["essential"] else f"{r.name}*"), *outcome_cells(r)]
            for r in self.results
        ]
        probes = ui.Table(["Backend", *ui.words("Probe", "Result"), "Detail"], rows, failures_first=True)
        fixes: dict[tuple[str, str], list[str]] = {}
        for result in self.results:
            if fix := result.facts["fix"]:
                fixes.setdefault((result.backend, fix), []).append(result.source)
        changes = [[backend, ", ".join(failed), fix] for (backend, fix), failed in fixes.items()]
        return [
            backends_section(self.backends),
            ui.table_section("probes", "Probes", probes, "* Hermes can do without it.", place=ui.Place.TOP),
            ui.table_section(
                "fixes", "What to change", ui.Table(["Backend", "For", "Change"], changes), place=ui.Place.TOP
            ),
        ]


class ProbeEngine(BenchEngine):
    plan: ProbePlan

    async def attempt(self, attempt: Attempt) -> None:
        probe, result = self.plan.probes[attempt.unit.source], attempt.result
        result.facts = facts = ProbeFacts(essential=probe.essential, fix=None)
        as_served = attempt.client
        limit = next(target.overrides.max_tokens for target in self.plan.backends if target.name == attempt.backend)
        if limit and probe.check != "agent_request":
            # The limit only lowers a probe's own: some ask for one token, beside a prompt that fills the context.
            probe = probe.model_copy(update={"max_tokens": min(limit, probe.max_tokens)})
        if limit:
            attempt.client = self.client_with(attempt.backend, max_tokens=None)
        if decision := await CHECKS[probe.check](Subject(attempt, probe, self.plan.depth, facts, as_served)):
            result.decide(*decision)
        if result.passed is False:
            server = self.server_of(attempt).name
            was_refused = any(turn.exchange.status in (401, 403, 404) for turn in attempt.turns)
            is_strict = any("stream_options" in (turn.row.error or "") for turn in attempt.turns)
            fix = _REFUSED if was_refused else _STRICT if is_strict else None
            facts["fix"] = fix or _fix(probe, result.mode or "", server)


def _fix(probe: Probe, mode: str, server: str) -> str:
    is_plain_error = mode == "backend_error" and not probe.tools and probe.check not in ("context", "concurrency")
    fix = probe.fixes.get(mode) or _FIXES.get(mode) or (_REFUSED if is_plain_error else probe.fixes.get("any", ""))
    if isinstance(fix, str):
        return fix
    return fix.get(server) or fix.get(UNKNOWN.name, "")


KIND = Kind("bench probe", ProbePlan, ProbeEngine, ProbeReceipt)
