"""How each kind of probe is run and decided. The prompts and the fixes are in probe.yaml."""

import random
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Any, TypedDict

from pydantic import AfterValidator, BeforeValidator, Field

from captures import jsonio
from captures.apis.reader import read_request
from captures.output.sharing import Safe
from captures.servers import remedies_for
from captures.wire.reply import Usage
from proxy.relay.limit_field import refuses_max_tokens
from replay.cases.model import Expect, MockTools
from replay.runs import filler
from replay.runs.case_engine import Attempt, TurnResult, fault_of, user
from replay.runs.plan import Strict
from replay.runs.readiness import declared_context
from replay.runs.sender import BackendClient

_WITH_USAGE = {"include_usage": True}
# Of Hermes' first request.
_AGENT_TOOLS = 16
# The limit that the fixes name.
_SMALLER_LIMIT = 4096
_TOO_LONG = re.compile(r"(?i)context|too (?:long|large)")
# The mode of failure, which is None for a pass, and the detail.
Decision = tuple[str | None, str | None]


def _known_check(name: str) -> str:
    if name not in CHECKS:
        raise ValueError(f"{name!r} is no kind of probe")
    return name


def _with_remedies(fix: Any) -> Any:
    return remedies_for(str(fix["remedy"])) if isinstance(fix, dict) and "remedy" in fix else fix


class Probe(Strict):
    id: Safe
    check: Annotated[Safe, AfterValidator(_known_check)]
    prompt: str
    fixes: dict[str, Annotated[str | dict[str, str], BeforeValidator(_with_remedies)]]
    # Whether Hermes cannot do without it.
    essential: bool = True
    expect: Expect = Expect()
    tools: MockTools = Field(default_factory=list)
    stream: bool = True
    steps: Annotated[int, Field(ge=1)] = 1
    # Enough for a model that thinks first.
    max_tokens: int = 2048
    tempting_prompt: str = ""
    tokens: Annotated[int, Field(ge=0, le=filler.MOST_TOKENS)] = 0
    at_once: Annotated[int, Field(ge=1, le=1024)] = 1


class ProbeFacts(TypedDict, total=False):
    essential: bool
    fix: Safe | None
    # Each of the rest comes from one check.
    honoured: dict[Safe, bool]
    reasoning_chars: int
    visible_chars: int
    reasoning_tokens: int | None
    first_visible_s: float | None
    prompt_tokens: int | None
    context_tokens: int
    streamed_at_once: int | None


@dataclass(slots=True)
class Subject:
    attempt: Attempt
    probe: Probe
    depth: int
    facts: ProbeFacts
    # With all overrides, as the proxy would send an agent's request. The attempt's own leaves each limit as it is.
    as_served: BackendClient

    async def ask(self, prompt: str | None = None, **fields: Any) -> TurnResult:
        fields.setdefault("max_tokens", self.probe.max_tokens)
        return await self.attempt.ask([user(prompt or self.probe.prompt)], **fields)

    def filled(self, count: int, sentinel: str = "") -> str:
        prompt = self.probe.prompt.replace("{sentinel}", sentinel)
        return filler.nonce() + prompt.replace("{filler}", filler.words(count))

    async def calibrate(self, **fields: Any) -> filler.Calibration:
        async def ask(count: int) -> Usage:
            messages = [user(self.filled(count, _sentinel()))]
            return (await self.attempt.ask_aside(messages, max_tokens=1, **fields)).reply.usage

        return await filler.calibrate(ask)


def _sentinel() -> str:
    return str(random.SystemRandom().randrange(100_000, 1_000_000))


def _contains(turn: TurnResult, sentinel: str) -> bool:
    return sentinel in turn.reply.content.replace(",", "")


def _quoted(turn: TurnResult) -> str:
    return repr(jsonio.shorten(turn.reply.content, 80))


async def _ask(subject: Subject) -> Decision:
    probe = subject.probe
    fields = {"stream": probe.stream, "max_tokens": probe.max_tokens}
    turns = await subject.attempt.converse([user(probe.prompt)], probe.tools, probe.steps, **fields)
    return fault_of(probe.expect, turns) or (None, None)


