"""Mends a session with no name that split because a replica stored a turn before another had stored what it continues.

That turn opened a session, or went to another agent's that opens alike. When the earlier turn comes, it is moved there.
"""

from bisect import bisect_right
from contextlib import suppress

from captures.agents.base import Role
from captures.apis.reader import read_request
from captures.errors import StoreDamaged
from captures.recording import analyse_again
from captures.sessions.conversation import DIGEST_BYTES, has_digest
from captures.sessions.lineage import gave
from captures.sessions.placement import Placement, place
from captures.sessions.records import Turn
from captures.store import Store
from captures.store.database import session_part
from captures.wire.request import Message, Request

# Clocks differ, and an agent may act on a reply before its end.
_EARLY_S = 2
# Reading a request is slow, so a replica that is behind reads few on a mere chance.
_MOST_GUESSES = 4


class _Undo(Exception):
    pass


def mend_splits(store: Store, turn: Turn) -> bool:
    """For a turn with no session's name, whose reply has just been stored. Whether its session has gained turns."""
    ended_at = turn.steady_at + (turn.ended_at or turn.started_at) - turn.started_at
    is_mended = False
    for find, mend in ((_mistaken, _take_branch), (_suspects, _take_session)):
        # Damage elsewhere must not keep this turn out.
        with suppress(StoreDamaged):
            for first in find(store, turn, ended_at):
                with suppress(StoreDamaged, ValueError, RecursionError), store.db.attempt():
                    store.db.claim(session_part(first.session))
                    # An earlier one may have taken it along.
                    if store.derived.turn_in_brief(first.seq) and not first.report.not_analysed:
                        is_mended |= mend(store, first, turn)
    return is_mended


def _mistaken(store: Store, turn: Turn, ended_at: float) -> list[Turn]:
    """The turns that may have taken another agent's opening for this one."""
    if turn.parent or turn.invites_retry or not (nexts := store.derived.turns_after_twins(turn, ended_at - _EARLY_S)):
        return []
    answering = store.derived.turns_answering(turn.seq, [each.seq for each in nexts])
    guesses = [each for each in nexts if each.seq not in answering]
    return [each for each in nexts if each.seq in answering] + guesses[:_MOST_GUESSES]


def _take_branch(store: Store, first: Turn, opening: Turn) -> bool:
    """Moves it with the rest of its agent's turns, if its history has the reply of `opening` and not of the other's."""
    if not (answer := _answer_in(first, opening)):
        return False
    twins = store.derived.turns_with_request(opening.request_key or b"", first.session)
    messages = _request_of(store, first).messages
    if not _has_reply(store, messages, opening) or any(_has_reply(store, messages, twin) for twin in twins):
        return False
    since = min([first.seq, *(twin.seq for twin in twins)])
    branch: set[int] = set()
    rest = []
    for turn in filter(None, (store.derived.turn(seq) for seq in _turns_of(store, first.session) if seq >= since)):
        own = _answer_in(turn, opening)
        if turn.seq == first.seq or (own == answer if own else turn.parent in branch):
            branch.add(turn.seq)
        else:
            rest.append(turn.seq)
    _append(store, first.session, sorted(branch), opening.session)
    analyse_again(store, first.session, rest)
    return True


def _answer_in(turn: Turn, opening: Turn) -> bytes:
    """The digests of what follows the opening, if its history starts with that. Only a result's has the call's id."""
    end = len(opening.digests)
    has_it = turn.digests.endswith(opening.digests[-DIGEST_BYTES:], 0, end)
    return turn.digests[end : end + 2 * DIGEST_BYTES] if has_it else b""


def _suspects(store: Store, turn: Turn, ended_at: float) -> list[Turn]:
    """The first turns of other sessions that may follow from this turn, by what can be told without their bodies."""
    firsts = store.derived.first_turns_since(ended_at - _EARLY_S, but_not_of=turn.session)
    if not firsts:
        return []
    answering = store.derived.turns_answering(turn.seq, [first.seq for first in firsts])
    has_tasks = any(call.tasks for call in store.derived.calls_of(turn.seq))
    likely, guesses = [], []
    for first in firsts:
        if first.digests == turn.digests:
            # Agents that start together may open alike.
            if turn.invites_retry and first.steady_at >= ended_at:
                likely.append(first)
        elif first.seq in answering or _quotes(first, turn):
            likely.append(first)
        elif (has_tasks and first.seq < turn.seq) or _hides_its_past(first, turn):
            guesses.append(first)
    return likely + guesses[:_MOST_GUESSES]


def _quotes(first: Turn, turn: Turn) -> bool:
    """Whether it has more messages after the turn's last."""
    return bool(turn.digests) and has_digest(first.digests[:-DIGEST_BYTES], turn.digests[-DIGEST_BYTES:])


def _hides_its_past(first: Turn, turn: Turn) -> bool:
    is_longer_prompt = first.request_key == turn.request_key and first.report.prompt_chars > turn.report.prompt_chars
    return bool(first.report.server_state) or is_longer_prompt or first.role in (Role.SUBAGENT, Role.COMPRESSION)


def _take_session(store: Store, first: Turn, turn: Turn) -> bool:
    """Moves its whole session, if it would be placed in that of `turn` if it came now."""
    request, belongs = _request_of(store, first), False
    with suppress(_Undo), store.db.attempt():
        # It would otherwise find itself, or its own retry.
        store.derived.forget(first.session)
        placement = place(store.derived, request, None, first.started_at)
        belongs = placement.session == turn.session and not _had_another_reply(store, placement)
        raise _Undo
    if belongs:
        _append(store, first.session, _turns_of(store, first.session), turn.session)
        store.catalog.merge(first.session, into=turn.session)
    return belongs


def _had_another_reply(store: Store, placement: Placement) -> bool:
    """Agents may share an opening, and this one's own may be yet to come."""
    link, conversation = placement.link, placement.conversation
    if link is None or link.parent.parent or link.parent.invites_retry or conversation.held_as:
        return False
    return bool(conversation.answers) and not _has_reply(store, conversation.messages, link.parent)


def _append(store: Store, stray: str, seqs: list[int], session: str) -> None:
    """Reads these turns of `stray` again, after the session's own. Their reset covers all that they then follow."""
    own, head = _turns_of(store, session), store.catalog.head(stray)
    covered = bisect_right(seqs, store.catalog.reset_turn(stray))
    store.derived.hand_over(seqs, to=session)
    analyse_again(store, session, [seq for seq in own if seq > seqs[0]] + seqs, moved=set(seqs))
    moved = store.derived.turn_order(session, after=own[-1])
    store.catalog.touch(session, moved[-1].started_at, moved[-1].steady_at)
    if head and head.reset_at and covered:
        store.catalog.reset(session, head.reset_at, moved[covered - 1].seq)


def _has_reply(store: Store, messages: list[Message], turn: Turn) -> bool:
    return any(gave(store.derived, turn, message) for message in messages if message.role == "assistant")


def _request_of(store: Store, turn: Turn) -> Request:
    return read_request(store.raw.load(turn.seq, response=False))


def _turns_of(store: Store, session: str) -> list[int]:
    return sorted(entry.seq for entry in store.raw.turn_entries(session))
