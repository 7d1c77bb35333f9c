"""Reads a request without reading again the history that an earlier one brought.

Only bytes decide what is taken over, so the result is that of a fresh parse:

- A block is taken over when the same bytes stand at the same place in the list, after a message that is finished.
- The rest of the body is parsed with a random mark in place of the list, which proves that it was the right list.
- Where that rest is the same bytes as before, its settings and tools are taken over too.
- Whatever does not fit is parsed afresh, and that gives the error, if there is one.
"""

import json
import os
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import is_
from typing import NamedTuple

from captures import jsonio
from captures.apis.base import MAX_ITEMS, ListApi
from captures.apis.tool_lists import TOOL_LISTS
from captures.edits import common_start
from captures.jsonio import Json, Structure
from captures.recent import Recent
from captures.wire.request import Block, MessageList, Request

_CACHE_BYTES, _CACHE_REQUESTS = 16 << 20, 24
# About what a message takes in memory beside its text.
_MESSAGE_BYTES = 400
# Below both, a fresh parse is as quick. The last few such requests are kept only in case they are read twice.
_LONG_BYTES, _LONG_MESSAGES = 32 << 10, 128
_SHORT_CACHE_BYTES, _SHORT_REQUESTS = 1 << 20, 8
# Agents change their last few messages, as when they move a cache mark, so those blocks are not joined yet.
_LOOSE_BLOCKS = 8
# Bounds what is read again when one message changes.
_BLOCK_BYTES, _BLOCK_ITEMS = 64 << 10, 256
_SAMPLES, _SAMPLE_BYTES, _SAMPLE_REACH = 3, 256, 1024
_WINDOW_BYTES = 32 << 10

_MARK = os.urandom(16).hex()
_AFTER_ITEM = re.compile(rb"[ \t\r\n]*(?:(\])|,[ \t\r\n]*)")
_SCANNER = json.JSONDecoder()


class _Span(NamedTuple):
    """Where a block stands in a body, and in its list."""

    start: int
    end: int
    first_item: int
    items: int
    block: Block


class _Rest(NamedTuple):
    """All of a body but its list."""

    # Where the list's bracket and its first item stand, and where it ends.
    start: int
    first_item: int
    end: int
    # As parsed, without the tools.
    settings: Json
    # Those of the list that bear on it.
    items: list[Json]

    def fits(self, old: memoryview, body: bytes, end: int, items: list[Json]) -> bool:
        """Whether it is also the rest of `body`, which starts as `old` does, and whose list ends at `end`."""
        has_same_end = len(body) - end == len(old) - self.end and body.endswith(old[self.end :])
        return has_same_end and len(items) == len(self.items) and all(map(is_, items, self.items))


