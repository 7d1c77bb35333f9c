"""Takes all conversation text out of a request."""

import json
import re
from collections.abc import Callable, Container
from hashlib import sha256
from typing import Any

from captures import jsonio
from captures.output.keywords import KEYWORDS
from captures.output.sharing import model_name

_FILLER = "redacted "
# A field that is not listed may hold anything, in its name too, so it is dropped.
_SETTINGS = frozenset(
    "model stream stream_options include_usage temperature top_p top_k seed n max_tokens max_completion_tokens"
    " max_output_tokens parallel_tool_calls options num_ctx num_predict think thinking budget_tokens".split()
)
_STRUCTURE = frozenset("messages tools tool_choice tool_calls function function_call is_error thinking".split())
_TEXTS = frozenset(
    "content text system instructions prompt input output description reasoning_content summary signature".split()
)
_KINDS = frozenset({"role", "type"})
_IDS = frozenset({"id", "tool_call_id", "tool_use_id", "call_id"})
_SCHEMAS = frozenset({"parameters", "input_schema"})
_KEPT = _STRUCTURE | _TEXTS | _KINDS | _IDS | _SCHEMAS | {"name", "tool_name", "arguments"}
_ATTACHMENT = re.compile("image|audio|video|file|document")


def hollow_request(value: Any, offered: Container[str], named: Callable[[str], str], name: str = "") -> Any:
    """A request of the same shape and about the same size, which a backend still accepts. `named` shows a name."""
    if name in _SCHEMAS:
        return {"type": "object", "properties": {}}
    if name == "arguments":
        hollow = {"text": _filler(len(value if isinstance(value, str) else jsonio.dumps(value)) - 12)}
        return json.dumps(hollow) if isinstance(value, str) else hollow
    if isinstance(value, dict):
        # Inside a message, a field called `model` or `seed` is part of what was said.
        known = _KEPT | _SETTINGS if name in ("", *_SETTINGS) else _KEPT
        return {
            key: hollow_request(item, offered, named, "arguments" if key == "input" and isinstance(item, dict) else key)
            for key, item in value.items()
            if key in known
        }
    if isinstance(value, list):
        kept = (item for item in value if not _ATTACHMENT.search(str(jsonio.as_dict(item).get("type"))))
        return [hollow_request(item, offered, named, name) for item in kept]
    if not isinstance(value, str):
        # A prompt may be given as the numbers of its tokens.
        return 0 if name in _TEXTS and value is not None else value
    if name == "model":
        return named(model_name(value))
    if name in (*_KINDS, "tool_choice") and value in KEYWORDS:
        return value
    if name in _IDS:
        return "call_" + sha256(value.encode(errors="replace")).hexdigest()[:16]
    if name in ("name", "tool_name"):
        return named(value) if value in offered else _FILLER.strip()
    return _filler(len(value))


def _filler(length: int) -> str:
    return (_FILLER * (length // len(_FILLER) + 1))[: max(0, length)]
