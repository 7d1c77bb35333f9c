"""What every kind of run shares: readiness, launching, order, warm-up, heat, and going on where it stopped."""

import asyncio
import json
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from captures.apis import CHAT
from captures.apis.base import Api, ListApi
from captures.apis.reader import read_reply
from captures.errors import StoreError, TachographError
from captures.exchange import Ending, Exchange, new_id
from captures.jsonio import Json, as_dict, shorten
from captures.sessions.limits import NO_TEMPERATURE
from captures.store import Location, Store
from captures.store.runs import SETUP
from captures.wire.request import Request
from proxy.backend import Backend
from proxy.settings import Overrides
from replay.runs.launch import Launched
from replay.runs.plan import Target, Unit
from replay.runs.readiness import NOT_READY, Readiness, check_readiness, is_answering
from replay.runs.rows import Row, row_of
from replay.runs.sender import BackendClient, RunContext
from replay.runs.state import RunState

log = logging.getLogger("tachograph")

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class RunInputs:
    """What only the user can give. A stored run may come from anyone, so no key or command is taken from one."""

    # By name, each with its credentials.
    backends: Mapping[str, Backend]
    start_commands: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class WarmUp:
    # None leaves the field out: mlx-lm would try to download a name that was made up.
    model: str | None = None
    api: Api = CHAT
    # The fields with which the server loads the model differently.
    settings: Json = field(default_factory=dict)

    def body(self) -> bytes:
        prompt, api = f"[{new_id()[:8]}]\nSay OK.", self.api
        asked = {api.prompt_field: [{"role": "user", "content": prompt}] if isinstance(api, ListApi) else prompt}
        limit: Json = {api.max_tokens_fields[0]: 8}
        if api.sampling_field:
            limit = {api.sampling_field: as_dict(self.settings.get(api.sampling_field)) | limit}
        named = {"model": self.model} if self.model else {}
        return json.dumps({**named, **asked, **self.settings, **limit, "stream": True}).encode()


