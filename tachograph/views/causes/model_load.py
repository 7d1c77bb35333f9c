"""The server had to load the model before it could answer. Few servers say so, and then the times must show it."""

from collections.abc import Container, Iterator
from math import inf
from typing import NamedTuple

from captures.output.text import count, seconds
from tachograph.records import Cause
from tachograph.views.causes.scope import Scope
from tachograph.views.causes.wording import MOST_EXAMPLES, about, numbers_of
from tachograph.views.facts import TurnFacts

# Ollama, which is the quickest to unload an idle model, does it after this long.
_IDLE_S = 300
# Ollama reports some tenths of a second for a model that is loaded already.
_LEAST_S = 0.75
# Without the server's word, the wait must be this many times what its prompt can explain, and this much longer.
_FACTOR, _LEAST_INFERRED_S = 3, 2
# A pace says little of a prompt that is this many times longer, unless that was read slower than this.
_FURTHEST, _SLOW_TOK_S = 10, 50
# Reading slows with depth, but by less than `_FACTOR` in a prompt this many times as long.
_DEEPEST = 4
_SWAPPED = "after a request for"


class Load(NamedTuple):
    turn: TurnFacts
    # The part of its time that holds the load.
    part: str
    # None if it cannot be told from reading the prompt.
    seconds: float | None
    is_estimate: bool
    evidence: str


class Pace(NamedTuple):
    """The seconds that a token takes a model that is loaded, at most."""

    # How many tokens the turn read that `read_s` comes from.
    tokens: int = 0
    read_s: float = inf
    written_s: float = inf


def find(scope: Scope) -> Iterator[Cause]:
    reasons = _why_cold(scope)
    paces = _paces(scope, reasons)
    openings = {one.conversation: one for one in reversed(scope.facts.turns) if one.prefill_tok_s and not one.suspect}
    found = (
        _said(turn) or _inferred(scope, turn, reasons.get(turn.turn), paces, openings.get(turn.conversation))
        for turn in scope.turns
    )
    loads = [load for load in found if load]
    if not scope.matters(sum(load.seconds or scope.left(load.turn, load.part) for load in loads)):
        return
    lost_s = sum(scope.take(load.turn, load.part, load.seconds or 0) for load in loads) or None
    is_estimate, server = any(load.is_estimate for load in loads), scope.server(loads[0].turn)
    is_sure = all(not load.is_estimate or load.turn.load_s or load.turn.circumstances.was_unloaded for load in loads)
    models = list(dict.fromkeys(load.turn.model or "the model" for load in loads))
    how = f"{f' {len(loads)} times' if len(loads) > 1 else ''}"
    how += f", which took {about(lost_s, is_estimate)}" if lost_s else ""
    swaps = any(reasons.get(load.turn.turn, "").startswith(_SWAPPED) for load in loads)
    worst = sorted(loads, key=lambda load: -(load.seconds or 0))[:MOST_EXAMPLES]
    yield Cause(
        kind="model_load",
        turns=numbers_of(load.turn for load in loads),
        seconds=lost_s,
        is_estimate=is_estimate,
        message=f"The server {'' if is_sure else 'probably '}had to load {' and '.join(models[:3])}{how}.",
        evidence=[
            f"Turn {one.turn.turn}{f', {why}' if (why := reasons.get(one.turn.turn)) else ''}: {one.evidence}."
            for one in worst
        ],
        fix=("Use one model for the whole run, or make room for all of them. " if swaps else "")
        + server.remedies.loading,
    )


def _said(turn: TurnFacts) -> Load | None:
    if turn.spans.load_s:
        is_bound = "load_s" in turn.estimated
        words = f"the server said that it was loading for {'at least ' if is_bound else ''}{seconds(turn.load_s)}"
        return Load(turn, "load_s", turn.spans.load_s, is_bound, words)
    part = next((name for name in ("waiting_s", "not_streamed_s", "untimed_s") if getattr(turn.spans, name)), None)
    # Ollama's figure includes the time in its queue.
    queue = turn.circumstances.queue
    load_s = (turn.circumstances.load_s or 0) - (queue.seconds if queue else 0)
    if part and load_s >= _LEAST_S:
        return Load(turn, part, load_s, False, f"the server's own timings give {seconds(load_s)} for the load")
    return None


