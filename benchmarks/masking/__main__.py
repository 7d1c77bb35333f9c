"""Counts the credentials that the masker misses, and what it masks in text that holds next to none.

python -m benchmarks.masking [--show] [--tuning] [SET.py...]

Given files like those in sets/, it measures those alone. A rare form counts as much as a common one, and the harmless
texts were chosen to look like credentials. In Python's library and the packages' files, every masked line is false.
"""

import argparse
import json
import random
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.masking import sets
from benchmarks.masking.corpora import texts
from benchmarks.masking.repetitive import SHAPES
from benchmarks.masking.values import filled
from captures.masking import MASK, mask_keys

_DRAWS = 10


def is_missed(form: str, chooser: random.Random, *, as_json: bool) -> bool:
    """It is, if six characters in a row of a value can still be read. Those that the form itself has do not count."""
    text, spans = filled(form, chooser)
    masked = mask_keys(_as_output(text) if as_json else text)
    pieces = (text[at : at + 6] for start, end in spans for at in range(start, end - 5))
    return any(piece in masked and piece not in _as_output(form) + MASK for piece in pieces)


def is_masked(ordinary: str, chooser: random.Random, *, as_json: bool) -> bool:
    text = filled(ordinary, chooser)[0]
    text = _as_output(text) if as_json else text
    return mask_keys(text) != text


def _as_output(text: str) -> str:
    return json.dumps({"output": text, "exit_code": 0})


def measure_set(one: sets.Set, show: bool) -> None:
    for fault, corpus, is_wrong in (("missed", one.forms, is_missed), ("falsely masked", one.ordinary, is_masked)):
        for as_json in (False, True) if corpus else ():
            chooser = random.Random(0)
            counts = [sum(is_wrong(text, chooser, as_json=as_json) for _ in range(_DRAWS)) for text in corpus]
            wrong, draws = sum(counts), _DRAWS * len(corpus)
            print(
                f"{one.name}, {'in a JSON string' if as_json else 'as plain text'}: {wrong} of {draws} {fault}"
                f" ({wrong / draws:.1%}), in {sum(map(bool, counts))} of {len(corpus)} texts"
            )
            for text, count in zip(corpus, counts, strict=True):
                if count and show:
                    print(f"  {count:2} {text!r}")


def count_false_masks(name: str, corpus: Iterator[str], show: bool) -> None:
    lines = changed = size = 0
    seconds = 0.0
    for text in corpus:
        start = time.process_time()
        masked = mask_keys(text)
        seconds += time.process_time() - start
        own = set(text.splitlines())
        touched = [line for line in masked.splitlines() if MASK in line and line not in own]
        lines, changed, size = lines + text.count("\n"), changed + len(touched), size + len(text)
        for line in touched[:6] if show else ():
            print("  ", line.strip()[:140])
    print(f"{name}: {changed} of {lines:,} lines masked; {size / 1e6 / max(seconds, 1e-9):.1f} MB/s")


def measure_growth() -> None:
    ratios = {}
    for name, shape in SHAPES.items():
        seconds = []
        for text in (shape(4000), shape(16_000)):
            start = time.process_time()
            mask_keys(text)
            seconds.append(time.process_time() - start)
        ratios[name] = seconds[1] / seconds[0]
    worst = max(ratios, key=lambda name: ratios[name])
    print(f"4 times the text takes at most {ratios[worst]:.1f} times as long, of {len(ratios)} shapes ({worst})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path, help="Python files with the lists FORMS and ORDINARY")
    parser.add_argument("--show", action="store_true", help="print the misses and the masked lines")
    parser.add_argument("--tuning", action="store_true", help="only the files that are set aside for tuning")
    options = parser.parse_args()
    if not options.sets:
        count_false_masks("Python's library", texts("stdlib", "**/*.py", options.tuning), options.show)
        for name in ("METADATA", "RECORD"):
            files = texts("purelib", f"*.dist-info/{name}", options.tuning)
            count_false_masks(f"Packages' {name}", files, options.show)
    if not (options.sets or options.tuning):
        count_false_masks("Git log", iter([subprocess.check_output(["git", "log", "--stat"], text=True)]), options.show)
        measure_growth()
    for one in [] if options.tuning else map(sets.read, options.sets) if options.sets else sets.every_set():
        measure_set(one, options.show)


if __name__ == "__main__":
    main()
