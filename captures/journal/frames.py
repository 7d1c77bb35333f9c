"""The format of a journal file: a first line, then frames that are only ever appended.

Writing a frame parses and compresses nothing. A file that `kill -9` cut short reads up to its last whole frame.
"""

import struct
from collections.abc import Iterable
from dataclasses import fields
from enum import IntEnum
from itertools import starmap
from operator import attrgetter
from typing import Any, BinaryIO, NamedTuple

# The same sums as zlib's, many times faster. Each request is summed when it is written, and again when it is read.
from zlib_ng.zlib_ng import crc32

from captures import jsonio
from captures.exchange import Ending, Exchange, Stop

FIRST_LINE = b"tachograph journal 2\n"
# The kind and the length, the CRC-32 of those two, and that of what follows.
_HEADER = struct.Struct("<BQII")
_COUNT, _READ = struct.Struct("<I"), struct.Struct("<qq")
_BODIES = ("request_body", "sent_body", "response_body", "reads")
_HEAD = [field.name for field in fields(Exchange) if field.name not in _BODIES]
_head_of = attrgetter(*_HEAD)

Reads = list[tuple[int, int]]
_CHECK = struct.Struct("<I")


class Unreadable(ValueError):
    pass


class Kind(IntEnum):
    REQUEST = 1
    SENT = 2
    # The exchange without its bodies, as JSON. The last one stands.
    HEAD = 3
    # More of the reply: the number of its reads, the reads, then their bytes.
    REPLY = 4


class Frame(NamedTuple):
    kind: Kind
    data: bytes


def request_frames(exchange: Exchange) -> list[Frame]:
    sent = [] if exchange.sent_body is None else [Frame(Kind.SENT, exchange.sent_body)]
    return [Frame(Kind.REQUEST, exchange.request_body), *sent]


def head_frame(exchange: Exchange) -> Frame:
    values = dict(zip(_HEAD, _head_of(exchange), strict=True))
    values["stop"] = exchange.stop and [exchange.stop.code, exchange.stop.reason]
    return Frame(Kind.HEAD, jsonio.dumps(values))


def reply_frame(data: bytes | bytearray, reads: Reads) -> Frame:
    return Frame(Kind.REPLY, b"".join([_COUNT.pack(len(reads)), *starmap(_READ.pack, reads), data]))


def bytes_in(frames: Iterable[Frame]) -> int:
    return sum([len(frame.data) for frame in frames])


def encoded(frames: Iterable[Frame]) -> list[bytes]:
    """The bytes to append, in parts, so that no body is copied."""
    return [part for kind, data in frames for part in (_header(kind, len(data), crc32(data)), data)]


def _header(kind: int, size: int, check: int) -> bytes:
    """Its own check tells a damaged length from a file that was cut short."""
    return _HEADER.pack(kind, size, crc32(struct.pack("<BQ", kind, size)), check)


def read_frames(file: BinaryIO, start: int, end: int) -> tuple[list[Frame], bool]:
    """The frames between two offsets, and whether one that fails its check ended them."""
    if start == 0:
        if not FIRST_LINE.startswith(file.read(len(FIRST_LINE))):
            raise Unreadable("it is damaged, or comes from a newer Tachograph")
        start = len(FIRST_LINE)
    file.seek(start)
    frames: list[Frame] = []
    while start + _HEADER.size <= end and len(header := file.read(_HEADER.size)) == _HEADER.size:
        kind, size, _, check = _HEADER.unpack(header)
        if header != _header(kind, size, check) or not Kind.REQUEST <= kind <= Kind.REPLY:
            return frames, True
        if (start := start + _HEADER.size + size) > end:
            break
        if crc32(data := file.read(size)) != check:
            return frames, True
        frames.append(Frame(Kind(kind), data))
    return frames, False


def exchange_in(frames: list[Frame]) -> Exchange | None:
    """As far as the frames tell it. None if they have no head."""
    latest = dict(frames)
    if Kind.HEAD not in latest:
        return None
    exchange = head_in(latest[Kind.HEAD])
    exchange.request_body, exchange.sent_body = latest.get(Kind.REQUEST, b""), latest.get(Kind.SENT)
    exchange.response_body, exchange.reads = reply_in(frames)
    return exchange


def reply_in(frames: list[Frame]) -> tuple[bytes, Reads]:
    parts: list[memoryview] = []
    reads: Reads = []
    for view in (memoryview(data) for kind, data in frames if kind is Kind.REPLY):
        start = _COUNT.size + _COUNT.unpack_from(view)[0] * _READ.size
        reads += _READ.iter_unpack(view[_COUNT.size : start])
        parts.append(view[start:])
    return b"".join(parts), reads


def head_in(data: bytes) -> Exchange:
    values = jsonio.loads(data)
    # Only an override can hold an integer that the quick parser rounds.
    return _exchange_from(jsonio.loads_exact(data) if values["overrides"] else values)


def _exchange_from(values: dict[str, Any]) -> Exchange:
    for name in ("request_headers", "response_headers"):
        values[name] = list(map(tuple, values[name]))
    values["ending"] = values["ending"] and Ending(values["ending"])
    values["stop"] = values["stop"] and Stop(*values["stop"])
    return Exchange(**values)


def read_spooled(data: bytes) -> tuple[Exchange, bool]:
    """The exchange in a spool file of format 1, and whether it is known to kill a recorder that analyses it."""
    # A line of JSON with the sizes of the parts, the parts, and a CRC-32.
    if _CHECK.pack(crc32(memoryview(data)[: -_CHECK.size])) != data[-_CHECK.size :] or b"\n" not in data:
        raise Unreadable("it fails its checksum")
    start = data.index(b"\n") + 1
    head = jsonio.loads_exact(data[:start])
    values = head["exchange"]
    for name, size in head["sizes"].items():
        values[name], start = data[start : start + size], start + size
    values["reads"] = list(struct.iter_unpack("<qq", values["reads"]))
    return _exchange_from(values), head["is_poison"]
