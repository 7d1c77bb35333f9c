"""The ways to make a request smaller, from the coarsest to the finest. Nothing here sends one."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from captures import jsonio
from captures.apis.base import Api, ListApi
from captures.apis.fields import id_of
from captures.apis.tool_lists import offered_tools, only_tools
from captures.jsonio import Json, as_dict, as_list
from captures.wire.request import Message

Path = tuple[str | int, ...]

_SCHEMA_HOLDERS = ("tools", "functions", "response_format", "text", "format", "output_config", "output_format")
_BY_NAME = ("properties", "$defs", "definitions", "patternProperties")
_ALTERNATIVES = ("enum", "anyOf", "oneOf", "allOf")
_NOTES = ("description", "title", "default", "examples")
_ID_FIELDS = ("id", "call_id", "tool_call_id", "tool_use_id")
_ASIDES = ("reasoning", "reasoning_content", "thinking", "images")
_PROSE = {*_NOTES, *_ASIDES[:-1], "content", "text", "arguments", "output", "input", "prompt", "suffix"}
_PIECE = re.compile(r"\s*\S{1,24}|\s+")
# A text of this length is not worth the requests that it takes to cut it.
_SHORT = 40


class Stage(NamedTuple):
    name: str
    size: int
    # The request without the parts at these places, or None if that is no fair request.
    without: Callable[[Set[int]], Json | None]


def stages(api: Api, current: Callable[[], Json]) -> Iterator[Stage]:
    """Each is made from the request as it is by then."""
    yield _tools(current())
    yield _by_paths("messages", api, current(), _message_groups(api, current()))
    yield _by_paths("calls", api, current(), list(_parallel_calls(api, current())))
    yield _by_paths("message parts", api, current(), [[path] for path in _message_parts(api, current())])
    yield _by_paths("schemas", api, current(), [[path] for path in _schema_parts(current())])
    yield _whole_texts(api, current())
    for path in _long_texts(api, current()):
        yield _words(current(), path)


def _tools(body: Json) -> Stage:
    names = offered_tools(body)

    def without(cut: Set[int]) -> Json:
        changes = only_tools(body, {name for place, name in enumerate(names) if place not in cut})
        return {name: value for name, value in (body | changes).items() if changes.get(name, name) is not None}

    return Stage("tools", len(names), without)


def _by_paths(name: str, api: Api, body: Json, parts: Sequence[Sequence[Path]]) -> Stage:
    def without(cut: Set[int]) -> Json | None:
        paths = {path for place in cut for path in parts[place]}
        smaller = _without(body, (), paths, {path[:end] for path in paths for end in range(len(path))})
        return smaller if _is_fair(api, body, smaller) else None

    return Stage(name, len(parts), without)


def _without(value: Any, at: Path, paths: Set[Path], above: Set[Path]) -> Any:
    if at not in above:
        return value
    kept = {key: _without(item, (*at, key), paths, above) for key, item in _children(value) if (*at, key) not in paths}
    if isinstance(value, list):
        return list(kept.values())
    if isinstance(kept.get("required"), list):
        gone = as_dict(value.get("properties")).keys() - as_dict(kept.get("properties")).keys()
        kept["required"] = [name for name in kept["required"] if not (isinstance(name, str) and name in gone)]
    # An empty list of alternatives is no schema.
    return {key: item for key, item in kept.items() if item or not (key in _ALTERNATIVES and value[key])}


def _is_fair(api: Api, body: Json, smaller: Json) -> bool:
    """A request that asks nothing, or has the model go on with its own answer, fails for reasons of its own."""
    if not isinstance(api, ListApi) or not as_list(body.get(api.prompt_field)):
        return True
    before, after = ([m.role for m in api.messages_of(one) if not m.is_system] for one in (body, smaller))
    items, earlier = smaller[api.prompt_field], body[api.prompt_field]
    if not items or (before and not after) or _hollow(items) > _hollow(earlier):
        return False
    return after[-1:] != ["assistant"] or before[-1] == "assistant"


def _hollow(items: list[Any]) -> int:
    return sum(as_dict(item).get(field) == [] for item in items for field in ("content", "tool_calls"))


def _read_items(api: ListApi, body: Json) -> Iterator[tuple[int, list[Message]]]:
    """Each item's messages. One that only adds to the answer before it has none."""
    messages: list[Message] = []
    for index, item in enumerate(as_list(body.get(api.prompt_field))):
        known = len(messages)
        api.add_item(messages, as_dict(item), index)
        yield index, messages[known:]


def _message_groups(api: Api, body: Json) -> list[list[Path]]:
    """An answer, its calls and their results are one group."""
    groups: list[list[Path]] = [[(api.system_field,)]] if api.system_field and api.system_field in body else []
    if not isinstance(api, ListApi):
        return groups
    group_of: dict[str | None, list[Path]] = {}
    last: list[Path] = []
    for index, added in list(_read_items(api, body)):
        result = next((message for message in added if message.role == "tool"), None)
        group = [] if added else last
        if result:
            group = group_of.get(result.call_id) or group_of.get(None) or []
        if not group:
            groups.append(group)
        group.append((api.prompt_field, index))
        for message in (message for message in added if message.calls):
            group_of |= dict.fromkeys([None, *(call.id for call in message.calls)], group)
        last = group
    return groups


