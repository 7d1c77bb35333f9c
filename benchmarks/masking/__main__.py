"""Counts the credentials that the masker misses, and what it masks in text that holds next to none.

python -m benchmarks.masking [--show] [--tuning] [REPOSITORY...]

A rare form counts as much as a common one, and the harmless lines were chosen to look like credentials. In ordinary
text, which is Python's library without its tests and the installed packages' files, every masked line counts as false.
"""

import argparse
import json
import random
import re
import string
import subprocess
import sysconfig
import time
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks.masking import forms, later_output, tool_output
from benchmarks.masking.repetitive import SHAPES
from captures.masking import MASK, mask_keys

_DRAWS = 10
_MIXED = string.ascii_letters + string.digits
_ALPHABETS = {
    "hex": "0123456789abcdef",
    "mixed": _MIXED,
    "alpha": string.ascii_letters,
    "upper": string.ascii_uppercase + "234567",
    "base": _MIXED + "+/",
    "digits": string.digits,
}
_WORDS = "amber falcon meadow copper willow harbor lantern pebble thistle walnut".split()
_MARK = re.compile(r"<(pw|word|phrase|lower|snake|uuid|(?:hex|mixed|alpha|upper|base|digits)\d+)>")


def made_up(kind: str, chooser: random.Random) -> str:
    first, second, *others = chooser.sample(_WORDS, 4)
    if sized := re.fullmatch(r"([a-z]+)(\d+)", kind):
        return "".join(chooser.choices(_ALPHABETS[sized[1]], k=int(sized[2])))
    return {
        "pw": f"{first.title()}{chooser.choice('!#$%&*@^')}{chooser.randrange(100)}{chooser.choice('!?+-_(')}{second}",
        "word": f"{first.title()}{second}{chooser.randrange(10, 10_000)}",
        "lower": first + second,
        "snake": f"{first}_{second}",
        "phrase": " ".join([first, second, *others]),
        "uuid": str(uuid.UUID(int=chooser.getrandbits(128))),
    }[kind]


def is_missed(form: str, chooser: random.Random, *, as_json: bool) -> bool:
    """It is, if six characters in a row of the value can still be read."""
    values: list[str] = []

    def fill(mark: re.Match[str]) -> str:
        values.append(made_up(mark[1], chooser))
        return values[-1]

    text = _MARK.sub(fill, form)
    masked = mask_keys(json.dumps({"output": text, "exit_code": 0}) if as_json else text)
    return any(value[at : at + 6] in masked for value in values for at in range(len(value) - 5))


def count_misses(name: str, corpus: list[str], show: bool) -> None:
    for as_json in (False, True):
        chooser = random.Random(0)
        missed = {form: sum(is_missed(form, chooser, as_json=as_json) for _ in range(_DRAWS)) for form in corpus}
        print(
            f"{name}, {'in a JSON string' if as_json else 'as plain text'}:"
            f" {sum(missed.values())} of {_DRAWS * len(corpus)}"
            f" missed, in {sum(map(bool, missed.values()))} of {len(corpus)} forms"
        )
        for form in (form for form in corpus if missed[form] and show):
            print(f"  {missed[form]:2} {form!r}")


def texts(folder: str, pattern: str, is_tuning: bool) -> Iterator[str]:
    """A quarter of the files is held out for the figures, and the rest is for tuning."""
    root = Path(sysconfig.get_path(folder))
    for path in sorted(root.glob(pattern)):
        name = path.relative_to(root)
        if {"test", "site-packages"}.isdisjoint(name.parts) and bool(zlib.crc32(bytes(name)) % 4) == is_tuning:
            yield path.read_text(errors="replace")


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
    parser.add_argument("repositories", nargs="*", default=["."], help="whose git logs are read")
    parser.add_argument("--show", action="store_true", help="print the misses and the masked lines")
    parser.add_argument("--tuning", action="store_true", help="only the files that are set aside for tuning")
    options = parser.parse_args()
    count_false_masks("Python's library", texts("stdlib", "**/*.py", options.tuning), options.show)
    for name in ("METADATA", "RECORD"):
        count_false_masks(f"Packages' {name}", texts("purelib", f"*.dist-info/{name}", options.tuning), options.show)
    if not options.tuning:
        logs = (subprocess.check_output(["git", "-C", one, "log", "--stat"], text=True) for one in options.repositories)
        count_false_masks("Git logs", logs, options.show)
        count_misses("Common forms", forms.FORMS, options.show)
        for name, corpus in {"Tool output": tool_output, "Later output": later_output}.items():
            count_misses(name, corpus.FORMS, options.show)
            count_false_masks(name, (f"{line}\n" for line in corpus.ORDINARY), options.show)
        measure_growth()


if __name__ == "__main__":
    main()
