"""Remarks on what no cause covers: the longest stretches of time that are left, and the agent's own limit."""

from collections.abc import Iterator

from captures.agents.base import Role
from captures.output.text import count, rate, seconds
from tachograph.views.causes.scope import REPLY, Scope
from tachograph.views.causes.wording import MOST_EXAMPLES
from tachograph.views.facts import TurnFacts

_LONG_S = 10
# Slower than this, a model seldom sits wholly in a GPU's memory.
_SLOW_TOK_S = 5


def notes_in(scope: Scope) -> list[str]:
    """To be called once the causes have taken their seconds."""
    left = [(scope.left(turn, part), turn, part) for turn in scope.turns for part in REPLY]
    longest = sorted((one for one in left if one[0] >= _LONG_S), key=lambda one: -one[0])[:MOST_EXAMPLES]
    notes = [
        f"Turn {turn.name} {_what(scope, turn, part)}"
        + (f" The causes leave {seconds(left_s)} of that." if getattr(turn.spans, part) - left_s > 1 else "")
        for left_s, turn, part in longest
    ]
    if any(part in ("reasoning_s", "output_s") and _is_slow(turn) for _, turn, part in longest):
        notes.append("Decoding this slow often means that part of the model is outside the GPU's memory.")
    if any(turn.role == Role.COMPRESSION for _, turn, _ in longest):
        notes.append(scope.agent.remedies.compression)
    return [*_own_limit(scope), *notes]


def _own_limit(scope: Scope) -> Iterator[str]:
    last = scope.last.turn if scope.last else 0
    if summary := next((turn for turn in scope.turns if turn.role == Role.SUMMARY and turn.turn > last), None):
        limit = f"The agent reached its own limit on steps, and asked for a summary in turn {summary.turn}."
        yield f"{limit} {scope.agent.remedies.max_turns}"


def _is_slow(turn: TurnFacts) -> bool:
    return turn.decode_tok_s is not None and turn.decode_tok_s < _SLOW_TOK_S and turn.gap_p50_s is not None


def _what(scope: Scope, turn: TurnFacts, part: str) -> str:
    took_s = getattr(turn.spans, part)
    took, tokens = seconds(took_s), count(turn.completion_tokens, turn.completion_tokens_estimate)
    if part == "untimed_s":
        return f"took {took}. It was imported with no times for its parts, so that cannot be split."
    if part == "not_streamed_s":
        return f"took {took} for {tokens} tokens. It was not streamed, so that cannot be split."
    if part in ("load_s", "waiting_s"):
        return f"waited {took} for the first token. {_prompt(scope, turn)}"
    if turn.arrival and (silence_s := (turn.duration_s or 0) - turn.arrival[-1][0]) > took_s / 2:
        return f"sent nothing for {seconds(silence_s)} after its last token."
    if (turn.gap_max_s or 0) > took_s / 2:
        return f"paused for {seconds(turn.gap_max_s)} in its output."
    speed = f"; the reply had {tokens} tokens at {rate(turn.decode_tok_s, turn.decode_is_estimate)} tok/s"
    return f"{'reasoned' if part == 'reasoning_s' else 'wrote'} for {took}{speed if turn.decode_tok_s else ''}."


def _prompt(scope: Scope, turn: TurnFacts) -> str:
    prompt, before = turn.whole_prompt, scope.by_number.get(turn.previous_turn or 0)
    if not prompt:
        return "The backend gave no token count to explain it."
    if turn.cached_tokens is not None:
        read = f"It read {count(prompt - turn.cached_tokens)} uncached tokens of {count(prompt)}."
    elif before and before.whole_prompt:
        read = f"The prompt went from {count(before.whole_prompt)} to {count(prompt)} tokens."
    else:
        read = f"The prompt had {count(prompt)} tokens."
    if turn.decode_tok_s is None and (tokens := turn.completion_tokens):
        read += f" Its {count(tokens)} tokens of output came at once, so writing them is in the wait."
    return read
