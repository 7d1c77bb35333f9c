"""Shortcuts give what the long way gives."""

import random

from hypothesis import given
from hypothesis import strategies as st

from captures.checks import token_floor
from captures.checks.loops import LoopDetector, check_loops
from captures.wire.reply import Reply

RUNS = st.tuples(
    st.sampled_from("aZ7_ \n.(") | st.characters(max_codepoint=127), st.sampled_from([1, 1, 2, 3, 4, 24, 25, 49])
)


@given(st.lists(RUNS, max_size=30))
def test_counting_ascii_gives_the_pieces_of_the_pattern(runs):
    text = "".join(character * count for character, count in runs)
    assert token_floor._ascii_pieces(text) == token_floor._floor(text)


def test_no_loop_is_passed_over():
    chooser, verdicts = random.Random(0), set()

    def prose(length):
        return "".join(chooser.choices("etaoin shrdlu", k=length))

    for _ in range(300):
        unit = prose(chooser.choice([7, 133, 199, 200, 201, 900]))
        cycle = (unit * 200)[: max(800, 4 * len(unit)) + chooser.randrange(-20, 420)]
        text = prose(chooser.randrange(1200)) + cycle + prose(chooser.randrange(300))
        verdicts.add(is_loop := bool(LoopDetector().feed(text)))
        assert bool(list(check_loops(Reply(content=text)))) == is_loop
    assert verdicts == {True, False}
