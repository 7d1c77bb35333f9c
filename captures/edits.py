"""The few places in which some bytes differ from earlier ones, found at about the speed of comparing them."""

import struct
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import NamedTuple

_MAX_SPLITS = 32
# How far the same bytes have usually moved, after a small change before them.
_NEAR = 4096
# Packed edits are part of the store's format. No zstd frame starts with this byte.
_MARK = b"\x01"
_HEADER = struct.Struct("<III")
MAX_BYTES = 1 << 31
_HASHED_AGAIN = 512


class Edit(NamedTuple):
    """`data` takes the place of the old bytes from `start` to `end`."""

    start: int
    end: int
    data: bytes


class _Gap(NamedTuple):
    old_start: int
    old_end: int
    new_start: int
    new_end: int


class GrowingHash:
    """SHA-256 that does not go again through a long start which it was given last time."""

    def __init__(self) -> None:
        self._known = b"", sha256()

    def of(self, data: bytes) -> bytes:
        start, state = self._known
        if not data.startswith(start):
            start, state = b"", sha256()
        state = state.copy()
        # The end is left out of what is remembered, since a slightly shorter one may come next.
        if len(data) - len(start) > 2 * _HASHED_AGAIN:
            state.update(data[len(start) : -_HASHED_AGAIN])
            self._known = (start := data[:-_HASHED_AGAIN]), state.copy()
        state.update(data[len(start) :])
        return state.digest()


def common_start(old: bytes, new: bytes) -> int:
    """How many leading bytes are the same."""
    view = memoryview(old)
    return _longest(lambda a, b: new.startswith(view[a:b], a), min(len(old), len(new)))


def common_end(old: bytes, new: bytes) -> int:
    """How many trailing bytes are the same."""
    view = memoryview(old)
    return _longest(
        lambda a, b: new.endswith(view[len(old) - b : len(old) - a], 0, len(new) - a), min(len(old), len(new))
    )


def common_chars(old: str, new: str) -> int:
    """As `common_start`, for text."""
    return _longest(lambda a, b: new.startswith(old[a:b], a), min(len(old), len(new)))


def find_edits(old: bytes, new: bytes, *, enough: int) -> list[Edit]:
    """The last comes first, so that applying one moves no other. A gap of up to `enough` bytes is not looked into."""
    if len(new) > len(old) and new.startswith(old):
        return [Edit(len(old), len(old), new[len(old) :])]
    edits, gaps, splits = [], [_Gap(0, len(old), 0, len(new))], 0
    while gaps:
        old_start, old_end, new_start, new_end = gap = _trimmed(old, new, gaps.pop())
        is_long = min(old_end - old_start, new_end - new_start) > enough
        if is_long and splits < _MAX_SPLITS and (same := _same_place(old, new, gap, min(enough // 4, 256))):
            splits += 1
            gaps += [_Gap(old_start, same[0], new_start, same[1]), _Gap(same[0], old_end, same[1], new_end)]
        elif old_start < old_end or new_start < new_end:
            edits.append(Edit(old_start, old_end, new[new_start:new_end]))
    return edits


def edited(old: bytes | bytearray, edits: list[Edit]) -> bytes:
    """Copies the bytes once, however many edits there are."""
    view, done, pieces = memoryview(old), 0, list[bytes | memoryview]()
    for start, end, data in reversed(edits):
        pieces += [view[done:start], data]
        done = end
    return b"".join([*pieces, view[done:]])


def pack_edits(edits: list[Edit]) -> bytes:
    return _MARK + b"".join(_HEADER.pack(start, end, len(data)) + data for start, end, data in edits)


def are_edits(packed: bytes) -> bool:
    return packed[:1] == _MARK


def unpack_edits(packed: bytes) -> Iterator[Edit]:
    """Damage gives wrong edits and no error, so check what they make."""
    place = len(_MARK)
    while place + _HEADER.size <= len(packed):
        start, end, length = _HEADER.unpack_from(packed, place)
        place += _HEADER.size + length
        yield Edit(start, end, packed[place - length : place])


def _trimmed(old: bytes, new: bytes, gap: _Gap) -> _Gap:
    """Without the bytes that are the same at its two ends."""
    view, (old_start, old_end, new_start, new_end) = memoryview(old), gap
    most = min(old_end - old_start, new_end - new_start)
    # `startswith` compares a view in place, and much faster than `==` does.
    head = _longest(lambda a, b: new.startswith(view[old_start + a : old_start + b], new_start + a), most)
    tail = _longest(lambda a, b: new.startswith(view[old_end - b : old_end - a], new_end - b), most - head)
    return _Gap(old_start + head, old_end - tail, new_start + head, new_end - tail)


def _longest(is_same: Callable[[int, int], bool], most: int) -> int:
    done, step = 0, 4096
    while done < most and is_same(done, end := min(most, done + step)):
        done, step = end, min(2 * step, 1 << 20)
    while done < most and (step := step // 2):
        if done + step <= most and is_same(done, done + step):
            done += step
    return done


def _same_place(old: bytes, new: bytes, gap: _Gap, width: int) -> tuple[int, int] | None:
    """Where `width` bytes from inside the gap stand in each."""
    for quarters in (2, 1, 3):
        offset = (gap.old_end - gap.old_start) * quarters // 4
        place, expected = gap.old_start + offset, gap.new_start + offset
        for reach in (0, _NEAR, len(new)):
            start, end = max(gap.new_start, expected - reach), min(gap.new_end, expected + width + reach)
            if (found := new.find(old[place : place + width], start, end)) >= 0:
                return place, found
    return None
