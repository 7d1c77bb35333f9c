"""Joins the tool-call fragments of a chat completion, as real servers bend them."""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from captures import jsonio
from captures.apis.fields import arguments_of
from captures.wire.reply import check_call_count
from captures.wire.request import ToolCall

_SIGNS = re.compile(r'[\\"{}]')
_OPENS_AN_OBJECT = re.compile(r"\0\s*+\{")
# No placeholder for arguments is longer.
_SHORT_CHARS = 100
# Longer arguments that came again would be too far apart to pass for a loop.
_REMEMBERED_CHARS, _LAST_CALLS = 8000, 8


@dataclass(slots=True)
class _Braces:
    """Follows text that comes in parts, to find where its outermost object closes."""

    depth: int = 0
    is_in_string: bool = False
    # Characters so far, and the place of one that a backslash escapes.
    chars: int = 0
    escaped: int = -1
    closed_at: int | None = None

    def feed(self, text: str) -> None:
        for sign in _SIGNS.finditer(text):
            place = self.chars + sign.start()
            if self.closed_at is not None:
                break
            if place == self.escaped:
                continue
            if sign[0] == '"':
                self.is_in_string = not self.is_in_string
            elif sign[0] == "\\":
                self.escaped = place + 1
            elif not self.is_in_string:
                self.depth += 1 if sign[0] == "{" else -1
                self.closed_at = place if self.depth <= 0 else None
        self.chars += len(text)


@dataclass(slots=True)
class _Partial:
    """Any fragment may raise a question about those before it, so no answer takes time for each of them."""

    id: str | None
    name: str = ""
    parts: list[str] = field(default_factory=list)
    chars: int = 0
    # The last character that is not white space, and its place.
    last: str = ""
    last_at: int = -1
    # Fed only when `is_whole` is asked, which for most servers is never.
    braces: _Braces = field(default_factory=_Braces)
    fed_parts: int = 0
    parses: bool | None = None

    def add(self, text: str) -> None:
        self.parts.append(text)
        if stripped := text.rstrip():
            self.last, self.last_at = stripped[-1], self.chars + len(stripped) - 1
        self.chars += len(text)

    def clear(self) -> None:
        self.parts, self.chars, self.last, self.last_at = [], 0, "", -1
        self.braces, self.fed_parts, self.parses = _Braces(), 0, None

    def arguments(self) -> str:
        return "".join(self.parts)

    def is_placeholder(self) -> bool:
        return self.chars <= _SHORT_CHARS and self.arguments().strip() == "{}"

    def is_whole(self) -> bool:
        if not self.parts or not self.parts[-1].rstrip().endswith("}"):
            return False
        for part in self.parts[self.fed_parts :]:
            self.braces.feed(part)
        self.fed_parts = len(self.parts)
        if self.braces.closed_at != self.last_at:
            return False
        if self.parses is None:
            self.parses = _parses(self.arguments())
        return self.parses


