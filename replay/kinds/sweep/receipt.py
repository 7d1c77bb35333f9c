"""A sweep's receipt: its cells as sentences, tables and curves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from captures.jsonio import Json
from captures.output import sections as ui
from captures.output import text
from captures.output.serialise import to_json
from captures.store import Store
from replay.kinds.sweep.cells import CellFigures, SweepPlan, SweepResult
from replay.results.benchmark import BenchReceipt, case_link, flat
from replay.results.sections import backends_section, comparison_section
from replay.runs.state import RunState

_NOTES = {
    "short_output": "the model stopped early",
    "long_prompt": "the template and the instruction alone are longer than this prompt",
    "uncalibrated": "no true token count, so the sizes are guessed",
    "miscounted": "its usage does not follow the prompt, so the rates are in doubt",
    "suspect_timing": "runs with suspect timing are left out",
    "cache_hit": "runs that hit the cache give no prefill rate or TTFT",
}
_SIZES = {"depth": "depth, tokens", "prompt": "prompt, tokens", "output": "output, tokens", "concurrency": "at once"}
_CURVES: list[tuple[str, str, Callable[[CellFigures], float | None]]] = [
    ("Prefill", "tok/s per request", lambda cell: cell.prefill_tok_s.mean),
    ("Decode", "tok/s per request", lambda cell: cell.decode_tok_s.mean),
    ("TTFT", "median seconds", lambda cell: cell.ttft_s.p50 if cell.ttft_s else None),
]


@dataclass(init=False)
class SweepReceipt(BenchReceipt):
    result_type = SweepResult
    plan: SweepPlan
    results: Sequence[SweepResult]
    cells: list[CellFigures]

    def __init__(self, store: Store, run: RunState) -> None:
        super().__init__(store, run)
        runs: dict[tuple[str, str], list[SweepResult]] = {}
        for result in self.results:
            runs.setdefault((result.backend, result.source), []).append(result)
        grid = product(self.backends, self.plan.cells)
        self.cells = [CellFigures(cell, own) for backend, cell in grid if (own := runs.get((backend.name, str(cell))))]
        short = {cell.backend for cell in self.cells if "short_output" in cell.notes}
        for one in self.comparisons:
            if one.metric == "duration_s" and short & {one.a, one.b}:
                one.verdict, one.reason = "inconclusive", "a model stopped early, and so had less to write"
                one.p_value = None

    def sum_up(self) -> Iterator[str]:
        for backend in self.backends:
            if cells := [cell for cell in self.cells if cell.backend == backend.name]:
                yield _headline(backend.name, cells)

    def describe_plan(self) -> str:
        plan = self.plan
        sizes = zip(_SIZES, (plan.depths, plan.prompts, plan.outputs, plan.concurrencies), strict=True)
        grid = " × ".join(f"{name} {', '.join(map(str, values))}" for name, values in sizes)
        return f"{grid}, {text.plural(plan.repeats, 'run')} per cell, cache {plan.cache}"

    def sections(self) -> list[ui.Section]:
        def table(headings: Sequence[ui.Heading], figures: Callable[[CellFigures], Sequence[ui.Line]]) -> ui.Table:
            rows: list[list[ui.Line]] = [
                [c.backend, *map(text.count, c.sizes), *own]
                for c in self.cells
                if any(map(ui.has_content, own := figures(c)))
            ]
            return ui.Table(["Backend", *ui.figures("Depth", "Prompt", "Output", "At once"), *headings], rows)

        rates = ui.figures("Prefill tok/s", "Decode tok/s", "Total tok/s", "Peak tok/s", "TTFT p50", "p95", "p99")
        counts = table(ui.figures("In", "Cached", "Out", "After TTFT", "Wall", "Total wall", "Total prefill"), _counts)
        note, curves = "Mean ± sd. Prefill and decode are of one request.", ui.Charts(list(_curves(self.cells)))
        return [
            backends_section(self.backends),
            ui.table_section("cells", "Cells", table(rates, _rates), note, charts=curves),
            ui.table_section("notes", "Notes", table(["Note"], self._remark), place=ui.Place.TOP),
            ui.table_section("counts", "Token counts and other rates", counts, "Rates are in tok/s.", is_detail=True),
            comparison_section(self.comparisons, self.plan.margin_percent),
        ]

    def _remark(self, cell: CellFigures) -> list[ui.Line]:
        notes = text.listed(map(_NOTES.get, cell.notes), "; ")
        if not cell.failed:
            return [notes]
        failed = next(r for r in self.results_of(cell.backend) if r.source == str(cell.sizes) and not r.passed)
        count = case_link(failed, f"{cell.failed} of {text.plural(cell.runs, 'run')} failed")
        return [[count, ": " + text.listed([cell.first_failure, notes], "; ")]]

    def records(self) -> list[Json]:
        return [flat(to_json(cell)) for cell in self.cells]


def _headline(backend: str, cells: list[CellFigures]) -> str:
    def extent(verb: str, means: list[float | None], estimate_note: str) -> str:
        if not (known := list(filter(None, means))):
            return ""
        ends = " to ".join(dict.fromkeys(map(text.rate, (min(known), max(known)))))
        return f"{verb} at {'about ' if any(estimate_note in cell.notes for cell in cells) else ''}{ends} tok/s"

    reads = extent("reads", [cell.prefill_tok_s.mean for cell in cells], "estimated_prefill")
    writes = extent("writes", [cell.decode_tok_s.mean for cell in cells], "estimated_decode")
    rates = text.listed([reads, writes], " and ")
    sentence = f"{backend} {rates} per request" if rates else f"{backend} gave no rate"
    if busy := [(c.total_tok_s.mean, c.concurrency) for c in cells if c.concurrency > 1 and c.total_tok_s.mean]:
        sentence += ", and {:,.1f} in all with {} at once".format(*max(busy))
    failing = sum(bool(cell.failed) for cell in cells)
    return sentence + (f"; {failing} of its {len(cells)} cells had a failure." if failing else ".")


def _rates(cell: CellFigures) -> list[str]:
    waits = (cell.ttft_s.p50, cell.ttft_s.p95, cell.ttft_s.p99) if cell.ttft_s else (None, None, None)
    return [
        cell.prefill_tok_s.text("estimated_prefill" in cell.notes),
        *(one.text("estimated_decode" in cell.notes) for one in (cell.decode_tok_s, cell.total_tok_s, cell.peak_tok_s)),
        *map(text.seconds, waits),
    ]


def _counts(cell: CellFigures) -> list[str]:
    tokens = (cell.prompt_tokens, cell.cached_tokens, cell.completion_tokens)
    rates = (cell.after_ttft_tok_s, cell.wall_tok_s, cell.total_wall_tok_s, cell.total_prefill_tok_s)
    return [*(text.count(None if mean is None else round(mean)) for mean in tokens), *(one.text() for one in rates)]


def _curves(cells: list[CellFigures]) -> Iterator[ui.Plot]:
    """Each figure along each size that varies, with the other sizes at their smallest."""
    least = {size: min(all_) for size in _SIZES if len(all_ := {getattr(cell, size) for cell in cells}) > 1}
    total = ("Throughput", "tok/s in all", lambda cell: cell.total_tok_s.mean)
    for size in least:
        held = {other: value for other, value in least.items() if other != size}
        line = sorted((c for c in cells if held.items() <= c.sizes._asdict().items()), key=lambda c: c.sizes)
        where = ", ".join(f"{other} {value:,}" for other, value in held.items())
        for title, unit, figure in [*_CURVES, total] if size == "concurrency" else _CURVES:
            series: dict[str, ui.Points] = {
                name: [(getattr(cell, size), figure(cell)) for cell in line if cell.backend == name]
                for name in dict.fromkeys(cell.backend for cell in cells)
            }
            if any(figure(cell) is not None for cell in line):
                yield ui.Plot(title, unit, _SIZES[size] + (where and f" (at {where})"), series, x_is_whole=True)