async def _agent_request(subject: Subject) -> Decision:
    """A request of the size and with the fields of Hermes' first. A smaller limit shows whether that is the cause."""
    probe, attempt = subject.probe, subject.attempt
    share = filler.Calibration().words_for(probe.tokens / _AGENT_TOOLS)
    tools = [
        tool.model_copy(update={"name": f"{tool.name}_{n}", "description": filler.words(share, n)}).definition()
        for n in range(_AGENT_TOOLS)
        for tool in probe.tools
    ]
    messages = [{"role": "system", "content": f"{filler.nonce()}You are an assistant with tools."}, user(probe.prompt)]
    body = attempt.body(messages, tools=tools, max_tokens=probe.max_tokens)
    turn = await attempt.take(await subject.as_served.send(attempt.session, body, is_ours=False))
    if not turn.failure:
        limit = read_request(turn.exchange).max_tokens
        asked = f"a limit of {limit:,} tokens" if limit else "no limit"
        return None, f"it answered a request of about {probe.tokens:,} tokens, with {len(tools)} tools and {asked}"
    mode, error = turn.failure
    if mode != "backend_error" or not (turn.exchange.status in (400, 422) or "token" in (error or "")):
        return turn.failure
    if failure := (await attempt.ask_aside(messages, tools=tools, max_tokens=_SMALLER_LIMIT)).failure:
        return ("context_too_small", failure[1]) if _TOO_LONG.search(failure[1] or "") else failure
    is_of_the_field = refuses_max_tokens(turn.exchange, turn.exchange.response_body)
    return "limit_field_refused" if is_of_the_field else "limit_refused", error


async def _streaming(subject: Subject) -> Decision:
    if (turn := await subject.ask()).failure:
        return turn.failure
    if not turn.reply.streamed:
        return "not_streamed", "a request for a stream was answered with one JSON body"
    if turn.reply.quirks:
        return "protocol", "; ".join(turn.reply.quirks.values())
    reads = len({delta.at_ns for delta in turn.reply.deltas})
    return ("buffered", "the whole reply came at once") if reads < 2 else (None, f"the text came in {reads} reads")


async def _usage(subject: Subject) -> Decision:
    if (turn := await subject.ask(subject.filled(0), stream_options=_WITH_USAGE)).failure:
        return turn.failure
    usage = turn.reply.usage
    if not (usage.prompt_tokens and usage.completion_tokens):
        return "no_usage", "the stream has no token counts, though they were asked for"
    if (await subject.calibrate(stream_options=_WITH_USAGE)).is_miscounted:
        return "wrong_usage", "its count of prompt tokens does not grow with the prompt"
    cache = "with" if usage.cached_tokens is not None else "without"
    return None, f"{usage.prompt_tokens} tokens in and {usage.completion_tokens} out, {cache} a cache count"


async def _tool_choice(subject: Subject) -> Decision:
    probe = subject.probe
    tools = [tool.definition() for tool in probe.tools]
    name = probe.tools[0].name if probe.tools else ""
    choices: dict[str, Any] = {"required": "required", "named": {"type": "function", "function": {"name": name}}}
    honoured = {}
    for form, choice in (choices | {"none": "none"}).items():
        turn = await subject.ask(probe.tempting_prompt if form == "none" else None, tools=tools, tool_choice=choice)
        if turn.row.ran_out_of_time and turn.row.stop != "loop" and turn.failure:
            return turn.failure
        is_silent = not turn.reply.calls and "leaked_call" not in turn.row.findings
        is_right = is_silent if form == "none" else {call.name for call in turn.reply.calls} == {name}
        honoured[form] = is_right and not turn.failure
    if turn.failure and all(one.failure for one in subject.attempt.turns):
        return turn.failure
    subject.facts["honoured"] = honoured
    if ignored := ", ".join(form for form in honoured if not honoured[form]):
        return "tool_choice_ignored", f"not honoured: {ignored}"
    return None, "required, named and none are honoured"


async def _reasoning(subject: Subject) -> Decision:
    if (turn := await subject.ask()).failure:
        return turn.failure
    reply, row = turn.reply, turn.row
    subject.facts |= {"reasoning_chars": len(reply.reasoning), "visible_chars": len(reply.content)}
    subject.facts |= {"reasoning_tokens": reply.usage.reasoning_tokens, "first_visible_s": row.first_visible_s}
    # Even digits and punctuation take a character a token, so what is beyond that was never sent.
    unsent = (reply.usage.completion_tokens or 0) - len(reply.reasoning) - len(reply.content)
    hidden = f"{len(reply.reasoning):,} characters of reasoning" if reply.reasoning else ""
    if not hidden and (reply.usage.reasoning_tokens or unsent > 16):
        hidden = f"{reply.usage.reasoning_tokens or f'at least {unsent:,}'} tokens that the server kept to itself"
    if not reply.content.strip():
        return "only_reasoning" if hidden else "empty_reply", f"{hidden or 'no reasoning'}, and nothing visible"
    doubt = " (suspect timing)" if row.is_suspect else ""
    wait = f", which began after {row.first_visible_s:.2f} s{doubt}" if row.first_visible_s is not None else ""
    return None, f"{hidden or 'no reasoning'}, and {len(reply.content):,} visible characters{wait}"


