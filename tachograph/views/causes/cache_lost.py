"""The backend read again what it had just read. Each cause of that has its own entry, and its own fix."""

from collections import defaultdict
from collections.abc import Iterator

from captures.agents.base import Role
from captures.checks.finding import Finding
from captures.output import text
from captures.sessions.cache.causes import LossCause
from tachograph.records import Cause
from tachograph.views.causes.fixes import filled
from tachograph.views.causes.scope import Scope
from tachograph.views.facts import Evictor, TurnFacts

_COMPRESSION = "compression"
_ONLY_ADD = "Have the agent only add to its history. Put what varies, such as the time, in the newest message."
# Why, and the fix.
_ADVICE: dict[str, tuple[str, str]] = {
    LossCause.MODEL_CHANGED: ("the model changed", "{agent.same_model}"),
    LossCause.TOOLS_CHANGED: ("the tools changed", "{agent.same_tools}"),
    LossCause.HISTORY_CHANGED: ("the agent changed what it had sent before", _ONLY_ADD),
    _COMPRESSION: ("the agent compressed its history, as it meant to", "{agent.rarer_compression} {server.context}"),
    LossCause.REASONING_DROPPED: (
        "earlier reasoning was dropped from the prompt",
        "{agent.reasoning} The chat template must keep it too. {server.thinking}",
    ),
    LossCause.EVICTED: ("another request reached it in between", "{server.cache_room}"),
    LossCause.BACKEND: ("it did not use its cache, though the prompt only grew", "{server.cache}"),
}
# By the role of the request that came in between.
_ELSEWHERE = {Role.MAIN: "Or send the other conversation to another server.", Role.SUBAGENT: "{agent.subagents}"}


def find(scope: Scope) -> Iterator[Cause]:
    losses: dict[str, list[tuple[TurnFacts, Finding]]] = defaultdict(list)
    for turn in scope.turns:
        if loss := turn.cache_loss:
            losses[_COMPRESSION if loss.details.get("is_compression") else loss.details["cause"]].append((turn, loss))
    for why, lost in losses.items():
        timed = list(filter(None, (_take(scope, turn, loss.details["lost_s"] or 0) for turn, loss in lost)))
        by_time = any(loss.details["is_estimate"] for _, loss in lost)
        tokens, cause = sum(loss.details["lost_tokens"] for _, loss in lost), lost[0][1].details["cause"]
        amount = f"{'about ' if by_time else ''}{tokens:,} tokens again in {text.plural(len(lost), 'turn')}"
        evidence = [line for turn, loss in lost for line in _evidence(turn, loss)]
        if len(timed) < len(lost):
            evidence.append(f"The time of {text.plural(len(lost) - len(timed), 'turn')} could not be measured.")
        yield Cause(
            kind="cache_lost",
            turns=[turn.turn for turn, _ in lost],
            seconds=sum(timed) if timed else None,
            is_estimate=by_time,
            cause=cause,
            lost_tokens=tokens,
            message=f"The backend read {amount}, because {_ADVICE[why][0]} ({cause}).",
            evidence=evidence,
            fix=filled(_fix(why, lost[-1][1]), scope, lost[-1][0]),
        )


def _take(scope: Scope, turn: TurnFacts, lost_s: float) -> float:
    """The server's own time for the prompt may lie in a reply that the proxy could not split."""
    return sum(scope.take(turn, part, lost_s) for part in ("waiting_s", "not_streamed_s", "untimed_s"))


def _evidence(turn: TurnFacts, loss: Finding) -> Iterator[str]:
    if not (shown := turn.cache_evidence):
        return
    prompt = f"{text.count(turn.whole_prompt)} tokens" if turn.whole_prompt else "its prompt"
    if loss.details["evidence"] == "count":
        yield f"Turn {turn.turn} had {text.count(turn.cached_tokens or 0)} of {prompt} cached."
    else:
        yield (
            f"Turn {turn.turn} has no usable cache count. Its wait fits reading all of {prompt}, not the new part. "
            "A model load that the server did not announce would look the same."
        )
    if diff := shown.diff:
        yield f"It first differs from turn {shown.earlier_turn} in {diff.place}{':' if diff.lines else '.'}"
        yield from diff.lines
    elif shown.evictor:
        yield f"Since turn {shown.earlier_turn}, the backend had read {_named(shown.evictor, loss)}."
    else:
        sentence = loss.message.partition(": ")[2]
        yield f"It only adds to turn {shown.earlier_turn}, and {sentence}."


def _named(other: Evictor, loss: Finding) -> str:
    session = f"session {other.session}" if other.session else "another session"
    session = "this session" if other.is_of_this_session else session
    size = other.prompt_tokens and f"{text.count(other.prompt_tokens)} tokens"
    about = text.listed([loss.details["evicted_by_role"], size, f"request {loss.details['evicted_by']}"])
    return f"turn {other.turn} of {session} ({about})"


def _fix(why: str, loss: Finding) -> str:
    if loss.details.get("backend_changed"):
        return "Send all the turns of a conversation to the same backend."
    role = loss.details.get("evicted_by_role")
    return text.listed([_ADVICE[why][1], role and _ELSEWHERE.get(role, "{agent.side_calls}")], " ")
