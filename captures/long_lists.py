"""Cuts a long request's list of messages into stretches, so that work on those that recur is done only once."""

import json
import os
import re
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from captures import jsonio

Result = TypeVar("Result")

_LONG_BYTES = 16 << 10
# A stretch ends with the item that brings it to this size. The last one is worked on again as it grows.
_STRETCH_BYTES = 4 << 10
# Once they are twice this far from the end, they are cut again to this size, so that there are few to compare.
_SETTLED_BYTES = 64 << 10
# The first items are a stretch each, since a system prompt or a task may hold a clock.
_ALONE = 2
# Enough for an agent and its subagents to take turns.
_BODIES = 8
_MARK = os.urandom(16).hex()
_OPENING = re.compile(rb'"(messages|input)"[ \t\r\n]*:[ \t\r\n]*(\[)[ \t\r\n]*')
_AFTER_ITEM = re.compile(rb"[ \t\r\n]*(?:(\])|,[ \t\r\n]*)")
_SCANNER = json.JSONDecoder()


@dataclass(slots=True)
class Stretch:
    """Some items in a row."""

    text: bytes
    count: int
    is_settled: bool
    _results: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)

    def once(self, job: str, work: Callable[[bytes], Result], state: Hashable = None) -> Result:
        """`work` gets the items as a JSON list. It runs again only if `state`, on which it depends, has changed."""
        if job not in self._results or self._results[job][0] != state:
            self._results[job] = state, work(b"[%s]" % self.text)
        return cast(Result, self._results[job][1])


class Cut(NamedTuple):
    # The body with its list empty.
    rest: bytes
    name: str
    stretches: list[Stretch]

    def joined(self, rest: jsonio.Json, lists: list[bytes]) -> bytes:
        """A body made of what became of the rest, and of each stretch as a compact JSON list."""
        before, _, after = jsonio.dumps(rest | {self.name: _MARK}).partition(b'"%s"' % _MARK.encode())
        return b"%s[%s]%s" % (before, b",".join([items[1:-1] for items in lists if items != b"[]"]), after)


class _Scanner:
    """Only the standard library says where a value ends. It reads text, and as Latin-1 a character is a byte."""

    def __init__(self, body: bytes) -> None:
        self._body, self._text, self._start = body, "", 0

    def end_of_value(self, place: int) -> int:
        """A number that the end of the window cuts comes out short, so the list then seems malformed."""
        size = _SETTLED_BYTES
        while True:
            is_last = self._start + len(self._text) >= len(self._body)
            try:
                return self._start + _SCANNER.raw_decode(self._text, place - self._start)[1]
            except json.JSONDecodeError:
                if is_last:
                    raise
            self._text, self._start, size = self._body[place : place + size].decode("latin-1"), place, 4 * size


class LongLists:
    """Only bytes decide what recurs: the same ones must stand at the same item of the list."""

    def __init__(self) -> None:
        # Of the latest bodies, by the number of each stretch's first item.
        self._latest: deque[dict[int, Stretch]] = deque(maxlen=_BODIES)

    def cut(self, body: bytes) -> Cut | None:
        """None if it is short, or is not a JSON object with such a list."""
        if len(body) < _LONG_BYTES or not (opening := _OPENING.search(body)):
            return None
        before, name = body[: opening.start(2)], opening[1].decode()
        try:
            stretches, end = self._stretches(body, opening.end())
            # The mark proves that this is the object's own list, and not one inside another value.
            if jsonio.as_dict(jsonio.loads(b'%s"%s"%s' % (before, _MARK.encode(), body[end:]))).get(name) != _MARK:
                return None
        except (ValueError, RecursionError):
            return None
        self._latest.appendleft(stretches)
        return Cut(b"%s[]%s" % (before, body[end:]), name, list(stretches.values()))

    def _stretches(self, body: bytes, place: int) -> tuple[dict[int, Stretch], int]:
        """Of the list whose first item is at `place`, and where the list ends."""
        stretches: dict[int, Stretch] = {}
        index, scanner = 0, _Scanner(body)
        while True:
            is_settled = index >= _ALONE and len(body) - place > 2 * _SETTLED_BYTES
            if not (stretch := self._known(body, place, index, is_settled)):
                start, count, size = place, 0, _SETTLED_BYTES if is_settled else _STRETCH_BYTES
                size = size if index >= _ALONE else 0
                while True:
                    end, count = scanner.end_of_value(start), count + 1
                    start, is_last = _next_item(body, end)
                    if is_last or end - place >= size or self._known(body, start, index + count, is_settled):
                        break
                stretch = Stretch(body[place:end], count, is_settled)
            place, is_last = _next_item(body, place + len(stretch.text))
            # A short last one is not looked for again, or the list would end up in as many stretches as turns.
            stretches[-1 if is_last and len(stretch.text) < _STRETCH_BYTES else index] = stretch
            index += stretch.count
            if is_last:
                return stretches, place

    def _known(self, body: bytes, place: int, index: int, only_settled: bool) -> Stretch | None:
        for earlier in self._latest:
            stretch = earlier.get(index)
            if stretch and (stretch.is_settled or not only_settled) and body.startswith(stretch.text, place):
                return stretch
        return None


def _next_item(body: bytes, end: int) -> tuple[int, bool]:
    """Where the item after `end` starts, or else where the list ends, and whether it is that."""
    if not (after := _AFTER_ITEM.match(body, end)):
        raise ValueError("not a list")
    return after.end(), bool(after[1])
