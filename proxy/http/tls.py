"""The authorities that a backend's certificate is checked against. They take megabytes, so only https loads them."""

import importlib
import os
import ssl
from functools import cache

_VARIABLE = "SSL_CERT_FILE"


@cache
def tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


def tls_for(url: str) -> ssl.SSLContext | bool:
    """The `ssl` argument for aiohttp's client."""
    return tls_context() if url.startswith("https:") else True


def import_aiohttp_without_authorities() -> None:
    """aiohttp loads them all when it is imported. Only for a command whose every request goes with `tls_for`."""
    usual, os.environ[_VARIABLE] = os.environ.get(_VARIABLE), os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        if usual is None:
            del os.environ[_VARIABLE]
        else:
            os.environ[_VARIABLE] = usual
