"""What a word is, in any script. The databases get only checksums of words, so they cannot differ about it."""

import re
import string
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from operator import add
from zlib import crc32

from captures.errors import BadInput
from captures.jsonio import clean

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese have no spaces, and Korean joins particles to its words.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u31ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]+"
)
# Accents, the optional vowels of Hebrew and Arabic, and marks that cannot be seen.
_IGNORED = re.compile("[\xad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\u200b-\u200f\ufe00-\ufe0f\ufeff]")
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f]+")
_SYMBOLS = {symbol: crc32(bytes([symbol])) for symbol in string.punctuation.encode()}
# Four bits of a checksum are about a byte in the index. With 26, a search seldom reads even one text in vain.
# The top bit of each byte is left for the index's own use.
_KEPT_BITS = 0x1F7F7F7F
_ONLY_LETTERS = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
# Around a word they belong to the sentence.
_PUNCTUATION = "\"'`.,:;!?()“”\u2018\u2019«»。、「」"
_SLICE_BYTES = 1 << 20
_HUMP = re.compile("[A-Z]?[a-z]++|[A-Z]{1,8}(?=[A-Z][a-z])")
# A name of two to six words, such as `getUserName` or `HTTPError`.
_CAMEL_CASE = re.compile(f"(?<![A-Za-z0-9])(?:{_HUMP.pattern})(?:[A-Z][a-z]++){{1,5}}+(?![A-Za-z0-9])")
_INNER_CAPITAL = re.compile(b"[A-Z](?<=[A-Za-z].)[a-z]")


def fold(text: str) -> str:
    """The same for every letter case, normal form and width, and with or without accents."""
    if text.isascii():
        return text.lower()
    # Turkish has two letters i, and the short i of Cyrillic is a letter of its own.
    lowered = unicodedata.normalize("NFKD", clean(text)).casefold().replace("\u0131", "i").replace("и\u0306", "й")
    return unicodedata.normalize("NFC", _IGNORED.sub("", lowered))


def terms_of(text: str) -> list[int]:
    """Checksums, in order, of each word and each symbol. A script without spaces gives its letters and their pairs."""
    folded = fold(text)
    data, checksums = folded.encode(), list[int]()
    for words in _words_in(data.translate(_ONLY_LETTERS)):
        if not folded.isascii():
            foreign = {word for word in words if not word.isascii()}
            words = (words - foreign) | {part.encode() for word in foreign for part in _parts_of(word.decode())}
        checksums += map(crc32, words)
    if folded != text:
        checksums += [crc32(piece.encode()) for name in set(_names_in(text)) for piece in _pieces_of(name)]
    checksums += [checksum for symbol, checksum in _SYMBOLS.items() if symbol in data]
    return sorted({checksum & _KEPT_BITS for checksum in checksums})


def _names_in(text: str) -> Iterator[str]:
    """What `_CAMEL_CASE` finds. A capital inside a word is much quicker to look for."""
    spaced, end = text.encode("ascii", "replace").translate(_ONLY_LETTERS) + b" ", 0
    while capital := _INNER_CAPITAL.search(spaced, end):
        end = spaced.index(b" ", capital.start())
        if name := _CAMEL_CASE.match(text, spaced.rfind(b" ", 0, capital.start()) + 1):
            yield name[0]


def _pieces_of(name: str) -> set[str]:
    """Each run of its words, folded."""
    humps = _HUMP.findall(name)
    return {"".join(humps[start:end]).lower() for start, end in combinations(range(len(humps) + 1), 2)}


def _words_in(spaced: bytes) -> Iterator[set[bytes]]:
    """A slice at a time, since a list of words takes many times their bytes."""
    start = 0
    while (end := spaced.find(b" ", start + _SLICE_BYTES)) > 0:
        yield set(spaced[start:end].split())
        start = end
    yield set(spaced[start:].split())


def _parts_of(word: str) -> list[str]:
    parts = word.translate({ord(one): f" {one} " for one in set(word) if not _is_letter(one)}).split()
    return parts + [pair for run in _UNSPACED.findall(word) for pair in map(add, run, run[1:])]


@lru_cache(maxsize=8192)
def _is_letter(character: str) -> bool:
    """Of a script with spaces. Digits count."""
    return bool(character) and unicodedata.category(character)[0] in "LMN" and not _UNSPACED.match(character)


class Query:
    """Words that must all occur in one text. Nothing in them is syntax."""

    def __init__(self, typed: str) -> None:
        words = (word.strip(_PUNCTUATION) or word for word in _BLANKS.split(fold(typed)) if word)
        self._words = sorted(dict.fromkeys(words), key=len, reverse=True)
        if not self._words:
            raise BadInput("there is no word to search for")
        self.terms = terms_of(" ".join(self._words))

    def place_in(self, text: str) -> int | None:
        """Where the longest word starts, if all of them occur."""
        folded, places = fold(text), list[int]()
        for word in self._words:
            if (place := _find(word, folded)) >= 0:
                places.append(0 if places else _unfolded(text, place))
            elif word in folded and (name := _name_with(word, text)):
                places.append(name.start())
            else:
                return None
        return places[0]


def _name_with(word: str, text: str) -> re.Match[str] | None:
    names = (name for name in _CAMEL_CASE.finditer(text) if word in name[0].lower())
    return next((name for name in names if word in _pieces_of(name[0])), None)


def _find(word: str, folded: str) -> int:
    """The first place where it is not part of a longer word, or -1."""
    opens, closes, place = _is_letter(word[0]), _is_letter(word[-1]), -1
    while (place := folded.find(word, place + 1)) >= 0:
        before, after = folded[max(0, place - 1) : place], folded[place + len(word) : place + len(word) + 1]
        if not ((opens and _is_letter(before)) or (closes and _is_letter(after))):
            break
    return place


def _unfolded(text: str, place: int) -> int:
    """The place in `text` of one in its folded form, to within a few characters."""
    if text.isascii():
        return place
    start, end = 0, len(text)
    while end - start > 1:
        middle = (start + end) // 2
        if (length := len(fold(text[start:middle]))) <= place:
            start, place = middle, place - length
        else:
            end = middle
    return start