def _parallel_calls(api: Api, body: Json) -> Iterator[list[Path]]:
    """Each call of an answer that has several, with its result."""
    if not isinstance(api, ListApi):
        return
    field, read = api.prompt_field, list(_read_items(api, body))
    by_id: dict[str | None, list[Path]] = {}
    for path, value in _walk(body.get(field), (field,), depth=3):
        for own in {id_of(as_dict(value).get(name)) for name in _ID_FIELDS}:
            by_id.setdefault(own, []).append(path)
    for index, answer in ((index, one) for index, added in read for one in added if len(one.calls) > 1):
        for place, call in enumerate(answer.calls):
            result = read[index + 1 + place][1] if index + 1 + place < len(read) else []
            if call.id:
                yield by_id.get(call.id, [])
            elif result and result[0].role == "tool":
                # Without ids, results follow in the order of their calls.
                yield [(field, index, "tool_calls", place), (field, index + 1 + place)]


def _message_parts(api: Api, body: Json) -> Iterator[Path]:
    """Reasoning, images, and the blocks of a message that are neither a call nor a result."""
    yield from [("images",)] if "images" in body else []
    for index, item in enumerate(map(as_dict, as_list(body.get(api.prompt_field)))):
        yield from ((api.prompt_field, index, name) for name in _ASIDES if name in item)
        for place, block in enumerate(as_list(item.get("content"))):
            if as_dict(block).keys().isdisjoint(_ID_FIELDS):
                yield api.prompt_field, index, "content", place


def _schema_parts(body: Json) -> Iterator[Path]:
    for path, value in (found for name in _SCHEMA_HOLDERS for found in _walk(body.get(name), (name,))):
        holder = path[-2] if len(path) > 1 else None
        if holder in _BY_NAME or holder in _ALTERNATIVES or (path[-1] in _NOTES and value is not None):
            yield path


def _long_texts(api: Api, body: Json) -> list[Path]:
    """The longest first. Names, ids, settings and encoded data stay whole."""
    holders = filter(None, (api.prompt_field, api.system_field, "suffix", *_SCHEMA_HOLDERS))
    lengths = {
        path: len(value)
        for name in holders
        for path, value in _walk(body.get(name), (name,))
        if isinstance(value, str) and len(value) > _SHORT and _is_prose(api, path)
    }
    return sorted(lengths, key=lambda path: -lengths[path])


def _is_prose(api: Api, path: Path) -> bool:
    is_argument = not {"arguments", "input"}.isdisjoint(path[1:])
    return is_argument or path[-1] in _PROSE or path[:-1] == ("prompt",) or path == (api.system_field,)


def _whole_texts(api: Api, body: Json) -> Stage:
    paths = _long_texts(api, body)

    def without(cut: Set[int]) -> Json:
        smaller = body
        for place in cut:
            smaller = _changed(smaller, paths[place], partial(_stub, paths[place]))
        return smaller

    return Stage("texts", len(paths), without)


def _stub(path: Path, text: str) -> str:
    return "{}" if _are_arguments(path, text) else "".join(_PIECE.findall(text[:_SHORT])[:1]).strip() or "x"


def _words(body: Json, path: Path) -> Stage:
    text: Any = body
    for key in path:
        text = text[key]
    pieces, is_json = _PIECE.findall(text), _are_arguments(path, text)

    def without(cut: Set[int]) -> Json | None:
        rest = "".join(piece for place, piece in enumerate(pieces) if place not in cut)
        is_fair = rest.strip() and (not is_json or _are_arguments(path, rest))
        return _changed(body, path, lambda _: rest) if is_fair else None

    return Stage("words", len(pieces), without)


def _are_arguments(path: Path, text: str) -> bool:
    """Templates parse a call's arguments, so those that are JSON have to stay so."""
    with suppress(ValueError):
        return path[-1] == "arguments" and isinstance(jsonio.loads(text), dict)
    return False


def _changed(value: Any, path: Path, change: Callable[[Any], Any]) -> Any:
    if not path:
        return change(value)
    copy = value.copy()
    copy[path[0]] = _changed(value[path[0]], path[1:], change)
    return copy


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    return iter(value.items()) if isinstance(value, dict) else enumerate(as_list(value))


def _walk(root: Any, at: Path, depth: int = 100) -> Iterator[tuple[Path, Any]]:
    """The shallowest first."""
    waiting = deque([(at, root)])
    while waiting:
        yield (found := waiting.popleft())
        if len(found[0]) < len(at) + depth:
            waiting += (((*found[0], key), item) for key, item in _children(found[1]))
