"""Follows one reply for the deadlines and the loop cut, and says which bytes may go on to the client."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter

from captures.apis.base import Api
from captures.apis.reader import ReplyReader
from captures.checks.loops import QUIET_CHARS, LoopDetector
from captures.exchange import Headers, Stop, header
from captures.wire.encoding import Decoder, Undecodable
from captures.wire.reply import Channel, Deltas
from captures.wire.request import Request
from proxy.settings import Cuts

log = logging.getLogger("tachograph")

_MAX_DECODED_READ = 256 << 10
_MAX_HELD_BYTES = 16 << 20
# The reader assembles the reply, which no guard needs. So it forgets its text after this many bytes.
_FORGET_AFTER_BYTES = 256 << 10
_PLACES = {Channel.CONTENT: "text", Channel.REASONING: "reasoning", Channel.CALL: "arguments"}


class Watch:
    """A cut must fall between events, and a JSON body must be refused before its headers leave. So an unfinished
    event, or the whole of a JSON body, is held back. No client could use those bytes yet."""

    def __init__(self, cuts: Cuts, api: Api, clock: Callable[[], int] = time.monotonic_ns) -> None:
        self.cuts, self._api, self.clock = cuts, api, clock
        self._reader: ReplyReader | None = None
        self._decoder: Decoder | None = None
        self._detectors: dict[Channel, LoopDetector] = defaultdict(LoopDetector)
        self._held = bytearray()
        # Reads that have gone on and are not parsed, with their times, and how much more text may join them.
        self._unread: list[tuple[bytes, int]] = []
        self._patience = QUIET_CHARS
        self._assembled_bytes = 0
        self._began_ns = clock()
        self.is_connected = False
        # The proxy has stopped reading, so the silence is not the backend's.
        self.is_paused = False
        self.last_token_ns: int | None = None
        self.loop: Stop | None = None
        self._is_one_body = self._has_bytes = False

    @property
    def holds_headers(self) -> bool:
        """While they wait, a cut can still be a 422, which agents do not retry."""
        return self._reader is not None and (self._is_one_body or not self._has_bytes)

    @property
    def keeps_length(self) -> bool:
        """No event of the proxy's own will be added, so Content-Length stays true."""
        return self._is_one_body or not self.can_inject

    @property
    def can_inject(self) -> bool:
        """Whether an event of the proxy's own may follow the bytes released so far."""
        return self._reader is not None and self._decoder is None and not self._reader.is_document

    @property
    def reply_is_over(self) -> bool:
        self._catch_up()
        if self._reader is None:
            return False
        reply = self._reader.reply
        return reply.is_closed or bool(reply.error) or (reply.finished and not reply.several_choices)

    def start(self, status: int, headers: Headers) -> None:
        encoding, content_type = header(headers, "content-encoding"), header(headers, "content-type")
        self._reader = ReplyReader(self._api, Request(), content_type)
        try:
            self._decoder = Decoder(encoding) if encoding not in ("", "identity") else None
        except Undecodable:
            self._reader = None
        if status != 200:
            self._reader = None
        self._is_one_body = self._api.framing not in content_type

    def will_pass(self, data: bytes) -> bool:
        """Whether `feed` is sure to return these very bytes, so that the client need not wait for their parsing."""
        is_whole_events = data.startswith((b"data:", b"event:")) and data.endswith(b"\n\n")
        return is_whole_events and not (self._held or self._is_one_body)

    def note(self, data: bytes, now_ns: int) -> None:
        """As `feed`, for bytes that `will_pass`. They are parsed when a deadline or a loop may turn on them."""
        if self._reader is None or self.last_token_ns is None:
            self.feed(data, now_ns)
            return
        self._unread.append((data, now_ns))
        is_overdue, self._patience = self._patience <= 0, self._patience - self._reader.most_text_in(data)
        # A reply that has ended is not cut, so its last read is parsed only if more follows.
        if is_overdue or (self._patience <= 0 and not self._api.has_ended(data)):
            self._catch_up()

    def feed(self, data: bytes, now_ns: int) -> bytes:
        """Returns the bytes that may go on."""
        self._catch_up()
        return self._take(data, now_ns)

    def resume(self) -> None:
        """After a pause, whose silence was not the backend's."""
        self._catch_up()
        self.is_paused, self.last_token_ns = False, self.clock()

    def _catch_up(self) -> None:
        reads, self._unread = self._unread, []
        if len(reads) > 1 and self._reader and self._decoder is None:
            joined = b"".join([data for data, _ in reads])
            if (tokens := self._reader.bare_text(joined)) and tokens[2] == len(joined):
                self._look_for_loop(*tokens[:2])
                self.last_token_ns, reads = reads[-1][1], []
        for read in reads:
            self._take(*read)
        self._patience = min([QUIET_CHARS, *(detector.patience for detector in self._detectors.values())])

    def _take(self, data: bytes, now_ns: int) -> bytes:
        try:
            return self._parse(data, now_ns)
        except Exception as error:
            log.warning("The guards cannot read this reply (%s), and now watch only its bytes", type(error).__name__)
            self._reader, self.last_token_ns = None, now_ns
            return self.release() + data

    def _parse(self, data: bytes, now_ns: int) -> bytes:
        reader, self._has_bytes = self._reader, True
        if reader is None:
            self.last_token_ns = now_ns
            return data
        if len(self._held) > _MAX_HELD_BYTES:
            raise ValueError("one event or body is too long to hold back")
        unread = data
        if self._decoder is None and (tokens := reader.bare_text(data)):
            channel, text, size = tokens
            self.last_token_ns = now_ns
            self._look_for_loop(channel, text)
            if not (unread := data[size:]):
                return data
        if reader.is_document:
            self.last_token_ns = now_ns if data.strip() else self.last_token_ns
        else:
            decoded = self._decoder.feed(data) if self._decoder else unread
            if len(decoded) > max(len(data), _MAX_DECODED_READ):
                raise Undecodable("one read expands too far to parse on the event loop")
            reader.feed(decoded, now_ns)
            self._take_tokens(reader, now_ns)
            self._assembled_bytes += len(decoded)
            if self._assembled_bytes > _FORGET_AFTER_BYTES:
                self._assembled_bytes = 0
                reader.forget_text()
            if reader.is_document is None and decoded.strip():
                # The start of one JSON body, or of a first line. Either is output.
                self.last_token_ns = now_ns
        if reader.reply.streamed:
            self._is_one_body = False
        if self._is_one_body:
            self._held += data
            return b""
        unfinished = reader.unfinished if self.can_inject else 0
        if not unfinished and not self._held:
            return data
        self._held += data
        released = bytes(self._held[: max(0, len(self._held) - unfinished)])
        del self._held[: len(released)]
        return released

    def release(self) -> bytes:
        held, self._held = bytes(self._held), bytearray()
        return held

    def next_deadline(self) -> tuple[int, Stop] | None:
        self._catch_up()
        cuts, began = self.cuts, self._began_ns
        running = [(cuts.total_timeout, began, "total_timeout", "the reply was not finished after")]
        if not self.is_connected:
            running.append((cuts.connect_timeout, began, "connect_timeout", "no connection to the backend after"))
        if self.last_token_ns is None and not self.is_paused:
            load = self._reader and self._reader.reply.load
            what = "the model was still loading after" if load and not load.is_done else "no output came within"
            running.append((cuts.first_token_timeout, began, "first_token_timeout", what))
        if self.last_token_ns is not None and not self.is_paused:
            running.append((cuts.stall_timeout, self.last_token_ns, "stall_timeout", "the output stalled for"))
        due = [
            (since + int(seconds * 1e9), seconds, code, what)
            for seconds, since, code, what in running
            if seconds is not None
        ]
        if not due:
            return None
        at_ns, seconds, code, what = min(due, key=itemgetter(0))
        return at_ns, Stop(code, f"{what} {seconds:g} s (--{code.replace('_', '-')})")

    def _take_tokens(self, reader: ReplyReader, now_ns: int) -> None:
        deltas = reader.reply.deltas
        if deltas or reader.reply.other_choices_deltas or reader.is_document:
            self.last_token_ns, reader.reply.other_choices_deltas = now_ns, 0
        for channel, text in zip(deltas.channels, deltas.texts, strict=True):
            self._look_for_loop(channel, text)
        reader.reply.deltas = Deltas()

    def _look_for_loop(self, channel: Channel, text: str) -> None:
        if self.cuts.cut_loops and self.loop is None and (loop := self._detectors[channel].feed(text)):
            # The text itself stays out: an agent that finds "rate limit" in a message acts on it.
            cycle = f"{len(loop.unit)} characters, {loop.repeats} times"
            self.loop = Stop("loop", f"the output is repeating in its {_PLACES[channel]}: {cycle} (--cut-loops)")


