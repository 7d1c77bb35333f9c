"""One turn as a conversation: what it was asked, what it said, and each call with its own result."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from captures import jsonio
from captures.agents import is_automatic, text_results
from captures.masking import Masker
from captures.output import sections as ui
from captures.output import text
from captures.sessions.limits import Error
from captures.sessions.records import Call, Turn
from captures.store import Store
from captures.wire.reply import Reply
from captures.wire.request import Message, Request, ToolCall
from tachograph.monitor.followed import Followed
from tachograph.views.conversation import CallResult, message_text, results_of

_WIDTH = 200_000
_MOST_MESSAGES, _MOST_CALLS, _MOST_FIELDS = 100, 200, 40
_FOLD_FROM_CHARS = 400


class Text(NamedTuple):
    # Empty unless it is a field of a JSON object.
    name: str
    shown: str
    left_out: int


@dataclass(slots=True)
class Speech:
    id: str
    speaker: str
    text: Text
    is_folded: bool = False


@dataclass(slots=True)
class ShownCall:
    name: str
    arguments: list[Text]
    status: ui.Span
    detail: str = ""
    error_number: int | None = None
    took: str = ""
    # Why it has no result, or which turn brought it.
    note: str = ""
    result: list[Text] = field(default_factory=list)


@dataclass(slots=True)
class Dialogue:
    notes: list[str]
    # Calls that no recorded reply holds, whose results this request brought.
    earlier_calls: list[ShownCall]
    speeches: list[Speech]
    calls: list[ShownCall]


def dialogue_of(store: Store, followed: Followed, turn: Turn, calls: list[Call], errors: dict[Error, int]) -> Dialogue:
    request = followed.request_of(store, turn) or Request()
    reply, masker = followed.reply_of(store, turn.seq, request), followed.masker
    results = results_of(store, turn, calls[:_MOST_CALLS], partial(followed.request_of, store))
    by_position = {call.position: call for call in calls}
    is_cut = turn.outcome != "ok"

    def shown(made: ToolCall, call: Call | None) -> ShownCall:
        arguments = _fields(masker, made.arguments, is_cut=is_cut)
        if call is None:
            return ShownCall(masker.text(made.name), arguments, ui.Span("not finished", "neutral"))
        one = ShownCall(masker.text(call.name), arguments, ui.status(call.status), masker.text(call.detail))
        one.error_number = errors.get(Error.of(call))
        if result := results.get(call.seq):
            _add_result(one, result, followed)
        else:
            one.note = "The agent went on without a result." if call.settled_by else "No result has come yet."
        return one

    asked = _new_messages(turn, request, has_joined_results=bool(store.derived.statuses_settled_by(turn)))
    notes = ["It sends the request of the turn before again."] if turn.is_retry else []
    if hidden := len(asked[:-_MOST_MESSAGES]) + len(reply.calls[_MOST_CALLS:]):
        notes.append(f"{hidden:,} more messages and calls are only in the raw request and response.")
    in_history = {one.id: one for message in request.messages[-_MOST_MESSAGES:] for one in message.calls if one.id}
    return Dialogue(
        notes,
        [
            shown(in_history.get(call.id or "") or ToolCall(call.id, call.name, call.arguments), call)
            for call in calls[:_MOST_CALLS]
            if call.position is None
        ],
        [*(_speech(masker, *numbered) for numbered in asked[-_MOST_MESSAGES:]), *_answer(masker, reply, is_cut)],
        [shown(made, by_position.get(position)) for position, made in enumerate(reply.calls[:_MOST_CALLS])],
    )


def _new_messages(turn: Turn, request: Request, *, has_joined_results: bool) -> list[tuple[int, Message]]:
    """Those after the reply before it, or all if it opens a conversation. Results stand with their calls instead."""
    messages = request.messages
    answers = (index for index in reversed(range(len(messages))) if messages[index].role == "assistant")
    after_reply = next(answers, -1) + 1
    numbered = list(enumerate(messages[after_reply:], after_reply))
    if has_joined_results:
        results = {index for index, message in numbered if message.role == "tool"}
        # Some agents send results as the user's words.
        results = results or ({len(messages) - 1} if text_results(messages) else set())
        numbered = [(index, message) for index, message in numbered if index not in results]
    return numbered if turn.parent else [*enumerate(messages[:after_reply]), *numbered]


def _speech(masker: Masker, index: int, message: Message) -> Speech:
    said = _text(masker, message_text(message).strip())
    speaker = "agent" if message.role == "user" and is_automatic(message.text) else masker.text(message.role)
    return Speech(f"message-{index}", speaker, said, speaker != "user" and len(said.shown) > _FOLD_FROM_CHARS)


def _answer(masker: Masker, reply: Reply, is_cut: bool) -> list[Speech]:
    parts = {"reasoning": reply.reasoning.strip(), "assistant": reply.content.strip()}
    return [Speech(name, name, _text(masker, words, is_cut=is_cut)) for name, words in parts.items() if words]


def _add_result(call: ShownCall, result: CallResult, followed: Followed) -> None:
    call.took = result.took
    turn = f"turn {followed.numbers.get(result.brought_by, text.UNKNOWN)}"
    if result.text is None:
        call.note = f"Its result is in the raw request of {turn}."
    else:
        call.result = _fields(followed.masker, result.text)
        call.note = f"Result, sent in {turn}" if result.text.strip() else f"An empty result, sent in {turn}"


def _text(masker: Masker, words: str, name: str = "", *, is_cut: bool = False) -> Text:
    # The ellipsis says that it may break off inside a credential.
    kept = masker.text(words[: 2 * _WIDTH] + ("…" if is_cut else ""))
    kept = kept.removesuffix("…") if is_cut else kept
    return Text(name, kept[:_WIDTH], len(kept[_WIDTH:]) + len(words[2 * _WIDTH :]))


def _fields(masker: Masker, words: str, *, is_cut: bool = False) -> list[Text]:
    """A JSON object by its fields, so that a file or a program's output reads with its own line breaks."""
    whole = _text(masker, words, is_cut=is_cut)
    try:
        jsonio.check_structure(whole.shown)
        value = jsonio.loads_exact(whole.shown, strict=True)
        if not (isinstance(value, dict) and 0 < len(value) <= _MOST_FIELDS):
            return [whole] if words.strip() else []
        return [Text(name or '""', _written(item), 0) for name, item in masker.json(value).items()]
    except (ValueError, RecursionError):
        return [whole] if words.strip() else []


def _written(value: object) -> str:
    """A string that could be taken for another type, or that has space at an end, keeps its quotes."""
    if isinstance(value, str) and value and value == value.strip(" "):
        try:
            jsonio.loads_bounded(value)
        except ValueError:
            return value
    return jsonio.dumps(value).decode()
