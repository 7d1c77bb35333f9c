"""Sections in a terminal. Every text is escaped, so that none can move the cursor."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from os.path import commonprefix

from rich import box
from rich.console import Console
from rich.segment import Segment, Segments
from rich.table import Table as RichTable
from rich.text import Text

from captures.jsonio import shorten
from captures.output.sections import (
    Block,
    Bullets,
    Column,
    Figures,
    Line,
    Paragraph,
    Quote,
    Section,
    Span,
    Table,
    parts_of,
)
from captures.output.text import one_line, safe

_TONES = {"good": "green", "warn": "yellow", "bad": "red", "live": "cyan", "neutral": "dim"}
_STYLES = _TONES | {"note": "dim", "bold": "bold"}
_BAR = 24
_MANY_ROWS = 40


def print_sections(sections: list[Section]) -> None:
    # Piped output is for grep and for pasting, so it is not folded to a width that nobody has.
    out = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160)
    for place, section in enumerate(one for one in sections if one.filled_blocks and not one.is_detail):
        if place:
            out.print()
        if section.title:
            out.print(Text(one_line(section.title), "bold"))
        for block in section.filled_blocks:
            _print(out, block)


def _print(out: Console, block: Block) -> None:
    match block:
        case Paragraph():
            out.print(_text(block.line), style="dim" if block.is_note else None, soft_wrap=not out.is_terminal)
        case Bullets(lines=lines) | Figures(sentences=lines):
            out.print(*map(_text, lines), sep="\n")
        case Quote():
            out.print(Text(one_line(f"[{block.speaker}]"), "bold") if block.speaker else "", end="\n")
            out.print(Text(safe(block.text)), *filter(None, [block.note]), sep="\n", soft_wrap=True)
        case Table():
            out.print(_table(block.filled(), out))


def _table(table: Table, out: Console) -> RichTable | Segments:
    """A narrow terminal gets fewer columns, so that what is left can still be copied."""
    width = out.width
    columns = {place: column for place, column in enumerate(table.columns) if column.drop is not None}
    cells = {place: _cells([row[place] for row in table.rows], columns[place]) for place in columns}
    widths = {place: max([len(columns[place].name), *(c.cell_len for c in cells[place])]) + 2 for place in columns}
    for place in sorted((p for p in columns if columns[p].drop), key=lambda p: -(columns[p].drop or 0)):
        if sum(widths[kept] for kept in columns) - 2 > width:
            del columns[place]
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    shown.show_lines = any("\n" in cell.plain for column in cells.values() for cell in column)
    if len(table.rows) >= _MANY_ROWS and not shown.show_lines and sum(widths[kept] for kept in columns) - 2 <= width:
        return Segments(_rows_as_they_are(out, [(columns[place], cells[place]) for place in columns]))
    for column in columns.values():
        is_figure, is_whole = column.holds == "figure", column.holds != "text"
        shown.add_column(
            _text(column.name), justify="right" if is_figure else "left", no_wrap=is_whole, overflow="fold"
        )
    for row in zip(*(cells[place] for place in columns), strict=True):
        shown.add_row(*row)
    return shown


def _rows_as_they_are(out: Console, columns: list[tuple[Column, list[Text]]]) -> Iterator[Segment]:
    """As rich lays out a table in which nothing is folded, for which it takes a millisecond a row."""
    names = [Text(one_line(column.name), "bold") for column, _ in columns]
    widths = [max(cell.cell_len for cell in (name, *cells)) for name, (_, cells) in zip(names, columns, strict=True)]
    for number, row in enumerate([names, *zip(*(cells for _, cells in columns), strict=True)]):
        for place, cell in enumerate(row):
            room, is_figure = " " * (widths[place] - cell.cell_len), columns[place][0].holds == "figure"
            yield Segment(("  " if place else "") + (room if is_figure else ""))
            yield from cell.render(out) if cell.spans else [Segment(cell.plain, out.get_style(cell.style or "none"))]
            yield Segment("" if is_figure else room)
        yield Segment.line()
        if not number:
            rule = box.SIMPLE_HEAD.substitute(out.options).head_row_horizontal
            yield Segment(rule * (sum(widths) + 2 * (len(widths) - 1)) + "\n")


def _cells(lines: list[Line], column: Column) -> list[Text]:
    if column.holds == "figure":
        # A bar would take the room of a whole column.
        lines = [[part for part in parts_of(line) if isinstance(part, Span)] for line in lines]
    texts = {part.text for line in lines for part in parts_of(line) if isinstance(part, Span)}
    short = _cut_apart(texts, column.most_chars) if column.most_chars else {}
    return [_text(line, short) for line in lines]


def _cut_apart(texts: set[str], most_chars: int) -> dict[str, str]:
    """Texts that would read alike with their ends cut off lose what they share instead, or else stay whole."""
    alike = defaultdict(list)
    for text in texts:
        alike[shorten(text, most_chars)].append(text)
    short = {}
    for cut, group in alike.items():
        if len(group) == 1:
            short[group[0]] = cut
            continue
        head, room = cut[: most_chars // 4] + "…", most_chars - most_chars // 4 - 1
        shared = len(commonprefix(group))  # noqa: RUF071 (these are not paths)
        start = max(0, min(shared - room // 4, max(map(len, group)) - room))
        apart = {text: head + shorten(text[start:], room) for text in group}
        if start >= len(head) and len(set(apart.values())) == len(group):
            short |= apart
    return short


def _text(line: Line, short: dict[str, str] | None = None) -> Text:
    text = Text()
    for part in parts_of(line):
        if isinstance(part, Span) and part.style == "break":
            text.append("\n")
        elif isinstance(part, Span):
            text.append(one_line(short.get(part.text, part.text) if short else part.text), _STYLES.get(part.style))
        elif not part.is_limit:
            text.append("█" * round(_BAR * part.value / (part.most or 1)), "cyan")
    return text
