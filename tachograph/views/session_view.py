"""The sections of a session, and the list of sessions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from urllib.parse import quote

from captures.output import sections as ui
from captures.output import text
from captures.output.addresses import turn_address
from captures.servers import server_named
from captures.sessions.records import FileState
from captures.timing import ALL_FIGURES
from tachograph.records import Session
from tachograph.views.damage import damage_section
from tachograph.views.explanation import first_causes, notes_section
from tachograph.views.facts import ServedModel, SessionFacts, TimeSplit, TurnFacts, Typical
from tachograph.views.files_view import files_section
from tachograph.views.hardware import machine_section
from tachograph.views.lineage import lineage_note
from tachograph.views.prompt import report_sections
from tachograph.views.turn_view import (
    calls_section,
    findings_section,
    outcome_of,
    raw_links,
    turn_body,
    turn_link,
)
from tachograph.views.verdict import unread_note

# Each part of the time, with its meaning and its colour. A lunch break between turns would squeeze a chart.
_SPANS = {
    "load_s": ("loading the model", 7),
    "waiting_s": ("waiting for the first token", 1),
    "reasoning_s": ("reasoning", 3),
    "output_s": ("output", 0),
    "not_streamed_s": ("replies that were not streamed", 4),
    "untimed_s": ("imported replies, not timed in parts", 6),
    "tools_s": ("tools", 2),
    "side_calls_s": ("side calls (compression, titles)", 5),
    "suspect_s": ("suspect timing, not split", 6),
    "proxy_s": ("waiting in the proxy", None),
    "between_turns_s": ("between turns (the person, the agent)", None),
}
_ALWAYS_SHOWN = ("waiting_s", "reasoning_s", "output_s", "tools_s")
# Their meanings, by colour.
COMMON_SPANS = {_SPANS[name][1]: _SPANS[name][0] for name in _ALWAYS_SHOWN}
_MOST_LANES = 30
_CSV_COLUMNS = ("turn", "role", "model", "outcome", "prompt_tokens", "cached_tokens", "completion_tokens", *ALL_FIGURES)


def session_view(facts: SessionFacts) -> ui.View:
    sections = [
        damage_section(facts.damage),
        _verdict(facts),
        first_causes(facts),
        _scores(facts),
        _time(facts),
        notes_section(facts.notes),
        _turns(facts),
        _conversations(facts.turns),
        calls_section(facts.calls),
        files_section(facts.folder),
        _context(facts),
        *report_sections(facts.prompts),
        findings_section(facts.turns),
        _bullets("strengths", "Strengths", [*facts.strengths]),
        _bullets("weaknesses", "Weaknesses", [" ".join([cause.message, *cause.evidence]) for cause in facts.causes]),
        machine_section(facts.hardware),
        ui.Section(
            "turns",
            "Conversation",
            [_folded(facts.session.id, turn) for turn in facts.turns],
            is_detail=True,
            place=ui.Place.END,
        ),
    ]
    records = [
        {name: getattr(turn, name) for name in _CSV_COLUMNS}
        | {"estimated": " ".join(turn.estimated), "calls": " ".join(turn.calls), "error": turn.error}
        | {"findings": " ".join(finding.kind for finding in turn.findings), "suspect": "; ".join(turn.suspect)}
        for turn in facts.turns
    ]
    return ui.View(facts.session.label or facts.session.id, sections, records, is_redacted=facts.is_redacted)


def sessions_table(sessions: list[Session]) -> ui.Table:
    columns = [*ui.words("Label", "Id"), *ui.words("Last used", drop=1), ui.Column("Model", "word", 3, 28)]
    columns += [*ui.figures("Turns"), *ui.figures("Calls", drop=2), *ui.figures("Errors")]
    columns += [*ui.figures("Findings", drop=4), *ui.words("Last turn")]
    has_checks = any(one.check for one in sessions)
    columns += ui.words("Check") if has_checks else []
    rows: list[list[ui.Line]] = [
        [
            ui.Span(one.label or "", link=(link := f"session?id={quote(one.id)}")),
            ui.Span(text.short_id(one.id), link="" if one.label else link),
            text.moment(one.last_at),
            ", ".join(one.models),
            *(str(one.turns), str(one.calls)),
            [ui.Meter(one.errors, one.max_errors, True), errors_of(one)]
            if one.max_errors is not None
            else errors_of(one),
            str(sum(one.findings.values())),
            outcome_of(one.outcome, one.stop) if one.turns else text.UNKNOWN,
            *([ui.status(one.check) if one.check else text.UNKNOWN] if has_checks else []),
        ]
        for one in sessions
    ]
    return ui.Table(columns, rows)


def errors_of(session: Session, noun: str = "") -> str:
    counted = text.plural(session.errors, noun) if noun else text.count(session.errors)
    since = " since the reset" if session.reset_at else ""
    return counted + since + ("" if session.max_errors is None else f" (cap {session.max_errors})")


def headline(facts: SessionFacts) -> Iterator[str]:
    """The session's figures in a few lines."""
    session, typical = facts.session, facts.figures
    counts = [
        facts.conversations > 1 and text.plural(facts.conversations, "conversation"),
        text.plural(session.turns, "turn"),
        session.side_calls and text.plural(session.side_calls, "side call"),
        text.plural(session.calls, "call"),
        errors_of(session, "error"),
    ]
    yield text.listed(counts) + ("" if facts.wall_s is None else f" in {text.seconds(facts.wall_s)}")
    has_tokens = session.prompt_tokens is not None or session.completion_tokens is not None
    decode = text.rate(typical.median_decode_tok_s, typical.decode_is_estimate)
    speeds = [
        typical.median_ttft_s is not None and f"median TTFT {text.seconds(typical.median_ttft_s)}",
        facts.time.load_s and f"model load {text.seconds(facts.time.load_s)}",
        typical.median_decode_tok_s is not None and f"median decode {decode} tok/s",
        typical.suspect_turns and _left_out(typical),
        has_tokens and f"{text.count(session.prompt_tokens)} tokens in, {text.count(session.completion_tokens)} out",
    ]
    if any(speeds):
        yield text.listed(speeds)
    if facts.unread_results:
        yield unread_note(facts.unread_results)
    if session.findings:
        yield f"findings: {text.tallies(session.findings)}"
    if stops := Counter(turn.stop.code for turn in facts.turns if turn.stop and turn.stop != session.stop):
        yield f"{'other stops' if session.stop else 'stops'}: {text.tallies(stops)}"


