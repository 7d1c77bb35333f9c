"""Whether a guard refuses a request, by what a store holds of its session."""

from collections.abc import Iterator

from captures.agents.base import Role
from captures.exchange import Stop
from captures.sessions.limits import Limits, Tally, breaches, held_stop, no_count
from captures.sessions.records import Turn
from captures.store import Store
from captures.store.usage import tally, thermal_stop


def admit(
    store: Store, turn: Turn, limits: Limits, used: Tally | None = None, *, hold: bool = True, is_named: bool = True
) -> Stop | None:
    """For a turn that `record` has just begun. `used` is its tally, if known. `hold` refuses what follows a cut."""
    with store.db.reading():
        if limits.any_set and (stops := breaches(limits, used or tally(store, turn.session, limits, turn))):
            return stops[0]
        if limits.max_gpu_temp is not None and (stop := thermal_stop(store, turn.session)):
            return stop
        # Unread, a request hides its tool results, and with no name its session too.
        needs_reading = limits.counts_calls or (limits.any_set and not is_named)
        if needs_reading and turn.report.is_unread and turn.role is Role.MAIN:
            return no_count(str(turn.report.not_analysed))
        return held_stop(turn, _ancestors(store, turn)) if hold else None


def _ancestors(store: Store, turn: Turn) -> Iterator[Turn]:
    """Since the last reset."""
    reset_turn = store.catalog.reset_turn(turn.session)
    while turn.parent and (parent := store.derived.turn(turn.parent)) and parent.seq > reset_turn:
        yield (turn := parent)