class Alarm:
    """Interrupts a task at a watch's next deadline. A token sets one a whole stall away, so the timer is left to fire
    early and be set again. That is one timer for each period, instead of one for each chunk."""

    def __init__(self, watch: Watch, timeout: asyncio.Timeout) -> None:
        self._watch, self._timeout = watch, timeout
        self._timer: asyncio.TimerHandle | None = None
        self.stop: Stop | None = None
        cuts = watch.cuts
        self._stall_s = math.inf if cuts.stall_timeout is None else cuts.stall_timeout
        others = (cuts.connect_timeout, cuts.first_token_timeout, cuts.total_timeout)
        self._check_after(min([self._stall_s, *[seconds for seconds in others if seconds is not None]]))

    def _check(self, has_read_since: bool) -> None:
        deadline = self._watch.next_deadline()
        wait_s = (deadline[0] - self._watch.clock()) / 1e9 if deadline else math.inf
        if deadline is None or wait_s > 0:
            self._check_after(min(wait_s, self._stall_s))
        elif not has_read_since:
            # The loop runs timers before it reads, so the token may be waiting in the socket.
            self._check_after(0.002, has_read_since=True)
        else:
            self.fire(deadline[1])

    def _check_after(self, wait_s: float, *, has_read_since: bool = False) -> None:
        if wait_s < math.inf:
            self._timer = asyncio.get_running_loop().call_later(max(wait_s, 0.001), self._check, has_read_since)

    def fire(self, stop: Stop) -> None:
        if self.stop is None:
            self.stop = stop
            self._timeout.reschedule(0)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
