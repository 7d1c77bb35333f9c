"""The standard streams: JSON or tables on stdout, and remarks on stderr. A supervisor may have closed any of them."""

import io
import json
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captures.output.serialise import to_json
from captures.output.text import one_line

if TYPE_CHECKING:
    from captures.output.sections import Section


def print_json(value: Any) -> None:
    # ASCII, so that no captured character reaches a terminal unescaped, or splits a line for a careless reader.
    sys.stdout.write(_encoded(json_pieces(to_json(value), indent=2)).decode())


def json_pieces(document: Any, indent: int) -> Iterator[str]:
    return chain(json.JSONEncoder(indent=indent).iterencode(document), "\n")


def print_text(text: str) -> None:
    """In UTF-8 whatever the locale, for text that a program reads. It must be safe for a terminal already."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="replace"))


def print_sections(sections: "list[Section]") -> None:
    from tachograph.render import terminal

    terminal.print_sections(sections)


def write_private(path: Path, text: str | Iterable[str]) -> None:
    """Only its owner can read the file, even if it was there before. A pipe or a device keeps its mode."""
    data = _encoded([text] if isinstance(text, str) else text)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            # Some file systems have no modes.
            with suppress(PermissionError):
                os.fchmod(file.fileno(), 0o600)
            file.truncate()
        file.write(data)


def _encoded(pieces: Iterable[str]) -> bytes:
    """Joining them would hold every piece at once, which takes many times the memory."""
    whole = io.BytesIO()
    whole.writelines(piece.encode(errors="replace") for piece in pieces)
    return whole.getvalue()


def remark(message: str) -> None:
    print(f"tachograph: {one_line(message)}", file=sys.stderr, flush=True)


def open_closed_streams() -> None:
    """Points each at /dev/null. Otherwise the next file or socket would get its number, and with it stray output."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        try:
            os.fstat(descriptor)
        except OSError:
            # A new descriptor is the lowest that is free, which is this one.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
        if getattr(sys, name) is None:
            stream = os.fdopen(descriptor, "w" if descriptor else "r", errors="backslashreplace", closefd=False)
            setattr(sys, name, stream)


def ignore_stderr_failures() -> None:
    """A remark that nobody can read any more must not end a command or change its status."""
    if sys.__stderr__ is not None and sys.stderr is sys.__stderr__:
        buffer = io.BufferedWriter(_Unfailing(2, "w", closefd=False))
        sys.stderr = io.TextIOWrapper(buffer, sys.stderr.encoding, "backslashreplace", line_buffering=True)


class _Unfailing(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)
