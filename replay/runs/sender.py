"""Sends a run's requests through the live pipeline, with nobody at the other end."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Self, TypeVar

from captures.apis import CHAT, api_of
from captures.exchange import Exchange, Stop
from captures.sessions.limits import Limits
from captures.store import Location, Store
from captures.store.runs import Runs
from proxy.backend import Backend
from proxy.relay.downstream import Sink
from proxy.relay.pipeline import Instruments, Pipeline
from proxy.settings import Cuts, Overrides, Settings

Result = TypeVar("Result")

# Without it, a run would pause again after every turn.
COOLING_MARGIN_C = 5
# The only headers that a run sends, beside the backend's own key. None of the recording's is used.
_HEADERS = [("Content-Type", "application/json"), ("User-Agent", "tachograph")]


class RunContext:
    """What a run works with: one recorder, and the store on a thread so that waiting for it delays no timestamp."""

    def __init__(self, captures: Location, run: str, cuts: Cuts, limits: Limits) -> None:
        self.run = run
        self._settings = Settings(Backend(""), captures, cuts=cuts, limits=limits)
        self._thread = ThreadPoolExecutor(1)

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        self._store = await loop.run_in_executor(self._thread, lambda: Store(self._settings.captures, write=True))
        self.instruments = Instruments(self._settings)
        self.recorder, self._sampler = self.instruments.recorder, self.instruments.sampler
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.instruments.close()
        await self.with_store(Store.close)
        self._thread.shutdown()

    async def with_store(self, work: Callable[[Store], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, self._store)

    async def write(self, change: Callable[[Runs], None]) -> None:
        def in_a_transaction(store: Store) -> None:
            with store.db.writing():
                change(store.runs)

        await self.with_store(in_a_transaction)

    async def gpu_names(self) -> list[str]:
        return [gpu.name or "unnamed GPU" for gpu in await self._sampler.gpus()]

    async def thermal_verdict(self) -> Stop | None:
        return await self._sampler.verdict()

    async def wait_until_cool(self) -> None:
        while not self._sampler.is_known_cool(COOLING_MARGIN_C):  # noqa: ASYNC110
            await asyncio.sleep(0.2)

    def settings_for(self, backend: Backend, overrides: Overrides, cuts: Cuts | None = None) -> Settings:
        # Heat pauses a run between turns. Cutting a turn would count against the backend.
        limits, cuts = replace(self._settings.limits, max_gpu_temp=None), cuts or self._settings.cuts
        return replace(self._settings, backend=backend, overrides=overrides, cuts=cuts, limits=limits)

    def client_for(self, backend: Backend, overrides: Overrides, cuts: Cuts | None = None) -> "BackendClient":
        pipeline = Pipeline(self.settings_for(backend, overrides, cuts), self.instruments)
        # Only an interrupt, or a readiness check's own deadline, cancels a request here.
        pipeline.is_closing = True
        return BackendClient(self, pipeline, backend)


class BackendClient:
    """Sends requests to one backend."""

    def __init__(self, context: RunContext, pipeline: Pipeline, backend: Backend) -> None:
        self._context, self._pipeline, self._backend = context, pipeline, backend

    async def send(
        self,
        session: str,
        body: bytes | None,
        path: str = CHAT.path,
        *,
        is_borrowed: bool = False,
        is_ours: bool = True,
    ) -> Exchange:
        """With no body it is a GET. A turn returns once it is stored, so that no backlog builds up.

        A request that is not ours shows what an agent would get, so a refusal of its `max_tokens` stands.
        """
        headers = [*_HEADERS, *(api_of("POST", path) or CHAT).required_headers]
        exchange = Exchange("GET" if body is None else "POST", path, self._backend.root, headers, body or b"")
        exchange.named_session, exchange.run, exchange.history_is_borrowed = session, self._context.run, is_borrowed
        exchange = (await self._pipeline.send(exchange, path, headers, Sink(), is_ours=is_ours)).resent or exchange
        # A lookup checks the server. Its deadline, and the time to readiness, must not include the store's time.
        if api_of(exchange.method, path):
            await self._context.recorder.wait_until_stored(exchange.id)
        return exchange
