"""A view as Markdown, in which captured text stays text."""

import re

from captures.output.sections import Block, Bullets, Figures, Line, Paragraph, Quote, Table, View, text_of
from captures.output.text import one_line, safe


def markdown(view: View) -> str:
    parts = []
    for section in view.page_sections:
        if blocks := [lines for block in section.filled_blocks if (lines := _lines(block))]:
            heading = [f"{'##' if section.tone else '###'} {_escaped(section.title)}"] if section.title else []
            parts += [*heading, *map("\n".join, blocks)]
    return "\n\n".join(parts) + "\n"


def _lines(block: Block) -> list[str]:
    match block:
        case Paragraph():
            return [_escaped(block.line)]
        case Bullets(lines=lines) | Figures(sentences=lines):
            return [f"- {_escaped(line)}" for line in lines]
        case Quote():
            return [f"    {line}" for line in safe(block.text).split("\n")]
        case Table():
            table = block.for_a_page()
            rule = "".join("|---:" if column.holds == "figure" else "|---" for column in table.columns) + "|"
            rows = ([column.name for column in table.columns], *table.rows)
            head, *body = (f"| {' | '.join(map(_escaped, row))} |" for row in rows)
            return [head, rule, *body]
    return []


def _escaped(line: Line) -> str:
    # An underscore inside a word is no emphasis, and finding kinds are full of them.
    return re.sub(r"[\\`*\[\]<>|&~#!$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text_of(line)))
