"""Keeps a session's turns in the order in which they happened, when several proxies or a journal store them in another.

What is derived from a turn depends on those before it. So when one comes late, the turns from there on are numbered
and read again, and the session ends up as one proxy would have recorded it.
"""

import time
from contextlib import suppress

from captures.apis import api_of
from captures.apis.reader import read_request
from captures.errors import StoreDamaged
from captures.exchange import Exchange
from captures.joining import join_strays
from captures.recording import POISON, Job, OnEnded, analyse_again, part_of, record_job
from captures.sessions.placement import place
from captures.sessions.records import Turn
from captures.splits import mend_splits
from captures.store import Store
from captures.store.database import session_part

# How long a verdict waits for another proxy to store a reply: one that the request quotes, and so has certainly come,
# and one that may as well be running beside it.
QUOTED_WAIT_S = 2
BESIDE_WAIT_S = 0.25


def record_in_order(
    store: Store,
    exchange: Exchange,
    writer: str | None,
    *,
    is_poison: bool = False,
    reorder: bool | None = None,
    on_ended: OnEnded = None,
) -> Turn | None:
    """As `record`. A session's journal files come with `reorder` false, but for the last, to do the work once."""
    return record_job_in_order(store, Job(exchange, POISON if is_poison else None, on_ended), writer, reorder)


def record_job_in_order(store: Store, job: Job, writer: str | None, reorder: bool | None) -> Turn | None:
    exchange = job.exchange
    with store.db.writing(part_of(exchange)):
        before = store.raw.find(exchange.id)
        turn = record_job(store, job, writer, before)
        if turn is None:
            return None
        is_last = before is None
        if is_last and came_before_reset(store, exchange, turn):
            turn, is_last = _put_before_reset(store, turn), False
        if exchange.ending and not (before and before.ending):
            join_strays(store, turn, exchange, is_last=is_last)
            if store.location.is_shared and exchange.named_session is None and mend_splits(store, turn):
                reorder = True
        # The next turn was read without this reply.
        is_stale = bool(before and before.ending is None and exchange.ending and turn.is_continued)
        if reorder is None:
            reorder = before is None and store.raw.has_later_turn(turn.session, turn.steady_at)
        if not (is_stale or reorder):
            return turn
        # A damaged turn elsewhere in the session must not keep this one out.
        with suppress(StoreDamaged), store.db.attempt():
            put_in_order(store, turn.session, turn.seq if is_stale else None)
        entry = store.raw.find(exchange.id)
        return entry and store.derived.turn(entry.seq)


def came_before_reset(store: Store, exchange: Exchange, turn: Turn) -> bool:
    """Of a turn that has just been recorded: whether its proxy judged it before it knew of the session's last reset."""
    head = None if exchange.known_reset is None else store.catalog.head(turn.session)
    if head is None or head.reset_at in (None, exchange.known_reset):
        return False
    # Whatever its proxy knew, it came after a turn whose messages it adds to.
    return not (turn.extends_parent and (turn.parent or 0) > store.catalog.reset_turn(turn.session))


def _put_before_reset(store: Store, turn: Turn) -> Turn:
    """Moves it ahead of the turns since the reset, which then covers it."""
    with suppress(StoreDamaged), store.db.attempt():
        since = store.derived.turn_order(turn.session, after=store.catalog.reset_turn(turn.session))
        if later := [other.seq for other in since if other.seq != turn.seq]:
            analyse_again(store, turn.session, [turn.seq, *later], moved=set(later))
        store.catalog.extend_reset(turn.session, turn.seq)
    return store.derived.turn(turn.seq) or turn


def put_in_order(store: Store, session: str, stale: int | None = None) -> None:
    """Reads again from the first turn that is out of place, or from the turn `stale` if that is earlier.

    Nothing moves across a reset, so no clock decides what that covers.
    """
    with store.db.writing(session_part(session)):
        times: dict[int, float] = {}
        turns = store.derived.turn_order(session, after=store.catalog.reset_turn(session))
        for seq, _, steady_at, extends in turns:
            # Clocks differ between machines. A request came after one whose messages it adds to, whatever they say.
            times[seq] = max(steady_at, times.get(extends, steady_at))
        stored, wanted = list(times), sorted(times, key=times.__getitem__)
        moved = next((index for index, seq in enumerate(stored) if seq != wanted[index]), len(stored))
        first = min(moved, stored.index(stale)) if stale in times else moved
        if first == len(stored):
            return
        analyse_again(store, session, wanted[first:], moved=set(wanted[moved:]))
        store.catalog.backdate(session, turns[stored.index(wanted[0])].started_at)


def awaits_another_proxy(store: Store, exchange: Exchange, writer: str) -> bool:
    """Whether a verdict on this request would miss a reply that its client has, and another proxy has yet to store."""
    age_s, session = time.time() - exchange.started_at, exchange.named_session
    if not 0 <= age_s < QUOTED_WAIT_S or not api_of(exchange.method, exchange.path):
        return False
    others = {
        entry.seq: entry.writer
        for entry in store.raw.unfinished()
        if entry.api and entry.writer != writer and session in (entry.session, None)
    }
    if not others:
        return False
    if session and age_s < BESIDE_WAIT_S:
        return any(map(store.db.is_alive, set(others.values())))
    try:
        link = place(store.derived, read_request(exchange), session, exchange.started_at).link
    except (ValueError, RecursionError, MemoryError):
        return False
    return bool(link and not link.is_retry and store.db.is_alive(others.get(link.parent.seq)))
