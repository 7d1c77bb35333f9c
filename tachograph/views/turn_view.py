"""One turn in full, and the parts of it that a session's view repeats."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from captures.address import url_of
from captures.errors import NotFound, StoreDamaged
from captures.exchange import Exchange, Stop
from captures.masking import Masker
from captures.output import sections as ui
from captures.output import text
from captures.prompts.stored import prompt_of
from captures.reading import StoredTurn, read_bodies, read_turn
from captures.sessions.records import Call, Turn
from captures.store import Store
from captures.store.database import decoding
from captures.store.usage import error_count
from captures.timing import ALL_FIGURES, FIGURES
from captures.wire.request import Request
from tachograph.library import opening_of
from tachograph.views.changes import diff_section, request_diff
from tachograph.views.conversation import add_words, results_of
from tachograph.views.damage import damage_note, damage_section
from tachograph.views.facts import CallFacts, TurnFacts
from tachograph.views.lineage import add_lineage, lineage_note
from tachograph.views.prompt import IN_A_PAGE, prompt_section
from tachograph.views.session import call_facts, turn_facts

_MOST_ALIKE = 5


def stored_turn(store: Store, session: str, number: int) -> tuple[StoredTurn, int]:
    """One turn, with none of the others read, and how many there are."""
    with store.db.reading():
        entries = store.raw.turn_entries(session)
        if number > len(entries):
            raise NotFound(f"there is no turn {number}; the session has {text.plural(len(entries), 'turn')}")
        if not (found := read_turn(store, entries[number - 1])):
            raise NotFound(f"turn {number} cannot be read")
    return StoredTurn(number, entries[number - 1], *found), len(entries)


def turn_view(
    store: Store, session: str, number: int, width: int, *, mask: bool, informed: Masker | None = None
) -> ui.View:
    """Each message is cut to `width` characters. `informed` knows the session's credentials already."""
    with store.db.reading():
        stored, label = stored_turn(store, session, number)[0], store.catalog.label_of(session) or session
        with decoding(f"the calls of turn {number}"):
            made, errors = store.derived.calls_shown_at(stored.turn.seq), error_count(store, session).numbers
        turn = turn_facts(stored, opening_of(store, stored.turn), made, errors)
        numbers = store.raw.numbers_by_seq(session)
        with suppress(StoreDamaged), decoding(f"the turns before turn {number}"):
            last_main = store.derived.last_main_turn(session, before=stored.turn.seq)
            add_lineage(turn, stored.turn, last_main, numbers, store.derived.turn, store.derived.calls_of)
        masker = (informed or Masker()) if mask else None
        add_words(store, [(stored.turn, turn)], width, masker, in_full=True, is_informed=informed is not None)
        earlier = store.derived.turn_in_brief(stored.turn.previous) if stored.turn.previous else None
        # Masked in any case, since these lines get pasted into bug reports.
        diff = request_diff(store, earlier, stored.turn, masker or Masker()) if earlier else None
        exchange = store.raw.load_what_is_left(turn.seq, request=False, response=False)
        # The monitor, which masks, has each result beside its call.
        results = [] if mask else _results(store, stored.turn, made, numbers)
        prompt = prompt_of(store, stored)
    calls, details = [call_facts(call, number, errors) for call in made], _details(stored.turn, exchange)
    if masker:
        masker.learn_label(label)
        turn, calls, details, label, prompt = masker.record((turn, calls, details, label, prompt))
    tokens = [text.count(turn.prompt_tokens), text.count(turn.cached_tokens)]
    tokens.append(text.count(turn.completion_tokens, turn.completion_tokens_estimate))
    head: list[ui.Block] = [
        ui.Paragraph(["outcome: ", *outcome_of(turn.outcome, turn.stop)]),
        *(ui.Paragraph(f"conversation: {note}") for note in [lineage_note(turn)] if note),
        *(ui.Paragraph(f"{name}: {value}") for name, value in details.items() if value),
        ui.Figures(
            dict(zip(("Tokens in", "Cached", "Tokens out"), tokens, strict=True)),
            ["tokens: {} in ({} cached), {} out".format(*tokens)],
        ),
    ]
    rows = [_figure(turn, name) for name in (FIGURES if turn.load_s is None else ALL_FIGURES)]
    sections = [
        damage_section(damage_note(store)),
        ui.Section("verdict", f"Turn {number} ({turn.role})", head, tone="neutral"),
        ui.table_section("figures", "Figures", ui.Table(["Figure", *ui.figures("Value"), "Note"], rows)),
        prompt_section(prompt, IN_A_PAGE),
        calls_section(calls),
        ui.Section("results", "Results of its calls", results),
        findings_section([turn]),
        diff_section(diff),
        ui.Section("conversation", "Conversation", list(turn_body(turn)), place=ui.Place.END),
    ]
    return ui.View(f"Turn {number} of {label}", sections)


def _results(store: Store, turn: Turn, calls: list[Call], numbers: dict[int, int]) -> list[ui.Block]:
    def request_of(later: Turn) -> Request | None:
        return read_bodies(store.raw.load_what_is_left(later.seq, response=False), later)[0]

    with decoding("the turn that brought the results"):
        results = results_of(store, turn, [call for call in calls if call.position is not None], request_of)
    return [
        ui.Quote(
            one.text, text.listed([call.name, call.status, one.took, f"sent in turn {numbers.get(one.brought_by)}"])
        )
        for call in calls
        if (one := results.get(call.seq)) and one.text is not None
    ]


