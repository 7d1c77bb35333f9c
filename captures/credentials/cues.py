"""Says where a pattern can match at all. One pass finds the cues of all patterns, where `re` takes one for each."""

import re
import string
import sys
from collections.abc import Iterable, Iterator
from itertools import filterfalse

_ONLY_LETTERS = bytes(byte if chr(byte) in string.ascii_lowercase else 32 for byte in range(256))
# The words of a long text would take many times its memory.
_SLICE_BYTES, _OVERLAP = 1 << 17, 20
_MOST_STARTS = 10_000
# Cues by four of their letters, read as one number, and those that have too few by their first sign or letter.
_by_letters: dict[int, tuple[str, ...]] = {}
_by_character: dict[str, tuple[str, ...]] = {}


def watch_for(cues: Iterable[str]) -> frozenset[str]:
    """From now on, each `Lower` knows which of these pieces of lower-case text it holds."""
    cues = frozenset(cues)
    for cue in cues:
        letters = max(re.findall(b"[a-z]*", cue.encode()), key=len)
        if len(letters) < 3:
            character = (re.findall(r"[^a-z :]", cue) or re.findall("[a-z]", cue) or cue)[0]
            _by_character[character] = (*_by_character.get(character, ()), cue)
            continue
        # Only every other place of a text is read, so a cue is listed under two places that are next to each other.
        first = 1 if len(letters) > 3 else 0
        framed = {bytes([other]) + letters + bytes([other]) for other in set(_ONLY_LETTERS)}
        for four in {one[at : at + 4] for one in framed for at in (first, first + 1)}:
            number = int.from_bytes(four, sys.byteorder)
            _by_letters[number] = (*_by_letters.get(number, ()), cue)
    return cues


class Lower:
    """A text in lower case and in ASCII, of the same length."""

    def __init__(self, text: str) -> None:
        data, possible, found = text.encode("ascii", "replace").lower(), set[str](), set[str]()
        for start in range(0, len(data), _SLICE_BYTES):
            words = b" ".join(set(data[start : start + _SLICE_BYTES + _OVERLAP].translate(_ONLY_LETTERS).split()))
            padded, size = memoryview(b"  " + words + b"       "), len(words) // 4 * 4 + 4
            for shift in (0, 2):
                for letters in _by_letters.keys() & padded[shift : shift + size].cast("I"):
                    possible.update(_by_letters[letters])
            # The words alone are far shorter than the text.
            found.update(filter(words.decode().__contains__, filter(str.isalpha, possible)))
            possible = set(filterfalse(str.isalpha, possible))
        self.text = data.decode()
        # One character is found many times faster than several.
        for character in filter(self.text.__contains__, _by_character):
            possible.update(_by_character[character])
        self.cues = found | set(filter(self.text.__contains__, possible))


class CuedPattern:
    """A pattern in lower case. Each of its matches starts with one of the `cues`, which `|` separates."""

    def __init__(self, cues: str, pattern: str) -> None:
        self._cues, self._pattern = watch_for(cues.split("|")), re.compile(pattern)

    def finditer(self, lower: Lower) -> Iterator[re.Match[str]]:
        text, starts, done = lower.text, list[int](), 0
        for cue in self._cues & lower.cues:
            start = -1
            while (start := text.find(cue, start + 1)) >= 0:
                starts.append(start)
                if len(starts) > _MOST_STARTS:
                    yield from self._pattern.finditer(text)
                    return
        for start in sorted(starts):
            if start >= done and (match := self._pattern.match(text, start)):
                done = match.end()
                yield match
