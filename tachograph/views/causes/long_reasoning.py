"""The model spent much of the run reasoning."""

from collections.abc import Iterator

from captures.output.text import count, percent, rate, seconds
from tachograph.records import Cause
from tachograph.views.causes.scope import Scope
from tachograph.views.causes.wording import MOST_EXAMPLES, about, numbers_of
from tachograph.views.facts import TurnFacts

# Reasoning is long from either of these pairs of seconds and tokens, or from the lesser time if it fills its turn.
_LONG_S, _SOME_TOKENS = 15, 200
_LEAST_S, _MANY_TOKENS = 2, 1000
_MOST_OF_THE_TURN = 0.8
# A model that is meant to think may take this share of a run's time.
_SHARE = 0.25


def find(scope: Scope) -> Iterator[Cause]:
    timed = ((turn, *_reasoning(turn)) for turn in scope.turns if not turn.has("loop"))
    long = [(turn, part, min(took, scope.left(turn, part))) for turn, part, took in timed if _is_long(turn, took)]
    if not scope.matters(sum(took for _, _, took in long), _SHARE):
        return
    lost_s = sum(scope.take(turn, part, took) for turn, part, took in long)
    is_estimate = any(part != "reasoning_s" for _, part, _ in long)
    worst = sorted(long, key=lambda one: -one[2])[:MOST_EXAMPLES]
    yield Cause(
        kind="long_reasoning",
        turns=numbers_of(turn for turn, _, _ in long),
        seconds=lost_s,
        is_estimate=is_estimate,
        message=f"The model reasoned for {about(lost_s, is_estimate)}, {percent(lost_s / scope.total_s)} of the time.",
        evidence=[_evidence(*one) for one in worst],
        fix=scope.server(worst[0][0]).remedies.thinking,
    )


def _reasoning(turn: TurnFacts) -> tuple[str, float]:
    """The part of its time that holds the reasoning, and how much of that it took."""
    spans, known = turn.spans, turn.circumstances
    if spans.reasoning_s or not known.reasoning_tokens:
        return "reasoning_s", spans.reasoning_s
    if spans.waiting_s:
        # The server kept the reasoning to itself, so it lies before the first token.
        return "waiting_s", min(spans.waiting_s, known.reasoning_tokens / turn.decode_tok_s if turn.decode_tok_s else 0)
    part = "not_streamed_s" if spans.not_streamed_s else "untimed_s"
    generating_s = max(0, getattr(spans, part) - (known.prefill_s or 0) - (known.load_s or 0))
    tokens = turn.completion_tokens or turn.completion_tokens_estimate or 0
    # With few tokens, the time may as well have gone on the prompt.
    is_clear = known.prefill_s is not None or known.reasoning_tokens >= max(_MANY_TOKENS, turn.whole_prompt / 10)
    return part, generating_s * known.reasoning_tokens / max(tokens, known.reasoning_tokens) if is_clear else 0


def _is_long(turn: TurnFacts, took_s: float) -> bool:
    tokens, fills_turn = turn.circumstances.reasoning_tokens or 0, took_s >= _MOST_OF_THE_TURN * (turn.duration_s or 0)
    return (took_s >= _LONG_S and tokens >= _SOME_TOKENS) or (
        took_s >= _LEAST_S and (tokens >= _MANY_TOKENS or fills_turn)
    )


def _evidence(turn: TurnFacts, part: str, took_s: float) -> str:
    known = turn.circumstances
    tokens = count(None if known.reasoning_is_estimate else known.reasoning_tokens, known.reasoning_tokens)
    speed = f" at {rate(turn.decode_tok_s, turn.decode_is_estimate)} tok/s" if turn.decode_tok_s else ""
    amount = f": {tokens} tokens{speed}" if known.reasoning_tokens else ""
    took = about(took_s, part != "reasoning_s")
    return f"Turn {turn.turn} reasoned for {took} of its {seconds(turn.duration_s)}{amount}."
