"""Chooses a backend by the model that a request names, and by the models that each backend lists."""

import asyncio
import fnmatch
import logging
import math
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qs, unquote

import aiohttp

from captures import jsonio
from captures.exchange import Headers, header
from captures.jsonio import as_dict, as_text
from captures.servers import names_of
from captures.servers.observation import MODELS_PATH
from proxy.backend import Backend
from proxy.http.headers import KEY_HEADERS
from proxy.http.tls import tls_for
from proxy.routing.model_field import MAX_NAME_BYTES, model_in
from proxy.routing.mount import mounted_under
from proxy.settings import Settings

log = logging.getLogger("tachograph")

_TIMEOUT_S = 10
_MAX_BYTES = 4 << 20
# How long a request waits for the lists: with a new model name, and with one that no backend had last time.
FIRST_WAIT_S, LATER_WAIT_S = 2, 0.1
FRESH_S = 10
_MAX_SEEN = 1000


class ModelList:
    """While a backend does not answer, its last list stands: an outage must not move a conversation elsewhere."""

    def __init__(self, name: str, backend: Backend) -> None:
        self._name, self._backend = name, backend
        self._asked_at = -math.inf
        self._task: asyncio.Task[None] | None = None
        self._problem: str | None = None
        self.entries: dict[str, dict[str, Any]] = {}
        # For each name of a model, all of its names.
        self._names: dict[str, set[str]] = {}

    def names_for(self, model: str) -> set[str]:
        return self._names.get(model, set())

    def renew(self, older_than_s: float = 0, client_keys: Headers | None = None) -> None:
        """Asks in the background. `client_keys` serve a backend that has no key of its own."""
        if (self._task is None or self._task.done()) and time.monotonic() - self._asked_at >= older_than_s:
            key = self._backend.authorization
            self._asked_at = time.monotonic()
            self._task = asyncio.create_task(self._ask([("Authorization", key)] if key else client_keys or []))

    async def wait(self, deadline: float) -> None:
        if self._task and not self._task.done() and (left_s := deadline - time.monotonic()) > 0:
            await asyncio.wait([self._task], timeout=left_s)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _ask(self, headers: Headers) -> None:
        try:
            problem = await self._read(headers)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError):
            problem = "no answer"
        if problem and problem != self._problem:
            log.warning(
                "Backend %s does not list its models (%s); a --route for each name needs no list", self._name, problem
            )
        self._problem = problem

    async def _read(self, headers: Headers) -> str | None:
        """Returns what went wrong."""
        url = self._backend.url(MODELS_PATH)
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S)) as client,
            client.get(url, headers=headers, allow_redirects=False, ssl=tls_for(url)) as response,
        ):
            if response.status == 404 and (mounted := await mounted_under(self._backend, headers)):
                self._backend = mounted
                return await self._read(headers)
            if response.status != 200:
                return f"HTTP {response.status}"
            body = bytearray()
            while len(body) <= _MAX_BYTES and (data := await response.content.readany()):
                body += data
        if (document := read_list(bytes(body))) is None:
            return "its answer is not a list of models"
        self.entries = {name: entry for entry in document["data"] if (name := model_of(entry))}
        self._names = {name: names for names in map(names_of, self.entries.values()) for name in names}
        return None


def read_list(body: bytes) -> dict[str, Any] | None:
    """The document, with a list as its `data`."""
    try:
        document = as_dict(jsonio.loads(body)) if len(body) <= _MAX_BYTES else {}
    except ValueError:
        return None
    # An Ollama with no model says null.
    entries = document.get("data", False) or []
    return document | {"data": entries} if "data" in document and isinstance(entries, list) else None


def model_of(entry: Any) -> str:
    return as_text(as_dict(entry).get("id"))


