"""What a finder of causes is given."""

from collections import defaultdict

from tachograph.views.facts import SessionFacts, TurnFacts

# A cause that is only about time must have cost this much, and this share of the time that is being explained.
_LEAST_S, _LEAST_SHARE = 1, 0.1


class Scope:
    """The turns to explain, and which of their seconds a cause has taken already."""

    def __init__(self, facts: SessionFacts, turn: int | None = None) -> None:
        self.facts = facts
        self.turns = [one for one in facts.turns if turn in (None, one.turn)]
        self.total_s = sum(one.spans.busy_s for one in self.turns)
        self._taken: dict[tuple[int, str], float] = defaultdict(float)

    def left(self, turn: TurnFacts, part: str) -> float:
        """What no cause has taken of a field of the turn's `spans`. Suspect time is in none but `suspect_s`."""
        return max(0.0, float(getattr(turn.spans, part) - self._taken[turn.turn, part]))

    def take(self, turn: TurnFacts, part: str, most: float = float("inf")) -> float:
        """Returns the seconds that the caller may count, which no later finder gets."""
        seconds = min(self.left(turn, part), max(0.0, most))
        self._taken[turn.turn, part] += seconds
        return seconds

    def matters(self, seconds: float) -> bool:
        return seconds >= max(_LEAST_S, _LEAST_SHARE * self.total_s)
