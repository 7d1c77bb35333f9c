"""From a store to the items that rebuild its sessions and runs in another."""

import math
import socket
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from captures.errors import NotFound
from captures.exchange import Ending, Exchange
from captures.jsonio import as_dict, as_list
from captures.output.serialise import fields_of, to_json
from captures.reading import read_turn
from captures.store import Entry, Store
from captures.store.runs import Run, suite_id
from replay.ranking.scores import suite_of
from tachograph.formats.transfer.export import Export
from tachograph.formats.transfer.items import Item, Launch, Lookup, Machine, RunRow, Span, Unanalysed
from tachograph.library import as_it_is_now

# A report reads the samples on each side of its span too.
_MARGIN_S = 3
# Telemetry is read this much at a time.
_LONGEST_SPAN_S = 3600
_ROW_KEY = ("backend", "source", "repeat", "turn")


def items_of(export: Export) -> Iterator[Item]:
    store = export.store
    runs = export.runs()
    # A run cannot be compared with its recordings, or resumed, without them. Scores belong to their session.
    sources = [source["session"] for run in runs for source in sources_of(run)]
    sessions = dict.fromkeys([*export.sessions(), *sources, *filter(None, map(scored_session, runs))])
    runs = list({run.id: run for run in (*runs, *filter(None, (suite_of(store, s) for s in sessions)))}.values())
    # By machine, and by the run or else the session.
    spans: dict[tuple[str, str], tuple[float, float]] = {}
    lookups: set[int] = set()
    for session in sessions:
        machine = ""
        for item in session_items(store, session):
            if isinstance(item, Machine):
                machine, item = item.name, Machine(_name_of(item.name))
            elif isinstance(item, Exchange):
                start, end = spans.get(key := (machine, item.run or session), (math.inf, -math.inf))
                spans[key] = min(start, item.started_at), max(end, item.last_seen_at)
                export.count += 1
            yield item
        unfinished = (read_turn(store, entry) for entry in store.raw.unfinished() if entry.session == session)
        if in_flight := sum(turn.outcome is None for turn, _ in filter(None, unfinished)):
            export.left_out["still in flight"] += in_flight
        lookups.update(store.raw.loose_lookups(session))
    for seq in sorted(lookups):
        if lookup := _loaded(store, store.raw.entry(seq)):
            yield Lookup(**fields_of(lookup, Exchange))
    yield from _telemetry(store, spans)
    for run in runs:
        yield replace(run, writer=None)
        for row in store.runs.rows(run.id):
            yield RunRow(**{name: row.pop(name) for name in _ROW_KEY}, details=row)


def session_items(store: Store, session: str) -> Iterator[Item]:
    head = store.catalog.head(session)
    if head is None:
        return
    yield head
    for launch in map(to_json, store.catalog.launches(session)):
        yield Launch(launch.pop("started_at"), launch)
    # In the order in which they were analysed, which decides what each one continues.
    machine = None
    for entry in sorted(store.raw.entries(session)):
        if exchange := _loaded(store, entry):
            if machine != (machine := store.raw.machine_of(as_it_is_now(store, entry).seq)):
                yield Machine(machine)
            yield exchange


def sources_of(run: Run) -> list[dict[str, Any]]:
    return _naming_a_session(run, "sources")


def scored_entries(run: Run) -> list[dict[str, Any]]:
    """The sides of a ranking of outside scores that came from a session."""
    return _naming_a_session(run, "backends")


def scored_session(run: Run) -> str | None:
    """The session that shows this run as its scores."""
    return next((entry["session"] for entry in scored_entries(run) if suite_id(entry["session"]) == run.id), None)


def _naming_a_session(run: Run, part: str) -> list[dict[str, Any]]:
    entries = map(as_dict, as_list(as_dict(run.details.get("contract")).get(part)))
    return [entry for entry in entries if isinstance(entry.get("session"), str)]


def _loaded(store: Store, entry: Entry) -> Exchange | None:
    """None while it is in flight."""
    try:
        with store.db.reading():
            entry = as_it_is_now(store, entry)
            read, exchange = read_turn(store, entry, in_brief=True), store.raw.load_what_is_left(entry.seq)
    except NotFound:
        return None
    if read is None:
        return exchange if exchange.ending else None
    turn = read[0]
    if turn.outcome is None:
        return None
    exchange.ending = exchange.ending or Ending.INTERRUPTED
    exchange.cache = "warm" if turn.may_be_cached else "cold"
    return Unanalysed(**fields_of(exchange, Exchange)) if turn.report.analysis_failed else exchange


def _name_of(machine: str) -> str:
    """A store that serves one machine does not name it."""
    return machine or socket.gethostname()


def _telemetry(store: Store, spans: dict[tuple[str, str], tuple[float, float]]) -> Iterator[Item]:
    """Each sample once, however many sessions ran beside it."""
    done_until: dict[str, float] = {}
    for (machine, _), (start, end) in sorted(spans.items(), key=lambda span: span[1]):
        at = max(done_until.get(machine, 0), start - _MARGIN_S)
        while at < end + _MARGIN_S:
            until = min(end + _MARGIN_S, at + _LONGEST_SPAN_S)
            if samples := store.samples.between(at, until, machine):
                yield Span(_name_of(machine), at, until)
                yield from samples
            at = done_until[machine] = math.nextafter(until, math.inf)
