"""A request reduced to digests that survive what agents do to their history.

Agents re-serialise arguments, drop reasoning and drop a tool message's name. None of that changes a digest.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256

from captures import jsonio
from captures.edits import GrowingHash
from captures.wire.reply import Reply
from captures.wire.request import Message, Request, ServerState, ToolCall, join_over
from captures.wire.thinking import split_thinking

DIGEST_BYTES = 6
# A bare prompt is looked up by this much of its start, which it shares with the prompts that extend it.
_PROMPT_KEY_CHARS = 16
# Placing a request looks no further back than this many of the assistant's messages.
LAST_ANSWERS = 4
# A message's kind, in one byte.
_ANSWER, _CALLS, _OTHER = b"a", b"c", b"."
_REMEMBERED = 20_000
_digests: dict[int, bytes] = {}
_KEYS = GrowingHash()


def digest(*parts: str) -> bytes:
    return sha256("\0".join(parts).encode(errors="surrogatepass")).digest()[:DIGEST_BYTES]


def call_digest(call: ToolCall) -> bytes:
    """The same for the same tool and arguments, whatever the id or the order of keys."""
    key = hash((call.name, call.arguments))
    return _digests.get(key) or _remember(key, _call_digest(call))


def _call_digest(call: ToolCall) -> bytes:
    try:
        arguments = jsonio.dumps(jsonio.loads_bounded(call.arguments or "{}"), sort=True).decode()
    except ValueError:
        arguments = call.arguments
    return digest(call.name, arguments)


def _remember(key: int, known: bytes) -> bytes:
    if len(_digests) > _REMEMBERED:
        _digests.clear()
    _digests[key] = known
    return known


def answer_key(calls: list[ToolCall], text: str) -> bytes:
    """How a reply is recognised in later history. Agents repair a call's name and arguments, but keep its id."""
    if calls:
        return digest("calls", *(call.id or call_digest(call).hex() for call in calls))
    return digest("text", split_thinking(text)[1].strip())


def said_key(reply: Reply) -> bytes:
    """The `answer_key` that the reply will have as history."""
    calls = reply.calls if reply.calls_have_ids else [ToolCall(None, call.name, call.arguments) for call in reply.calls]
    return answer_key(calls, reply.content)


def answer_digest(reply: Reply) -> str | None:
    """None for a reply with no text."""
    words = reply.content.split()
    return digest(*words).hex() if words else None


def state_key(state: ServerState) -> bytes:
    """Longer than an `answer_key`, so that the two can be told apart."""
    return b"@" + digest(state.field, state.reference)


def reply_key(reply: Reply) -> bytes:
    """What a later request finds this reply by: its id, if the server keeps it, and otherwise what it said."""
    return state_key(reply.kept_as) if reply.kept_as else said_key(reply)


def message_digest(message: Message) -> bytes:
    """A message that is parsed again is known by Python's hash, which is quicker than working it out."""
    if message.attachments:
        return _message_digest(message)
    key = hash((message.role, message.text, message.call_id, *[(call.name, call.arguments) for call in message.calls]))
    return _digests.get(key) or _remember(key, _message_digest(message))


def _message_digest(message: Message) -> bytes:
    parts = [message.role, message.text_without_thinking.strip(), message.call_id or ""]
    parts += [call_digest(call).hex() for call in message.calls]
    if message.attachments:
        parts.append(jsonio.dumps(message.attachments, sort=True).decode())
    return digest(*parts)


def split_digests(joined: bytes) -> list[bytes]:
    return [joined[start : start + DIGEST_BYTES] for start in range(0, len(joined), DIGEST_BYTES)]


def has_digest(joined: bytes, wanted: bytes) -> bool:
    place = joined.find(wanted)
    while place > 0 and place % DIGEST_BYTES:
        place = joined.find(wanted, place + 1)
    return place >= 0


def _kind(message: Message) -> bytes:
    return _OTHER if message.role != "assistant" else _CALLS if message.calls else _ANSWER


def _last_answers(kinds: bytes) -> list[int]:
    spoken, places = kinds.replace(_CALLS, _ANSWER), [len(kinds)]
    while len(places) <= LAST_ANSWERS and (place := spoken.rfind(_ANSWER, 0, places[0])) >= 0:
        places.insert(0, place)
    return places[:-1]


@dataclass(slots=True)
class Conversation:
    messages: list[Message]
    # One digest a message, joined.
    digests: bytes
    # How many system messages lead. They stay out of the keys, because they hold dates and memories that change.
    preamble: int
    # Where the assistant spoke the last few times, and where it last made calls.
    answers: list[int]
    last_asked: int | None
    model: str | None
    # Set when the server holds the earlier turns. One assistant message then stands for them all.
    held_as: ServerState | None = None
    is_bare_prompt: bool = False

    @classmethod
    def of(cls, request: Request) -> "Conversation":
        messages, state = request.messages, request.server_state
        kinds, digests = join_over(messages, _kind), join_over(messages, message_digest)
        preamble = next((index for index, message in enumerate(messages) if not message.is_system), len(messages))
        last_asked = kinds.rindex(_CALLS) if _CALLS in kinds else None
        held_as = state if state and state.holds_history else None
        is_bare = request.is_bare_prompt and bool(messages) and not state
        return cls(messages, digests, preamble, _last_answers(kinds), last_asked, request.model, held_as, is_bare)

    def key(self, length: int | None = None) -> bytes:
        """Identifies the first `length` messages, or all of them."""
        end = None if length is None else length * DIGEST_BYTES
        return _KEYS.of(self.digests[self.preamble * DIGEST_BYTES : end])[:8]

    def digest_at(self, index: int) -> bytes:
        return self.digests[index * DIGEST_BYTES : (index + 1) * DIGEST_BYTES]

    def results_of(self, asked_at: int) -> Iterator[tuple[ToolCall, int]]:
        """The place of each result that follows an assistant message, with the call as history has it."""
        asked = self.messages[asked_at].calls
        by_id = {call.id: call for call in asked}
        ids_are_usable = len(by_id) == len(asked) and None not in by_id
        unpaired = list(asked)
        for index in range(asked_at + 1, len(self.messages)):
            result = self.messages[index]
            if result.role == "assistant":
                return
            if result.role == "tool":
                named = (call for call in unpaired if call.name == result.tool_name) if result.tool_name else iter(())
                call = by_id.get(result.call_id) if ids_are_usable else next(named, None)
                call = call or next(iter(unpaired), None) or ToolCall(result.call_id, "", "")
                if call in unpaired:
                    unpaired.remove(call)
                yield call, index

    @property
    def request_key(self) -> bytes:
        """What later requests find this one by."""
        if self.held_as and self.held_as.names_conversation:
            return state_key(self.held_as)
        return digest("prompt", self.messages[-1].text[:_PROMPT_KEY_CHARS]) if self.is_bare_prompt else self.key()

    @property
    def first_user_text(self) -> str:
        return next((message.text for message in self.messages if message.role == "user"), "")