class CallJoiner:
    def __init__(self, offered: Container[str], quirks: dict[str, str]) -> None:
        self._offered = offered
        self._quirks = quirks
        self._calls: list[_Partial] = []
        self._by_index: dict[int, _Partial] = {}
        self._by_id: dict[str, _Partial] = {}

    def add_whole(self, call: dict[str, Any]) -> None:
        call_id, name, arguments = self._fields(call)
        self._new_call(call_id, name).add(arguments)

    def add_fragment(self, fragment: dict[str, Any]) -> str:
        """Returns the text that the fragment adds."""
        call_id, name, arguments = self._fields(fragment)
        call = self._owner(jsonio.as_count(fragment.get("index")), call_id, name, arguments)
        if name and name == call.name:
            self._quirks["repeated_name"] = "a call's name is sent again in later fragments"
            name = ""
        call.name += name
        return name + self._add(call, arguments)

    def add_arguments(self, index: int, arguments: str) -> str:
        """As `add_fragment`, for one that has only these, to a call that has begun."""
        return self._add(self._by_index[index], arguments)

    def add_run(self, index: int, fragments: list[str]) -> bool:
        """As `add_arguments` for each. False, with none added, if one of them may be a repeat."""
        if _OPENS_AN_OBJECT.search("\0" + "\0".join(fragments)):
            return False
        # The last stays apart, since `is_whole` looks at it alone.
        for text in filter(None, ("".join(fragments[:-1]), fragments[-1])):
            self._by_index[index].add(text)
        return True

    def forget_arguments(self) -> None:
        """Keeps the short ones of the last few calls, so that a server that sends them again adds no text."""
        for call in self._calls[:-_LAST_CALLS]:
            if call.parts:
                call.clear()
        for call in self._calls[-_LAST_CALLS:]:
            if call.chars > _REMEMBERED_CHARS:
                call.clear()

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(call.id and jsonio.clean(call.id), jsonio.clean(call.name), jsonio.clean(call.arguments()))
            for call in self._calls
            if call.id or call.name or call.chars
        ]

    def _add(self, call: _Partial, arguments: str) -> str:
        if arguments and call.parts:
            arguments = self._without_resent(call, arguments)
        if arguments:
            call.add(arguments)
        return arguments

    def _new_call(self, call_id: str | None, name: str = "") -> _Partial:
        self._calls.append(call := _Partial(call_id, name))
        check_call_count(len(self._calls))
        return call

    def _fields(self, call: dict[str, Any]) -> tuple[str | None, str, str]:
        function = jsonio.as_dict(call.get("function") or call.get("custom"))
        arguments = function.get("arguments", function.get("input"))
        if arguments is not None and not isinstance(arguments, str):
            self._quirks["object_arguments"] = "arguments are sent as a JSON value instead of a string"
        call_id = call.get("id")
        call_id = str(call_id) if isinstance(call_id, str | int) else None
        return call_id or None, jsonio.as_text(function.get("name")), arguments_of(arguments)

    def _owner(self, index: int | None, call_id: str | None, name: str, arguments: str) -> _Partial:
        if index is None:
            self._quirks["missing_index"] = "a tool-call fragment has no index"
            call = self._by_id.get(call_id or "") or (self._calls[-1] if self._calls else None)
        else:
            call = self._by_index.get(index)
            if call and call_id and call_id != call.id and not name:
                call = self._by_id.get(call_id, call)
        if call and self._starts_another(call, call_id, name, arguments):
            if index is not None:
                self._quirks["constant_index"] = "several calls share one index"
            call = None
        if call is None:
            call = self._new_call(call_id)
        elif call_id and call.id and call_id != call.id:
            self._quirks["new_id"] = "each fragment of a call carries a new id"
        call.id = call.id or call_id
        if call.id:
            self._by_id[call.id] = call
        if index is not None:
            self._by_index[index] = call
        return call

    def _starts_another(self, call: _Partial, call_id: str | None, name: str, arguments: str) -> bool:
        if not name or not call.name:
            return False
        if name != call.name:
            # Before any arguments, it may be the rest of the name.
            if call.parts:
                return True
            has_new_id = bool(call_id and call.id and call_id != call.id)
            return call.name + name not in self._offered and (has_new_id or name in self._offered)
        has_own_id = bool(call_id and call_id != call.id)
        if call.is_whole():
            is_other = arguments.lstrip().startswith("{") and not _same_value(call.arguments(), arguments)
            return has_own_id or not (call_id or call.id) or (is_other and not call.is_placeholder())
        if not has_own_id or not arguments:
            return has_own_id
        # The call before may be broken, or this may be its next fragment under a new id.
        if not (arguments.startswith("{") and call.last == "}"):
            return False
        return len(arguments) <= call.last_at or not arguments.startswith(call.arguments().rstrip())

    def _without_resent(self, call: _Partial, arguments: str) -> str:
        """Some servers send all the arguments so far in each fragment, or all of them once more at the end."""
        if not arguments.lstrip().startswith("{"):
            return arguments
        earlier = call.arguments() if call.chars <= len(arguments) else None
        if earlier is not None and arguments.startswith(earlier) and not _nests(earlier, arguments):
            rest = arguments[len(earlier) :]
        elif call.is_whole() and _same_value(call.arguments(), arguments):
            rest = ""
        elif call.is_placeholder():
            call.clear()
            rest = arguments
        else:
            return arguments
        self._quirks["resent_arguments"] = "a call's arguments are sent more than once"
        return rest


def _nests(earlier: str, fragment: str) -> bool:
    """After `{"a":`, a fragment that opens with `{"a":` may be a nested object rather than a repeat."""
    if not earlier.rstrip().endswith((":", "[")):
        return False
    return fragment == earlier or _parses(earlier + fragment)


def _parses(text: str) -> bool:
    try:
        jsonio.loads_bounded(text)
    except ValueError:
        return False
    return True


def _same_value(first: str, second: str) -> bool:
    try:
        return bool(jsonio.loads_bounded(first) == jsonio.loads_bounded(second))
    except (ValueError, RecursionError):
        return False
