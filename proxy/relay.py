"""A client's request, from its first byte to the end of its reply."""

import asyncio
from contextlib import suppress

from aiohttp import web

from captures.exchange import Ending, Exchange
from proxy.access import without_token
from proxy.downstream import Client, respond
from proxy.headers import for_backend, storable, storable_target
from proxy.memory import Allowance, MemoryBudget
from proxy.pipeline import Pipeline
from proxy.refusal import OwnReply
from proxy.settings import Settings
from proxy.upstream import ClientGone


class Relay:
    def __init__(self, settings: Settings, pipeline: Pipeline) -> None:
        self._settings, self._pipeline = settings, pipeline
        self._memory = MemoryBudget(settings.capacity.max_in_flight)
        self._handlers: set[asyncio.Task[object]] = set()

    async def handle(self, request: web.BaseRequest, target: str, session: str | None) -> web.StreamResponse:
        task, allowance, client = asyncio.current_task(), Allowance(self._memory), Client(request)
        assert task
        self._handlers.add(task)
        try:
            body = await client.read_body(self._settings.capacity.max_body, allowance)
            headers = without_token(self._settings.access, for_backend(request.headers.items()))
            exchange = Exchange(request.method, storable_target(target), self._settings.backend.root)
            exchange.request_headers, exchange.request_body = storable(headers), body
            exchange.named_session = session or self._settings.session
            exchange.label = self._settings.label if exchange.named_session == self._settings.session else None
            own_reply = await self._pipeline.send(exchange, target, headers, client, allowance)
            return await self._conclude(exchange, client, own_reply)
        finally:
            allowance.give_back()
            self._handlers.discard(task)

    async def close(self, hurry: asyncio.Event) -> None:
        """Lets open exchanges finish until the drain time is over or `hurry` is set, then interrupts the rest."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.capacity.drain_timeout):
                while self._handlers and not hurry.is_set():
                    await asyncio.wait(self._handlers, timeout=0.05)
        self._pipeline.is_closing = True
        for handler in self._handlers:
            handler.cancel()
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=1)
        await self._pipeline.close()

    async def _conclude(self, exchange: Exchange, client: Client, own: OwnReply | bytes | None) -> web.StreamResponse:
        if isinstance(own, OwnReply):
            return respond(own)
        assert client.response is not None
        with suppress(ClientGone):
            if own:
                await client.write(own)
            if own or exchange.ending is Ending.COMPLETE:
                await client.catch_up()
            else:
                await client.break_off()
        return client.response
