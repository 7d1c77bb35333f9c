"""What an import brings: sessions with their launches and exchanges, lookups, telemetry, and runs with their rows."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from captures.apis import api_of
from captures.exchange import Exchange, Part
from captures.jsonio import clean
from captures.sample import Sample
from captures.sessions.records import CheckState
from captures.store.catalog import SessionHead, launch_of
from captures.store.runs import RUN_PREFIX, Run

# The year 2200, and a year in nanoseconds.
LATEST_S, LONGEST_NS = 7_258_118_400, 32 * 10**15


@dataclass(slots=True)
class Unanalysed(Exchange):
    """Analysis failed on it where it was recorded, and may hang or crash."""


@dataclass(slots=True)
class Lookup(Exchange):
    """It came with no session."""


@dataclass(slots=True)
class Launch:
    started_at: float
    details: dict[str, Any]


@dataclass(slots=True)
class Machine:
    """The session's exchanges that follow were recorded there. A report shows that machine's telemetry."""

    name: str


@dataclass(slots=True)
class Span:
    """The samples that follow are all that a machine took in this time."""

    machine: str
    start: float
    end: float


@dataclass(slots=True)
class RunRow:
    backend: str
    source: str
    repeat: int
    turn: int
    details: dict[str, Any]


Item = SessionHead | Launch | Machine | Exchange | Span | Sample | Run | RunRow

_MOMENTS = ("started_at", "steady_at", "uptime_s", "last_at", "reset_at", "ended_at", "at", "start", "end")
_NAMES = ("id", "label", "run", "method", "path", "backend", "source", "kind", "name", "machine")


def flaw_of(item: Item) -> str | None:
    """What would keep a well-typed item from being stored or read back."""
    if any(not 0 <= (getattr(item, name, None) or 0) < LATEST_S for name in _MOMENTS):
        return "has a time that is out of range"
    if any("\0" in text or clean(text) != text for name in _NAMES if (text := getattr(item, name, None))):
        return "has a name with characters that cannot be stored"
    if "" in (getattr(item, name, None) for name in ("id", "name", "machine")) or (
        isinstance(item, Run) and not item.id.startswith(RUN_PREFIX)
    ):
        return "has no usable name"
    if isinstance(item, RunRow) and not (0 <= item.repeat < 2**31 and 0 <= item.turn < 2**31):
        return "has a number that is out of range"
    if isinstance(item, Launch) and not _tells_its_ending(item):
        return "does not say how it ended"
    return _flaw_of_exchange(item) if isinstance(item, Exchange) else None


def _tells_its_ending(item: Launch) -> bool:
    try:
        launch = launch_of(item.started_at, item.details)
    except (KeyError, TypeError):
        return False
    numbers = [launch.ended_at, launch.exit_status]
    if launch.stop and not (type(launch.stop.code) is type(launch.stop.reason) is str):
        return False
    if check := launch.check:
        if check.state not in list(CheckState) or type(check.output) is not str:
            return False
        numbers += [check.exit_status or 0, check.duration_s or 0]
    has_numbers = all(isinstance(number, int | float) for number in numbers)
    return has_numbers and all(type(file.path) is type(file.state) is str for file in launch.expected_files)


def _are_limits(limits: dict[str, Any]) -> bool:
    kinds = limits.get("error_kinds", None if "max_errors" in limits else [])
    has_kinds = isinstance(kinds, list) and all(isinstance(kind, str) for kind in kinds)
    return has_kinds and isinstance(limits.get("max_errors", 0), int)


def _flaw_of_exchange(exchange: Exchange) -> str | None:
    ends = [0, *(end for end, _ in exchange.reads)]
    times = [exchange.connect_ns or 0, exchange.duration_ns or 0, *(at_ns for _, at_ns in exchange.reads)]
    times += [exchange.held_ns, exchange.unattended_ns, exchange.late_ns or 0]
    if exchange.ending is None:
        return "has no ending"
    if Part.EXCHANGE not in exchange.missing and not re.fullmatch("[A-Z_-]+", exchange.method):
        return "has a method that is not an HTTP method such as POST"
    if ends != sorted(ends) or ends[-1] != len(exchange.response_body):
        return "has reads that do not add up to its body"
    if not (min(times) >= 0 and max(times) < LONGEST_NS and 0 <= (exchange.status or 0) < 1000):
        return "has a status or a duration that is out of range"
    if not _are_limits(exchange.limits):
        return "has limits that cannot be read"
    try:
        urlsplit(exchange.backend)
    except ValueError:
        return "has a malformed backend"
    if isinstance(exchange, Lookup) and api_of(exchange.method, exchange.path):
        return "asks a model for output"
    return None
