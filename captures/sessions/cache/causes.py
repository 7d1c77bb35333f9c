"""Why a cache was lost: the first cause that applies."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from captures.agents import is_summary
from captures.checks.finding import Fault
from captures.output.text import plural, seconds
from captures.sessions.cache.past import Past, cached_of, size_of, was_read
from captures.sessions.changes import Change, first_change, reasoning_of
from captures.sessions.records import Turn, seconds_after
from captures.wire.request import Message, Request, sum_over

# Ollama unloads a model after this long, and hosted caches expire.
_LONG_PAUSE_S = 300
_UNEXPLAINED = "nothing on the wire explains it"


class LossCause(StrEnum):
    MODEL_CHANGED = "model_changed"
    TOOLS_CHANGED = "tools_changed"
    HISTORY_CHANGED = "history_changed"
    REASONING_DROPPED = "reasoning_dropped"
    EVICTED = "evicted"
    BACKEND = "backend"


@dataclass(frozen=True, slots=True)
class Reason:
    cause: LossCause
    # It quotes nothing, so `--redact` can keep it.
    sentence: str
    details: dict[str, Any] = field(default_factory=dict)
    # Where the requests themselves differ, which no prefix cache survives.
    change: Change | None = None
    fault: Fault = "client"


def reason_for(past: Past, turn: Turn, request: Request, before: list[Turn], earlier: Request) -> Reason:
    """`earlier` is the request of the latest of `before` that the backend read."""
    last, *older = filter(was_read, before)
    if change := first_change(earlier, request):
        return _of_change(past, change, (last, earlier), (turn, request))
    if _drops_reasoning(last, request):
        sentence = "the reasoning of the last reply was not sent back"
        if not (older and _survived_that(older[0], last, earlier, turn)):
            return Reason(LossCause.REASONING_DROPPED, sentence)
        return _outside(past, turn, last, before) or Reason(
            LossCause.REASONING_DROPPED, f"{sentence}, though the cache survived that a turn earlier"
        )
    if not turn.is_automatic and _holds_reasoning_of_this_task(earlier) and 2 * (cached_of(turn) or 0) > _head(earlier):
        sentence = "a new message from the person came, at which chat templates drop the earlier reasoning"
        return Reason(LossCause.REASONING_DROPPED, sentence, fault="backend")
    return _outside(past, turn, last, before) or Reason(LossCause.BACKEND, _UNEXPLAINED, fault="backend")


def _of_change(past: Past, change: Change, old: tuple[Turn, Request], new: tuple[Turn, Request]) -> Reason:
    if change.part == "model":
        return Reason(LossCause.MODEL_CHANGED, "the model changed", change=change)
    details: dict[str, Any] = {"change": change.how}
    if change.part == "tools":
        sentence = "the tools were reordered" if change.how == "reordered" else f"a tool was {change.how}"
        return Reason(
            LossCause.TOOLS_CHANGED, sentence, details | ({"tool": change.name} if change.name else {}), change
        )
    details["message_index"] = change.index
    if change.part == "reasoning":
        sentence = f"the reasoning of message {change.index} was {change.how}"
        cause = LossCause.REASONING_DROPPED if change.how == "removed" else LossCause.HISTORY_CHANGED
        return Reason(cause, sentence, details, change)
    if _was_compressed(past, old, new):
        sentence = f"the agent compressed its history, as it meant to, from message {change.index} on"
        return Reason(LossCause.HISTORY_CHANGED, sentence, details | {"is_compression": True}, change)
    which = "the system prompt" if (change.index, change.name) == (0, "system") else f"message {change.index}"
    return Reason(LossCause.HISTORY_CHANGED, f"{which} was {change.how}", details, change)


def _was_compressed(past: Past, old: tuple[Turn, Request], new: tuple[Turn, Request]) -> bool:
    summaries = [sum_over(request.messages, _summary_hash) for _, request in (old, new)]
    return summaries[1] not in (0, summaries[0]) or past.was_compressed(old[0], new[0])


def _summary_hash(message: Message) -> int:
    return hash(message.text) | 1 if message.is_compaction or is_summary(message.text) else 0


def _drops_reasoning(answered: Turn, request: Request) -> bool:
    report = answered.report
    has_reasoned = report.has_reasoning or report.reasoning_tokens or report.first_visible_s != report.ttft_s
    answer = next((message for message in reversed(request.messages) if message.role == "assistant"), None)
    return bool(has_reasoned and answer and not request.server_state and not reasoning_of(answer))


def _survived_that(older: Turn, last: Turn, earlier: Request, turn: Turn) -> bool:
    """The turn before dropped reasoning too and kept its cache, so another explanation is the likelier."""
    if not _drops_reasoning(older, earlier):
        return False
    if cached := cached_of(last):
        return 2 * cached > size_of(older)
    return 2 * (last.report.ttft_s or float("inf")) < (turn.report.ttft_s or 0)


def _holds_reasoning_of_this_task(request: Request) -> bool:
    for message in reversed(request.messages):
        if message.role == "user" or reasoning_of(message):
            return message.role != "user"
    return False


def _head(request: Request) -> int:
    """About the tokens of the first message, which stay cached when only reasoning is dropped."""
    return len(request.messages[0].text) // 4


def _evicted(past: Past, turn: Turn, last: Turn, before: list[Turn]) -> Reason | None:
    if "started_at" in turn.report.unknown:
        return None
    attempts = {one.seq for one in before if one.role is turn.role}
    others = [one for one in past.neighbours(turn, last.started_at, turn.started_at) if one.seq not in attempts]
    if not others:
        return None
    other = max(others, key=lambda one: one.prompt_tokens or 0)
    where = "this session" if other.session == turn.session else "another session"
    rest = f", and {plural(len(others) - 1, 'other')}," if others[1:] else ""
    sentence = f"request {other.exchange} ({other.role}, of {where}){rest} reached the backend in between"
    details = {"evicted_by": other.exchange, "evicted_by_session": other.session, "evicted_by_role": other.role}
    return Reason(LossCause.EVICTED, sentence, details, fault="backend")


def _outside(past: Past, turn: Turn, last: Turn, before: list[Turn]) -> Reason | None:
    """What speaks for a cause that is not in the two requests."""
    if evicted := _evicted(past, turn, last, before):
        return evicted
    if past.backend(turn) != past.backend(last):
        sentence = "the turn before went to another backend"
        return Reason(LossCause.BACKEND, sentence, {"backend_changed": True}, fault="backend")
    if (idle_s := seconds_after(last, turn)) >= _LONG_PAUSE_S:
        sentence = f"{_UNEXPLAINED} but a pause of {seconds(idle_s)}"
        return Reason(LossCause.BACKEND, sentence, {"idle_s": idle_s}, fault="backend")
    return None
