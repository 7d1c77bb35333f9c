"""Every capture that is not safely stored yet, and what the recorder has still to be told about each."""

import asyncio
from collections import deque
from dataclasses import dataclass, replace

from captures.exchange import Stop
from captures.sample import Sample
from captures.sessions.limits import Limits
from proxy.capture import Capture
from proxy.recorder.messages import Progress, Record

# One crash may be chance. After two, the exchange is stored without analysis.
POISON_STRIKES = 2
_MOST_SAMPLES = 3600


@dataclass(slots=True, eq=False)
class Held:
    capture: Capture
    # Set once it has ended, to the bytes that it adds to the backlog.
    size: int | None = None
    verdict: "asyncio.Future[Stop | None] | None" = None
    stored: asyncio.Event | None = None
    # How many recorders died while working on it.
    strikes: int = 0
    # What the present recorder has been sent.
    sent_request: bool = False
    sent_status: int | None = None
    sent_reads: int = 0


@dataclass(slots=True)
class Unanswered:
    # None for Progress.
    held: Held | None
    is_final: bool = False


class Backlog:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.held: dict[str, Held] = {}
        self.in_flight: dict[str, Held] = {}
        self.unanswered: deque[Unanswered] = deque()
        self.ended_bytes = 0
        self.has_news = asyncio.Event()
        self._due: dict[str, Held] = {}
        self._progress_is_due = False
        self._samples: deque[Sample] = deque(maxlen=_MOST_SAMPLES)

    @property
    def ended(self) -> int:
        return len(self.held) - len(self.in_flight)

    def add(self, capture: Capture) -> None:
        self.held[capture.exchange.id] = self.in_flight[capture.exchange.id] = Held(capture)

    def end(self, capture: Capture) -> None:
        if held := self.in_flight.pop(capture.exchange.id, None):
            held.size = capture.size
            self.ended_bytes += held.size
            self.announce(held)

    def forget(self, held: Held) -> None:
        for table in (self.held, self.in_flight, self._due):
            table.pop(held.capture.exchange.id, None)
        self.ended_bytes -= held.size or 0
        if held.stored:
            held.stored.set()

    def announce(self, held: Held) -> None:
        self._due[held.capture.exchange.id] = held
        self.has_news.set()

    def announce_progress(self) -> None:
        for held in self.in_flight.values():
            if not held.sent_request:
                self.announce(held)
            self._progress_is_due = True
            self.has_news.set()

    def add_sample(self, sample: Sample) -> None:
        self._samples.append(sample)
        self._progress_is_due = True
        self.has_news.set()

    def start_over(self) -> None:
        """A new recorder knows nothing, and storing is idempotent, so everything is sent again."""
        self.unanswered.clear()
        self._due = {}
        for held in self.held.values():
            held.sent_request, held.sent_status, held.sent_reads = False, None, 0
            self.announce(held)

    def next_message(self) -> Record | Progress | None:
        if self._due:
            return self._record(self._due.pop(next(iter(self._due))))
        if self._progress_is_due:
            self._progress_is_due = False
            return self._progress()
        return None

    def _record(self, held: Held) -> Record:
        is_final = held.size is not None
        exchange = held.capture.exchange if is_final else replace(held.capture.exchange, ending=None, reads=[])
        held.sent_request = True
        self.unanswered.append(Unanswered(held, is_final))
        is_asking = held.verdict is not None and not held.verdict.done()
        return Record(exchange, self._limits if is_asking else None, held.strikes >= POISON_STRIKES)

    def _progress(self) -> Progress | None:
        pieces = []
        for held in self.in_flight.values():
            exchange = held.capture.exchange
            now = (exchange.status, len(exchange.reads))
            # An error's body waits for its end, when any key in it is masked.
            is_streaming = held.sent_request and exchange.ending is None and (exchange.status or 0) < 400
            if is_streaming and now != (held.sent_status, held.sent_reads):
                pieces.append((held.capture.since(held.sent_reads), held.sent_reads))
                held.sent_status, held.sent_reads = now
        samples = [self._samples.popleft() for _ in range(len(self._samples))]
        if not pieces and not samples:
            return None
        self.unanswered.append(Unanswered(None))
        return Progress(pieces, samples)
