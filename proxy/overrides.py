"""Changes to a chat request that the user asked for. The original is stored beside the result."""

import json
from typing import Any

from captures import jsonio
from captures.exchange import Exchange, header
from captures.wire.encoding import Decoder
from proxy.settings import REQUIRED_THEN_AUTO, Overrides

_MAX_EXPANSION = 30


def apply_overrides(overrides: Overrides, exchange: Exchange) -> None:
    """Raises ValueError when the body is not a JSON object."""
    # This runs on the event loop, so a small body must not expand into a long wait.
    limit = max(1 << 20, _MAX_EXPANSION * len(exchange.request_body))
    decoded = Decoder(header(exchange.request_headers, "content-encoding"), limit).feed(exchange.request_body)
    try:
        # The standard library, because it keeps long integers exact.
        body = json.loads(decoded)
        if not isinstance(body, dict):
            raise ValueError("it is not a JSON object")
        if changes := _changes(overrides, body):
            changed = {name: value for name, value in (body | changes).items() if changes.get(name, name) is not None}
            exchange.sent_body = json.dumps(changed, separators=(",", ":")).encode()
            exchange.overrides = changes
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def _changes(overrides: Overrides, body: dict[str, Any]) -> dict[str, Any]:
    """New values by field. None removes the field."""
    limit_field = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
    simple = {
        "model": overrides.model,
        "temperature": overrides.temperature,
        "seed": overrides.seed,
        limit_field: overrides.max_tokens,
    }
    changes: dict[str, Any] = {name: _merged(body.get(name), new) for name, new in (overrides.extra_body or {}).items()}
    changes |= {name: value for name, value in simple.items() if value is not None}
    # Backends refuse `stream_options` without a stream, and `tool_choice` without tools.
    if overrides.include_usage and body.get("stream") is True:
        changes["stream_options"] = _merged((body | changes).get("stream_options"), {"include_usage": True})
    if overrides.tool_policy == REQUIRED_THEN_AUTO and body.get("tools"):
        roles = [jsonio.as_dict(message).get("role") for message in jsonio.as_list(body.get("messages"))]
        changes["tool_choice"] = "auto" if "assistant" in roles else "required"
    return changes


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: _merged(old.get(name), value) for name, value in new.items()}
    return new
