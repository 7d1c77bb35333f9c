"""Where an export goes: stdout, or a file that takes its name only once it is whole."""

import codecs
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

from captures.output.text import safe
from captures.store.disk import flush_to_disk


@dataclass
class Destination:
    """A file, which takes its name only once it is whole. None is stdout."""

    path: Path | None

    @contextmanager
    def opened(self, is_whole: Callable[[], bool]) -> Iterator[BinaryIO]:
        """A file that was finished with something missing gets `.partial` added to its name."""
        if self.path is None:
            yield cast(BinaryIO, _Terminal()) if sys.stdout.isatty() else sys.stdout.buffer
        elif self.path.exists() and not self.path.is_file():
            with self.path.open("wb") as pipe:
                yield pipe
        else:
            # Only its owner can read it, as with the store.
            target = self.path.resolve()
            descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".tachograph-")
            try:
                with os.fdopen(descriptor, "wb") as out:
                    yield out
                    out.flush()
                    flush_to_disk(descriptor)
                if not is_whole():
                    self.path = target = self.path.with_name(f"{self.path.name}.partial")
                Path(draft).replace(target)
            except OSError as error:
                error.filename = str(self.path)
                raise
            finally:
                Path(draft).unlink(missing_ok=True)


class _Terminal(io.RawIOBase):
    """Captured text must not drive it."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def write(self, data: Any) -> int:
        sys.stdout.write(safe(self._decoder.decode(data).replace("\r\n", "\n")))
        return len(data)
