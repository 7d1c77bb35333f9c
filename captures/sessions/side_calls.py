"""Finds the session that a side call serves. Nothing in it continues a conversation, but it quotes one.

A request that only has a side call's shape may be a chat client's turn, so it is one only if it quotes an agent.
"""

import re
from collections.abc import Callable

from captures.agents import AGENTS
from captures.agents.base import OPENING_CHARS, Role
from captures.jsonio import as_dict
from captures.sessions.conversation import Conversation, answer_key, has_digest, message_digest
from captures.sessions.lineage import DISTINCT_ID_CHARS, SIDE_CALL_WINDOW_S
from captures.sessions.records import History, Opening, Turn
from captures.sessions.subagents import task_key
from captures.wire.request import Message, Request

# How long a title that came first waits for its agent's first turn.
_TITLE_LEAD_S = 60
_TITLE = re.compile(r"(?i)\btitles?\b|\b(?:nam|label)\w{0,4} (?:\w+ ){0,2}(?:chat|conversation|session|thread)")
_SUMMARY = re.compile(r"(?i)summar|compact|compress|condens|checkpoint")
_LABEL = re.compile(r"\s*(?:(?i:user|human|message):|<\w{1,30}>)\s*")
_CALL_ID = re.compile("|".join((*(one for agent in AGENTS for one in agent.quoted_ids), r"\b(?:call|toolu)_[\w-]+")))
_FIRST_ASKED = re.compile(r"(?is)\[user\]: (.*?)(?:\n\n\[|\Z)")
_ANSWER = "\n\nAssistant:"
# Hermes cuts what it quotes at 500 characters.
_CUT_CHARS = 450
_MOST_IDS = 6
_LOOK_BACK = 30
# A shorter opening may occur in any text, so it counts only where the text gives it as the user's.
_DISTINCT_CHARS = 20
_QUOTED_CHARS = 100_000


def shape_of(request: Request, conversation: Conversation) -> Role | None:
    """The side call that a request looks like: no tools, no history, and a job to do on a text."""
    if request.tools or conversation.answers or len(conversation.messages) == conversation.preamble:
        return None
    job = conversation.messages[0].text[:OPENING_CHARS]
    fields = as_dict(as_dict(request.response_schema).get("properties"))
    has_instructions = len(conversation.messages) > 1
    if (len(fields) == 1 and "title" in fields) or (has_instructions and _TITLE.search(job)):
        return Role.TITLE
    return Role.COMPRESSION if _SUMMARY.search(job) else None


def subject_of(conversation: Conversation) -> str:
    """The opening message that a title is asked for."""
    text = conversation.messages[-1].text[:_QUOTED_CHARS]
    label = _LABEL.match(text)
    return text[label.end() :].partition(_ANSWER)[0] if label else text


def find_owner(
    history: History, conversation: Conversation, role: Role, session: str | None, now: float, *, is_sure: bool
) -> str | None:
    """`is_sure` if an agent's own words show the role. With a `session`, no other one is considered."""
    recent = history.recent_agents(now - SIDE_CALL_WINDOW_S, session)
    if role is Role.TITLE:
        return _titled(history, conversation, recent, session, now, is_sure)
    text = " ".join(message.text[:_QUOTED_CHARS] for message in conversation.messages[conversation.preamble :][:3])
    if owner := _maker_of_calls(history, text, recent, is_sure):
        return owner
    if not is_sure:
        return None
    if (asked := _FIRST_ASKED.search(text)) and (owner := _giver_of_task(history, asked[1], recent, session)):
        return owner
    # A compression call leaves out both ends of the conversation, so there may be no quotation to find.
    return _quoted(text, recent) or (recent[0].session if len(recent) == 1 and role is Role.COMPRESSION else None)


def find_early_title(history: History, conversation: Conversation, now: float) -> str | None:
    """The session that holds nothing yet but the title of this opening."""
    text = _in_one_line(conversation.first_user_text)
    waiting = history.titles_without_a_turn(now - _TITLE_LEAD_S)
    return next((one.session for one in waiting if _starts_with(text, one.words)), None)


def find_later_titles(history: History, turn: Turn, asked: Callable[[], str]) -> list[str]:
    """The sessions that hold only a title of this turn's session. `asked` gives the user's message in this turn.

    Each has waited for a second agent with the same words, and in a whole turn none has come.
    """
    waiting = history.titles_without_a_turn(turn.started_at - SIDE_CALL_WINDOW_S)
    if not waiting:
        return []
    text, own = _in_one_line(asked()), {one.words for one in history.recent_agents(0, turn.session)}
    return [one.session for one in waiting if (one.words and one.words in own) or _starts_with(text, one.words)]


