"""Finds the earlier turn that a request continues, or repeats.

Two agents may open with the same words and even get the same replies. They stay apart because a turn is
preferably continued once: a request goes to a matching turn that nothing has continued yet.
"""

from typing import NamedTuple

from captures.sessions.conversation import DIGEST_BYTES, Conversation, answer_key, split_digests
from captures.sessions.records import History, Turn
from captures.sessions.roles import Role

# An opening request that comes again later than this after a failure is a new conversation.
RETRY_WINDOW_S = 60
# How long after a session's last turn a side call may still belong to it.
SIDE_CALL_WINDOW_S = 1800
_LOOK_BACK = 3
_DISTINCT_ID_CHARS = 12
_DISTINCT_TEXT_CHARS = 80


class Link(NamedTuple):
    parent: Turn
    is_retry: bool = False


def find_link(history: History, conversation: Conversation, session: str | None, now: float) -> Link | None:
    if len(conversation.messages) == conversation.preamble:
        return None
    same = history.turns_with_request(conversation.key(), session)
    if not conversation.answers:
        same = [turn for turn in same if conversation.model in (turn.model, None)]
        failed = [turn for turn in same if _awaits_retry(turn, now) and turn.digests == conversation.digests]
        return Link(failed[0], is_retry=True) if failed else _after_failure(history, conversation, session)

    last_answer = conversation.answers[-1]
    message = conversation.messages[last_answer]
    key = answer_key(message.calls, message.text)
    before = history.turns_with_request(conversation.key(last_answer), session)
    parent = max(before, key=lambda turn: _fit(turn, conversation, key), default=None)
    if parent and not parent.is_continued and (parent.reply_key == key or not same):
        return Link(parent)
    # With no recorded turn before it, this history is an opening with examples in it, which agents may share.
    if again := [turn for turn in same if session or turn.parent or _awaits_retry(turn, now)]:
        return Link(max(again, key=lambda turn: _fit(turn, conversation, None)), is_retry=True)
    if link := _after_failure(history, conversation, session):
        return link
    if parent and (parent.reply_key == key or session):
        return Link(parent)
    parent = _rewritten(history, conversation, key, session) or _earlier(history, conversation, session)
    return Link(parent) if parent else None


def find_owner(history: History, conversation: Conversation, role: Role, now: float) -> str | None:
    """The session that a side call serves. Nothing in it continues a conversation, but it quotes one."""
    recent = history.recent_agents(now - SIDE_CALL_WINDOW_S)
    text = " ".join(conversation.first_user_text[:100_000].split())
    for session, opening in recent:
        last = history.last_main_turn(session)
        calls = history.calls_of(last.seq) if last else []
        if role is Role.SUBAGENT:
            if any(call.settled_by is None and call.name.startswith("delegate") for call in calls):
                return session
        elif (opening and opening.rstrip("…") in text) or any(call.id and call.id in text for call in calls):
            return session
    # A compression call leaves out both ends of the conversation, so there may be no quotation to find.
    return recent[0][0] if len(recent) == 1 and role is Role.COMPRESSION else None


def _awaits_retry(turn: Turn, now: float) -> bool:
    return turn.invites_retry and not turn.is_continued and now - (turn.ended_at or now) < RETRY_WINDOW_S


def _fit(turn: Turn, conversation: Conversation, key: bytes | None) -> tuple[bool, bool, bool, int]:
    same_preamble = turn.digests.startswith(conversation.digests[: conversation.preamble * DIGEST_BYTES])
    return turn.reply_key == key, not turn.is_continued, same_preamble, turn.seq


def _after_failure(history: History, conversation: Conversation, session: str | None) -> Link | None:
    """A request that got no answer, with more messages after it."""
    total = len(conversation.messages)
    start = conversation.answers[-1] + 1 if conversation.answers else conversation.preamble
    for length in range(total - 1, max(start, total - 1 - _LOOK_BACK), -1):
        for turn in history.turns_with_request(conversation.key(length), session):
            if turn.invites_retry and not turn.is_continued:
                return Link(turn)
    return None


def _rewritten(history: History, conversation: Conversation, key: bytes, session: str | None) -> Turn | None:
    """After compression the history differs, but it still holds the last reply."""
    message = conversation.messages[conversation.answers[-1]]
    if message.calls:
        is_distinct = any(len(call.id or "") >= _DISTINCT_ID_CHARS for call in message.calls)
    else:
        is_distinct = len(message.text) >= _DISTINCT_TEXT_CHARS
    own = set(split_digests(conversation.digests)[conversation.preamble :])

    def rank(turn: Turn) -> tuple[int, bool, int]:
        return len(own.intersection(split_digests(turn.digests))), not turn.is_continued, turn.seq

    best = max(history.turns_with_reply(key, session), key=rank, default=None)
    return best if best and (session or is_distinct or rank(best)[0]) else None


def _earlier(history: History, conversation: Conversation, session: str | None) -> Turn | None:
    """The agent wrote the last assistant messages itself, or some turns went past the proxy."""
    for position in reversed(conversation.answers[-1 - _LOOK_BACK : -1]):
        message = conversation.messages[position]
        key = answer_key(message.calls, message.text)
        for turn in history.turns_with_request(conversation.key(position), session):
            if turn.reply_key == key or not turn.is_continued:
                return turn
    last = history.last_main_turn(session) if session else None
    if last and last.outcome is not None:
        # The client named the session, so anything in common with its last turn is enough.
        own = set(split_digests(conversation.digests)[conversation.preamble :])
        return last if own.intersection(split_digests(last.digests)) else None
    return None
