"""One request through the proxy: read it, ask the guards, send it on, and hand the capture to the recorder."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from captures.exchange import Ending, Exchange, Headers, Stop
from captures.wire.apis import CHAT
from captures.wire.reader import read_request
from proxy.access import without_token
from proxy.capture import Capture
from proxy.downstream import Client, respond
from proxy.headers import for_backend, storable, storable_target
from proxy.lag import LagMonitor
from proxy.memory import Allowance, MemoryBudget
from proxy.metrics import Metrics
from proxy.overrides import apply_overrides
from proxy.recorder.link import RecorderLink
from proxy.refusal import OwnReply, Refusal, stop_as_text, stop_event, stop_reply
from proxy.settings import Settings
from proxy.upstream import ClientGone, Transfer, Upstream

log = logging.getLogger("tachograph")


class Relay:
    def __init__(
        self, settings: Settings, recorder: RecorderLink, metrics: Metrics, on_end: Callable[[Exchange], None]
    ) -> None:
        self._settings, self._recorder, self._metrics, self._on_end = settings, recorder, metrics, on_end
        self._upstream = Upstream(settings.backend, settings.cuts, settings.capacity.max_body)
        self._memory = MemoryBudget(settings.capacity.max_in_flight)
        self._lag = LagMonitor(metrics.loop_lag.observe)
        self._is_guarded = settings.cuts.any_set or settings.limits.any_set
        self._handlers: set[asyncio.Task[object]] = set()
        self._is_closing = False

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
            own_reply = await self._record(Capture(exchange), client, target, headers, allowance)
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
        self._is_closing = True
        for handler in self._handlers:
            handler.cancel()
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=1)
        self._lag.close()
        await self._upstream.close()

    async def _record(
        self, capture: Capture, client: Client, target: str, headers: Headers, allowance: Allowance
    ) -> OwnReply | bytes | None:
        """Returns what the proxy has to add: a whole reply, or the last event of one that has begun."""
        exchange = capture.exchange
        self._override(capture)
        self._recorder.open(capture)
        self._metrics.in_flight.inc(capture.api is not None)
        try:
            if capture.api and self._is_guarded and (stop := await self._recorder.admit(capture)):
                exchange.stop = stop
                capture.end(Ending.STOPPED)
                return self._answer(capture)
            transfer = Transfer(self._upstream, capture, client, allowance)
            await transfer.run(target, headers)
            if client.response is None:
                return self._answer(capture)
            return stop_event(exchange.stop) if exchange.stop and transfer.can_inject else None
        except asyncio.CancelledError:
            capture.end(Ending.INTERRUPTED if self._is_closing else Ending.CLIENT_LEFT)
            raise
        finally:
            capture.end(Ending.INTERRUPTED, "the proxy failed while relaying")
            exchange.suspect += self._lag.doubts_since(capture.began_ns)
            self._metrics.in_flight.dec(capture.api is not None)
            self._recorder.close(capture)
            if capture.api:
                self._on_end(exchange)

    def _override(self, capture: Capture) -> None:
        if capture.api is CHAT and self._settings.overrides.any_set:
            try:
                apply_overrides(self._settings.overrides, capture.exchange)
            except ValueError as error:
                log.warning("A request went on without the overrides, because it cannot be read: %s", error)

    def _answer(self, capture: Capture) -> OwnReply:
        exchange = capture.exchange
        if exchange.stop:
            reply = self._stop_reply(capture, exchange.stop)
        else:
            code = "backend_unreachable" if exchange.ending is Ending.UNREACHABLE else "reply_too_large"
            reply = Refusal(502, code, exchange.error or "the client left").reply
        if exchange.ending is not Ending.CLIENT_LEFT:
            capture.answered_by_proxy(reply)
        return reply

    def _stop_reply(self, capture: Capture, stop: Stop) -> OwnReply:
        if self._settings.stop_as_text and capture.api is CHAT:
            with suppress(ValueError, RecursionError):
                return stop_as_text(stop, stream=read_request(capture.exchange).stream)
        return stop_reply(stop)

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
