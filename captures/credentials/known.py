"""Finds values that are known to be credentials where nothing gives them away: bare, escaped, or cut."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from os.path import commonprefix
from urllib.parse import quote, unquote

from captures.credentials.names import word_set
from captures.credentials.values import Span

CUT = "…"
# The shortest value that is looked for, and the shortest piece of one beside an ellipsis.
_SHORTEST = 4
# A shorter value counts only as a whole word, and a shorter piece only beside an ellipsis.
_DISTINCT = 8
# Up to this many beginnings, a search for each is faster than a look at every place.
_FEW = 150
# No text is cut longer than this, so a piece of a value is found within it.
_LONGEST_PIECE = 600
# As a password, one of these is masked in its place alone. Elsewhere it is an ordinary word.
_COMMON = word_set(
    """postgres postgresql mariadb rabbitmq grafana elastic example testing system assistant developer function content
    unknown failed length object message messages completed running finished backend localhost"""
)
_LABEL_WORD = re.compile(r"[^\W_]+")


class Known:
    def __init__(self) -> None:
        self._values: set[str] = set()
        self._spellings: set[str] = set()
        # Of the spellings, by their first characters.
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)
        # Every run of `_SHORTEST` and of `_DISTINCT` characters in a spelling between two NULs. Filled when needed.
        self._runs: set[str] = set()
        self._without_runs: list[str] = []

    def __len__(self) -> int:
        return len(self._values)

    def add(self, value: str) -> None:
        value = value.rstrip(CUT)
        is_a_word = (value.isalpha() or value.isdigit()) and len(value) < 6
        if value in self._values or is_a_word or value.lower() in _COMMON:
            return
        self._values.add(value)
        for spelling in _spellings_of(value) - self._spellings:
            if len(spelling) >= _SHORTEST:
                self._spellings.add(spelling)
                self._lengths[spelling[:_SHORTEST]].add(len(spelling))
                self._without_runs.append(f"\0{spelling}\0")

    def find(self, text: str) -> Iterator[Span]:
        if not self._spellings:
            return
        for start in self._starts(text):
            for length in self._lengths[text[start : start + _SHORTEST]]:
                end = start + length
                is_there = end <= len(text) and text[start:end] in self._spellings
                if is_there and (length >= _DISTINCT or _is_whole_word(text, start, end)):
                    yield start, end
            if self._is_a_head(text, start):
                yield start, cut if (cut := text.find(CUT, start)) >= 0 else len(text)
        for mark in re.finditer(f"{CUT}(?=\\S)", text) if CUT in text else ():
            if length := self._tail(text[mark.end() : mark.end() + _LONGEST_PIECE]):
                yield mark.end(), mark.end() + length

    def piece_in_label(self, label: str) -> str | None:
        """A label holds a value in lower case, with dashes for its punctuation, and may end in the middle of it."""
        slugs = ["-".join(_LABEL_WORD.findall(value.lower())) for value in self._values]
        # A label that was taken gets the start of the session's id.
        stem = re.sub("-[0-9a-f]{4}$", "", label)
        for word in _LABEL_WORD.finditer(label):
            rest = label[word.start() :]
            for slug in slugs:
                shared = commonprefix([rest, slug])  # noqa: RUF071 (they are no paths)
                if len(shared) >= _SHORTEST and (shared == slug or word.start() + len(shared) >= len(stem)):
                    return shared
        return None

    def _starts(self, text: str) -> Iterator[int]:
        if len(self._lengths) > min(_FEW, len(text)):
            yield from (at for at in range(len(text)) if text[at : at + _SHORTEST] in self._lengths)
            return
        for beginning in self._lengths:
            at = -1
            while (at := text.find(beginning, at + 1)) >= 0:
                yield at

    def _is_a_head(self, text: str, start: int) -> bool:
        """Whether the text is cut inside a value that starts here."""
        piece, is_cut, _ = text[start : start + _LONGEST_PIECE].partition(CUT)
        is_at_the_end = len(text) - start < _LONGEST_PIECE and len(piece) >= 2 * _DISTINCT
        return bool(is_cut or is_at_the_end) and self._is_a_piece(f"\0{piece}")

    def _tail(self, text: str) -> int:
        """How much of the text after an ellipsis is the end of a value, or its middle if another cut follows."""
        length = _SHORTEST - 1
        while length < len(text) and self._is_a_piece(text[max(0, length + 1 - _DISTINCT) : length + 1]):
            length += 1
        if length < _SHORTEST:
            return 0
        is_piece = length >= _DISTINCT or self._is_a_piece(f"{text[:length]}\0") or text[length : length + 1] == CUT
        return length if is_piece else 0

    def _is_a_piece(self, text: str) -> bool:
        """Judged by its overlapping runs, at a cost that does not grow with the number of values."""
        while self._without_runs:
            spelling = self._without_runs.pop()
            self._runs.update(_runs_of(spelling, _SHORTEST), _runs_of(spelling, _DISTINCT))
        size = _DISTINCT if len(text) >= _DISTINCT else _SHORTEST
        return len(text) >= size and all(run in self._runs for run in _runs_of(text, size))


def _runs_of(text: str, size: int) -> Iterator[str]:
    return (text[at : at + size] for at in range(len(text) - size + 1))


def _spellings_of(value: str) -> set[str]:
    """As it is, and as JSON, a URL, Python's repr or a one-line preview would write it."""
    plain, inner = {value, unquote(value)}, value
    with suppress(ValueError):
        for _ in range(2 if "\\" in value else 0):
            plain.add(inner := json.loads(f'"{inner}"'))
    spellings = set(plain)
    for one in plain:
        once = {json.dumps(one)[1:-1], json.dumps(one, ensure_ascii=False)[1:-1]}
        spellings |= {*once, *(json.dumps(each)[1:-1] for each in once), repr(one)[1:-1], " ".join(one.split())}
        spellings |= {quote(one, safe="", errors="replace"), one.replace("/", "\\/")}
    return spellings


def _is_whole_word(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - 2) : start]
    return not text[end : end + 1].isalnum() and (not before[-1:].isalnum() or before in ("\\n", "\\t", "-p"))
