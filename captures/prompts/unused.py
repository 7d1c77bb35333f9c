"""The tools that a session offered and never called, and what they cost."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from captures.agents import fewer_tools
from captures.output.sharing import Safe, ToolName
from captures.prompts.parts import Prompt, PromptPart
from captures.prompts.prefill import Prefill, Reading
from captures.prompts.sizes import Part, estimate_tokens
from captures.sessions.records import Call, CallStatus, Turn
from captures.wire.request import Request

# Less than this share of the fixed prompt, outside the cache, is within the error of its estimate.
_LEAST_READ = 0.1
_MOST_REPAIRS = 50


@dataclass(slots=True, kw_only=True)
class UnusedTools:
    tools: list[PromptPart]
    called: list[ToolName]
    # The turns that are known to have read them, and not found them in the cache.
    turns: list[int]
    # None if no prefill was measured.
    seconds: float | None
    # The agent's own way to offer fewer, where it is known.
    advice: Safe | None
    # What the advice, or else leaving them all out, takes off a prompt and off the wait in the first of `turns`.
    saved_tokens: int
    saved_s: float | None
    first_ttft_s: float | None
    # The session showed how prefill slows with depth. Otherwise the saving may be larger.
    knows_depth: bool

    @property
    def tokens(self) -> int:
        return sum(tool.tokens for tool in self.tools)


class Read(NamedTuple):
    """A turn's prompt, and what the backend read of it."""

    prompt: Prompt
    reading: Reading
    turn: Turn
    prefill: Prefill

    @property
    def fixed_tokens(self) -> int:
        return self.prompt.tokens_of(Part.SYSTEM, Part.TOOL)

    @property
    def has_fixed_part(self) -> bool:
        """What a backend dropped is not known, so neither is what a cut prompt's parts cost."""
        return not self.prompt.sent_tokens and self.reading.start < (1 - _LEAST_READ) * self.fixed_tokens

    def saving(self, tokens: int) -> float | None:
        """Of a prompt with that many fewer tokens of tools. The cache may have held some of them."""
        read = min(1, (self.fixed_tokens - self.reading.start) / (self.prompt.tokens_of(Part.TOOL) or 1))
        return self.prefill.seconds(self.reading, self.reading.end - round(read * tokens), self.reading.end)


def called_tools(calls: Iterable[Call], request: Request) -> set[str]:
    """Those of the request's tools. Where the agent repaired a name, it ran the nearest."""
    names = {call.name: call.status for call in calls}
    repaired = [name for name, status in names.items() if status is CallStatus.REPAIRED and name not in request.tools]
    meant = (get_close_matches(name.lower()[:100], request.tools, 1) for name in repaired[:_MOST_REPAIRS])
    return (names.keys() & request.tools.keys()).union(*meant)


def unused_tools(request: Request, prompt: Prompt, called: set[str], reads: list[Read]) -> UnusedTools | None:
    """Of the tools in `prompt`, which is that of `request`. None if all were called, or the model saw none."""
    scale = (prompt.sent_tokens or prompt.tokens) / (prompt.tokens or 1)
    tools = [
        PromptPart(one.part, one.name, round(scale * one.tokens), one.is_estimate)
        for one in prompt.parts
        if one.part is Part.TOOL and one.tokens and one.name not in called
    ]
    if not tools:
        return None
    names, saved = {tool.name for tool in tools}, sum(tool.tokens for tool in tools)
    if advice := fewer_tools(request, called):
        saved = sum(tool.tokens for tool in tools if tool.name in advice.dropped) + estimate_tokens(advice.guidance)
    sized = ((read, _tokens_of(read.prompt, names)) for read in reads if read.has_fixed_part)
    costs = [(read, read.saving(tokens)) for read, tokens in sized if tokens]
    known, first = [seconds for _, seconds in costs if seconds is not None], costs[0][0] if costs else None
    return UnusedTools(
        tools=tools,
        called=sorted(called),
        turns=[read.prompt.turn for read, _ in costs],
        seconds=sum(known) if known else None,
        advice=advice.sentence if advice else None,
        saved_tokens=saved,
        saved_s=first.saving(saved) if first else None,
        first_ttft_s=first.turn.report.ttft_s if first and not first.turn.report.suspect else None,
        knows_depth=bool(first and first.prefill.is_curved),
    )


def _tokens_of(prompt: Prompt, tools: set[str | None]) -> int:
    return sum(one.tokens for one in prompt.parts if one.part is Part.TOOL and one.name in tools)
