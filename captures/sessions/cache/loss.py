"""The finding `cache_lost`. A turn whose count shows no loss costs one small query."""

from collections.abc import Iterator
from itertools import takewhile
from math import gcd
from typing import Literal, NamedTuple

from captures.checks.finding import Finding, found
from captures.output.text import seconds
from captures.sessions.cache.causes import LossCause, Reason, reason_for
from captures.sessions.cache.past import Past, cached_of, size_of, turns_before, was_read
from captures.sessions.cache.waits import LEAST_S, Hint, Waits, wait_of
from captures.sessions.changes import message_chars, prompt_chars
from captures.sessions.records import Turn
from captures.wire.request import Request

# A loss is at least this many tokens, and this share of what was sent before or else this many.
LEAST_TOKENS, _MUCH_SHARE, _MUCH_TOKENS = 200, 0.25, 4096
# Caches that keep whole blocks have a multiple of the first in each. The largest are those of hybrid models.
_BLOCK_STEP, _LARGEST_BLOCK = 16, 2304
# A part of a prompt below this share is not worth making a count into an estimate.
_SMALL_SHARE = 0.2


class _Loss(NamedTuple):
    tokens: int
    # All that the backend read, the new part included.
    read: int
    is_estimate: bool
    evidence: Literal["count", "wait"] = "count"


def cache_lost(past: Past, turn: Turn) -> Iterator[Finding]:
    """`turn` has ended. It gets `cache_was_hit`, for the turns after it."""
    if not (was_read(turn) and (last := next(filter(was_read, turns_before(past, turn)), None))):
        return
    cached, shared = cached_of(turn), min(size_of(last), size_of(turn))
    if not cached:
        turn.report.cache_was_hit = turn.model == last.model and (bool(cached_of(last)) or last.report.cache_was_hit)
    if not _is_much(shared - (cached or 0), shared):
        return
    before = list(turns_before(past, turn)) if cached is not None or _may_show_a_loss(turn, last) else []
    if not before:
        return
    waits = Waits(past, turn, before)
    counted = _trusted_count(past, turn, last)
    if cached is None and counted is None and not waits.fits_the_whole(Hint.CHANGE):
        return
    if past.loss_is_meant(turn) or not ((request := past.request(turn)) and (earlier := past.request(last))):
        return
    reason = reason_for(past, turn, request, before, earlier)
    sent_again = _sent_again(turn, shared, earlier, request) if reason.change else shared
    if counted is not None:
        loss = _by_count(turn, counted, sent_again, reason, before, is_estimate=sent_again < shared)
    else:
        # The backend may still have been at work on an attempt that its client gave up.
        was_busy = any(one.reached_backend for one in takewhile(lambda one: not was_read(one), before))
        loss = _without_a_count(turn, sent_again, reason, waits, was_busy=was_busy, is_estimate=sent_again < shared)
    if loss and _is_much(loss.tokens, shared):
        yield _finding(loss, waits.seconds_for(loss.tokens, loss.read), reason)


def _is_much(lost: float, shared: int) -> bool:
    return lost >= max(LEAST_TOKENS, min(_MUCH_SHARE * shared, _MUCH_TOKENS))


def _may_show_a_loss(turn: Turn, last: Turn) -> bool:
    return turn.report.cache_was_hit or bool((wait := wait_of(turn, last)) and wait.seconds >= LEAST_S)


def _trusted_count(past: Past, turn: Turn, last: Turn) -> int | None:
    """Some servers say 0 whatever they reused, and some leave a 0 out."""
    cached, has_counted = cached_of(turn), turn.report.cache_was_hit
    if cached is None:
        return 0 if has_counted and past.server(turn).omits_zero_cached else None
    is_servers_own = "prompt_n" in (turn.report.server_timings or {})
    return cached if cached or has_counted or is_servers_own or cached_of(last) else None


def _sent_again(turn: Turn, shared: int, earlier: Request, request: Request) -> int:
    """Where the history has shrunk, the new messages hide in the difference between the two counts."""
    newest = takewhile(lambda message: message.role != "assistant", reversed(request.messages))
    added, chars = sum(map(message_chars, newest)), prompt_chars(request)
    has_shrunk = chars - added < (1 - _SMALL_SHARE) * prompt_chars(earlier)
    if request.is_bare_prompt or request.server_state or not (has_shrunk and added > _SMALL_SHARE * chars):
        return shared
    return min(shared, round(size_of(turn) * (1 - added / chars)))


def _by_count(
    turn: Turn, cached: int, sent_again: int, reason: Reason, before: list[Turn], *, is_estimate: bool
) -> _Loss | None:
    lost, step = sent_again - cached, gcd(cached, *(cached_of(one) or 0 for one in before))
    blocks = (size for size in range(_BLOCK_STEP, _LARGEST_BLOCK + 1, _BLOCK_STEP) if step % size == 0)
    if cached and not reason.change and lost < max(blocks, default=0):
        return None
    return _Loss(lost, size_of(turn) - cached, is_estimate)


def _without_a_count(
    turn: Turn, sent_again: int, reason: Reason, waits: Waits, *, was_busy: bool, is_estimate: bool
) -> _Loss | None:
    kept_share = reason.change.kept_share if reason.change else 0
    kept = round(sent_again * kept_share)
    is_explained = reason.change is not None and _is_much(sent_again - kept, sent_again)
    if is_explained and cached_of(turn) == 0 and not waits.is_too_quick_for_the_whole():
        # The count may be one that is always 0, but it is right about all that follows the change.
        kept = 0 if kept_share < _SMALL_SHARE else kept
        return _Loss(sent_again - kept, size_of(turn) - kept, kept > 0)
    if cached_of(turn) == 0 and not is_explained:
        is_borne_out = not was_busy and waits.fits_the_whole(Hint.ZERO)
        return _Loss(sent_again, size_of(turn), is_estimate) if is_borne_out else None
    hint = Hint.CHANGE if is_explained else Hint.OTHER_REQUEST if reason.cause is LossCause.EVICTED else Hint.NONE
    if was_busy or not waits.fits_the_whole(hint):
        return None
    # A wait that fits the whole prompt after a late change shows a backend that could not go back to it.
    kept = kept if kept_share < 2 / 3 else 0
    return _Loss(sent_again - kept, size_of(turn) - kept, True, "wait")


def _finding(loss: _Loss, lost_s: float | None, reason: Reason) -> Finding:
    tokens = f"{'about ' if loss.is_estimate else ''}{loss.tokens:,} tokens"
    cost = "" if lost_s is None else f", in about {seconds(lost_s)}"
    figures = {"lost_tokens": loss.tokens, "lost_s": lost_s, "is_estimate": loss.is_estimate, "evidence": loss.evidence}
    message = f"the backend read {tokens} again{cost}: {reason.sentence}"
    return found("cache_lost", message, fault=reason.fault, cause=reason.cause.value, **figures, **reason.details)
