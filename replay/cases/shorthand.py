"""Turns a case as it is written, in any kind of file, into a `Case`."""

import difflib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from captures import jsonio
from captures.textfile import bad
from replay.cases import layouts
from replay.cases.files.tables import Decimals, column_name, whole_number
from replay.cases.files.trees import Miswritten, Record, as_json, as_written
from replay.cases.model import Case, Expect

_SYNONYMS = (
    dict.fromkeys(("prompt", "question", "input"), "user")
    | dict.fromkeys(("expected", "expected_answer", "expected_output", "correct_answer", "target", "ideal"), "answer")
    | dict.fromkeys(("case", "case_id", "task_id", "question_id", "unique_id", "name"), "id")
    | dict.fromkeys(("track", "subject", "subject_name", "topic", "topic_name", "activity_label"), "category")
    | {"system_prompt": "system", "labeled_by": "labelled_by", "regex": "pattern", "rubric": "judge"}
)
# The author's own records, which a run has no use for. `unnamed_0` is the row number that pandas writes.
_NOTES = (
    *"note notes comment comments remark remarks source difficulty tags explanation rationale".split(),
    *"metadata title split idx unnamed_0".split(),
)
EXPECT_KEYS = (*Expect.model_fields, "answer", "grader")
_TURN_KEYS = ("user", "expect", *EXPECT_KEYS)
CASE_KEYS = (*Case.model_fields, *_TURN_KEYS)
_TEXT_KEYS = ("id", "category", "system", "labelled_by", "exact", "distractors", "pattern", "not_pattern", "judge")
_GRADERS = {name: name for name in ("exact", "pattern", "not_pattern", "schema", "calls", "judge", "number")}
_GRADERS |= {"numeric": "number", "regex": "pattern"}


def known_fields(record: Record, allowed: Collection[str]) -> Record:
    """The record under the fields' own names, without notes and empty values."""
    fields = Record(record.line)
    for key, value in record.items():
        name, line = column_name(key), record.line_of(key)
        name = _SYNONYMS.get(name, name)
        if _is_note(name):
            continue
        if name not in allowed:
            raise _not_understood([key], allowed, line)
        if name in fields:
            raise Miswritten(line, f"`{key}` says again what another field of it says")
        if (as_written(value) if name in ("user", "answer", "exact") else as_json(value)) is not None:
            fields[name], fields.key_lines[name] = value, line
    return fields


def check_columns(columns: list[str], line: int) -> None:
    """Raises Miswritten, naming every column that would be neither sent nor graded and is not marked as a note."""
    known = {*CASE_KEYS, *_SYNONYMS}
    if unknown := [
        name for name in columns if not (name in known or _is_note(name) or layouts.is_known(name, columns))
    ]:
        raise _not_understood(unknown, CASE_KEYS, line)


def _is_note(name: str) -> bool:
    return name in _NOTES or name.startswith("x_")


def _not_understood(keys: list[str], allowed: Collection[str], line: int) -> Miswritten:
    name = column_name(keys[0])
    known = [*allowed, *(synonym for synonym, field in _SYNONYMS.items() if field in allowed)]
    advice = f"to keep it as a note, name it `x_{name}`"
    if allowed is CASE_KEYS:
        known += layouts.NAMES
        advice = f"to send it with the prompt, name it `context`; {advice}"
    if close := difflib.get_close_matches(name, known, 1, 0.75):
        advice = f"did you mean `{close[0]}`? If not: {advice}"
    others = f" (nor is {', '.join(f'`{key}`' for key in keys[1:])})" if keys[1:] else ""
    return Miswritten(line, f"`{keys[0]}` is not a field here{others}; {advice}")


def expand(record: Record, defaults: Record, decimals: Decimals) -> Record:
    fields = known_fields(record, CASE_KEYS)
    case = Record(record.line, key_lines=defaults.key_lines | fields.key_lines)
    for key, value in (defaults | fields).items():
        if key in Case.model_fields:
            case[key] = _converted(key, value, case.line_of(key))
    only_turn = _subset(fields, _TURN_KEYS)
    if "turns" not in fields:
        case["turns"] = [_turn(only_turn, decimals)]
    elif only_turn:
        raise Miswritten(fields.line_of("turns"), "with `turns`, the prompt and what is expected go inside each turn")
    elif isinstance(fields["turns"], list):
        case["turns"] = [
            _turn(known_fields(turn, _TURN_KEYS), decimals) if isinstance(turn, Record) else {"user": as_written(turn)}
            for turn in fields["turns"]
        ]
    return case


def _subset(record: Record, keys: Collection[str]) -> Record:
    return Record(record.line, ((key, value) for key, value in record.items() if key in keys), record.key_lines)


