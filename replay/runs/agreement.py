"""Whether two replies take the same next step. Calls are compared by name and parsed arguments, never by text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from typing import Any

from captures import jsonio
from captures.masking import MASK, Masker
from captures.output.text import visible
from captures.wire.request import ToolCall

_MAX_DIFFERENCES = 20
_ABSENT = object()


@dataclass(frozen=True, slots=True)
class Difference:
    tool: str
    path: str
    # Short JSON, or None where that side has no such argument.
    a: str | None
    b: str | None

    def describe(self) -> str:
        a, b = (visible(side) if side else "(absent)" for side in (self.a, self.b))
        return f"{self.tool} {visible(self.path)}: {a} → {b}"


@dataclass(frozen=True, slots=True)
class Agreement:
    same_decision: bool
    # Both are None when the first reply made no call.
    same_tool: bool | None
    same_arguments: bool | None
    differences: list[Difference]
    # The first thing that differs, or None.
    summary: str | None


def compare_calls(a: list[ToolCall], b: list[ToolCall]) -> Agreement:
    """The calls are compared as they are. What is shown of a difference is masked before it is cut."""
    same_tool = sorted(call.name for call in a) == sorted(call.name for call in b)
    differences: list[Difference] = []
    for first, second in pair_calls(a, b):
        both, masker = (_parsed(first), _parsed(second)), Masker()
        if found := list(islice(_differences("$", *both), _MAX_DIFFERENCES)):
            masker.learn(both)
        differences += [Difference(first.name, path, *_around_the_change(masker, path, x, y)) for path, x, y in found]
    summary = f"{_step(a)} → {_step(b)}" if not same_tool else differences[0].describe() if differences else None
    tool, arguments = (same_tool, summary is None) if a else (None, None)
    return Agreement(bool(a) == bool(b), tool, arguments, differences, summary and jsonio.shorten(summary, 300))


def pair_calls(a: list[ToolCall], b: list[ToolCall]) -> list[tuple[ToolCall, ToolCall]]:
    """Parallel calls come in any order. Equal calls pair first, then those of the same tool."""
    pairs, left, right = [], list(a), [(call, _parsed(call)) for call in b]
    for must_be_equal in (True, False):
        for call in list(left):
            value = _parsed(call)
            for index, (other, other_value) in enumerate(right):
                if other.name == call.name and not (must_be_equal and any(_differences("$", value, other_value))):
                    pairs.append((call, right.pop(index)[0]))
                    left.remove(call)
                    break
    return pairs


def step_digest(calls: list[ToolCall]) -> str:
    """The same for two replies that `compare_calls` finds no difference between."""
    written = sorted(json.dumps([call.name, _canonical(_parsed(call))], sort_keys=True) for call in calls)
    return sha256("".join(written).encode()).hexdigest()[:12]


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_canonical, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _step(calls: list[ToolCall]) -> str:
    return " + ".join(call.name for call in calls) or "no call"


def _parsed(call: ToolCall) -> Any:
    try:
        return jsonio.plain(jsonio.loads_exact(call.arguments.strip() or "{}", strict=True), saturate=True)
    except ValueError:
        return call.arguments


def _differences(path: str, a: Any, b: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _differences(f"{path}.{key}", a.get(key, _ABSENT), b.get(key, _ABSENT))
    elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        for index, (first, second) in enumerate(zip(a, b, strict=True)):
            yield from _differences(f"{path}[{index}]", first, second)
    elif a != b or isinstance(a, bool) != isinstance(b, bool):
        yield path, a, b


def _around_the_change(masker: Masker, path: str, a: Any, b: Any) -> tuple[str | None, str | None]:
    """Two long texts often start alike, so each is shown from just before they part."""
    name = path.rpartition(".")[2]
    first, second = (
        "" if value is _ABSENT else json.dumps(masker.json(value, name), ensure_ascii=False) for value in (a, b)
    )
    # If only a credential differs, that is the place to show.
    same = shared_start(first, second) if first != second else first.find(MASK)
    start = same - 20 if same > 60 else 0
    opening, end = "…" if start else "", start + 100
    shown = [opening + text[start:end] + ("…" if len(text) > end else "") for text in (first, second)]
    return shown[0] or None, shown[1] or None


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    parting = (index for index, (x, y) in enumerate(zip(first, second, strict=False)) if x != y)
    return next(parting, min(len(first), len(second)))
