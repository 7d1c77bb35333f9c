"""Two sessions, or two backends of a run, side by side."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

from captures import jsonio
from captures.errors import NotFound
from captures.exchange import Part
from captures.output import sections as ui
from captures.output import text
from captures.output.serialise import NEVER
from captures.reading import read_bodies
from captures.sessions.records import shown_findings
from captures.store import Store
from captures.wire.request import ToolCall
from replay.runs.agreement import Difference, compare_calls
from replay.runs.rows import as_numbered_in_show, load_rows, turn_numbers

RECORDING = "recording"


class Side(NamedTuple):
    name: str
    # For each conversation, the number and the exchange of each turn.
    conversations: dict[str, list[tuple[int, str]]]
    # Set if it is a backend of a run, whose times can be set against another's.
    run: str | None = None
    backend: str = ""


@dataclass(slots=True)
class SideTurn:
    number: int = field(metadata=NEVER)
    parsed_calls: list[ToolCall] = field(metadata=NEVER)
    exchange: str
    outcome: str
    text: str
    calls: list[dict[str, str]]
    findings: list[str]
    ttft_s: float | None
    duration_s: float | None
    is_suspect: bool
    load_s: float | None


@dataclass(slots=True)
class TurnPair:
    session: str
    # As `show` numbers it: the first side's, or else the second's.
    turn: int
    a: SideTurn | None
    b: SideTurn | None
    differences: list[Difference] = field(default_factory=list)
    same: bool = False
    summary: str | None = None


def sides_of(store: Store, references: tuple[str, ...], repeat: int) -> tuple[Side, Side]:
    if len(references) == 1:
        run = store.runs.resolve(references[0])
        names = store.runs.listed(run).backends
        if len(names) < 2 and RECORDING not in run.details:
            raise NotFound(f"{run.id} has one backend and no recording; name two sides, as RUN:BACKEND")
        first, second = names[:2] if len(names) > 1 else (RECORDING, names[0])
        references = (f"{run.id}:{first}", f"{run.id}:{second}")
    a, b = (_side(store, reference, repeat) for reference in references)
    if a.run and b.run and a.run != b.run:
        a, b = (side._replace(name=f"{side.run}:{side.name}") for side in (a, b))
    return a, b


def turns_side_by_side(store: Store, a: Side, b: Side) -> Iterator[TurnPair]:
    shared = [name for name in a.conversations if name in b.conversations]
    if not shared and (len(a.conversations), len(b.conversations)) != (1, 1):
        raise NotFound(f"{a.name} and {b.name} have no session in common; `tachograph sessions --run RUN` lists them")
    for left, right in [(name, name) for name in shared] or zip(a.conversations, b.conversations, strict=True):
        own, other = a.conversations[left], b.conversations[right]
        for places in _by_number(own, other) if shared and a.run and b.run else zip_longest(own, other):
            first, second = (_turn(store, *place) if place else None for place in places)
            pair = TurnPair(left, (places[0] or places[1])[0], first, second)
            if not first or not second:
                pair.summary = f"only in {(a if first else b).name}"
            elif first.outcome != "ok" or second.outcome != "ok":
                pair.summary = f"{first.outcome} → {second.outcome}"
            else:
                agreement = compare_calls(first.parsed_calls, second.parsed_calls)
                pair.same, pair.summary = not agreement.summary, agreement.summary
                pair.differences = agreement.differences
            yield pair


def _by_number(own: list[tuple[int, str]], other: list[tuple[int, str]]) -> Iterator[tuple[Any, Any]]:
    """Two runs may have sent different turns of one session."""
    first, second = ({place[0]: place for place in places} for places in (own, other))
    return ((first.get(number), second.get(number)) for number in sorted(first | second))


def _side(store: Store, reference: str, repeat: int) -> Side:
    run_name, has_backend, backend = reference.rpartition(":")
    if store.catalog.exact(reference) or not has_backend:
        session = store.catalog.resolve(reference)
        with store.db.reading():
            sent = store.derived.replayable_turns(session, side_calls=False, only_answered=False)
            numbers = turn_numbers(store, [session])
        places = [(numbers.get(turn.exchange, place), turn.exchange) for place, turn in enumerate(sent, 1)]
        return Side(store.catalog.label_of(session) or session, {session: places})
    run = store.runs.resolve(run_name)
    names = store.runs.listed(run).backends
    if backend not in (*names, RECORDING):
        raise NotFound(f"{run.id} has no backend {backend!r}; choose from {', '.join([*names, RECORDING])}")
    turns: dict[str, dict[int, tuple[int, str]]] = {}
    rows = [row for row in load_rows(store, run.id) if row.repeat == repeat and backend in (row.backend, RECORDING)]
    for row, shown in zip(rows, as_numbered_in_show(store, rows), strict=True):
        exchange = row.recorded_exchange if backend == RECORDING else row.exchange
        turns.setdefault(row.source, {})[row.turn] = (shown.turn, exchange or "")
    if not turns:
        raise NotFound(f"{backend} has no turn in repeat {repeat} of {run.id}")
    conversations = {source: [own[turn] for turn in sorted(own)] for source, own in turns.items()}
    return Side(backend, conversations, None if backend == RECORDING else run.id, backend)


def _turn(store: Store, number: int, exchange_id: str) -> SideTurn | None:
    """None if it has been removed."""
    entry = store.raw.find(exchange_id)
    if (turn := store.derived.turn(entry.seq) if entry else None) is None:
        return None
    exchange = store.raw.load_what_is_left(turn.seq)
    reply = read_bodies(exchange, turn)[1]
    findings = shown_findings(store.derived.findings_of(turn.seq), store.derived.calls_of(turn.seq))
    record = turn.record(exchange.id, findings)
    outcome = "damaged" if Part.RESPONSE in exchange.missing else str(record.outcome)
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
    said, kinds = jsonio.shorten(reply.content), [finding.kind for finding in record.findings]
    times = (record.ttft_s, record.duration_s, bool(record.suspect), record.load_s)
    return SideTurn(number, reply.calls, record.id, outcome, said, calls, kinds, *times)


def diff_section(label: str, a: str, b: str, pairs: list[TurnPair]) -> ui.Section:
    rows = [[_number(pair), _reply(pair.a), _reply(pair.b), _difference(pair)] for pair in pairs]
    sides = f"{a} (left) and {b} (right)"
    title = sides if label == a else f"{label}: {sides}"
    return ui.table_section("diff", title, ui.Table([*ui.figures("Turn"), a, b, "Difference"], rows))


def _number(pair: TurnPair) -> str:
    """Two sessions number the same step differently when one has more side calls or retries."""
    return f"{pair.turn} / {pair.b.number}" if pair.b and pair.b.number != pair.turn else str(pair.turn)


def _reply(side: SideTurn | None) -> ui.Line:
    if side is None:
        return ""
    lines = [f"{call['name']} {call['arguments']}" for call in side.calls] or [side.text or f"({side.outcome})"]
    mark, note = ("?", ["suspect timing"]) if side.is_suspect else ("", [])
    facts = [f"TTFT {text.seconds(side.ttft_s)}{mark}", f"took {text.seconds(side.duration_s)}{mark}"]
    facts += [f"model load {text.seconds(side.load_s)}{mark}"] if side.load_s else []
    facts += [*note, *side.findings]
    return ui.stacked([*(line if len(line) < 160 else line[:159] + "…" for line in lines), ", ".join(facts)])


def _difference(pair: TurnPair) -> ui.Line:
    lines = [difference.describe() for difference in pair.differences]
    lines = lines if pair.summary in lines else [pair.summary or "same", *lines]
    return ui.stacked([ui.Span(line, "good" if pair.same else "warn") for line in lines])