class Router:
    def __init__(self, backends: Mapping[str, Settings], routes: tuple[tuple[str, str], ...]) -> None:
        """The first backend is the default."""
        self.default = next(iter(backends))
        # Only * and ? are special, since some models have brackets in their names.
        self._routes = [(re.compile(fnmatch.translate(pattern.replace("[", "[[]"))), name) for pattern, name in routes]
        self._routes += [
            (re.compile(re.escape(own.overrides.model)), name) for name, own in backends.items() if own.overrides.model
        ]
        self._goes_by_lists = not routes
        self._routed_to = {name for _, name in routes} - {self.default}
        self._listings = {name: ModelList(name, own.backend) for name, own in backends.items()}
        self._seen: set[str] = set()

    async def choose(self, target: str, default_headers: Headers, body: bytes) -> str:
        """`default_headers` are those that the default backend would get."""
        return await self.backend_of(await _model_named(target, default_headers, body), default_headers)

    async def backend_of(self, model: str | None, default_headers: Headers) -> str:
        if not model:
            return self.default
        if routed := self._route_of(model):
            return routed
        # Routes need no list but those of their own backends, for the other names of the models there.
        asked = [name for name in self._listings if self._goes_by_lists or name in self._routed_to]
        holder = await self._holder_of(model, asked, default_headers)
        if holder and not self._goes_by_lists:
            # A name that the default backend has too stays there.
            holder = await self._holder_of(model, [self.default], default_headers) or holder
        if len(self._seen) >= _MAX_SEEN:
            self._seen.clear()
        self._seen.add(model)
        return holder or self.default

    async def with_other_models(self, default_list: bytes) -> bytes:
        """The default backend's list, with each model that a request would reach elsewhere."""
        if (document := read_list(default_list)) is None:
            return default_list
        others = {name: listing for name, listing in self._listings.items() if name != self.default}
        for listing in others.values():
            listing.renew()
        deadline = time.monotonic() + FIRST_WAIT_S
        entries = [entry for entry in document["data"] if self._route_of(model_of(entry)) in (None, self.default)]
        listed = set(map(model_of, entries))
        if self._goes_by_lists:
            # An alias takes the requests for a later backend's model of that name.
            listed.update(name for entry in entries for name in names_of(as_dict(entry)))
        for name, listing in others.items():
            await listing.wait(deadline)
            for model, entry in listing.entries.items():
                routed = self._route_of(model)
                if model not in listed and (routed == name or (routed is None and self._holds(name, model))):
                    entries.append(entry)
                    listed |= names_of(entry) if routed is None else {model}
        return default_list if entries == document["data"] else jsonio.dumps(document | {"data": entries})

    async def close(self) -> None:
        for listing in self._listings.values():
            await listing.close()

    def _route_of(self, model: str) -> str | None:
        return next((name for pattern, name in self._routes if pattern.fullmatch(model)), None)

    def _holds(self, backend: str, model: str) -> bool:
        names = self._listings[backend].names_for(model)
        return bool(names) if self._goes_by_lists or backend == self.default else backend in map(self._route_of, names)

    async def _holder_of(self, model: str, backends: list[str], default_headers: Headers) -> str | None:
        is_new = model not in self._seen
        # With routes, a model that none of these has is the usual case, and must not wait each time.
        is_known = not self._goes_by_lists or any(self._holds(name, model) for name in backends)
        deadline = time.monotonic() + (FIRST_WAIT_S if is_new else 0 if is_known else LATER_WAIT_S)
        keys = [(name, value) for name, value in default_headers if name.lower() in KEY_HEADERS]
        for name in backends:
            self._listings[name].renew(0 if is_new else FRESH_S, keys if name == self.default else None)
        # In order, so that a backend that hangs delays no model of those before it.
        for name in backends:
            await self._listings[name].wait(deadline)
            if self._holds(name, model):
                return name
        return None


async def _model_named(target: str, headers: Headers, body: bytes) -> str | None:
    path, _, query = target.partition("?")
    # Ollama's own routes also take `name`, and Hermes sends that to /api/show.
    fields = ("model", "name") if path.startswith("/api/") else ("model",)
    if body and (model := await model_in(body, header(headers, "content-encoding"), fields)):
        return model
    if path.startswith(f"{MODELS_PATH}/"):
        return unquote(path.removeprefix(f"{MODELS_PATH}/"))[:MAX_NAME_BYTES]
    return parse_qs(query).get("model", [""])[0][:MAX_NAME_BYTES]
