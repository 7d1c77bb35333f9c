"""The texts of a turn, as a person would read them, and which of them are new in it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, Self

from captures import credentials
from captures.agents import text_results
from captures.apis.reader import read_reply, read_request
from captures.edits import common_end, common_start
from captures.exchange import Exchange, Part
from captures.jsonio import clean
from captures.search.words import terms_of
from captures.sessions.conversation import DIGEST_BYTES, split_digests
from captures.sessions.records import Turn
from captures.store import Store
from captures.store.database import decoding
from captures.store.index import Terms
from captures.wire.reply import Reply
from captures.wire.request import Message, Request, ToolCall
from captures.wire.thinking import split_thinking

if TYPE_CHECKING:
    # It brings every check with it, which a search has no use for.
    from captures.recording import Ended

# A string in JSON, which may be cut short or stand inside other text.
_JSON_STRING = re.compile(r'(?:\A|":|[,\[{])\s*+"(?:[^"\\\n]++|\\.)*+')
_ESCAPE = re.compile(r'\\(?:u([0-9a-fA-F]{4})|(["\\/bfnrt]))')
_ESCAPED = dict(zip('"\\/bfnrt', '"\\/\b\f\n\r\t', strict=True))
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,30}[mK]")
# JSON in a string of JSON is common, as when a tool returns what a program printed.
_MOST_NESTED = 3
# How far the call of a result, the start of a word and a reply in a bare prompt are looked for.
_LOOK_BACK = 200
# Among a text's terms, it says that the text may hold a credential. No word has this checksum.
GIVES_AWAY = 2**32 - 1
# A longer text is taken to hold one, since looking would hold up the recorder.
_SEARCHED_CHARS = 100_000


class Place(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    REASONING = "reasoning"
    ARGUMENTS = "arguments"
    RESULT = "result"
    ERROR = "error"


class Text(NamedTuple):
    place: Place
    written: str
    tool: str = ""

    @property
    def readable(self) -> str:
        """Without JSON's escapes and a terminal's colours, and after the name of its tool."""
        text = clean(_unescaped(self.written, _MOST_NESTED))
        text = _COLOUR.sub("", text) if "\x1b" in text else text
        return f"{self.tool} {text}" if self.tool else text

    def terms(self) -> Terms:
        gives_away = len(self.written) > _SEARCHED_CHARS or credentials.find(self.written)
        return Terms.of(terms_of(self.readable) + ([GIVES_AWAY] if gives_away else []))


def _unescaped(text: str, depth: int) -> str:
    def plain(string: re.Match[str]) -> str:
        if "\\" not in string[0]:
            return string[0]
        lead = string[0].index('"', 1 if string[0].startswith('":') else 0) + 1
        inner = _ESCAPE.sub(lambda one: chr(int(one[1], 16)) if one[1] else _ESCAPED[one[2]], string[0][lead:])
        return string[0][:lead] + _unescaped(inner, depth - 1)

    return _JSON_STRING.sub(plain, text) if depth and "\\" in text else text


class _Sent:
    """A turn's request, read when it is first wanted."""

    def __init__(self, store: Store, turn: Turn) -> None:
        self._store, self.turn = store, turn

    @cached_property
    def exchange(self) -> Exchange:
        return self._store.raw.load_what_is_left(self.turn.seq, response=False)

    @cached_property
    def request(self) -> Request:
        try:
            return read_request(self.exchange) if self.turn.digests else Request()
        except (ValueError, RecursionError):
            return Request()


