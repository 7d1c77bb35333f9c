"""What the receipts of all benchmarks share: a result for each case, and what in them is not the model's doing."""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import ClassVar

from captures.jsonio import Json
from captures.output.addresses import exchange_address
from captures.output.sections import Check, Line, Span, status
from captures.output.text import listed
from captures.store import Store
from proxy.telemetry.host import is_on_sampled_machine
from replay.results.choice import Lead, choose
from replay.results.receipt import Advice, BackendResults, Receipt
from replay.results.statistics import Share, share, share_true
from replay.runs.rows import Result, load_results
from replay.runs.state import RunState

OUTCOMES = {True: "passed", False: "FAILED", None: "undecided"}


@dataclass(kw_only=True)
class BenchBackend(BackendResults):
    gpu_temperature_c: float | None = None
    passed: Share = field(default=share(0, 0))
    undecided: int = 0


@dataclass(init=False)
class BenchReceipt(Receipt):
    backend_type = BenchBackend
    result_type: ClassVar[type[Result]] = Result
    backends: Sequence[BenchBackend]
    results: Sequence[Result]

    def __init__(self, store: Store, run: RunState) -> None:
        self.results = load_results(store, run.id, self.result_type)
        super().__init__(store, run, [row for result in self.results for row in result.requests])
        for backend in self.backends:
            own = self.results_of(backend.name)
            spans = [(r.started_at, r.started_at + r.wall_s) for r in own if r.started_at and r.wall_s]
            backend.gpu_temperature_c = mean_temperature(store, backend.url, spans)
            backend.passed = share_true(result.passed for result in own)
            backend.undecided = len(own) - backend.passed.of

    def results_of(self, backend: str) -> list[Result]:
        return [result for result in self.results if result.backend == backend]

    def refused_all(self, backend: str) -> bool:
        own = self.results_of(backend)
        return bool(own) and all({row.outcome for row in result.requests} == {"backend_error"} for result in own)

    @property
    def done(self) -> int:
        return len(self.results)

    @abstractmethod
    def sum_up(self) -> Iterator[str]:
        """Yields the kind's own advice, the verdict first."""

    def caveats(self, backend: BenchBackend) -> Iterator[str]:
        """Yields what is not the doing of the model behind a backend that answered."""
        return iter(())

    def qualifies(self, backend: BenchBackend) -> bool:
        """Whether its own results allow it to be recommended."""
        return backend.passed.count == len(self.results_of(backend.name)) > 0

    def choose(self, names: list[str]) -> str | None:
        """Of the backends that qualify and passed the gates."""
        return choose(names, lambda *_: Lead.IDENTICAL, self.speeds).winner

    def recommendation(self, name: str) -> str:
        return f"Use {name}."

    def advise(self) -> Advice:
        is_finished, state = (
            self.status == "finished",
            "is still going" if self.status == "running" else "is not finished",
        )
        sentences = [] if is_finished else [f"The run {state}, so these results are partial."]
        sentences += self.sum_up()
        tried = [backend for backend in self.backends if self.results_of(backend.name)]
        barred = {one.name: why for one in tried if is_finished and (why := self.failed_gates.get(one.name))}
        names = [backend.name for backend in tried if self.qualifies(backend) and backend.name not in barred]
        # One backend alone was chosen over nothing.
        winner = self.choose(names) if is_finished and len(tried) > 1 else None
        headline = len(sentences) if winner else 0
        sentences += [self.recommendation(winner)] if winner else []
        sentences += [f"{name} {why}, so it is not recommended." for name, why in barred.items()]
        sentences += self.untimed()
        for backend in self.backends:
            sentences += [_refusal(backend)] if self.refused_all(backend.name) else self.caveats(backend)
        sentences += [f"{b.name} did not start: {b.reason}." for b in self.backends if b.status == "startup_failure"]
        return Advice(sentences, headline, winner)

    def records(self) -> list[Json]:
        return [flat(result.to_json()) for result in self.results]

    def checks(self) -> Iterator[Check]:
        yield from super().checks()
        for result in self.results:
            if result.passed is not None:
                yield Check(result.backend, result.name, None if result.passed else f"{result.mode}: {result.detail}")


def mean_temperature(store: Store, url: str | None, spans: list[tuple[float, float]]) -> float | None:
    """Of the hottest GPU. None for a backend on another host, whose GPU is not the one that was read."""
    if not (spans and url):
        return None
    whole = (min(start for start, _ in spans), max(end for _, end in spans))
    machine, *others = store.samples.machines_busy(*whole, {url}) or [store.db.machine]
    is_own = is_on_sampled_machine(url, was_sampled_here=machine == store.db.machine)
    samples = store.samples.between(*whole, machine) if is_own and not others else []
    times = [sample.at for sample in samples]
    within = {index for start, end in spans for index in range(bisect_left(times, start), bisect_right(times, end))}
    readings = [gpu.temperature_c or 0 for index in within if (gpu := samples[index].hottest)]
    return fmean(readings) if readings else None


def case_link(result: Result, name: str = "") -> Span:
    """To the turn that decided it: the first that failed, or else the last."""
    row = next((row for row in result.requests if row.has_failed), result.requests[-1] if result.requests else None)
    return Span(name or result.name, link=exchange_address(row.exchange) if row else "")


def outcome_cells(result: Result) -> list[Line]:
    return [status(OUTCOMES[result.passed]), listed([result.mode, result.detail], ": ")]


def flat(record: Json) -> Json:
    """Returns a column for each plain value, and for each one inside a mapping."""
    return {
        f"{name}_{inner}" if inner else name: item
        for name, value in record.items()
        if value is not None
        for inner, item in (value.items() if isinstance(value, dict) else [("", value)])
    }


def _refusal(backend: BenchBackend) -> str:
    if "stream_options" in (backend.first_failure or ""):
        fix = "try --no-include-usage"
    elif backend.model is None:
        fix = "it lists no model, so check the URL, or name one with --model"
    else:
        fix = "read its first error, and check the model's name"
    return f"{backend.name} answered every request with an error, so no model was tested; {fix}."
