"""Puts an exchange into a store with all that is derived from it. If analysis fails, the raw exchange still goes in."""

import re
import time
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from captures.agents.base import Role
from captures.apis import api_of
from captures.apis.reader import read_reply, read_request, request_bytes
from captures.errors import StoreDamaged, StoreUnavailable
from captures.exchange import Ending, Exchange, Piece, header
from captures.jsonio import TooComplex, shorten
from captures.sessions.cache.loss import cache_lost
from captures.sessions.cache.past import was_read
from captures.sessions.ending import close_turn
from captures.sessions.ledger import open_calls, unsettled, was_run
from captures.sessions.placement import Placement, open_turn, place
from captures.sessions.records import Outcome, Turn
from captures.sessions.repeats import repeated_reply
from captures.store import Entry, Store
from captures.store.database import UNNAMED_PART, session_part
from captures.store.past import StoredPast
from captures.store.servers import TurnServer
from captures.wire.encoding import Decoder, Undecodable
from captures.wire.reply import Reply
from captures.wire.request import Request

POISON = "analysis failed: it crashed or hung the recorder"
_HISTORY = re.compile(rb'"(?:assistant|tool|tool_result|previous_response_id|conversation)"|_output"|\\u00[4-7]')


class Ended(NamedTuple):
    """A turn that has just been analysed, with what was read for that."""

    turn: Turn
    exchange: Exchange
    request: Request
    reply: Reply


OnEnded = Callable[[Ended], None] | None


class Job:
    """An exchange with its request read. With `failure`, which says why, nothing at all is read."""

    def __init__(self, exchange: Exchange, failure: str | None = None, on_ended: OnEnded = None) -> None:
        self.exchange, self.failure, self.on_ended = exchange, failure, on_ended
        # If its analysis raises, the whole transaction fails, and the caller tries each exchange alone.
        self.is_in_a_batch = False
        # None for a lookup, and for a request that could not be read.
        self.request: Request | None = None
        # Why the request was not read.
        self.problem: str | None = None
        # The request is not JSON, so no backend will answer it.
        self.is_malformed = False
        if failure is None and api_of(exchange.method, exchange.path):
            try:
                self.request = read_request(exchange)
            except (ValueError, RecursionError, MemoryError) as error:
                self.problem = shorten(f"the request was not read: {error}")
                self.is_malformed = isinstance(error, ValueError) and not isinstance(error, TooComplex | Undecodable)
            except Exception as error:
                self.fail(error)

    @cached_property
    def reply(self) -> Reply:
        return read_reply(self.exchange, self.request or Request())

    def fail(self, error: Exception) -> None:
        self.request, self.failure = None, shorten(f"analysis failed: {type(error).__name__}: {error}")


def read_together(exchanges: list[Exchange], on_ended: OnEnded) -> list[Job]:
    """All the requests and then all the replies, since one kind of work at a time stays in the processor's caches."""
    jobs = [Job(exchange, None, on_ended) for exchange in exchanges]
    for job in jobs:
        job.is_in_a_batch = True
        if job.request and job.exchange.ending:
            _ = job.reply
    return jobs


def record(
    store: Store, exchange: Exchange, writer: str | None = None, *, raw_because: str | None = None
) -> Turn | None:
    """Stores the request if it is new, and the reply if it has ended. Doing it twice changes nothing."""
    job = Job(exchange, raw_because)
    with store.db.writing(part_of(exchange)):
        return record_job(store, job, writer, store.raw.find(exchange.id))


def record_job(store: Store, job: Job, writer: str | None, entry: Entry | None) -> Turn | None:
    """As `record`, under the exchange's lock. `entry` is what the store has of it."""
    return _with_fallback(store, job, lambda: _record(store, job, writer, entry))


def part_of(exchange: Exchange | Piece) -> str:
    """What to lock for it."""
    return UNNAMED_PART if exchange.named_session is None else session_part(exchange.named_session)


