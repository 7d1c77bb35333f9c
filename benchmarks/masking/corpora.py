"""Ordinary text that every installation has. A quarter of the files is held out, and the rest is for fitting."""

import sysconfig
import zlib
from collections.abc import Iterator
from pathlib import Path


def texts(folder: str, pattern: str, is_tuning: bool) -> Iterator[str]:
    """`folder` is one of sysconfig's names for a path."""
    root = Path(sysconfig.get_path(folder))
    for path in sorted(root.glob(pattern)):
        name = path.relative_to(root)
        is_wanted = {"test", "site-packages"}.isdisjoint(name.parts)
        if is_wanted and bool(zlib.crc32(bytes(name)) % 4) == is_tuning:
            yield path.read_text(errors="replace")
