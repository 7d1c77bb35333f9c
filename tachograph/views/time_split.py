"""Where a session's wall time went."""

from dataclasses import astuple, replace
from itertools import pairwise

from captures.agents.base import Role
from captures.sessions.limits import CUT_CODES
from captures.sessions.records import Outcome, Turn, seconds_after
from tachograph.views.facts import TimeSplit


def has_start(turn: Turn) -> bool:
    return "started_at" not in turn.report.unknown


def has_end(turn: Turn) -> bool:
    return not turn.report.imported_from or turn.report.duration_s is not None


def split_time(turns: list[Turn], brought_results: set[int | None]) -> tuple[dict[int, TimeSplit], TimeSplit]:
    """That of each main turn by its `seq`, and their sum."""
    main = [turn for turn in turns if turn.role is Role.MAIN and turn.ended_at is not None]
    splits = {turn.seq: split_reply(turn) for turn in main}
    # A subagent's time is that of the tool that started it.
    side = [turn for turn in turns if turn.role not in (Role.MAIN, Role.SUBAGENT)]
    for before, after in pairwise(main):
        if not (has_start(before) and has_end(before) and has_start(after)):
            continue
        split, start, gap = splits[before.seq], before.ended_at or 0, max(0, seconds_after(before, after))
        split.side_calls_s = min(gap, _covered(start, start + gap, side))
        unattended = min(gap - split.side_calls_s, after.report.unattended_s)
        split.suspect_s += unattended
        if after.seq in brought_results and (after.is_automatic or after.parent is None):
            split.tools_s = gap - split.side_calls_s - unattended
        else:
            split.between_turns_s = gap - split.side_calls_s - unattended
    return splits, TimeSplit(*map(sum, zip(*map(astuple, splits.values()), strict=True)))


def seconds_to_results(turn: Turn, later: Turn) -> float | None:
    """From a reply to the request that brought its calls' results: an upper bound on the time of its tools.

    None if that was not measured, or if it may hold the time of a person or of a proxy that stood still.
    """
    is_timed = has_start(turn) and has_end(turn) and has_start(later) and not later.report.unattended_s
    return max(0, seconds_after(turn, later)) if is_timed and (later.is_automatic or later.parent is None) else None


def _covered(start: float, end: float, turns: list[Turn]) -> float:
    """How much of that time any of them ran. They are in the order of their starts."""
    total = 0.0
    for turn in turns:
        begins, ends = max(start, turn.started_at), min(end, turn.ended_at or 0)
        if ends > begins:
            total, start = total + ends - begins, ends
    return total


def split_reply(turn: Turn) -> TimeSplit:
    """A turn's own time."""
    return TimeSplit() if turn.ended_at is None else replace(_of_reply(turn), proxy_s=turn.report.held_s)


def _of_reply(turn: Turn) -> TimeSplit:
    report = turn.report
    seen_s = (turn.ended_at or turn.started_at) - turn.started_at - report.held_s
    duration = seen_s if report.duration_s is None else report.duration_s
    if report.suspect:
        return TimeSplit(suspect_s=duration)
    if report.imported_from:
        return TimeSplit(untimed_s=duration)
    load_s = report.load_s or 0
    if report.ttft_s is not None:
        visible = duration if report.first_visible_s is None else report.first_visible_s
        return TimeSplit(report.ttft_s - load_s, visible - report.ttft_s, duration - visible, load_s=load_s)
    if turn.outcome is Outcome.OK and not report.streamed:
        return TimeSplit(not_streamed_s=duration)
    was_refused = not turn.reached_backend and turn.stop and turn.stop.code not in CUT_CODES
    return TimeSplit() if was_refused else TimeSplit(waiting_s=duration - load_s, load_s=load_s)
