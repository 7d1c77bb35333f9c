"""The monitor, as the server sees it. Its processes start with the first visitor, so it costs nothing until then."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote

from aiohttp import web

from captures.address import is_loopback
from captures.store.location import Location
from proxy.http.refusal import Refusal
from proxy.listening.access import check_host, check_origin, check_token, check_user
from proxy.listening.connection import Connection
from proxy.settings import Access
from tachograph.monitor import isolation
from tachograph.monitor.drawers import Drawers

ROOT = "/_tachograph/"
# A poll that finds no change is held this long, with a new look this often.
_HOLD_S, _LOOK_S = 1.7, 0.45


class Monitor:
    def __init__(self, captures: Location, access: Access, listening_on: str) -> None:
        self._access, self._listening_on = access, listening_on
        self._keys = isolation.PageKeys(access.token)
        self._drawers = Drawers(captures)
        # A proxy sets it, to say why the store is behind its traffic.
        self.trouble: Callable[[], str | None] = lambda: None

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
        await self._drawers.close()

    async def _answer_poll(self, request: web.BaseRequest, route: str) -> web.Response:
        """A browser does not send the token from a page with no origin. The key, which needed the token, stands in."""
        if not self._keys.has_poll_key(request):
            return isolation.readable_by_poller(web.Response(status=403))
        if not self._access.token:
            await self._check_user(request)
        page, until = await self._page(request, route), time.monotonic() + _HOLD_S
        # A look at the store costs far less than a browser's request does.
        while page.status == 204 and "hold" in request.query and time.monotonic() < until:
            await asyncio.sleep(_LOOK_S)
            page = await self._page(request, route)
        if trouble := self.trouble():
            page.headers[isolation.TROUBLE_HEADER] = quote(trouble[:300], errors="replace")
        return isolation.readable_by_poller(page)

    async def _check_user(self, request: web.BaseRequest) -> None:
        # Opening the address to other machines does not open loopback to other users.
        is_public = self._access.is_public and not is_loopback(Connection.of(request).own_address.host)
        await check_user(replace(self._access, is_public=is_public), request, "read the captures")

    async def _page(self, request: web.BaseRequest, route: str) -> web.Response:
        return isolation.isolated(*await self._drawers.ask(route, dict(request.query)))