def _inferred(
    scope: Scope, turn: TurnFacts, reason: str | None, paces: dict[str | None, Pace], opening: TurnFacts | None
) -> Load | None:
    """`opening` is the first turn of its conversation whose speed of reading is known."""
    known, wait_s = turn.circumstances, scope.left(turn, "waiting_s")
    if not reason or turn.ttft_s is None or turn.cached_tokens or known.load_s is not None:
        return None
    if wait_s < _LEAST_INFERRED_S or not scope.server(turn).loads_on_demand:
        return None
    pace = paces.get(turn.model, Pace())
    prompt, source, is_own_pace = turn.whole_prompt, "at the pace of another turn", True
    read_s = pace.read_s * prompt if prompt else inf
    if known.prefill_s:
        read_s, source = known.prefill_s, "by the server's own timings"
    elif prompt > max(_FURTHEST * pace.tokens, _SLOW_TOK_S * wait_s) and not known.was_unloaded:
        if not (opening and opening.prefill_tok_s and opening.turn < turn.turn):
            return None
        if prompt > _DEEPEST * opening.whole_prompt:
            return None
        read_s, source = prompt / opening.prefill_tok_s, f"at the pace of turn {opening.turn}"
        is_own_pace = opening.model == turn.model
    elif not pace.tokens and prompt and reason.startswith(_SWAPPED):
        read_s, source = prompt / _SLOW_TOK_S, f"even at {_SLOW_TOK_S} tok/s"
    if (
        turn.decode_tok_s is None
        or turn.decode_is_estimate
        or (not known.reasoning_is_estimate and known.reasoning_tokens)
    ):
        # Its output may have been held back until the first token.
        read_s += pace.written_s * (turn.completion_tokens or turn.completion_tokens_estimate or 1)
    waited = f"the first token took {seconds(turn.ttft_s)}"
    if known.was_unloaded:
        waited = f"the server had said that the model was not loaded, and {waited}"
    if wait_s - read_s >= _LEAST_INFERRED_S and (known.was_unloaded or wait_s >= _FACTOR * read_s):
        words = f"{waited}; {source}, its {count(prompt)} tokens of prompt explain {about(read_s)}"
        if not is_own_pace:
            return Load(turn, "waiting_s", None, True, f"{words}, but that was another model")
        return Load(turn, "waiting_s", wait_s - read_s, True, words)
    if known.was_unloaded and known.prefill_s is None:
        return Load(turn, "waiting_s", None, True, f"{waited}; the load cannot be told from reading the prompt")
    return None


def _why_cold(scope: Scope) -> dict[int, str]:
    """The turns before which the server may have let go of the model."""
    reasons, before = {}, None
    for turn in (one for one in scope.facts.turns if one.ttft_s is not None or one.outcome == "ok"):
        if before is None:
            reasons[turn.turn] = "the session's first"
        elif before.model != turn.model:
            reasons[turn.turn] = f"{_SWAPPED} {before.model or 'another model'}"
        elif (idle_s := turn.clock.start_s - before.clock.end_s) >= _IDLE_S:
            reasons[turn.turn] = f"after {seconds(idle_s)} without a request"
        before = turn
    return reasons


def _paces(scope: Scope, cold: Container[int]) -> dict[str | None, Pace]:
    paces: dict[str | None, Pace] = {}
    for turn in (one for one in scope.facts.turns if one.ttft_s and one.duration_s and not one.suspect):
        before, pace = scope.by_number.get(turn.previous_turn or 0), paces.get(turn.model, Pace())
        # Without a cache count, only what it added is sure to have been read.
        if turn.cached_tokens is not None:
            read = turn.whole_prompt - turn.cached_tokens
        elif before and before.whole_prompt:
            read = turn.whole_prompt - before.whole_prompt - (before.completion_tokens or 0)
        else:
            read = 0
        if read > pace.tokens and turn.turn not in cold and not turn.circumstances.queue:
            pace = pace._replace(tokens=read, read_s=turn.spans.waiting_s / read)
        if written := turn.completion_tokens or turn.completion_tokens_estimate:
            pace = pace._replace(written_s=min(pace.written_s, (turn.duration_s or 0) / written))
        paces[turn.model] = pace
    return paces
