"""Keeps a recorder alive, tells it what is in the journal, and asks it for verdicts."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from captures.journal.files import session_key
from captures.sample import Sample
from captures.sessions.limits import CUT_CODES, HOLD_S
from captures.store.writers import WriterLock
from proxy.http.refusal import Refusal
from proxy.metrics.registry import Metrics
from proxy.metrics.summary import Summary
from proxy.settings import Settings
from proxy.workers.process import Child
from proxy.workers.recorder.capture import Capture
from proxy.workers.recorder.clock import SteadyClock, uptime_s
from proxy.workers.recorder.headroom import Headroom
from proxy.workers.recorder.journal import GATHER_S, Journal, Pending
from proxy.workers.recorder.messages import FromRecorder, Notice, Status, Stored, ToRecorder, Verdict

log = logging.getLogger("tachograph")

RecorderProcess = Child[ToRecorder, FromRecorder]

# Replies in flight are written down this often, which bounds what `kill -9` can take.
# Waits are counted in these ticks and not by the clock, so that Ctrl-Z or a sleeping laptop is no hang.
TICK_S = 0.5
HANG_S = 10
_SILENT_S = 2
# Long enough for a hung recorder to be replaced.
VERDICT_WAIT_S = 25
# With no limit set, a verdict only spares the backend a retry after a cut.
_HOLD_WAIT_S = 3
# These waits grow by a second for each this many bytes.
_BYTES_A_SECOND = 4 << 20
_MOST_SAMPLES = 3600
# While so many end within this time, the recorder hears of them together. It works faster on many in a row.
_DENSE, _DENSE_S = 8, 0.3


@dataclass(slots=True)
class _Question:
    verdict: "asyncio.Future[Verdict]"
    left_s: float
    exchange_id: str


class RecorderLink:
    def __init__(self, settings: Settings, metrics: Metrics, on_turn: Callable[[Summary], None]) -> None:
        self._settings, self._metrics, self._on_turn = settings, metrics, on_turn
        home = settings.captures.folder
        self._lock = WriterLock(home)
        self._lock.hold()
        self.writer = self._lock.id
        self.clock = SteadyClock(self.writer)
        self.journal = Journal(home, self.writer, settings.capacity.max_backlog, self._tell)
        self._child: RecorderProcess | None = None
        self._status: Status | None = None
        self._silent_ticks = 0
        self._was_killed = self._is_dropping = False
        self._limits, self._has_limits = settings.limits, settings.limits.any_set
        self._is_shared = settings.captures.is_shared
        # Another replica may add to any session at any moment.
        is_bounded = self._has_limits and not self._is_shared
        self._headroom = Headroom(self._limits, home, self.writer) if is_bounded else None
        self._hold_ends_at = self._told_at = 0.0
        self._ended_at = deque([-math.inf], maxlen=_DENSE)
        # What the recorder has yet to hear of. With each that it has heard of: whether that had ended.
        self._news: dict[Pending, None] = {}
        self._told: dict[Pending, bool] = {}
        self._samples: deque[Sample] = deque(maxlen=_MOST_SAMPLES)
        self._has_news = asyncio.Event()
        self._gathering: asyncio.TimerHandle | None = None
        # By the name of the journal file.
        self._questions: dict[str, _Question] = {}
        self._awaited: dict[str, asyncio.Event] = {}
        # Why exchanges are not being stored at the moment.
        self.trouble: str | None = None
        self.dropped = 0
        metrics.recording.set_function(lambda: self.trouble is None)
        metrics.backlog.set_function(lambda: self.backlog)
        metrics.backlog_bytes.set_function(lambda: self.journal.memory_bytes)
        metrics.journal_bytes.set_function(lambda: self.journal.disk_bytes)
        self._tasks = [asyncio.create_task(job) for job in (self._supervise(), self._tick())]

    @property
    def backlog(self) -> int:
        """How many ended exchanges wait to be stored."""
        return self.journal.ended + (self._status.adopted if self._status else 0)

    @property
    def delay(self) -> str | None:
        """Why the store is behind the traffic, if it is. It knows of a silent recorder before `trouble` does."""
        is_silent = self._silent_ticks * TICK_S > _SILENT_S
        return self.trouble or ("the recorder has stopped answering" if is_silent else None)

    @property
    def damage(self) -> str | None:
        """Set while damage in the store keeps exchanges in the journal."""
        # The recorder says that the last one is stored before it says that the damage is gone.
        return self.trouble if self.backlog and self._status and self._status.is_damaged else None

    def open(self, capture: Capture) -> Pending | None:
        """Adds an exchange to the journal. If that is full, returns None or raises Refusal, as the user chose."""
        if not self.journal.is_full:
            self._is_dropping = False
            if self._headroom and capture.api:
                self._headroom.add(capture)
            return self.journal.add(capture)
        if self._settings.capacity.when_backlog_full == "refuse":
            raise Refusal(503, "backlog_full", self._no_room)
        if not self._is_dropping:
            log.error("Requests are now relayed without being recorded: %s", self._no_room)
        self._is_dropping = True
        self._count_dropped()
        capture.keep_no_more()
        return None

    async def admit(self, capture: Capture) -> Verdict:
        """Adds an exchange to the journal, and says whether a guard refuses it."""
        needs_verdict = self._may_be_refused(capture)
        try:
            if needs_verdict:
                await self._await_last_events(session_key(capture.exchange.named_session))
        finally:
            pending = self.open(capture)
        if pending is None:
            return Verdict.without_a_count("", self._limits, self._no_room)
        if needs_verdict:
            verdict = await self._ask(pending, len(capture.exchange.request_body))
            capture.exchange.known_reset = verdict.known_reset
            return verdict
        pending.can_wait = self._has_limits
        # It must count, with all that ended before it, even if the proxy is killed the next moment.
        if self._headroom and self._headroom.may_bring_errors(pending.id):
            self.journal.write_now(pending)
            await self.journal.wait_for(pending.id)
        elif self._has_limits:
            capture.on_sent = partial(self.journal.write_now, pending)
        return Verdict(pending.name, session=capture.exchange.joins)

    def close(self, capture: Capture) -> None:
        exchange = capture.exchange
        if exchange.stop and exchange.stop.code in CUT_CODES:
            self._hold_ends_at = uptime_s() + HOLD_S
        self._ended_at.append(uptime_s())
        has_room, is_dense = self._headroom is not None and self._headroom.end(capture), self._is_dense
        is_awaited = self._is_shared or exchange.run is not None
        # A guard may need what has ended too. In dense traffic, the write of the next request takes it along.
        pending = self.journal.end(capture, at_once=is_awaited or (self._has_limits and not (has_room and is_dense)))
        if pending:
            pending.can_wait = (has_room or is_dense) and not is_awaited
        elif self._headroom:
            self._headroom.forget(exchange.id)
        if pending and exchange.run and capture.api:
            self._awaited[exchange.id] = self._awaited[pending.name] = asyncio.Event()

    def add_sample(self, sample: Sample) -> None:
        self._samples.append(sample)
        self._has_news.set()

    async def wait_until_ready(self) -> None:
        """Waits for the recorder to start, but only for a while, since requests need no recorder."""
        for _ in range(int(HANG_S / 0.02)):
            if self._status or self.trouble:
                return
            await asyncio.sleep(0.02)

    async def wait_until_stored(self, exchange_id: str) -> None:
        """Waits until the recorder has stored this exchange of a run."""
        if stored := self._awaited.pop(exchange_id, None):
            await stored.wait()

    async def finish(self) -> None:
        """Gives the recorder a while to store what is left. The rest stays in the journal."""
        for waited in range(int(2 * HANG_S / 0.01)):
            is_done = self._status and not (self.journal.pending or self._status.adopted)
            if is_done or (self.trouble and self._status and waited > 100):
                break
            await asyncio.sleep(0.01)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        if self._child and (self.journal.pending or self.trouble):
            await self._child.end()
        self._count_dropped(self.journal.close())
        if self._child:
            await self._child.end(grace_s=3)
        self._lock.release()

    @property
    def _no_room(self) -> str:
        limit = self._settings.capacity.max_backlog
        return f"the journal cannot be written ({self.journal.trouble}), and --max-backlog ({limit} bytes) is used up"

    @property
    def _is_dense(self) -> bool:
        return self._ended_at[0] > uptime_s() - _DENSE_S

    def _may_be_refused(self, capture: Capture) -> bool:
        if self._has_limits and not (self._headroom and self._headroom.is_enough(capture)):
            return True
        if self._has_limits and self._status and self._status.adopted:
            return True
        return (self._is_shared and not capture.exchange.run) or uptime_s() < self._hold_ends_at

    async def _await_last_events(self, key: str) -> None:
        """Waits briefly for the session's replies that are ending: a client may go on at a reply's last event."""
        others = [each.capture for each in self.journal.in_flight.values() if each.key == key and each.capture]
        for _ in range(50):
            if not (others := [other for other in others if other.is_about_to_end]):
                return
            await asyncio.sleep(0.002)

    async def _ask(self, pending: Pending, size: int) -> Verdict:
        wait_s = (VERDICT_WAIT_S if self._has_limits else _HOLD_WAIT_S) + size / _BYTES_A_SECOND
        question = _Question(asyncio.get_running_loop().create_future(), wait_s, pending.id)
        self._questions[pending.name] = question
        self.journal.write(pending, at_once=True)
        try:
            verdict = await question.verdict
        finally:
            del self._questions[pending.name]
        if verdict.lacks_history and self._has_limits and not verdict.stop:
            self._metrics.unguarded.inc()
        return verdict

    def _answer(self, verdict: Verdict) -> None:
        if (question := self._questions.get(verdict.name)) and not question.verdict.done():
            question.verdict.set_result(verdict)
            if self._headroom:
                self._headroom.take_verdict(question.exchange_id, verdict)

    def _tell(self, pending: Pending) -> None:
        # What waits in memory goes to the recorder only when it begins and when it ends.
        if not pending.unwritten or self._told.get(pending) != pending.is_whole:
            self._news[pending] = None
            gather_s = _DENSE_S if self._is_dense else GATHER_S
            # At a turn's end the agent is busy, and its next turn need not be stored in two halves.
            if not pending.can_wait or (pending.is_whole and uptime_s() > self._told_at + gather_s):
                self._has_news.set()
            elif self._gathering is None:
                self._gathering = asyncio.get_running_loop().call_later(gather_s + GATHER_S, self._has_news.set)

    async def _supervise(self) -> None:
        location, pause_s, after_crash = self._settings.captures, 0.0, False
        while True:
            self._status, self._was_killed, self._silent_ticks = None, False, 0
            try:
                self._child = await Child.start("proxy.workers.recorder", location, self.writer, after_crash)
                await self._receive_from(self._child)
                status = await self._child.end(grace_s=0.2)
                what = "hung" if self._was_killed else f"died with status {status}"
            except OSError as error:
                what = f"did not start ({error.strerror})"
            self._metrics.failures.labels("hang" if self._was_killed else "crash").inc()
            self._report(f"the recorder {what}, and is being restarted")
            self._child, after_crash = None, True
            # It may have merged two sessions, and not lived to say so.
            if self._headroom:
                self._headroom.forget_sessions()
            pause_s = 0 if self._status else min(5, 2 * pause_s + 0.1)
            # It has failed to start several times running, so waiting for it would only put off the refusal.
            for name in self._questions if pause_s > 0.5 else ():
                self._answer(Verdict.without_a_count(name, self._limits, f"the recorder {what}"))
            await asyncio.sleep(pause_s)

    async def _receive_from(self, child: RecorderProcess) -> None:
        # A new recorder knows nothing, and storing twice changes nothing.
        heard_of = [each for each in self.journal.pending.values() if each in self._told or each in self._news]
        self._news, self._told = dict.fromkeys(heard_of), {}
        self._has_news.set()
        sender = asyncio.create_task(self._send_to(child))
        try:
            while messages := await child.receive():
                self._silent_ticks = 0
                for message in messages:
                    if isinstance(message, Status):
                        self._take_status(message)
                    elif isinstance(message, Verdict):
                        self._answer(message)
                    elif isinstance(message, Stored):
                        self._take_stored(message)
                    elif self._headroom:
                        self._headroom.forget_sessions()
        finally:
            sender.cancel()

    async def _send_to(self, child: RecorderProcess) -> None:
        messages: list[ToRecorder] = [self._limits]
        with suppress(OSError):
            while await self._has_news.wait():
                self._has_news.clear()
                self._told_at = uptime_s()
                if self._gathering:
                    self._gathering.cancel()
                    self._gathering = None
                news, self._news = self._news, {}
                messages += [self._notice(pending) for pending in news if pending.name in self.journal.pending]
                messages += [self._samples.popleft() for _ in range(len(self._samples))]
                child.send(messages)
                await child.writer.drain()
                messages = []

    def _notice(self, pending: Pending) -> Notice:
        self._told[pending] = pending.is_whole
        return Notice(pending.name, pending.size, pending.unwritten, pending.is_whole, pending.name in self._questions)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            self._lock.hold()
            self.journal.tick()
            busy_s = (self._status.busy_bytes if self._status else 0) / _BYTES_A_SECOND
            for name, question in self._questions.items():
                question.left_s -= TICK_S
                if question.left_s + (busy_s if self._has_limits else 0) <= 0:
                    reason = self.trouble or "the recorder gives no verdict"
                    self._answer(Verdict.without_a_count(name, self._limits, reason))
            self._silent_ticks = self._silent_ticks + 1 if self.journal.ended or self._questions else 0
            if self._child and self._silent_ticks * TICK_S > HANG_S + busy_s:
                self._was_killed = True
                self._child.process.kill()

    def _take_status(self, status: Status) -> None:
        if status.trouble and not (self._status and self._status.trouble):
            self._metrics.failures.labels("store").inc()
        self._status = status
        self._report(status.trouble)

    def _take_stored(self, stored: Stored) -> None:
        # The recorder may hear of an ending twice, and the second time find the file of a stored exchange gone.
        if stored.name.startswith(f"{self.writer}-") and stored.name not in self.journal.pending:
            return
        if stored.adopted:
            self.journal.discard(stored.adopted)
        if stored.failure:
            self._metrics.failures.labels("store").inc()
            self._count_dropped()
            log.error("The recorder could not store an exchange: %s", stored.failure)
        if (pending := self.journal.pending.get(stored.name)) is None:
            # An ended proxy's turn has been added to some session.
            if self._headroom:
                self._headroom.forget_sessions()
            return
        self.journal.forget(pending)
        self._told.pop(pending, None)
        if self._headroom:
            self._headroom.forget(pending.id, stored)
        if awaited := self._awaited.pop(stored.name, None):
            awaited.set()
        if stored.summary:
            self._on_turn(stored.summary)

    def _report(self, trouble: str | None) -> None:
        if trouble and trouble != self.trouble:
            log.error("Recording is paused, and exchanges wait in the journal: %s", trouble)
        elif self.trouble and not trouble:
            log.warning("Recording has resumed")
        self.trouble = trouble

    def _count_dropped(self, count: int = 1) -> None:
        self.dropped += count
        self._metrics.dropped.inc(count)
