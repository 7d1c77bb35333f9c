"""The listening proxy: its own routes, the names in a URL, and an orderly start and end."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import web

from captures import jsonio
from captures.agents.base import Role
from captures.apis import api_of
from captures.errors import StoreDamaged
from captures.exchange import Exchange, Stop
from captures.store import prepare_store
from proxy.http.headers import SESSION_HEADER, split_names
from proxy.http.refusal import JSON, OwnReply, Refusal
from proxy.listening.access import check_browser, check_not_websocket, check_token, check_user
from proxy.listening.connection import Handler
from proxy.listening.listener import Listener
from proxy.metrics.registry import CONTENT_TYPE
from proxy.metrics.summary import Summary
from proxy.relay.downstream import respond
from proxy.relay.handler import Relay, RequestHook
from proxy.relay.pipeline import Instruments
from proxy.relay.survey import Check, Survey
from proxy.settings import Settings
from proxy.workers.snapshots.link import SnapshotLink
from proxy.workers.tracing.link import TracingLink

log = logging.getLogger("tachograph")

_HEALTH = "/_tachograph/health"


class RunHooks(NamedTuple):
    """For a proxy that serves one try of a run, and records with the run's instruments."""

    instruments: Instruments
    on_request: RequestHook
    on_end: Callable[[Exchange], None]


