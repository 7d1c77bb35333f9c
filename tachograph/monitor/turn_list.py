"""The list of a session's turns, a window at a time."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from captures import jsonio
from captures.agents.base import Role
from captures.checks.finding import Finding
from captures.jsonio import shorten
from captures.masking import Masker
from captures.output import sections as ui
from captures.output import text
from captures.reading import read_turn
from captures.session_secrets import bodies_of
from captures.sessions.records import Call, CallStatus, Turn, shown_findings
from captures.store import Store
from captures.store.database import decoding
from captures.wire.request import ToolCall
from tachograph.monitor.followed import FAILING_KINDS, Followed
from tachograph.render.geometry import Axis
from tachograph.views.session_view import time_bars
from tachograph.views.time_split import seconds_to_results, split_reply

WINDOW = 80
_PREVIEW_CHARS, _PREVIEW_CALLS = 200, 4


class Headline(NamedTuple):
    """How a turn went, in a word or two. A turn whose call failed is not `ok`, however well its reply ended."""

    status: ui.Span
    # Empty unless it failed.
    problem: str = ""


@dataclass(slots=True)
class Row:
    number: int
    # In the list as it is filtered, from 0.
    place: int
    headline: Headline
    role: str = ""
    # The person's words, if it brings any. Then what the model said, and its calls.
    asked: str = ""
    said: str = ""
    calls: str = ""
    took: str = ""
    in_flight_since: float | None = None
    is_before_reset: bool = False
    # End to end, with their lengths in percent.
    bars: tuple[ui.Bar, ...] = ()


class Window(NamedTuple):
    rows: list[Row]
    # Of the whole list.
    length: int
    # The time at the right end of the bars.
    scale: str


def headline_of(turn: Turn, findings: list[Finding], calls: list[Call]) -> Headline:
    failed = [call for call in calls if call.status is CallStatus.FAILED]
    if turn.outcome != "ok":
        problem = turn.stop.reason if turn.stop else turn.report.error or ""
        return Headline(ui.status(turn.outcome or "in flight"), problem)
    if failed:
        count = "call failed" if len(failed) == 1 else f"{len(failed)} calls failed"
        return Headline(ui.Span(count, "bad"), failed[0].detail)
    if harmful := [finding for finding in findings if finding.kind in FAILING_KINDS]:
        return Headline(ui.Span(harmful[0].kind, "bad"), harmful[0].message)
    if findings:
        return Headline(ui.Span(findings[0].kind, "warn"))
    if turn.report.not_analysed:
        return Headline(ui.Span("not analysed", "neutral"))
    if doubtful := [call for call in calls if call.status is CallStatus.UNKNOWN]:
        word = "unknown" if doubtful[0].has_result else "no result" if doubtful[0].settled_by else "called"
        return Headline(ui.Span(word, "neutral"))
    return Headline(ui.status("ok"))


def window_of(store: Store, followed: Followed, start: int, *, failures_only: bool) -> Window:
    listed = followed.failures if failures_only else range(1, len(followed.entries) + 1)
    numbers = listed[start : start + WINDOW]
    read = {number: read_turn(store, followed.entries[number - 1]) for number in numbers}
    turns = [found[0] for found in read.values() if found]
    with decoding("the calls of some turns"):
        calls = {turn.seq: store.derived.calls_shown_at(turn.seq) for turn in turns}
        bars = _bars(store, turns, calls)
    _read_previews(store, followed, turns)
    axis = Axis([sum(bar.length for bar in own) for own in bars.values()] or [1])
    rows = []
    for place, (number, found) in enumerate(read.items(), start):
        if not found:
            rows.append(Row(number, place, Headline(ui.Span("damaged", "bad"), "This turn cannot be read.")))
            continue
        turn, own = found[0], calls[found[0].seq]
        headline = headline_of(turn, shown_findings(found[1], own), own)
        said, arguments = followed.said.get(turn.seq, ("", {}))
        failed_first = sorted(own, key=lambda call: call.status is not CallStatus.FAILED)[:_PREVIEW_CALLS]
        made = " · ".join(f"{call.name} {arguments.get(call.position, call.arguments)}" for call in failed_first)
        rows.append(
            Row(
                number,
                place,
                headline._replace(problem=followed.masker.text(headline.problem)),
                role="" if turn.role is Role.MAIN else turn.role.value,
                asked=followed.masker.text(followed.asked.get(turn.seq, "")),
                said=followed.masker.text(said),
                calls=followed.masker.text(made),
                took=text.marked(text.seconds(turn.report.duration_s), turn.report.suspect),
                in_flight_since=None if turn.outcome else turn.started_at,
                is_before_reset=turn.seq == followed.mark.reset_turn,
                bars=tuple(bar._replace(length=axis.at(bar.length)) for bar in bars[turn.seq]),
            )
        )
    return Window(rows, len(listed), f"{axis.ticks[-1][1]} s")


def _bars(store: Store, turns: list[Turn], calls: dict[int, list[Call]]) -> dict[int, list[ui.Bar]]:
    """Each turn's own time, and then the wait for its results."""
    known, bars = {turn.seq: turn for turn in turns}, {}
    for turn in turns:
        split = split_reply(turn)
        answered = (call.settled_by for call in calls[turn.seq] if call.has_result and call.position is not None)
        if (seq := next(answered, None)) and (later := known.get(seq) or store.derived.turn(seq)):
            split.tools_s = seconds_to_results(turn, later) or 0
        bars[turn.seq] = time_bars(split)
    return bars


def _read_previews(store: Store, followed: Followed, turns: list[Turn]) -> None:
    """They are masked before they are cut, and again when they are shown, since more may be known by then."""

    def preview(words: str) -> str:
        return shorten(followed.masker.text(shorten(words, 10 * _PREVIEW_CHARS)), _PREVIEW_CHARS)

    for turn in turns:
        if turn.outcome and turn.seq not in followed.said:
            reply = followed.reply_of(store, turn.seq)
            values = {at: _values(call, followed.masker) for at, call in enumerate(reply.calls[:_PREVIEW_CALLS])}
            followed.said[turn.seq] = preview(reply.content), {at: preview(one) for at, one in values.items()}
    prompted = [turn for turn in turns if not turn.is_automatic and turn.seq not in followed.asked]
    for turn, _, request, _, length, _ in bodies_of(store, prompted):
        last = next((one for one in reversed(request.messages[:length]) if not one.is_system), None)
        followed.asked[turn.seq] = preview(last.text) if last and last.role == "user" else ""


def _values(call: ToolCall, masker: Masker) -> str:
    """A row has no room for the names of the arguments. Those may give a credential away, so they go last."""
    with suppress(RecursionError):
        if len(call.arguments) < 100 * _PREVIEW_CHARS and (arguments := call.parsed_arguments()):
            values = masker.json(arguments).values()
            return ", ".join(one if isinstance(one, str) else jsonio.dumps(one).decode() for one in values)
    return call.arguments
