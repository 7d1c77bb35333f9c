"""Changes to a request that the user asked for. The original is stored beside the result."""

import json
import re
from typing import Any

from captures.apis import CHAT
from captures.apis.base import Api
from captures.apis.tool_lists import TOOL_LISTS, offered_tools, only_tools
from captures.exchange import Exchange, header
from captures.jsonio import as_text, check_structure
from captures.wire.encoding import Decoder
from proxy.relay.limit_field import LimitChoice
from proxy.settings import REQUIRED_THEN_AUTO, Overrides

_MAX_EXPANSION = 30
# The standard library, because it keeps long integers exact and says where a value ends.
_DECODER = json.JSONDecoder()
_SIGN = re.compile(r"[ \t\r\n]*([{}:,]?)[ \t\r\n]*")


def without_a_field(overrides: Overrides, api: Api) -> list[str]:
    """The flags that are set, and that this API cannot carry."""
    lacking = {
        "--seed": overrides.seed is not None and not api.has_seed,
        "--tool-policy": overrides.tool_policy == REQUIRED_THEN_AUTO and not api.has_tool_choice,
    }
    return [flag for flag, is_lacking in lacking.items() if is_lacking]


def apply_overrides(
    overrides: Overrides, exchange: Exchange, api: Api = CHAT, choice: LimitChoice | None = None
) -> list[str]:
    """Returns the names in `only_tools` that a request with tools does not offer.

    Raises ValueError when the body is not a JSON object, or is too complex.
    """
    # This runs on the event loop, so a small body must not expand into a long wait.
    limit = max(1 << 20, _MAX_EXPANSION * len(exchange.request_body))
    decoded = Decoder(header(exchange.request_headers, "content-encoding"), limit).feed(exchange.request_body)
    check_structure(decoded)
    try:
        body, written = _fields_of(decoded.decode(json.detect_encoding(decoded), "surrogatepass"))
        changes = _changes(overrides, body, api)
        if changes := changes | _moved_limit(overrides, body | changes, api, choice):
            # The other fields keep their bytes, so the store needs only the changes and not the history again.
            written |= {name: json.dumps({name: value}, separators=(",", ":"))[1:-1] for name, value in changes.items()}
            kept = ",".join([text for name, text in written.items() if changes.get(name, name) is not None])
            exchange.sent_body, exchange.overrides = f"{{{kept}}}".encode(errors="surrogatepass"), changes
        if not overrides.only_tools:
            return []
        # The schemas are in the body that was sent, and would otherwise be stored again with each turn.
        changes |= {field: offered_tools({field: changes[field]}) for field in TOOL_LISTS if changes.get(field)}
        offered = offered_tools(body) + [name for field in TOOL_LISTS for name in changes.get(field) or []]
        return [name for name in overrides.only_tools if offered and name not in offered]
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def _fields_of(text: str) -> tuple[dict[str, Any], dict[str, str]]:
    """A JSON object's values, and each field as it was written, with its name. Raises ValueError."""
    values, written = {}, {}
    sign, place = _sign_at(text, 0, "{")
    if text.startswith("}", place):
        sign, place = _sign_at(text, place, "}")
    while sign != "}":
        name, end = _DECODER.raw_decode(text, place)
        if not isinstance(name, str):
            raise ValueError("it is not a JSON object")
        values[name], end = _DECODER.raw_decode(text, _sign_at(text, end, ":")[1])
        written[name] = text[place:end]
        sign, place = _sign_at(text, end, ",", "}")
    if place < len(text):
        raise ValueError("it goes on after its JSON object")
    return values, written


def _sign_at(text: str, place: int, *expected: str) -> tuple[str, int]:
    """The sign, and the place of what follows it."""
    sign = _SIGN.match(text, place)
    if not sign or sign[1] not in expected:
        raise ValueError("it is not a JSON object")
    return sign[1], sign.end()


def _changes(overrides: Overrides, body: dict[str, Any], api: Api) -> dict[str, Any]:
    """New values by field. None removes the field."""
    changes: dict[str, Any] = {name: _merged(body.get(name), new) for name, new in (overrides.extra_body or {}).items()}
    first, *others = api.max_tokens_fields
    limit_fields = [first, *(name for name in others if changes.get(name, body.get(name)) is not None)]
    wanted = {"temperature": overrides.temperature, "seed": overrides.seed if api.has_seed else None}
    wanted |= dict.fromkeys(limit_fields, overrides.max_tokens)
    sampling = {name: value for name, value in wanted.items() if value is not None}
    if overrides.model is not None:
        changes["model"] = overrides.model
    if api.sampling_field and sampling:
        sampling = {api.sampling_field: _merged((body | changes).get(api.sampling_field), sampling)}
    changes |= sampling
    # Backends refuse `stream_options` without a stream, and `tool_choice` without tools.
    if overrides.include_usage and api.asks_for_usage and body.get("stream") is True:
        changes["stream_options"] = _merged((body | changes).get("stream_options"), {"include_usage": True})
    if overrides.only_tools:
        changes |= only_tools(body | changes, overrides.only_tools)
    if overrides.tool_policy == REQUIRED_THEN_AUTO and api.has_tool_choice and (body | changes).get("tools"):
        request = api.read_request(body)
        is_first = all(message.role != "assistant" for message in request.messages)
        changes["tool_choice"] = api.tool_choice(request, is_forced=is_first)
    return changes


def _moved_limit(overrides: Overrides, body: dict[str, Any], api: Api, choice: LimitChoice | None) -> dict[str, Any]:
    """The changes that put the limit in the newer field alone, where the user or the backend wants no other."""
    older, newer = api.max_tokens_fields[0], api.newer_limit_field
    if not newer or body.get(older) is None:
        return {}
    is_removed = (overrides.extra_body or {}).get(older, True) is None
    if is_removed or (choice and choice.avoids_max_tokens(as_text(body.get("model")))):
        return {older: None, newer: body.get(newer) or body[older]}
    return {}


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: _merged(old.get(name), value) for name, value in new.items()}
    return new
