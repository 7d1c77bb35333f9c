"""The recorder's work: verdicts first, then the journal in its order. A new recorder can take over at any moment."""

import time
from collections import deque
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import islice

from captures.agent_names import keep_names, new_names
from captures.errors import StoreDamaged, StoreError, StoreRefused, StoreUnavailable
from captures.exchange import Exchange, Piece
from captures.journal.files import Loaded, files_in, left_behind
from captures.journal.take_in import settle_interrupted, take_in
from captures.jsonio import shorten
from captures.ordering import awaits_another_proxy, record_job_in_order
from captures.recording import POISON, Ended, Job, OnEnded, part_of, read_together
from captures.sample import Sample
from captures.sessions.limits import Limits
from captures.sessions.records import Turn
from captures.store import Location, Store
from captures.store.copying import Scratch, copy_counts
from proxy.metrics.summary import summarise
from proxy.workers.recorder.access import StoreAccess
from proxy.workers.recorder.indexer import Indexer
from proxy.workers.recorder.messages import Channel, FromRecorder, Merged, Notice, Standing, Status, Stored, Verdict
from proxy.workers.recorder.queue import Queue, Reader, Streamed, Waiting
from proxy.workers.recorder.verdicts import CountCache, JournalVerdicts, standing_after, verdict_on

# One commit for several exchanges costs far less. These bound how long a verdict waits behind one.
_BATCH, _BATCH_BYTES, _PIECES = 16, 2 << 20, 64
_MOST_SAMPLES = 3600
# The proxy syncs the log for exchanges that have ended. This bounds what a power cut takes of a reply in flight.
CHECKPOINT_S = 10
_CHORES_S = 0.8
# Another machine's proxy looks dead while its recorder connects again, so it has to look so at two rounds running.
SWEEP_S = 10
_POLL_S = 0.02
_LAST_INDEXING_S = 0.3
# Hermes writes a title down some time after the turn that it describes.
_TITLE_WAIT_S = 60


