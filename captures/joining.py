"""Joins to a session what came too early to be known as its own: a subagent, or a title.

An agent may act on a call before the reply's end, and only a whole reply's calls are stored.
"""

from collections.abc import Iterator
from contextlib import suppress

from captures.agents.base import Role
from captures.apis.reader import read_request
from captures.errors import StoreDamaged
from captures.exchange import Exchange
from captures.recording import analyse_again
from captures.sessions.conversation import Conversation
from captures.sessions.records import Turn
from captures.sessions.side_calls import find_later_titles
from captures.sessions.subagents import find_starter
from captures.store import Store
from captures.store.database import session_part


def join_strays(store: Store, turn: Turn, exchange: Exchange, *, is_last: bool) -> None:
    """For a turn whose reply has just been stored. `is_last` if it is known that no later turn is stored."""
    is_asked_again = turn.role is Role.MAIN and turn.parent and not turn.is_automatic
    may_have_titles = is_asked_again and exchange.named_session is None
    if not turn.has_tools or (is_last and not may_have_titles):
        return
    # Damage elsewhere must not keep this turn out.
    with suppress(StoreDamaged, ValueError, RecursionError), store.db.attempt():
        for first in _early_subagents(store, turn, exchange.named_session):
            _join(store, first.session, turn.session, first.seq)
        if may_have_titles:
            for session in find_later_titles(store.derived, turn, lambda: read_request(exchange).messages[-1].text):
                _join(store, session, turn.session)


def _early_subagents(store: Store, turn: Turn, named: str | None) -> Iterator[Turn]:
    """Their first turns. Each is to be joined before the next is looked for, since a task starts only one."""
    if not any(call.tasks for call in store.derived.calls_of(turn.seq)):
        return
    for seq in store.derived.openings_since(turn.seq, named):
        first = store.derived.turn(seq)
        if first is None or first.report.starter_turn or first.report.not_analysed:
            continue
        # What was an agent already before this turn stays one.
        before = store.derived.turns_before(first, 1) if first.session != turn.session else []
        if any(other.role is not Role.TITLE for other in before):
            continue
        request = read_request(store.raw.load(seq, response=False))
        is_marked = first.role is Role.SUBAGENT
        call = find_starter(
            store.derived, request, Conversation.of(request), named, first.started_at, is_marked=is_marked
        )
        if call and call.turn == turn.seq:
            yield first


def _join(store: Store, stray: str, session: str, since: int = 0) -> None:
    """Reads the session again, with the stray's turns among its own. If they are one session, from the turn `since`."""
    if stray != session:
        store.db.claim(session_part(stray))
        since = min(entry.seq for entry in store.raw.turn_entries(stray))
        store.derived.forget(stray)
        store.catalog.merge(stray, into=session)
    analyse_again(store, session, sorted(entry.seq for entry in store.raw.turn_entries(session) if entry.seq >= since))
