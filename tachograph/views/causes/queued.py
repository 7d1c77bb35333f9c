"""A turn waited while its backend served another request."""

from collections.abc import Iterator

from captures.agents.base import Role
from captures.output.text import plural, seconds
from tachograph.records import Cause
from tachograph.views.causes.scope import Scope
from tachograph.views.causes.wording import MOST_EXAMPLES, about, numbers_of, turns_named
from tachograph.views.facts import Queue, TurnFacts

# A shorter wait cannot be told from the server's own delays.
_LEAST_S = 0.25


def find(scope: Scope) -> Iterator[Cause]:
    waits = [(turn, queue) for turn in scope.turns if (queue := turn.circumstances.queue) and queue.seconds >= _LEAST_S]
    if not scope.matters(sum(queue.seconds for _, queue in waits)):
        return
    lost_s = sum(
        scope.take(turn, "not_streamed_s" if turn.spans.not_streamed_s else "waiting_s", queue.seconds)
        for turn, queue in waits
    )
    numbers, is_inferred = numbers_of(turn for turn, _ in waits), any(queue.is_inferred for _, queue in waits)
    worst = sorted(waits, key=lambda pair: -pair[1].seconds)[:MOST_EXAMPLES]
    turn, queue = worst[0]
    server, others = scope.server(turn), {(one.session, one.turn) for _, one in waits}
    behind = _other(scope, queue) + (f" and {plural(len(others) - 1, 'other request')}" if len(others) > 1 else "")
    if queue.slots:
        reason = f"{server.title} runs {plural(queue.slots, 'request')} at a time."
    elif queue.is_inferred:
        reason = "The server does not say how many requests it runs at once, so this is judged by the times."
    else:
        reason = "The server's own timings show that it was not reading the prompt then."
    is_side_call = queue.session == scope.facts.session.id and queue.role not in (Role.MAIN, Role.SUBAGENT)
    otherwise = scope.agent.remedies.side_calls if is_side_call else "Or send the other requests to another backend."
    yield Cause(
        kind="queued",
        turns=numbers,
        seconds=lost_s,
        is_estimate=is_inferred,
        message=f"{turns_named(numbers).capitalize()} waited {about(lost_s, is_inferred)} behind {behind}.",
        evidence=[*(_evidence(scope, *pair) for pair in worst), reason],
        fix=f"{server.remedies.concurrency} {otherwise}",
    )


def _other(scope: Scope, queue: Queue) -> str:
    name = f"turn {queue.turn}" if queue.turn else "a request"
    if queue.session != scope.facts.session.id:
        return f"{name} of session {queue.session}"
    return name if queue.role == Role.MAIN else f"this session's {queue.role} request ({name})"


def _evidence(scope: Scope, turn: TurnFacts, queue: Queue) -> str:
    other = _other(scope, queue) + (f", for {queue.model}," if queue.model and queue.model != turn.model else "")
    ahead = f" {queue.ahead} requests were ahead of it." if queue.ahead > 1 else ""
    if turn.ttft_s is None and turn.outcome != "ok":
        return f"Turn {turn.turn} got no token in {seconds(turn.duration_s)}, while {other} ran.{ahead}"
    first = (
        f"its first token after {seconds(turn.ttft_s)}" if turn.ttft_s else f"its reply in {seconds(turn.duration_s)}"
    )
    return f"Turn {turn.turn} got {first}; {other} held the backend for {seconds(queue.seconds)} of that.{ahead}"