def _left_out(typical: Typical) -> str:
    turns, why = text.plural(typical.suspect_turns, "turn"), text.why_suspect(typical.suspect_reasons)
    return f"{turns} with suspect timing left out of TTFT and decode{why}"


def _verdict(facts: SessionFacts) -> ui.Section:
    session, verdict, typical = facts.session, facts.verdict, facts.figures
    values = {
        "Duration": text.seconds(facts.wall_s),
        "Turns": text.count(session.turns),
        **({"Side calls": text.count(session.side_calls)} if session.side_calls else {}),
        "Calls": text.count(session.calls),
        "Errors": errors_of(session),
        "Median TTFT": text.seconds(typical.median_ttft_s),
        "Median decode": f"{text.rate(typical.median_decode_tok_s, typical.decode_is_estimate)} tok/s",
        **({"Suspect turns, left out": text.count(typical.suspect_turns)} if typical.suspect_turns else {}),
        "Tokens in": text.count(session.prompt_tokens),
        "Tokens out": text.count(session.completion_tokens),
    }
    names = [
        f"{session.label} ({session.id})" if session.label else session.id,
        *([f"Hermes session {', '.join(ids)}"] if (ids := [*filter(None, session.agent_ids or ())]) else []),
        text.moment(session.started_at),
        text.listed([", ".join(session.models) or "unknown model", ", ".join(facts.backends)], " on "),
        *dict.fromkeys(_server(one) for one in facts.servers if one.server),
    ]
    blocks: list[ui.Block] = [ui.Paragraph(verdict.reason)]
    for file in facts.deliverables:
        state = ui.Span(file.state, "warn") if file.state == FileState.UNCHANGED else ui.status(file.state)
        blocks.append(ui.Paragraph(["Expected file ", ui.Span(file.path, "code"), ": ", state]))
    if facts.check:
        blocks.append(ui.Paragraph(["Check: ", ui.status(facts.check.state)]))
        blocks += [ui.Quote(facts.check.output)] if facts.check.output and facts.check.exit_status != 0 else []
    blocks += [ui.Figures(values, list(headline(facts))), ui.Paragraph(" · ".join(names), is_note=True)]
    return ui.Section("verdict", verdict.title, blocks, tone=verdict.state)


def _server(served: ServedModel) -> str:
    context = served.context_tokens and f"with a context of {text.count(served.context_tokens)} tokens"
    return text.listed([server_named(served.server).title, context], " ")


def _bullets(id: str, title: str, lines: list[ui.Line]) -> ui.Section:
    return ui.Section(id, title, [ui.Bullets(lines)] if lines else [], is_detail=True)


