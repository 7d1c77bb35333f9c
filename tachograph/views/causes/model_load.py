"""The server had to load the model before it could answer."""

from collections.abc import Iterator

from captures.output.text import seconds
from tachograph.records import Cause
from tachograph.views.causes.scope import Scope


def find(scope: Scope) -> Iterator[Cause]:
    turns = [turn for turn in scope.turns if scope.left(turn, "load_s")]
    if scope.matters(sum(scope.left(turn, "load_s") for turn in turns)):
        lost_s = sum(scope.take(turn, "load_s") for turn in turns)
        yield Cause(
            kind="model_load",
            turns=[turn.turn for turn in turns],
            seconds=lost_s,
            message=f"The server spent {seconds(lost_s)} loading the model.",
            fix="Keep the model loaded between requests.",
        )
