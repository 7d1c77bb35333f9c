"""One inference exchange a line, with the fields of the public record."""

import json
from typing import Any, BinaryIO

from captures import jsonio
from tachograph.formats.transfer.export import BODIES, Export

ENDINGS = (".jsonl", ".ndjson")
IS_EXACT_IF_RAW = True


def write(export: Export, out: BinaryIO) -> None:
    for line in export.lines():
        if line.keys().isdisjoint(BODIES):
            out.write(_ascii(line) + b"\n")
            continue
        # A field at a time, so that a long body is not copied into its line.
        for place, (name, value) in enumerate(line.items()):
            out.write(b'%s"%s": ' % (b", " if place else b"{", name.encode()))
            out.write(_ascii(value))
        out.write(b"}\n")


def _ascii(value: Any) -> bytes:
    """So that no captured character splits a line for a careless reader. orjson is faster, but leaves them in."""
    is_plain = isinstance(value, str) and value.isascii() and "\x7f" not in value
    return jsonio.dumps(value) if is_plain else json.dumps(value).encode()