class Engine(ABC):
    def __init__(self, captures: Location, run: RunState, inputs: RunInputs) -> None:
        self.run, self.inputs = run, inputs
        self.plan = plan = run.plan
        # Told what is being done, and how much more of the plan is settled, whether sent or passed over.
        self.on_progress: Callable[[str, int], None] = lambda doing, settled: None
        # Those that its requests name, if they were recorded.
        self.recorded_models: list[str] = []
        self.context = RunContext(captures, run.id, plan.cuts, plan.limits)
        self.clients: dict[str, BackendClient] = {}
        self._units = plan.units
        self._warm: set[str] = set()
        # The backend and the model that worked last. On a shared GPU, any other may have to be loaded again.
        self._loaded: tuple[str, str] | None = None
        # Backends that went away with work still to do. It is left for a resume.
        self._gone: set[str] = set()
        with Store(captures) as store:
            self.prepare(store)
        self.planned = plan.size * len(plan.backends)
        self.settled = self.planned - sum(self._left_for(target.name) for target in plan.backends)

    @abstractmethod
    def prepare(self, store: Store) -> None:
        """Reads what an earlier attempt has done."""

    @abstractmethod
    def left(self, backend: str, unit: Unit) -> int:
        """How much of the unit was still to do at the start, in the terms of the plan's `size`."""

    @abstractmethod
    async def play(self, backend: str, unit: Unit) -> None: ...

    async def warm_up_for(self, unit: Unit) -> WarmUp:
        """What loads the model that the unit will ask for."""
        return WarmUp()

    async def conclude(self) -> None:  # noqa: B027
        """Runs when the backends are done, and any that were launched are stopped."""

    async def execute(self) -> None:
        run = self.run.head
        async with self.context as context:
            if (stop := await context.thermal_verdict()) and stop.code == NO_TEMPERATURE:
                raise TachographError(stop.reason)
            run.writer, run.ended_at = context.recorder.writer, None
            self.run.host = replace(self.run.host, gpus=self.run.host.gpus or await context.gpu_names())
            await self.save()
            # Its start takes the processor for a moment, which would show in the first figures.
            await context.recorder.wait_until_ready()
            await self._work()
            await self.conclude()
            run.writer, run.ended_at = None, None if self._gone else time.time()
            await self.save()

    async def save(self) -> None:
        stored = self.run.to_stored()
        await self.context.write(lambda runs: runs.save(stored))

    async def keep(self, row: Json) -> None:
        await self.context.write(lambda runs: runs.add_row(self.run.id, row))

    def session(self, backend: str, unit: Unit | None = None) -> str:
        return f"{self.run.id}.{backend}.{f'{unit.source + 1}.{unit.repeat}' if unit else SETUP}"

    def model_of(self, backend: str) -> str | None:
        return self.run.readiness[backend].model if backend in self.run.readiness else None

    def row(self, store: Store, exchange: Exchange, backend: str, unit: Unit, number: int) -> Row:
        entry = store.raw.find(exchange.id)
        if entry is None:
            raise StoreError(f"a turn could not be stored; go on with `--resume {self.run.id}`")
        source = self.plan.source_names[unit.source]
        return row_of(store, entry.seq, backend=backend, source=source, repeat=unit.repeat, turn=number)

    async def has_gone(self, backend: str, exchange: Exchange) -> bool:
        """Whether the exchange failed because the backend is no longer there."""
        was_refused = exchange.ending is Ending.UNREACHABLE and exchange.connect_ns is None
        if not was_refused and (exchange.made_by_proxy or exchange.status not in NOT_READY):
            return False
        if backend in self._gone:
            return True
        client, model, timeout_s = self.clients[backend], self.model_of(backend), self.plan.ready_timeout
        readiness = await check_readiness(client, self.session(backend), model, self.recorded_models, timeout_s)
        if readiness.status != "ok":
            self._lose(backend, readiness.reason)
        return backend in self._gone

    async def pause_if_hot(self) -> None:
        if stop := await self.context.thermal_verdict():
            log.warning("Paused until the GPU cools: %s", stop.reason)
            self.run.paused = stop.reason
            try:
                await self.save()
                await self.context.wait_until_cool()
            finally:
                # A try's request may be given up while it waits.
                self.run.paused = None
            await self.save()

    def _left_for(self, backend: str) -> int:
        return sum(self.left(backend, unit) for unit in self._units)

    async def _work(self) -> None:
        targets = {target.name: target for target in self.plan.backends if self._left_for(target.name)}
        launched = [name for name in targets if name in self.inputs.start_commands]
        await asyncio.gather(*(self._connect(target) for name, target in targets.items() if name not in launched))
        await self.save()
        for backend, units in self.plan.batches([name for name in targets if name in self.clients]):
            await self._play_batch(backend, units)
        # One at a time, so that they can share a port and a GPU.
        for name in launched:
            await self._launch_and_play(targets[name])

    async def _launch_and_play(self, target: Target) -> None:
        name, client = target.name, self.context.client_for(self.inputs.backends[target.name], Overrides())
        if await is_answering(client, self.session(name)):
            reason = f"something answers at {target.url} already; stop it, or leave out the start command"
            self._take_readiness(target, Readiness("startup_failure", reason))
            await self.save()
            return
        server = Launched(self.inputs.start_commands[name])
        try:
            await self._connect(target, server)
            await self.save()
            if name in self.clients:
                await self._play_batch(name, self._units)
        finally:
            await server.stop()

    async def _connect(self, target: Target, server: Launched | None = None) -> None:
        name = target.name
        self.on_progress(f"waiting for {name}", 0)
        # A resumed run must go on with the model that it began with.
        wanted = target.overrides.model or self.model_of(name)
        plain = self.context.client_for(self.inputs.backends[name], Overrides())
        session, timeout_s = self.session(name), self.plan.ready_timeout
        readiness = await check_readiness(plain, session, wanted, self.recorded_models, timeout_s, server)
        readiness.model = readiness.model or wanted
        self._take_readiness(target, readiness)

    def _take_readiness(self, target: Target, readiness: Readiness) -> None:
        name = target.name
        if readiness.status != "ok" and self._left_for(name) < self.plan.size:
            self._lose(name, readiness.reason)
            return
        self.run.readiness[name] = readiness
        if readiness.status == "ok":
            overrides = replace(target.overrides, model=readiness.model)
            self.clients[name] = self.context.client_for(self.inputs.backends[name], overrides)
        else:
            self.on_progress(f"{name} did not start", self.plan.size)

    def _lose(self, backend: str, reason: str | None) -> None:
        if backend not in self._gone:
            log.warning("%s went away: %s", backend, reason)
        self._gone.add(backend)
        self.run.readiness[backend].reason = f"it went away, and its other turns are not sent: {reason}"

    async def _play_batch(self, backend: str, units: list[Unit]) -> None:
        units = [unit for unit in units if self.left(backend, unit)]
        if units:
            await self._warm_up(backend, units[0])
        await in_parallel(partial(self._play_unless_gone, backend), units, self.plan.concurrency)

    async def _play_unless_gone(self, backend: str, unit: Unit) -> None:
        if backend in self._gone:
            self.on_progress(f"{backend} has gone", self.left(backend, unit))
            return
        # Units that run at once share the load of a model, and a warm-up among them would disturb their times.
        if self.plan.concurrency == 1:
            await self._warm_up(backend, unit)
        await self.play(backend, unit)

    async def _warm_up(self, backend: str, unit: Unit) -> None:
        """Loads the model, unless it worked last. A failure is only noted: the turns will show whether it works."""
        warm_up = await self.warm_up_for(unit)
        wanted = (backend, f"{self.model_of(backend) or warm_up.model} {warm_up.settings}")
        if wanted == self._loaded or backend in self._gone:
            return
        requests = min(1, self.plan.warmup) if backend in self._warm else self.plan.warmup
        self._loaded = wanted
        self._warm.add(backend)
        for _ in range(requests):
            self.on_progress(f"{backend}: warming up", 0)
            await self.pause_if_hot()
            session = f"{self.session(backend)}.{new_id()[:8]}"
            exchange = await self.clients[backend].send(session, warm_up.body(), warm_up.api.path)
            stop = exchange.stop
            if problem := (stop and stop.reason) or exchange.error or read_reply(exchange, Request()).error:
                self.run.readiness[backend].warmup_failure = shorten(problem, 300)
                await self.save()
                return


async def in_parallel(work: Callable[[Item], Awaitable[object]], items: Iterable[Item], at_once: int) -> None:
    """The first failure ends all of it, and is raised as itself."""
    waiting = iter(items := list(items))

    async def worker() -> None:
        for item in waiting:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(at_once, len(items))):
                group.create_task(worker())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
