"""A session's page: its verdict, its first causes, the list of its turns and the turn that is open."""

import time
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from markupsafe import Markup

from captures.errors import NotFound
from captures.output import sections as ui
from captures.output import text
from captures.output.addresses import run_address, turn_address
from captures.reading import StoredTurn, read_turn
from captures.store import Store
from captures.store.following import session_mark, stream_mark
from tachograph.monitor.followed import Followed, Kept, period
from tachograph.monitor.pane import TABS, open_turn, pane
from tachograph.monitor.polling import HAVE, Page, Part, number_in, stamp_of, update
from tachograph.monitor.progress import progress_of
from tachograph.monitor.turn_list import WINDOW, window_of
from tachograph.render.html import fragment, html
from tachograph.views.session import ending_facts, session_facts
from tachograph.views.session_view import COMMON_SPANS, errors_of

_CAUSES = 3
# The totals take at most this share of the time, however fast the turns come.
_TOTALS_SHARE = 0.05


@dataclass(frozen=True, slots=True)
class Wanted:
    # None for the latest.
    number: int | None
    tab: str
    failures_only: bool
    # The first row of the list. None for the rows around the open turn.
    start: int | None

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "Wanted":
        tab = query["tab"] if query.get("tab") in TABS else next(iter(TABS))
        return cls(number_in(query, "n") or None, tab, query.get("show") == "failures", number_in(query, "from"))


def session_page(store: Store, followed: Followed, query: Mapping[str, str]) -> Page:
    wanted, mark = Wanted.of(query), session_mark(store, followed.session)
    streams = {seq: stream_mark(store, seq) for seq in mark.unfinished}
    is_paced = HAVE in query and time.monotonic() < followed.head.due
    head_stamp = followed.head.stamp if is_paced else stamp_of(mark, period())

    def parts() -> dict[str, Part]:
        followed.catch_up(store, mark)
        # A page that is open keeps its list, and shows the last turn instead.
        if (wanted.number or 0) > (turns := len(followed.entries)) and f"{HAVE}-rows" not in query:
            raise NotFound(f"there is no turn {wanted.number}; the session has {text.plural(turns, 'turn')}")
        return {"verdict": Part(head_stamp, partial(_head, store, followed, head_stamp))} | _parts(
            store, followed, streams, wanted
        )

    if HAVE in query:
        return update("session", stamp_of(mark, streams, wanted, head_stamp), query, parts)
    drawn = {name: (part.stamp, Markup(part.draw())) for name, part in parts().items()}
    head = store.catalog.head(followed.session)
    # A session can outlive its run.
    run = head.run if head and head.run and store.runs.exists(head.run) else None
    page = html(
        ui.View(followed.label, []),
        is_live=True,
        template="monitor/session.html",
        session=followed.session,
        run=run and ui.Span(run, link=run_address(run)),
        wanted=wanted,
        parts=drawn,
    )
    return Page(200, "text/html", page.encode(errors="replace"))


def causes_update(store: Store, followed: Followed, query: Mapping[str, str]) -> Page:
    """It reads every turn, so a page asks for it apart from the rest, and seldom."""
    mark = session_mark(store, followed.session)

    def draw() -> str:
        followed.catch_up(store, mark)
        facts = session_facts(store, followed.session)
        typical, causes = facts.figures, followed.masker.record(facts.causes)
        medians = [
            facts.wall_s and text.seconds(facts.wall_s),
            typical.median_ttft_s is not None and f"median TTFT {text.seconds(typical.median_ttft_s)}",
            typical.median_decode_tok_s
            and f"{text.rate(typical.median_decode_tok_s, typical.decode_is_estimate)} tok/s",
        ]
        return fragment(
            "monitor/causes.html",
            causes=causes[:_CAUSES],
            more=len(causes[_CAUSES:]),
            medians=text.listed(medians, " · "),
            turns=len(followed.entries),
            address_of=partial(turn_address, followed.session),
        )

    return update("session", stamp := stamp_of(mark), {HAVE: "", **query}, lambda: {"causes": Part(stamp, draw)})