def _converted(key: str, value: Any, line: int) -> Any:
    if key in _TEXT_KEYS:
        return as_written(value)
    if key in ("schema", "calls", "tools", "history") and isinstance(value, str):
        try:
            return jsonio.loads_exact(value, strict=True)
        except ValueError as error:
            raise Miswritten(line, f"`{key}` is not valid JSON: {error}") from None
    if key in ("max_tokens", "max_steps") and isinstance(value, str):
        return whole_number(value) or value
    if key == "history" and isinstance(value, list):
        return [_message(message) for message in value]
    return as_json(value)


def _message(message: Any) -> Any:
    plain = as_json(message)
    if isinstance(plain, dict) and isinstance(plain.get("content"), int | float):
        plain["content"] = as_written(message["content"])
    return plain


def _turn(fields: Record, decimals: Decimals) -> Record:
    if "user" not in fields:
        raise Miswritten(fields.line, "it has no `prompt`")
    wanted, nested = _subset(fields, EXPECT_KEYS), fields.get("expect")
    if nested is not None:
        inner = known_fields(nested, EXPECT_KEYS) if isinstance(nested, Record) else Record(0, [("answer", nested)])
        for key, value in inner.items():
            if key in wanted:
                raise Miswritten(fields.line_of(key), f"`{key}` is given both here and under `expect`")
            wanted[key], wanted.key_lines[key] = value, inner.line_of(key) or fields.line_of("expect")
    turn = {"user": as_written(fields["user"]), "expect": _expect(wanted, decimals)}
    return Record(fields.line, turn.items(), fields.key_lines)


def _expect(wanted: Record, decimals: Decimals) -> Record:
    grader = as_written(wanted.pop("grader", None))
    if grader is not None and not (isinstance(grader, str) and column_name(grader) in _GRADERS):
        raise Miswritten(wanted.line_of("grader"), f"`{grader}` is not a grader; use one of {', '.join(_GRADERS)}")
    if "answer" in wanted:
        answer, line = wanted.pop("answer"), wanted.line_of("answer")
        if not grader or _GRADERS[column_name(grader)] == "number":
            answer = layouts.worked_result(answer)
        key = _GRADERS[column_name(grader)] if grader else _likely_grader(answer, wanted, decimals, line)
        if key in wanted:
            raise Miswritten(line, f"`answer` and `{key}` are both given")
        wanted[key], wanted.key_lines[key] = answer, line
    elif grader and _GRADERS[column_name(grader)] not in wanted:
        raise Miswritten(wanted.line_of("grader"), f"the `grader` {grader} has no `answer` to read; give one")
    for key, value in wanted.items():
        line = wanted.line_of(key)
        is_number = key in ("number", "tolerance")
        wanted[key] = _number(key, value, decimals, line) if is_number else _converted(key, value, line)
    return wanted


def _likely_grader(answer: Any, wanted: Record, decimals: Decimals, line: int) -> str:
    text = as_written(answer)
    # Leading zeros make it a code, such as 007.
    is_code = not isinstance(text, str) or (text[:1] == "0" and text[1:2].isdigit())
    return "number" if "tolerance" in wanted or (not is_code and _read(text, decimals, line) is not None) else "exact"


def _number(key: str, value: Any, decimals: Decimals, line: int) -> Any:
    text = as_written(value)
    if not isinstance(text, str):
        return text
    is_share = key == "tolerance" and text.endswith("%")
    number = _read(text[:-1] if is_share else text, decimals, line)
    return text if number is None else f"{number}%" if is_share else number


def _read(text: str, decimals: Decimals, line: int) -> int | float | None:
    try:
        return decimals.read(text)
    except ValueError as error:
        raise Miswritten(line, str(error)) from None


def validated(path: Path, fields: Record) -> Case:
    """Raises BadInput, which says in one line what is wrong and where."""
    try:
        return Case.model_validate(jsonio.plain(fields, depth=100))
    except ValidationError as errors:
        error = errors.errors()[0]
        cause = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            cause = "no such field"
        elif error["type"] == "string_type" and isinstance(error["input"], dict | list):
            cause = "expected text; put text that holds `: ` or starts with { or [ in quotes"
        is_only_turn = error["loc"][:2] == ("turns", 0) and len(fields["turns"]) == 1
        steps = error["loc"][2:] if is_only_turn else error["loc"]
        where = ".".join(str(step + 1 if isinstance(step, int) else step) for step in steps)
        cause = ": ".join(filter(None, [f"case {fields['id']}", where, cause[0].lower() + cause[1:]]))
        raise bad(path, _line(fields, error["loc"]), cause) from None
    except ValueError as error:
        raise bad(path, fields.line, f"case {fields['id']}: {error}") from None


def _line(fields: Record, steps: tuple[int | str, ...]) -> int:
    line = fields.line
    place: Any = fields
    for step in steps:
        if isinstance(place, Record):
            line, place = place.key_lines.get(str(step), line), place.get(str(step))
        elif isinstance(place, list) and isinstance(step, int):
            place = place[step]
            line = place.line if isinstance(place, Record) else line
    return line