class Recorder:
    def __init__(self, channel: Channel, location: Location, writer: str, after_crash: bool) -> None:
        self._channel, self._location, self._writer = channel, location, writer
        self._limits = Limits()
        self._queue = Queue(location.folder, writer)
        self._access = StoreAccess(location, writer, channel.pulse)
        self._reader = Reader(location.folder, channel.pulse, after_crash=after_crash)
        self._cache = CountCache(location)
        self._verdicts = JournalVerdicts(self._queue, self._reader, self._access, self._cache)
        self._samples: deque[Sample] = deque(maxlen=_MOST_SAMPLES)
        self._indexer = Indexer()
        self._damage: str | None = None
        # The locks that the write in hand wants.
        self._parts: list[str] = []
        self._unsynced_since: float | None = None
        self._adopt_at = self._sweep_at = self._learn_names_until = 0.0
        self._dead_at_last_sweep: set[str | None] = set()

    def serve(self) -> None:
        wait_s = 0.0
        while (messages := self._channel.receive(wait_s)) is not None:
            for message in messages:
                if isinstance(message, Notice):
                    self._queue.take_notice(message)
                elif isinstance(message, Sample):
                    self._samples.append(message)
                else:
                    self._limits = message
            has_worked = self._work()
            if self._keeps_counts:
                self._verdicts.learn_resets()
            queue = self._queue
            trouble = self._access.trouble or (self._damage if queue.stuck else None)
            self._channel.report(Status(trouble, bool(queue.stuck) or self._access.is_damaged, queue.adopted))
            if is_waiting := bool(queue.due or queue.stuck or self._access.is_out):
                self._channel.pulse()
            has_chores = self._keeps_counts or self._indexer.has_work
            idle_s = _CHORES_S if has_chores or is_waiting else SWEEP_S
            wait_s = 0 if has_worked else _POLL_S if queue.asking or self._access.is_out else idle_s
        self._leave()

    @property
    def _keeps_counts(self) -> bool:
        """On its own disk, where they outlive this process."""
        return self._location.is_shared and self._limits.any_set

    def _work(self) -> bool:
        """Takes one step. False if there was none to take."""
        if time.monotonic() > self._adopt_at:
            self._adopt_at = time.monotonic() + SWEEP_S
            self._queue.adopt(left_behind(self._location.folder, but_not_by=self._writer))
        if self._access.has_recovered():
            self._queue.try_again()
            self._dead_at_last_sweep, self._sweep_at = set(), 0
        if self._access.is_out:
            return self._answer_from_journal()
        try:
            store = self._access.to_write()
            if self._queue.asking:
                self._retry_stuck(store)
            return self._answer_from_journal() or self._write(store)
        except StoreError as error:
            if isinstance(error, StoreDamaged):
                self._access.start_rebuild()
            self._access.note_failure(error, self._parts)
            return True

    def _answer_from_journal(self) -> bool:
        queue = self._queue
        for asking in queue.asking:
            is_far_behind = self._verdicts.has_counted(asking.key) and len(queue.of(asking.key)) > _BATCH
            if self._access.is_out or is_far_behind or queue.has_stuck(asking.key):
                self._channel.send(self._verdicts.judge(asking, self._limits))
                del queue.asking[asking]
                return True
        return False

    def _write(self, store: Store) -> bool:
        queue = self._queue
        # The shortest way to a verdict first.
        for key in sorted(dict.fromkeys(asking.key for asking in queue.asking), key=lambda key: len(queue.of(key))):
            if self._save(store, self._batch(queue.of(key), with_question=True)):
                return True
        has_worked = self._save_progress(store)
        if batch := self._batch(queue.due):
            return self._save(store, batch)
        if not queue.due:
            if is_indexing := not queue.asking and self._indexer.step(store):
                self._channel.pulse()
            if not is_indexing or time.monotonic() > self._sweep_at:
                self._tidy(store)
            return has_worked or is_indexing
        return has_worked

    def _batch(self, waiting: Iterable[Waiting], *, with_question: bool = False) -> list[Waiting]:
        """The first few, up to one that waits for a verdict."""
        batch: list[Waiting] = []
        size = 0
        for each in islice(waiting, 1 if self._location.is_shared else _BATCH):
            size += each.bytes
            is_asking, is_suspect = each in self._queue.asking, self._reader.is_suspect(each)
            if (is_asking and not with_question) or (batch and (size > _BATCH_BYTES or is_suspect)):
                break
            batch.append(each)
            if is_asking or is_suspect:
                break
        return batch

    def _save(self, store: Store, batch: list[Waiting]) -> bool:
        """Stores a batch and answers the proxy. False if it is one request that must wait for another proxy."""
        exchanges: list[Exchange] = []
        ended: list[Ended] = []
        merges = store.catalog.merges
        try:
            loaded = [self._reader.load(waiting) for waiting in batch]
            exchanges = [each.exchange for each in loaded if each.exchange]
            if batch[0] in self._queue.asking and self._must_wait(store, loaded[0]):
                return False
            self._parts = list(map(part_of, exchanges))
            jobs = self._read(batch, loaded, ended.append)
            # A verdict is given under the session's lock, so that two proxies cannot both let its last turn through.
            with store.db.writing(*self._parts):
                results = [self._record(store, *each) for each in zip(batch, loaded, jobs, strict=True)]
        except (StoreUnavailable, StoreRefused):
            raise
        except Exception as error:
            if len(batch) == 1:
                self._fail(batch[0], error)
                if isinstance(error, StoreDamaged) and not self._is_one_sessions_damage(store, exchanges):
                    self._access.start_rebuild()
            else:
                # What fails together is tried alone, so that one bad exchange takes no other with it.
                for waiting in (waiting for waiting in batch if waiting not in self._queue.asking):
                    self._save(store, [waiting])
            return True
        self._note_write(needs_sync=not all(waiting.has_ended for waiting in batch))
        self._learn_names_until = time.monotonic() + _TITLE_WAIT_S
        if store.catalog.merges != merges:
            self._channel.send(Merged())
        done = list(zip(batch, loaded, results, strict=True))
        standings: dict[str, Standing | None] = {}
        # The request goes on while the turns before it are described.
        if isinstance(verdict := results[-1][1], Verdict):
            standings = {verdict.session: verdict.standing} if verdict.session and verdict.standing else {}
            self._channel.send(*self._finish(done.pop()[0], verdict))
        # One transaction costs less than one for each.
        with store.db.reading() if len(done) > 1 else nullcontext():
            for waiting, (exchange, _, _), (turn, answer) in reversed(done):
                # Another proxy's turn is no part of this one's log, metrics or exit status.
                if isinstance(answer, Stored) and exchange and turn and not waiting.is_adopted:
                    self._describe(store, waiting, exchange, turn, answer, standings)
        # Before their files go, so that an outage finds each turn in the journal or in these counts.
        if self._keeps_counts:
            for session in {turn.session for turn, _ in results if turn}:
                self._cache.refresh(store, session)
        answers = [message for waiting, _, (_, answer) in done for message in self._finish(waiting, answer)]
        self._channel.send(*answers)
        self._indexer.note_stored(store, [turn for turn, _ in results], ended)
        return True

    def _describe(
        self,
        store: Store,
        waiting: Waiting,
        exchange: Exchange,
        turn: Turn,
        answer: Stored,
        standings: dict[str, Standing | None],
    ) -> None:
        try:
            with store.db.reading():
                answer.summary = summarise(store, exchange, turn)
                if turn.session not in standings and not self._queue.has_stuck(waiting.key):
                    standings[turn.session] = standing_after(store, turn, self._limits)
            answer.standing = standings.get(turn.session)
        except StoreError as error:
            # The batch stays on the queue, so that the log and the metrics get it when the store is back.
            if isinstance(error, StoreUnavailable):
                raise

    def _is_one_sessions_damage(self, store: Store, exchanges: list[Exchange]) -> bool:
        """Whether the only session that is kept out is one whose own turns cannot be read."""
        session, is_known = exchanges[0].named_session if exchanges else None, False
        if session is None or len({waiting.key for waiting in self._queue.stuck}) > 1:
            return False
        try:
            is_known = store.catalog.head(session) is not None
            with Scratch() as scratch:
                copy_counts(store, scratch, session)
        except StoreDamaged:
            return is_known
        return False

    def _must_wait(self, store: Store, loaded: Loaded) -> bool:
        if not (self._location.is_shared and loaded.exchange) or loaded.is_poison:
            return False
        return awaits_another_proxy(store, loaded.exchange, self._writer)

    def _read(self, batch: list[Waiting], loaded: list[Loaded], on_ended: OnEnded) -> list[Job | None]:
        if len(batch) > 1:
            jobs = iter(read_together([each.exchange for each in loaded if each.exchange], on_ended))
            return [next(jobs) if each.exchange else None for each in loaded]
        exchange, _, is_poison = loaded[0]
        with self._reader.attempt(batch[0]):
            return [Job(exchange, POISON if is_poison else None, on_ended) if exchange else None]

    def _record(
        self, store: Store, waiting: Waiting, loaded: Loaded, job: Job | None
    ) -> tuple[Turn | None, Stored | Verdict | None]:
        failure = "its file is damaged, and only what came before the damage is stored" if loaded.is_damaged else None
        if job is None:
            return None, Stored(waiting.name, failure=failure)
        exchange = job.exchange
        # Sessions with no name cannot be told apart in the journal, so each of their exchanges finds its own place.
        is_in_a_series = waiting.is_late and exchange.named_session is not None
        reorder = self._queue.is_last_late(waiting) if is_in_a_series else None
        with self._reader.attempt(waiting):
            turn = record_job_in_order(store, job, waiting.file.writer, reorder)
        if waiting.has_ended:
            return turn, Stored(waiting.name, failure=failure)
        self._begin_streaming(store, waiting, exchange)
        is_asking = waiting in self._queue.asking
        return turn, verdict_on(waiting.name, exchange, turn, store, self._limits) if is_asking else None

    def _begin_streaming(self, store: Store, waiting: Waiting, exchange: Exchange) -> None:
        # Frames that are written later would be read twice.
        if not waiting.unwritten:
            waiting.streamed = Streamed(exchange.id, exchange.named_session, waiting.size, len(exchange.reads))
        if exchange.status is not None:
            head = replace(exchange, request_body=b"", sent_body=None, response_body=b"", reads=[])
            store.raw.add_piece(Piece(exchange.id, head.named_session, 0, exchange.response_body, exchange.reads, head))

    def _fail(self, waiting: Waiting, error: Exception) -> None:
        if isinstance(error, StoreDamaged):
            self._damage = str(error)
            self._queue.note_stuck(waiting)
            return
        # Another process has taken in a dead proxy's file.
        is_stored = isinstance(error, FileNotFoundError) and waiting.is_adopted
        failure = None if is_stored else shorten(f"{type(error).__name__}: {error}")
        if is_stored:
            self._verdicts.drop_all()
        self._channel.send(*self._finish(waiting, Stored(waiting.name, failure=failure)))

    def _finish(self, waiting: Waiting, answer: Stored | Verdict | None) -> list[FromRecorder]:
        """Takes it off the queue, and returns what the proxy has to hear."""
        self._verdicts.note_stored(waiting)
        self._queue.note_stored(waiting)
        if answer and waiting in self._queue.asking:
            del self._queue.asking[waiting]
            if isinstance(answer, Stored):
                answer = Verdict.without_a_count(waiting.name, self._limits, answer.failure or "its request was lost")
            return [answer]
        if not (isinstance(answer, Stored) and waiting.has_ended):
            return []
        if answer.failure and (kept := waiting.file.set_aside()):
            answer.failure += f". The file is kept as {kept}"
        if waiting.is_adopted:
            answer.adopted = waiting.file
        self._reader.forget(waiting)
        return [answer]

    def _save_progress(self, store: Store) -> bool:
        growing = list(islice(self._queue.growing, _PIECES))
        if not (growing or self._samples):
            return False
        pieces = {waiting: piece for waiting in growing if (piece := waiting.next_piece())}
        self._parts = [f"writer {self._writer}", *map(part_of, pieces.values())]
        try:
            with store.db.writing(*self._parts):
                if self._samples:
                    store.samples.add(list(self._samples))
                for piece in pieces.values():
                    store.raw.add_piece(piece)
        except StoreError as error:
            # The store's copy of a reply must have no gap. The journal has all of it.
            for waiting in pieces:
                waiting.streamed = None
            if isinstance(error, StoreUnavailable | StoreRefused):
                raise
        else:
            # Telemetry alone is not worth keeping a laptop's disk awake for.
            self._note_write(needs_sync=bool(pieces))
        self._samples.clear()
        for waiting in growing:
            del self._queue.growing[waiting]
        return True

    def _note_write(self, *, needs_sync: bool) -> None:
        self._access.note_success()
        if needs_sync and not self._location.is_shared:
            self._unsynced_since = self._unsynced_since or time.monotonic()
            self._checkpoint_if_due()

    def _checkpoint_if_due(self) -> None:
        if self._unsynced_since and time.monotonic() - self._unsynced_since > CHECKPOINT_S:
            self._unsynced_since = None
            with suppress(StoreError):
                self._access.to_write().db.checkpoint(wait=False)

    def _tidy(self, store: Store) -> None:
        self._checkpoint_if_due()
        now = time.monotonic()
        if now > self._sweep_at:
            self._sweep_at = now + SWEEP_S
            self._retry_stuck(store)
            with suppress(StoreDamaged):
                self._sweep(store)
                if now < self._learn_names_until:
                    keep_names(store, new_names(store))

    def _retry_stuck(self, store: Store) -> None:
        """Tries the oldest stuck exchange, and then the rest if the store has been repaired."""
        oldest = next(iter(self._queue.stuck), None)
        if oldest and self._save(store, [oldest]) and oldest not in self._queue.stuck:
            self._queue.try_again()

    def _sweep(self, store: Store) -> None:
        writers = {entry.writer for entry in store.raw.unfinished()} - {self._writer}
        # What a journal here still holds is ended from there, with more of its reply.
        writers -= {file.writer for file in files_in(self._location.folder)}
        dead = {writer for writer in writers if not store.db.is_alive(writer)}
        settle_interrupted(store, (dead & self._dead_at_last_sweep if self._location.is_shared else dead).__contains__)
        self._dead_at_last_sweep = dead

    def _leave(self) -> None:
        """Stores what is left once the proxy has gone. What cannot be stored now stays in the journal."""
        self._queue.asking.clear()
        with suppress(StoreError):
            store = self._access.to_write()
            while not self._access.is_out and (batch := self._batch(self._queue.due)):
                self._save(store, batch)
            if not self._access.is_out:
                own = [file for file in files_in(self._location.folder) if file.writer == self._writer]
                take_in(store, own, lambda _: True)
                settle_interrupted(store, lambda writer: writer == self._writer)
                deadline = time.monotonic() + _LAST_INDEXING_S
                while self._indexer.step(store, at_once=True) and time.monotonic() < deadline:
                    pass
                store.db.checkpoint(wait=False)
                self._cache.discard()
                keep_names(store, new_names(store))
        self._access.close()
