"""What the proxy and its recorder say to each other.

Each side sends lists of messages, at any time. The exchanges themselves travel through the journal.
"""

import time
from dataclasses import dataclass, replace

from captures.exchange import Stop
from captures.journal.files import JournalFile
from captures.journal.frames import Frame
from captures.sample import Sample
from captures.sessions.limits import Limits, Tally, no_count
from proxy.metrics.summary import Summary
from proxy.workers.process import Parent

PULSE_S = 1
# Anything smaller is read well within the time that the proxy allows a silent recorder.
_LARGE_BYTES = 1 << 20


@dataclass(slots=True)
class Notice:
    """An exchange has begun, grown or ended."""

    # Of its journal file.
    name: str
    size: int
    # What follows those bytes, when the disk would not take it.
    unwritten: list[Frame]
    has_ended: bool
    # The proxy waits to hear whether a guard refuses the request.
    wants_verdict: bool


ToRecorder = Limits | Notice | Sample


@dataclass(slots=True)
class Standing:
    """What a session has used, as of one of its turns."""

    used: Tally
    # When that turn began: by the proxy's uptime, and in the order of exchanges.
    uptime_s: float
    steady_at: float


@dataclass(slots=True)
class Stored:
    """An ended exchange needs its journal file no more."""

    name: str
    summary: Summary | None = None
    standing: Standing | None = None
    # Why it could not be stored, when trying again would not help.
    failure: str | None = None
    # Its file, if an ended proxy left it. The proxy deletes that as it does its own.
    adopted: JournalFile | None = None


@dataclass(slots=True)
class Verdict:
    name: str
    stop: Stop | None = None
    session: str | None = None
    # The database is out, and this replica had not met the session before.
    lacks_history: bool = False
    # As in the exchange, which the proxy journals with it.
    known_reset: float | None = None
    # The rest is for the session's next requests, and is set only if the store has this one.
    standing: Standing | None = None
    # How many results follow its last call.
    results: int | None = None
    # It has no name, and no other session has its history.
    is_distinct: bool = False

    @classmethod
    def without_a_count(cls, name: str, limits: Limits, reason: str) -> "Verdict":
        """Refuses if a limit is set. Otherwise it only concerned a retry after a cut, which is cut again."""
        return cls(name, no_count(reason) if limits.any_set else None)


class Merged:
    """One session has become part of another, so what the proxy knows of their counts is out of date."""


@dataclass(slots=True)
class Status:
    """It comes when it changes, and every second while there is work, to show that the recorder has not hung."""

    # Why exchanges are not being stored.
    trouble: str | None = None
    is_damaged: bool = False
    # How many exchanges of ended proxies wait.
    adopted: int = 0
    # The size of what the recorder is about to read, if that may take long.
    busy_bytes: int = 0


FromRecorder = Stored | Verdict | Merged | Status


class Channel(Parent[FromRecorder, ToRecorder]):
    """The recorder's end of its socket, which also shows the proxy that the recorder has not hung."""

    _status: Status | None = None
    _sent_at = time.monotonic()

    def send(self, *messages: FromRecorder) -> None:
        if messages:
            self._sent_at = time.monotonic()
            super().send(*messages)

    def report(self, status: Status) -> None:
        if status != self._status:
            self._status = status
            self.send(status)

    def pulse(self, busy_bytes: int = 0) -> None:
        if busy_bytes > _LARGE_BYTES or time.monotonic() - self._sent_at > PULSE_S:
            self.send(replace(self._status or Status(), busy_bytes=busy_bytes))