def analyse_again(
    store: Store, session: str, seqs: list[int], *, moved: Container[int] = (), spare_poison: bool = True
) -> None:
    """Derives a session's last turns afresh, in the order given. Those in `moved` get new numbers, at the end."""
    if not seqs:
        return
    earlier = {seq: turn for seq in seqs if (turn := store.derived.turn(seq))}
    store.derived.forget(session, from_turn=min(seqs))
    for call in store.derived.calls_settled_since(session, min(seqs)):
        store.derived.settle_call(unsettled(call, store.derived.findings_of(call.turn)))
    for seq in seqs:
        before = earlier.get(seq)
        is_poison = spare_poison and before is not None and before.report.not_analysed == POISON
        if seq in moved:
            seq, before = store.raw.move_to_end(seq), None
        derive_stored(store, store, seq, session, before, is_poison=is_poison)


def derive_stored(
    source: Store, target: Store, seq: int, session: str, before: Turn | None, *, is_poison: bool = False
) -> None:
    """Derives into `target` the turn of an exchange that `source` holds. `before` is how it was read until now."""
    job = Job(source.raw.load(seq), POISON if is_poison else None)
    # The session that warmed the backend's cache may have been removed since.
    if before and before.may_be_cached:
        job.exchange.cache = "warm"

    _with_fallback(target, job, lambda: _derive(target, job, _place(target, job, session), seq, session, source))


def _with_fallback(store: Store, job: Job, work: Callable[[], Turn | None]) -> Turn | None:
    if job.failure is None and not job.is_in_a_batch:
        try:
            with store.db.attempt():
                return work()
        except (StoreUnavailable, StoreDamaged):
            # The exchange is not at fault, and can wait in the journal for a whole analysis.
            raise
        except Exception as error:
            job.fail(error)
    return work()


def _record(store: Store, job: Job, writer: str | None, entry: Entry | None) -> Turn | None:
    exchange = job.exchange
    if entry and entry.session and exchange.named_session is None and store.location.is_shared:
        store.db.claim(session_part(entry.session))
        entry = store.raw.find(exchange.id)
    if entry is None:
        return _begin(store, job, writer)
    seq, turn = entry.seq, store.derived.turn(entry.seq)
    if exchange.ending and (entry.ending is None or _was_ended_too_soon(store, entry, exchange)):
        store.raw.finish(seq, exchange)
        if turn:
            _close(store, job, turn, store)
        if turn and entry.ending:
            # What was derived from the shorter copy has to go. A damaged turn must not keep this one out.
            with suppress(StoreDamaged), store.db.attempt():
                later = sorted(other.seq for other in store.raw.turn_entries(turn.session) if other.seq >= seq)
                analyse_again(store, turn.session, later)
            return store.derived.turn(seq)
    return turn


def _was_ended_too_soon(store: Store, entry: Entry, exchange: Exchange) -> bool:
    """By another proxy, which took this one for dead, or in a bundle that was made while it ran."""
    return entry.ending == Ending.INTERRUPTED and (
        exchange.ending != Ending.INTERRUPTED
        or len(exchange.reads) > len(store.raw.load(entry.seq, request=False).reads)
    )


def _begin(store: Store, job: Job, writer: str | None) -> Turn | None:
    exchange = job.exchange
    is_inference = api_of(exchange.method, exchange.path) is not None
    # What it joins may have been merged or removed since.
    given = exchange.joins if exchange.joins and store.catalog.steady_at(exchange.joins) else exchange.named_session
    placement = _place(store, job, given)
    session = (placement and placement.session) or given
    if session is None and is_inference:
        # The same in any store, so that a guard can name a session that is still in the journal.
        session = sha256(ascii(exchange.id).encode()).hexdigest()[:16]
    if session:
        store.db.claim(session_part(session))
        if (latest := store.catalog.steady_at(session)) is None:
            is_named, latest = exchange.named_session is not None, exchange.started_at
            store.catalog.ensure(session, exchange.started_at, is_named=is_named, run=exchange.run)
        if exchange.label and not (store.catalog.label_of(session) or "").startswith(exchange.label):
            store.catalog.set_label(session, exchange.label)
        # The clock was set back since another proxy served the session, or that proxy's runs ahead.
        if exchange.clock and latest > max(exchange.order, time.time()):
            exchange = job.exchange = replace(exchange, steady_at=latest + 1e-6)
    like = placement.link.parent.seq if placement and placement.link else None
    seq = store.raw.begin(exchange, session, writer, like)
    if not (session and is_inference):
        return None
    store.catalog.touch(session, exchange.started_at, exchange.order)
    return _derive(store, job, placement, seq, session, store)


