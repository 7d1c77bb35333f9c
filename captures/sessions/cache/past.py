"""What judging a turn's cache asks of a store, and the earlier turns that it is judged by."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from captures.agents.base import Role
from captures.servers.base import Server
from captures.sessions.records import Turn
from captures.wire.reply import cached_in_timings, whole_prompt
from captures.wire.request import Request

AGENT_ROLES = (Role.MAIN, Role.SUBAGENT)
# So that the cost of a turn does not grow with its conversation.
_LOOK_BACK = 16


class Neighbour(NamedTuple):
    """Another request that a backend took."""

    exchange: str
    seq: int
    session: str
    role: str
    started_at: float
    ended_at: float | None
    prompt_tokens: int | None


class Past(Protocol):
    def turn(self, seq: int) -> Turn | None:
        """It may lack its digests."""

    def request(self, turn: Turn) -> Request | None: ...
    def server(self, turn: Turn) -> Server: ...
    def backend(self, turn: Turn) -> str: ...

    def neighbours(self, turn: Turn, since: float, until: float) -> list[Neighbour]:
        """The latest that began then on the turn's backend, in any session."""

    def was_compressed(self, earlier: Turn, later: Turn) -> bool:
        """Whether their session asked for a summary of its history in between."""

    def loss_is_meant(self, turn: Turn) -> bool:
        """Whether a run sent it so that no cache would serve it."""


def turns_before(past: Past, turn: Turn) -> Iterator[Turn]:
    """In its conversation, the latest first."""
    for _ in range(_LOOK_BACK):
        if not (earlier := past.turn(turn.previous) if turn.previous else None):
            return
        yield (turn := earlier)


def was_read(turn: Turn) -> bool:
    """The backend counted its prompt. A refusal or an attempt that broke off may have left nothing in the cache."""
    return turn.role in AGENT_ROLES and turn.reached_backend and size_of(turn) > 0


def size_of(turn: Turn) -> int:
    """The tokens of its prompt, or 0. llama-server sends its timings even where usage was not asked for."""
    timings = turn.report.server_timings or {}
    in_timings = int(timings.get("cache_n", -1) >= 0 and timings["cache_n"] + timings.get("prompt_n", 0))
    return whole_prompt(turn.prompt_tokens, turn.report.cached_tokens) or in_timings


def cached_of(turn: Turn) -> int | None:
    """The first analyser left the count in the timings."""
    report = turn.report
    in_usage = report.cached_tokens
    return cached_in_timings(turn.prompt_tokens, report.server_timings) if in_usage is None else in_usage
