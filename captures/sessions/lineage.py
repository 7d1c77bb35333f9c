"""Finds the earlier turn that a request continues, or repeats.

Two agents may open with the same words and even get the same replies. They stay apart because a turn is
preferably continued once: a request goes to a matching turn that nothing has continued yet.
"""

from dataclasses import replace
from typing import NamedTuple

from captures.agents import AGENTS
from captures.agents.base import Role
from captures.sessions.conversation import (
    DIGEST_BYTES,
    LAST_ANSWERS,
    Conversation,
    answer_key,
    message_digest,
    split_digests,
    state_key,
)
from captures.sessions.limits import CUT_CODES
from captures.sessions.records import History, Turn
from captures.wire.request import Message, ToolCall

# An opening request that comes again later than this after a failure is a new conversation.
RETRY_WINDOW_S = 60
# How long after a session's last turn a side call may still belong to it.
SIDE_CALL_WINDOW_S = 1800
_SUMMARY_WINDOW_S = 60
_LOOK_BACK = 3
DISTINCT_ID_CHARS = 12
_DISTINCT_TEXT_CHARS = 80


class Link(NamedTuple):
    parent: Turn
    is_retry: bool = False


def find_link(history: History, conversation: Conversation, session: str | None, now: float) -> Link | None:
    if len(conversation.messages) == conversation.preamble:
        return None
    same = history.turns_with_request(conversation.request_key, session)
    if conversation.held_as:
        return _on_the_server(history, conversation, same, session, now)
    if link := _appended_to(history, conversation, session):
        return link
    if not conversation.answers:
        same = [turn for turn in same if conversation.model in (turn.model, None)]
        failed = [turn for turn in same if _awaits_retry(turn, session, now) and turn.digests == conversation.digests]
        if failed:
            return Link(failed[0], is_retry=True)
        if conversation.is_bare_prompt:
            return _extended(conversation, same)
        return _after_failure(history, conversation, session)

    last_answer = conversation.answers[-1]
    message = conversation.messages[last_answer]
    before = history.turns_with_request(conversation.key(last_answer), session)
    if len(before) > 1:
        before = [max(before, key=lambda turn: (gave(history, turn, message), *_fit(turn, conversation)))]
    parent = before[0] if before else None
    if parent and not parent.is_continued and (not same or gave(history, parent, message)):
        return Link(parent)
    # With no recorded turn before it, this history is an opening with examples in it, which agents may share.
    if again := [turn for turn in same if session or _has_a_past(history, turn) or _awaits_retry(turn, None, now)]:
        return Link(max(again, key=lambda turn: (turn.reply_key is None, *_fit(turn, conversation))), is_retry=True)
    if link := _after_failure(history, conversation, session):
        return link
    if parent and (session or gave(history, parent, message)):
        return Link(parent)
    parent = _rewritten(history, conversation, session, now) or _earlier(history, conversation, session)
    return Link(parent) if parent else None


def _has_a_past(history: History, turn: Turn) -> bool:
    """False for the refused retry of an opening: its parent is that opening, which agents may share."""
    opening = history.turn(turn.conversation) if _was_told_of_a_cut(turn) else None
    return turn.parent is not None and not (opening and opening.request_key == turn.request_key)


def _was_told_of_a_cut(turn: Turn) -> bool:
    return bool(turn.stop and turn.stop.code in CUT_CODES and turn.report.stop_was_the_reply)


def _awaits_retry(turn: Turn, session: str | None, now: float) -> bool:
    # No agent tries again after a 422, so with no name to say otherwise the same opening is another agent's.
    if session is None and _was_told_of_a_cut(turn):
        return False
    return turn.invites_retry and not turn.is_continued and now - (turn.ended_at or now) < RETRY_WINDOW_S


def _fit(turn: Turn, conversation: Conversation) -> tuple[bool, bool, int]:
    same_preamble = turn.digests.startswith(conversation.digests[: conversation.preamble * DIGEST_BYTES])
    return not turn.is_continued, same_preamble, turn.seq


def _is_kept(turn: Turn) -> bool:
    """Its reply is on record by its id, not by what it said."""
    return len(turn.reply_key or b"") > DIGEST_BYTES


def gave(history: History, turn: Turn, answer: Message) -> bool:
    if _is_kept(turn):
        return [call.id for call in history.calls_of(turn.seq)] == [call.id for call in answer.calls]
    return turn.reply_key == answer_key(answer.calls, answer.text)


