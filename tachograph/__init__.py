"""Read what Tachograph recorded. These names are the whole public API.

import tachograph

with tachograph.open() as captures:
    for exchange in captures.exchanges("last"):
        print(exchange.model, exchange.ttft_s)
"""

from captures.errors import NotFound, StoreError, TachographError
from tachograph.library import Captures, open
from tachograph.records import Exchange, Finding, Session, Stop, ToolCall

__all__ = [
    "Captures",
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
