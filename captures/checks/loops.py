"""Text that cycles exactly, found at a bounded cost for each character."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from captures.checks.finding import Finding, found
from captures.jsonio import shorten
from captures.wire.reply import Reply

MAX_PERIOD = 4_000
# How much a cycle must cover. Honest code repeats a line far more often than prose does, and data more still.
PROSE_CHARS = 800
CODE_CHARS = 3_000
DATA_CHARS = 32_000
MIN_REPEATS = 6
MIN_PARAGRAPH_REPEATS = 4
PARAGRAPH_CHARS = 200
# A reply that repeated until the token limit needs less: this much, and for prose this share of its text.
TO_THE_LIMIT_CHARS, TO_THE_LIMIT_SHARE = 100, 2 / 3
# A text of one character, as from a broken model. Ollama breaks that off at 31 tokens, with no reason for finishing.
ONE_CHAR_UNFINISHED, ONE_CHAR_FINISHED = 30, 200

_STRIDE = 200
_NEEDLE = 48
# After a place where no cycle is under way, none can be long enough within so many characters.
QUIET_CHARS = PROSE_CHARS - PROSE_CHARS // MIN_PARAGRAPH_REPEATS - _NEEDLE
_CANDIDATES = 12
_WINDOW = DATA_CHARS + MAX_PERIOD
_ESCAPES = re.compile(r"\\+(?:[nrt\"]|x[0-9a-fA-F]{2}|u00[0-9a-fA-F]{2})")
_LITERALS = re.compile(r"\b(?:0x[0-9a-f]++|[0-9a-f]{2}|\d++[eflu]|none|null|nil|nan|true|false|n/a)\b", re.IGNORECASE)
_SYNTAX = re.compile(r"[=(){}\[\]<>;_|\t]|\w,\w")
# A table's row, an array of strings, or a run of one byte in base64.
_DATA = re.compile(r"""\n\s?\||\|\s?\n|["'],\s{0,40}["']|\A\n?(?:[A-Z/+]++\n?)++\Z""")
_GAP = re.compile(r"[\s,]")
_SHORT_LINE_WORDS = 4


class Loop(NamedTuple):
    unit: str
    repeats: int

    def describe(self) -> str:
        return f"{shorten(self.unit, 60)!r} came {self.repeats} times in a row"


class LoopDetector:
    def __init__(self) -> None:
        self._tail = ""
        self._fresh: list[str] = []
        # How many more characters it takes before it looks again.
        self.patience = self._stride = QUIET_CHARS
        # The period and the span of the cycle that is going on, so that its unit is classed once.
        self._known = (0, 0)

    def feed(self, text: str) -> Loop | None:
        self._fresh.append(text)
        self.patience -= len(text)
        return None if self.patience > 0 else self._look()

    def _look(self) -> Loop | None:
        text, start, loop = "".join(self._fresh), 0, None
        while start < len(text) and not loop:
            if len(self._tail) > _WINDOW + 4096:
                self._tail = self._tail[-_WINDOW:]
            self._tail += text[start : (start := start + self._stride)]
            loop = self._cycle()
        self._fresh, self.patience = [], self._stride
        return loop

    def _cycle(self) -> Loop | None:
        """Each earlier place where the last few characters occur suggests a period."""
        tail = self._tail
        needle, end, self._stride = tail[-_NEEDLE:], len(tail) - 1, QUIET_CHARS
        for _ in range(_CANDIDATES):
            place = tail.rfind(needle, max(0, len(tail) - _NEEDLE - MAX_PERIOD), end)
            if place < 0:
                break
            period, self._stride = len(tail) - _NEEDLE - place, _STRIDE
            repeats = MIN_PARAGRAPH_REPEATS if period >= PARAGRAPH_CHARS else MIN_REPEATS
            if self._repeats_over(period, max(PROSE_CHARS, period * repeats)):
                if self._known[0] != period:
                    self._known = (period, max(_least_span(tail[-period:]), period * repeats))
                span = self._known[1]
                return Loop(tail[-period:], span // period) if self._repeats_over(period, span) else None
            # Skipping past a short period that failed, such as a ruled line inside a paragraph.
            end = place + _NEEDLE - 1 if period >= _NEEDLE else place
        self._known = (0, 0)
        return None

    def _repeats_over(self, period: int, span: int) -> bool:
        return len(self._tail) >= span and self._tail.endswith(self._tail[-span:-period])


def _least_span(unit: str) -> int:
    # The unit may begin anywhere, as in the middle of a word or an escape.
    start = gap.end() if (gap := _GAP.search(unit)) else 0
    text = _ESCAPES.sub(" ", re.sub(r"\\+n", "\n", ((unit[start:] + unit[:start]) * 3).replace('\\"', '"')))
    words = _LITERALS.sub("0", text)
    letters = sum(map(str.isalpha, words))
    is_numeric = any(map(str.isdigit, words)) and letters < len(words) / 4
    if is_numeric or _DATA.search(text):
        return DATA_CHARS
    has_short_lines = text.isascii() and len(text.split()) <= _SHORT_LINE_WORDS * text.count("\n") and "." not in text
    is_code = letters < len(words) / 2.5 or len(_SYNTAX.findall(text)) > len(text) / 10 or "   " in text
    return CODE_CHARS if is_code or has_short_lines else PROSE_CHARS


def check_loops(reply: Reply, *, was_cut: bool = False) -> Iterator[Finding]:
    """`was_cut` says that the token limit ended the reply."""
    places = [("reasoning", reply.reasoning), ("content", reply.content)]
    places = [(place, text) for place, text in places + [("arguments", call.arguments) for call in reply.calls] if text]
    has_loop = False
    for number, (place, text) in enumerate(places, 1):
        loop = LoopDetector().feed(text) if _may_cycle(text) else None
        if not loop and number == len(places):
            loop = (_to_the_limit(text) if was_cut else None) or _one_character(text.strip(), reply)
        if loop:
            has_loop, message = True, f"the output is repeating in its {place}: {loop.describe()}"
            yield found("loop", message, place=place, period_chars=len(loop.unit))
    if reply.finish_reason == "repetition" and not has_loop:
        message = "the backend ended the reply because the output was repeating"
        yield found("loop", message, place=places[-1][0] if places else "content")


def _may_cycle(text: str) -> bool:
    """A quick look. Past its first period a cycle is longer than the step, so some needle falls in that part."""
    starts = range(QUIET_CHARS, len(text) - _NEEDLE + 1, QUIET_CHARS) if len(text) >= PROSE_CHARS else ()
    return any(text.find(text[at : at + _NEEDLE], max(0, at - MAX_PERIOD), at + _NEEDLE - 1) >= 0 for at in starts)


def _to_the_limit(text: str) -> Loop | None:
    """A cycle that runs to the end. Code and data repeat honestly, so of those it must be the whole text."""
    size = max(TO_THE_LIMIT_CHARS, round(len(text) * TO_THE_LIMIT_SHARE))
    if len(text) < size:
        return None
    tail = text[-size:]
    # If the tail is a cycle, its first half comes again after one period and no sooner.
    period = tail.find(tail[: size // 2], 1)
    if period < 0 or not tail.endswith(tail[:-period]):
        return None
    unit, whole = tail[-period:], text.lstrip() or text
    if whole.endswith(whole[:-period]):
        size = max(size, len(whole))
    elif _least_span(unit) != PROSE_CHARS and (period > 1 or unit.isalnum()):
        return None
    least = MIN_PARAGRAPH_REPEATS if period >= PARAGRAPH_CHARS else MIN_REPEATS
    return Loop(unit, size // period) if size >= least * period else None


def _one_character(text: str, reply: Reply) -> Loop | None:
    least = ONE_CHAR_FINISHED if reply.finish_reason == "stop" else ONE_CHAR_UNFINISHED
    # Not a number, nor a ruled line.
    if len(text) >= least and (text[0].isalpha() or text[0] in "!?@\ufffd") and not text.strip(text[0]):
        return Loop(text[0], len(text))
    return None
