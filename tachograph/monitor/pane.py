"""The detail pane of a session's page. Only the tab that is open is worked out."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from markupsafe import Markup

from captures.errors import NotFound, StoreDamaged
from captures.output import sections as ui
from captures.output import text
from captures.output.addresses import turn_address
from captures.reading import StoredTurn, read_turn
from captures.sessions.records import Call, Turn, shown_findings
from captures.store import Store
from captures.store.database import decoding
from captures.store.following import request_size
from captures.store.usage import error_count
from tachograph.monitor.dialogue import dialogue_of
from tachograph.monitor.followed import Followed
from tachograph.monitor.turn_list import headline_of
from tachograph.places import options_for_clients
from tachograph.render.html import fragment
from tachograph.views.conversation import gaps_in
from tachograph.views.curl import turn_curl
from tachograph.views.facts import TurnFacts
from tachograph.views.lineage import add_lineage, lineage_note
from tachograph.views.session import turn_facts
from tachograph.views.turn_view import raw_links, turn_view

# The sections of `show --turn` that the conversation or the timing has.
_NOT_OF_THE_REQUEST = ("damage", "figures", "calls", "results", "findings", "conversation")
_LONGEST_CURL = 1 << 20


class OpenTurn(NamedTuple):
    stored: StoredTurn
    calls: list[Call]


class Command(NamedTuple):
    purpose: str
    line: str


def open_turn(store: Store, followed: Followed, number: int) -> OpenTurn | None:
    """None if it cannot be read."""
    entry = followed.entries[number - 1]
    if not (found := read_turn(store, entry)):
        return None
    with decoding(f"the calls of turn {number}"):
        return OpenTurn(StoredTurn(number, entry, *found), store.derived.calls_shown_at(entry.seq))


def pane(store: Store, followed: Followed, opened: OpenTurn, tab: str) -> Markup:
    stored, calls = opened
    facts = turn_facts(stored, stored.entry.id, calls, {})
    with suppress(StoreDamaged), decoding(f"the turns before turn {stored.number}"):
        last_main = store.derived.last_main_turn(followed.session, before=stored.turn.seq)
        add_lineage(facts, stored.turn, last_main, followed.numbers, store.derived.turn, store.derived.calls_of)
    # First, since it shows the masker this turn's bodies.
    followed.request_of(store, stored.turn)
    body = TABS[tab](store, followed, opened, facts)
    return fragment(
        "monitor/pane.html",
        turn=followed.masker.record(facts),
        status=headline_of(stored.turn, shown_findings(stored.findings, calls), calls).status,
        figures=_figures(facts),
        address=turn_address(followed.session, stored.number),
        raw_links=raw_links(facts).links,
        tab=tab,
        tabs=TABS,
        body=body,
    )


def _figures(turn: TurnFacts) -> str:
    if turn.outcome is None:
        return ""
    written = text.count(turn.completion_tokens, turn.completion_tokens_estimate)
    cached = "" if turn.cached_tokens is None else f" ({text.count(turn.cached_tokens)} cached)"
    ttft, took = (text.marked(text.seconds(one), turn.suspect) for one in (turn.ttft_s, turn.duration_s))
    decode = text.marked(text.rate(turn.decode_tok_s, turn.decode_is_estimate), turn.suspect)
    tokens = f"{text.count(turn.prompt_tokens)} in{cached}, {written} out"
    return f"{tokens} · TTFT {ttft}{turn.load_note} · {decode} tok/s · took {took}"


def _conversation(store: Store, followed: Followed, opened: OpenTurn, facts: TurnFacts) -> Markup:
    turn, masker = opened.stored.turn, followed.masker
    dialogue = dialogue_of(store, followed, turn, opened.calls, error_count(store, followed.session).numbers)
    # That it follows the turn just above it goes without saying.
    is_plain = facts.previous_turn == facts.turn - 1 and not facts.previous_model
    place = "" if is_plain or facts.turn == 1 else lineage_note(facts)
    reset_after = followed.numbers.get(followed.mark.reset_turn)
    notes = [
        place and f"{place[0].upper()}{place[1:]}.",
        *dialogue.notes,
        *gaps_in(store.raw.load_what_is_left(turn.seq)),
        *(f"Suspect timing: {doubt}." for doubt in facts.suspect),
        reset_after and turn.seq <= followed.mark.reset_turn and _reset_note(reset_after),
    ]
    problems = [
        *([("bad", f"stopped ({facts.stop.code})", facts.stop.reason)] if facts.stop else []),
        *([("bad", str(facts.outcome), facts.error)] if facts.error else []),
        *([("warn", "not analysed", facts.not_analysed)] if facts.not_analysed else []),
        # A tool's error stands with its call.
        *(("warn", one.kind, one.message) for one in facts.findings if one.kind != "tool_error"),
    ]
    return fragment(
        "monitor/conversation.html",
        dialogue=dialogue,
        notes=masker.record([note for note in notes if note]),
        problems=masker.record(problems),
        is_in_flight=turn.outcome is None,
    )


def _reset_note(after: int) -> str:
    return f"The session was reset after turn {after}, so this turn no longer counts against its limits."


def _sections(store: Store, followed: Followed, number: int) -> list[ui.Section]:
    """Those of `show --turn`, with what the whole session gives away masked as well."""
    view = turn_view(store, followed.session, number, 0, mask=True, informed=followed.masker)
    return followed.masker.record(view.sections)


def _request(store: Store, followed: Followed, opened: OpenTurn, facts: TurnFacts) -> Markup:
    sections = [one for one in _sections(store, followed, facts.turn) if one.id not in _NOT_OF_THE_REQUEST]
    head, change = sections.pop(0), next(one for one in sections if one.id == "change")
    change.blocks = change.blocks or [ui.Paragraph(_unchanged(store, opened.stored.turn, facts))]
    sections = [change, *(one for one in sections if one is not change)]
    details = [block for block in head.blocks if isinstance(block, ui.Paragraph)]
    return fragment("monitor/sections.html", sections=[*sections, ui.Section(head.id, "Details", [*details])])


def _unchanged(store: Store, turn: Turn, facts: TurnFacts) -> str:
    if not (turn.previous and (earlier := store.derived.turn(turn.previous))):
        return "It has no turn before it in its conversation."
    if not (earlier.digests and turn.digests.startswith(earlier.digests)):
        return f"Its messages could not be compared with those of turn {facts.previous_turn}."
    added = text.plural(turn.length - earlier.length, "message")
    return f"It adds {added} to turn {facts.previous_turn}, whose model, tools and history it keeps."


def _timing(store: Store, followed: Followed, opened: OpenTurn, facts: TurnFacts) -> Markup:
    sections = _sections(store, followed, facts.turn)
    charts = [block for one in sections if one.id == "conversation" for block in one.blocks if type(block) is ui.Charts]
    figures = [one for one in sections if one.id == "figures"]
    return fragment("monitor/sections.html", sections=[*figures, ui.Section("arrival", "", [*charts])])


def _commands(store: Store, followed: Followed, opened: OpenTurn, facts: TurnFacts) -> Markup:
    backend = store.raw.load_what_is_left(facts.seq, request=False, response=False).backend
    # An imported address may be anybody's, and a command must not send the conversation there unseen.
    is_own = store.raw.was_recorded_here(facts.seq) and followed.masker.text(backend) == backend
    target = ["--backend", backend if is_own else "URL"]

    # A name that starts with a dash would be taken for an option. A label never does.
    session = followed.label.lstrip("-") if followed.session.startswith("-") else followed.session

    def line(name: str, *options: str) -> str:
        store_options = options_for_clients(store.location)
        return shlex.join(["tachograph", name, session, "--turn", str(facts.turn), *options, *store_options])

    commands = [
        Command("Print the curl command, to save it", line("show", "--curl")),
        Command("Send it again, five times", line("replay", *target, "--repeats", "5")),
        Command("Shrink it to the smallest request that still fails", line("shrink", *target, "-o", "bug.sh")),
        Command("Run the agent again from here. Put its command for COMMAND", line("fork", *target) + " -- COMMAND"),
    ]
    curl, notes = "", ["the request is too long for a page; `show --curl`, above, prints it"]
    try:
        if request_size(store, facts.seq) <= _LONGEST_CURL:
            curl, notes = turn_curl(store, opened.stored.entry, informed=followed.masker)
    except NotFound as error:
        notes = [str(error)]
    return fragment("monitor/commands.html", commands=commands, curl=curl, notes=notes)


TABS: dict[str, Callable[[Store, Followed, OpenTurn, TurnFacts], Markup]] = {
    "conversation": _conversation,
    "request": _request,
    "timing": _timing,
    "commands": _commands,
}
