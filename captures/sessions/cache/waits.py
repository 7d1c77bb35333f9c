"""What the wait for the first token says of how much of a prompt was read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from captures.sessions.cache.past import Past, cached_of, size_of, was_read
from captures.sessions.records import Turn
from captures.timing import HELD_TOKENS_PER_CALL, median

# A shorter loss cannot be told from noise.
LEAST_S = 0.2
# A wait fits the whole prompt between these multiples of what earlier turns predict. They may hide a model's load.
_FITS = (0.35, 3)
# It does not fit the new part from this multiple of the most that they allow.
_MARGIN = 2
# Generating a token takes about as long as reading this many, at the most and at the least.
_DECODE_MOST, _DECODE_LEAST = 50, 10
# With no quick turn to compare, a wait up to this long may be the server's fixed delay, and one from this long is not.
_FIXED_DELAY_S, _NO_DELAY_S = 1, 5
_LONGEST_REQUEST_S = 3600


class Hint(Enum):
    """What else speaks for a loss."""

    NONE = auto()
    OTHER_REQUEST = auto()
    # A count of 0, from a server that may say so whatever it reused.
    ZERO = auto()
    CHANGE = auto()


@dataclass(frozen=True, slots=True)
class Wait:
    turn: Turn
    seconds: float
    # The prompt's tokens, and the fewest of them that the backend can have read.
    whole: int
    new: int
    # Tokens that were generated before the first one was sent.
    held: int
    # The server timed it, so it holds no queue.
    is_servers_own: bool

    @property
    def is_opening(self) -> bool:
        return self.new == self.whole

    def is_mostly_reading(self, tokens_read: int) -> bool:
        return self.held * _DECODE_LEAST <= tokens_read


def wait_of(turn: Turn, before: Turn | None, decode_tok_s: float | None = None) -> Wait | None:
    """Without a model's load. None if no time of the turn can be trusted."""
    report, whole, cached = turn.report, size_of(turn), cached_of(turn)
    new = max(1, whole - (cached or (size_of(before) if before else 0)))
    timings = report.server_timings or {}
    if (own_s := timings.get("prompt_ms", 0) / 1e3 or timings.get("prompt_eval_duration", 0) / 1e9) > 0:
        return Wait(turn, own_s, whole, new, 0, True)
    if report.ttft_s is None or report.suspect:
        return None
    seconds, held = report.ttft_s - (report.load_s or timings.get("load_duration", 0) / 1e9), _held_tokens(turn)
    if decode_tok_s := report.decode_tok_s or decode_tok_s:
        # What is left of a wait that was mostly output is too rough to go by.
        seconds, held = (rest, 0) if (rest := seconds - held / decode_tok_s) > seconds / 2 else (seconds, held)
    return Wait(turn, seconds, whole, new, held, False) if seconds > 0 else None


def _held_tokens(turn: Turn) -> int:
    report = turn.report
    tokens = turn.completion_tokens or report.completion_tokens_estimate or 0
    if report.gap_max_s is None:
        return max(0, tokens - 1)
    hidden = (report.reasoning_tokens or 0) if report.first_visible_s == report.ttft_s else 0
    return min(tokens, hidden + (HELD_TOKENS_PER_CALL if report.decode_is_estimate else 0))


