"""Matches a call's arguments against a template: plain JSON, with operators at any depth."""

import json
import re
from collections.abc import Iterator
from typing import Any

from captures import jsonio
from captures.output.text import visible
from replay.cases import patterns

ANY_OF, OPTIONAL, PATTERN, ANY = OPERATORS = ("$any_of", "$optional", "$pattern", "$any")
_IGNORED_IN_LOOSE_TEXT = re.compile(r"[ ,./_*^-]")


def checked(template: Any) -> Any:
    """Raises ValueError for an operator that is misspelt or misused."""
    operator, operand = _operator(template)
    if operator == PATTERN:
        if not isinstance(operand, str):
            raise ValueError(f"{PATTERN} takes a regular expression, as text")
        patterns.checked(operand)
    elif operator == ANY_OF and not (isinstance(operand, list) and operand):
        raise ValueError(f"{ANY_OF} takes a list of accepted values")
    elif operator == ANY and operand is not True:
        raise ValueError(f"write {ANY}: true")
    elif isinstance(template, dict):
        for key, value in template.items():
            if operator is None and key.startswith("$") and not key.startswith("$$"):
                advice = f"for an argument of that name, write `${key}`"
                raise ValueError(f"`{key}` must be one of {', '.join(OPERATORS)}, alone in its mapping; {advice}")
            checked(value)
    elif isinstance(template, list):
        for item in template:
            checked(item)
    return template


def mismatch(template: Any, value: Any, *, loose_text: bool = False, other_keys: bool = False) -> str | None:
    """The first way in which the value departs from the template. `other_keys` allows them at the top only."""
    if other_keys and _operator(template)[0] is None:
        value = {key: item for key, item in value.items() if literal_key(key) in template}
    return next(_mismatches(template, value, "", loose_text), None)


def literal_key(name: str) -> str:
    """How a template spells an argument's name."""
    return f"${name}" if name.startswith("$") else name


def show(value: Any) -> str:
    return jsonio.shorten(visible(json.dumps(value, ensure_ascii=False)), 80)


def _operator(template: Any) -> tuple[str | None, Any]:
    if isinstance(template, dict) and len(template) == 1:
        [(key, operand)] = template.items()
        if key in OPERATORS:
            return key, operand
    return None, None


def _mismatches(template: Any, value: Any, path: str, loose: bool) -> Iterator[str]:
    operator, operand = _operator(template)
    where = path or "arguments"
    if operator == OPTIONAL:
        yield from _mismatches(operand, value, path, loose)
    elif operator == ANY_OF:
        reasons = [next(_mismatches(option, value, path, loose), None) for option in operand]
        if None not in reasons:
            yield f"{where}: expected one of {show(operand)}, got {show(value)}"
    elif operator == PATTERN:
        if not (isinstance(value, str) and patterns.search(operand, value) is not None):
            yield f"{where}: expected a match of /{operand}/, got {show(value)}"
    elif operator == ANY:
        return
    elif isinstance(template, dict) and isinstance(value, dict):
        prefix = f"{path}." if path else ""
        wanted = {key[1:] if key.startswith("$$") else key: item for key, item in template.items()}
        for key, item in wanted.items():
            if key in value:
                yield from _mismatches(item, value[key], prefix + key, loose)
            elif _operator(item)[0] != OPTIONAL:
                yield f"{prefix}{key}: expected {show(item)}, got nothing"
        for key in value:
            if key not in wanted:
                yield f"{prefix}{key}: expected nothing, got {show(value[key])}"
    elif isinstance(template, list) and isinstance(value, list) and len(template) == len(value):
        for index, (item, given) in enumerate(zip(template, value, strict=True)):
            yield from _mismatches(item, given, f"{path}[{index}]", loose)
    elif not _same(template, value, loose):
        yield f"{where}: expected {show(template)}, got {show(value)}"


def _same(wanted: Any, value: Any, loose: bool) -> bool:
    if loose and isinstance(wanted, str) and isinstance(value, str):
        return _loosely(wanted) == _loosely(value)
    return bool(wanted == value) and isinstance(wanted, bool) == isinstance(value, bool)


def _loosely(text: str) -> str:
    return _IGNORED_IN_LOOSE_TEXT.sub("", text).lower().replace("'", '"')
