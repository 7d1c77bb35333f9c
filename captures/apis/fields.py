"""Fields that several APIs spell alike. One of the wrong type reads as absent: the backend is its judge."""

from typing import Any

from captures import jsonio
from captures.jsonio import Json, as_dict, as_list, as_text, objects_in

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")


def model_of(body: Json) -> str | None:
    return jsonio.shorten(as_text(body.get("model"))) or None


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join([part if isinstance(part, str) else as_text(as_dict(part).get("text")) for part in as_list(content)])


def reasoning_of(message: Json) -> str:
    """Of a message or a delta. Some servers mirror it under several names."""
    reasoning = as_text(message.get("reasoning_content") or message.get("reasoning") or message.get("thinking"))
    if not reasoning and isinstance(blocks := message.get("content"), list):
        reasoning = "".join(text_of(block.get("thinking")) for block in objects_in(blocks))
    if not reasoning and (details := message.get("reasoning_details")):
        reasoning = text_of(objects_in(details))
    return reasoning


def attachments_of(content: Any) -> list[Any]:
    return [part for part in objects_in(content) if "text" not in part]


def runs_to_limit(body: Json, limit: int | None) -> bool:
    return body.get("ignore_eos") is True or bool(limit and (jsonio.as_count(body.get("min_tokens")) or 0) >= limit)


def id_of(value: Any) -> str | None:
    return (jsonio.clean(str(value)) or None) if isinstance(value, str | int) else None


def name_of(holder: Json) -> str:
    return jsonio.clean(as_text(holder.get("name")))


def arguments_of(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else jsonio.dumps(value).decode()
