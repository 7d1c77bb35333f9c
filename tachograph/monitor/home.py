"""The monitor's first page: what is happening now, and what is stored."""

import time
from collections.abc import Iterator
from itertools import islice
from urllib.parse import quote

from captures.apis.reader import read_reply
from captures.credentials.values import is_mixed
from captures.masking import Masker
from captures.output import sections as ui
from captures.output import text
from captures.reading import read_bodies
from captures.search.secrets import learn_what_was_said
from captures.session_secrets import learn_beside_messages, learn_exchange
from captures.store import Entry, Store
from captures.store.database import decoding
from captures.wire.request import Request
from proxy.telemetry.host import is_on_this_machine
from tachograph.library import load_session
from tachograph.monitor.finder import Form, said_section
from tachograph.monitor.progress import progress_of
from tachograph.views.damage import damage_note, damage_section
from tachograph.views.hardware import machine_plots, series_of, whose_readings
from tachograph.views.run_list import running_lines, runs_blocks
from tachograph.views.session_view import sessions_table

PAGE_ROWS, _NEWEST_RUNS = 25, 10
_WINDOW_S, _RECENT_TURNS = 600, 60
_MOST_STREAMS, _TAIL_CHARS, _LONGEST_KEY = 6, 500, 20_000


def home_view(store: Store, form: Form, page: int) -> ui.View:
    now = time.time()
    with store.db.reading():
        sections = [
            ui.Section("now", "Running now", [*running_lines(store), *_streams(store, now)]),
            said_section(store, form),
            _sessions(store, form, page),
            _runs(store, form.q.lower()),
            _rolling(store, now),
        ]
    return ui.View("Monitor", [damage_section(damage_note(store)), *sections])


def _streams(store: Store, now: float) -> Iterator[ui.Block]:
    streams = [entry for entry in store.raw.unfinished() if entry.api and store.db.is_alive(entry.writer)]
    for entry in streams[:_MOST_STREAMS]:
        yield from _stream(store, entry, now)
    if not streams or len(streams) > _MOST_STREAMS:
        note = f"And {len(streams) - _MOST_STREAMS} more." if streams else "No reply is in flight."
        yield ui.Paragraph(note, is_note=True)


def _stream(store: Store, entry: Entry, now: float) -> Iterator[ui.Block]:
    exchange, turn = store.raw.load_what_is_left(entry.seq), store.derived.turn(entry.seq)
    reply, session = read_reply(exchange, Request()), entry.session or ""
    progress = turn and progress_of(store, turn, exchange, reply)
    state = progress and text.listed([progress.doing, progress.note], " · ")
    masker, label = Masker(), store.catalog.label_of(session) or session
    learn_what_was_said(masker, store, session, entry.seq)
    learn_beside_messages(masker, exchange, read_bodies(exchange, turn)[0] if turn and turn.digests else None)
    masker.learn([reply.reasoning, reply.content, *(call.arguments for call in reply.calls)])
    masker.learn_label(label)
    name = ui.Span(masker.text(label), link=f"session?id={quote(session)}")
    note = text.listed([turn and turn.model, f"{text.seconds(now - exchange.started_at)} so far", state], " · ")
    yield ui.Paragraph([name, " ", ui.Span(masker.text(note), "note")])
    if written := text.listed(
        [reply.reasoning, reply.content, *(f"{c.name} {c.arguments}" for c in reply.calls)], "\n"
    ):
        # The ellipsis says that it may break off inside a credential.
        yield ui.Quote(masker.text(f"{written[-_LONGEST_KEY:]}…")[-_TAIL_CHARS:].removesuffix("…"), "assistant")


def _rolling(store: Store, now: float) -> ui.Section:
    with decoding("the figures of a recent turn"):
        recent = store.derived.latest_main_turns(_RECENT_TURNS)
    trusted = [(-age, turn.report) for age, turn in enumerate(recent) if not turn.report.suspect]
    ttfts = [(place, report.ttft_s) for place, report in trusted]
    rates = [(place, report.decode_tok_s) for place, report in trusted]
    why = text.why_suspect(reason for turn in recent for reason in turn.report.suspect)
    left_out = f"The charts leave out {text.plural(len(recent) - len(trusted), 'turn')} with suspect timing{why}."
    notes = [ui.Paragraph(left_out, is_note=True)] if len(trusted) < len(recent) else []
    no_ttft = "No turn has a trusted TTFT yet." if notes else "No streamed turn yet."
    x_name, unit = "turns from the latest", "tok/s, estimates included"
    by_second = series_of(store.samples.between(now - _WINDOW_S, now), now)
    by_minute = {name: [[at / 60, value] for at, value in points] for name, points in by_second.items()}
    plots = [
        ui.Plot("TTFT", "seconds", x_name, {"TTFT": ttfts}, if_empty=no_ttft, x_is_whole=True),
        ui.Plot(
            "Decode rate", unit, x_name, {"rate": rates}, if_empty="No turn has a decode rate yet.", x_is_whole=True
        ),
        *machine_plots(by_minute, "minutes from now", -1),
    ]
    latest = store.raw.load_what_is_left(recent[0].seq, request=False, response=False) if recent else None
    return ui.Section(
        "rolling",
        "Recent turns and this machine",
        [ui.Charts(plots), *notes, *whose_readings(not latest or is_on_this_machine(latest.backend))],
    )


def _sessions(store: Store, form: Form, page: int) -> ui.Section:
    start, end = (page - 1) * PAGE_ROWS, page * PAGE_ROWS + 1
    found = store.catalog.find(form.q, form.wanted, None if form.show == "with errors" else end)
    ids = list(islice((one for one in found if form.keeps(store, one)), start, end))
    (masker := Masker()).learn([store.catalog.opening_of(session) for session in ids])
    for session in ids[:PAGE_ROWS]:
        _learn_for_label(masker, store, session)
    table = sessions_table(masker.record([load_session(store, session) for session in ids[:PAGE_ROWS]]))
    why_none = "No session matches" + (" by its name, model, tools or backend." if form.q else ".")
    why_none = "Nothing is recorded yet." if form == Form() else why_none
    nothing = ui.Paragraph(why_none, is_note=True)
    steps = {"Newer": page - 1, "Older": page + 1 if len(ids) > PAGE_ROWS else 0}
    links = [ui.Span(name, link=form.address(page=n)) for name, n in steps.items() if n]
    links.append(ui.Span("Statistics", link="stats"))
    return ui.Section("sessions", "Sessions", [table if ids else nothing, ui.Links(links)])


def _learn_for_label(masker: Masker, store: Store, session: str) -> None:
    """Only a later message may tell that an opening word is a credential. Few sessions open with such a word."""
    words = store.catalog.opening_of(session).split()[:5]
    if any(len(word) >= 8 and is_mixed(word) for word in words) and (turn := store.derived.last_main_turn(session)):
        exchange = store.raw.load_what_is_left(turn.seq)
        learn_exchange(masker, exchange, read_reply(exchange, Request()))


def _runs(store: Store, search: str) -> ui.Section:
    most = PAGE_ROWS if search else _NEWEST_RUNS
    runs = store.runs.matching(search, most + 1) if search else store.runs.newest(most + 1)
    blocks = list(runs_blocks(store, runs[:most]))
    if runs[most:]:
        note = "Search for an older run by its id, kind or backend. `tachograph runs` lists them all."
        blocks.append(ui.Paragraph(note, is_note=True))
    return ui.Section("runs", "Runs", blocks)
