"""A model that makes the same call again and again with the same result, or keeps giving the same reply."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from captures.agents import same_result, unwrap
from captures.checks.finding import Finding, found
from captures.sessions.conversation import Conversation, call_digest, message_digest, split_digests
from captures.sessions.records import Call, History, Turn
from captures.wire.request import Message

REPEATS = 3
_MOST_RETRIES = 20
_AS_BEFORE = "\0the result of an earlier turn"


class _Step(NamedTuple):
    call: bytes
    tool: str
    # None for one that is only known to differ from the latest results.
    result: str | None


def repeated_calls(
    history: History, conversation: Conversation, parent: Turn | None, answered: list[tuple[Call, Message]]
) -> Iterator[Finding]:
    """A call counts as running when each of the last three turns made it, or it was made three times in a row.

    `answered` are the calls whose results the request brings.
    """
    if parent and conversation.held_as and len(conversation.answers) == 1:
        turns = _on_the_server(history, parent, answered)
    else:
        turns = _in_request(conversation)
    flat = [step for steps in turns for step in steps]
    repeated = set(turns[0]).intersection(*turns[1:]) if len(turns) == REPEATS and turns[0] == turns[-1] else set()
    for end in range(max(REPEATS, len(flat) - len(turns[-1]) + 1), len(flat) + 1):
        if len(set(flat[end - REPEATS : end])) == 1:
            repeated.add(flat[end - 1])
    for name in sorted({step.tool for step in repeated if step.tool}):
        message = f"{name} was called {REPEATS} times running, with the same arguments and the same result"
        yield found("repeated_call", message, tool=name)


def repeated_reply(turn_at: Callable[[int], Turn | None], turn: Turn) -> Iterator[Finding]:
    """`turn` has just ended."""
    turns, answer = [turn], turn.report.answer_digest
    while answer and len(turns) < REPEATS and (earlier := _turn_before(turn_at, turns[-1])):
        if earlier.report.answer_digest != answer:
            return
        turns.append(earlier)
    if len(turns) == REPEATS:
        yield found("repeated_reply", f"the reply has had the same text in {REPEATS} turns running")


def _turn_before(turn_at: Callable[[int], Turn | None], turn: Turn) -> Turn | None:
    """A retry takes the place of its first attempt."""
    for _ in range(_MOST_RETRIES):
        parent = turn_at(turn.parent) if turn.parent else None
        if parent is None or not turn.is_retry:
            return parent
        turn = parent
    return None


def _in_request(conversation: Conversation) -> list[list[_Step]]:
    """The last turns, oldest first. A note that a result is the same as before stands for that result."""
    turns: list[list[_Step]] = []
    latest: dict[bytes, str] = {}
    for asked_at in conversation.answers[-REPEATS:]:
        turns.append([])
        for call, index in conversation.results_of(asked_at):
            key, result = call_digest(call), unwrap(conversation.messages[index].text)
            latest[key] = latest.get(key, _AS_BEFORE) if same_result(result) else result
            turns[-1].append(_Step(key, call.name, latest[key]))
    return turns


def _on_the_server(history: History, parent: Turn, answered: list[tuple[Call, Message]]) -> list[list[_Step]]:
    """The last turns of a chain, oldest first. Earlier results are kept only as digests, which is enough to compare."""
    in_order = sorted(answered, key=lambda pair: pair[0].position or 0)
    turns = [[_Step(call.digest, call.name, result.text) for call, result in in_order]]
    bringer: Turn | None = parent
    while bringer and bringer.parent and len(turns) < REPEATS:
        # A retry's parent is its own first attempt.
        if not bringer.is_retry:
            calls, brought = history.calls_of(bringer.parent), split_digests(bringer.digests)
            turns.insert(0, [_earlier_step(call, brought, answered) for call in calls if call.has_result])
            # Nearly always: the model has moved on, so the turn before need not be read.
            if turns[0] and set(turns[0]).isdisjoint(turns[-1]):
                break
        bringer = history.turn(bringer.parent)
    return turns


def _earlier_step(call: Call, brought: list[bytes], answered: list[tuple[Call, Message]]) -> _Step:
    alike = (result for latest, result in answered if latest.digest == call.digest)
    same = (result.text for result in alike if message_digest(replace(result, call_id=call.id)) in brought)
    return _Step(call.digest, call.name, next(same, None))