def _on_the_server(
    history: History, conversation: Conversation, same: list[Turn], session: str | None, now: float
) -> Link | None:
    """The request names what it continues. `same` are the turns of its conversation, or those that it repeats."""
    assert conversation.held_as
    if conversation.held_as.names_conversation:
        is_retry = bool(same) and same[0].digests == conversation.digests and same[0].invites_retry
        return Link(same[0], is_retry) if same else None
    kept = history.turns_with_reply(state_key(conversation.held_as), session)
    # Some servers give every reply the same id.
    if waiting := next((turn for turn in kept if not turn.is_continued and not turn.invites_retry), None):
        return Link(waiting)
    if same:
        return Link(same[0], is_retry=True)
    answer = conversation.messages[conversation.preamble]
    # A reply with no output, or one that was not to be kept, is not on record by its id.
    parent = kept[0] if kept else history.last_main_turn(session) if session else _caller(history, answer.calls, now)
    return Link(parent) if parent else None


def _caller(history: History, calls: list[ToolCall], now: float) -> Turn | None:
    """The last turn of the recent session that made one of these calls."""
    if call_id := next((call.id for call in calls if len(call.id or "") >= DISTINCT_ID_CHARS), None):
        for session, _ in history.recent_agents(now - SIDE_CALL_WINDOW_S, None):
            if (call := history.call_with_id(session, call_id)) and not call.has_result:
                return history.last_main_turn(session)
    return None


def _extended(conversation: Conversation, alike: list[Turn]) -> Link | None:
    """The turn whose whole prompt is the start of this one."""
    prompt = conversation.messages[-1]
    for turn in alike:
        length = turn.report.prompt_chars
        if not turn.is_continued and 0 < length < len(prompt.text):
            start = message_digest(replace(prompt, text=prompt.text[:length]))
            if turn.digests == conversation.digests[:-DIGEST_BYTES] + start:
                return Link(turn)
    return None


def _appended_to(history: History, conversation: Conversation, session: str | None) -> Link | None:
    """The turn to whose last message the agent has added a result."""
    last = conversation.messages[-1]
    if last.role != "user" or not (start := max(agent.appended_at(last.text) for agent in AGENTS)):
        return None
    digests = conversation.digests[:-DIGEST_BYTES] + message_digest(replace(last, text=last.text[:start]))
    turns = history.turns_with_request(replace(conversation, digests=digests).key(), session)
    return next((Link(turn) for turn in turns if not turn.is_continued), None)


def _after_failure(history: History, conversation: Conversation, session: str | None) -> Link | None:
    """A request that got no answer, with more messages after it."""
    total = len(conversation.messages)
    start = conversation.answers[-1] + 1 if conversation.answers else conversation.preamble
    for length in range(total - 1, max(start, total - 1 - _LOOK_BACK), -1):
        for turn in history.turns_with_request(conversation.key(length), session):
            if turn.invites_retry and not turn.is_continued:
                return Link(turn)
    return None


def _rewritten(history: History, conversation: Conversation, session: str | None, now: float) -> Turn | None:
    """After compression the history differs, but it still holds the last reply."""
    message = conversation.messages[conversation.answers[-1]]
    if message.calls:
        is_distinct = any(len(call.id or "") >= DISTINCT_ID_CHARS for call in message.calls)
    else:
        is_distinct = len(message.text) >= _DISTINCT_TEXT_CHARS
    givers = history.turns_with_reply(answer_key(message.calls, message.text), session)
    # An agent that shortens an old result at each turn comes here each time, with nothing to choose between.
    if len(givers) == 1 and (session or is_distinct):
        return givers[0]
    # However short it is, a summary that has just been written is no chance likeness.
    summaries = (turn for turn in givers if turn.role is Role.COMPRESSION)
    if summary := next((turn for turn in summaries if now - (turn.ended_at or now) < _SUMMARY_WINDOW_S), None):
        return summary
    own = set(split_digests(conversation.digests)[conversation.preamble :]) if givers else set()

    def rank(turn: Turn) -> tuple[int, bool, int]:
        return len(own.intersection(split_digests(turn.digests))), not turn.is_continued, turn.seq

    best = max(givers, key=rank, default=None)
    if best is None and session is None and (caller := _caller(history, message.calls, now)) and _is_kept(caller):
        return caller
    return best if best and (session or is_distinct or rank(best)[0]) else None


def _earlier(history: History, conversation: Conversation, session: str | None) -> Turn | None:
    """The agent wrote the last assistant messages itself, or some turns went past the proxy."""
    for position in reversed(conversation.answers[-LAST_ANSWERS:-1]):
        message = conversation.messages[position]
        alike = history.turns_with_request(conversation.key(position), session)
        givers = (turn for turn in alike if gave(history, turn, message))
        if turn := next(givers, None) or next((turn for turn in alike if not turn.is_continued), None):
            return turn
    last = history.last_main_turn(session) if session else None
    if last and last.outcome is not None:
        # The client named the session, so anything in common with its last turn is enough.
        own = set(split_digests(conversation.digests)[conversation.preamble :])
        return last if own.intersection(split_digests(last.digests)) else None
    return None
