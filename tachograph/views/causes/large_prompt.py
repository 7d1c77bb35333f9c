"""The system prompt and the tools took long to read before a conversation could start."""

from collections.abc import Iterator

from captures.output.text import ESTIMATE, count, percent, plural, seconds
from captures.prompts.stored import LargePrompt
from tachograph.records import Cause
from tachograph.views.causes.scope import Scope
from tachograph.views.prompt import unused_fix

# Fewer tools are the fix only if they take this share off the fixed prompt.
_WORTH = 0.1
_SHORTEN = "Shorten the system prompt and the tools' descriptions."
_KEEP = "Keep the server running and the prompt's start the same, so that the next conversation finds it in the cache."


def find(scope: Scope) -> Iterator[Cause]:
    turns = {turn.turn: turn for turn in scope.turns}
    spans = [
        (large, turn, "not_streamed_s" if turn.spans.not_streamed_s else "waiting_s")
        for large in scope.facts.large_prompts
        if (turn := turns.get(large.turn))
    ]
    if not scope.matters(sum(min(large.seconds, scope.left(turn, span)) for large, turn, span in spans)):
        return
    taken = [(large, cost) for large, turn, span in spans if (cost := scope.take(turn, span, large.seconds))]
    lost_s, first = sum(cost for _, cost in taken), taken[0][0]
    fixed, unused = first.system_tokens + first.tool_tokens, first.unused_tools
    size = f"{count(None, fixed)} tokens"
    times = "" if len(taken) == 1 else f", once in each of {len(taken)} conversations"
    yield Cause(
        kind="large_prompt",
        turns=[large.turn for large, _ in taken],
        seconds=lost_s,
        is_estimate=True,
        message=f"The backend took {ESTIMATE}{seconds(lost_s)} to read a fixed prompt of {size}{times}.",
        evidence=list(_evidence(first)),
        fix=unused_fix(unused) if unused and unused.saved_tokens >= _WORTH * fixed else f"{_SHORTEN} {_KEEP}",
    )


def _evidence(large: LargePrompt) -> Iterator[str]:
    total = count(large.tokens if large.is_counted else None, large.tokens)
    schemas = f"the schemas of {plural(large.tools, 'tool')}"
    shares = {"the system prompt": large.system_tokens, schemas: large.tool_tokens}
    parts = (f"{name} took {ESTIMATE}{percent(tokens / large.tokens)}" for name, tokens in shares.items() if tokens)
    yield f"Of the {total} tokens of turn {large.turn}, {' and '.join(parts)}."
    if unused := large.unused_tools:
        yield f"The session never called {plural(len(unused.tools), 'tool')}, with {count(None, unused.tokens)} tokens."
    if not large.is_timed_by_server:
        yield "The server did not time its prefill, so the wait may also hold a load or a queue that it did not report."
