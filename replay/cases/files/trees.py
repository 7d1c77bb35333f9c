"""YAML and JSON as trees that keep their lines, and the spelling of each unquoted value.

Only the field that a value lands in can tell whether `1.10` is a number or a version, so that is decided later.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from captures import jsonio
from captures.textfile import bad

_JSON_SCALAR = re.compile(r"-?(0|[1-9]\d{0,300})(\.\d+)?([eE][-+]?\d{1,2})?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NOT_SPACE = re.compile(r"\S")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\]\n]')
# Leaves the code that walks a tree enough of the stack.
_MOST_DEPTH = 300
_MOST_VALUES_FROM_ALIASES = 500_000


@dataclass(frozen=True, slots=True)
class Bare:
    """A value written without quotes."""

    text: str

    @property
    def value(self) -> Any:
        """As JSON would read it. So `no`, `007`, `12:30` and dates stay text."""
        if _JSON_SCALAR.fullmatch(self.text):
            return jsonio.loads_exact(self.text)
        return _WORDS.get(self.text.lower(), self.text)


class Record(dict[str, Any]):
    """A mapping or a table's row."""

    def __init__(self, line: int, items: Iterable[tuple[str, Any]] = (), key_lines: Mapping[str, int] = {}) -> None:
        super().__init__(items)
        self.line, self.key_lines = line, dict(key_lines)

    def line_of(self, key: object) -> int:
        return self.key_lines.get(str(key), self.line)


class Miswritten(Exception):
    """What is wrong on a line, for the caller that knows the file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def as_json(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: as_json(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [as_json(item) for item in tree]
    return tree.value if isinstance(tree, Bare) else tree


def as_written(tree: Any) -> Any:
    """For fields that hold text."""
    if isinstance(tree, list):
        return [as_written(item) for item in tree]
    if isinstance(tree, bool):
        return json.dumps(tree)
    return (tree.text or None) if isinstance(tree, Bare) else as_json(tree)


def read_json(path: Path, text: str) -> list[Any]:
    """Returns each top-level value: one for a JSON file, many for JSON Lines."""
    lines = _object_lines(text)

    def to_record(pairs: list[tuple[str, Any]]) -> Record:
        record = Record(next(lines))
        for key, value in pairs:
            if key in record:
                raise bad(path, record.line, f"`{key}` is given twice")
            record[key] = value
        return record

    decoder = json.JSONDecoder(object_pairs_hook=to_record, parse_float=Bare, parse_int=Bare, parse_constant=Bare)
    values, end = [], 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            # In JSON Lines, a line that is cut short is noticed only on the next.
            cut_short = error.lineno == _line_of(start) + 1 and error.colno == 1
            raise bad(path, error.lineno - cut_short, f"it is not valid JSON: {error.msg}") from None
        except RecursionError:
            raise bad(path, _line_of(start), "it nests too deeply") from None
        if not isinstance(value, dict | list):
            raise bad(path, _line_of(start), "expected a JSON object or array")
        values.append(value)
    return values


def _object_lines(text: str) -> Iterator[int]:
    """Yields the line on which each object starts, in the order in which they end. The parser does not tell."""
    line, starts = 1, []
    for token in _JSON_TOKEN.finditer(text):
        if token[0] == "\n":
            line += 1
        elif token[0] in "{[":
            starts.append(line)
            if len(starts) > _MOST_DEPTH:
                raise RecursionError
        elif token[0] == "]":
            starts.pop()
        elif token[0] == "}":
            yield starts.pop()


def _line_of(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.start()) + 1


def read_yaml(path: Path, text: str) -> list[Any]:
    """Each document that is not empty."""
    budget = len(text) + _MOST_VALUES_FROM_ALIASES

    def convert(node: yaml.Node) -> Any:
        nonlocal budget
        if (budget := budget - 1) < 0:
            raise bad(path, node.start_mark.line + 1, "its aliases expand to too many values")
        if isinstance(node, yaml.ScalarNode):
            if node.tag.startswith("!"):
                raise bad(path, node.start_mark.line + 1, f"`{node.tag}` reads as a YAML tag; put the text in quotes")
            is_tagged_text = text.startswith("!!str", node.start_mark.index)
            return node.value if node.style or is_tagged_text else Bare(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [convert(item) for item in node.value]
        record, inherited = Record(node.start_mark.line + 1), []
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise bad(path, line, "a key must be text; put a value that starts with { or [ in quotes")
            if key.value in record:
                raise bad(path, line, f"`{key.value}` is given twice; the first is on line {record.line_of(key.value)}")
            if key.value == "<<":
                merged = convert(value)
                inherited += merged if isinstance(merged, list) else [merged]
                if not all(isinstance(parent, dict) for parent in inherited):
                    raise bad(path, line, "`<<` takes a mapping")
            else:
                record[key.value], record.key_lines[key.value] = convert(value), line
        for parent in inherited:
            record.update({key: value for key, value in parent.items() if key not in record})
        return record

    try:
        documents = [convert(node) for node in yaml.compose_all(text, yaml.BaseLoader)]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        hint = _hint(text, mark.line) if mark else ""
        raise bad(path, mark.line + 1 if mark else None, f"it is not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise bad(path, text.count("\n", 0, error.position) + 1, "it holds a control character") from None
    except RecursionError:
        raise bad(path, None, "it nests too deeply, or an alias holds itself") from None
    return [document for document in documents if document != Bare("")]


def _hint(text: str, line: int) -> str:
    """For an error on a line, from 0. A key that does not end is noticed only on the next one."""
    lines = text.split("\n")[max(0, line - 1) : line + 1]
    if lines and lines[-1].startswith("```"):
        return "; remove the lines of ``` around it"
    if lines and lines[-1].lstrip(" ").startswith("\t"):
        return "; indent with spaces, not tabs"
    if any(":\xa0" in one for one in lines):
        return "; a colon has a no-break space after it, where YAML needs a plain one"
    return "; put text that holds `: `, `\\` or starts with a symbol in single quotes"