async def _recall(subject: Subject) -> Decision:
    calibration, sentinel = await subject.calibrate(), _sentinel()
    count = calibration.words_for(subject.depth)
    if (turn := await subject.ask(subject.filled(count, sentinel))).failure:
        return turn.failure
    read = None if calibration.is_miscounted else filler.prompt_tokens(turn.reply.usage)
    subject.facts["prompt_tokens"] = read
    size = f"{read:,} tokens" if read else f"about {subject.depth:,} tokens"
    if read and (calibration.was_cut(turn.reply.usage, count) or turn.row.prompt_was_cut):
        return "context_truncated", f"the backend silently cut a prompt of {subject.depth:,} tokens to {read:,}"
    if _contains(turn, sentinel):
        return None, f"it recalled the start of {size}"
    if turn.was_cut_short:
        return "token_limit", f"after {size} it used up {subject.probe.max_tokens:,} tokens without an answer"
    doubt = "" if calibration.is_measured else "; with no true token count, a silent cut cannot be ruled out"
    return "not_recalled", f"after {size} it answered {_quoted(turn)}, not {sentinel}{doubt}"


async def _context(subject: Subject) -> Decision | None:
    """What the server says of itself is enough. A server that says nothing gets a prompt of that size."""
    wanted, attempt = subject.probe.tokens, subject.attempt
    if declared := await declared_context(attempt.client, attempt.session, attempt.model):
        detail = f"the server gives its context as {declared:,} tokens; Hermes needs {wanted:,}"
        subject.facts["context_tokens"] = declared
        return None if declared >= wanted else "context_too_small", detail
    calibration = await subject.calibrate()
    # A little over, to allow for the calibration's error.
    count = calibration.words_for(wanted * 1.005)
    if (turn := await subject.ask(subject.filled(count), max_tokens=1)).failure:
        return turn.failure
    read = filler.prompt_tokens(turn.reply.usage)
    if not (read and calibration.is_measured):
        attempt.result.detail = "the server took the prompt, but gives neither its context size nor a true token count"
        return None
    detail = f"the backend read {read:,} tokens of a prompt of at least {wanted:,}"
    return None if read >= wanted * 0.995 else "context_too_small", detail


async def _concurrency(subject: Subject) -> Decision:
    probe, attempt = subject.probe, subject.attempt
    sentinels = [str(number) for number in random.SystemRandom().sample(range(100_000, 1_000_000), probe.at_once)]
    prompts = [probe.prompt.replace("{sentinel}", sentinel) for sentinel in sentinels]
    batch = await attempt.ask_together([attempt.body([user(text)], max_tokens=probe.max_tokens) for text in prompts])
    if failures := [turn.failure for turn in batch if turn.failure]:
        return failures[0]
    wrong = [turn for turn, sentinel in zip(batch, sentinels, strict=True) if not _contains(turn, sentinel)]
    subject.facts["streamed_at_once"] = at_once = _most_at_once(batch)
    detail = f"{len(batch) - len(wrong)} of {len(batch)} replies were right"
    if wrong or at_once:
        detail += f"; one was {_quoted(wrong[0])}" if wrong else f"; at most {at_once} streamed at once"
    is_mixed = any(_contains(turn, sentinel) for turn in wrong for sentinel in sentinels)
    mode = "mixed_up" if is_mixed else "token_limit" if all(turn.was_cut_short for turn in wrong) else "wrong_answer"
    return mode if wrong else None, detail


def _most_at_once(batch: list[TurnResult]) -> int | None:
    """None when a reply came in one read, which shows no span."""
    spans = [[turn.sent_at + delta.at_ns / 1e9 for delta in turn.reply.deltas] for turn in batch]
    if not all(times and times[-1] > times[0] for times in spans):
        return None
    changes = sorted([(times[0], 1) for times in spans] + [(times[-1], -1) for times in spans])
    return max(accumulate(change for _, change in changes))


# One that returns None leaves the probe undecided.
CHECKS: dict[str, Callable[[Subject], Awaitable[Decision | None]]] = {
    check.__name__.removeprefix("_"): check
    for check in (_ask, _agent_request, _streaming, _usage, _tool_choice, _reasoning, _recall, _context, _concurrency)
}