@dataclass
class TurnTexts:
    """Its messages go by their numbers, and its reply by the number after the last."""

    store: Store
    turn: Turn
    # Its own request, or a later one that starts with the same messages.
    sent: _Sent

    @classmethod
    def just_ended(cls, store: Store, ended: "Ended", before: Turn | None) -> Self:
        """Reads no body again. `before` is the turn's `previous`, if that is at hand too."""
        source = cls(store, ended.turn, _Sent(store, ended.turn))
        source.sent.request, source._received = ended.request, (ended.exchange, ended.reply)
        if before:
            source._before = before
        return source

    def new_messages(self) -> Iterator[tuple[int, bool]]:
        """Those that the turn before did not send, and the reply. With each, whether it may only repeat older text."""
        turn, before = self.turn, self._before.digests if self._before else b""
        same = common_start(before, turn.digests) // DIGEST_BYTES
        messages = self.sent.request.messages if same < turn.length else []
        places = range(same, min(len(messages), turn.length))
        spoke = next((place for place in reversed(places) if messages[place].role == "assistant"), same - 1)
        # After an early change, as by a clock, the history between these two stands as it did.
        end = max(same, min(len(before) // DIGEST_BYTES, spoke + 1))
        history = slice(same * DIGEST_BYTES, end * DIGEST_BYTES)
        start = end - common_end(before[history], turn.digests[history]) // DIGEST_BYTES
        known = set(split_digests(before[history.start : start * DIGEST_BYTES] + before[history.stop :]))
        for place in chain(range(same, start), range(end, places.stop)):
            is_history = place <= spoke or messages[place].is_system
            is_known = turn.digests[place * DIGEST_BYTES : (place + 1) * DIGEST_BYTES] in known
            if not (is_known and (is_history or turn.is_retry)):
                yield place, is_history
        yield turn.length, False

    def texts(self, number: int) -> list[Text]:
        found = self._of_reply() if number == self.turn.length else self._of_message(number)
        return [text for text in found if text.tool or (text.written and not text.written.isspace())]

    def shown_at(self, number: int) -> int:
        """The turn whose call it answers, or else its own."""
        turn = self.turn
        if not turn.parent or number == turn.length:
            return turn.seq
        messages = self.sent.request.messages[: turn.length]
        is_result = messages[number].role == "tool" or (number == turn.length - 1 and text_results(messages))
        calls = self.store.derived.calls_shown_at(turn.parent) if is_result else []
        return turn.parent if any(call.settled_by == turn.seq for call in calls) else turn.seq

    @cached_property
    def _before(self) -> Turn | None:
        with decoding("the figures of a turn"):
            return self.store.derived.turn(self.turn.previous) if self.turn.previous else None

    @cached_property
    def _received(self) -> tuple[Exchange, Reply]:
        exchange = self.store.raw.load_what_is_left(self.turn.seq, request=False)
        is_lost = self.turn.report.analysis_failed or Part.RESPONSE in exchange.missing
        return exchange, Reply() if is_lost else read_reply(exchange, Request())

    def _of_reply(self) -> list[Text]:
        turn, (exchange, reply) = self.turn, self._received
        errors = [turn.report.error and (reply.error or exchange.error), turn.stop.reason if turn.stop else None]
        error = Text(Place.ERROR, "\n".join(dict.fromkeys(filter(None, errors))))
        return [*_answer(reply.reasoning, reply.content, reply.calls), error]

    def _of_message(self, number: int) -> list[Text]:
        request = self.sent.request
        if number >= len(request.messages) or request.stands_for_history(message := request.messages[number]):
            return []
        if message.role == "assistant":
            thinking, content = split_thinking(message.text)
            return _answer(message.reasoning or thinking, content, message.calls)
        if message.role == "tool":
            return [Text(Place.RESULT, message.text, _tool_of(message, request.messages, number))]
        if message.is_system:
            return [Text(Place.SYSTEM, message.text)]
        return [Text(Place.USER, self._added_to(message.text) if request.is_bare_prompt else message.text)]

    def _added_to(self, prompt: str) -> str:
        """What a bare prompt has after the prompt and the reply before it, from the start of a word."""
        if not (self.turn.parent and (before := self._before) and (end := before.report.prompt_chars)):
            return prompt
        answers = (text.written for text in TurnTexts(self.store, before, self.sent)._of_reply())
        for answer in filter(None, map(str.strip, answers)):
            if (start := prompt.find(answer, end, end + len(answer) + _LOOK_BACK)) >= 0:
                prompt = prompt[:start] + prompt[start + len(answer) :]
        if prompt[end : end + 1].isalnum():
            end = max(0, end - _LOOK_BACK, *(prompt.rfind(blank, 0, end) for blank in " \n"))
        return prompt[end:]


def _answer(reasoning: str, content: str, calls: list[ToolCall]) -> list[Text]:
    asked = (Text(Place.ARGUMENTS, call.arguments or "{}", call.name) for call in calls)
    return [Text(Place.REASONING, reasoning), Text(Place.ASSISTANT, content), *asked]


def _tool_of(result: Message, messages: list[Message], number: int) -> str:
    earlier = reversed(messages[max(0, number - _LOOK_BACK) : number])
    calls = next((message.calls for message in earlier if message.role == "assistant"), [])
    names = {call.name for call in calls if call.id in (result.call_id, None)}
    return result.tool_name or (names.pop() if len(names) == 1 else "")


def texts_of(store: Store, seqs: Sequence[int]) -> Iterator[TurnTexts]:
    """Of turns of one session, oldest first, which is the quick way through their replies. Few requests are read."""
    with decoding("the figures of a turn"):
        turns = list(filter(None, map(store.derived.turn, sorted(seqs))))
    sent: _Sent | None = None
    for turn in turns:
        if not (sent and _holds(sent.turn, turn)):
            sent = _Sent(store, next((later for later in reversed(turns) if _holds(later, turn)), turn))
            if sent.turn is not turn and not sent.request.messages:
                sent = _Sent(store, turn)
        yield TurnTexts(store, turn, sent)


def _holds(later: Turn, turn: Turn) -> bool:
    return bool(turn.digests) and later.digests.startswith(turn.digests)
