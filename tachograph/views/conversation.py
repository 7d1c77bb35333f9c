"""What each turn added to the conversation, and when its text arrived."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from captures.exchange import Exchange, Part
from captures.jsonio import shorten
from captures.masking import Masker
from captures.output.text import ESTIMATE, plural, seconds
from captures.session_secrets import bodies_of, learn_turn
from captures.sessions.conversation import Conversation
from captures.sessions.ledger import results_in
from captures.sessions.records import Call, Turn
from captures.store import Store
from captures.wire.reply import Reply
from captures.wire.request import Message, Request
from tachograph.views.facts import Said, TurnFacts
from tachograph.views.time_split import seconds_to_results

_ARRIVAL_POINTS = 30
_MOST_MESSAGES, _MOST_IN_FULL = 8, 10_000
# Beyond a cut, so that a credential across it is seen whole.
_LOOK_AHEAD = 1000


def add_words(
    store: Store,
    turns: list[tuple[Turn, TurnFacts]],
    width: int,
    masker: Masker | None,
    *,
    in_full: bool = False,
    is_informed: bool = False,
) -> set[str]:
    """Fills in what only the bodies hold, and returns the names of the tools that the requests offered."""
    offered: set[str] = set()
    facts_of, said = {turn.seq: facts for turn, facts in turns}, []
    for bodies in bodies_of(store, [turn for turn, _ in turns]):
        turn, exchange, request, reply, length, _ = bodies
        facts = facts_of[turn.seq]
        if masker and not is_informed:
            learn_turn(masker, store, bodies)
        offered.update(request.tools)
        facts.gaps, facts.calls = gaps_in(exchange), [shorten(call.name, 80) for call in reply.calls]
        messages, length = request.messages, min(length, len(request.messages))
        spoke = next((index for index in reversed(range(length)) if messages[index].role == "assistant"), -1)
        # By itself, a turn also has the reply that it answers, or all of a conversation that it opens.
        start, most = (max(spoke, 0) if turn.parent else 0, _MOST_IN_FULL) if in_full else (spoke + 1, _MOST_MESSAGES)
        facts.words = _words(list(enumerate(messages[start:length], start)), reply, width + _LOOK_AHEAD, most)
        said += facts.words
        # Nobody saw an imported reply arrive.
        facts.arrival = [] if exchange.imported_from else _arrival(reply)
    # Masked once every credential is known, and before it is cut.
    for words in said:
        shown = masker.text(words.text) if masker else words.text
        words.text, words.left_out = shown[:width], words.left_out + len(shown[width:])
    return offered


class CallResult(NamedTuple):
    # None if its request cannot be read.
    text: str | None
    # The turn that brought it.
    brought_by: int
    # As `seconds_to_results` has it, and how many calls share that time.
    seconds: float | None
    shared_by: int

    @property
    def took(self) -> str:
        if self.seconds is None:
            return ""
        others = f" with {plural(self.shared_by - 1, 'other call')}" if self.shared_by > 1 else ""
        return f"{ESTIMATE}{seconds(self.seconds)}{others}"


def results_of(
    store: Store, turn: Turn, calls: list[Call], request_of: Callable[[Turn], Request | None]
) -> dict[int | None, CallResult]:
    """The results of the calls that are shown at a turn, by each call's `seq`."""
    results: dict[int | None, CallResult] = {}
    for seq in {call.settled_by for call in calls if call.has_result}:
        if not (seq and (later := store.derived.turn(seq))):
            continue
        own = [call for call in calls if call.has_result and call.settled_by == seq]
        request, took = request_of(later), None if seq == turn.seq else seconds_to_results(turn, later)
        texts = results_in(Conversation.of(request), own) if request else [None] * len(own)
        results |= {call.seq: CallResult(text, seq, took, len(own)) for call, text in zip(own, texts, strict=True)}
    return results


def gaps_in(exchange: Exchange) -> list[str]:
    notes = [f"Lost to damage: its {part.replace('_', ' ')}" for part in exchange.missing]
    for part, size in ((Part.REQUEST, exchange.request_size), (Part.RESPONSE, exchange.response_size)):
        if size is not None and part not in exchange.missing:
            notes.append(f"Only the start of its {part.replace('_', ' ')} was kept, of {size:,} bytes")
    return notes


def _words(messages: list[tuple[int, Message]], reply: Reply, width: int, most: int) -> list[Said]:
    """The numbered messages, then the reply. Each is cut to `width` characters."""
    parts: list[tuple[int | None, str, str]] = [(index, one.role, message_text(one)) for index, one in messages[-most:]]
    parts += [(None, "reasoning", reply.reasoning), (None, "assistant", reply.content)]
    parts += [(None, "call", f"{call.name} {call.arguments}") for call in reply.calls[:most]]
    if hidden := max(0, len(messages) - most) + max(0, len(reply.calls) - most):
        parts.append((None, "note", f"{hidden} more messages and calls are not shown"))
    stripped = ((index, role, text.strip()) for index, role, text in parts)
    return [Said(role, text[:width], max(0, len(text) - width), index) for index, role, text in stripped if text]


def message_text(message: Message) -> str:
    calls = "".join(f"\n{call.name} {call.arguments}" for call in message.calls)
    return message.text + " [attachment]" * len(message.attachments) + calls


def _arrival(reply: Reply) -> list[list[float]]:
    """Seconds, and the characters that had come by then. Thinned, but both ends of the longest pause stay."""
    totals = dict(zip(reply.deltas.times_ns, accumulate(map(len, reply.deltas.texts)), strict=True))
    points = [[round(at_ns / 1e9, 3), total] for at_ns, total in totals.items()]
    if len(points) <= _ARRIVAL_POINTS:
        return points
    pause = max(range(1, len(points)), key=lambda index: points[index][0] - points[index - 1][0])
    kept = {*range(0, len(points), len(points) // _ARRIVAL_POINTS + 1), pause - 1, pause, len(points) - 1}
    return [points[index] for index in sorted(kept)]
