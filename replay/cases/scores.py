"""Reads scores that another harness gave: a plain table, or tool-eval-bench's JSON."""

import math
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from captures import jsonio
from captures.errors import BadInput
from captures.textfile import bad, read_text
from replay.cases import tool_eval_bench
from replay.cases.files.tables import TOTALS, Decimals, column_name, read_table
from replay.cases.files.trees import Record, as_written, read_json
from replay.cases.score import Score, ScoreFile, key_of

_NUMERIC = "score accuracy acc reward points grade value pass_rate success_rate".split()
_PERCENT = [f"{name}_{unit}" for name in _NUMERIC for unit in ("percent", "pct")] + ["percent", "percentage"]
# Of each field's names, the first that a file has is used.
_NAMES = {
    "task": "task task_id task_name scenario scenario_id case case_id test test_id instance_id id name".split(),
    "category": "category subset track group suite section domain level environment benchmark type".split(),
    "score": [
        *("score", *_PERCENT, *_NUMERIC),
        *"passed pass correct is_correct resolved is_resolved success result outcome status".split(),
    ],
    "maximum": "out_of max max_score max_points maximum possible".split(),
    "model": "model model_name model_id".split(),
    "failure_mode": "failure_mode failure failure_kind failure_type error_type".split(),
    "detail": "detail details reason summary error note notes comment".split(),
}
_VERDICTS = (
    dict.fromkeys("true yes y pass passed ok correct success resolved ✓ ✔ ✅".split(), 1.0)
    | dict.fromkeys("false no n fail failed incorrect wrong failure unresolved ✗ ✘ ❌".split(), 0.0)
    | {"partial": 0.5}
)
_LISTS = ("results", "scores", "tasks", "rows", "data")
_NEEDS = "a `task` and a `score` column"


def read_scores(path: Path, out_of: float | None = None) -> ScoreFile:
    """`out_of` is the full score, for a file whose numbers do not run from 0 to 1."""
    if out_of is not None and not (0 < out_of < math.inf):
        raise BadInput(f"--out-of must be above 0, not {out_of:g}")
    text, separator = read_text(path), ","
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or (suffix not in (".csv", ".tsv") and text.lstrip()[0] in "[{"):
        values = read_json(path, text)
        if len(values) == 1 and tool_eval_bench.is_result(values[0]):
            if out_of is not None:
                raise bad(path, None, "tool-eval-bench's results state their own scale; leave --out-of out")
            return tool_eval_bench.read(path, values[0])
        rows = [row for value in values for row in _json_rows(path, value)]
        columns = {name for row in rows for name in row}
    else:
        table = read_table(path, text, _is_header, _NEEDS)
        rows, columns, separator = table.rows, set(table.columns), table.separator
    if rows and not _is_header(list(columns)):
        raise bad(path, rows[0].line, f"it needs a `task` and a `score`, and has {', '.join(sorted(columns))}")
    return _from_rows(path, rows, columns, separator, out_of)


def _is_header(columns: list[str]) -> bool:
    return all(set(columns) & set(_NAMES[field]) for field in ("task", "score"))


def _json_rows(path: Path, value: Any) -> list[Record]:
    shared = {}
    if isinstance(value, Record) and (key := next((k for k in _LISTS if isinstance(value.get(k), list)), None)):
        shared, value = {name: value[name] for name in _NAMES["model"] if name in value}, value[key]
    rows = []
    for number, item in enumerate(value if isinstance(value, list) else [value], 1):
        if not isinstance(item, Record):
            raise bad(path, None, f"entry {number} is not an object with a `task` and a `score`")
        flat = {key: cell for key, cell in (shared | item).items() if not isinstance(cell, dict | list)}
        cells = ((column_name(key), as_written(cell)) for key, cell in flat.items())
        rows.append(Record(item.line, ((key, jsonio.clean(c.strip())) for key, c in cells if c and c.strip())))
    return rows


def _from_rows(path: Path, rows: list[Record], columns: set[str], separator: str, out_of: float | None) -> ScoreFile:
    column = {field: next((name for name in names if name in columns), "") for field, names in _NAMES.items()}
    decimals = Decimals((row.get(column["score"], "") for row in rows), separator=separator)
    has_percent = any(row.get(column["score"], "").endswith("%") for row in rows)
    notes = []
    attempts: dict[tuple[str | None, str, str], list[Score]] = {}
    for row in rows:
        cells = {field: row[name] for field, name in column.items() if name in row}
        if column_name(cells.get("task") or next(iter(row.values()), "")) in TOTALS:
            notes.append(f"Line {row.line} is a total, and is left out.")
            continue
        try:
            if missing := next((field for field in ("task", "score") if field not in cells), None):
                raise ValueError(f"it has no {missing}; fill it in or remove the row")
            value = _share(cells, column["score"], decimals, out_of, has_percent)
        except ValueError as error:
            raise bad(path, row.line, str(error)) from None
        mode = cells.get("failure_mode") if value < 1 else None
        category, model = cells.get("category", "general"), cells.get("model")
        score = Score(cells["task"], category, value, model, mode, cells.get("detail"))
        attempts.setdefault((model, key_of(category), score.task), []).append(score)
    if not attempts:
        raise bad(path, None, "it holds no scores")
    if repeated := sum(len(tries) > 1 for tries in attempts.values()):
        notes.append(f"Tasks listed more than once count once, with their mean score: {repeated} of {len(attempts)}.")
    merged = [replace(min(own, key=lambda s: s.score), score=fmean(s.score for s in own)) for own in attempts.values()]
    return ScoreFile(merged, notes)


def _share(cells: dict[str, str], column: str, decimals: Decimals, out_of: float | None, has_percent: bool) -> float:
    written = cells["score"]
    if written.casefold() in _VERDICTS:
        return _VERDICTS[written.casefold()]
    ratio = re.fullmatch(r"([\d., ]+)/([\d., ]+)", written)
    full: float | None
    if written.endswith("%"):
        full = 100
    elif ratio or (out_of is None and column not in _PERCENT and "maximum" in cells):
        full = _number(ratio[2] if ratio else cells["maximum"], decimals)
    else:
        full = out_of or (100 if column in _PERCENT else None)
    value = _number(ratio[1] if ratio else written.removesuffix("%"), decimals)
    if full is None and (value > 1 or column == "points" or (has_percent and value > 0)):
        raise ValueError(f"the score {written} has no scale; give the full score with --out-of, such as 100")
    full = 1 if full is None else full
    if not 0 <= value <= full or full == 0:
        raise ValueError(f"the score {written} is not between 0 and {full:g}")
    return value / full


def _number(text: str, decimals: Decimals) -> float:
    number = decimals.read(text)
    if number is None:
        raise ValueError(f"`{text}` is not a score; write a number, a percentage, pass or fail")
    return number
