"""Places a session's turns, and the time of their tools, on one clock."""

from collections import defaultdict
from dataclasses import astuple

from captures.agents.base import Role
from captures.sessions.records import Turn, seconds_between
from tachograph.views.facts import Clock, TurnFacts
from tachograph.views.intervals import Intervals
from tachograph.views.time_split import has_end, has_start, split_reply


def add_clocks(turns: list[tuple[Turn, TurnFacts]], brought_results: set[int | None]) -> None:
    by_seq = {turn.seq: (turn, facts) for turn, facts in turns}
    # What an agent waits for between two turns, other than its tools. Subagents are listed by their starter.
    side_calls, subagents, latest = Intervals(), defaultdict[int | None, dict[int, float]](dict), 0.0
    for turn, facts in turns:
        start = seconds_between(turns[0][0], turn) if has_start(turn) else latest
        if before := by_seq.get(turn.previous or 0):
            # A client may go on a moment before the last reply's connection has ended.
            start = max(start, before[1].clock.end_s)
        facts.clock = Clock(start, start + sum(astuple(split_reply(turn))))
        latest = max(latest, facts.clock.end_s)
        if turn.role is Role.SUBAGENT:
            opening = by_seq.get(turn.conversation, (turn,))[0]
            subagents[opening.report.starter_turn][opening.seq] = facts.clock.end_s
        elif turn.role is not Role.MAIN and not facts.is_background:
            side_calls.add(start, facts.clock.end_s)
    lives = {
        starter: Intervals((by_seq[seq][1].clock.start_s, end) for seq, end in ends.items())
        for starter, ends in subagents.items()
    }
    for turn, facts in turns:
        before = by_seq.get(turn.previous or 0)
        # With a new message from the person, the pause may be theirs.
        if not before or turn.seq not in brought_results or not (turn.is_automatic or turn.parent is None):
            continue
        if has_start(before[0]) and has_end(before[0]) and has_start(turn):
            clock = before[1].clock
            clock.tools = side_calls.outside(clock.end_s, facts.clock.start_s - turn.report.unattended_s)
            for starter in (before[0].seq, None) if turn.role is Role.MAIN else (before[0].seq,):
                if starter in lives:
                    clock.tools = [free for piece in clock.tools for free in lives[starter].outside(*piece)]