class Proxy:
    """Use it as `async with`. Leaving drains the open exchanges and stores everything."""

    def __init__(
        self,
        settings: Settings,
        on_turn: Callable[[Summary], None] = lambda _: None,
        pages: Handler | None = None,
        hooks: RunHooks | None = None,
    ) -> None:
        """`pages` answers what is under /_tachograph/, and checks the sender by its own rules."""
        self._settings, self._on_turn, self._pages = settings, on_turn, pages
        self._hooks = hooks
        # Set it to cut the draining short.
        self.hurry = asyncio.Event()
        self.port = settings.port
        self.inference_requests = 0
        self.has_relayed = False
        self._has_warned_of_unread = False
        self._survey: Survey | None = None
        self._last_main_stop: Stop | None = None
        self._unrecorded_stops: dict[str, Stop] = {}

    @property
    def final_stop(self) -> Stop | None:
        """The guard that ended the last main turn. A stop that the agent got past did not end the run."""
        return next(iter(self._unrecorded_stops.values()), self._last_main_stop)

    async def __aenter__(self) -> "Proxy":
        settings = self._settings
        # The recorder rebuilds a damaged store, and the journal holds the traffic meanwhile.
        with suppress(StoreDamaged):
            prepare_store(settings.captures)
        self._listener = Listener(self._handle, self._count_refusal)
        self._snapshots = None
        if settings.snapshots and settings.session:
            self._snapshots = SnapshotLink(settings.captures.folder, settings.session, settings.snapshots)
            await self._snapshots.start()
        self.port = await self._listener.open(settings.host, settings.port)
        self._instruments = self._hooks.instruments if self._hooks else Instruments(settings, self._take_turn)
        self._metrics, self.recorder = self._instruments.metrics, self._instruments.recorder
        room, on_request = self._listener.room_for_backend, self._hooks.on_request if self._hooks else None
        self._relay = Relay(settings, self._instruments, self._take_ending, room, self._snapshots, on_request)
        self._tracing = settings.tracing and TracingLink(settings.tracing, settings.captures, self._metrics)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.stop_accepting()
        if self._survey:
            await self._survey.close()
        await self._relay.close(self.hurry)
        await self._listener.close()
        if not self._hooks:
            await self._instruments.close()
        if self._snapshots:
            await self._snapshots.finish()
        if self._tracing:
            await self._tracing.finish(self.hurry)

    def check_backend(self, check: Check) -> None:
        """Logs the check's warning as soon as the backend's answers call for it."""
        self._survey = Survey(self._relay, check, self._has_had_a_turn)

    def _has_had_a_turn(self) -> bool:
        in_flight = self.recorder.journal.in_flight.values()
        return bool(self.inference_requests) or any(pending.is_inference for pending in in_flight)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._route(request)
        except Refusal as refusal:
            self._count_refusal(refusal)
            log.warning("Refused a request with %d: %s", refusal.reply.status, refusal.message)
            response = respond(refusal.reply_in(api_of(request.method, request.raw_path)))
            response.force_close()
            return response

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        settings, access, target = self._settings, self._settings.access, request.raw_path
        path = target.partition("?")[0]
        is_page = f"{path}/".startswith("/_tachograph/") and path != _HEALTH
        if is_page and self._pages:
            return await self._pages(request)
        if _is_icon_of_a_page(request, path):
            return web.Response(status=204)
        check_browser(access, request.headers, settings.host)
        if not target.startswith("/") or request.method == "CONNECT":
            raise Refusal(400, "not_a_forward_proxy", "use this address as the base URL, not as an HTTP proxy")
        if path == _HEALTH:
            return self._health(request)
        if request.method == "OPTIONS" and "Origin" in request.headers and access.needs_token:
            return _preflight_reply(request)
        check_token(access, request.headers)
        if path == "/metrics":
            return web.Response(body=self._metrics.render(), headers={"Content-Type": CONTENT_TYPE})
        if is_page:
            raise Refusal(404, "not_found", "this proxy has no monitor")
        check_not_websocket(request.headers)
        if settings.has_backend_key:
            await check_user(access, request, "spend the backend's key")
        names = split_names(target, request.headers.get(SESSION_HEADER), has_backends=bool(settings.backend_name))
        self.has_relayed = True
        return await self._relay.handle(request, *names)

    def _count_refusal(self, refusal: Refusal) -> None:
        self._metrics.refusals.labels(refusal.reply.status).inc()

    def _health(self, request: web.BaseRequest) -> web.Response:
        recorder = self.recorder
        report: dict[str, Any] = {"status": "degraded" if recorder.trouble else "ok", "recording": not recorder.trouble}
        # Container health checks have no token, and get no details.
        with suppress(Refusal):
            check_token(self._settings.access, request.headers)
            report |= {
                "problem": recorder.trouble,
                "in_flight": len(recorder.journal.in_flight),
                "backlog": recorder.backlog,
                "backlog_bytes": recorder.journal.memory_bytes,
                "dropped": recorder.dropped,
            }
        # 200 even when degraded: a supervisor that restarted the proxy would end the relay, and fix nothing.
        return respond(OwnReply(200, JSON, jsonio.dumps(report)))

    def _take_ending(self, exchange: Exchange) -> None:
        self.inference_requests += 1
        if self._hooks:
            self._hooks.on_end(exchange)
        if exchange.stop:
            self._metrics.stops.labels(exchange.stop.code).inc()
            self._unrecorded_stops = {exchange.id: exchange.stop}
            if self.recorder.trouble:
                log.warning("%s", exchange.stop.message)

    def _take_turn(self, turn: Summary) -> None:
        turn.backend, tracestate = self._relay.take_note(turn.id)
        self._metrics.count(turn)
        if self._tracing:
            self._tracing.send(turn.id, turn.backend, tracestate)
        self._unrecorded_stops.pop(turn.id, None)
        if turn.role == Role.MAIN:
            self._last_main_stop = turn.stop
        if turn.not_analysed and self._settings.limits.any_set and not self._has_warned_of_unread:
            self._has_warned_of_unread = True
            log.warning("The error cap cannot see the calls and tokens of some requests: %s", turn.not_analysed)
        if turn.analysis_failed:
            log.error("Exchange %s is stored raw: %s", turn.id, turn.not_analysed)
        self._on_turn(turn)


def _is_icon_of_a_page(request: web.BaseRequest, path: str) -> bool:
    """A browser asks for it beside the monitor's plain text, which sends no Referer. It is not the agent's traffic."""
    headers = request.headers
    return path == "/favicon.ico" and "Referer" not in headers and headers.get("Accept", "").startswith("image/")


def _preflight_reply(request: web.BaseRequest) -> web.Response:
    """A browser sends no token with this question, so it cannot go to the backend. Its origin has been checked."""
    allowed = {
        "Access-Control-Allow-Origin": request.headers["Origin"],
        "Access-Control-Allow-Methods": request.headers.get("Access-Control-Request-Method", "POST"),
        "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
    }
    return web.Response(status=204, headers=allowed)
