"""Checks files, then adds their items to a store beside a proxy. What is there already is passed over."""

import pickle
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from pathlib import Path

from captures.errors import BadInput
from captures.exchange import Ending, Exchange
from captures.output.serialise import fields_of
from captures.reanalysis import reanalyse
from captures.recording import POISON, part_of, record
from captures.sample import Sample
from captures.store import Store
from captures.store.catalog import AgentNames, SessionHead, launch_of
from captures.store.pacing import Pacer
from captures.store.runs import Run
from captures.store.upkeep import remove
from captures.zstd import zstd
from proxy.http.headers import storable, storable_target
from tachograph import formats
from tachograph.formats.transfer.foreign import id_from, in_sessions
from tachograph.formats.transfer.items import Item, Launch, Lookup, Machine, RunRow, Span, Unanalysed
from tachograph.formats.transfer.packing import scored_session
from tachograph.formats.transfer.repeats import Repeats
from tachograph.formats.transfer.runs import adopt, merge_scores, stored_row
from tachograph.formats.transfer.source import Source

_ROWS_AT_ONCE = 500
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.window_log: 23,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
}


def stage(source: Source, forced: str | None, path: Path) -> None:
    """Reads a whole file into `path`, a private file, so that a bad line anywhere leaves the store untouched."""
    source.format = forced or _recognised(source)
    module, count, repeats = formats.load(source.format), 0, Repeats()
    with zstd.ZstdFile(path, "w", options=_COMPRESSION) as staged:
        try:
            items = module.read(source)
            for item in items if hasattr(module, "HAS_SESSIONS") else in_sessions(source, items):
                shortened = repeats.taken_from(item) if isinstance(item, Exchange) else (item, {})
                staged.write(pickle.dumps(shortened, pickle.HIGHEST_PROTOCOL))
                count += 1
        except RecursionError:
            raise source.problem("nested too deeply") from None
    if not count:
        reasons = ", ".join(f"{number} {which}" for which, number in source.left_out.items())
        raise BadInput(f"{source.name} holds no request to a model" + (f", only {reasons}" if reasons else ""))


def staged_items(path: Path) -> Iterator[Item]:
    repeats = Repeats()
    with zstd.ZstdFile(path) as staged, suppress(EOFError):
        while True:
            item, edited = pickle.load(staged)
            if isinstance(item, Exchange):
                repeats.put_back(item, edited)
            yield item


def _recognised(source: Source) -> str:
    readers, keys = formats.able_to("read"), set()
    for key in source.first_keys():
        keys.add(key)
        if name := next((name for name, module in readers.items() if module.recognises(keys)), None):
            return name
    known = ", ".join(readers)
    raise BadInput(
        f"{source.name} does not start like any format that can be imported ({known}); name it with --format"
    )


@dataclass(slots=True)
class Taken:
    """What one file brought."""

    # Every session and run of the file, under the id that it has here.
    sessions: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    added: int = 0
    already_there: int = 0
    # From the id in the file, where a different session has that id here.
    renamed: dict[str, str] = field(default_factory=dict)
    samples_left_out: int = 0


