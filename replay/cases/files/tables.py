"""What spreadsheets write: CSV and its relatives, and numbers with a decimal point or a decimal comma."""

import ast
import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from captures.errors import BadInput
from captures.textfile import bad
from replay.cases.files.trees import Record, read_json

_SEPARATORS = ",;\t|"
TOTALS = ("total", "totals", "grand_total", "sum", "mean", "average", "avg", "overall")
_MOST_TITLE_LINES = 50
_LONGEST_CELL = 2**30
# A text that never closes takes the rest of the cell, so that no quote is searched from twice.
_PRINTED = re.compile(
    r"""(?s)(?P<text>'(?:[^'\\]|\\.?)*+'?|"(?:[^"\\]|\\.?)*+"?)(?P<gap>\s+(?=['"]))?|array\(|,\s*dtype=\w+\)"""
)


@dataclass(frozen=True, slots=True)
class Table:
    # Keyed by `column_name`. Cells are trimmed, and empty ones are left out.
    rows: list[Record]
    columns: list[str]
    header_line: int
    separator: str
    # The numbers, from 1, of columns that have values and no name. A first column of row numbers is not among them.
    unnamed: list[int]


def column_name(header: str) -> str:
    """`Task ID`, `task-id` and `taskId` are all `task_id`; `Score (%)` is `score_percent`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold().replace("%", " percent")
    return "_".join(re.findall(r"[^\W_]+", words))


def read_table(path: Path, text: str, is_header: Callable[[list[str]], bool], needs: str) -> Table:
    """The header is the first line whose column names satisfy `is_header`. `needs` says that in words."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines = text.split("\n")
    for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for separator in _SEPARATORS:
            columns = [column_name(cell) for cell in next(csv.reader([line], delimiter=separator), [])]
            if is_header(columns):
                named = [column for column in columns if column]
                if twice := next((column for column in named if named.count(column) > 1), None):
                    raise bad(path, index + 1, f"two columns are named `{twice}`")
                rows, unnamed = _rows(path, "\n".join(lines[index + 1 :]), index + 1, columns, separator)
                return Table(rows, named, index + 1, separator, sorted(unnamed))
    first = next(index for index, line in enumerate(lines) if line.strip())
    raise bad(path, first + 1, f"found no header with {needs}; the file starts with {lines[first][:80]!r}")


def read_headless(text: str, columns: list[str]) -> Table | None:
    """A file of commas with no header. None unless each row has just these columns."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader, rows, line = csv.reader(io.StringIO(text), strict=True), [], 1
    try:
        for cells in reader:
            if cells:
                pairs = zip(columns, map(str.strip, cells), strict=True)
                rows.append(Record(line, ((name, cell) for name, cell in pairs if cell)))
            line = reader.line_num + 1
    except (csv.Error, ValueError):
        return None
    return Table(rows, columns, 1, ",", [])


def nested_value(cell: str) -> Any:
    """A list or a mapping in a cell, as JSON or as Python and NumPy print it. None if it is neither."""
    with suppress(BadInput, ValueError):
        [value] = read_json(Path(), cell)
        return value

    def plain(token: re.Match[str]) -> str:
        if token["text"]:
            # NumPy puts no comma between texts, and Python would join them into one.
            return json.dumps(ast.literal_eval(token["text"])) + ("," if token["gap"] else "")
        return ""

    with suppress(BadInput, ValueError, SyntaxError):
        [value] = read_json(Path(), _PRINTED.sub(plain, cell))
        return value
    return None


def _rows(path: Path, body: str, header_line: int, columns: list[str], separator: str) -> tuple[list[Record], set[int]]:
    # Spaces after a closing quote are harmless, and the strict reader would stop at them.
    body = re.sub(r'(?m)(?<=[^"]") +$', "", body)
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    width = max(index for index, column in enumerate(columns) if column) + 1
    rows, unnamed = list[Record](), set[int]()
    while True:
        line = header_line + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return rows, unnamed
        except csv.Error as error:
            raise bad(path, line, f'a quoted cell is malformed ({error}); write a quote inside it as ""') from None
        is_comment = bool(cells) and cells[0].startswith(("#", "```")) and not any(cells[1:])
        is_rule = all(re.fullmatch(r"(:?-+:?)?", cell) for cell in cells)
        if is_comment or is_rule or [column_name(cell) for cell in cells[:width]] == columns[:width]:
            continue
        if any(cells[width:]):
            raise bad(path, line, f"it has more cells than the header; put a cell that holds {separator!r} in quotes")
        for number, (name, cell) in enumerate(zip(columns, cells, strict=False), 1):
            if cell and not name and not (number == 1 and cell.isdigit()):
                unnamed.add(number)
        rows.append(Record(line, ((name, cell) for name, cell in zip(columns, cells, strict=False) if name and cell)))


def _shape(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"\d{{1,99}}|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}}){{1,30}}"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d+)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_SHAPES = {".": _shape(".", ","), ",": _shape(",", ".")}
_SPELLING = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '")


def _readings(cell: str) -> dict[str, int | float]:
    """Its value under each decimal mark that it could be written with."""
    text, values = cell.translate(_SPELLING).strip(), {}
    for mark, shape in _SHAPES.items():
        if shape.fullmatch(text):
            plain = re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", ".")
            value = float(plain) if re.search("[.eE]", plain) else int(plain)
            if math.isfinite(value):
                values[mark] = value
    return values


def is_number(cell: str) -> bool:
    return bool(_readings(cell))


def whole_number(cell: str) -> int | None:
    """For a count, in which `2,048` and `2.048` can mean only one thing."""
    # Only a number with an exponent has two readings as a float, and its mark does not group digits.
    value = min(_readings(cell).values(), key=lambda one: (isinstance(one, float), one), default=None)
    return int(value) if value is not None and value == int(value) else None


class Decimals:
    """A file's convention, learnt from those of its cells that can be read only one way."""

    def __init__(self, cells: Iterable[str] = (), *, separator: str = ",") -> None:
        marks = {mark for cell in cells if len(found := _readings(cell.rstrip("% "))) == 1 for mark in found}
        self._mark = next(iter(marks)) if len(marks) == 1 else None
        self._may_group_with_points = separator == ";" or "," in marks

    def read(self, cell: str) -> int | float | None:
        """None when it is no number. Raises ValueError when it could be either of two."""
        found = _readings(cell)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), None)
        if self._mark:
            return found[self._mark]
        if "." in cell and not self._may_group_with_points:
            return found["."]
        small, large = sorted(found.values())
        raise ValueError(f"{cell} could be {small:g} or {large}; write {cell}0 or {large}")
