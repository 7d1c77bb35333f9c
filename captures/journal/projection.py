"""Works out in memory what a store will hold once the journal is stored, for when the store cannot be written.

A session's rows are copied, and what waits is recorded on top by the code that records it in the store.
"""

from contextlib import suppress

from captures.apis import api_of
from captures.apis.reader import read_request
from captures.exchange import Exchange
from captures.ordering import came_before_reset
from captures.recording import POISON, record
from captures.sessions.placement import place
from captures.sessions.records import Turn
from captures.store import Store
from captures.store.copying import Scratch, copy_counts


def project(source: Store, ahead: Scratch, exchange: Exchange, *, is_poison: bool) -> Turn | None:
    """Records the exchange in `ahead`, after what `source` has of its session. None if it is no turn."""
    if not api_of(exchange.method, exchange.path):
        return None
    session = exchange.named_session or _session_in(source, exchange, is_poison=is_poison)
    if session and ahead.catalog.head(session) is None:
        copy_counts(source, ahead, session)
    if (entry := ahead.raw.find(exchange.id)) and entry.ending:
        return ahead.derived.turn(entry.seq)
    turn = record(ahead, exchange, raw_because=POISON if is_poison else None)
    if turn and entry is None and came_before_reset(ahead, exchange, turn):
        since = ahead.derived.turn_order(turn.session, after=ahead.catalog.reset_turn(turn.session))
        # With no bodies here, it cannot be moved ahead of other turns.
        if len(since) == 1:
            ahead.catalog.extend_reset(turn.session, turn.seq)
    return turn


def _session_in(source: Store, exchange: Exchange, *, is_poison: bool) -> str | None:
    if entry := source.raw.find(exchange.id):
        return entry.session
    if exchange.joins and source.catalog.steady_at(exchange.joins):
        return exchange.joins
    with suppress(ValueError, RecursionError, MemoryError):
        return None if is_poison else place(source.derived, read_request(exchange), None, exchange.started_at).session
    return None
