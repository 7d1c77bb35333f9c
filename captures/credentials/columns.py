"""The cells under a telling heading, in CSV or in a table that a program prints."""

import re
from collections.abc import Iterator

from captures.credentials.names import Meaning, meaning_of
from captures.credentials.values import Span

# The first that the heading has is the one that parts its cells.
_CELLS = {mark: re.compile(f"[^{mark}]*+(?:{mark}|$)") for mark in "|│,;"}
_SPACED_CELL = re.compile(r"(?:\S++(?:[ ](?=\S))?)++")
_HEADING = re.compile(r"""[\w "'|│,;\\\t*()-]{6,400}""")
_LINE = re.compile(r"\n++([^\n]{1,2000}+)")
_RULE = re.compile(r"[\d\s]*+[-=|+:─┼├┤ ]++")


def under(text: str, start: int, end: int) -> Iterator[tuple[Span, Meaning]]:
    """Takes the line at this place for a heading, and yields the cells under its telling names."""
    if not _HEADING.fullmatch(text, start, end) or not (row := _LINE.match(text, end)):
        return
    pattern = next((cell for mark, cell in _CELLS.items() if mark in text[start:end]), _SPACED_CELL)
    names = [name.strip(' |│,;"*\\') for name in pattern.findall(text, start, end)]
    if sum(map(bool, names)) < 2 or any(name.count(" ") > 2 for name in names):
        return
    meanings = list(map(meaning_of, names))
    while row and any(meanings):
        if not _RULE.fullmatch(row[1]):
            if len(cells := list(pattern.finditer(text, *row.span(1)))) != len(meanings):
                return
            for cell, meaning in zip(cells, meanings, strict=True):
                if value := cell[0].strip(' \t\r|│,;"`\\').partition('"')[0]:
                    yield (at := cell.start() + cell[0].index(value), at + len(value)), meaning
        row = _LINE.match(text, row.end())
