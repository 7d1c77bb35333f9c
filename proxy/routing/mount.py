"""A base such as /v2 is taken for the API's root, and may turn out to be a prefix with the server's /v1 under it."""

from contextlib import suppress
from dataclasses import replace

import aiohttp

from captures.address import as_prefix
from captures.exchange import Headers
from captures.servers.observation import MODELS_PATH
from proxy.backend import Backend
from proxy.http.headers import KEY_HEADERS
from proxy.http.tls import tls_for

_TIMEOUT_S = 2


async def mounted_under(backend: Backend, headers: Headers) -> Backend | None:
    """After a 404: the backend with its base as a prefix, if it lists its models there. `headers` hold its key."""
    mounted = replace(backend, root=as_prefix(backend.root))
    if mounted == backend:
        return None
    url = mounted.url(MODELS_PATH)
    keys = [(name, value) for name, value in headers if name.lower() in KEY_HEADERS]
    with suppress(aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError):
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S)) as client,
            client.get(url, headers=keys, allow_redirects=False, ssl=tls_for(url)) as response,
        ):
            return mounted if response.status == 200 else None
    return None
