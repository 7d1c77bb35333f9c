"""The listening proxy: its own routes, the session in a URL, and an orderly start and end."""

import asyncio
import logging
import resource
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote

import uvloop
from aiohttp import web

from captures import jsonio
from captures.errors import StoreUnavailable, TachographError
from captures.exchange import Exchange, Stop
from captures.sessions.roles import Role
from captures.store.database import FILE_NAME, Database
from proxy.access import check_browser, check_token
from proxy.downstream import respond
from proxy.headers import SESSION_HEADER
from proxy.metrics import CONTENT_TYPE, Metrics
from proxy.recorder.link import RecorderLink
from proxy.recorder.messages import Summary
from proxy.refusal import JSON, OwnReply, Refusal
from proxy.relay import Relay
from proxy.settings import Settings

log = logging.getLogger("tachograph")

Result = TypeVar("Result")

MAX_SESSION_CHARS = 200
_HEADER_BYTES = 1 << 16


class Proxy:
    """Use it as `async with`. Leaving drains the open exchanges and stores everything."""

    def __init__(self, settings: Settings, on_turn: Callable[[Summary], None] = lambda _: None) -> None:
        self._settings, self._on_turn = settings, on_turn
        self._metrics = Metrics()
        # Set it to cut the draining short.
        self.hurry = asyncio.Event()
        self.port = settings.port
        self.inference_requests = 0
        self._last_main_stop: Stop | None = None
        self._unrecorded_stops: dict[str, Stop] = {}

    @property
    def final_stop(self) -> Stop | None:
        """The guard that ended the last main turn. A stop that the agent got past did not end the run."""
        return next(iter(self._unrecorded_stops.values()), self._last_main_stop)

    @property
    def dropped(self) -> int:
        return self._recorder.dropped

    async def __aenter__(self) -> "Proxy":
        settings = self._settings
        _check_store(settings)
        _allow_many_connections()
        self._server = web.Server(
            self._handle,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=_http_log(),
            max_line_size=_HEADER_BYTES,
            max_field_size=_HEADER_BYTES,
        )
        try:
            loop = asyncio.get_running_loop()
            self._listener = await loop.create_server(self._server, settings.host, settings.port, backlog=2048)
        except OSError as error:
            reason = str(error.strerror or error).rpartition(": ")[2].lower()
            fix = "choose another --port or --host"
            raise TachographError(f"cannot listen on {settings.host}:{settings.port}: {reason}; {fix}") from error
        self.port = self._listener.sockets[0].getsockname()[1]
        self._recorder = RecorderLink(settings, self._metrics, self._take_turn)
        self._relay = Relay(settings, self._recorder, self._metrics, self._take_ending)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.close()
        self._server.pre_shutdown()
        await self._relay.close(self.hurry)
        await self._server.shutdown(0.2)
        await self._recorder.finish()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        access = self._settings.access
        try:
            check_browser(access, request.headers, self._settings.host)
            target = request.raw_path
            if not target.startswith("/") or request.method == "CONNECT":
                raise Refusal(400, "not_a_forward_proxy", "use this address as the base URL, not as an HTTP proxy")
            path = target.partition("?")[0]
            if path == "/_tachograph/health":
                return self._health(request)
            if not _is_preflight(request):
                check_token(access, request.headers)
            if path == "/metrics":
                return web.Response(body=self._metrics.render(), headers={"Content-Type": CONTENT_TYPE})
            if f"{path}/".startswith("/_tachograph/"):
                raise Refusal(404, "not_found", "no such route; /_tachograph/health and /metrics are the proxy's own")
            if _is_preflight(request) and access.token:
                return _preflight_reply(request)
            return await self._relay.handle(request, *_split_session(target, request.headers.get(SESSION_HEADER)))
        except Refusal as refusal:
            self._metrics.refusals.labels(refusal.reply.status).inc()
            log.warning("Refused a request with %d: %s", refusal.reply.status, refusal.message)
            response = respond(refusal.reply)
            response.force_close()
            return response

    def _health(self, request: web.BaseRequest) -> web.Response:
        recorder = self._recorder
        report: dict[str, Any] = {"status": "degraded" if recorder.trouble else "ok", "recording": not recorder.trouble}
        # Container health checks have no token, and get no details.
        with suppress(Refusal):
            check_token(self._settings.access, request.headers)
            report |= {
                "problem": recorder.trouble,
                "in_flight": len(recorder.backlog.in_flight),
                "backlog": recorder.backlog.ended,
                "backlog_bytes": recorder.backlog.ended_bytes,
                "dropped": recorder.dropped,
            }
        # 200 even when degraded: a supervisor that restarted the proxy would end the relay and the backlog with it.
        return respond(OwnReply(200, JSON, jsonio.dumps(report)))

    def _take_ending(self, exchange: Exchange) -> None:
        self.inference_requests += 1
        if exchange.stop:
            self._metrics.stops.labels(exchange.stop.code).inc()
            self._unrecorded_stops = {exchange.id: exchange.stop}
            if self._recorder.trouble:
                log.warning("%s", exchange.stop.message)

    def _take_turn(self, turn: Summary) -> None:
        self._metrics.count(turn)
        self._unrecorded_stops.pop(turn.exchange_id, None)
        if turn.role is Role.MAIN:
            self._last_main_stop = turn.stop
        if turn.analysis_failure:
            log.error("Exchange %s is stored raw: %s", turn.exchange_id, turn.not_analysed)
        self._on_turn(turn)


def run_loop(main: Coroutine[Any, Any, Result]) -> Result:
    return uvloop.run(main)


def _split_session(target: str, named_in_header: str | None) -> tuple[str, str | None]:
    session = named_in_header or None
    if target.startswith("/s/"):
        path, mark, query = target[3:].partition("?")
        name, _, rest = path.partition("/")
        session, target = unquote(name), f"/{rest}{mark}{query}"
    if session is not None and not is_session_name(session):
        raise Refusal(400, "bad_session", f"a session's name is 1 to {MAX_SESSION_CHARS} printable characters")
    return target, session


def is_session_name(name: str) -> bool:
    return 0 < len(name) <= MAX_SESSION_CHARS and name.isprintable()


def _is_preflight(request: web.BaseRequest) -> bool:
    return request.method == "OPTIONS" and "Origin" in request.headers


def _preflight_reply(request: web.BaseRequest) -> web.Response:
    """A browser sends no token with this question, so it cannot go to the backend. Its origin has been checked."""
    allowed = {
        "Access-Control-Allow-Origin": request.headers["Origin"],
        "Access-Control-Allow-Methods": request.headers.get("Access-Control-Request-Method", "POST"),
        "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
    }
    return web.Response(status=204, headers=allowed)


def _check_store(settings: Settings) -> None:
    try:
        Database(settings.captures, write=True, wait_s=2).close()
    except StoreUnavailable as error:
        # A store that exists may come back, and the recorder reports on it. A folder that cannot be made is a mistake.
        if not (settings.captures / FILE_NAME).exists():
            raise StoreUnavailable(f"{error}; choose another folder with --captures") from error


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))


def _http_log() -> logging.Logger:
    """aiohttp's own messages quote the offending request, which may hold a key."""

    def without_request(record: logging.LogRecord) -> bool:
        kind = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else "unknown cause"
        record.msg, record.args, record.exc_info = "A request could not be handled (%s)", (kind,), None
        return True

    logger = log.getChild("http")
    logger.filters = [without_request]
    return logger
