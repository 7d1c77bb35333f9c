"""The kinds of value that options take. Each refusal shows a good example."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import click

from captures import jsonio
from captures.checks.finding import KINDS as FINDING_KINDS
from captures.sessions.limits import DEFAULT_ERROR_KINDS
from proxy.settings import REQUIRED_THEN_AUTO
from replay.results.gates import parse_gate
from replay.runs.defaults import BACKEND_NAME, FIXED_ANCHORS

_DECIMAL = r"([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)"
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "b": 1} | {
    prefix + ending: 1 << 10 * power for power, prefix in enumerate("kmgt", 1) for ending in ("", "b", "ib")
}


class _Parsed(click.ParamType):  # type: ignore[type-arg]
    # A repeatable option's variable has a value a line, since values may hold spaces.
    envvar_list_splitter = "\n"

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Scoped(click.ParamType):  # type: ignore[type-arg]
    """VALUE for all backends, or NAME=VALUE for one."""

    envvar_list_splitter = "\n"

    def __init__(self, inner: Any) -> None:
        self.inner, self.name = inner, "[name=]value"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        named = re.fullmatch(f"({BACKEND_NAME})=(.+)", value, re.DOTALL)
        return named and named[1], self.inner.convert(named[2] if named else value, param, ctx)


def _quantity(
    name: str, units: dict[str, Any], example: str, *, kind: type = float, needs_unit: bool = False
) -> _Parsed:
    def parse(text: str) -> Any:
        match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d*)?|\.\d+)\s*([a-z%]*)\s*", text.lower())
        if not match or match[2] not in units or not float(match[1]) or (needs_unit and not match[2]):
            raise ValueError(f"{text!r} is not {example}")
        return kind(float(match[1]) * units[match[2]])

    return _Parsed(name, parse)


def _kinds(text: str) -> frozenset[str]:
    names = set(text.replace(",", " ").split())
    if not names or (unknown := names - FINDING_KINDS.keys() - {"default"}):
        cause = f"{min(unknown)!r} is no kind of finding" if names else "no kind is given"
        raise ValueError(f"{cause}; choose from default, {', '.join(FINDING_KINDS)}")
    return frozenset(names - {"default"}) | (DEFAULT_ERROR_KINDS if "default" in names else frozenset())


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = jsonio.loads_exact(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"""it is not JSON ({error}); write an object such as '{{"top_k": 20}}'""") from None
    if not isinstance(value, dict):
        raise ValueError("""it must be a JSON object, such as '{"top_k": 20}'""")
    return value


def _temperature(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text) or not math.isfinite(float(text)):
        raise ValueError(f"{text!r} is not a number from 0 up, such as 0.7")
    return float(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None


def _origin(text: str) -> str:
    if text != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/\s]+/?", text.lower()):
        raise ValueError(f"{text!r} is not an origin, such as http://localhost:3000")
    return text.lower().rstrip("/")


def _name(text: str) -> str:
    if not (0 < len(text) <= 200 and text.isprintable() and text.strip(" .")):
        raise ValueError("a name is 1 to 200 printable characters")
    return text


def _counts(text: str, least: int = 1) -> list[int]:
    words = [re.fullmatch(r"([0-9]{1,9})(k?)", word.strip().lower()) for word in text.split(",")]
    # 4,096 is one number to whoever wrote it.
    if any(word and len(word[1]) > 1 and word[1].startswith("0") for word in words):
        raise ValueError(f"in {text!r} a comma starts another number; write thousands without one")
    counts = [int(word[1]) * (1024 if word[2] else 1) for word in words if word]
    if len(counts) < len(words) or min(counts) < least:
        raise ValueError(f"{text!r} is not a list of whole numbers from {least} up, such as 128,4096,16k")
    return list(dict.fromkeys(counts))


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}k?", text.strip().lower()):
        raise ValueError(f"{text!r} is not a whole number, such as 60000 or 32k")
    return _counts(text)[0]


def _route(text: str) -> tuple[str, str]:
    pattern, _, name = (part.strip() for part in text.rpartition("="))
    if not pattern or not re.fullmatch(BACKEND_NAME, name):
        raise ValueError(f"{text!r} is not a model and the name of a backend, such as 'qwen3*=ollama'")
    return pattern, name


def _names(text: str) -> list[str]:
    return [_name(word.strip()) for word in text.split(",")]


def _pairs(text: str, value: str, example: str) -> dict[str, list[float]]:
    pairs = [re.fullmatch(rf"\s*([^=]+?)\s*=\s*{value}\s*", pair) for pair in text.split(",")]
    if not all(pairs):
        raise ValueError(f"{text!r} is not a list such as {example}")
    return {re.sub(r"[\s-]+", "_", p[1].lower()): list(map(float, p.groups()[1:])) for p in pairs if p}


def _weights(text: str) -> dict[str, float]:
    weights = {name: weight for name, (weight,) in _pairs(text, _DECIMAL, "chat=0.5,speed=0.3,tool_use=0.2").items()}
    if not any(weights.values()):
        raise ValueError("at least one weight must be above zero")
    return weights


def _anchors(text: str) -> dict[str, tuple[float, float]]:
    if text.strip().lower() == "fixed":
        return dict(FIXED_ANCHORS)
    ends = _pairs(text, f"{_DECIMAL}:{_DECIMAL}", "ttft=10:0.2,throughput=5:100, or `fixed`")
    for name, (first, second) in ends.items():
        if name not in FIXED_ANCHORS or first == second:
            raise ValueError(f"{name} is not one of {', '.join(FIXED_ANCHORS)} with two different ends")
    # Which end is the better one is known, so they may come in either order.
    ordered = {name: sorted(pair, reverse=name != "throughput") for name, pair in ends.items()}
    return {name: (worst, best) for name, (worst, best) in ordered.items()}


DURATION = _quantity("duration", _SECONDS, "a time above zero, such as 90, 90s or 2m")
SIZE = _quantity("size", _BYTES, "a size above zero, such as 128MB", kind=int)
# A bare 30 would mean seconds or bytes, and remove nearly everything.
AGE = _quantity("age", _SECONDS, "an age with its unit, such as 30d or 12h", needs_unit=True)
STORE_SIZE = _quantity("size", _BYTES, "a size with its unit, such as 500MB", kind=int, needs_unit=True)
KINDS = _Parsed("kinds", _kinds)
JSON_OBJECT = _Parsed("json", _json_object)
TEMPERATURE = _Parsed("number", _temperature)
ORIGIN = _Parsed("origin", _origin)
NAME = _Parsed("name", _name)
POSITIVE = _quantity("number", {"": 1, "%": 1}, "a number above zero")
PATTERN = _Parsed("regex", _pattern)
GATE = _Parsed("condition", parse_gate)
PORT = click.IntRange(0, 65535)
REPEATS = click.IntRange(1, 10_000)
COUNT = _Parsed("n", _count)
COUNTS = _Parsed("n,...", _counts)
COUNTS_FROM_ZERO = _Parsed("n,...", lambda text: _counts(text, 0))
NAMES = _Parsed("name,...", _names)
ROUTE = _Parsed("model=name", _route)
WEIGHTS = _Parsed("name=weight,...", _weights)
ANCHORS = _Parsed("name=a:b,...", _anchors)
PER_BACKEND: dict[str, Any] = {
    "model": NAME,
    "temperature": TEMPERATURE,
    "seed": click.INT,
    "max_tokens": click.IntRange(1),
    "extra_body": JSON_OBJECT,
    "tool_policy": click.Choice([REQUIRED_THEN_AUTO]),
    "only_tools": NAMES,
}