@dataclass(slots=True, eq=False)
class _Parsed:
    api: ListApi
    body: bytes
    request: Request
    # Empty until a request like it has come, so that one which is never continued costs nothing extra.
    spans: list[_Span]
    # No less than its list has, or None if the body is too short to need counting.
    structure: Structure | None = None
    rest: _Rest | None = None

    def goes_on_in(self, body: bytes) -> bool:
        """Whether `body` starts with the same bytes, up to the end of the last finished message."""
        return bool(self.spans) and body.startswith(memoryview(self.body)[: self.spans[-1].end])

    @property
    def settled_bytes(self) -> int:
        """Up to where its conversation is expected to send the same again."""
        return self.spans[-_LOOSE_BLOCKS:][0].end if self.spans else 0

    def samples_in(self, body: bytes) -> int:
        """How many of three samples `body` has at about the same place."""
        found = 0
        for end in (len(self.body) // 4, len(self.body) * 3 // 4, self.settled_bytes or len(self.body) // 2):
            start = max(0, end - _SAMPLE_BYTES)
            found += body.find(self.body[start:end], max(0, start - _SAMPLE_REACH), end + _SAMPLE_REACH) >= 0
        return found


class _NeedsFreshParse(ValueError):
    """The body has to be parsed afresh."""


class RequestCache:
    def __init__(self) -> None:
        self._long: Recent[_Parsed, _Parsed] = Recent(_CACHE_BYTES, _CACHE_REQUESTS)
        self._short: Recent[_Parsed, _Parsed] = Recent(_SHORT_CACHE_BYTES, _SHORT_REQUESTS)
        self._lock = threading.Lock()

    def read(self, api: ListApi, body: bytes) -> Request:
        """Raises ValueError as `read_object` does. The messages and tools are shared: do not change them."""
        with self._lock:
            kept = (*self._short.newest_first(), *self._long.newest_first())
            same = next((known for known in kept if known.api is api and known.body == body), None)
            known = same or self._continued(api, body) or _afresh(api, body)
            count = len(known.request.messages)
            cache = self._long if len(body) >= _LONG_BYTES or count >= _LONG_MESSAGES else self._short
            cache.put(known, known, 2 * len(body) + _MESSAGE_BYTES * count)
        return replace(known.request)

    def _continued(self, api: ListApi, body: bytes) -> _Parsed | None:
        """Read with the help of the request that it is most like, if there is one."""
        alike = [known for known in self._long.newest_first() if known.api is api]
        starts = (known for known in alike if known.goes_on_in(body))
        extended = max(starts, key=lambda known: known.spans[-1].end, default=None)
        earlier, is_replaced = (extended, True) if extended else _most_alike(alike, body)
        if earlier is None:
            return None
        try:
            known = _ListPass(earlier, body, is_extension=bool(extended)).result()
        except (ValueError, RecursionError):
            return None
        if is_replaced:
            self._long.drop(earlier)
        return known


def _most_alike(alike: list[_Parsed], body: bytes) -> tuple[_Parsed | None, bool]:
    """Also whether `body` takes its place. Otherwise it may be another conversation's, which only looks alike."""
    samples: dict[_Parsed, int] = {}
    for known in alike:
        samples[known] = known.samples_in(body)
        # After an early change, as by a clock, a long history is still there.
        if samples[known] == _SAMPLES and len(known.spans) > 2 + _LOOSE_BLOCKS:
            return known, True
    if not (most := max(samples.values(), default=0)):
        return None, False
    starts = {known: common_start(known.body, body) for known in samples if samples[known] == most}
    earlier = max(starts, key=starts.__getitem__)
    return earlier, starts[earlier] >= max(earlier.settled_bytes, len(earlier.body) // 4)


def _afresh(api: ListApi, body: bytes) -> _Parsed:
    document = read_object(body)
    return _Parsed(api, body, api.read_rest(document, MessageList([Block(api.messages_of(document))])), [])


def read_object(body: bytes) -> Json:
    """Raises ValueError, with the reason. TooComplex is one."""
    document = jsonio.loads_bounded(body)
    if not isinstance(document, dict):
        raise ValueError("not a JSON object")
    return document


class _ListPass:
    """One pass over a body's list."""

    def __init__(self, earlier: _Parsed, body: bytes, *, is_extension: bool) -> None:
        self._earlier, self._api, self._body = earlier, earlier.api, body
        self._is_extension = is_extension
        self._window, self._window_start = "", 0
        # What the earlier list had, and the items that were parsed since.
        self._structure: Structure | None = None
        if len(body) > jsonio.SAFE_LENGTH:
            self._structure = (earlier.structure or jsonio.structure_of(earlier.body)) if earlier.spans else Structure()

    def result(self) -> _Parsed:
        body, api, earlier = self._body, self._api, self._earlier
        old, known = memoryview(earlier.body), earlier.rest
        known = known if known and body.startswith(old[: known.first_item + 1]) else None
        start, first_item = (known.start, known.first_item) if known else self._opening()
        spans, end = self._spans(first_item)
        spans = _joined(spans)
        blocks = [span.block for span in spans]
        items = [item for block in blocks for item in block.kept_items]
        if self._structure is not None:
            self._count(self._without_list(start, end), is_in_list=False)
        if known and known.fits(old, body, end, items):
            settings = known.settings
            request = api.read_rest(settings | {api.prompt_field: items}, MessageList(blocks))
            request.tools = earlier.request.tools
        else:
            document = jsonio.loads(self._without_list(start, end))
            if not isinstance(document, dict) or document.get(api.prompt_field) != _MARK:
                raise _NeedsFreshParse
            settings = {name: value for name, value in document.items() if name not in TOOL_LISTS}
            request = api.read_rest(document | {api.prompt_field: items}, MessageList(blocks))
        spans = spans if _is_finished(blocks[-1]) else spans[:-1]
        return _Parsed(api, body, request, spans, self._structure, _Rest(start, first_item, end, settings, items))

    def _without_list(self, start: int, end: int) -> bytes:
        return b'%s"%s"%s' % (self._body[:start], _MARK.encode(), self._body[end:])

    def _opening(self) -> tuple[int, int]:
        """Where the list seems to start, and its first item."""
        opening = re.search(rb'"%s"[ \t\r\n]*:[ \t\r\n]*(\[)[ \t\r\n]*' % self._api.prompt_field.encode(), self._body)
        if opening is None:
            raise _NeedsFreshParse
        return opening.start(1), opening.end()

    def _spans(self, place: int) -> tuple[list[_Span], int]:
        """Those of the list whose first item is at `place`, and where the list ends."""
        body, old, earlier = self._body, memoryview(self._earlier.body), self._earlier.spans
        # In an extension, only what follows the last one is in question.
        spans = earlier[:-1] if self._is_extension else []
        known = {span.first_item: span for span in earlier[len(spans) :]}
        place, index = (earlier[-1].start, earlier[-1].first_item) if spans else (place, 0)
        while True:
            span = known.get(index)
            if spans and not _is_finished(spans[-1].block):
                span = self._with_item(spans.pop(), place)
            elif span is None or not body.startswith(old[span.start : span.end], place):
                span = self._with_item(_Span(place, place, index, 0, Block()), place)
            elif span.start != place:
                span = _Span(place, place + span.end - span.start, index, span.items, span.block)
            spans.append(span)
            index, after = span.first_item + span.items, _AFTER_ITEM.match(body, span.end)
            if after is None or index > MAX_ITEMS:
                raise _NeedsFreshParse
            place = after.end()
            if after[1]:
                return spans, place

    def _with_item(self, span: _Span, place: int) -> _Span:
        end = self._end_of_value(place)
        self._count(text := self._body[place:end], is_in_list=True)
        item = jsonio.loads(text)
        if isinstance(item, dict):
            self._api.add_item(span.block.messages, item, span.first_item + span.items)
            if self._api.bears_on_rest(item):
                span.block.kept_items.append(item)
        return _Span(span.start, end, span.first_item, span.items + 1, span.block)

    def _end_of_value(self, place: int) -> int:
        """Only the standard library says where a value ends. As Latin-1, a character is a byte."""
        size = _WINDOW_BYTES
        while True:
            if place < self._window_start + len(self._window):
                with suppress(json.JSONDecodeError):
                    return self._window_start + _SCANNER.raw_decode(self._window, place - self._window_start)[1]
            if self._window and self._window_start + len(self._window) >= len(self._body):
                raise _NeedsFreshParse
            self._window, self._window_start = self._body[place : place + size].decode("latin-1"), place
            jsonio.check_structure(self._window)
            size *= 4

    def _count(self, text: bytes, *, is_in_list: bool) -> None:
        """Raises ValueError if the body may be past a limit. A fresh parse counts exactly."""
        if self._structure is None:
            return
        # With the comma before an item, or the list itself.
        with_text = self._structure.plus(jsonio.structure_of(text)).plus(Structure(0 if is_in_list else 1, 1))
        if not with_text.is_allowed:
            raise _NeedsFreshParse
        if is_in_list:
            self._structure = with_text


def _is_finished(block: Block) -> bool:
    """The next item may be more of an assistant's message."""
    return not block.messages or block.messages[-1].role != "assistant"


def _joined(spans: list[_Span]) -> list[_Span]:
    """Fewer and longer. The first stays alone, since a system message may hold the time."""
    loose = max(2, len(spans) - _LOOSE_BLOCKS)
    joined = spans[:2]
    for span in spans[2:loose]:
        last = joined[-1]
        if span.end - last.start <= _BLOCK_BYTES and last.items + span.items <= _BLOCK_ITEMS:
            block = last.block.joined(span.block)
            joined[-1] = _Span(last.start, span.end, last.first_item, last.items + span.items, block)
        else:
            joined.append(span)
    return joined + spans[loose:]
