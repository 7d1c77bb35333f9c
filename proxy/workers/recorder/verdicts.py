"""Gives verdicts while the store cannot be written, by the count that it will have once the journal is stored."""

import shutil
from contextlib import suppress

from captures.admission import admit
from captures.agents.base import Role
from captures.apis.reader import read_request
from captures.errors import StoreDamaged, StoreError
from captures.exchange import Exchange
from captures.journal.frames import Unreadable
from captures.journal.projection import project
from captures.sessions.limits import Limits
from captures.sessions.records import Turn
from captures.store import Location, Store
from captures.store.catalog import Reset
from captures.store.copying import Scratch, copy_counts, copy_reset, forget_counts
from captures.store.usage import tally, thermal_stop
from proxy.workers.recorder.access import StoreAccess
from proxy.workers.recorder.bounds import of_results
from proxy.workers.recorder.messages import Standing, Verdict
from proxy.workers.recorder.queue import Queue, Reader, Waiting

_MOST_KNOWN_SESSIONS = 1000
# One that is dropped is only counted again.
_MOST_PROJECTIONS = 128


class Projection:
    """The sessions of one key, as they will be once the journal is stored."""

    def __init__(self) -> None:
        self.store = Scratch()
        # By the name of its file: the exchange's `progress` when it was counted.
        self.counted: dict[str, int] = {}


class CountCache:
    """What a replica has seen of its sessions, kept on its own disk for when the database cannot even be read."""

    def __init__(self, location: Location) -> None:
        self._folder = location.folder / "counts"
        self._store: Store | None = None

    @property
    def store(self) -> Store:
        self._store = self._store or Store(self._folder, write=True, wait_s=0.5)
        return self._store

    def refresh(self, source: Store, session: str) -> None:
        """Copies a session's counts. A failure leaves the older ones, which are still the best that it has."""
        try:
            is_new = self.store.catalog.head(session) is None
            copy_counts(source, self.store, session)
            with self.store.db.writing():
                for old in self.store.catalog.newest()[_MOST_KNOWN_SESSIONS:] if is_new else ():
                    forget_counts(self.store, old)
        except StoreError:
            self._close()

    def take(self, reset: Reset) -> None:
        if self._folder.exists():
            try:
                copy_reset(self.store, reset)
            except StoreError:
                self._close()

    def discard(self) -> None:
        self._close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _close(self) -> None:
        if self._store:
            self._store.close()
        self._store = None