def find_summarised(history: History, compression: Turn, conversation: Conversation) -> Turn | None:
    """The last turn of the conversation that goes on from this summary, with none of its own messages left."""
    for turn in history.turns_before(compression, _LOOK_BACK):
        # A subagent that has given its answer is over.
        goes_on = turn.role is Role.MAIN or (turn.role is Role.SUBAGENT and history.calls_of(turn.seq))
        if goes_on and not turn.is_continued and turn.digests.startswith(conversation.digest_at(0)):
            return turn
    return None


def _titled(
    history: History, conversation: Conversation, recent: list[Opening], session: str | None, now: float, is_sure: bool
) -> str | None:
    subject = subject_of(conversation)
    text = _in_one_line(subject)
    # The title of a second agent with the same opening may come before that agent's first turn.
    untitled = [one for one in recent if session or not history.has_title(one.session)]
    starts = [one for one in untitled if _starts_with(text, one.words)]
    if starts:
        return max(starts, key=lambda one: len(one.words)).session
    if (owner := _giver_of_task(history, subject, recent, session)) or not is_sure:
        return owner
    asked = conversation.messages[-1].text
    return _quoted(asked, untitled) or _titled_again(history, asked, subject, recent, session, now)


def _titled_again(
    history: History, asked: str, subject: str, recent: list[Opening], session: str | None, now: float
) -> str | None:
    """A title that quotes an answer cannot be ahead of its agent, so it may be a session's second."""
    _, has_answer, answer = asked.partition(_ANSWER)
    if not has_answer:
        return None
    givers = {turn.session for turn in history.turns_with_reply(answer_key([], answer.strip()), session)}
    fitting = [one for one in recent if one.session in givers]
    fitting = fitting or [one for one in recent if _starts_with(_in_one_line(subject), one.words)]
    if fitting:
        return fitting[0].session
    last_turns = [turn for one in recent if (turn := history.last_main_turn(one.session))]
    question = message_digest(Message("user", subject))
    turns = [turn for turn in last_turns if has_digest(turn.digests, question)]

    def age_s(turn: Turn) -> float:
        return abs(now - (turn.ended_at or turn.started_at))

    # With both quotations cut short only the time is left: a title follows its turn at once.
    if not turns and min(len(subject), len(answer)) >= _CUT_CHARS:
        turns = [turn for turn in last_turns if turn.parent and age_s(turn) < _TITLE_LEAD_S]
    return min(turns, key=age_s).session if turns else None


def _giver_of_task(history: History, task: str, recent: list[Opening], session: str | None) -> str | None:
    active = {one.session for one in recent}
    return next(
        (call.session for call in history.calls_with_task(task_key(task), session) if call.session in active), None
    )


def _maker_of_calls(history: History, text: str, recent: list[Opening], is_sure: bool) -> str | None:
    """The one session that made most of the calls whose ids are quoted, in any of its conversations."""
    ids = list(dict.fromkeys(_CALL_ID.findall(text)))
    ids = [call_id for call_id in ids if is_sure or len(call_id) >= DISTINCT_ID_CHARS][-_MOST_IDS:]
    made = {one.session: sum(bool(history.call_with_id(one.session, call_id)) for call_id in ids) for one in recent}
    most = max(made.values(), default=0)
    makers = [session for session, count in made.items() if count == most]
    # A person may paste one failed call into a chat.
    return makers[0] if len(makers) == 1 and most >= (1 if is_sure else 2) else None


def _quoted(text: str, recent: list[Opening]) -> str | None:
    line = _in_one_line(text)

    def is_quoted(words: str) -> bool:
        label = "" if len(words) >= _DISTINCT_CHARS else r"(?i:user)\]?: "
        return bool(words and re.search(label + _pattern(words), line))

    found = [one for one in recent if is_quoted(one.words)]
    return max(found, key=lambda one: len(one.words)).session if found else None


def _starts_with(text: str, opening: str) -> bool:
    """A whole opening must be all of the text, but for a closing tag."""
    whole = "" if opening.endswith("…") else r" ?(?:</\w+>|\Z)"
    return bool(opening.rstrip("…") and re.match(_pattern(opening) + whole, text))


def _pattern(opening: str) -> str:
    return re.escape(opening.rstrip("…")) + ("" if opening.endswith("…") else r"(?!\w)")


def _in_one_line(text: str) -> str:
    return " ".join(text[:_QUOTED_CHARS].split())
