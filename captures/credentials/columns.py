"""The values under a telling heading, in CSV or in a table that a database's client prints."""

import re
from collections.abc import Iterator

from captures.credentials.cues import CuedPattern, Lower
from captures.credentials.names import Meaning, meaning_of
from captures.credentials.values import Span, is_credential

_LINE = re.compile(r"[^\n]+")
_HEADING = CuedPattern("pass|secret|key|token", r"(?:pass(?:word|wd)?|secret|key|token) *[,|\n]")
# It may open a JSON string, or follow the number that a tool puts before each line.
_CSV_HEADER = re.compile(r'(?:.{0,200}"|\s*\d+[|\t])?\w+(?:,\w+)+')
_CSV_HEADER_END = re.compile(r",\w++(?![^\n])")
_RULE = re.compile(r"[\d\s]*[|+: ]*-[-|+: ]+")


def find(plain: str, lower: Lower) -> Iterator[Span]:
    if not (any(_HEADING.finditer(lower)) and _may_have_a_table(plain)):
        return
    separator, before = ",", ""
    meanings: list[Meaning] = []
    for line in _LINE.finditer(plain):
        text = line[0]
        if len(text) < 2000 and _RULE.fullmatch(text):
            if not any(meanings):
                separator, meanings = "|", _meanings(before, "|")
        elif any(meanings) and text.count(separator) == len(meanings) - 1:
            yield from _cells(line, separator, meanings)
        else:
            is_header = len(text) < 2000 and "," in text and _CSV_HEADER.fullmatch(text)
            separator, meanings = ",", _meanings(text, ",") if is_header else []
        before = text


def _may_have_a_table(plain: str) -> bool:
    """Rows under a rule are split at bars, and a header of CSV has no space after its last comma."""
    return "|" in plain or bool(_CSV_HEADER_END.search(plain))


def _meanings(header: str, separator: str) -> list[Meaning]:
    if separator not in header:
        return []
    meanings = (meaning_of(cell.strip()) if len(cell) < 100 else Meaning.NONE for cell in header.split(separator))
    return [meaning if meaning >= Meaning.LIKELY else Meaning.NONE for meaning in meanings]


def _cells(line: re.Match[str], separator: str, meanings: list[Meaning]) -> Iterator[Span]:
    at = line.start()
    for cell, meaning in zip(line[0].split(separator), meanings, strict=True):
        value = cell.strip(' \r"\\').partition('"')[0]
        if meaning and " " not in value and is_credential(value, meaning):
            yield (start := at + cell.index(value)), start + len(value)
        at += len(cell) + 1
