"""Joins the tool-call fragments of a chat completion, as real servers bend them."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from captures import jsonio
from captures.wire.request import ToolCall


@dataclass(slots=True)
class _Partial:
    id: str | None
    name: str = ""
    parts: list[str] = field(default_factory=list)

    def arguments(self) -> str:
        if len(self.parts) > 1:
            self.parts = ["".join(self.parts)]
        return self.parts[0] if self.parts else ""

    def is_whole(self) -> bool:
        if not self.parts or not self.parts[-1].rstrip().endswith("}"):
            return False
        try:
            jsonio.loads(self.arguments())
        except ValueError:
            return False
        return True


class CallJoiner:
    def __init__(self, offered: Container[str], quirks: dict[str, str]) -> None:
        self._offered = offered
        self._quirks = quirks
        self._calls: list[_Partial] = []
        self._by_index: dict[int, _Partial] = {}
        self._by_id: dict[str, _Partial] = {}

    def add_whole(self, call: dict[str, Any]) -> None:
        call_id, name, arguments = self._fields(call)
        self._calls.append(_Partial(call_id, name, [arguments]))

    def add_fragment(self, fragment: dict[str, Any]) -> str:
        """Returns the text that the fragment adds."""
        call_id, name, arguments = self._fields(fragment)
        call = self._owner(jsonio.as_count(fragment.get("index")), call_id, name, arguments)
        if name and name == call.name:
            self._quirks["repeated_name"] = "a call's name is sent again in later fragments"
            name = ""
        call.name += name
        if arguments and call.parts:
            arguments = self._without_resent(call, arguments)
        if arguments:
            call.parts.append(arguments)
        return name + arguments

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(call.id and jsonio.clean(call.id), jsonio.clean(call.name), jsonio.clean(call.arguments()))
            for call in self._calls
            if call.id or call.name or call.arguments()
        ]

    def _fields(self, call: dict[str, Any]) -> tuple[str | None, str, str]:
        function = jsonio.as_dict(call.get("function") or call.get("custom"))
        arguments = function.get("arguments", function.get("input"))
        if arguments is not None and not isinstance(arguments, str):
            self._quirks["object_arguments"] = "arguments are sent as a JSON value instead of a string"
            arguments = jsonio.dumps(arguments).decode()
        call_id = call.get("id")
        call_id = str(call_id) if isinstance(call_id, str | int) else None
        return call_id or None, jsonio.as_text(function.get("name")), arguments or ""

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
            call = _Partial(call_id)
            self._calls.append(call)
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
            return has_own_id or not (call_id or call.id) or (is_other and call.arguments().strip() != "{}")
        if not has_own_id or not arguments:
            return has_own_id
        # The call before may be broken, or this may be its next fragment under a new id.
        earlier = call.arguments().rstrip()
        return arguments.startswith("{") and earlier.endswith("}") and not arguments.startswith(earlier)

    def _without_resent(self, call: _Partial, arguments: str) -> str:
        """Some servers send all the arguments so far in each fragment, or all of them once more at the end."""
        if not arguments.lstrip().startswith("{"):
            return arguments
        earlier = call.arguments()
        if arguments.startswith(earlier) and not _nests(earlier, arguments):
            rest = arguments[len(earlier) :]
        elif call.is_whole() and _same_value(earlier, arguments):
            rest = ""
        elif earlier.strip() == "{}":
            # A placeholder in the opening fragment.
            call.parts.clear()
            rest = arguments
        else:
            return arguments
        self._quirks["resent_arguments"] = "a call's arguments are sent more than once"
        return rest


def _nests(earlier: str, fragment: str) -> bool:
    """After `{"a":`, a fragment that opens with `{"a":` may be a nested object rather than a repeat."""
    if not earlier.rstrip().endswith((":", "[")):
        return False
    try:
        jsonio.loads(earlier + fragment)
    except ValueError:
        return fragment == earlier
    return True


def _same_value(first: str, second: str) -> bool:
    try:
        return bool(jsonio.loads(first) == jsonio.loads(second))
    except (ValueError, RecursionError):
        return False
