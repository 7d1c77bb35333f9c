"""Keeps the monitor from the backend's pages, which come from the same address.

A browser gets a page only by navigating a whole window to it, and shows it in a sandbox, with no origin, so that no
other window can look in. The page's script asks for updates with a key that is written in the page.

Browsers name a navigation in Sec-Fetch-Dest, but only to localhost and over HTTPS. Elsewhere they are redirected to a
URL with a ticket in its fragment. A window sees that fragment; `fetch` and XMLHttpRequest never do.
"""

import hmac
import secrets
from importlib.resources import files
from urllib.parse import quote, urlencode

from aiohttp import web

from proxy.http.refusal import Refusal

_POLL_HEADER = "X-Tachograph-Poll"
# In the answer to a poll: why this proxy is not storing its traffic.
TROUBLE_HEADER = "X-Tachograph-Trouble"
_TICKET = "ticket"
_ENTRY = "enter"
_ENTRY_PAGE = b'<!doctype html><link rel="icon" href="data:,"><title>Tachograph</title><script src="enter.js"></script>'
_SCRIPTS = ("patch.js", "monitor.js", "session.js", "enter.js")
_HEADERS = {
    "Content-Security-Policy": "sandbox allow-scripts allow-forms; default-src 'none'; style-src 'unsafe-inline'; "
    "img-src data:; script-src 'self'; worker-src blob:; connect-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class PageKeys:
    def __init__(self, token: str | None) -> None:
        """Replicas share a token, and so honour each other's keys."""
        self._secret = token.encode(errors="replace") if token else secrets.token_bytes()
        self._poll_key = self._sign("poll")

    def has_poll_key(self, request: web.BaseRequest) -> bool:
        return _is_same(request.headers.get(_POLL_HEADER, ""), self._poll_key)

    def with_poll_key(self, request: web.BaseRequest, page: web.Response) -> web.Response:
        if _is_browser(request) and page.content_type == "text/html" and isinstance(page.body, bytes):
            tag = f'<meta name="poll-key" content="{self._poll_key}">'
            page.body = page.body.replace(b"</head>", f"{tag}</head>".encode(), 1)
        return page

    def require_navigation(self, request: web.BaseRequest, route: str) -> web.Response | None:
        """None if the page may be sent. Otherwise a redirect that only a window can follow to it, or Refusal."""
        if is_navigation(request) or not _is_browser(request):
            return None
        if "Sec-Fetch-Dest" in request.headers:
            raise Refusal(403, "forbidden_page", "a web page may not read the monitor; open it in a tab of its own")
        query = [(name, value) for name, value in request.query.items() if name != _TICKET]
        ticket = self._sign(f"page {quote(route, errors='replace')}?{urlencode(query, errors='replace')}")
        if _is_same(request.query.get(_TICKET, ""), ticket):
            return None
        address = f"./{quote(route, errors='replace')}?{urlencode([*query, (_TICKET, ticket)], errors='replace')}"
        location = f"{request.path.removesuffix(route)}{_ENTRY}#{quote(address, safe='')}"
        return web.Response(status=302, headers=_HEADERS | {"Location": location})

    def _sign(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(), "sha256").hexdigest()[:32]


def isolated(status: int, content_type: str, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)


def public_reply(request: web.BaseRequest, route: str) -> web.Response | None:
    """What a sandboxed page has to get without credentials. None of it holds anything of the store."""
    if request.method == "OPTIONS":
        return readable_by_poller(web.Response(status=204, headers={"Access-Control-Allow-Headers": _POLL_HEADER}))
    if request.method == "GET" and route in _SCRIPTS:
        return isolated(200, "text/javascript", files("tachograph.render").joinpath("static", route).read_bytes())
    if request.method == "GET" and route == _ENTRY:
        return isolated(200, "text/html", _ENTRY_PAGE)
    return None


def readable_by_poller(response: web.Response) -> web.Response:
    response.headers.update({"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": TROUBLE_HEADER})
    return response


def is_poll(request: web.BaseRequest) -> bool:
    return _POLL_HEADER in request.headers


def is_navigation(request: web.BaseRequest) -> bool:
    """Of a whole window, and not on behalf of a service worker."""
    headers = request.headers
    return headers.get("Sec-Fetch-Dest") == "document" and "Service-Worker-Navigation-Preload" not in headers


def _is_browser(request: web.BaseRequest) -> bool:
    headers = request.headers
    if "Sec-Fetch-Mode" in headers or "Sec-Fetch-Dest" in headers:
        # Node's fetch sends the mode alone, which no script in a browser can do.
        return "Sec-Fetch-Dest" in headers
    # A script can change Accept-Language, but cannot leave it out.
    return "Accept-Language" in headers or headers.get("User-Agent", "").startswith("Mozilla/")


def _is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
