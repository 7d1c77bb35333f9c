"""What a request says before any reply: its session, its role, and how it differs from the turn before."""

from collections.abc import Iterator
from dataclasses import dataclass

from captures.agents import is_automatic, role_of
from captures.agents.base import Role
from captures.checks.finding import Finding, found
from captures.edits import common_start
from captures.sessions.conversation import DIGEST_BYTES, Conversation, digest
from captures.sessions.ledger import Settlement, settle
from captures.sessions.lineage import Link, find_link
from captures.sessions.records import Call, History, Turn
from captures.sessions.side_calls import find_early_title, find_owner, find_summarised, shape_of, subject_of
from captures.sessions.subagents import find_starter, find_unfinished_starter
from captures.wire.request import Message, Request, Tool, sum_over, sum_over_tools

# A shared preamble shorter than this, or than the rest of the prompt, saves too little to matter.
_LONG_PREAMBLE_CHARS = 500


@dataclass(slots=True)
class Placement:
    request: Request
    conversation: Conversation
    role: Role
    link: Link | None
    # None when the request opens a session of its own.
    session: str | None
    # The call that started it, if it is a subagent's first request.
    starter: Call | None = None

    @property
    def opening(self) -> str | None:
        """The words that describe its session, if nothing has yet."""
        if self.link or self.starter:
            return None
        if self.role is Role.TITLE:
            return subject_of(self.conversation)
        return self.conversation.first_user_text if self.role in (Role.MAIN, Role.SUBAGENT) else None


def place(history: History, request: Request, session: str | None, now: float) -> Placement:
    conversation, role = Conversation.of(request), role_of(request)
    if link := find_link(history, conversation, session, now):
        if link.parent.role is Role.COMPRESSION and request.tools:
            link = Link(find_summarised(history, link.parent, conversation) or link.parent)
        if link.is_retry or (role is Role.MAIN and link.parent.role is Role.SUBAGENT):
            role = link.parent.role
        return Placement(request, conversation, role, link, link.parent.session)
    if role in (Role.MAIN, Role.SUBAGENT):
        starter = find_starter(history, request, conversation, session, now, is_marked=role is Role.SUBAGENT)
        if starter:
            return Placement(request, conversation, Role.SUBAGENT, None, starter.session, starter)
    if role is Role.MAIN:
        role, session = _unmarked(history, request, conversation, session, now)
    elif session is None and role is Role.SUBAGENT:
        session = None if conversation.answers else find_unfinished_starter(history, now)
    elif session is None and request.messages:
        session = find_owner(history, conversation, role, None, now, is_sure=True)
    return Placement(request, conversation, role, None, session)


def _unmarked(
    history: History, request: Request, conversation: Conversation, session: str | None, now: float
) -> tuple[Role, str | None]:
    """The role and session of a request that continues no turn, and has no agent's words for a side call."""
    shape = shape_of(request, conversation)
    if shape and (owner := find_owner(history, conversation, shape, session, now, is_sure=False)):
        return shape, owner
    if session is None:
        return Role.MAIN, find_early_title(history, conversation, now) if request.tools else None
    if request.tools or request.stream or conversation.answers:
        return Role.MAIN, session
    # A plain chat request is a side call only beside main turns that have tools.
    last = history.last_main_turn(session)
    if not (last and last.has_tools):
        return Role.MAIN, session
    return Role.TITLE if shape is Role.TITLE else Role.AUXILIARY, session


def open_turn(history: History, placement: Placement, turn: Turn, *, is_borrowed: bool = False) -> Settlement:
    """Fills in `turn`, and returns what its request settles. A borrowed history answers another model's calls."""
    request, conversation, link = placement.request, placement.conversation, placement.link
    turn.role, turn.model, turn.has_tools = placement.role, request.model, bool(request.tools)
    turn.digests, turn.request_key = conversation.digests, conversation.request_key
    if request.server_state:
        turn.report.server_state = request.server_state.field
    if conversation.is_bare_prompt:
        turn.report.prompt_chars = len(conversation.messages[-1].text)
    turn.preamble_key = _preamble_key(request, conversation)
    turn.may_be_cached = bool(
        link or conversation.answers or (turn.preamble_key and history.has_preamble(turn.preamble_key, turn.seq))
    )
    prior = link.parent if link else None
    if link:
        turn.parent, turn.is_retry = link.parent.seq, link.is_retry
        turn.extends_parent = turn.digests.startswith(link.parent.digests) and turn.length > link.parent.length
        known = 0 if conversation.held_as else link.parent.length
        added = [message.text for message in conversation.messages[known:] if message.role == "user"]
        last = conversation.messages[-1]
        is_personal = last.role == "user" and not is_automatic(last.text)
        turn.is_automatic = link.is_retry or not (is_personal or not all(map(is_automatic, added)))
    elif turn.role is Role.MAIN:
        prior = history.last_main_turn(turn.session)
    # Results for a history that is not recognised still answer the last turn.
    if prior and (link or (conversation.answers and conversation.messages[-1].role == "tool")):
        turn.report.opened_by, turn.report.follows = prior.conversation, None if link else prior.seq
    if placement.starter:
        turn.report.starter_turn, turn.report.starter_call = placement.starter.turn, placement.starter.position
    if is_borrowed:
        return settle(history, turn, None, link, history.last_main_turn(turn.session))
    settlement = settle(history, turn, conversation, link, prior)
    if link and turn.role is Role.MAIN and link.parent.role is Role.MAIN:
        settlement.findings.extend(_changed_prefix(link.parent, conversation))
    return settlement


def _preamble_key(request: Request, conversation: Conversation) -> bytes | None:
    """Stands for the tools and the first message when they are most of the prompt, and otherwise for all of it."""
    if not request.messages:
        return None
    shared = len(request.messages[0].text) + sum_over_tools(request.tools, _description_chars)
    rest = sum_over(request.messages, _chars) - len(request.messages[0].text)
    if shared < max(_LONG_PREAMBLE_CHARS, rest):
        return conversation.key() if rest >= _LONG_PREAMBLE_CHARS else None
    # Only its start, since a date further in still leaves the start cached.
    return digest(request.model or "", request.messages[0].text[:_LONG_PREAMBLE_CHARS])


def _chars(message: Message) -> int:
    return len(message.text)


def _description_chars(tool: Tool) -> int:
    return len(tool.description)


def _changed_prefix(parent: Turn, conversation: Conversation) -> Iterator[Finding]:
    # A request that never reached the backend left nothing in its cache.
    if parent.reached_backend and (index := _first_change(parent, conversation)) is not None:
        role = conversation.messages[index].role
        message = f"message {index} ({role}) changed, so the backend had to read everything after it again"
        yield found("prefix_changed", message, message_index=index, role=role)


def _first_change(parent: Turn, conversation: Conversation) -> int | None:
    if state := conversation.held_as:
        # A client can change only the system prompt.
        is_leading = conversation.preamble and state.follows_system
        return 0 if is_leading and not parent.digests.startswith(conversation.digests[:DIGEST_BYTES]) else None
    if parent.report.server_state or conversation.digests.startswith(parent.digests):
        return None
    index = common_start(parent.digests, conversation.digests) // DIGEST_BYTES
    # A change in the last message alone costs no more than a new message would.
    return index if index < len(conversation.messages) - 1 else None