class JournalVerdicts:
    def __init__(self, queue: Queue, reader: Reader, access: StoreAccess, cache: CountCache) -> None:
        self._queue, self._reader, self._access, self._cache = queue, reader, access, cache
        self._projections: dict[str, Projection] = {}

    def has_counted(self, key: str) -> bool:
        return key in self._projections

    def judge(self, asking: Waiting, limits: Limits) -> Verdict:
        try:
            return self._judge(asking, limits)
        except (StoreError, Unreadable, OSError) as error:
            return Verdict.without_a_count(asking.name, limits, str(error))

    def note_stored(self, waiting: Waiting) -> None:
        """Drops the session's projection once it is no longer ahead of the store."""
        projection = self._projections.get(waiting.key)
        if projection and not (projection.counted.pop(waiting.name, None) == waiting.progress and projection.counted):
            self._drop(waiting.key)

    def learn_resets(self) -> None:
        for reset in self._access.new_resets():
            self._cache.take(reset)
            # A projection numbers the journal's turns its own way, so it is counted again.
            for key in [key for key, each in self._projections.items() if copy_reset(each.store, reset)]:
                self._drop(key)

    def drop_all(self) -> None:
        for key in list(self._projections):
            self._drop(key)

    def _judge(self, asking: Waiting, limits: Limits) -> Verdict:
        store = self._access.to_read()
        self.learn_resets()
        source, key = store or self._cache.store, asking.key
        waits = self._queue.with_other_proxies(key)
        # Another proxy has stored what was counted of its turns, and perhaps more.
        if key in self._projections and self._projections[key].counted.keys() - {each.name for each in waits}:
            self._drop(key)
        projection = self._projections.pop(key) if key in self._projections else Projection()
        self._projections[key] = projection
        if len(self._projections) > _MOST_PROJECTIONS:
            self._drop(next(iter(self._projections)))
        for waiting in waits:
            if waiting not in self._queue.asking and projection.counted.get(waiting.name) != waiting.progress:
                try:
                    # One session's damage must not refuse the others that have no name.
                    with suppress(StoreDamaged, Unreadable):
                        self._count(projection, source, waiting)
                except FileNotFoundError:
                    if waiting.is_adopted:
                        return self._judge_afresh(asking, limits)
                projection.counted[waiting.name] = waiting.progress
        exchange, turn = self._count(projection, source, asking)
        projection.counted[asking.name] = asking.progress
        verdict = verdict_on(asking.name, exchange, turn, projection.store, limits)
        verdict.lacks_history = turn is not None and not store and source.catalog.head(turn.session) is None
        if turn and limits.any_set:
            head = projection.store.catalog.head(turn.session)
            known = self._access.last_reset(turn.session) if verdict.lacks_history else (head and head.reset_at) or 0
            asking.known_reset = verdict.known_reset = known
        return verdict

    def _judge_afresh(self, asking: Waiting, limits: Limits) -> Verdict:
        """Judges again from the store, after another process has stored some of what a dead proxy left."""
        for waiting in list(self._queue.of(asking.key)):
            if waiting.is_adopted and not waiting.file.path.exists():
                self._queue.note_stored(waiting)
        self._drop(asking.key)
        return self._judge(asking, limits)

    def _count(self, projection: Projection, source: Store, waiting: Waiting) -> tuple[Exchange, Turn | None]:
        exchange, _, is_poison = self._reader.load(waiting)
        if exchange is None:
            raise Unreadable("its request is not whole in the journal")
        with self._reader.attempt(waiting):
            return exchange, project(source, projection.store, exchange, is_poison=is_poison)

    def _drop(self, key: str) -> None:
        self._projections.pop(key).store.close()


def verdict_on(name: str, exchange: Exchange, turn: Turn | None, store: Store, limits: Limits) -> Verdict:
    if turn is None:
        return Verdict(name)
    hold = not exchange.run or store.runs.has_an_agent(exchange.run)
    standing = standing_after(store, turn, limits)
    used, is_named = standing.used if standing else None, exchange.named_session is not None
    verdict = Verdict(name, admit(store, turn, limits, used, hold=hold, is_named=is_named), turn.session)
    if standing and not (verdict.stop or isinstance(store, Scratch)):
        verdict.standing = standing
        verdict.is_distinct = not (is_named or exchange.joins) and _is_distinct(store, turn)
        if limits.counts_calls and not turn.report.not_analysed:
            verdict.results = (growth := of_results(read_request(exchange).messages)) and growth.calls
    return verdict


def standing_after(store: Store, turn: Turn, limits: Limits) -> Standing | None:
    """Returns what the session has used, or None if counts alone do not decide on its next request."""
    # Another replica may add to a session at any moment.
    if store.location.is_shared or not limits.any_set or turn.report.is_unread or turn.uptime_s is None:
        return None
    if limits.max_gpu_temp is not None and thermal_stop(store, turn.session):
        return None
    return Standing(tally(store, turn.session, limits, turn), turn.uptime_s, turn.steady_at)


def _is_distinct(store: Store, turn: Turn) -> bool:
    # One message alone may be a system prompt, with which any agent's history starts.
    if turn.role not in (Role.MAIN, Role.SUBAGENT) or turn.length < 2 or turn.report.server_state:
        return False
    alike = store.derived.turns_with_request(turn.request_key or b"", None)
    return {other.session for other in alike} == {turn.session}
