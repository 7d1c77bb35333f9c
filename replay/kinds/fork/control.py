"""The backend that a turn was recorded on, as it was then asked."""

import socket
from urllib.parse import urlsplit

from captures.apis.tool_lists import TOOL_LISTS
from proxy.settings import REQUIRED_THEN_AUTO, Overrides
from replay.kinds.fork.point import ForkPoint

_CONNECT_TIMEOUT_S = 3
# Each request decides these for itself, or other overrides set them.
_NOT_FIXED = {"model", "stream_options", "parallel_tool_calls", *TOOL_LISTS, *TOOL_LISTS.values()}


def recorded_overrides(point: ForkPoint, *, include_usage: bool) -> Overrides:
    changes = point.exchange.overrides
    return Overrides(
        model=point.body.get("model"),
        include_usage=include_usage,
        extra_body={name: value for name, value in changes.items() if name not in _NOT_FIXED} or None,
        tool_policy=REQUIRED_THEN_AUTO if changes.get("tool_choice") in ("required", {"type": "any"}) else None,
        only_tools=[name for field in TOOL_LISTS for name in changes.get(field) or []] or None,
    )


def is_listening(url: str) -> bool:
    parts = urlsplit(url)
    try:
        socket.create_connection(
            (parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)), _CONNECT_TIMEOUT_S
        ).close()
    except OSError:
        return False
    return True
