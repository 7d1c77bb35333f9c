"""Joins each call to its result, once, whatever the agent sends again."""

from itertools import chain
from typing import NamedTuple

from captures.agents import is_automatic, same_result, text_results, unwrap
from captures.checks.finding import INVALID_CALL, Finding
from captures.checks.results import Result, Verdict, is_placeholder, read_result
from captures.jsonio import shorten
from captures.sessions.conversation import Conversation, call_digest, has_digest
from captures.sessions.lineage import Link
from captures.sessions.records import NO_STATUS, UNREAD, Call, CallStatus, History, Turn
from captures.sessions.repeats import repeated_calls
from captures.sessions.subagents import tasks_of
from captures.wire.request import Message, ToolCall

PREVIEW_CHARS = 160


class Settlement(NamedTuple):
    calls: list[Call]
    findings: list[Finding]


def open_calls(
    history: History, turn: Turn, made: list[ToolCall], findings: list[Finding], *, is_last: bool
) -> list[Call]:
    """The calls of a finished reply. An invalid one stands as failed until a good result says otherwise.

    `is_last` if it is known that no later turn is stored.
    """
    against: dict[int | None, list[Finding]] = {}
    for finding in findings:
        against.setdefault(finding.details.get("call"), []).append(finding)
    calls: list[Call] = []
    previous = _call_before(history, turn) if made else None
    for position, tool_call in enumerate(made):
        call = previous = _new_call(turn, position, tool_call, previous)
        call.tasks = tasks_of(tool_call)
        faults = against.get(position, [])
        call.kinds = sorted({finding.kind for finding in faults})
        if invalid := [finding for finding in faults if finding.kind in INVALID_CALL]:
            call.status, call.detail = CallStatus.FAILED, invalid[0].message
        # A client that goes on at the last event may bring the result before this reply's connection has ended.
        early = history.call_with_id(turn.session, call.id) if call.id and not is_last else None
        if early and early.position is None and early.turn > turn.seq:
            call.seq, call.streak, call.settled_by, call.has_result = early.seq, early.streak, early.settled_by, True
            if not invalid or early.status is CallStatus.FAILED:
                call.status, call.detail = early.status, early.detail
            elif early.status is CallStatus.OK and not early.is_unread:
                call.status = CallStatus.REPAIRED
            call.kinds += early.kinds
        calls.append(call)
    return calls


def unsettled(call: Call, findings: list[Finding]) -> Call:
    """The call as it stood when its reply had ended. `findings` are those of its turn."""
    faults = [f.message for f in findings if f.kind in INVALID_CALL and f.details.get("call") == call.position]
    call.status, call.detail = (CallStatus.FAILED, faults[0]) if faults else (CallStatus.UNKNOWN, "")
    call.kinds = [kind for kind in call.kinds if kind not in ("tool_error", UNREAD, NO_STATUS)]
    call.settled_by, call.has_result = None, False
    return call


def settle(
    history: History, turn: Turn, conversation: Conversation | None, link: Link | None, prior: Turn | None
) -> Settlement:
    """Reads the results that a request brings. `prior` is the turn whose calls it is expected to answer."""
    waiting = [call for call in history.calls_of(prior.seq) if not call.has_result] if prior else []
    closed, findings = list[Call](), list[Finding]()
    if conversation and conversation.messages and not (link and link.is_retry):
        answered = _take_results(history, turn, conversation, link, waiting)
        closed = [call for call, _ in answered] or _take_text_results(history, turn, conversation, prior, waiting)
        findings += filter(None, (call.tool_error for call in closed))
        if answered and conversation.answers:
            findings += repeated_calls(history, conversation, link and link.parent, answered)
    for call in waiting:
        call.settled_by = call.settled_by or turn.seq
        call.detail = call.detail or "no result came"
    return Settlement(closed + waiting, findings)


def was_run(finding: Finding, brought: list[Call]) -> bool:
    """Whether it is a leak that the agent ran after all. `brought` are the calls that the next request settled."""
    names = (finding.details.get("tool"), "")
    return finding.kind == "leaked_call" and any(call.position is None and call.name in names for call in brought)


def _take_results(
    history: History, turn: Turn, conversation: Conversation, link: Link | None, waiting: list[Call]
) -> list[tuple[Call, Message]]:
    """Closes each call that has a new result, and takes it out of `waiting`. Returns them with their results."""
    messages = conversation.messages
    last_answer = conversation.answers[-1] if conversation.answers else 0
    asked_at = last_answer if conversation.last_asked is None else conversation.last_asked
    if messages[-1].role == "tool":
        asked_at = last_answer
    at_the_end = asked_at == last_answer and _ends_with_results(messages)
    # Some backends give every call the same id. A result is then known to be new only by its place.
    known_length = link.parent.length if link and not conversation.held_as else 0
    follows_parent = bool(link and not link.parent.is_continued and known_length <= asked_at)
    previous: Call | None = None
    answered: list[tuple[Call, Message]] = []
    # Hermes drops a call whose id it has seen, with its result, which leaves an old result at the end.
    seen = link.parent.digests if link else b""
    for position, (asked, index) in enumerate(conversation.results_of(asked_at)):
        result = messages[index]
        if (index < known_length and has_digest(seen, conversation.digest_at(index))) or is_placeholder(result.text):
            continue
        call = _claim(waiting, result.call_id, asked, position) if asked_at == last_answer else None
        if call is None:
            known = history.call_with_id(turn.session, result.call_id) if result.call_id else None
            if known and not known.has_result:
                call = known
                waiting[:] = [other for other in waiting if other.seq != known.seq]
            elif at_the_end and (known is None or follows_parent):
                call = previous = _new_call(turn, None, asked, previous or _call_before(history, turn))
            else:
                continue
        answered.append((call, result))
        _close(call, _read(history, call, result), turn)
    return answered