def _figure(turn: TurnFacts, name: str) -> list[str]:
    value, doubt = getattr(turn, name), turn.estimated.get(name)
    shown = text.rate(value, bool(doubt)) if name.endswith("tok_s") else text.seconds(value)
    notes = [turn.suspect and value is not None and "suspect", doubt or turn.unknown.get(name)]
    return [name, text.marked(shown, turn.suspect), text.listed(notes, "; ")]


def _details(turn: Turn, exchange: Exchange) -> dict[str, object]:
    return {
        "model": turn.model,
        "request": url_of(exchange.backend, exchange.path),
        "messages": turn.length
        and f"{turn.length}, of which the conversation has the new ones; `--body request` has them all",
        "overrides": exchange.overrides,
        "HTTP status": exchange.status,
        "finish_reason": turn.report.finish_reason,
        "reply": exchange.made_by_proxy and "made by the proxy",
        "waited in the proxy": exchange.held_ns and text.seconds(exchange.held_ns / 1e9),
        "the server's own timings": turn.report.server_timings,
    }


def turn_body(turn: TurnFacts) -> Iterator[ui.Block]:
    notes = [*turn.gaps, *(f"Suspect timing: {doubt}." for doubt in turn.suspect)]
    yield from (ui.Paragraph(note, is_note=True) for note in notes)
    if turn.stop:
        yield ui.Paragraph(f"Stopped: {turn.stop.reason}")
    for said in turn.words:
        rest = f"and {text.plural(said.left_out, 'more character')}" if said.left_out else ""
        yield ui.Quote(said.text, said.role if said.index is None else f"{said.role}, message {said.index}", rest)
    if turn.arrival:
        yield ui.Charts([ui.Plot("Token arrival", "characters so far", "seconds", {"text": turn.arrival})])


def raw_links(turn: TurnFacts, *others: ui.Span) -> ui.Links:
    bodies = [ui.Span(f"Raw {body}", link=f"raw?id={quote(turn.id)}&body={body}") for body in ("request", "response")]
    return ui.Links([*others, *bodies])


def turn_link(number: int, name: str = "") -> ui.Span:
    return ui.Span(name or str(number), link=f"#turn-{number}")


def outcome_of(outcome: str | None, stop: Stop | None) -> list[ui.Span]:
    return [ui.status(outcome or "in flight"), ui.Span(f" ({stop.code})" if stop else "")]


def calls_section(calls: list[CallFacts]) -> ui.Section:
    rows: list[list[ui.Line]] = [
        [
            *(turn_link(call.turn), ui.Span(call.name, "code"), ui.Span(call.arguments_preview, "code")),
            _numbered(ui.status(call.status), call.error_number),
            call.detail,
        ]
        for call in calls
    ]
    arguments = ui.Column("Arguments", most_chars=60)
    columns: list[ui.Heading] = [*ui.figures("Turn"), "Tool", arguments, *ui.words("Status"), "Detail"]
    return ui.table_section("calls", "Calls", ui.Table(columns, rows, failures_first=True), place=ui.Place.LISTS)


def findings_section(turns: list[TurnFacts]) -> ui.Section:
    """One that keeps coming back has a single row, so that it cannot bury the others. Each error has its own."""
    problems = [(turn.turn, problem) for turn in turns for problem in _problems(turn)]
    turns_with = defaultdict(list)
    for number, problem in problems:
        turns_with[problem].append(number)
    rows: list[list[ui.Line]] = []
    for number, problem in problems:
        same, where = turns_with.get(problem, []), ""
        if len(same) > _MOST_ALIKE:
            numbers = list(dict.fromkeys(turns_with.pop(problem)))
            where = f" (in {text.plural(len(numbers), 'turn')}: {', '.join(text.ranges(numbers))})"
        if same:
            kind = _numbered(problem.kind, problem.error_number)
            rows.append([turn_link(number), kind, problem.fault, problem.message + where])
    columns: list[ui.Heading] = [*ui.figures("Turn"), *ui.words("Kind", "Fault"), "What happened"]
    return ui.table_section("findings", "Findings", ui.Table(columns, rows, failures_first=True), place=ui.Place.TOP)


class _Problem(NamedTuple):
    kind: ui.Span
    fault: str
    message: str
    error_number: int | None = None


def _problems(turn: TurnFacts) -> Iterator[_Problem]:
    for one in turn.findings:
        number = turn.error_numbers.get(one.kind)
        is_failure = number or one.kind == "tool_error"
        yield _Problem(ui.Span(one.kind, "bad" if is_failure else "warn"), one.fault, one.message, number)
    if turn.error:
        yield _Problem(ui.status(str(turn.outcome)), "", turn.error, turn.error_numbers.get(str(turn.outcome)))
    if turn.not_analysed and turn.outcome != "no_reply":
        yield _Problem(ui.Span("not analysed", "warn"), "", turn.not_analysed)


def _numbered(word: ui.Span, error_number: int | None) -> ui.Line:
    return [word, f" (error {error_number})" if error_number else ""]