class Waits:
    """A turn's wait, beside those of its conversation's earlier turns."""

    def __init__(self, past: Past, turn: Turn, before: list[Turn]) -> None:
        self._past = past
        if (opening := past.turn(turn.conversation) if before[-1].previous else None) and was_read(opening):
            first = wait_of(opening, None)
        else:
            first = None
        read = list(filter(was_read, before))
        rates = [one.report.decode_tok_s for one in read if one.report.decode_tok_s and not one.report.suspect]
        rate = median(rates) if rates else None
        self.own = wait_of(turn, read[0], rate)
        # Of the oldest, the new part is known only if it opened the conversation.
        pairs = zip(read, read[1:] if before[-1].previous else [*read[1:], None], strict=False)
        waits = [*(wait_of(one, earlier, rate) for one, earlier in pairs), first]
        self._earlier = [wait for wait in waits if wait and wait.turn.model == read[0].model]

    def seconds_for(self, tokens: int, of_read: int) -> float | None:
        """The share of its own wait that went on `tokens`."""
        own = self._without_queue(self.own)
        return own.seconds * min(1, tokens / of_read) if own and own.is_mostly_reading(of_read) else None

    def is_too_quick_for_the_whole(self) -> bool:
        opening, own = next((wait for wait in self._earlier if wait.is_opening), None), self.own
        return bool(own and opening and opening.seconds > LEAST_S and _multiple(own, opening) < _FITS[0] / 2)

    def fits_the_whole(self, hint: Hint) -> bool:
        """And not the new part."""
        if not (self.own and self._fits(self.own, self._earlier, hint)):
            return False
        # Last, because each takes a query.
        own, alone = (
            self._without_queue(self.own),
            [wait for wait in self._earlier if self._without_queue(wait) == wait],
        )
        return bool(own and self._fits(own, alone, hint))

    def _fits(self, own: Wait, earlier: list[Wait], hint: Hint) -> bool:
        # An opening that may have been cached says nothing of what reading costs at the most.
        sure = [one for one in earlier if hint is Hint.CHANGE or not (one.is_opening and one.turn.may_be_cached)]
        if not sure:
            return False
        for_new = min(_most_for_the_new_part(own, one) for one in sure)
        if own.seconds < max(_MARGIN * for_new, for_new + LEAST_S):
            return False
        measures = [min(sure, key=lambda one: one.seconds / one.new), *(one for one in earlier if one.is_opening)]
        most = float("inf") if hint is Hint.ZERO else _FITS[1]
        if not any(_FITS[0] <= _multiple(own, one) <= most * _slowdown(own, one) for one in measures):
            return False
        has_been_quick = any(_MARGIN * one.seconds < own.seconds for one in earlier if not one.is_opening)
        if has_been_quick or hint in (Hint.CHANGE, Hint.ZERO):
            return True
        grew = list(_grew_with_the_prompt(own, earlier))
        is_proportional = any(grew) if grew else own.seconds >= _NO_DELAY_S
        return own.seconds - for_new >= _FIXED_DELAY_S and (hint is Hint.OTHER_REQUEST or is_proportional)

    def _without_queue(self, wait: Wait | None) -> Wait | None:
        """Counted from when the backend had nothing else to do. None if it never had."""
        if wait is None or wait.is_servers_own:
            return wait
        turn = wait.turn
        sent_at = turn.started_at + turn.report.held_s
        first_at = sent_at + (turn.report.ttft_s or 0)
        others = self._past.neighbours(turn, sent_at - _LONGEST_REQUEST_S, first_at)
        # The end of the turn before may be stamped just after its client has sent the next.
        ends = [other.ended_at or first_at for other in others if other.seq != turn.previous or turn.is_retry]
        left_s = wait.seconds - max(0, max(ends, default=sent_at) - sent_at)
        return replace(wait, seconds=left_s) if left_s > 0 else None


def _multiple(own: Wait, earlier: Wait) -> float:
    """Its wait, over what the whole prompt would take at the earlier turn's pace."""
    return own.seconds / (own.whole * earlier.seconds / earlier.new)


def _slowdown(own: Wait, earlier: Wait) -> float:
    """Reading gets slower with depth."""
    return float(max(1, own.whole / earlier.whole) ** 0.5)


def _most_for_the_new_part(own: Wait, earlier: Wait) -> float:
    """Each part of the earlier wait, scaled as the one that has grown most: delay, reading and held output."""
    delay, reading = 0 if earlier.is_opening else 1, own.new * _slowdown(own, earlier)
    apart = max(delay, reading / earlier.new, own.held / max(1, earlier.held)) if earlier.held else float("inf")
    return earlier.seconds * min(apart, max(delay, (reading + _DECODE_MOST * own.held) / earlier.new))


def _grew_with_the_prompt(own: Wait, earlier: list[Wait]) -> Iterator[bool]:
    for one in earlier:
        if (growth := own.whole / one.whole - 1) >= 0.1:
            yield own.seconds / one.seconds - 1 >= growth / 2
