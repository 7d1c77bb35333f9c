"""Writes a long request as what it changes in one just before it, so that a file grows only with what is new."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

from captures.edits import Edit, find_edits
from captures.exchange import Exchange

REQUESTS = ("request_body", "sent_body")
# Both are part of the bundle's format.
LONG_BYTES, _KEPT = 256 << 10, 4
_SHORT_GAP_BYTES = 1 << 10


class Edited(NamedTuple):
    # Which long request it changes: 1 is the latest.
    back: int
    # In the order of their places, which are those in the earlier request.
    edits: list[Edit]


class Repeats:
    """One for a file. It must be given every request, in the order of the file."""

    def __init__(self) -> None:
        self._latest: deque[bytes] = deque(maxlen=_KEPT)

    def taken_from(self, exchange: Exchange) -> tuple[Exchange, dict[str, Edited]]:
        """A copy without the requests that can be given as edits, and those by the name of their field."""
        edited = {name: found for name in REQUESTS if (found := self._edited(getattr(exchange, name) or b""))}
        copy = replace(exchange)
        for name in edited:
            setattr(copy, name, b"")
        return copy, edited

    def put_back(self, exchange: Exchange, edited: dict[str, Edited]) -> None:
        """Raises ValueError for edits that do not fit."""
        for name in REQUESTS:
            if name in edited:
                setattr(exchange, name, self._restored(edited[name]))
            if len(body := getattr(exchange, name) or b"") > LONG_BYTES:
                self._latest.appendleft(body)

    def _edited(self, body: bytes) -> Edited | None:
        if len(body) <= LONG_BYTES:
            return None
        best, least = None, len(body) // 2
        for back, earlier in enumerate(self._latest, 1):
            edits = find_edits(earlier, body, enough=_SHORT_GAP_BYTES)
            if (size := sum(len(edit.data) for edit in edits)) < least:
                best, least = Edited(back, edits[::-1]), size
            if least < len(body) // 16:
                break
        self._latest.appendleft(body)
        return best

    def _restored(self, edited: Edited) -> bytes:
        if not 1 <= edited.back <= len(self._latest):
            raise ValueError("there is no such request")
        earlier, done = memoryview(self._latest[edited.back - 1]), 0
        pieces: list[bytes | memoryview] = []
        for start, end, data in edited.edits:
            if not done <= start <= end <= len(earlier):
                raise ValueError("an edit is out of place")
            pieces += [earlier[done:start], data]
            done = end
        return b"".join([*pieces, earlier[done:]])
