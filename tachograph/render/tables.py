"""How wide a page's table has to be. In less room its rows become lists of named values, so no column is lost."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from captures.output.sections import Column, Line, Meter, Span, Table, parts_of

# In em, and in the widest of the common fonts: a digit, a column's padding, and a meter.
_CHAR, _GAP, _METER = 0.63, 1.0, 5.5
_NARROW, _BROAD = re.compile("[ .,:;()ijlftr-]"), re.compile("[%~+mwMWQODGN\u2e80-\U0010ffff]")
# In characters. Longer cells are folded, as are longer words of a heading.
_WHOLE_CHARS = {"figure": 28, "word": 24, "text": 12}
_NAME_CHARS, _HEADING_CHARS = 44, 14
# In em, how narrow a column may be folded.
_NAME_WIDTH, _PROSE_WIDTH = 7.5, 12.0


class LaidColumn(NamedTuple):
    name: str
    # Of the style sheet, for each of its cells.
    classes: str
    least_em: float
    # For its heading, which sets the width.
    style: str


class LaidTable(NamedTuple):
    columns: list[LaidColumn]
    rows: Sequence[Sequence[Line]]
    least_em: int


def laid_out(given: Table) -> LaidTable:
    table = given.for_a_page()
    widths = [max(map(_width, cells)) for cells in zip(*table.rows, strict=True)]
    last_prose = max((place for place, width in enumerate(widths) if width > _NAME_CHARS * _CHAR), default=0)
    columns = [_column(column, widths[place], place < last_prose) for place, column in enumerate(table.columns)]
    return LaidTable(columns, table.rows, round(sum(column.least_em + _GAP for column in columns)))


def _column(column: Column, width: float, is_before_prose: bool) -> LaidColumn:
    heading = _CHAR * min(_HEADING_CHARS, max(map(len, column.name.split()), default=0))
    side = "n " if column.holds == "figure" else ""
    if width <= _WHOLE_CHARS[column.holds] * _CHAR:
        return LaidColumn(column.name, f"{side}whole", max(width, heading), f"min-width:{1.1 * heading + _GAP:.1f}em")
    if width > _NAME_CHARS * _CHAR:
        return LaidColumn(column.name, f"{side}long", _PROSE_WIDTH + 2, f"min-width:{_PROSE_WIDTH}em")
    # Without a wish of its own, a name would be folded to make room for any long sentence.
    wish = f";width:{1.15 * width + 2 * _GAP:.0f}em" if is_before_prose else ""
    return LaidColumn(column.name, f"{side}name", _NAME_WIDTH + 1, f"min-width:{_NAME_WIDTH + 1}em{wish}")


def _width(line: Line) -> float:
    return sum(map(_part_width, parts_of(line)))


def _part_width(part: Span | Meter) -> float:
    if isinstance(part, Meter):
        return _METER
    if part.style == "code" and part.text.isascii():
        return len(part.text) * _CHAR
    return len(part.text) * _CHAR + 0.3 * len(_BROAD.findall(part.text)) - 0.25 * len(_NARROW.findall(part.text))
