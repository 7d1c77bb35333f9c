"""The section on the files that a session changed."""

from itertools import groupby

from captures.output import sections as ui
from captures.output import text
from tachograph.views.facts import ChangedFile, FolderFacts
from tachograph.views.turn_view import turn_link

_MOST_PER_TURN, _MOST_NAMED = 20, 8


def files_section(facts: FolderFacts | None) -> ui.Section:
    if facts is None:
        return ui.Section("files", "Files", [])
    rows: list[list[ui.Line]] = []
    for (first, last), group in groupby(facts.changes, lambda one: (one.turn, one.last_turn)):
        turn = "at the start" if first is None else turn_link(first, str(first) if first == last else f"{first}–{last}")
        changes = list(group)
        rows += [[turn, ui.Span(one.path, "code"), one.change, _lines(one)] for one in changes[:_MOST_PER_TURN]]
        if more := changes[_MOST_PER_TURN:]:
            rows.append([turn, f"and {text.plural(len(more), 'more file')}", "", ""])
    table = ui.Table([*ui.words("After turn"), "File", *ui.words("Change"), *ui.figures("Lines")], rows)
    notes = [ui.Paragraph(f"{note[0].upper()}{note[1:]}.", is_note=True) for note in folder_notes(facts)[bool(rows) :]]
    return ui.Section("files", "Files", [*([table] if rows else []), *notes])


def folder_notes(facts: FolderFacts) -> list[str]:
    """The first says how many files changed."""
    count = len({one.path for one in facts.changes})
    is_whole = facts.is_readable and facts.has_last and not facts.turns_without
    otherwise = "no file changed" if is_whole else "it is not known whether a file changed"
    notes = [f"{text.plural(count, 'file')} changed" if count else otherwise]
    if turns := facts.turns_without:
        notes.append(f"no snapshot was taken at turn {_some([str(turn) for turn in turns])}")
    if not facts.has_last:
        notes.append("there is no snapshot of the end, so what the last turn changed is not known")
    notes += [f"cause: {problem}" for problem in facts.problems]
    if facts.left_out:
        notes.append(f"left out of the snapshots: {_some([f'{one.path} ({one.reason})' for one in facts.left_out])}")
    return notes


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _lines(change: ChangedFile) -> str:
    return "binary" if change.lines_added is None else f"+{change.lines_added:,} −{change.lines_removed:,}"
