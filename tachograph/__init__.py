"""Read what Tachograph recorded. These names are the whole public API.

import tachograph

with tachograph.open() as captures:
    for exchange in captures.exchanges("last"):
        print(exchange.model, exchange.ttft_s)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from captures.errors import NotFound, StoreError, TachographError

if TYPE_CHECKING:
    from tachograph.api import Captures, open
    from tachograph.records import Cause, Exchange, Finding, Session, Stop, ToolCall

__all__ = [
    "Captures",
    "Cause",
    "Exchange",
    "Finding",
    "NotFound",
    "Session",
    "Stop",
    "StoreError",
    "TachographError",
    "ToolCall",
    "open",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The command starts from this package too, and `--help` needs none of these."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("tachograph.api" if name in ("Captures", "open") else "tachograph.records"), name)