class Intake:
    def __init__(self, store: Store) -> None:
        self._store, self._own_machine = store, store.db.machine
        self._new_sessions: set[str] = set()
        self._new_runs: list[str] = []
        # The ids of the exchanges that it has begun to write, by session.
        self._brought: dict[str, set[str]] = {}
        self._pacer = Pacer()

    def take(self, items: Iterable[Item]) -> Taken:
        taken = Taken()
        for head, rest in _groups(items):
            if isinstance(head, SessionHead):
                self._take_session(head, rest, taken)
            elif isinstance(head, Span):
                self._take_samples(head, [item for item in rest if isinstance(item, Sample)], taken)
            elif isinstance(head, Run):
                self._take_run(head, [item for item in rest if isinstance(item, RunRow)], taken)
            elif isinstance(head, Lookup):
                self._take_exchange(head, None, taken)
        return taken

    def undo(self) -> dict[str, int]:
        """Removes the sessions and runs that it made. Returns how many of its exchanges each other session keeps.

        Taking turns out of a session would mean analysing it again under the lock, with a proxy waiting.
        """
        store = self._store
        with store.db.writing():
            for run in self._new_runs:
                store.runs.forget(run)
        # A proxy may have gone on with one of them.
        remove(store, list(self._new_sessions), [], lambda new: self._ids_in(new) <= self._brought.get(new, set()))
        kept = {session: len(ids & self._ids_in(session)) for session, ids in self._brought.items()}
        return {session: count for session, count in kept.items() if count}

    def _ids_in(self, session: str) -> set[str]:
        return {entry.id for entry in self._store.raw.entries(session)}

    def _take_session(self, head: SessionHead, rest: Iterator[Item], taken: Taken) -> None:
        leading: list[Item] = []
        for item in rest:
            leading.append(item)
            if isinstance(item, Exchange):
                break
        session = self._id_here(head, next((item for item in leading if isinstance(item, Exchange)), None))
        taken.sessions.append(session)
        if session != head.id:
            taken.renamed[head.id] = session
        catalog = self._store.catalog
        with self._writing():
            if self._store.catalog.head(session) is None:
                self._new_sessions.add(session)
                catalog.ensure(session, head.started_at, is_named=head.is_named, run=head.run)
            if head.label and catalog.label_of(session) is None:
                catalog.set_label(session, head.label)
            if head.agent_ids and not catalog.agent_names(session).ids:
                catalog.set_agent_names(session, AgentNames(head.agent_ids, head.title))
            known = {launch.started_at for launch in catalog.launches(session)}
            for launch in leading:
                if isinstance(launch, Launch) and launch.started_at not in known:
                    catalog.add_launch(session, launch_of(launch.started_at, launch.details))
        for item in chain(leading, rest):
            if isinstance(item, Machine):
                self._write_as(item.name)
            elif isinstance(item, Exchange):
                self._take_exchange(item, session, taken)
        if head.reset_at:
            with self._writing():
                if (last_turn := self._store.catalog.last_reset_turn(session, head)) >= catalog.reset_turn(session):
                    catalog.reset(session, head.reset_at, last_turn)

    def _write_as(self, machine: str) -> None:
        """The store files exchanges and samples under this name."""
        self._store.db.machine = self._own_machine if machine == socket.gethostname() else machine

    def _id_here(self, head: SessionHead, first: Exchange | None) -> str:
        """Two machines may each have a session named `ci`. They are the same only if they began alike."""
        if first and (entry := self._store.raw.find(first.id)) and entry.session:
            return entry.session
        namesake = self._store.catalog.head(head.id)
        if namesake is None or namesake.started_at == head.started_at or (first and first.is_undated):
            return head.id
        return f"{head.id}-{id_from(head.started_at)[:6]}"

    def _take_exchange(self, item: Exchange, session: str | None, taken: Taken) -> None:
        store = self._store
        entry = store.raw.find(item.id)
        if entry and not (entry.ending == Ending.INTERRUPTED != item.ending):
            taken.already_there += 1
            return
        exchange = Exchange(**fields_of(item, Exchange))
        # Anybody can write a bundle.
        exchange.path, exchange.request_headers = storable_target(item.path), storable(item.request_headers)
        exchange.response_headers, exchange.is_foreign = storable(item.response_headers), True
        # Naming its session is the way to place it. Then it is given back the names that it came with.
        placed = replace(exchange, named_session=session, label=None, joins=None)
        if session:
            self._brought.setdefault(session, set()).add(item.id)
        with self._writing(part_of(placed)):
            record(store, placed, raw_because=POISON if isinstance(item, Unanalysed) else None)
            if placed != exchange and (entry := store.raw.find(item.id)):
                store.raw.finish(entry.seq, exchange)
        taken.added += 1

    def _take_samples(self, span: Span, samples: list[Sample], taken: Taken) -> None:
        """Two machines may have one name. Mixing their readings would spoil the reports of both."""
        self._write_as(span.machine)
        here = self._store.samples.between(span.start, span.end)
        theirs = {sample.at for sample in samples}
        if any(sample.at not in theirs for sample in here):
            taken.samples_left_out += len(samples)
            return
        for start in range(0, len(samples) if len(here) < len(samples) else 0, _ROWS_AT_ONCE):
            with self._writing():
                self._store.samples.put(samples[start : start + _ROWS_AT_ONCE])

    def _take_run(self, run: Run, rows: list[RunRow], taken: Taken) -> None:
        runs = self._store.runs
        adopt(run, taken.renamed)
        taken.runs.append(run.id)
        new = [stored_row(row, taken.renamed) for row in rows]
        here = runs.find(run.id)
        if here and scored_session(here) and scored_session(run):
            with self._writing():
                merge_scores(runs, here, run, new)
            return
        if here and runs.status(here) != "interrupted":
            return
        known = {(row["backend"], row["source"], row["repeat"], row["turn"]) for row in runs.rows(run.id)}
        new = [row for row in new if (row["backend"], row["source"], row["repeat"], row["turn"]) not in known]
        if here and not new and not run.ended_at:
            return
        self._new_runs += [] if here else [run.id]
        for start in range(0, len(new), _ROWS_AT_ONCE):
            with self._writing():
                for row in new[start : start + _ROWS_AT_ONCE]:
                    runs.add_row(run.id, row)
        # Last, so that a run which says that it finished has all its rows.
        with self._writing():
            runs.save(run)
        # Its sessions came first, and were analysed without knowing that it chose the length of their replies.
        if here is None and run.sets_lengths:
            for session in self._new_sessions.intersection(self._store.catalog.newest(run=run.id)):
                reanalyse(self._store, session)

    @contextmanager
    def _writing(self, *parts: str) -> Iterator[None]:
        with self._store.db.writing(*parts):
            yield
        self._pacer.pause_if_due()


def _groups(items: Iterable[Item]) -> Iterator[tuple[Item, Iterator[Item]]]:
    """Each session, lookup, span and run, with what belongs to it."""
    heads = 0

    def number(item: Item) -> int:
        nonlocal heads
        heads += isinstance(item, SessionHead | Lookup | Span | Run)
        return heads

    return ((next(group), group) for _, group in groupby(items, number))
