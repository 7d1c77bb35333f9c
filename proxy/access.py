"""Who may use the proxy. A web page can send requests to loopback, so listening there is not enough."""

import base64
import hmac
import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from captures.exchange import Headers
from proxy.headers import KEY_HEADERS, TOKEN_HEADER
from proxy.refusal import Refusal
from proxy.settings import Access

_LOCAL_NAMES = ("localhost", "host.docker.internal")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_browser(access: Access, headers: Mapping[str, str], listening_on: str) -> None:
    host = headers.get("Host", "")
    # A page can point its own name at this machine (DNS rebinding), but it cannot know the token.
    if not access.token and not _is_known_host(host, (*_LOCAL_NAMES, listening_on.lower(), *access.allow_host)):
        raise Refusal(403, "forbidden_host", "this Host header is not allowed; add the name with --allow-host")
    origin = (headers.get("Origin") or "/".join(headers.get("Referer", "").split("/")[:3])).lower()
    if origin in access.allow_origin or "*" in access.allow_origin:
        return
    is_foreign = origin and origin.partition("://")[2] != host.lower()
    # Browsers leave Origin out of plain GETs, but say where the request comes from.
    if is_foreign or headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        raise Refusal(403, "forbidden_origin", "web pages may not use this proxy; allow one with --allow-origin")


def check_token(access: Access, headers: Mapping[str, str]) -> None:
    if access.token and not any(_holds(headers.get(name, ""), access.token) for name in (TOKEN_HEADER, *KEY_HEADERS)):
        raise Refusal(401, "invalid_token", "this proxy needs its token, as the API key or in X-Tachograph-Token")


def without_token(access: Access, headers: Headers) -> Headers:
    token = access.token
    return [(name, value) for name, value in headers if not _holds(value, token)] if token else headers


def _holds(value: str, token: str) -> bool:
    given = value[7:].strip() if value[:7].lower() == "bearer " else value
    if value[:6].lower() == "basic ":
        with suppress(ValueError):
            given = base64.b64decode(value[6:]).decode().partition(":")[2]
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


def _is_known_host(host: str, names: tuple[str, ...]) -> bool:
    try:
        name = (urlsplit(f"//{host}").hostname or "localhost").rstrip(".")
        return name in names or name.endswith(".localhost") or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
