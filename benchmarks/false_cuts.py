"""How often the loop cut fires on honest text: Python's own library, with its tests and its help topics.

    python -m benchmarks.false_cuts

Each file is read as a reply, and again JSON-escaped, as it would be in a call's arguments.
"""

import json
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from captures.checks.loops import Loop, LoopDetector


def corpus(limit_bytes: float = float("inf")) -> Iterator[tuple[str, str]]:
    root = Path(sysconfig.get_path("stdlib"))
    paths = (path for path in root.rglob("*") if path.suffix in (".py", ".txt", ".rst", ".html"))
    own = [path.relative_to(root) for path in paths if "site-packages" not in path.parts]
    # The library before its tests, which some installations leave out.
    for path in sorted(own, key=lambda path: ("test" in path.parts, path)):
        if limit_bytes <= 0:
            return
        text = (root / path).read_text(errors="replace")
        limit_bytes -= len(text)
        yield str(path), text


def cuts_in(text: str) -> list[Loop]:
    return [loop for form in (text, json.dumps(text)) if (loop := LoopDetector().feed(form))]


def main() -> None:
    files = chars = cut = 0
    for name, text in corpus():
        loops = cuts_in(text)
        files, chars, cut = files + 1, chars + len(text), cut + bool(loops)
        if loops:
            print(f"{name}: {loops[0].describe()}")
    print(f"Python {sys.version.split()[0]}: {cut} of {files} files cut, in {chars / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
