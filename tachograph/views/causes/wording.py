"""Phrases that several causes use."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from captures.jsonio import shorten
from captures.output import text
from tachograph.views.facts import CallFacts, TurnFacts

MOST_EXAMPLES = 3
_MOST_RANGES = 6
# The arguments that say what a call does, the most telling first. A preview may end inside one.
_TELLING = [
    re.compile(rf'"{name}":\s*("(?:[^"\\]|\\.)*|\[[^\]]*\])')
    for name in ("command", "cmd", "code", "urls?", "query", "pattern", "(?:file_?)?[Pp]ath")
]
_MOST_CHARS = 80


def numbers_of(turns: Iterable[TurnFacts]) -> list[int]:
    return [turn.turn for turn in turns]


def turns_named(numbers: list[int]) -> str:
    ranges = text.ranges(numbers)
    if len(ranges) > _MOST_RANGES:
        return f"{len(numbers):,} turns from {numbers[0]} to {numbers[-1]}"
    return f"turn{'s' if len(numbers) > 1 else ''} {', '.join(ranges)}"


def about(seconds: float, is_estimate: bool = True) -> str:
    return f"{text.ESTIMATE if is_estimate else ''}{text.seconds(seconds)}"


def sentence(words: str) -> str:
    words = words.strip()
    return words if words.endswith((".", "!", "?", "…")) else f"{words}."


def examples(said: Iterable[tuple[int, str]]) -> list[str]:
    """The commonest texts, each once, with the turns that had it."""
    turns: dict[str, dict[int, None]] = {}
    for number, words in said:
        if words:
            turns.setdefault(words, {})[number] = None
    ranked = sorted(turns.items(), key=lambda pair: -len(pair[1]))
    lines = [f"{turns_named([*own]).capitalize()}: {sentence(words)}" for words, own in ranked[:MOST_EXAMPLES]]
    rest = len(ranked) - len(lines)
    return [*lines, f"`show` has {rest:,} more."] if rest else lines


def how_far(turn: TurnFacts) -> Iterator[str]:
    """What had come of a reply that did not end well."""
    took = f" in {text.seconds(turn.duration_s)}" if turn.duration_s and not turn.suspect else ""
    if tokens := turn.completion_tokens or turn.completion_tokens_estimate:
        what = ", all of it reasoning" if turn.spans.reasoning_s and not turn.spans.output_s else ""
        yield f"Turn {turn.turn} had sent {text.count(turn.completion_tokens, tokens)} tokens{took}{what}."
        if (silence_s := turn.circumstances.silence_s or 0) >= 1:
            yield f"After its last token, nothing came for {text.seconds(silence_s)}."
    elif turn.spans.waiting_s >= 1:
        yield f"Turn {turn.turn} had sent no token{took}."


def describe(calls: list[CallFacts]) -> str:
    """Each by its name and what it was to do."""
    told = Counter(f"{call.name} `{words}`" if (words := _subject(call)) else call.name for call in calls)
    rest = [text.plural(len(told) - MOST_EXAMPLES, "other")] if len(told) > MOST_EXAMPLES else []
    return " and ".join([*list(told)[:MOST_EXAMPLES], *rest])


def _subject(call: CallFacts) -> str:
    words = call.arguments_preview
    if found := next(filter(None, (pattern.search(words) for pattern in _TELLING)), None):
        words = found[1]
        with suppress(ValueError):
            value = json.loads(words + '"' if words.startswith('"') else words)
            words = value if isinstance(value, str) else " ".join(map(str, value))
    return "" if words.strip() == "{}" else shorten(" ".join(words.split()), _MOST_CHARS)
