"""The speed of one backend of a run against that of another, which may be of another run."""

from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from captures.output import sections as ui
from captures.output.text import plural
from replay.results.comparison import Comparison, compare
from replay.results.receipt import BackendResults, Receipt
from replay.results.sections import comparison_section
from replay.results.summary import METRICS
from replay.runs.rows import Row

# The fields of a plan that say how many turns there are, or how they are judged, and not how each is sent.
_NO_CONDITION = {
    *("backends", "sources", "left_out", "side_calls", "turn", "repeats", "order", "ready_timeout"),
    *("margin_percent", "cuts", "limits", "ranking"),
}
_LONGEST_VALUE = 40


class Measured(NamedTuple):
    name: str
    receipt: Receipt
    backend: str

    @property
    def results(self) -> BackendResults:
        return next(one for one in self.receipt.backends if one.name == self.backend)

    @property
    def rows(self) -> list[Row]:
        return [replace(row, backend=self.name) for row in self.receipt.rows_of(self.backend)]


@dataclass(slots=True)
class SpeedDiff:
    comparisons: list[Comparison]
    comparable: bool
    # Why not.
    obstacles: list[str]
    # What else differs, which may be the very change that is measured.
    notes: list[str]
    margin_percent: float

    def sections(self) -> list[ui.Section]:
        lines: list[ui.Line] = [[ui.Span("Not comparable: ", "warn"), obstacle] for obstacle in self.obstacles]
        lines += self.notes
        conditions = ui.Section("conditions", "Conditions", [ui.Bullets(lines)] if lines else [])
        return [conditions, comparison_section(self.comparisons, self.margin_percent)]


def speed_diff(a: Measured, b: Measured) -> SpeedDiff:
    """Every repeat counts. Turns are paired by their session, repeat and number."""
    first, second, plan = a.rows, b.rows, b.receipt.plan
    own, other = ({(row.source, row.turn) for row in rows} for rows in (first, second))
    obstacles, notes, comparisons = _obstacles(a.receipt, b.receipt), _notes(a, b), []
    if own & other:
        comparisons = [compare(metric, first, second, plan.margin_percent, plan.concurrency) for metric in METRICS]
        notes += [f"Only the {plural(len(own & other), 'turn')} that both sent are compared."] if own != other else []
    else:
        obstacles.append("they sent no turn in common")
    for one in comparisons:
        if obstacles:
            one.verdict, one.reason = "inconclusive", "the runs are not comparable"
        elif one.needs_more_data:
            more = "sessions" if b.receipt.kind == "replay" else "cases"
            one.reason = f"{one.reason}; add {more}{' or --repeats' if one.unit == 'repeat' else ''} to both"
    return SpeedDiff(comparisons, not obstacles, obstacles, notes, plan.margin_percent)


def _obstacles(a: Receipt, b: Receipt) -> list[str]:
    if a.kind != b.kind:
        return [f"they are different kinds of run, {a.kind} and {b.kind}"]
    own, other = ({**receipt.plan.to_json(), "warmup": bool(receipt.plan.warmup)} for receipt in (a, b))
    return [
        _change(name, own[name], other[name]) for name in own if name not in _NO_CONDITION and own[name] != other[name]
    ]


def _notes(a: Measured, b: Measured) -> list[str]:
    own, other = map(_circumstances, (a, b))
    notes = [f"The {_change(name, own[name], other[name])}." for name in own if own[name] != other[name]]
    if a.receipt.run == b.receipt.run:
        return notes
    notes += [f"{one.receipt.run} is not finished." for one in (a, b) if one.receipt.status != "finished"]
    return [
        *notes,
        "The runs did not take turns, so a change in the machine's other load shows in the ratio too.",
    ]


def _circumstances(side: Measured) -> dict[str, object]:
    results, host = side.results, side.receipt.host
    overrides = {f"override {name}": value for name, value in asdict(results.overrides).items() if name != "model"}
    return {
        "server's version": results.identity.get("version"),
        "model": results.model,
        **overrides,
        "edited request": (side.receipt.plan.to_json().get("turn") or {}).get("request"),
        "machine": (host.machine, host.cpus, host.memory_bytes, host.gpus),
        "setting of deadlines": side.receipt.plan.cuts,
    }


def _change(name: str, own: object, other: object) -> str:
    values = ["none" if value is None else str(value) for value in (own, other)]
    return (
        f"{name} went from {values[0]} to {values[1]}" if max(map(len, values)) <= _LONGEST_VALUE else f"{name} differs"
    )
