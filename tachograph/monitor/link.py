"""The monitor, as the server sees it. Its process starts with the first visitor, so it costs nothing until then."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from aiohttp import web

from captures.address import is_loopback
from captures.store.location import Location
from proxy.http.refusal import Refusal
from proxy.listening.access import check_host, check_origin, check_token, check_user
from proxy.listening.connection import Connection
from proxy.settings import Access
from proxy.workers.process import Child
from tachograph.monitor import isolation

ROOT = "/_tachograph/"
_TIMEOUT_S = 60

# A route with its query, and the status, content type and body of its page.
Question = tuple[str, dict[str, str]]
Answer = tuple[int, str, bytes]


class Monitor:
    def __init__(self, captures: Location, access: Access, listening_on: str) -> None:
        self._captures, self._access, self._listening_on = captures, access, listening_on
        self._keys = isolation.PageKeys(access.token)
        self._child: Child[Question, Answer] | None = None
        self._turn = asyncio.Lock()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Checks the sender, and raises Refusal."""
        check_host(self._access, request.headers, self._listening_on)
        route = request.path.removeprefix(ROOT)
        if (public := isolation.public_reply(request, route)) is not None:
            return public
        if request.method not in ("GET", "HEAD"):
            raise Refusal(405, "read_only", "the monitor is read-only")
        if isolation.is_poll(request):
            return await self._answer_poll(request, route)
        # The monitor's pages have no origin, so a browser calls their links cross-site.
        check_origin(self._access, request.headers, may_be_cross_site=isolation.is_navigation(request))
        check_token(self._access, request.headers)
        await self._check_user(request)
        if not request.path.startswith(ROOT):
            return web.Response(status=302, headers={"Location": ROOT})
        if (detour := self._keys.require_navigation(request, route)) is not None:
            return detour
        return self._keys.with_poll_key(request, await self._page(request, route))

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.end()

    async def _answer_poll(self, request: web.BaseRequest, route: str) -> web.Response:
        """A browser does not send the token from a page with no origin. The key, which needed the token, stands in."""
        if not self._keys.has_poll_key(request):
            return isolation.readable_by_poller(web.Response(status=403))
        if not self._access.token:
            await self._check_user(request)
        return isolation.readable_by_poller(await self._page(request, route))

    async def _check_user(self, request: web.BaseRequest) -> None:
        # Opening the address to other machines does not open loopback to other users.
        is_public = self._access.is_public and not is_loopback(Connection.of(request).own_address.host)
        await check_user(replace(self._access, is_public=is_public), request, "read the captures")

    async def _page(self, request: web.BaseRequest, route: str) -> web.Response:
        # A visitor who leaves must not leave half an answer in the socket.
        return isolation.isolated(*await asyncio.shield(self._ask((route, dict(request.query)))))

    async def _ask(self, question: Question) -> Answer:
        async with self._turn:
            # The process may have ended for want of visitors.
            for _ in range(2):
                with suppress(OSError):
                    self._child = self._child or await Child.start("tachograph.monitor", self._captures)
                    self._child.send([question])
                    if answers := await asyncio.wait_for(self._child.receive(), _TIMEOUT_S):
                        return answers[0]
                await self.close()
        return 503, "text/plain", b"The monitor's process does not answer."
