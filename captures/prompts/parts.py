"""A prompt in parts that add up to the server's count."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Annotated, NamedTuple

from captures.output.sharing import REDACTED, Keep
from captures.prompts.sizes import EARLIER_REASONING, HELD, MEDIA, REASONING, Key, Part, Sizes, is_opaque
from captures.reading import StoredTurn
from captures.sessions.cache.past import size_of

# An estimate of text is taken to be this close. Beyond it, images and held history make up the difference.
_TEXT_ERROR = 0.1
# A count this far from the estimate shows that the template did something else than most do.
_MISFIT = 0.25
_LEAST_IMAGE_SHARE = 0.1
_ORDER = {part: place for place, part in enumerate(Part)}


def _shared_name(name: str, _: object, offered: Container[str]) -> str:
    return name if name in offered or name == HELD.name or name in MEDIA.values() else REDACTED


@dataclass(slots=True)
class PromptPart:
    part: Part
    # The tool of a schema or of a result.
    name: Annotated[str, Keep(_shared_name)] | None
    tokens: int
    is_estimate: bool


@dataclass(slots=True, kw_only=True)
class Prompt:
    turn: int
    parts: list[PromptPart]
    # They add up to the count that came with the reply.
    is_counted: bool
    # Set if the backend cut the prompt: about how many tokens were sent. Which parts it dropped is not known.
    sent_tokens: int | None = None
    tools_ignored: bool = False
    # Set if a backend was asked to count it again.
    recounted_tokens: int | None = None

    @property
    def tokens(self) -> int:
        return sum(part.tokens for part in self.parts)

    def tokens_of(self, *parts: Part) -> int:
        return sum(one.tokens for one in self.parts if one.part in parts)


class Counted(NamedTuple):
    """What a turn's reply tells of its prompt."""

    turn: int
    # With the cached ones. 0 if no count came.
    tokens: int
    is_cut: bool = False
    tools_ignored: bool = False

    @classmethod
    def of(cls, stored: StoredTurn) -> "Counted":
        kinds = {finding.kind for finding in stored.findings}
        return cls(stored.number, size_of(stored.turn), "context_truncated" in kinds, "tools_ignored" in kinds)


def estimated_prompt(sizes: Sizes, counted: Counted, *, forbids_calls: bool = False) -> Prompt:
    """Some servers hide the tools from a request that forbids calls."""
    usual = dict(sizes)
    earlier, latest = usual.pop(EARLIER_REASONING, 0), usual.get(REASONING, 0)
    no_tools = {key: 0 for key in usual if key.part is Part.TOOL}
    if counted.tools_ignored:
        usual |= no_tools
    readings = [usual]
    if counted.tokens and not counted.is_cut and not any(map(is_opaque, usual)):
        readings += [usual | {REASONING: earlier + latest}, usual | {REASONING: 0}] if earlier or latest else []
        readings += [usual | no_tools] if forbids_calls else []
    fitting = (one for one in readings if abs(sum(one.values()) - counted.tokens) <= _MISFIT * counted.tokens)
    return _prompt(_with_opaque(next(fitting, usual), counted, _TEXT_ERROR), counted)


def exact_prompt(measured: Mapping[Key, int], estimates: Sizes, counted: Counted) -> Prompt:
    """`measured` has the text, as a backend counted it. It stays exact only if it agrees with the reply's count."""
    opaque = {key: size for key, size in estimates.items() if is_opaque(key)}
    sizes = _with_opaque({key: max(0, size) for key, size in measured.items()} | opaque, counted, 0)
    prompt = _prompt(sizes, counted)
    prompt.recounted_tokens = sum(measured.values())
    if prompt.tokens == sum(sizes.values()) and min(measured.values()) >= 0:
        for part in prompt.parts:
            part.is_estimate = is_opaque(Key(part.part, part.name))
    return prompt


def parts_of(sizes: Mapping[Key, int]) -> list[PromptPart]:
    """In the order of `Part`, and the largest first. A tool that the model was not shown stays, with no tokens."""
    keys = sorted(sizes, key=lambda key: (_ORDER[key.part], -sizes[key]))
    return [PromptPart(*key, sizes[key], True) for key in keys if sizes[key] or key.part is Part.TOOL or key == HELD]


def _with_opaque(sizes: dict[Key, int], counted: Counted, error: float) -> dict[Key, int]:
    """Gives images and held history what the text leaves of the count."""
    guesses = {key: size for key, size in sizes.items() if is_opaque(key)}
    if not guesses or not counted.tokens or counted.is_cut:
        return sizes
    guess = sum(guesses.values())
    text = sum(sizes.values()) - guess
    if HELD in sizes:
        return sizes | {HELD: max(0, counted.tokens - text - guess)}
    left = min(max(guess, counted.tokens - (1 + error) * text), counted.tokens - (1 - error) * text)
    return sizes | _scaled(guesses, round(left if left > 0 else _LEAST_IMAGE_SHARE * guess))


def _prompt(sizes: dict[Key, int], counted: Counted) -> Prompt:
    sent = sum(sizes.values())
    return Prompt(
        turn=counted.turn,
        parts=parts_of(_scaled(sizes if sent else {Key(Part.TEMPLATE): 1}, counted.tokens or sent)),
        is_counted=bool(counted.tokens),
        sent_tokens=sent if counted.is_cut and 0 < counted.tokens < sent else None,
        tools_ignored=counted.tools_ignored,
    )


def _scaled(sizes: Mapping[Key, int], total: int) -> dict[Key, int]:
    """The running sum is rounded, so the result adds up to `total`."""
    whole = sum(sizes.values())
    ends = (round(so_far * total / whole) for so_far in accumulate(sizes.values(), initial=0))
    return {key: end - start for key, (start, end) in zip(sizes, pairwise(ends), strict=True)}