def _read(history: History, call: Call, result: Message) -> Result:
    same = same_result(unwrap(result.text))
    earlier = history.call_with_id(call.session, same.call_id) if same and same.call_id else None
    if earlier and earlier.tool_error:
        return Result(Verdict.FAILED, earlier.detail)
    # APIs leave the flag out, or clients leave it false, whatever happened.
    return read_result(result.text, is_error=result.is_error or None, tool=call.name)


def _take_text_results(
    history: History, turn: Turn, conversation: Conversation, prior: Turn | None, waiting: list[Call]
) -> list[Call]:
    """As `_take_results`, for an agent that sends results as the user's words."""
    if prior and prior.digests.startswith(conversation.digests):
        return []
    closed: list[Call] = []
    for made, text, is_error in text_results(conversation.messages):
        if not (call := _claim_by_text(waiting, made)):
            call = _new_call(turn, None, made, closed[-1] if closed else _call_before(history, turn))
        _close(call, read_result(text, is_error=is_error, tool=call.name), turn)
        closed.append(call)
    return closed


def results_in(conversation: Conversation, calls: list[Call]) -> list[str | None]:
    """The result of each of the calls that this request settled, paired as `settle` pairs them."""
    waiting, found = list(calls), dict[int | None, str]()
    for asked_at in dict.fromkeys([*conversation.answers[-1:], conversation.last_asked]):
        for position, (asked, index) in enumerate(() if asked_at is None else conversation.results_of(asked_at)):
            result = conversation.messages[index]
            if not is_placeholder(result.text) and (call := _claim(waiting, result.call_id, asked, position)):
                found[call.seq] = result.text + " [attachment]" * len(result.attachments)
    for made, text, _ in text_results(conversation.messages):
        if call := _claim_by_text(waiting, made):
            found[call.seq] = text
    return [found.get(call.seq) for call in calls]


def _claim_by_text(waiting: list[Call], made: ToolCall) -> Call | None:
    same_id = (call for call in waiting if made.id and call.id == made.id)
    same_name = (call for call in waiting if call.name == made.name)
    if call := next(chain(same_id, same_name, waiting), None):
        waiting.remove(call)
    return call


def _ends_with_results(messages: list[Message]) -> bool:
    """Notes that the agent adds after the results do not make them old."""
    for message in reversed(messages):
        if not (message.is_system or (message.role == "user" and is_automatic(message.text))):
            return message.role == "tool"
    return False


def _claim(waiting: list[Call], call_id: str | None, asked: ToolCall, position: int) -> Call | None:
    """By id. Where the backend or the agent has no usable one, by the call itself, then by its place."""
    for call in waiting:
        if call_id and call.id == call_id:
            waiting.remove(call)
            return call
    nameless = [call for call in waiting if call_id is None or call.id is None or "bad_call_id" in call.kinds]
    if not nameless:
        return None
    digest = call_digest(asked)
    candidates = (
        *(call for call in nameless if call.digest == digest),
        *(call for call in nameless if call.position == position and call.name == asked.name),
        *(call for call in nameless if call_id is None),
    )
    if match := next(iter(candidates), None):
        waiting.remove(match)
    return match


def _call_before(history: History, turn: Turn) -> Call | None:
    """A streak of calls does not run on from one conversation into the next."""
    call = history.last_call(turn.session)
    if call is None or call.turn in (turn.seq, turn.parent):
        return call
    maker = history.turn(call.turn)
    if maker and maker.conversation == turn.conversation:
        return call
    # Subagents that run side by side take turns.
    return next(reversed(history.calls_of(turn.parent)), None) if turn.parent else None


def _new_call(turn: Turn, position: int | None, made: ToolCall, previous: Call | None) -> Call:
    digest = call_digest(made)
    streak = previous.streak + 1 if previous and previous.digest == digest else 1
    preview = shorten(made.arguments, PREVIEW_CHARS)
    return Call(turn.session, turn.seq, position, made.id, shorten(made.name), preview, digest, streak)


def _close(call: Call, result: Result, turn: Turn) -> None:
    verdict, detail = result
    is_invalid = bool(INVALID_CALL.intersection(call.kinds))
    call.settled_by, call.has_result = turn.seq, True
    if verdict is Verdict.FAILED:
        call.status, call.detail = CallStatus.FAILED, detail
        call.kinds = [*call.kinds, "tool_error"]
    elif verdict is Verdict.OK:
        call.status, call.detail = (CallStatus.REPAIRED, call.detail) if is_invalid else (CallStatus.OK, "")
    elif verdict is Verdict.UNKNOWN:
        call.status, call.detail, call.kinds = CallStatus.UNKNOWN, detail, [*call.kinds, UNREAD]
    elif is_invalid:
        # Nothing shows that it ran, so it stays failed.
        return
    elif verdict is Verdict.NOT_RUN:
        call.detail = detail
    else:
        call.status = CallStatus.OK if verdict is Verdict.PLAIN else CallStatus.UNKNOWN
        call.detail, call.kinds = detail, [*call.kinds, UNREAD]
        if verdict is Verdict.NO_STATUS:
            call.kinds.append(NO_STATUS)
