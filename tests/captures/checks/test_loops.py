import json
import random

import pytest

from benchmarks.false_cuts import corpus, cuts_in
from captures.checks.loops import LoopDetector
from tests.support.bench import kinds
from tests.support.wire import call, call_reply, ending, event, text_reply

WORDS = "the lamp in a hall was lit when she found that old book on rain and tides".split()


def paragraph(words, seed=0):
    chooser = random.Random(seed)
    return " ".join(chooser.choice(WORDS) for _ in range(words)) + ".\n\n"


def chars_until_cut(text, size=4):
    detector = LoopDetector()
    return next((start for start in range(0, len(text), size) if detector.feed(text[start : start + size])), None)


@pytest.mark.parametrize(
    ("unit", "within"),
    [
        (" the", 1100),
        ("Wait, let me check that again. ", 1100),
        ("好的我再看一下。", 1100),
        (paragraph(100), 2200),
        (paragraph(700), 13_000),
        ("First.\n" + "-" * 70 + "\n" + paragraph(60), 2200),
        ("I need to call read_file (again). ", 1100),
        ("Let me run ls | grep lamp once more. ", 1100),
        ("1234567890" * 390, 32_300),
        ("!", 3300),
        ("\n", 3300),
        ("print(value)\n", 3300),
        ("0, ", 32_300),
    ],
    ids=range(13),
)
def test_a_cycle_is_cut(unit, within):
    opening = paragraph(80, seed=1)
    assert chars_until_cut(opening + unit * (40_000 // len(unit))) < len(opening) + within


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([0] * 5000),
        json.dumps([[0.0, None, True] * 10] * 100, indent=1),
        "| n/a | yes | pending |\n" * 500,
        "".join(f"{n}. Check the lamp in the hall.\n" for n in range(2000)),
        "".join(f"assert lamp({n}) is None\n" for n in range(2000)),
        json.dumps("0x00, 0x00, 0x00, 0x00,\n" * 800),
        "    step(lamp)\n" * 100,
        "=" * 400,
        json.dumps(["unknown"] * 1000),
        json.dumps(json.dumps(["unknown"] * 1000)),
        "- TODO\n" * 300,
        "yes, no, yes\n" * 200,
        "- name: pending\n  done: false\n" * 80,
        "ff " * 5000,
        "iVBORw0KGgo" + "A" * 9000,
        paragraph(60) * 3,
    ],
    ids=range(16),
)
def test_tables_code_lists_and_arrays_are_not_loops(text):
    # Its start decides at which character of the unit the detector looks.
    assert {chars_until_cut(text[start:], 50) for start in range(32)} | {chars_until_cut(text)} == {None}


def test_python_own_library_has_no_false_cut():
    texts = dict(corpus(limit_bytes=5_000_000))
    assert sum(map(len, texts.values())) >= 5_000_000
    assert [name for name, text in texts.items() if cuts_in(text)] == []


CYCLE = "I will try again. " * 100


@pytest.mark.parametrize(
    "chunks",
    [
        text_reply(CYCLE, "Done."),
        [event({"reasoning": CYCLE, "content": "."}), ending()],
        call_reply(call(arguments={"title": CYCLE})),
    ],
    ids=["content", "reasoning", "arguments"],
)
def test_a_loop_is_a_finding_with_the_guard_off(bench, chunks):
    assert kinds(bench.put(chunks=chunks)) == ["loop"]
