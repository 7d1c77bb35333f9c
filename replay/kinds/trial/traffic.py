"""The requests of one try, and the moment at which a guard ends it."""

import asyncio
from functools import partial

from captures.agents.base import Role
from captures.exchange import Exchange, Stop
from captures.store import Store
from replay.runs.sender import RunContext

# For a stopped agent to say why, and to end by itself.
GRACE_S = 5
# What an agent may take to start, when --max-wall-time has no first request to count from.
START_S = 20


class Traffic:
    def __init__(self, context: RunContext, max_wall_time: float | None) -> None:
        self._context, self._max_wall_time = context, max_wall_time
        # Without their bodies, which a long try could not hold.
        self.exchanges: list[Exchange] = []
        self.stop: Stop | None = None
        # It waited for the GPU to cool.
        self.was_paused = False
        self.is_over = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._roles: dict[str, Role] = {}
        self._has_begun = False
        self._timer: asyncio.TimerHandle | None = None
        self._count_wall_time(START_S)

    @property
    def turns(self) -> list[Exchange]:
        """Those of the agent and its subagents, once they are stored. A side call may fail, and the work go on."""
        return [one for one in self.exchanges if self._roles[one.id] in (Role.MAIN, Role.SUBAGENT)] or self.exchanges

    def begin(self) -> None:
        """At each inference request."""
        if not self._has_begun:
            self._has_begun = True
            self._count_wall_time(0)

    def take(self, exchange: Exchange) -> None:
        """At the end of each inference request."""
        head = Exchange(exchange.method, exchange.path, exchange.backend)
        for name in ("id", "status", "ending", "connect_ns", "made_by_proxy", "held_ns", "stop"):
            setattr(head, name, getattr(exchange, name))
        self.exchanges.append(head)
        self._tasks.append(asyncio.create_task(self._follow(head)))

    def agent_ended(self) -> None:
        if self._timer:
            self._timer.cancel()

    async def wait_until_stored(self) -> None:
        await asyncio.gather(*self._tasks)

    async def _follow(self, exchange: Exchange) -> None:
        await self._context.recorder.wait_until_stored(exchange.id)
        role = self._roles[exchange.id] = await self._context.with_store(partial(_role_of, exchange.id))
        # An agent goes on without a title, and a subagent's stop is a result for its parent.
        if exchange.stop and not self.stop and role is Role.MAIN:
            self.stop = exchange.stop
            asyncio.get_running_loop().call_later(GRACE_S, self.is_over.set)

    def _count_wall_time(self, after_s: float) -> None:
        """The guard itself acts only at a request, and an agent that hangs in a tool sends none."""
        self.agent_ended()
        if limit := self._max_wall_time:
            self._timer = asyncio.get_running_loop().call_later(after_s + limit, self._run_out_of_time)

    def _run_out_of_time(self) -> None:
        reason = f"the agent was still at work, and --max-wall-time is {self._max_wall_time:g}"
        self.stop = self.stop or Stop("budget", reason)
        self.is_over.set()


def _role_of(exchange_id: str, store: Store) -> Role:
    entry = store.raw.find(exchange_id)
    turn = store.derived.turn(entry.seq) if entry else None
    return turn.role if turn else Role.MAIN
