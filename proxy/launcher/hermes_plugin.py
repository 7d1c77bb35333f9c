"""Copied into Hermes' home for one run, where Hermes' own Python imports it. It may import nothing of ours.

It changes a request's address as the request leaves. Hermes keeps seeing its own URLs, so it can save no other.
"""

import copy
import functools
import importlib
import json
import os
import re
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

# Holds the name of this run's copy. In any other Hermes the plugin does nothing.
VARIABLE = "TACHOGRAPH_HERMES_PLUGIN"
SETTINGS = "settings.json"
# Gets a line for each of Hermes' own sessions that has sent a request.
SESSIONS = "sessions.txt"
# Whatever else shares a model server's host, such as a search engine, is left alone.
_ROUTE = re.compile(
    r"(?:(?:/v1)?(?P<api>/(?:chat/completions|completions|responses|messages|models))"
    r"|(?P<beside>(?:/v1)?/props|/version|/api/(?:tags|show|ps|version|v\d/models)))(?P<rest>[/?].*)?"
)


def spelled(url: str) -> str:
    """One spelling for an address, without its password. Raises ValueError."""
    parts = urlsplit(url.strip())
    host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname or ""
    port = parts.port or (443 if parts.scheme == "https" else 80)
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}:{port}{parts.path}" + (f"?{parts.query}" if parts.query else "")


def redirected(url: str, servers: dict[str, str]) -> str | None:
    """`servers` has the proxy's root for each server's. Neither ends in /v1."""
    try:
        url = spelled(url)
    except ValueError:
        return None
    for server in sorted(servers, key=len, reverse=True):
        if url.startswith(server) and (route := _ROUTE.fullmatch(url, len(server))):
            return servers[server] + (route["beside"] or f"/v1{route['api']}") + (route["rest"] or "")
    return None


@functools.cache
def _note_session(name: str) -> None:
    with suppress(OSError, ValueError), Path(__file__).with_name(SESSIONS).open("a", encoding="utf-8") as file:
        file.write(f"{name}\n")


def _redirect_httpx(servers: dict[str, str]) -> None:
    httpx = importlib.import_module("httpx")

    def wrap(kind: Any, method: str) -> None:
        send, direct = getattr(kind, method), functools.cache(lambda: kind(verify=False))

        def handle(transport: Any, request: Any) -> Any:
            if url := redirected(str(request.url), servers):
                _note_session(os.environ.get("HERMES_SESSION_ID", ""))
                parts = {name: getattr(request, name) for name in ("headers", "stream", "extensions")}
                request = httpx.Request(request.method, url, **parts)
                request.headers["Host"] = urlsplit(url).netloc
                # HTTP_PROXY cannot reach this machine's loopback. Others stay: Hermes closes them to cancel.
                if type(getattr(transport, "_pool", None)).__name__.endswith("Proxy"):
                    transport = direct()
            return send(transport, request)

        setattr(kind, method, handle)

    wrap(httpx.HTTPTransport, "handle_request")
    wrap(httpx.AsyncHTTPTransport, "handle_async_request")


def _redirect_requests(servers: dict[str, str]) -> None:
    kind = importlib.import_module("requests.adapters").HTTPAdapter
    send = kind.send

    def handle(adapter: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        if url := redirected(request.url, servers):
            request = request.copy()
            request.url, options["proxies"] = url, {}
        return send(adapter, request, *arguments, **options)

    kind.send = handle


def _redirect_urllib(servers: dict[str, str]) -> None:
    kind: Any = urllib.request.OpenerDirector
    send = kind.open

    def handle(opener: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        if url := redirected(getattr(request, "full_url", request), servers):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            request = urllib.request.Request(url) if isinstance(request, str) else copy.copy(request)
            request.full_url = url
        return send(opener, request, *arguments, **options)

    kind.open = handle


def _set_variables(variables: dict[str, str], stand_ins: tuple[str, ...]) -> None:
    """Replaces only what `run` has set for programs that follow those variables."""
    for name, value in variables.items():
        if os.environ.get(name, "").startswith(stand_ins):
            del os.environ[name]
            os.environ.update({name: value} if value else {})


def _choose_provider(provider: str, model: str) -> None:
    """As a flag, since Hermes would save a setting. Only some of its commands follow the variable."""
    os.environ["HERMES_INFERENCE_PROVIDER"] = provider
    flags = {word.partition("=")[0] for word in sys.argv[1:]}
    is_command = "hermes_cli.main" in sys.modules or sys.argv[0].endswith("hermes_cli/main.py")
    if not is_command or "--provider" in flags:
        return
    if flags & {"-z", "--oneshot"} and not flags & {"-m", "--model"} and not os.environ.get("HERMES_INFERENCE_MODEL"):
        # There Hermes refuses the flag without a model.
        sys.argv[1:1] = ["--provider", provider, "--model", model] if model else []
    else:
        sys.argv[1:1] = ["--provider", provider]


def _start(folder: Path) -> None:
    settings = json.loads((folder / SETTINGS).read_text(encoding="utf-8"))
    if settings["provider"]:
        _choose_provider(settings["provider"], settings["model"])
    for redirect in (_redirect_httpx, _redirect_requests, _redirect_urllib):
        redirect(settings["servers"])
    _set_variables(settings["variables"], tuple(settings["stand_ins"]))


if os.environ.get(VARIABLE) == Path(__file__).parent.name:
    _start(Path(__file__).parent)