def _place(store: Store, job: Job, session: str | None) -> Placement | None:
    return place(store.derived, job.request, session, job.exchange.started_at) if job.request else None


def _derive(store: Store, job: Job, placement: Placement | None, seq: int, session: str, source: Store) -> Turn:
    """Adds the turn after all others of its session. `source` holds the runs and the lookups."""
    turn = _open(store, job, placement, seq, session)
    if job.exchange.ending:
        parent = placement.link.parent if placement and placement.link else None
        _close(store, job, turn, source, parent, is_new=True)
    else:
        store.derived.add(turn)
    return turn


def _open(store: Store, job: Job, placement: Placement | None, seq: int, session: str) -> Turn:
    exchange = job.exchange
    turn = Turn(seq, session, exchange.started_at, exchange.order, exchange.clock, exchange.uptime_s)
    if (api := api_of(job.exchange.method, job.exchange.path)) and not api.can_be_a_turn:
        turn.role = Role.AUXILIARY
    if reason := job.failure or job.problem:
        turn.report.not_analysed = reason
        turn.report.is_unread = not job.is_malformed and _may_hold_history(exchange)
    if placement is None:
        return turn
    if turn.role is Role.AUXILIARY:
        placement.role = turn.role
    settlement = open_turn(store.derived, placement, turn, is_borrowed=job.exchange.history_is_borrowed)
    for call in settlement.calls:
        store.derived.settle_call(call)
    store.derived.add_findings(seq, settlement.findings)
    if turn.parent and any(call.position is None for call in settlement.calls):
        store.derived.withdraw(turn.parent, "leaked_call", lambda finding: was_run(finding, settlement.calls))
    if not job.exchange.run and (opening := placement.opening):
        store.catalog.describe(session, opening)
    return turn


def _may_hold_history(exchange: Exchange) -> bool:
    """Of a request that is not parsed."""
    encoding, body = header(exchange.request_headers, "content-encoding"), exchange.request_body
    try:
        return bool(_HISTORY.search(request_bytes(exchange)))
    except Undecodable as error:
        # With a cause it is not what its header says, which no backend reads either.
        if error.__cause__:
            return False
    with suppress(Undecodable):
        return Decoder(encoding).feed(body[:4096]).lstrip()[:1] in b"{"
    return True


def _close(
    store: Store, job: Job, turn: Turn, source: Store, parent: Turn | None = None, *, is_new: bool = False
) -> None:
    """Fills in `turn` and stores it. With `is_new` it has no row yet, and `parent` has just been read."""
    exchange = job.exchange
    reply = Reply(unreadable=job.failure) if job.failure else job.reply
    limit_is_meant = exchange.run is not None and source.runs.sets_lengths(exchange.run, turn.session)
    server = TurnServer(source, turn, exchange)
    findings = close_turn(turn, exchange, job.request, reply, limit_is_meant=limit_is_meant, server=server)
    past = StoredPast(source, store.derived.turn_in_brief)
    if parent:
        past.know(parent)
    findings += repeated_reply(past.turn, turn)
    if job.request and was_read(turn):
        with past.holding(turn, exchange, job.request):
            findings += cache_lost(past, turn)
    turn.report.analysis_failed |= bool(job.failure)
    # The next request may have come before this reply's connection ended.
    if turn.is_continued and (last := store.derived.last_call(turn.session)):
        bringer = store.derived.turn(last.turn)
        brought = store.derived.calls_shown_at(last.turn) if bringer and bringer.parent == turn.seq else []
        findings = [finding for finding in findings if not was_run(finding, brought)]
    if turn.outcome is Outcome.OK:
        for call in open_calls(store.derived, turn, reply.calls, findings, is_last=is_new):
            store.derived.save_call(call)
    store.derived.add_findings(turn.seq, findings)
    if is_new:
        store.derived.add(turn)
    else:
        store.derived.end(turn)
    if job.on_ended and job.request:
        job.on_ended(Ended(turn, exchange, job.request, reply))
