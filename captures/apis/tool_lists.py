"""The lists of tools in a request's body, in every API's spelling."""

from collections.abc import Container, Iterator
from typing import Any

from captures.apis.fields import name_of
from captures.jsonio import Json, as_dict, as_list, as_text, objects_in

# Each list, and the field that chooses from it.
TOOL_LISTS = {"tools": "tool_choice", "functions": "function_call"}


def offered_tools(body: Json) -> list[str]:
    """A server's built-in tool has its type for a name."""
    return list(dict.fromkeys(name for field in TOOL_LISTS for name in _names(body.get(field))))


def only_tools(body: Json, names: Container[str]) -> Json:
    """The changes, by field, after which the body offers no other tools. None removes the field."""
    changes: Json = {}
    for field, choice_field in TOOL_LISTS.items():
        if (kept := _kept(body.get(field), names)) == as_list(body.get(field)):
            continue
        # Backends refuse an empty list, and a choice that names no offered tool.
        changes[field] = kept or None
        if choice_field in body:
            changes[choice_field] = _choice(body[choice_field], names) if kept else None
        if not kept and "parallel_tool_calls" in body:
            changes["parallel_tool_calls"] = None
    return {field: value for field, value in changes.items() if value != body[field]}


def _definition(entry: Json) -> Json:
    return as_dict(entry.get("function") or entry.get("custom")) or entry


def _names(entries: Any) -> Iterator[str]:
    for entry in objects_in(entries):
        if entry.get("type") == "namespace":
            yield from _names(entry.get("tools"))
        else:
            yield name_of(_definition(entry)) or as_text(entry.get("type"))


def _kept(entries: Any, names: Container[str]) -> list[Json]:
    return [
        entry | {"tools": _kept(entry["tools"], names)} if entry.get("type") == "namespace" else entry
        for entry in objects_in(entries)
        if any(name in names for name in _names([entry]))
    ]


def _choice(choice: Any, names: Container[str]) -> Any:
    if not isinstance(choice, dict) or choice.get("type") in ("auto", "any", "none"):
        return choice
    if "allowed_tools" in choice:
        allowed = _choice(choice["allowed_tools"], names)
        return allowed and choice | {"allowed_tools": allowed}
    if "tools" in choice:
        return choice | {"tools": kept} if (kept := _kept(choice["tools"], names)) else None
    return choice if _kept([choice], names) else None
