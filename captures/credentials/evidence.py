"""Weighs each unexplained word: how it looks, what is spoken of around it, and whether it stands where a value does.

A word is a credential if the weights of its features in weights.txt add up to more than zero.
`python -m benchmarks.masking.fit` writes that table.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from pkgutil import get_data
from typing import NamedTuple

from captures.credentials import columns
from captures.credentials.cues import CuedPattern, Lower
from captures.credentials.harmless import is_a_name, is_an_id
from captures.credentials.names import Meaning
from captures.credentials.scanning import ANY_VALUE, PLAIN_VALUE, odd_words, phrases, words_at
from captures.credentials.shapes import Family, shape_of
from captures.credentials.surroundings import features_of, is_defined
from captures.credentials.topics import CUES, STRONG, TELLING, topic_of
from captures.credentials.values import Span

_CUE = CuedPattern(CUES, rf"code(?=:| is)|(?:{CUES})[\w-]{{0,60}}+")
_NAME_CHARS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_REST_OF_LINE = re.compile(r"[^\n]{0,200}+\S{0,200}+")
_NEXT_LINE = re.compile(r"\s{1,80}+[^\n]{1,200}+\S{0,200}+")
_NEXT_LINES = re.compile(f"(?:{_NEXT_LINE.pattern}){{1,4}}+")
_QUOTED_PHRASE = re.compile(r"""["'][a-z]++ [a-z ]{12,}+""")
_INNER_TEXT = re.compile(r'((?:\A|": ?))"((?:[^"\\]++|\\.)*+)"', re.DOTALL)
_REST_OF_STRING = re.compile(r"""[^\s"'\\]{1,80}+(?=\\*["'])""")
_UNDER_CHARS = 300


class Candidate(NamedTuple):
    span: Span
    family: Family
    features: tuple[str, ...]


def find(plain: str, lower: Lower) -> Iterator[Span]:
    for span, family, features in candidates(plain, lower):
        weights = _weights()[family]
        if sum(weights.get(feature, 0) for feature in features) > 0 and not is_defined(plain, *span):
            yield _to_its_quotes(plain, *span) if family is Family.SIGNS else span


def candidates(plain: str, lower: Lower) -> Iterator[Candidate]:
    """The words that stand out anywhere, and the unexplained ones in and under a line that speaks of credentials."""
    text = _on_their_own_lines(plain)
    shapes = dict(odd_words(text))
    cells: dict[Span, Meaning] = {}
    strong_ends: list[int] = []
    searched = tabled = 0
    for start, end, is_strong in _telling_lines(text, lower):
        for span, meaning in columns.under(text, start, end) if start >= tabled else ():
            cells[span], tabled = meaning, span[1]
            if meaning and span[1] - span[0] >= 6 and (shape := shape_of(text[span[0] : span[1]])):
                shapes[span] = shape
        opens_a_block = is_strong or text[end - 1] in ":]"
        reach = _end_of(_NEXT_LINES if opens_a_block else _NEXT_LINE, text, end)
        if is_strong:
            strong_ends.append(end)
            shapes.update(words_at(ANY_VALUE, text, start, end))
            shapes.update(phrases(text, start, _end_of(_NEXT_LINE, text, end)))
        elif quoted := _QUOTED_PHRASE.search(text, start, end):
            shapes.update(phrases(text, *quoted.span()))
        shapes.update(words_at(PLAIN_VALUE, text, max(searched, end if is_strong else start), reach))
        searched = max(searched, reach)
    for span, shape in shapes.items():
        if is_an_id(text, *span, shape.family) or is_a_name(text, span, shape):
            continue
        above = bisect_left(strong_ends, span[0])
        is_under = above > 0 and span[0] - strong_ends[above - 1] < _UNDER_CHARS
        column = () if span not in cells else (f"column {cells[span].name.lower()}",)
        features = {"any", *shape.traits, *column, *features_of(text, *span, is_under)}
        yield Candidate(span, shape.family, tuple(sorted(features)))


def _to_its_quotes(text: str, start: int, end: int) -> Span:
    """A password may hold the signs at which words are parted."""
    rest = _REST_OF_STRING.match(text, end) if text[start - 1 : start] in ('"', "'") else None
    return start, rest.end() if rest else end


def _on_their_own_lines(plain: str) -> str:
    """In JSON, the quotes around a whole text are not those of its first and last word, so they become line breaks."""

    def broken(string: re.Match[str]) -> str:
        is_text = "\n" in string[2] or " " in string[2] or "=" in string[2][:-2]
        return f"{string[1]}\n{string[2]}\n" if is_text else string[0]

    return _INNER_TEXT.sub(broken, plain) if plain.startswith(('{"', '[{"', '"')) else plain


def _telling_lines(text: str, lower: Lower) -> Iterator[tuple[int, int, bool]]:
    """Where each starts and ends, and whether it speaks plainly of credentials. A long line is taken in pieces."""
    line: tuple[int, int, bool] = 0, 0, False
    for cue in _CUE.finditer(lower):
        if cue.start() < line[1] and line[2]:
            continue
        # Python's statement.
        if cue[0] == "pass" and text[cue.start() - 2 : cue.end() + 1] == "  pass\n":
            continue
        near = text[max(0, cue.start() - 40) : cue.end()]
        if (topic := topic_of(near[len(near.rstrip(_NAME_CHARS)) :].lstrip("-"))) not in TELLING:
            continue
        if cue.start() < line[1]:
            line = line[0], line[1], topic in STRONG
            continue
        if line[1]:
            yield line
        earliest = max(line[1], cue.start() - 200)
        start = max(text.rfind("\n", earliest, cue.start()) + 1, earliest)
        line = start, _end_of(_REST_OF_LINE, text, cue.end()), topic in STRONG
    if line[1]:
        yield line


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    return match.end() if (match := pattern.match(text, start)) else start


@cache
def _weights() -> dict[str, dict[str, float]]:
    table = (get_data(__name__, "weights.txt") or b"").decode()
    heading, *rows = (line.rsplit(maxsplit=len(Family)) for line in table.splitlines())
    return {family: {row[0]: float(row[at]) for row in rows} for at, family in enumerate(heading) if at}