def _scores(facts: SessionFacts) -> ui.Section:
    if not facts.scores:
        return ui.Section("scores", "Scores", [])
    rates = {"overall": facts.scores.overall, **facts.scores.categories}
    rows = [[name, str(rate.cases), str(rate)] for name, rate in rates.items()]
    table = ui.Table(["Category", *ui.figures("Tasks", "Score (95% interval)")], rows)
    note = f"Given by another harness. The report of {facts.scores.run} has each task."
    return ui.table_section("scores", "Scores", table, note)


def _turns(facts: SessionFacts) -> ui.Section:
    columns = [*ui.words("Turn"), *ui.figures("At", "In"), *ui.figures("Cached", drop=1)]
    has_losses = any(turn.cache_loss for turn in facts.turns)
    columns += ui.figures("Reread") if has_losses else []
    columns += ui.figures("Out", "TTFT", "tok/s", "Took")
    has_loads = any(turn.load_s for turn in facts.turns)
    columns += ui.figures("Load") if has_loads else []
    columns += ui.figures("Reasoning", "Output", "Tools", drop=None)
    rows: list[list[ui.Line]] = [
        [
            turn_link(turn.turn, turn.name),
            *(text.seconds(turn.at_s), text.count(turn.prompt_tokens), text.count(turn.cached_tokens)),
            *([_reread(turn)] if has_losses else []),
            text.count(turn.completion_tokens, turn.completion_tokens_estimate),
            *_speeds(turn),
            *([text.marked(text.seconds(turn.load_s), turn.suspect)] if has_loads else []),
            *(text.seconds(s or None) for s in (turn.spans.reasoning_s, turn.spans.output_s, turn.spans.tools_s)),
            outcome_of(turn.outcome, turn.stop),
            text.tallies(Counter(turn.calls)),
        ]
        for turn in facts.turns
    ]
    legend = f"{text.ESTIMATE} estimate, {text.UNKNOWN} not measured, ? suspect timing; `show --turn N` says why"
    if facts.figures.suspect_turns:
        legend += f". The medians leave out suspect turns{text.why_suspect(facts.figures.suspect_reasons)}."
    return ui.table_section(
        "timeline", "Turns", ui.Table([*columns, *ui.words("Outcome"), "Calls"], rows), legend, place=ui.Place.END
    )


def _reread(turn: TurnFacts) -> ui.Span:
    if not (loss := turn.cache_loss):
        return ui.Span("")
    return ui.Span(f"{text.ESTIMATE if loss.details['is_estimate'] else ''}{loss.details['lost_tokens']:,}", "warn")


def _conversations(turns: list[TurnFacts]) -> ui.Section:
    """Where a conversation starts or the model changes. One conversation with one model has no such place."""
    members = defaultdict(list)
    for turn in turns:
        members[turn.conversation].append(turn.turn)
    marked = [turn for turn in turns if turn.starts_conversation or turn.previous_model]
    rows: list[list[ui.Line]] = [
        [
            turn_link(turn.turn),
            lineage_note(turn),
            ", ".join(text.ranges(members[turn.conversation] if turn.starts_conversation else [])),
        ]
        for turn in (marked if len(marked) > 1 else [])
    ]
    table = ui.Table([*ui.figures("Turn"), "What changes", ui.Column("Its turns", most_chars=40)], rows)
    return ui.table_section("conversations", "Conversations and models", table)


def _speeds(turn: TurnFacts) -> list[str]:
    """Its TTFT, decode rate and duration."""
    decode = text.rate(turn.decode_tok_s, turn.decode_is_estimate)
    return [
        text.marked(one, turn.suspect) for one in (text.seconds(turn.ttft_s), decode, text.seconds(turn.duration_s))
    ]


def _time(facts: SessionFacts) -> ui.Section:
    spent, main = asdict(facts.time), facts.main_turns
    total = sum(spent.values())
    # Zero would be a claim about the imported and the suspect replies too.
    always = () if any(turn.is_imported or turn.suspect for turn in main) else _ALWAYS_SHOWN
    rows: list[list[ui.Line]] = [
        [meaning, text.seconds(spent[name]), [f"{spent[name] / total:4.0%} ", ui.Meter(spent[name], total)]]
        for name, (meaning, _) in _SPANS.items()
        if total and (spent[name] or name in always)
    ]
    section = ui.table_section(
        "time", "Where the time went", ui.Table(["Spent on", *ui.figures("Time"), *ui.words("Share")], rows)
    )
    if rows:
        columns = {turn.turn: _drawn(turn.spans) for turn in main}
        # The bars of a long session's waterfall are too thin to show each turn's parts.
        stacks = [ui.Charts([ui.Stacks("Each turn", "seconds", "turn", columns)])] if len(main) > _MOST_LANES else []
        section.blocks[:0] = [*stacks, ui.Charts([_waterfall(main, facts.time)])]
    return section


