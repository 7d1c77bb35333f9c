"""Who may use the proxy. Web pages and other users can reach loopback, so listening there is not enough."""

import base64
import hmac
import ipaddress
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from aiohttp import web

from captures.exchange import Headers
from proxy.http.headers import KEY_HEADERS, TOKEN_HEADER
from proxy.http.refusal import Refusal
from proxy.listening.connection import Connection
from proxy.listening.peers import kernel_can_tell
from proxy.settings import Access

_LOCAL_NAMES = ("localhost", "host.docker.internal")


def check_browser(access: Access, headers: Mapping[str, str], listening_on: str) -> None:
    check_host(access, headers, listening_on)
    check_origin(access, headers)
    # It would see every later request to this address, the monitor's among them.
    if "Service-Worker" in headers:
        raise Refusal(403, "no_service_worker", "a page cannot install a service worker through this proxy")


def check_host(access: Access, headers: Mapping[str, str], listening_on: str) -> None:
    """Refuses an unknown Host, unless a token is needed. A page can point its name at this machine (DNS rebinding)."""
    names = (*_LOCAL_NAMES, listening_on.lower(), *access.allow_host)
    if not access.needs_token and not _is_known_host(headers.get("Host", ""), names):
        raise Refusal(403, "forbidden_host", "this Host header is not allowed; add the name with --allow-host")


def check_origin(access: Access, headers: Mapping[str, str], *, may_be_cross_site: bool = False) -> None:
    origin = (headers.get("Origin") or "/".join(headers.get("Referer", "").split("/")[:3])).lower()
    if origin in access.allow_origin or "*" in access.allow_origin:
        return
    is_foreign = origin and origin.partition("://")[2] != headers.get("Host", "").lower()
    # Browsers leave Origin out of plain GETs, but say where the request comes from.
    is_cross_site = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    if is_foreign or (is_cross_site and not may_be_cross_site):
        raise Refusal(403, "forbidden_origin", "web pages may not use this proxy; allow one with --allow-origin")


def check_token(access: Access, headers: Mapping[str, str]) -> None:
    if access.needs_token and not _has_token(access, headers):
        raise Refusal(401, "invalid_token", "this proxy needs its token, as the API key or in X-Tachograph-Token")


async def check_user(access: Access, request: web.BaseRequest, purpose: str) -> None:
    """Lets in this user, root, and whoever has the token. `purpose` is what the others may not do."""
    if access.is_public or _has_token(access, request.headers):
        return
    user = await Connection.of(request).user()
    if user not in (os.geteuid(), 0):
        cause = "this connection's user cannot be found" if user is None else f"this connection is user {user}'s"
        if user is None and not kernel_can_tell():
            cause = "this connection is from none of that user's processes (this system does not say whose it is)"
        rule = f"only the user who started tachograph may {purpose}, and {cause}"
        fix = "to let others in, start it with TACHOGRAPH_TOKEN set, and have them send that as their API key"
        raise Refusal(403, "forbidden_user", f"{rule}; {fix}")


def check_not_websocket(headers: Mapping[str, str]) -> None:
    """Refuses a WebSocket. Any other upgrade, such as h2c, is ignored: its request means the same without it."""
    if "websocket" in headers.get("Upgrade", "").lower():
        raise Refusal(400, "websocket_unsupported", "WebSockets are not relayed; use HTTP, or go to the backend itself")


def without_token(access: Access, headers: Headers) -> Headers:
    token = access.token
    return [(name, value) for name, value in headers if not _holds(value, token)] if token else headers


def _has_token(access: Access, headers: Mapping[str, str]) -> bool:
    token = access.token
    return any(_holds(headers.get(name, ""), token) for name in (TOKEN_HEADER, *KEY_HEADERS)) if token else False


def _holds(value: str, token: str) -> bool:
    given = value[7:].strip() if value[:7].lower() == "bearer " else value
    if value[:6].lower() == "basic ":
        with suppress(ValueError):
            given = base64.b64decode(value[6:]).decode().partition(":")[2]
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


@lru_cache(maxsize=16)
def _is_known_host(host: str, names: tuple[str, ...]) -> bool:
    try:
        name = (urlsplit(f"//{host}").hostname or "localhost").rstrip(".")
        return name in names or name.endswith(".localhost") or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
