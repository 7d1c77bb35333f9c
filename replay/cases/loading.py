"""Loads cases from YAML, JSON, JSON Lines, CSV and BFCL files, and from folders of them.

Of the starter pack's expected answers, the tests work out all those of math, physics, computing and logic, seven of
critical_thinking, and three each of instruction and memory. They play tool_use's calls against the mocks. Nothing
checks history or safety, that a prompt says what its solver assumes, or that no other way of calling is as good.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from captures.textfile import bad, read_text
from replay.cases import bfcl, layouts, shorthand
from replay.cases.files import cells
from replay.cases.files.tables import TOTALS, Decimals, Table, column_name, is_number, read_headless, read_table
from replay.cases.files.trees import Miswritten, Record, read_json, read_yaml
from replay.cases.model import Case

STARTER = Path(__file__).with_name("starter")
_YAML, _JSON, _TABLES = (".yaml", ".yml"), (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_SHARED_BY_A_FILE = ("category", "system", "history", "tools", "run_tools", "max_steps", "max_tokens", "labelled_by")


def load_cases(paths: Sequence[Path]) -> list[Case]:
    """In the order given, with a folder's files in the order of their names."""
    cases, places = [], dict[str, str]()
    files: dict[Path, Path] = {}
    for path in paths:
        if not (found := _files_under(path) if path.is_dir() else [path]):
            raise bad(path, None, f"it holds no case files ({', '.join(_YAML + _JSON + _TABLES)})")
        files |= {file.resolve(): file for file in found}
    for file in files.values():
        for line, case in _read(file):
            if case.id in places:
                raise bad(file, line, f"the id {case.id} is already used at {places[case.id]}")
            places[case.id] = f"{file}, line {line}"
            cases.append(case)
    return cases


def starter_cases() -> list[Case]:
    return load_cases([STARTER])


def _files_under(folder: Path) -> list[Path]:
    if found := bfcl.data_files(folder):
        return found
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$", "__MACOSX")))
    except OSError as error:
        raise bad(folder, None, f"cannot be read: {error.strerror}") from None
    files = []
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            files += _files_under(entry)
        elif entry.suffix.lower() in _YAML + _JSON + _TABLES:
            files.append(entry)
    return files


def _read(path: Path) -> list[tuple[int, Case]]:
    text, suffix = read_text(path), path.suffix.lower()
    try:
        if suffix in _YAML:
            cases = list(_cases(path, read_yaml(path, text), Decimals()))
        elif suffix in _JSON or (suffix not in _TABLES and text.lstrip()[0] in "[{"):
            values = read_json(path, text)
            cases = bfcl.cases(path, values) if bfcl.is_bfcl(values) else list(_cases(path, values, Decimals()))
        else:
            cases = _from_table(path, text)
    except Miswritten as error:
        raise bad(path, error.line, str(error)) from None
    except RecursionError:
        raise bad(path, None, "it nests too deeply") from None
    if not cases:
        raise bad(path, None, "it holds no cases")
    return cases


def _from_table(path: Path, text: str) -> list[tuple[int, Case]]:
    table = _as_mmlu(text) or read_table(path, text, _is_header, "a `prompt` and an `answer` column")
    shorthand.check_columns(table.columns, table.header_line)
    if table.unnamed:
        advice = "name it `context` to send it with the prompt, or `notes`"
        raise Miswritten(table.header_line, f"column {table.unnamed[0]} has values and no name; {advice}")
    numeric = (*layouts.ANSWER_NAMES, "expect", "number", "tolerance")
    numbers = (cell for row in table.rows for name, cell in row.items() if name in numeric)
    decimals = Decimals(numbers, separator=table.separator)
    _check_numbers([row for row in table.rows if row])
    return list(_cases(path, [[_with_dates(layouts.unpack_cells(row)) for row in table.rows if row]], decimals))


def _check_numbers(rows: list[Record]) -> None:
    """Raises Miswritten for a sheet's total, and for an answer that no reply with the right number would pass."""
    for name in (*layouts.ANSWER_NAMES, "expect", "number"):
        filled = [row for row in rows if name in row]
        numbers = sum(is_number(row[name]) for row in filled)
        for row in filled:
            try:
                if "grader" not in row:
                    cells.check_number(row[name], is_among_numbers=2 * numbers > len(filled))
            except ValueError as error:
                raise Miswritten(row.line, f"`{name}`: {error}") from None
        if rows[1:] and "grader" not in (last := rows[-1]) and is_number(last.get(name, "")):
            texts = [column_name(cell) for cell in last.values() if not is_number(cell)]
            if len(texts) == 1 and texts[0] in TOTALS:
                raise Miswritten(
                    last.line, "it looks like a total; remove the row, or name its `grader` if it is a case"
                )


def _with_dates(row: Record) -> Record:
    """An answer that a spreadsheet saved as a date also passes as YYYY-MM-DD."""
    if column_name(row.get("grader", "exact")) != "exact" or "tolerance" in row:
        return row
    names = [name for name in (*layouts.ANSWER_NAMES, "expect", "exact") if isinstance(row.get(name), str)]
    parts = [name for name in row if name == "system" or (name not in names and layouts.is_known(name, ()))]
    sent = "\n".join(str(row[name]) for name in parts)
    for name in names:
        try:
            spellings = cells.spellings(row[name], sent)
        except ValueError as error:
            raise Miswritten(row.line, f"`{name}`: {error}") from None
        row[name] = spellings if spellings[1:] else row[name]
    return row


def _is_header(columns: list[str]) -> bool:
    answers = {*layouts.ANSWER_NAMES, *shorthand.EXPECT_KEYS, "expect", "regex", "rubric"}
    return bool(set(columns) & set(layouts.PROMPT_NAMES) and set(columns) & answers) or "messages" in columns


def _as_mmlu(text: str) -> Table | None:
    """MMLU's own files have no header: a question, four options and a letter."""
    table = read_headless(text, ["question", "a", "b", "c", "d", "answer_key"])
    is_mmlu = table and table.rows and all(row.get("answer_key") in ("A", "B", "C", "D") for row in table.rows)
    return (
        table if is_mmlu and table and not _is_header([column_name(cell) for cell in table.rows[0].values()]) else None
    )


def _cases(path: Path, documents: list[Any], decimals: Decimals) -> Iterator[tuple[int, Case]]:
    records, defaults = list[Record](), list[Record]()
    for document in documents:
        shared, line = Record(1), 1
        if isinstance(document, Record) and any(key.strip().lower() == "cases" for key in document):
            shared = shorthand.known_fields(document, (*_SHARED_BY_A_FILE, "cases"))
            document, line = shared.pop("cases", []), shared.line_of("cases")
        for record in document if isinstance(document, list) else [document]:
            if not isinstance(record, Record):
                raise bad(path, line, f"case {len(records) + 1} is not a mapping with a `prompt` and what to expect")
            records.append(record)
            defaults.append(shared)
    for count, (record, shared) in enumerate(zip(layouts.rewritten(records), defaults, strict=True), 1):
        fields = shorthand.expand(record, shared, decimals)
        fields.setdefault("id", f"{path.stem}-{count}")
        yield record.line, shorthand.validated(path, fields)
