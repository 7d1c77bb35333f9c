"""What a view is made of. It holds finished text and plain numbers, so a renderer only lays it out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import compress
from typing import Literal, NamedTuple

Tone = Literal["good", "warn", "bad", "live", "neutral"]
Points = Sequence[Sequence[float | None]]

_TONES: dict[Tone, tuple[str, ...]] = {
    "good": ("ok", "passed", "finished", "present"),
    "warn": ("repaired", "client_left", "interrupted"),
    "live": ("running", "in flight"),
    "neutral": ("unknown", "undecided", "pending", "no_reply"),
}


@dataclass(frozen=True, slots=True)
class Span:
    """Text with a style. A link is to a place in the page, or to a page of the monitor."""

    text: str
    style: Tone | Literal["", "bold", "code", "note", "break"] = ""
    link: str = ""


@dataclass(frozen=True, slots=True)
class Meter:
    """A small bar: a share of `most`, or the use of a limit."""

    value: float
    most: float
    is_limit: bool = False


Line = Span | Sequence[str | Span | Meter]


def status(word: str) -> Span:
    return Span(word, next((tone for tone, words in _TONES.items() if word in words), "bad"))


def stacked(lines: Sequence[str | Span]) -> Line:
    """Returns one under another, or joined by semicolons where a format has no line breaks."""
    return [part for line in lines for part in (Span("; ", "break"), line)][1:]


def parts_of(line: Line) -> list[Span | Meter]:
    parts = [line] if isinstance(line, str | Span) else line
    return [Span(part) if isinstance(part, str) else part for part in parts]


def text_of(line: Line) -> str:
    return "".join(part.text for part in parts_of(line) if isinstance(part, Span))


def has_content(line: Line) -> bool:
    return any(isinstance(part, Meter) or part.text for part in parts_of(line))


def _is_bad(line: Line) -> bool:
    return any(isinstance(part, Span) and part.style == "bad" for part in parts_of(line))


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    # A figure stands to the right. Neither it nor a word is folded.
    holds: Literal["text", "word", "figure"] = "text"
    # A terminal that is too narrow drops columns, the highest first. None is for reports alone.
    drop: int | None = 0
    # A terminal cuts longer text.
    most_chars: int | None = None


Heading = str | Column


def figures(*names: str, drop: int | None = 0) -> list[Column]:
    return [Column(name, "figure", drop) for name in names]


def words(*names: str, drop: int | None = 0) -> list[Column]:
    return [Column(name, "word", drop) for name in names]


@dataclass(slots=True)
class Table:
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Line]]
    # In a page, the rows with a bad status come before the others.
    failures_first: bool = False

    @property
    def columns(self) -> list[Column]:
        return [Column(heading) if isinstance(heading, str) else heading for heading in self.headings]

    def filled(self) -> "Table":
        """Without the columns in which every cell is blank."""
        kept = [any(map(has_content, cells)) for cells in zip(*self.rows, strict=True)]
        return Table(list(compress(self.headings, kept)), [list(compress(row, kept)) for row in self.rows])

    def for_a_page(self) -> "Table":
        rows = sorted(self.rows, key=lambda row: not any(map(_is_bad, row))) if self.failures_first else self.rows
        return Table(self.headings, rows).filled()


@dataclass(slots=True)
class Paragraph:
    line: Line
    is_note: bool = False


@dataclass(slots=True)
class Bullets:
    lines: Sequence[Line]


@dataclass(slots=True)
class Figures:
    """Headline figures: by name for a page, and the same as sentences for the other formats."""

    values: dict[str, str]
    sentences: list[str]


@dataclass(slots=True)
class Quote:
    """Captured text or a command, with its line breaks."""

    text: str
    speaker: str = ""
    note: str = ""


@dataclass(slots=True)
class Links:
    """To pages of the monitor, which alone shows them."""

    links: list[Span]


@dataclass(slots=True)
class Plot:
    title: str
    unit: str
    x_name: str
    # Points with a missing value are left out. A series that is named after a backend has its colour.
    series: dict[str, Points]
    # A line through samples breaks where none was taken.
    shape: Literal["lines", "dots", "samples"] = "lines"
    # A note in its place, if it has nothing to draw.
    if_empty: str = ""
    x_is_whole: bool = False
    x_from: float = 0

    @property
    def is_empty(self) -> bool:
        return not any(x is not None and y for points in self.series.values() for x, y in points)


class Bar(NamedTuple):
    start: float
    length: float
    # Without one, its lane's.
    colour: int | None = None
    title: str = ""


@dataclass(slots=True)
class Lane:
    label: Line
    # The backend whose colour it has, where the label is not just its name.
    backend: str = ""
    bars: Sequence[Bar] = ()
    # Every value, with a line at the median.
    values: Sequence[float] = ()
    point: float | None = None
    interval: tuple[float, float] | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.bars or self.values or self.interval) and self.point is None


@dataclass(slots=True)
class Lanes:
    """Rows along one horizontal axis. Without `ticks` the axis runs from zero to a round number."""

    title: str
    x_name: str
    lanes: list[Lane]
    ticks: dict[float, str] = field(default_factory=dict)
    # Shaded behind every lane.
    band: tuple[float, float] | None = None
    # A name for each colour.
    legend: dict[int, Line] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return all(lane.is_empty for lane in self.lanes)


@dataclass(slots=True)
class Stacks:
    """A column for each whole x, stacked from lengths by colour."""

    title: str
    unit: str
    x_name: str
    columns: dict[int, list[tuple[int, float]]]

    @property
    def is_empty(self) -> bool:
        return not any(length for parts in self.columns.values() for _, length in parts)


@dataclass(slots=True)
class Radar:
    """Each shape's values, from 0 to 100, by axis."""

    title: str
    axes: list[str]
    shapes: dict[str, dict[str, float]]

    @property
    def is_empty(self) -> bool:
        return not any(any(values.values()) for values in self.shapes.values())


