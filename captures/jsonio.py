"""JSON as real servers write it: orjson for speed, the standard library for what orjson refuses."""

import json
import math
import sys
from typing import Any, NamedTuple, NoReturn

import orjson

Json = dict[str, Any]

# Parsing takes memory by the value, not by the byte. A history of 5,000 turns has a tenth of these.
MAX_CONTAINERS = 500_000
MAX_VALUES = 4_000_000
# JSON of up to this length cannot pass either limit, so it is not counted.
SAFE_LENGTH = 2 * MAX_CONTAINERS
_COUNTED_AT_ONCE = 256 << 10
# How far beyond a cut the end of a credential is looked for.
_LOOK_AHEAD = 400


class TooComplex(ValueError):
    """A body has more parts than are worth the memory to read them."""


class Structure(NamedTuple):
    """How many objects and arrays some JSON has, and how many keys and values."""

    containers: int = 0
    values: int = 0

    def plus(self, other: "Structure") -> "Structure":
        return Structure(self.containers + other.containers, self.values + other.values)

    @property
    def is_allowed(self) -> bool:
        return self.containers <= MAX_CONTAINERS and self.values <= MAX_VALUES


def structure_of(data: bytes | str) -> Structure:
    """Counts without parsing, in little memory. Raises TooComplex as soon as a limit is passed."""
    total, is_in_string, escape = Structure(), False, b""
    for start in range(0, len(data), _COUNTED_AT_ONCE):
        part = data[start : start + _COUNTED_AT_ONCE]
        part = escape + (part.encode(errors="replace") if isinstance(part, str) else part)
        if b"\\" in part:
            part = part.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if part.endswith(b"\\") else b""
        pieces = part.split(b'"') if b'"' in part else [part]
        outside = b"".join(pieces[is_in_string::2])
        is_in_string ^= len(pieces) % 2 == 0
        containers = outside.count(b"{") + outside.count(b"[")
        total = total.plus(Structure(containers, containers + outside.count(b",") + outside.count(b":")))
        if total.containers > MAX_CONTAINERS:
            raise TooComplex(f"it has more than {MAX_CONTAINERS:,} JSON objects and arrays")
        if total.values > MAX_VALUES:
            raise TooComplex(f"it has more than {MAX_VALUES:,} JSON keys and values")
    return total


def check_structure(data: bytes | str) -> None:
    """Raises TooComplex if parsing would take too much memory."""
    if len(data) > SAFE_LENGTH:
        structure_of(data)


def loads_bounded(data: bytes | str) -> Any:
    """As `loads`, for what a client or a backend sent. Raises TooComplex."""
    check_structure(data)
    return loads(data)


def loads(data: bytes | str) -> Any:
    """Also reads lone surrogates, NaN, a BOM and broken UTF-8. Integers past 64 bits become floats."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        text = data.decode("utf-8-sig", "replace") if isinstance(data, bytes) else data
        try:
            return json.loads(text, parse_int=_integer)
        except RecursionError:
            raise ValueError("nested too deeply") from None


def _integer(digits: str) -> int | float:
    """As orjson reads it, so that a value does not depend on what else is in the document."""
    return number if len(digits) <= 20 and -(2**63) <= (number := int(digits)) < 2**64 else float(digits)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


# Kept, since making one takes longer than reading a call's arguments.
_STRICT = json.JSONDecoder(parse_constant=_refuse_constant)


def loads_exact(data: bytes | str, *, strict: bool = False) -> Any:
    """Parses with integers of any length exact. `strict` refuses NaN and Infinity. Raises ValueError."""
    try:
        if strict and isinstance(data, str) and not data.startswith("\ufeff"):
            return _STRICT.decode(data)
        return json.loads(data, parse_constant=_refuse_constant if strict else None)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def dumps(value: Any, *, sort: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort else 0)
    except orjson.JSONEncodeError:
        try:
            return json.dumps(value, sort_keys=sort, separators=(",", ":")).encode()
        except RecursionError:
            raise ValueError("nested too deeply") from None


def clean(text: str) -> str:
    """Joins surrogate halves that came in separate events, and replaces lone ones: UTF-8 cannot hold them."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def plain(value: Any, depth: int = 200, *, saturate: bool = False) -> Any:
    """A copy that any JSON library takes: clean text, and None for numbers that are not finite.

    With `saturate`, one that overflowed, such as 1e999, becomes the largest there is: to a judge it is no null.
    """
    if depth < 0:
        raise ValueError("nested too deeply")
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, float):
        if saturate and math.isinf(value):
            return math.copysign(sys.float_info.max, value)
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {clean(key): plain(item, depth - 1, saturate=saturate) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item, depth - 1, saturate=saturate) for item in value]
    return value


def as_dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def objects_in(value: Any) -> list[Json]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**40:
        return None
    return int(value)


def shorten(text: str, width: int = 200) -> str:
    """One line of at most `width` characters, safe to store. It is never cut inside a credential."""
    line = " ".join(text[: width * 4].split())
    if len(line) <= width and len(text) <= width * 4:
        return clean(line)
    return clean(_before_a_cut_credential(text[: width * 4 + _LOOK_AHEAD], line[: width - 1]) + "…")


def _before_a_cut_credential(text: str, head: str) -> str:
    """A whole one is masked when it is shown. The head of one may no longer look like one."""
    from captures import credentials

    # Counted without white space, which the line has less of than the text.
    kept = len(head) - head.count(" ")
    for start, end in reversed(credentials.find(text)):
        before = "".join(text[:start].split())
        # The character after it may be what gives it away, as the @ in a URL.
        if len(before) < kept <= len(before) + len("".join(text[start:end].split())):
            head, kept = (
                " ".join(text[:start].split()) + (" " if text[start - 1 : start].isspace() else ""),
                len(before),
            )
    return head