def _drawn(spans: TimeSplit) -> list[tuple[int, float]]:
    return [(colour, getattr(spans, name)) for name, (_, colour) in _SPANS.items() if colour is not None]


def time_bars(spans: TimeSplit) -> list[ui.Bar]:
    """Its parts that took any time, in their order. Each starts at zero."""
    parts = ((getattr(spans, name), colour, meaning) for name, (meaning, colour) in _SPANS.items())
    return [
        ui.Bar(0, s, colour, f"{meaning}: {text.seconds(s)}")
        for s, colour, meaning in parts
        if s and colour is not None
    ]


def _waterfall(main: list[TurnFacts], total: TimeSplit) -> ui.Lanes:
    """The main turns end to end. A long session has a lane for each stretch of turns, with their times added up."""
    # Imported and suspect time share a colour.
    meanings = {colour: meaning for name, (meaning, colour) in _SPANS.items() if getattr(total, name)}
    if total.untimed_s and total.suspect_s:
        meanings[_SPANS["suspect_s"][1]] = "imported or suspect, not split"
    unit, size = ("minutes", 60) if sum(length for _, length in _drawn(total)) > 300 else ("seconds", 1)
    stride, clock, lanes = 1 if len(main) <= _MOST_LANES else math.ceil(len(main) / 10), 0.0, []
    for stretch in (main[start : start + stride] for start in range(0, len(main), stride)):
        bars = []
        for parts in zip(*(_drawn(turn.spans) for turn in stretch), strict=True):
            if length := sum(length for _, length in parts):
                colour = parts[0][0]
                bars.append(ui.Bar(clock / size, length / size, colour, f"{meanings[colour]}: {text.seconds(length)}"))
                clock += length
        first, last = stretch[0].turn, stretch[-1].turn
        lanes.append(ui.Lane(turn_link(first, f"Turn {first}" if first == last else f"{first}–{last}"), bars=bars))
    return ui.Lanes("", unit, lanes, legend={colour: meanings[colour] for colour, length in _drawn(total) if length})


def _context(facts: SessionFacts) -> ui.Section:
    main = facts.main_turns
    growth = {
        "prompt": [(turn.turn, turn.prompt_tokens) for turn in main],
        "cached": [(turn.turn, turn.cached_tokens) for turn in main],
    }
    ttfts = [(turn.prompt_tokens, turn.ttft_s) for turn in main if not turn.suspect]
    no_ttft = "No turn has both a trusted TTFT and a token count."
    no_counts = "The backend sent no token counts."
    plots = [
        ui.Plot("TTFT against prompt size", "seconds", "prompt tokens", {"TTFT": ttfts}, "dots", no_ttft),
        ui.Plot("Context growth and cache hits", "tokens", "turn", dict(growth), if_empty=no_counts, x_is_whole=True),
    ]
    blocks: list[ui.Block] = [ui.Charts(plots)]
    if facts.session.prompt_tokens and facts.figures.cache_hit_rate is None:
        plots[1].unit = "tokens; the backend gives no cache count"
        remedies = dict.fromkeys(server_named(one.server).remedies.cache_counts for one in facts.servers)
        blocks.append(ui.Paragraph(" ".join(["No cache count came.", *remedies]), is_note=True))
    return ui.Section("context", "Context", blocks if main else [], is_detail=True)


def _folded(session: str, turn: TurnFacts) -> ui.Folded:
    tokens = (
        f"{text.count(turn.prompt_tokens)} in, {text.count(turn.completion_tokens, turn.completion_tokens_estimate)}"
    )
    ttft, decode, took = _speeds(turn)
    summary: ui.Line = [
        *(ui.Span(f"Turn {turn.name}", "bold"), ui.status(turn.outcome or "in flight")),
        ui.Span(f"{tokens} out · TTFT {ttft}{turn.load_note} · {decode} tok/s · took {took}", "note"),
        ui.Span(", ".join(turn.calls[:6]), "code"),
    ]
    in_full = ui.Span(f"Open turn {turn.turn} in full", link=turn_address(session, turn.turn))
    problems = [ui.Paragraph([ui.Span(finding.kind, "warn"), f" {finding.message}"]) for finding in turn.findings]
    has_failed = bool(turn.error or turn.stop or turn.error_numbers)
    return ui.Folded(
        str(turn.turn), summary, [raw_links(turn, in_full), *problems, *turn_body(turn)], is_open=has_failed
    )
