"""The receipt of scored cases, whether `bench tasks` or another harness scored them, with its tables and charts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from captures.jsonio import Json
from captures.output import sections as ui
from captures.output import text
from replay.ranking.scores import Change, Scores, with_one_spelling
from replay.ranking.table import Entrant, Ranking, RankingSettings, advice_from, check_settings, rank
from replay.results.benchmark import BenchBackend, BenchReceipt, case_link, outcome_cells
from replay.results.choice import choose
from replay.results.sections import PERCENT_TICKS, more_in_the_receipt, replies_section, speed_section
from replay.runs.case_engine import BenchPlan

_MOST_FAILURES, _MOST_CHARTS, _MOST_SHAPES = 400, 30, 8
_CHANGE_TICKS: dict[float, str] = {-100: "−100", -50: "−50", 0: "0", 50: "+50", 100: "+100"}
_FIGURES: dict[str, Callable[[float | None], str]] = {
    "rate": text.percent,
    "ttft_s": text.seconds,
    "decode_tok_s": lambda value: f"{text.rate(value)} tok/s",
    "gpu_temperature_c": lambda value: text.UNKNOWN if value is None else f"{value:.1f} °C",
}


class RankedPlan(BenchPlan):
    ranking: RankingSettings = RankingSettings()

    @property
    def categories(self) -> list[str]:
        """Those that it knows before it has results."""
        return []


@dataclass(init=False)
class RankedReceipt(BenchReceipt):
    plan: RankedPlan
    ranking: Ranking

    def rank(self, changes: Json) -> None:
        settings = RankingSettings.model_validate(self.plan.ranking.model_dump() | changes)
        self._has_baseline = bool(settings.baseline)
        if changes:
            categories = [*self.plan.categories, *(result.category or "" for result in self.results)]
            check_settings(settings, [backend.name for backend in self.backends], categories)
        entrants = []
        for one in self.backends:
            ttft_s, decode_tok_s = (spread.p50 if spread else None for spread in (one.ttft_s, one.decode_tok_s))
            entrants.append(Entrant(one.name, ttft_s, decode_tok_s, one.gpu_temperature_c))
        # A mistyped model name would otherwise rank as a model that knows nothing.
        refusing = {backend.name for backend in self.backends if self.refused_all(backend.name)}
        self.ranking = rank(entrants, [result for result in self.results if result.backend not in refusing], settings)

    def sum_up(self) -> Iterator[str]:
        return advice_from(self.ranking)

    def untimed(self) -> Iterator[str]:
        yield from super().untimed()
        if self.plan.repeats > 1:
            yield "Repeats send the same prompt, so a cache may have shortened their TTFT."

    def qualifies(self, backend: BenchBackend) -> bool:
        return any(entry.backend == backend.name for entry in self.ranking.entries)

    def choose(self, names: list[str]) -> str | None:
        results = with_one_spelling(self.results)
        scores = {name: Scores([result for result in results if result.backend == name]) for name in names}
        winner = choose(names, lambda a, b: scores[a].lead_over(scores[b]), self.speeds).winner
        return winner if winner and any(scores[winner].by_case.values()) else None

    def recommendation(self, name: str) -> str:
        own = next(entry for entry in self.ranking.entries if entry.backend == name)
        rivals = [e for e in self.ranking.entries if e is not own and e.backend not in self.failed_gates]
        close = [e.backend for e in rivals if e.backend in own.too_close or name in e.too_close]
        slower = " and ".join(other for other in close if self.speeds.is_faster(name, other))
        reason = slower and f", too close to call against {slower}, and is faster"
        return f"Use {name}: it passes {own.overall}{reason}."

    def ranking_sections(self) -> list[ui.Section]:
        estimated = {backend.name for backend in self.backends if backend.estimated_decode_turns}
        ranking = self.ranking
        return [
            _ranking(ranking, estimated, has_profile=not self.is_small),
            self.unless_small(_pass_rates(ranking), has_news=not self.is_measured),
            self.unless_small(_best_for(ranking)),
            self.unless_small(_against_baseline(ranking), has_news=self._has_baseline),
            self.unless_small(_failures(ranking)),
        ]

    def unless_small(self, section: ui.Section, *, has_news: bool = False) -> ui.Section:
        """The ranking and the failed cases say all that a small run can."""
        return replace(section, blocks=[]) if self.is_small and not has_news else section

    def summaries(self, *more_replies: list[str]) -> list[ui.Section]:
        has_findings = any(side.findings for side in self.sides.values())
        return [
            self.unless_small(speed_section(self, self.sides)),
            self.unless_small(replies_section(self.sides, *more_replies), has_news=has_findings),
        ]

    def failed_cases(self, **more_columns: Callable[[Any], str]) -> ui.Section:
        failed = [result for result in self.results if not result.passed]
        rows = [
            [r.backend, r.category or "", case_link(r), *outcome_cells(r), *(cell(r) for cell in more_columns.values())]
            for r in failed[:_MOST_FAILURES]
        ]
        note = more_in_the_receipt(len(failed) - len(rows))
        table = ui.Table(["Backend", "Category", "Case", *ui.words("Result"), "Detail", *more_columns], rows)
        return ui.table_section(
            "cases", "Cases that did not pass", table, note, is_detail=not self.is_small, place=ui.Place.TOP
        )


def _ranking(ranking: Ranking, estimated: set[str], *, has_profile: bool) -> ui.Section:
    entries, parts = ranking.entries, [name for name in ranking.weights if name != "overall"]
    titles = {"ttft_s": "TTFT", "decode_tok_s": "Decode", "gpu_temperature_c": "GPU"}
    titles = {name: title for name, title in titles.items() if any(getattr(e, name) is not None for e in entries)}
    rows, bars = [], []
    for entry in entries:
        figures = {name: _FIGURES[name](getattr(entry, name)) for name in titles}
        if "decode_tok_s" in figures and entry.backend in estimated:
            figures["decode_tok_s"] = text.ESTIMATE + figures["decode_tok_s"]
        scores = [text.decimal(entry.parts.get(name), 1) for name in parts]
        rows.append([entry.backend, str(entry.overall), text.decimal(entry.fitness, 1), *scores, *figures.values()])
        if (fitness := entry.fitness) is not None:
            label: ui.Line = [ui.Span(f"{fitness:.1f}", "bold"), f" {entry.backend}"]
            bars.append(ui.Lane(label, entry.backend, [ui.Bar(0, fitness)]))
    charts: list[ui.Lanes | ui.Radar] = [ui.Lanes("Fitness (0 to 100)", "", bars, PERCENT_TICKS)]
    # Two axes make no shape.
    if has_profile and len(ranking.axes) > 2:
        axes = {"TTFT" if axis == "ttft" else axis: axis for axis in ranking.axes}
        shapes = {e.backend: {n: e.parts[a] for n, a in axes.items() if a in e.parts} for e in entries[:_MOST_SHAPES]}
        charts.append(ui.Radar("Profile (0 at the centre, 100 at the rim)", list(axes), shapes))
    table = ui.Table(["Backend", *ui.figures("Overall", "Fitness", *parts, *titles.values())], rows)
    return ui.table_section(
        "ranking", "Ranking", table, " ".join(_method(ranking)), charts=ui.Charts(charts), place=ui.Place.TOP
    )


def _method(ranking: Ranking) -> Iterator[str]:
    formula = " + ".join(f"{weight:.2g} {name}" for name, weight in ranking.weights.items())
    yield f"Fitness = {formula}." if formula else "No part of fitness has data."
    if ranking.weights_without_data:
        yield f"There are no data for {', '.join(ranking.weights_without_data)}."
    if "speed" in ranking.weights and "throughput" not in ranking.speed_weights:
        yield "Speed is TTFT alone, since not every backend has a decode rate."
    if ranking.outside_fitness:
        yield f"It leaves out {', '.join(ranking.outside_fitness)}; --weights can add them."
    if relative := [name for name, scale in ranking.scales.items() if not scale.is_fixed]:
        yield f"The scores for {', '.join(relative)} run from this field's worst to its best,"
        yield "so another field could change the order; --anchors fixes them."
    if fixed := [f"{name} {s.worst:g} to {s.best:g}" for name, s in ranking.scales.items() if s.is_fixed]:
        yield f"Anchors: {', '.join(fixed)}."


def _pass_rates(ranking: Ranking) -> ui.Section:
    entries, rows, charts = ranking.entries, [], []
    for name in ranking.categories:
        if any(rates := [entry.categories.get(name) for entry in entries]):
            rows.append([name, str(max(r.cases for r in rates if r)), *(str(r or text.UNKNOWN) for r in rates)])
            lanes = [
                ui.Lane(entry.backend, point=100 * r.rate, interval=(100 * r.low, 100 * r.high))
                for entry, r in zip(entries, rates, strict=True)
                if r
            ]
            charts.append(ui.Lanes(name, "", lanes, PERCENT_TICKS))
    unscored = ", ".join(f"{entry.backend} {entry.unscored}" for entry in entries if entry.unscored)
    note = "In brackets, the 95% interval." + (f" Cases with no score: {unscored}." if unscored else "")
    table = ui.Table(["Category", *ui.figures("Cases", *(entry.backend for entry in entries))], rows)
    return ui.table_section("rates", "Pass rates", table, note, charts=ui.Charts(charts[:_MOST_CHARTS]))


def _best_for(ranking: Ranking) -> ui.Section:
    rows = [[b.use, b.backend, _FIGURES[b.figure](b.value), ", ".join(b.close)] for b in ranking.best_for]
    table = ui.Table(["Use", "Backend", *ui.figures("Figure"), "Too close to tell from"], rows)
    return ui.table_section("best", "Best for each use", table)


def _against_baseline(ranking: Ranking) -> ui.Section:
    def points(change: Change | None) -> str:
        if change is None:
            return text.UNKNOWN
        middle, low, high = (f"{round(100 * value):+}" for value in (change.difference, change.low, change.high))
        return f"{middle} ({low} to {high})" + ("" if change.verdict == "inconclusive" else "*")

    losses = ranking.against_baseline
    rows = [["overall", *(points(loss.overall) for loss in losses)]]
    rows += [[name, *(points(loss.categories.get(name)) for loss in losses)] for name in ranking.categories]
    lanes = [
        ui.Lane(name, point=100 * c.difference, interval=(100 * c.low, 100 * c.high))
        for name, c in ((loss.backend, loss.overall) for loss in losses)
    ]
    chart = ui.Lanes("", f"points against {ranking.baseline}, with the 95% interval", lanes, _CHANGE_TICKS, (0, 0))
    note = f"Points against {ranking.baseline} on the same cases, with the 95% interval. * It leaves out zero."
    table = ui.Table(["Category", *ui.figures(*(loss.backend for loss in losses))], rows if losses else [])
    return ui.table_section("baseline", "Against the baseline", table, note, charts=ui.Charts([chart]))


def _failures(ranking: Ranking) -> ui.Section:
    rows, percent = [], text.percent
    for entry in (entry for entry in ranking.entries if entry.failure_modes):
        modes = [f"{mode.mode} {percent(mode.share)}" for mode in entry.failure_modes]
        heaviest = entry.concentration[:3]
        where = [f"{c.category} {percent(c.share_of_failures)} ({percent(c.share_of_cases)})" for c in heaviest]
        rows.append([entry.backend, ", ".join(modes), ", ".join(where)])
    table = ui.Table(["Backend", "Modes", "Where they concentrate"], rows)
    note = "Shares of the backend's failures. In brackets, the category's share of the cases."
    return ui.table_section("failures", "Failures", table, note, place=ui.Place.TOP)
