"""The tables and charts that several kinds of run have."""

import math
from collections.abc import Callable, Sequence

from captures.output import sections as ui
from captures.output import text
from replay.results.comparison import Comparison
from replay.results.receipt import BackendResults, Receipt
from replay.results.statistics import Distribution
from replay.results.summary import METRICS, Metric, Summary, timed

PERCENT_TICKS: dict[float, str] = {at: str(at) for at in range(0, 101, 25)}
_DOT_CHARTS: dict[Metric, tuple[str, str]] = {
    "ttft_s": ("TTFT", "seconds"),
    "decode_tok_s": ("Decode rate", "tok/s"),
    "duration_s": ("Time per turn", "seconds"),
}


def more_in_the_receipt(count: int) -> str:
    return f"And {count} more, in the receipt." if count else ""


def backends_section(backends: Sequence[BackendResults], unnamed_model: str = "not named") -> ui.Section:
    def row(one: BackendResults) -> list[ui.Line]:
        notes = [
            one.reason,
            one.failed and f"{text.tallies(one.failures)}; first: {one.first_failure}",
            one.warmup_failure and not one.failed and f"the warm-up failed: {one.warmup_failure}",
            one.suspect_turns and f"{text.plural(one.suspect_turns, 'turn')} with suspect timing, not timed",
            one.cache_hit_turns and f"{text.plural(one.cache_hit_turns, 'turn')} hit the cache, not timed as cold",
        ]
        model = one.model or (unnamed_model if one.turns else "")
        return [one.name, ui.status(one.status), model, str(one.turns), str(one.failed), text.listed(notes, "; ")]

    columns: list[ui.Heading] = ["Name", *ui.words("Status"), "Model", *ui.figures("Turns", "Failed"), "Notes"]
    return ui.table_section("backends", "Backends", ui.Table(columns, list(map(row, backends)), failures_first=True))


def speed_section(receipt: Receipt, sides: dict[str, Summary], *, first_turns_apart: bool = False) -> ui.Section:
    figures: dict[str, Callable[[Summary], list[str]]] = {METRICS["ttft_s"]: lambda side: _ranks(side.ttft_s)}
    if first_turns_apart and not receipt.is_small:
        figures["TTFT, first turns"] = lambda side: _ranks(side.ttft_first_turns_s)
        figures["TTFT, later turns"] = lambda side: _ranks(side.ttft_later_turns_s)
    if any(side.load_s for side in sides.values()):
        figures["Model load, within TTFT"] = lambda side: _ranks(side.load_s)
    figures[METRICS["decode_tok_s"]] = lambda side: _ranks(
        side.decode_tok_s, lambda value: text.rate(value, bool(side.estimated_decode_turns))
    )
    figures[METRICS["duration_s"]] = lambda side: _ranks(side.duration_s)
    rows = [
        ["" if place else title, name, *cells(side)]
        for title, cells in figures.items()
        if any(cells(side) != _ranks(None) for side in sides.values())
        for place, (name, side) in enumerate(sides.items())
    ]
    charts = []
    for metric, (title, unit) in _DOT_CHARTS.items():
        lanes = [
            ui.Lane(name, values=[v for row in receipt.rows_of(name) if (v := timed(row, metric)) is not None])
            for name in receipt.sides
        ]
        charts.append(ui.Lanes(title, f"{unit}; a dot is a turn, and the line is the median", lanes))
    table = ui.Table(["Figure", "Backend", *ui.figures("p50", "p95", "p99", "max", "Turns")], rows)
    return ui.table_section("speed", "Speed", table, charts=ui.Charts(charts))


def _ranks(spread: Distribution | None, write: Callable[[float], str] = text.seconds) -> list[str]:
    if spread is None:
        return [*[text.UNKNOWN] * 4, "0"]
    return [*map(write, (spread.p50, spread.p95, spread.p99, spread.max)), str(spread.n)]


def replies_section(sides: dict[str, Summary], *more_rows: list[str]) -> ui.Section:
    each = sides.values()
    rows = [
        ["tokens in / out", *(f"{text.count(s.prompt_tokens)} / {text.count(s.completion_tokens)}" for s in each)],
        ["cache hits", *(str(side.cache_hits) for side in each)],
        ["valid calls", *(str(side.valid_calls) for side in each)],
        *more_rows,
        ["findings", *(text.tallies(side.findings) or "none" for side in each)],
    ]
    known = [row for row in rows if any(cell != text.UNKNOWN for cell in row[1:])]
    return ui.table_section("replies", "Replies", ui.Table(["", *sides], known))


def comparison_section(comparisons: list[Comparison], margin_percent: float, note: str = "") -> ui.Section:
    """Where there is no ratio to show, a sentence gives the reasons."""
    if comparisons and not any(c.ratio or c.winner for c in comparisons):
        reasons = "; ".join(dict.fromkeys(filter(None, (c.reason for c in comparisons))))
        return ui.Section("comparison", "Comparison", [ui.Paragraph(f"The speeds are inconclusive: {reasons}.")])
    rows, pairs = [], _pair_names(comparisons)
    for c, pair in zip(comparisons, pairs, strict=True):
        interval = f"{c.low:.2f} to {c.high:{'.2f' if c.high < 1000 else '.0e'}}" if c.low and c.high else text.UNKNOWN
        verdict = f"{c.winner} is better" if c.winner else text.listed([c.verdict, c.reason], ": ")
        rows.append([METRICS[c.metric], pair, text.decimal(c.ratio, 2), interval, verdict])
    table = ui.Table(["Figure", "b / a", *ui.figures("Ratio", "95% interval"), "Verdict"], rows)
    return ui.table_section("comparison", "Comparison", table, note, charts=_ratios(comparisons, margin_percent))


def _pair_names(comparisons: list[Comparison]) -> list[str]:
    short = text.told_apart([name for c in comparisons for name in (c.b, c.a)])
    return [f"{b} / {a}" for b, a in zip(short[::2], short[1::2], strict=True)]


def _ratios(comparisons: list[Comparison], margin_percent: float) -> ui.Charts | None:
    """On a scale of logarithms, where twice and half are equally far from 1."""
    lanes = []
    for c, pair in zip(comparisons, _pair_names(comparisons), strict=True):
        name = METRICS[c.metric] + (f", {pair}" if len(comparisons) > len(METRICS) else "")
        if c.ratio:
            interval = (math.log2(c.low), math.log2(c.high)) if c.low and c.high else None
            lanes.append(ui.Lane(name, point=math.log2(c.ratio), interval=interval))
    widest = max((abs(end or 0) for lane in lanes for end in lane.interval or [lane.point]), default=0)
    reach, margin = min(5, max(1, math.ceil(widest))), math.log2(1 + margin_percent / 100)
    ticks = {float(power): f"{2.0**power:.2g}×" for power in range(-reach, reach + 1, 1 if reach < 4 else reach)}
    x_name = "ratio b / a with its 95% interval; the band is the margin of equivalence"
    return (
        ui.Charts([ui.Lanes("", x_name, lanes, ticks, (-margin, margin))])
        if any(one.interval for one in lanes)
        else None
    )
