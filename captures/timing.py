"""The figures of one exchange. What the wire cannot support is None, with the reason in `unknown`."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import sub

from captures.exchange import Ending, Exchange
from captures.output.sharing import Safe
from captures.wire.reply import Channel, Reply

CHARS_PER_TOKEN = 4
# Text that arrives faster than this was generated earlier and flushed, however many reads it took.
BURST_SPAN_S = 0.02
BURST_TOK_S = 10_000
BURST_FIRST_SHARE = 0.9
# So were many tokens in a few reads that span this little of the wait before them.
FLUSH_READS, FLUSH_SHARE = 4, 0.1
# About the most that a tool parser swallows before a call's first fragment: the tags, the keys and the name.
HELD_TOKENS_PER_CALL = 40
# Fragments that average fewer characters than this are single tokens.
SINGLE_TOKEN_CHARS = 6
# The tags and line ends around reasoning, which a server may count and does not send.
THINK_TAG_TOKENS = 8

NO_KERNEL_TIMES = "This system gives no arrival times, so TTFT includes any wait of the proxy's for a free core."
NO_REPLY = "the imported file holds no reply"
UNTIMED = "the imported file does not say when the reply's parts came"
NO_DURATION = "the imported file does not say how long the reply took"
UNDATED = "the imported file does not say when the request was sent"

_RATES = ("decode_tok_s", "after_ttft_tok_s", "wall_tok_s", "prefill_tok_s")
_GAPS = ("gap_p50_s", "gap_p99_s", "gap_max_s")
_FROM_STREAM = ("ttft_s", "first_visible_s", "decode_tok_s", "after_ttft_tok_s", "prefill_tok_s", *_GAPS)
FIGURES = ("first_byte_s", "ttft_s", "first_visible_s", "duration_s", *_RATES, *_GAPS)
# Few replies tell of a load, so a null `load_s` gets no entry in `unknown`.
ALL_FIGURES = (*FIGURES, "load_s")


@dataclass(slots=True, kw_only=True)
class Timing:
    first_byte_s: float | None = None
    ttft_s: float | None = None
    first_visible_s: float | None = None
    duration_s: float | None = None
    decode_tok_s: float | None = None
    after_ttft_tok_s: float | None = None
    wall_tok_s: float | None = None
    prefill_tok_s: float | None = None
    gap_p50_s: float | None = None
    gap_p99_s: float | None = None
    gap_max_s: float | None = None
    # The part of the wait for the first token in which the server said that it was loading the model.
    load_s: float | None = None
    # Stands in for usage that the server did not send.
    completion_tokens_estimate: int | None = None
    # Both map a figure's name to the reason.
    estimated: dict[Safe, Safe] = field(default_factory=dict)
    unknown: dict[str, str] = field(default_factory=dict)

    def mark_unknown(self, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            if getattr(self, name) is None:
                self.unknown.setdefault(name, reason)


def measure(exchange: Exchange, reply: Reply, *, may_be_cached: bool = False) -> Timing:
    timing = Timing(duration_s=_seconds(exchange.duration_ns))
    if exchange.is_undated:
        timing.unknown["started_at"] = UNDATED
    if exchange.ending is Ending.NOT_RECORDED:
        timing.mark_unknown(FIGURES, NO_REPLY)
        return timing
    if exchange.made_by_proxy:
        timing.mark_unknown(FIGURES, "the proxy answered, not the backend")
        return timing
    if timing.duration_s is None:
        reason = NO_DURATION if exchange.imported_from else "no end was seen"
        timing.mark_unknown(("duration_s", "after_ttft_tok_s", "wall_tok_s"), reason)
    if exchange.imported_from:
        timing.mark_unknown(("first_byte_s", *_FROM_STREAM), UNTIMED)
    elif exchange.reads:
        timing.first_byte_s = _seconds(exchange.reads[0][1])
    if reply.unreadable:
        timing.mark_unknown(FIGURES, reply.unreadable)
        return timing

    if reply.load and not exchange.imported_from:
        timing.load_s = _seconds(reply.load.until_ns)
        if not reply.load.is_done:
            timing.estimated["load_s"] = "a lower bound: the reply ended while the model was loading"
    tokens = _completion_tokens(timing, reply)
    if tokens and timing.duration_s:
        timing.wall_tok_s = tokens / timing.duration_s
    if reply.deltas and not exchange.imported_from:
        _measure_stream(timing, reply, tokens)
        _measure_prefill(timing, reply, may_be_cached)
    elif reply.finished and not reply.streamed:
        timing.mark_unknown(_FROM_STREAM, "the reply was not streamed")
    if timing.completion_tokens_estimate is not None:
        for name in _RATES[:3]:
            if getattr(timing, name) is not None:
                timing.estimated[name] = "the server sent no final token count"
    timing.mark_unknown(FIGURES, "no token came")
    return timing


def percentile(ordered: Sequence[float], share: float) -> float:
    """Nearest rank, so that the result is a value that was measured."""
    return ordered[max(0, math.ceil(share * len(ordered)) - 1)]


def median(values: Iterable[float]) -> float:
    """The `statistics` module would add half a megabyte to the recorder."""
    ordered = sorted(values)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def _seconds(ns: int | None) -> float | None:
    return None if ns is None else ns / 1e9


def _chars(texts: list[str]) -> int:
    return len("".join(texts))


def _completion_tokens(timing: Timing, reply: Reply) -> int:
    counted = reply.usage.completion_tokens
    chars = len(reply.content) + len(reply.reasoning) + sum(len(c.name) + len(c.arguments) for c in reply.calls)
    # Zero beside real text is a server that fills in usage without counting.
    if counted or not chars:
        return counted or 0
    events = len(reply.deltas)
    one_each = events and chars / events < SINGLE_TOKEN_CHARS
    timing.completion_tokens_estimate = events if one_each else max(events, round(chars / CHARS_PER_TOKEN), 1)
    return timing.completion_tokens_estimate


def _hides_reasoning(reply: Reply) -> bool:
    """The server counted more reasoning than it sent. A token is at least a byte."""
    counted = (reply.usage.reasoning_tokens or 0) - THINK_TAG_TOKENS
    return counted > len(reply.reasoning) and counted > len(reply.reasoning.encode())


def _measure_stream(timing: Timing, reply: Reply, tokens: int) -> None:
    times, channels, texts = reply.deltas.times_ns, reply.deltas.channels, reply.deltas.texts
    first_ns = times[0]
    timing.ttft_s = first_ns / 1e9
    visible = (at_ns for at_ns, channel in zip(times, channels, strict=True) if channel is not Channel.REASONING)
    timing.first_visible_s = _seconds(next(visible, None))
    timing.mark_unknown(("first_visible_s",), "the reply holds only reasoning")

    in_first = next((index for index, at_ns in enumerate(times) if at_ns != first_ns), len(times))
    span_s = (times[-1] - first_ns) / 1e9
    wait_s = timing.ttft_s - (timing.load_s or 0)
    is_brief = span_s < FLUSH_SHARE * wait_s and tokens > 2 * len(times)
    if (
        span_s < BURST_SPAN_S
        or tokens / span_s > BURST_TOK_S
        or _chars(texts[:in_first]) > BURST_FIRST_SHARE * _chars(texts)
        or (is_brief and len(set(times)) <= FLUSH_READS)
    ):
        timing.mark_unknown(("decode_tok_s", "after_ttft_tok_s", *_GAPS), "the reply came in one burst")
        return

    gaps = sorted(filter(None, map(sub, times[1:], times)))
    timing.gap_p50_s, timing.gap_p99_s, timing.gap_max_s = (percentile(gaps, share) / 1e9 for share in (0.5, 0.99, 1))
    if timing.duration_s and timing.duration_s > timing.ttft_s:
        timing.after_ttft_tok_s = tokens / (timing.duration_s - timing.ttft_s)
    if reply.several_choices:
        timing.mark_unknown(("decode_tok_s",), "usage covers several choices")
        return
    later_tokens, doubt = _tokens_after_first_read(reply, tokens, in_first)
    timing.decode_tok_s = later_tokens / span_s
    if doubt:
        timing.estimated["decode_tok_s"] = doubt


def _tokens_after_first_read(reply: Reply, tokens: int, in_first: int) -> tuple[float, str]:
    """The count, and why it is an estimate, if it is one. `in_first` deltas came with the first read."""
    deltas = reply.deltas
    first, later = deltas.texts[:in_first], deltas.texts[in_first:]
    before, after = deltas.tokens_so_far[in_first - 1], deltas.tokens_so_far[-1]
    if before and after and after > before:
        return after - before, ""
    if Channel.REASONING not in deltas.channels:
        # Reasoning that the server keeps to itself was generated before the first token.
        hidden = reply.usage.reasoning_tokens or 0
        tokens -= hidden if hidden < tokens else 0
    elif _hides_reasoning(reply):
        return tokens * len(later) / len(reply.deltas), "only a summary of the reasoning was sent"
    events = len(reply.deltas)
    if tokens == events or (tokens == events + 1 and reply.finish_reason != "length"):
        # One token an event. The one left over ends the turn, and has no text.
        return len(later), ""
    by_events, by_chars = tokens * len(later) / events, tokens * _chars(later) / _chars(deltas.texts)
    if deltas.channels[in_first - 1] is not Channel.CALL:
        # Whatever a tool parser held back was generated after this first text, so it belongs to the span.
        by_chars = max(len(later), min(by_chars, tokens - len(first)))
        is_even = 0.5 <= _chars(first) / len(first) / (_chars(later) / len(later)) <= 2
        if is_even or abs(by_chars / by_events - 1) < 0.03:
            return by_events, ""
        return by_chars, "the chunks are uneven, so the first read's tokens are judged by its length"

    doubt = "the server's tool parser may have held back tokens before the first fragment"
    calls = max(len(reply.calls), 1)
    if deltas.channels.count(Channel.CALL) <= calls:
        return by_chars, doubt
    if _chars(later) / len(later) < SINGLE_TOKEN_CHARS:
        # The parser swallows tokens between fragments too. The usual pause is one token, so it counts them.
        times = deltas.times_ns
        arrivals = Counter(times[in_first:])
        token_ns = median((b - a) / arrivals[b] for a, b in pairwise([times[0], *arrivals]))
        return max(len(later), min(tokens - len(first), (times[-1] - times[0]) / token_ns)), doubt
    shown = events * _chars(later) / len(later) / CHARS_PER_TOKEN
    held = min(HELD_TOKENS_PER_CALL * calls, max(0.0, tokens - shown))
    return (tokens - held) * len(later) / events + held * (calls - 1) / calls, doubt


def _measure_prefill(timing: Timing, reply: Reply, may_be_cached: bool) -> None:
    prompt, cached = reply.usage.prompt_tokens, reply.usage.cached_tokens
    if not prompt or not timing.ttft_s:
        reason = "the server sent no prompt token count"
    elif cached is None and may_be_cached:
        reason = "the request extends an earlier one, and the server gives no cache count"
    elif not 0 <= (cached or 0) < prompt:
        reason = "the whole prompt was cached"
    elif timing.ttft_s == timing.load_s:
        reason = "the first token came together with the end of the model's load"
    else:
        # Ollama's figure includes its queue, so it is no `load_s`. Neither is part of the prefill.
        before_s = timing.load_s or (reply.server_timings or {}).get("load_duration", 0) / 1e9
        read_s = timing.ttft_s - before_s if 0 < before_s < timing.ttft_s else timing.ttft_s
        timing.prefill_tok_s = (prompt - (cached or 0)) / read_s
        if reply.deltas.channels[0] is Channel.CALL or "decode_tok_s" in timing.unknown or _hides_reasoning(reply):
            timing.estimated["prefill_tok_s"] = "a lower bound: output may have been held back until the first token"
        return
    timing.mark_unknown(("prefill_tok_s",), reason)
