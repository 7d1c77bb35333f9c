"""Answers requests with the recorded bytes."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from captures.apis import CHAT, api_of
from captures.apis.base import Api
from captures.exchange import Ending, Exchange, header
from captures.output.sharing import REDACTED
from proxy.http.headers import split_names, storable_target, without
from proxy.http.messages import ReplyHead
from proxy.http.refusal import STOP_STATUS, Refusal, stop_event, stop_reply
from proxy.listening.access import check_browser, check_not_websocket, check_token, check_user
from proxy.relay.downstream import Client, ClientGone, respond
from proxy.relay.memory import MemoryBudget
from proxy.settings import Access, Capacity
from replay.playback.library import Library, Miss


class Player:
    def __init__(
        self, library: Library, speed: float | None, access: Access, host: str, log: Callable[[str], None]
    ) -> None:
        """With no `speed`, each reply goes at once."""
        self._library, self._speed, self._access, self._host, self._log = library, speed, access, host, log
        self._memory = MemoryBudget(Capacity().max_in_flight)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        began, client = time.monotonic(), Client(request, self._memory)
        api = api_of(request.method, request.path) or CHAT
        try:
            check_browser(self._access, request.headers, self._host)
            check_token(self._access, request.headers)
            await check_user(self._access, request, "read the captures")
            check_not_websocket(request.headers)
            path = storable_target(split_names(request.raw_path, None)[0])
            body = await client.read_body(Capacity().max_body)
            found = self._library.find(request.method, path, request.headers.get("Content-Encoding", ""), body)
            if isinstance(found, Miss):
                # A lookup expects a 404. A turn gets the one status that agents show and do not retry.
                raise Refusal(STOP_STATUS if found.nearest_turn else 404, "playback_miss", found.explanation)
        except Refusal as refusal:
            self._log(f"{refusal.reply.status} {refusal.message}")
            return respond(refusal.reply_in(api))
        finally:
            client.release()
        self._log(f"{found.status} {request.method} {path}")
        is_stream = api.framing in header(found.response_headers, "content-type")
        if found.stop and not found.made_by_proxy and not is_stream:
            await self._wait(began, found.duration_ns or 0)
            return respond(stop_reply(found.stop, api))
        with suppress(ClientGone):
            await self._play(found, api, client, began)
        assert client.response is not None
        return client.response

    async def _play(self, exchange: Exchange, api: Api, client: Client, began: float) -> None:
        was_cut = exchange.stop is not None and not exchange.made_by_proxy
        headers = [(name, value) for name, value in exchange.response_headers if value != REDACTED]
        # The client of a cut stream got whole events only.
        left = len(exchange.response_body) - (_unfinished(exchange, api) if was_cut else 0)
        await self._wait(began, exchange.reads[0][1] if exchange.reads else 0)
        stale = ("date", "content-length") if was_cut else ("date",)
        client.start(ReplyHead(exchange.status or 200, None, without(headers, *stale)))
        for data, at_ns in exchange.chunks():
            await self._wait(began, at_ns)
            if left > 0 and client.write(data[:left]):
                await client.catch_up()
            left -= len(data)
        await self._wait(began, exchange.duration_ns or 0)
        if exchange.stop and was_cut:
            client.write(stop_event(exchange.stop, api, exchange.response_body))
        elif not (exchange.ending is Ending.COMPLETE or exchange.made_by_proxy or _ends_whole(exchange, api)):
            await client.break_off()

    async def _wait(self, began: float, at_ns: int) -> None:
        if self._speed and (wait_s := began + at_ns / 1e9 / self._speed - time.monotonic()) > 0:
            await asyncio.sleep(wait_s)


def _unfinished(exchange: Exchange, api: Api) -> int:
    parser = api.framing.parser()
    parser.feed(exchange.response_body)
    return parser.unfinished


def _ends_whole(exchange: Exchange, api: Api) -> bool:
    """Its client left on seeing the last event, before the backend had closed the reply."""
    return exchange.ending is Ending.CLIENT_LEFT and api.has_ended(exchange.response_body)
