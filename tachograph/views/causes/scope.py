"""What a finder of causes is given."""

from collections import defaultdict
from collections.abc import Iterable

from captures.agents import agent_named
from captures.servers import server_named
from captures.servers.base import Server
from tachograph.records import Cause
from tachograph.views.facts import CallFacts, ServedModel, SessionFacts, TurnFacts
from tachograph.views.intervals import Interval, Intervals, length_of

# The parts of a reply's time, as fields of `TimeSplit`, in the order in which they pass.
GENERATING = ("reasoning_s", "output_s", "not_streamed_s", "untimed_s")
REPLY = ("load_s", "waiting_s", *GENERATING)
# A cause that is only about time must have cost a second, and this share of the time or else this long.
_LEAST_S, _LEAST_SHARE, _ALWAYS_S = 1, 0.1, 120


class Scope:
    """The turns to explain, and which of their seconds a cause has taken already.

    Seconds are taken from the session's one clock, so those of requests that ran side by side count once.
    """

    def __init__(self, facts: SessionFacts, turn: int | None = None) -> None:
        self.facts, self.agent = facts, agent_named(facts.agent)
        self.turns = [one for one in facts.turns if one.turn == turn or (turn is None and not one.is_background)]
        self.by_number = {one.turn: one for one in facts.turns}
        # The session's last main turn, which may be outside `turns`.
        self.last = next(reversed(facts.main_turns), None)
        self.calls: dict[int, list[CallFacts]] = defaultdict(list)
        for call in facts.calls:
            self.calls[call.turn].append(call)
        # Those that the earlier finders gave.
        self.causes: list[Cause] = []
        self._taken, busy = Intervals(), Intervals()
        self.total_s = 0.0
        for one in self.turns:
            for start, end in [(one.clock.start_s, one.clock.end_s), *one.clock.tools]:
                self.total_s += length_of(busy.outside(start, end))
                busy.add(start, end)

    def left(self, turn: TurnFacts, part: str) -> float:
        """What no cause has taken of `tools_s` or of a part in `REPLY`. Suspect time is in none of them."""
        return length_of(self._free(turn, part))

    def take(self, turn: TurnFacts, part: str, most: float = float("inf")) -> float:
        """Returns the seconds that the caller may count, which no later finder gets."""
        taken = 0.0
        for start, end in self._free(turn, part):
            if (seconds := min(end - start, most - taken)) > 0:
                self._taken.add(start, min(end, start + seconds))
                taken += seconds
        return round(taken, 6)

    def take_all(self, turns: Iterable[TurnFacts], parts: tuple[str, ...] = REPLY) -> float | None:
        """None if there was nothing to take."""
        return sum(self.take(turn, part) for turn in turns for part in parts) or None

    def matters(self, seconds: float, share: float = _LEAST_SHARE) -> bool:
        return seconds >= max(_LEAST_S, min(share * self.total_s, _ALWAYS_S))

    def served(self, turn: TurnFacts) -> ServedModel:
        """What is known of its model's server. Of a side call's own model, nothing is."""
        found = (one for one in self.facts.servers if one.model == turn.model)
        return next(found, ServedModel(turn.model, None, None, None, None))

    def server(self, turn: TurnFacts) -> Server:
        return server_named(self.served(turn).server)

    def _free(self, turn: TurnFacts, part: str) -> list[Interval]:
        if part == "tools_s":
            return [free for piece in turn.clock.tools for free in self._taken.outside(*piece)]
        earlier = ("proxy_s", *REPLY[: REPLY.index(part)])
        start = turn.clock.start_s + sum(getattr(turn.spans, name) for name in earlier)
        return self._taken.outside(start, start + getattr(turn.spans, part))
