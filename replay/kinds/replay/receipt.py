"""A replay's receipt: each backend beside the recording, and where it left it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from captures.output import sections as ui
from captures.output.addresses import exchange_address
from captures.output.serialise import IF_SET, IN_FULL, fields_of
from captures.output.text import UNKNOWN, percent, plural
from captures.store import Store
from replay.kinds.replay.advice import Divergence, Pass, Recording, ReplayBackend, advise
from replay.kinds.replay.one_turn import OneTurnResults, one_turn_results
from replay.kinds.replay.quality import quality_of, self_agreement
from replay.kinds.replay.sources import ReplayPlan, ReplayState
from replay.results import sections as common
from replay.results.receipt import Advice, Receipt
from replay.results.summary import Summary
from replay.runs.rows import Row, as_numbered_in_show, load_rows

_MOST_PASSES, _MOST_DISAGREEMENTS = 40, 300


@dataclass(frozen=True, slots=True)
class Disagreement:
    backend: str
    session: str
    turn: int
    differences: list[str]
    passes: int
    # The first replayed turn that differed so, and the turn that was recorded.
    exchange: str
    recorded_exchange: str | None


@dataclass(init=False)
class ReplayReceipt(Receipt):
    backend_type = ReplayBackend
    plan: ReplayPlan
    backends: Sequence[ReplayBackend]
    recording: Recording
    turn: OneTurnResults | None = field(metadata=IF_SET)
    disagreements: list[Disagreement] = field(metadata=IN_FULL)
    disagreements_left_out: int = field(metadata=IN_FULL)

    def __init__(self, store: Store, run: ReplayState) -> None:
        sent = load_rows(store, run.id)
        super().__init__(store, run, sent)
        self.rows, recorded = as_numbered_in_show(store, sent), fields_of(run.recording, Summary)
        self.recording = Recording(**recorded, models=run.recorded_models, left_out=self.plan.left_out)
        self.turn = None
        if turn := self.plan.turn:
            self.rows = [replace(row, turn=turn.number) for row in sent]
            self.turn = one_turn_results(store, turn, self.rows, run.recording)
        for backend in self.backends:
            own = self.rows_of(backend.name)
            backend.failure_modes = dict(Counter(map(_mode, own)).most_common())
            backend.self_agreement = self_agreement(own)
            backend.default_temperature_turns = sum(row.at_default_temperature for row in own)
            backend.follow = self._passes(backend.name, sent) if self.plan.follow else None
        for one in self.comparisons:
            if one.needs_more_data:
                one.reason = f"{one.reason}; add sessions{' or --repeats' if one.unit == 'repeat' else ''}"

    def _passes(self, backend: str, sent: list[Row]) -> list[Pass]:
        turns_of = {source.session: source.turns for source in self.plan.sources}
        last = {(r.source, r.repeat): (r, s.turn) for r, s in zip(self.rows, sent, strict=True) if r.backend == backend}
        return [
            Pass(row.source, row.repeat, count - bool(divergence), turns_of[row.source], divergence)
            for row, count in last.values()
            for divergence in [Divergence(row.turn, row.difference) if row.difference else None]
        ]

    @property
    def _labels(self) -> dict[str, str]:
        return {source.session: source.label or source.session for source in self.plan.sources}

    def advise(self) -> Advice:
        quality, failed = {}, {source.session for source in self.plan.sources if source.has_failed}
        for backend in (backend for backend in self.backends if backend.turns):
            passes = {(one.source, one.repeat, 0): one.matched / one.of for one in backend.follow or []}
            quality[backend.name] = quality_of(self.rows_of(backend.name), passes, failed)
        advice = advise(self, self.backends, self.recording, quality, len(failed))
        if not (self.turn and self.rows):
            return advice
        # One turn says too little of a backend to recommend it.
        absent = [f"{one.name} did not start: {one.reason}." for one in self.backends if one.status != "ok"]
        return Advice([*self.turn.sentences(), *absent, *self._conditions_of_one_turn()])

    def _conditions_of_one_turn(self) -> Iterator[str]:
        if self.plan.repeats == 1:
            yield "A model answers differently each time; --repeats 5 shows how often."
        if self.plan.cache == "verbatim":
            yield "The backend may have had the prompt cached; --cache cold times it without."

    @property
    def quoted_sessions(self) -> set[str]:
        return {row.session for row in self.rows} if self.turn else set()

    @property
    def has_results(self) -> bool:
        """An error that came back is a result."""
        return super().has_results or bool(self.turn and self.rows and self.recording.failed)

    def conclude(self) -> None:
        super().conclude()
        labels = self._labels
        differing: dict[tuple[str, str, int, tuple[str, ...]], list[Row]] = {}
        for row in self.rows:
            if row.difference:
                differences = tuple(dict.fromkeys([row.difference, *row.differing_arguments]))
                differing.setdefault((row.backend, labels[row.source], row.turn, differences), []).append(row)
        self.disagreements = [
            Disagreement(backend, session, turn, [*differences], len(rows), rows[0].exchange, rows[0].recorded_exchange)
            for (backend, session, turn, differences), rows in list(differing.items())[:_MOST_DISAGREEMENTS]
        ]
        self.disagreements_left_out = len(differing) - len(self.disagreements)

    def describe_plan(self) -> str:
        plan = self.plan
        turns = f"{plural(plan.size // plan.repeats, 'turn')} of {plural(len(plan.sources), 'session')}"
        if plan.turn:
            turns = f"turn {plan.turn.number}{', edited' if plan.turn.request else ''}"
        pace = "back to back" if plan.pace == "back-to-back" else f"recorded pace ×{plan.speed:g}"
        mode = f"{'following' if plan.follow else 'recorded history'}, cache {plan.cache}, order {plan.order}"
        return f"{turns}, {plural(plan.repeats, 'repeat')}, {mode}, {pace}, {plan.concurrency} at once"

    def sections(self) -> list[ui.Section]:
        if self.turn:
            backends = common.backends_section(self.backends, "as recorded")
            return [
                backends,
                *self.turn.sections(),
                common.comparison_section(self.comparisons, self.plan.margin_percent),
            ]
        sides, timed = self.sides, self.sides
        if len(sides) == 1:
            sides["recording"] = timed["recording (not comparable)"] = self.recording
        floors = {backend.name: backend.self_agreement for backend in self.backends}
        agreement = [
            ["same decision to call", *(str(side.agreement.decision) for side in sides.values())],
            ["same tool", *(str(side.agreement.tool) for side in sides.values())],
            ["same arguments", *(str(side.agreement.arguments) for side in sides.values())],
            ["same step as its other repeats", *(str(floors.get(name, UNKNOWN)) for name in sides)],
        ]
        return [
            common.backends_section(self.backends, "as recorded"),
            common.comparison_section(self.comparisons, self.plan.margin_percent),
            common.speed_section(self, timed, first_turns_apart=True),
            common.replies_section(sides, *agreement),
            *(self._following(), self._modes(), self._disagreements()),
        ]

    def _following(self) -> ui.Section:
        rows, labels = [], self._labels
        for backend in self.backends:
            for one in (backend.follow or [])[:_MOST_PASSES]:
                where = f"turn {one.divergence.turn}: {one.divergence.difference}" if one.divergence else "none"
                rows.append([backend.name, labels[one.source], str(one.repeat), f"{one.matched} of {one.of}", where])
        note = common.more_in_the_receipt(sum(len(backend.follow or []) for backend in self.backends) - len(rows))
        table = ui.Table(["Backend", "Session", *ui.figures("Repeat", "Matched"), "First divergence"], rows)
        return ui.table_section("following", "How far each followed the recording", table, note)

    def _modes(self) -> ui.Section:
        rows, charts = [], []
        has_faults = any(mode != "clean" for backend in self.backends for mode in backend.failure_modes)
        for backend in (backend for backend in self.backends if backend.turns and has_faults and not self.is_small):
            title = f"{backend.name} ({plural(backend.turns, 'turn')}, each under its first fault)"
            charts.append(chart := ui.Lanes(title, "", [], common.PERCENT_TICKS))
            for mode, turns in backend.failure_modes.items():
                rows.append([backend.name, mode, share := percent(turns / backend.turns), str(turns)])
                bar = ui.Bar(0, 100 * turns / backend.turns)
                chart.lanes.append(ui.Lane([f"{mode} ", ui.Span(share, "bold")], backend.name, [bar]))
        table = ui.Table(["Backend", "Mode", *ui.figures("Share", "Turns")], rows)
        return ui.table_section(
            "modes",
            "How the turns ended",
            table,
            charts=ui.Charts(charts),
            is_detail=True,
            place=ui.Place.TOP,
        )

    def _disagreements(self) -> ui.Section:
        rows: list[list[ui.Line]] = [
            [
                d.backend,
                ui.Span(d.session, link=exchange_address(d.recorded_exchange) if d.recorded_exchange else ""),
                ui.Span(str(d.turn), link=exchange_address(d.exchange)),
                str(d.passes),
                ui.stacked([ui.Span(x, "code") for x in d.differences]),
            ]
            for d in self.disagreements
        ]
        table = ui.Table(["Backend", "Session", *ui.figures("Turn", "Passes"), "Recorded → replayed"], rows)
        note = common.more_in_the_receipt(self.disagreements_left_out)
        section = ui.table_section(
            "disagreements", "Where they left the recording", table, note, is_detail=True, place=ui.Place.TOP
        )
        hint = ui.Span("A turn's number opens the replayed turn, and a session's name opens the recorded one.", "note")
        section.blocks += [ui.Links([hint])] if rows else []
        return section


def _mode(row: Row) -> str:
    return row.stop or (row.outcome if row.outcome != "ok" else next(iter(row.findings), "clean"))
