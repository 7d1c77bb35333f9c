"""The error cap and the budgets. The proxy and `check` both decide here, from what the store holds."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from captures.checks.finding import INVALID_CALL
from captures.exchange import Stop
from captures.output.sharing import Safe
from captures.output.text import plural
from captures.sessions.records import Call, Outcome, Turn, seconds_after

DEFAULT_ERROR_KINDS = INVALID_CALL | {"tool_error"}
# Guards that end one reply. The others refuse a session until it is reset.
CUT_CODES = ("connect_timeout", "first_token_timeout", "stall_timeout", "total_timeout", "loop")
SESSION_CODES = ("error_cap", "budget", "thermal")
# Refuses one request, whose session's limits cannot be checked.
NO_COUNT = "no_count"
# Refuses one request, since the thermal guard has nothing to go by.
NO_TEMPERATURE = "no_temperature"
# Agents retry within seconds. The same request after this long was sent by a person.
HOLD_S = 30


@dataclass(frozen=True, slots=True)
class Limits:
    """Each is the most that is tolerated, or None for no limit."""

    max_errors: int | None = None
    error_kinds: frozenset[Safe] = DEFAULT_ERROR_KINDS
    max_backend_errors: int | None = None
    max_turns: int | None = None
    max_session_tokens: int | None = None
    max_wall_time: float | None = None
    max_repeats: int | None = None
    max_gpu_temp: float | None = None

    def to_json(self) -> dict[str, Any]:
        chosen = {name: value for name, value in asdict(self).items() if value is not None}
        return chosen | {"error_kinds": sorted(self.error_kinds)} if self != Limits() else {}

    @property
    def any_set(self) -> bool:
        return self != Limits(error_kinds=self.error_kinds)

    @property
    def counts_calls(self) -> bool:
        return self.max_errors is not None or self.max_repeats is not None

    def allow(self, used: "Tally") -> bool:
        most = (self.max_errors, self.max_backend_errors, self.max_turns, self.max_session_tokens, self.max_wall_time)
        counts = (used.errors, used.backend_errors, used.turns, used.tokens, used.wall_s, used.repeats)
        pairs = zip((*most, self.max_repeats), counts, strict=True)
        return all(limit is None or count <= limit for limit, count in pairs)


@dataclass(frozen=True, slots=True)
class Tally:
    """What a session has used."""

    errors: int = 0
    # Invalid calls that become errors unless the agent repairs them.
    unsettled_errors: int = 0
    backend_errors: int = 0
    turns: int = 0
    tokens: int = 0
    wall_s: float = 0
    repeats: int = 0
    repeated_tool: str = ""


class Error(NamedTuple):
    """One thing that the error cap counts."""

    turn: int
    # The call's position in the reply, or else what tells it from the turn's other errors.
    place: int | str

    @classmethod
    def of(cls, call: Call) -> "Error":
        return cls(call.turn, f"call {call.seq}" if call.position is None else call.position)


def errors_among(failed: list[Call], findings: list[Error], kinds: frozenset[str]) -> list[Error]:
    """In order, and each call once. `findings` are those of the chosen kinds that are outside the default."""
    calls = [Error.of(call) for call in failed if not (kinds & DEFAULT_ERROR_KINDS).isdisjoint(call.kinds)]
    return sorted(dict.fromkeys([*calls, *findings]), key=lambda error: error.turn)


def backend_error_runs(outcomes: list[Outcome]) -> list[int]:
    """The length of the run of backend errors after each outcome. Only a good reply ends a run."""
    runs, length = [0], 0
    for outcome in outcomes:
        length = 0 if outcome is Outcome.OK else length + (outcome in (Outcome.BACKEND_ERROR, Outcome.TRUNCATED))
        runs.append(length)
    return runs


def breaches(limits: Limits, tally: Tally) -> list[Stop]:
    if limits.allow(tally):
        return []
    # The wording avoids phrases that Hermes takes for a context overflow or a billing problem.
    failures = f"{tally.backend_errors} backend errors in a row"
    repeats = f"{tally.repeats} identical calls of {tally.repeated_tool} in a row"
    rules = [
        ("error_cap", limits.max_errors, tally.errors, plural(tally.errors, "tool error"), "--max-errors"),
        ("error_cap", limits.max_backend_errors, tally.backend_errors, failures, "--max-backend-errors"),
        ("budget", limits.max_turns, tally.turns, f"{tally.turns} turns", "--max-turns"),
        ("budget", limits.max_session_tokens, tally.tokens, f"{tally.tokens} tokens used", "--max-session-tokens"),
        ("budget", limits.max_wall_time, tally.wall_s, f"{tally.wall_s:.1f} s of wall time", "--max-wall-time"),
        ("budget", limits.max_repeats, tally.repeats, repeats, "--max-repeats"),
    ]
    return [
        Stop(code, f"{what}, and {flag} is {limit:.10g}")
        for code, limit, used, what, flag in rules
        if limit is not None and used > limit
    ]


def no_count(reason: str) -> Stop:
    return Stop(NO_COUNT, f"the session's limits cannot be checked, because {reason}")


def held_stop(turn: Turn, earlier: Iterable[Turn]) -> Stop | None:
    """After a cut, the agent's own retry gets the same reason. Otherwise it would hide the reason and try again.

    `earlier` are the turns that this one continues, the nearest first.
    """
    later = turn
    for parent in earlier:
        if not later.is_automatic or parent.stop is None or parent.stop.code not in CUT_CODES:
            break
        later = parent
        # A refusal does not renew the hold.
        if parent.reached_backend:
            break
    return later.stop if later is not turn and seconds_after(later, turn) < HOLD_S else None
