"""The one record: what went over the wire, and when. Everything else is derived from it."""

import os
import re
import time
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from captures.output.serialise import NEVER
from captures.output.sharing import REDACTED, Keep, Safe

Headers = list[tuple[str, str]]


class Ending(StrEnum):
    """How the connection ended. The outcome also depends on what the bytes say."""

    COMPLETE = "complete"
    UNREACHABLE = "unreachable"
    BROKEN = "broken"
    # In stores of format 1, whose proxy broke off a reply that was too long to keep.
    OVERSIZED = "oversized"
    CLIENT_LEFT = "client_left"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"
    # An imported request whose file does not hold the reply.
    NOT_RECORDED = "not_recorded"


class Part(StrEnum):
    """What damage can take from a stored exchange."""

    REQUEST = "request_body"
    SENT = "sent_body"
    RESPONSE = "response_body"
    READS = "reads"
    # The headers, the overrides, the limits, and the rest that has no column of its own.
    DETAILS = "details"
    # All of it. What is stored only marks its place in the session.
    EXCHANGE = "exchange"


def _safe_reason(reason: str, stop: "Stop", offered: Container[str]) -> str:
    """Reasons are built from figures, but for a repeated tool's name and the cause of a missing count."""
    if stop.code == "no_count":
        return REDACTED
    return re.sub(r"(?<=calls of ).*(?= in a row)", lambda name: name[0] if name[0] in offered else REDACTED, reason)


@dataclass(frozen=True, slots=True)
class Stop:
    """A guard's decision."""

    code: Safe
    reason: Annotated[str, Keep(_safe_reason)]

    @property
    def message(self) -> str:
        return f"Stopped by tachograph: {self.reason}"


def new_id() -> str:
    # Hex alone, because Hermes changes its behaviour when a URL holds certain words.
    return os.urandom(8).hex()


@dataclass(slots=True)
class Exchange:
    method: str
    path: str
    backend: str
    request_headers: Headers = field(default_factory=list)
    request_body: bytes = b""
    id: str = field(default_factory=new_id)
    started_at: float = field(default_factory=time.time)
    # Set when the wall clock had gone back, or the request had to wait: where the start belongs among the earlier ones.
    steady_at: float | None = None
    # The proxy that stamped it, and the start by that proxy's own clock, which nobody can set.
    clock: str | None = None
    uptime_s: float | None = None
    # What the client called its session, and the label that the user gave it.
    named_session: str | None = None
    label: str | None = None
    # For the recorder, and not stored: the session that the proxy has counted it to, though it names none.
    joins: str | None = field(default=None, compare=False, metadata=NEVER)
    # Likewise, if it was judged before the store had it: the `reset_at` that its session had in that count, or 0.
    known_reset: float | None = field(default=None, compare=False, metadata=NEVER)
    # The replay or benchmark that sent it. Its history is borrowed if it holds a recording's replies and results.
    run: str | None = None
    history_is_borrowed: bool = False
    # The session limits that were in force, so that a report can set the errors against the cap.
    limits: dict[str, Any] = field(default_factory=dict)
    # With overrides, `sent_body` went to the backend in place of `request_body`.
    overrides: dict[str, Any] = field(default_factory=dict)
    sent_body: bytes | None = None

    status: int | None = None
    response_headers: Headers = field(default_factory=list)
    response_body: bytes = b""
    # For each read: the length of the body after it, and the nanoseconds since the request started going out.
    reads: list[tuple[int, int]] = field(default_factory=list)
    # Set when only the start of a body was kept: how many bytes were relayed.
    request_size: int | None = None
    response_size: int | None = None
    # The parts that damage took. Their fields hold nothing real.
    missing: list[Part] = field(default_factory=list)
    # How long the request waited in the proxy, for memory, the guards or a snapshot, before it went on.
    held_ns: int = 0
    # The proxy had stood still for this long when it took the request, which may have come at any moment of that.
    unattended_ns: int = 0
    connect_ns: int | None = None
    duration_ns: int | None = None
    ending: Ending | None = None
    error: str | None = None
    stop: Stop | None = None
    # The response is the proxy's own (a refusal or a 502), so it says nothing of the backend's speed.
    made_by_proxy: bool = False
    # Reasons to distrust the read times.
    suspect: list[str] = field(default_factory=list)
    # With those: the most by which a time can be late, if that is known.
    late_ns: int | None = None

    # The format of another program that it came from. None of those times the reads, so one read holds the whole body.
    imported_from: str | None = None
    # It came into this store from a file of any format, so its address is not the user's own. No file can unset this.
    is_foreign: bool = field(default=False, compare=False, metadata=NEVER)
    # Its file gave no time, so `started_at` is that of the import, and only orders it.
    is_undated: bool = False
    # "warm" if the backend may have had the prompt cached, else "cold". A bundle brings it along, because it rests on
    # the other sessions of the store that recorded it.
    cache: str | None = None

    @property
    def order(self) -> float:
        """Exchanges are listed by this."""
        return self.steady_at or self.started_at

    @property
    def last_seen_at(self) -> float:
        """When it ended, or else when its last read came."""
        seen_ns = self.duration_ns or (self.reads[-1][1] if self.reads else 0)
        return self.started_at + (self.held_ns + (self.connect_ns or 0) + seen_ns) / 1e9

    @property
    def has_whole_request(self) -> bool:
        return self.request_size is None and Part.REQUEST not in self.missing and Part.SENT not in self.missing

    def chunks(self) -> Iterator[tuple[bytes, int]]:
        start = 0
        for end, at_ns in self.reads:
            yield self.response_body[start:end], at_ns
            start = end


class Piece(NamedTuple):
    """What a reply in flight has gained. There is one for each open stream at each tick, so it is kept small."""

    exchange_id: str
    named_session: str | None
    first_read: int
    data: bytes
    reads: list[tuple[int, int]]
    # With the first piece: the exchange so far, without its bodies.
    head: Exchange | None


def header(headers: Headers, name: str) -> str:
    return ", ".join([value for key, value in headers if key.lower() == name])