@dataclass(slots=True)
class Charts:
    """Side by side. Only HTML draws them, and it leaves out those that are empty."""

    charts: Sequence[Plot | Lanes | Stacks | Radar]

    @property
    def notes(self) -> list[str]:
        return [one.if_empty for one in self.charts if isinstance(one, Plot) and one.if_empty and one.is_empty]


@dataclass(slots=True)
class Folded:
    """Opens at a click, and is open on paper. Only HTML has it."""

    id: str
    summary: Line
    blocks: list["Block"]
    is_open: bool = False


Block = Table | Paragraph | Bullets | Figures | Quote | Links | Charts | Folded


class Place(IntEnum):
    """Where a section stands in a page. A terminal prints them as they are given."""

    # With the verdict: what failed, and why.
    TOP = 0
    MIDDLE = 1
    # A row for every call or case.
    LISTS = 2
    END = 3


def _is_empty(block: Block) -> bool:
    match block:
        case Table():
            return not block.rows
        case Bullets():
            return not block.lines
        case Charts():
            return not block.notes and all(chart.is_empty for chart in block.charts)
    return False


@dataclass(slots=True)
class Section:
    """One with nothing in its blocks is not shown, but keeps its place in a live page."""

    id: str
    title: str
    blocks: list[Block]
    # Too long for a terminal.
    is_detail: bool = False
    # It is the verdict, and its title the headline.
    tone: Tone | None = None
    place: Place = Place.MIDDLE

    @property
    def filled_blocks(self) -> list[Block]:
        return [block for block in self.blocks if not _is_empty(block)]


def table_section(
    id: str,
    title: str,
    table: Table,
    note: str = "",
    *,
    charts: Charts | None = None,
    is_detail: bool = False,
    place: Place = Place.MIDDLE,
) -> Section:
    """Is empty if the table has no rows."""
    blocks = (charts, table, Paragraph(note, is_note=True) if note else None)
    return Section(id, title, [block for block in blocks if block and table.rows], is_detail, place=place)


class Check(NamedTuple):
    group: str
    name: str
    # None if it passed.
    failure: str | None


@dataclass(slots=True)
class View:
    title: str
    sections: list[Section]
    # For CSV: a row of unformatted values by column.
    records: list[dict[str, object]] = field(default_factory=list)
    # For JUnit.
    checks: list[Check] = field(default_factory=list)
    is_redacted: bool = False
    # Each has one colour, in every chart and table.
    backends: Sequence[str] = ()

    @property
    def page_sections(self) -> list[Section]:
        return sorted(self.sections, key=lambda section: Place.TOP if section.tone else section.place)
