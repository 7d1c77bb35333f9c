"""Sections in a terminal. Every text is escaped, so that none can move the cursor."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from captures.jsonio import shorten
from captures.output.sections import Block, Bullets, Figures, Line, Paragraph, Quote, Section, Span, Table, parts_of
from captures.output.text import one_line, safe

_TONES = {"good": "green", "warn": "yellow", "bad": "red", "live": "cyan", "neutral": "dim"}
_STYLES = _TONES | {"note": "dim", "bold": "bold"}
_BAR = 24


def print_sections(sections: list[Section]) -> None:
    # Piped output is for grep and for pasting, so it is not folded to a width that nobody has.
    out = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160)
    for place, section in enumerate(one for one in sections if one.blocks and not one.is_detail):
        if place:
            out.print()
        if section.title:
            out.print(Text(one_line(section.title), "bold"))
        for block in section.blocks:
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
            out.print(_table(block, out.width))


def _table(table: Table, width: int) -> RichTable:
    """A narrow terminal gets fewer columns, so that what is left can still be copied."""
    columns = {place: column for place, column in enumerate(table.columns) if column.drop is not None}
    cells = {place: [_text(row[place], columns[place].most_chars) for row in table.rows] for place in columns}
    widths = {place: max([len(columns[place].name), *(c.cell_len for c in cells[place])]) + 2 for place in columns}
    for place in sorted((p for p in columns if columns[p].drop), key=lambda p: -(columns[p].drop or 0)):
        if sum(widths[kept] for kept in columns) - 2 > width:
            del columns[place]
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    shown.show_lines = any("\n" in cell.plain for column in cells.values() for cell in column)
    for column in columns.values():
        is_figure, is_whole = column.holds == "figure", column.holds != "text"
        shown.add_column(
            _text(column.name), justify="right" if is_figure else "left", no_wrap=is_whole, overflow="fold"
        )
    for row in zip(*(cells[place] for place in columns), strict=True):
        shown.add_row(*row)
    return shown


def _text(line: Line, most_chars: int | None = None) -> Text:
    text = Text()
    for part in parts_of(line):
        if isinstance(part, Span) and part.style == "break":
            text.append("\n")
        elif isinstance(part, Span):
            text.append(one_line(shorten(part.text, most_chars) if most_chars else part.text), _STYLES.get(part.style))
        elif not part.is_limit:
            text.append("█" * round(_BAR * part.value / (part.most or 1)), "cyan")
    return text
