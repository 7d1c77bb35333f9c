"""A sweep's grid of sizes, the rates of each batch of requests, and the figures of each cell."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product
from statistics import fmean, stdev
from typing import Annotated, Literal, NamedTuple, TypedDict

from pydantic import Field

from captures.output.sharing import Hidden, Safe
from captures.output.text import rate
from replay.results.statistics import Distribution, distribution
from replay.results.summary import timed
from replay.runs.case_engine import BenchPlan, TurnResult
from replay.runs.filler import MOST_TOKENS, Calibration
from replay.runs.rows import Result, Row

Sizes = Annotated[list[Annotated[int, Field(ge=1, le=MOST_TOKENS)]], Field(min_length=1)]
WINDOW_S = 1


class Cell(NamedTuple):
    depth: int
    prompt: int
    output: int
    concurrency: int

    def __str__(self) -> str:
        return f"depth {self.depth}, prompt {self.prompt}, output {self.output}, {self.concurrency} at once"


class SweepPlan(BenchPlan):
    unit_name = "run"
    depths: Annotated[list[Annotated[int, Field(ge=0, le=MOST_TOKENS)]], Field(min_length=1)]
    prompts: Sizes
    outputs: Sizes
    concurrencies: Annotated[list[Annotated[int, Field(ge=1, le=1024)]], Field(min_length=1)]
    cache: Literal["cold", "warm"] = "cold"
    # Cells never overlap.
    concurrency: Literal[1] = 1

    @cached_property
    def cells(self) -> list[Cell]:
        return [Cell(*sizes) for sizes in product(self.depths, self.prompts, self.outputs, self.concurrencies)]

    @property
    def is_cold(self) -> bool:
        return self.cache == "cold"

    def name_sources(self) -> list[str]:
        return list(map(str, self.cells))


class SweepFacts(TypedDict, total=False):
    calibration: Calibration
    # A batch in which a request failed has none of these.
    total_tok_s: float | None
    total_prefill_tok_s: float | None
    total_wall_tok_s: float | None
    peak_tok_s: float | None


def batch_rates(batch: list[TurnResult]) -> SweepFacts:
    """Of requests that ran at once. What one of them cannot support is None for all."""
    rates = SweepFacts(total_tok_s=None, total_prefill_tok_s=None, total_wall_tok_s=None, peak_tok_s=None)
    start, rows = min(turn.sent_at for turn in batch), [turn.row for turn in batch]
    if all(row.completion_tokens for row in rows):
        tokens = sum(row.completion_tokens or 0 for row in rows)
        rates["total_wall_tok_s"] = tokens / (max(turn.ended_at for turn in batch) - start)
    if all(row.prefill_tok_s for row in rows):
        read = sum((row.prefill_tok_s or 0) * ((row.ttft_s or 0) - (row.load_s or 0)) for row in rows)
        loaded = min(turn.sent_at + turn.row.load_s if turn.row.load_s else start for turn in batch)
        rates["total_prefill_tok_s"] = read / (max(turn.sent_at + (turn.row.ttft_s or 0) for turn in batch) - loaded)
    if all(row.decode_tok_s for row in rows):
        arrivals = sorted(arrival for turn in batch for arrival in _arrivals(turn))
        span_s = arrivals[-1][0] - arrivals[0][0]
        rates["total_tok_s"] = sum(tokens for _, tokens in arrivals) / span_s
        rates["peak_tok_s"] = _at_least_the_mean(_peak(arrivals), rates, rows) if span_s >= WINDOW_S else None
    return rates


def _arrivals(turn: TurnResult) -> list[tuple[float, float]]:
    """When tokens came, and how many. The first read starts the clock, so it brings none, as in the decode rate."""
    times = [turn.sent_at + delta.at_ns / 1e9 for delta in turn.reply.deltas]
    later = [at for at in times if at != times[0]]
    each = (turn.row.decode_tok_s or 0) * (times[-1] - times[0]) / len(later)
    return [(times[0], 0), *((at, each) for at in later)]


def _at_least_the_mean(peak: float | None, rates: SweepFacts, rows: list[Row]) -> float | None:
    """A pause can fall into every window, and a batch may be shorter than one."""
    total = rates["total_tok_s"]
    return total and max(peak or 0, total, fmean(row.decode_tok_s or 0 for row in rows))


def _peak(arrivals: list[tuple[float, float]]) -> float:
    """Over the shortest span of at least a window that ends at each arrival. A fixed one would round tokens up."""
    times, totals = [at for at, _ in arrivals], list(accumulate(tokens for _, tokens in arrivals))
    starts = ((end, bisect_right(times, at - WINDOW_S) - 1) for end, at in enumerate(times))
    return max((totals[end] - totals[start]) / (times[end] - times[start]) for end, start in starts if start >= 0)


@dataclass(slots=True, kw_only=True)
class SweepResult(Result):
    facts: SweepFacts


@dataclass(frozen=True, slots=True)
class Spread:
    mean: float | None
    sd: float | None
    n: int

    def text(self, is_estimate: bool = False) -> str:
        return rate(self.mean, is_estimate) + ("" if self.sd is None else f" ± {self.sd:,.1f}")


@dataclass(init=False)
class CellFigures:
    backend: Safe
    depth: int
    prompt: int
    output: int
    concurrency: int
    runs: int
    failed: int
    first_failure: Hidden | None
    prompt_tokens: float | None
    completion_tokens: float | None
    cached_tokens: float | None
    prefill_tok_s: Spread
    decode_tok_s: Spread
    after_ttft_tok_s: Spread
    wall_tok_s: Spread
    total_tok_s: Spread
    peak_tok_s: Spread
    total_prefill_tok_s: Spread
    total_wall_tok_s: Spread
    ttft_s: Distribution | None
    notes: list[Safe]

    def __init__(self, cell: Cell, runs: list[SweepResult]) -> None:
        """A run in which a request failed had another load than the cell names, so it gives no rate."""
        good, failed = [run for run in runs if run.passed], [run for run in runs if not run.passed]
        every = [row for run in good for row in run.requests]
        # Requests that ran at once bear on each other's times, so a run is left out whole.
        good = [run for run in good if not run.is_suspect]
        cold = [run for run in good if not any(row.is_cache_hit for row in run.requests)]
        rows, cold_rows = ([row for run in some for row in run.requests] for some in (good, cold))
        self.depth, self.prompt, self.output, self.concurrency = cell
        self.backend, self.runs, self.failed = runs[0].backend, len(runs), len(failed)
        self.first_failure = f"{failed[0].mode}: {failed[0].detail}" if failed else None
        self.prompt_tokens = _spread(row.prompt_tokens for row in every).mean
        self.completion_tokens = _spread(row.completion_tokens for row in every).mean
        self.cached_tokens = _spread(row.cached_tokens for row in every).mean
        self.prefill_tok_s = _spread(row.prefill_tok_s for row in cold_rows)
        self.decode_tok_s = _spread(row.decode_tok_s for row in rows)
        self.after_ttft_tok_s = _spread(row.after_ttft_tok_s for row in rows)
        self.wall_tok_s = _spread(row.wall_tok_s for row in cold_rows)
        self.total_tok_s = _spread(run.facts["total_tok_s"] for run in good)
        # The short runs are the fast ones, so once any run has a peak they count too.
        peaked = good if any(run.facts["peak_tok_s"] for run in good) else []
        self.peak_tok_s = _spread(_at_least_the_mean(r.facts["peak_tok_s"], r.facts, r.requests) for r in peaked)
        self.total_prefill_tok_s = _spread(run.facts["total_prefill_tok_s"] for run in cold)
        self.total_wall_tok_s = _spread(run.facts["total_wall_tok_s"] for run in cold)
        # A wait that ran out stays in, as a lower bound.
        waits = [timed(row, "ttft_s") for run in failed for row in run.requests if row.ran_out_of_time]
        self.ttft_s = distribution([*waits, *(row.ttft_s for row in cold_rows)])
        is_calibrated = all(run.facts["calibration"].is_measured for run in runs)
        notes = {
            "short_output": (self.completion_tokens or cell.output) < 0.9 * cell.output,
            "long_prompt": is_calibrated and (self.prompt_tokens or 0) > 1.1 * (cell.depth + cell.prompt),
            "uncalibrated": not is_calibrated,
            "miscounted": any(run.facts["calibration"].is_miscounted for run in runs),
            "estimated_decode": any(row.decode_is_estimate for row in rows),
            "estimated_prefill": any(row.prefill_is_estimate for row in rows),
            "suspect_timing": any(run.is_suspect for run in runs),
            "cache_hit": any(row.is_cache_hit for row in every),
        }
        self.notes = [name for name, applies in notes.items() if applies]

    @property
    def sizes(self) -> Cell:
        return Cell(self.depth, self.prompt, self.output, self.concurrency)


def _spread(values: Iterable[float | None]) -> Spread:
    known = [value for value in values if value is not None]
    return Spread(fmean(known) if known else None, stdev(known) if len(known) > 1 else None, len(known))