def _parts(store: Store, followed: Followed, streams: dict[int, int], wanted: Wanted) -> dict[str, Part]:
    mark, number = followed.mark, min(wanted.number or len(followed.entries), len(followed.entries))
    listed = followed.failures if wanted.failures_only else range(1, len(followed.entries) + 1)
    start = bisect_left(listed, number) - WINDOW // 2 if wanted.start is None else wanted.start
    start = max(0, min(start, len(listed) - WINDOW))
    return {
        "progress": Part(stamp_of(mark, streams), partial(_progress, store, followed)),
        "rows": Part(
            stamp_of(mark, start, wanted.failures_only, period()),
            partial(_rows, store, followed, start, wanted.failures_only),
        ),
        "pane": _pane(store, followed, number, wanted.tab, streams),
    }


def _head(store: Store, followed: Followed, stamp: str) -> str:
    if stamp != followed.head.stamp or store.db.losses:
        started, drawn = time.process_time(), _verdict(store, followed)
        followed.head = Kept(stamp, drawn, time.monotonic() + min((time.process_time() - started) / _TOTALS_SHARE, 5))
    return followed.head.html


def _verdict(store: Store, followed: Followed) -> str:
    turn, last = store.derived.last_main_turn(followed.session), None
    if (
        turn
        and (number := followed.numbers.get(turn.seq))
        and (found := read_turn(store, followed.entries[number - 1]))
    ):
        last = StoredTurn(number, followed.entries[number - 1], *found)
    facts = ending_facts(store, followed.session, last)
    session = facts.session
    counts = [
        text.plural(session.turns, "turn"),
        session.side_calls and text.plural(session.side_calls, "side call"),
        text.plural(session.calls, "call"),
        errors_of(session, "error"),
    ]
    tokens = f"{text.count(session.prompt_tokens)} tokens in, {text.count(session.completion_tokens)} out"
    about = [", ".join(session.models), session.prompt_tokens is not None and tokens, text.moment(session.started_at)]
    return fragment(
        "monitor/verdict.html",
        verdict=followed.masker.record(facts.verdict),
        damage=facts.damage,
        counts=text.listed(counts, " · "),
        about=followed.masker.text(text.listed(about, " · ")),
        mark=stamp_of(followed.mark),
    )


def _progress(store: Store, followed: Followed) -> str:
    """Of the latest turn in flight."""
    in_flight = followed.numbers.keys() & set(followed.mark.unfinished) - set(followed.mark.abandoned)
    if not (in_flight and (turn := store.derived.turn(max(in_flight)))):
        return ""
    exchange = store.raw.load_what_is_left(turn.seq, request=False, response=False)
    progress = progress_of(store, turn, exchange, followed.reply_of(store, turn.seq))
    return fragment(
        "monitor/progress.html",
        number=followed.numbers[turn.seq],
        progress=progress,
        so_far=text.seconds(max(0, time.time() - progress.since)),
    )


def _rows(store: Store, followed: Followed, start: int, failures_only: bool) -> str:
    return fragment(
        "monitor/rows.html",
        window=window_of(store, followed, start, failures_only=failures_only),
        turns=len(followed.entries),
        failures=followed.failures,
        failures_only=failures_only,
        legend=COMMON_SPANS,
        address_of=partial(turn_address, followed.session),
    )


def _pane(store: Store, followed: Followed, number: int, tab: str, streams: dict[int, int]) -> Part:
    if not (opened := open_turn(store, followed, number) if number else None):
        note = f"Turn {number} cannot be read." if number else "This session has no turn yet."
        return Part(stamp_of(note), lambda: Markup('<p class="note empty">{}</p>').format(note))
    turn = opened.stored.turn
    # The other tabs read the whole request, which does not change while the reply grows.
    grown = streams.get(turn.seq) if tab == "conversation" else None
    calls = [(call.status, call.settled_by) for call in opened.calls]
    stamp = stamp_of(
        turn.seq, number, tab, turn.outcome, grown, calls, opened.stored.findings, followed.mark.reset_turn
    )
    return Part(stamp, partial(pane, store, followed, opened, tab))
