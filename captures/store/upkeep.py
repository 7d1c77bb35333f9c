"""Removing sessions, runs and telemetry, in transactions small enough for a recorder to get in between.

Its SQL reads the same in every format, because a full disk may have no room to upgrade the store.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from captures.errors import StoreDamaged
from captures.snapshots.place import discard, is_in_use, place_of, places, size_of
from captures.store import Store
from captures.store.database import UNNAMED_PART, Row, decoding, session_part
from captures.store.faults import faults
from captures.store.pacing import Pacer
from captures.store.runs import Run, suite_id

# Asked of a session under its lock, since a proxy may have recorded into it after it was chosen.
Condition = Callable[[str], bool]

_FOR_EVER = float("inf")
# Roughly what deleting each of these writes, apart from bodies.
_EXCHANGE_BYTES, _ROW_BYTES = 8192, 512
_LAST_USES = """
SELECT id, last_at, 0 AS is_run FROM sessions WHERE run IS NULL OR run NOT IN (SELECT id FROM runs)
UNION ALL SELECT id, coalesce(ended_at, started_at), 1 FROM runs
"""
_BODIES = """
SELECT e.seq, b.id, b.parent, length(b.data) FROM exchanges e
LEFT JOIN bodies b ON b.id IN (e.request, e.sent, e.response) WHERE {} ORDER BY e.seq
"""
_IS_STORED = "SELECT 1 FROM sessions WHERE id = ?"
_LOOSE = "session IS NULL AND ending IS NOT NULL AND started_at < ?"


@dataclass(slots=True)
class Removal:
    sessions: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    exchanges: int = 0
    samples: int = 0
    # Left alone because a reply is streaming into them.
    in_use: list[str] = field(default_factory=list)
    freed_bytes: int = 0


@dataclass(slots=True)
class Unstored:
    """What the journal holds of a session, which would bring it back if it stayed."""

    last_at: float = 0
    is_streaming: bool = False
    # Those of which the store has nothing.
    exchanges: int = 0
    # One for each file.
    discards: list[Callable[[], None]] = field(default_factory=list)


def remove(
    store: Store,
    sessions: list[str],
    runs: list[Run],
    only_if: Condition | None = None,
    removal: Removal | None = None,
    unstored: Mapping[str, Unstored] | None = None,
) -> Removal:
    """Removes these sessions and runs. With `removal`, it goes on from an attempt that failed."""
    with _removing(store, removal, unstored) as remover:
        for session in sessions:
            remover.session(session, only_if)
        for run in runs:
            remover.run(run.id)
    return remover.removal


def prune(
    store: Store,
    *,
    before: float | None,
    max_bytes: int | None,
    removal: Removal | None = None,
    unstored: Mapping[str, Unstored] | None = None,
    dry_run: bool = False,
) -> Removal:
    """Removes what is too old or does not fit: telemetry, then sessions and runs, least recently used first.

    With `dry_run`, the store is a copy, and snapshots only count as removed.
    """
    with _removing(store, removal, unstored, dry_run=dry_run) as remover:
        remover.snapshots_without_a_session()

        def fits() -> bool:
            return max_bytes is None or remover.used() - remover.to_sweep_bytes <= max_bytes

        if before is not None:
            remover.samples(store.samples.drop, before)
            remover.loose(before)
            for use in remover.by_last_use():
                if use.last_at < before:
                    remover.session_or_run(use)
        for shed in (store.samples.drop_outside_turns, store.samples.thin, store.samples.drop):
            remover.samples(shed, _FOR_EVER, until=fits)
        for use in () if fits() else remover.by_last_use():
            remover.loose(use.last_at)
            if not fits():
                remover.session_or_run(use)
            # What the index will free is an estimate, until it has. One that is too low must not cost a session.
            may_fit = remover.used() - 2 * remover.to_sweep_bytes <= (max_bytes or 0)
            if may_fit and remover.sweep() <= (max_bytes or 0):
                break
        if not fits():
            remover.loose(_FOR_EVER)
    return remover.removal


def damage(store: Store) -> Iterator[str]:
    """One line for each thing that does not read back."""
    yield from store.db.damage()
    try:
        with decoding("some rows"):
            yield from map(str, faults(store))
            yield from store.index.damage()
    except StoreDamaged as error:
        yield error.cause


@contextmanager
def _removing(
    store: Store, removal: Removal | None, unstored: Mapping[str, Unstored] | None, *, dry_run: bool = False
) -> Iterator["_Remover"]:
    remover = _Remover(store, removal or Removal(), unstored or {}, dry_run)
    size = remover.used()
    try:
        store.db.after_batch()
        yield remover
        remover.finish()
    finally:
        remover.removal.freed_bytes += max(0, size - remover.used_at_last_commit)


class _Use(NamedTuple):
    id: str
    last_at: float
    is_run: bool


class _Remover:
    def __init__(self, store: Store, removal: Removal, unstored: Mapping[str, Unstored], dry_run: bool) -> None:
        self._unstored, self._dry_run = unstored, dry_run
        self._store, self._db, self.removal, self._pacer = store, store.db, removal, Pacer()
        self._used_by_rows = store.db.start_removing()
        self._snapshot_sizes = {place: size_of(place) for place in places(store.folder)}
        self._used_by_snapshots = sum(self._snapshot_sizes.values())
        self.used_at_last_commit = self.used()
        self.to_sweep_bytes = 0

    def used(self) -> int:
        return self._used_by_rows() + self._used_by_snapshots

    def snapshots_without_a_session(self) -> None:
        """Those of a run that was killed before its first turn, or of a session that another machine removed."""
        if idle := {place for place in self._snapshot_sizes if not is_in_use(place)}:
            sessions = [*self._db.column("SELECT id FROM sessions"), *self._unstored]
            for place in idle - {place_of(self._store.folder, session) for session in sessions}:
                self._discard(place)

    def by_last_use(self) -> list[_Use]:
        """A turn that waits in the journal is a use too."""
        uses = {(name, bool(is_run)): last_at for name, last_at, is_run in self._db.all(_LAST_USES)}
        for session, unstored in self._unstored.items():
            if (session, False) in uses or (unstored.last_at and not self._db.value(_IS_STORED, (session,))):
                uses[session, False] = max(uses.get((session, False), 0), unstored.last_at)
        return sorted((_Use(name, at, is_run) for (name, is_run), at in uses.items()), key=lambda use: use.last_at)

    def session_or_run(self, use: _Use) -> None:
        if use.is_run:
            self.run(use.id)
        else:
            self.session(use.id, partial(self._is_unused_since, use.last_at))

    def session(self, session: str, only_if: Condition | None = None) -> None:
        """From its last exchange back, so that an interruption leaves a shorter session and not a broken one."""
        db, unstored = self._db, self._unstored.get(session, Unstored())
        starts, last = self._batches("session = ?", session)
        snapshots = place_of(self._store.folder, session)
        for first in starts:
            with self._writing(UNNAMED_PART, session_part(session)):
                if only_if and not only_if(session):
                    return
                is_written = unstored.is_streaming or self._is_streaming(session) or is_in_use(snapshots)
                if is_written or self._last_of(session) != last:
                    self.removal.in_use += [] if session in self.removal.in_use else [session]
                    return
                # Before any room is made, in which a recorder would store them.
                while unstored.discards:
                    unstored.discards.pop()()
                self._discard(snapshots)
                self.to_sweep_bytes += self._store.index.forget(session, first)
                self._store.derived.forget(session, first)
                count, last = self._delete_exchanges("session = ?", session, first), self._last_of(session)
                if not first:
                    # Or a later session of this name would inherit them.
                    self._store.runs.forget(suite_id(session))
                    db.delete("launches", "session = ?", (session,))
                    was_there = db.delete("sessions", "id = ?", (session,))
            self.removal.exchanges += count
        if (was_there or unstored.exchanges) and session not in self.removal.sessions:
            self.removal.sessions.append(session)
            self.removal.exchanges += unstored.exchanges

    def run(self, run: str) -> None:
        db = self._db
        # Attached scores have gone with their session.
        if not (found := db.one("SELECT writer FROM runs WHERE id = ?", (run,))):
            return
        if db.is_alive(found["writer"]):
            self.removal.in_use += [] if run in self.removal.in_use else [run]
            return
        for session in db.column("SELECT id FROM sessions WHERE run = ? ORDER BY last_at DESC", (run,)):
            self.session(session)
        rows = db.column("SELECT rowid FROM run_rows WHERE run = ? ORDER BY 1 DESC", (run,))
        step = db.batch_bytes() // _ROW_BYTES
        for first in rows[step::step]:
            with self._writing():
                # Without all its rows it must not pass for finished.
                db.run("UPDATE runs SET ended_at = NULL WHERE id = ?", (run,))
                db.delete("run_rows", "run = ? AND rowid >= ?", (run, first))
        with self._writing():
            self._store.runs.forget(run)
        self.removal.runs.append(run)

    def loose(self, before: float) -> None:
        """Lookups that came with no session."""
        starts, last = self._batches(_LOOSE, before)
        for first in starts if last else ():
            with self._writing(UNNAMED_PART):
                count = self._delete_exchanges(_LOOSE, before, first)
            self.removal.exchanges += count

    def samples(
        self, shed: Callable[[Sequence[Row]], int], before: float, until: Callable[[], bool] = lambda: False
    ) -> None:
        after = -_FOR_EVER
        while not until() and (rows := self._store.samples.page(after, before, self._db.batch_bytes() // _ROW_BYTES)):
            with self._writing(UNNAMED_PART):
                count = shed(rows)
            self.removal.samples += count
            after = rows[-1]["at"]

    def sweep(self) -> int:
        """Takes what was removed out of the search index. Returns the bytes that the store then uses."""
        self._store.index.sweep(self._writing)
        self.to_sweep_bytes = 0
        return self.used()

    def finish(self) -> None:
        self.sweep()
        if self.removal.sessions:
            self.samples(self._store.samples.drop, self._store.samples.first_needed_at())
        while self._db.shrink():
            self._rest()
        self._db.checkpoint(wait=True)
        self.used_at_last_commit = self.used()

    def _discard(self, snapshots: Path) -> None:
        if not self._dry_run:
            discard(snapshots)
        self._used_by_snapshots -= self._snapshot_sizes.pop(snapshots, 0)

    def _batches(self, condition: str, value: object) -> tuple[list[int], int | None]:
        """The first exchange of each batch, newest first, and the last of all. None takes a body that is still used."""
        rows = self._db.all(_BODIES.format(condition), (value,))
        owners = {body: seq for seq, body, _, _ in rows if body}
        sizes: dict[int, int] = {}
        # For each exchange, the latest one that it leans on.
        needs: dict[int, int] = {}
        for seq, _, parent, size in rows:
            sizes[seq] = sizes.get(seq, _EXCHANGE_BYTES) + (size or 0)
            needs[seq] = max(needs.get(seq, 0), owners.get(parent, 0))
        starts, needed, size, most = [0], 0, 0, self._db.batch_bytes()
        for seq in sizes:
            if size and size + sizes[seq] > most and needed < seq:
                starts.append(seq)
                size = 0
            needed, size = max(needed, needs[seq]), size + sizes[seq]
        return starts[::-1], max(sizes, default=None)

    def _delete_exchanges(self, condition: str, value: object, first: int) -> int:
        condition, values = f"{condition} AND seq >= ?", (value, first)
        for column in ("request", "sent", "response"):
            self._db.delete("bodies", f"id IN (SELECT {column} FROM exchanges WHERE {condition})", values)
        self._db.delete("pieces", f"exchange IN (SELECT seq FROM exchanges WHERE {condition})", values)
        return self._db.delete("exchanges", condition, values)

    def _last_of(self, session: str) -> int | None:
        last: int | None = self._db.value("SELECT max(seq) FROM exchanges WHERE session = ?", (session,))
        return last

    def _is_streaming(self, session: str) -> bool:
        return any(e.session == session and self._db.is_alive(e.writer) for e in self._store.raw.unfinished())

    def _is_unused_since(self, last_at: float, session: str) -> bool:
        return not self._db.value("SELECT 1 FROM sessions WHERE id = ? AND last_at > ?", (session, last_at))

    @contextmanager
    def _writing(self, *parts: str) -> Iterator[None]:
        self._rest()
        with self._db.writing(*parts):
            yield
        self.used_at_last_commit = self.used()

    def _rest(self) -> None:
        self._db.after_batch()
        self._pacer.pause_if_due()
