"""A client's request, from its first byte to the end of its reply."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from captures.apis import api_of
from captures.exchange import Ending, Exchange, Headers
from captures.servers.observation import MODELS_PATH
from proxy.backend import key_variable
from proxy.http.headers import for_backend, key_in, storable, storable_target, without, without_credentials
from proxy.http.messages import text_headers
from proxy.http.refusal import OwnReply, Refusal
from proxy.listening.access import without_token
from proxy.relay.downstream import BufferedReply, Client, ClientGone, respond
from proxy.relay.memory import MemoryBudget
from proxy.relay.pipeline import Addition, Instruments, Pipeline
from proxy.relay.upstream import Room
from proxy.routing.router import Router
from proxy.settings import Settings
from proxy.workers.snapshots.link import SnapshotLink

log = logging.getLogger("tachograph")

# Far more than wait to be stored. An exchange that is never stored leaves its note behind.
_MAX_NOTES = 50_000


# Sees each inference request before the overrides and the guards do. It may hold it back, give it another
# body, which is not compressed, or answer it, and then it is not recorded.
RequestHook = Callable[[Exchange], Awaitable[OwnReply | None]]


class Note(NamedTuple):
    """What the log, the metrics and the spans need, and the record does not hold."""

    backend: str
    tracestate: str = ""


class Relay:
    def __init__(
        self,
        settings: Settings,
        instruments: Instruments,
        on_end: Callable[[Exchange], None],
        room: Room,
        snapshots: SnapshotLink | None = None,
        on_request: RequestHook | None = None,
    ) -> None:
        self._on_request, self._journal = on_request, instruments.recorder.journal
        self._settings, self._backends = settings, settings.by_backend()
        self._default = next(iter(self._backends))
        self._pipelines = {
            name: Pipeline(own, instruments, on_end, room, snapshots) for name, own in self._backends.items()
        }
        by_name_only = {other.name for other in settings.others if other.is_agents_own}
        by_model = {name: own for name, own in self._backends.items() if name not in by_name_only}
        self._router = Router(by_model, settings.routes) if len(by_model) > 1 else None
        self._takes_client_keys = {self._default, *by_name_only}
        if settings.run:
            self._takes_client_keys.clear()
        given = (other.backend.authorization for other in settings.others if not other.is_agents_own)
        self._others_keys = frozenset(key_in(key) for key in given if key)
        self._memory = MemoryBudget(settings.capacity.max_in_flight)
        self._handlers: set[asyncio.Task[object]] = set()
        self._notes: dict[str, Note] = {}
        self._known_to_need_a_key: set[str] = set()

    async def handle(
        self, request: web.BaseRequest, target: str, session: str | None, backend: str | None
    ) -> web.StreamResponse:
        """Reads a request, picks its backend and relays it. `backend` is the name in the URL. Raises Refusal."""
        if backend is not None and backend not in self._backends:
            raise Refusal(404, "unknown_backend", f"no backend has that name; they are {', '.join(self._backends)}")
        task, client = asyncio.current_task(), Client(request, self._memory)
        assert task
        self._handlers.add(task)
        try:
            headers = for_backend(text_headers(request.raw_headers), self._others_keys)
            headers = without_token(self._settings.access, headers)
            try:
                if api_of(request.method, target):
                    body, upload = await client.read_body(self._settings.capacity.max_body), None
                else:
                    body, upload = await client.read_start()
            except Refusal as refusal:
                name = backend or self._default
                exchange = self._exchange_of(request, target, headers, session, name)
                exchange.request_size = client.request_size
                self._pipelines[name].record_refusal(exchange, refusal)
                raise
            router = self._router if backend is None else None
            name = await router.choose(target, headers, body) if router else backend or self._default
            if name not in self._takes_client_keys:
                target, headers = without_credentials(target, headers)
            exchange = self._exchange_of(request, target, headers, session, name)
            exchange.request_body, exchange.held_ns = body, client.waited_ns
            exchange.request_size = (upload.length or len(body)) if upload else None
            if self._on_request and api_of(request.method, target):
                if answer := await self._on_request(exchange):
                    return respond(answer)
                if exchange.request_body is not body:
                    headers = without(headers, "content-encoding")
                    exchange.request_headers = storable(headers)
            if router and request.method == "GET" and not upload and target.rstrip("/") == MODELS_PATH:
                addition = await self._list_models(router, exchange, headers, client)
            else:
                addition = await self._pipelines[name].send(exchange, target, headers, client, upload)
            if addition.resent:
                exchange = addition.resent
                self._note(exchange, name, request)
            if exchange.status == 401 and name not in self._takes_client_keys and not self._settings.run:
                self._explain_refusal(name)
            # A turn that its client has had to the end must count.
            await self._journal.wait_for(exchange.id)
            return await self._conclude(exchange, client, addition)
        finally:
            client.release()
            self._handlers.discard(task)

    async def destination_of(self, model: str | None) -> tuple[Settings, Pipeline]:
        name = await self._router.backend_of(model, []) if self._router else self._default
        return self._backends[name], self._pipelines[name]

    def take_note(self, exchange_id: str) -> Note:
        return self._notes.pop(exchange_id, None) or Note(self._default)

    async def close(self, hurry: asyncio.Event) -> None:
        """Lets open exchanges finish until the drain time is over or `hurry` is set, then interrupts the rest."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.capacity.drain_timeout):
                while self._handlers and not hurry.is_set():
                    await asyncio.wait(self._handlers, timeout=0.05)
        for pipeline in self._pipelines.values():
            pipeline.is_closing = True
        for handler in self._handlers:
            handler.cancel()
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=1)
        if self._router:
            await self._router.close()

    def _exchange_of(
        self, request: web.BaseRequest, target: str, headers: Headers, session: str | None, name: str
    ) -> Exchange:
        """Without its body. `name` is its backend's."""
        settings, root = self._settings, self._backends[name].backend.root
        exchange = Exchange(request.method, storable_target(target), root, storable(headers))
        exchange.named_session = session if session and not settings.run else settings.session
        exchange.label = settings.label if exchange.named_session == settings.session else None
        self._note(exchange, name, request)
        return exchange

    def _note(self, exchange: Exchange, name: str, request: web.BaseRequest) -> None:
        # The standard lets a longer one be cut.
        tracestate = ",".join(request.headers.getall("tracestate", ()))[:512] if self._settings.tracing else ""
        if (name != self._default or tracestate) and api_of(exchange.method, exchange.path):
            self._notes[exchange.id] = Note(name, tracestate)
            if len(self._notes) > _MAX_NOTES:
                del self._notes[next(iter(self._notes))]

    def _explain_refusal(self, name: str) -> None:
        if not self._backends[name].backend.authorization and name not in self._known_to_need_a_key:
            self._known_to_need_a_key.add(name)
            cause = f"Backend {name} wants a key, and a client's goes only to {self._default}"
            log.warning("%s; set %s", cause, key_variable(name))

    async def _list_models(self, router: Router, exchange: Exchange, headers: Headers, client: Client) -> Addition:
        """Answers with the models of every backend. The record holds the default backend's own answer."""
        buffered, headers = BufferedReply(), without(headers, "accept-encoding")
        addition = await self._pipelines[self._default].send(exchange, MODELS_PATH, headers, buffered)
        if buffered.has_started:
            is_whole = exchange.status == 200 and exchange.ending is Ending.COMPLETE
            body = await router.with_other_models(bytes(buffered.body)) if is_whole else bytes(buffered.body)
            with suppress(ClientGone):
                buffered.pass_on(client, body)
        return addition

    async def _conclude(self, exchange: Exchange, client: Client, addition: Addition) -> web.StreamResponse:
        if addition.refusal:
            raise addition.refusal
        if addition.reply:
            return respond(addition.reply)
        assert client.response is not None
        with suppress(ClientGone):
            if addition.last_event:
                client.write(addition.last_event)
            if addition.last_event or exchange.ending is Ending.COMPLETE:
                await client.catch_up()
            else:
                await client.break_off()
        return client.response
