"""Each file is a set: `FORMS` hold credentials, and `ORDINARY` texts only look as if they did. All are model-labelled.

A mark such as <hex32> or <pw> is filled with a seeded value. `benchmarks/masking/values.py` lists the marks.
"""

import runpy
from pathlib import Path
from typing import NamedTuple


class Set(NamedTuple):
    name: str
    forms: list[str]
    ordinary: list[str]


def read(path: Path) -> Set:
    names = runpy.run_path(str(path))
    return Set(path.stem, names.get("FORMS", []), names.get("ORDINARY", []))


def every_set() -> list[Set]:
    return [read(path) for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))]
