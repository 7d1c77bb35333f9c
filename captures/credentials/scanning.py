"""Parts a text into words, and picks those that need an explanation."""

import re
from collections.abc import Iterator
from string import ascii_lowercase, ascii_uppercase, digits

from captures.credentials.harmless import FOLDERS, has_an_ids_label
from captures.credentials.shapes import Family, Shape, shape_of
from captures.credentials.values import Span
from captures.credentials.vocabulary import is_known
from captures.credentials.words import PROSE

_PART = r"[A-Za-z0-9_À-ɏ!#$%&()*+./?@^~-]"
_HAS_MORE = rf"(?={_PART}{{6}})(?:[A-Z]?[a-z_.(/-]++)*+(?:[A-Z_]{{2,}}+(?![a-z\d]))?+(?=[A-Z\d!#$%&*@^+?]){_PART}++"
_SMALL = r"[a-z][a-z_-]{6,}+"
# A word with a capital, a digit or a sign, or one of letters that is not called, indexed or assigned to.
ANY_VALUE = re.compile(rf"(?<!{_PART})(?:{_HAS_MORE}|[A-Za-z][a-z_-]{{6,}}+(?![\w(\[=]|\.\w))")
# The same, but letters alone must end a line or a string.
PLAIN_VALUE = re.compile(rf"""(?<!{_PART})(?:{_HAS_MORE}|{_SMALL}(?=[\n"'\\<]|\Z))""")

# A sign belongs to a word unless it starts a host, a URL's next parameter or a call's arguments.
_WORD = re.compile(
    r"""[\w$@+/-](?:[\wÀ-ɏ!\#$%*^+~./-]|[&?](?![\w.-]{1,40}=)|@(?![a-z][a-z\d-]*+[.:/]|\d+\.\d|//)
    |(?<=[!\#$%&*@^]\d)\(|(?<=\d\d)\((?=[a-z])){5,}+""",
    re.VERBOSE | re.ASCII,
)
_LONGEST_WORD = 1000
_SEGMENT = re.compile(r"[^/]{6,}+")
_BASE64 = re.compile(r"(?:[\w-]{1,12}[-_])?[A-Za-z\d+/]{14,}")

_KIND_OF = {ascii_lowercase: "a", ascii_uppercase: "A", digits: "0", "!#$%&*@^+?": "!", "-_./~()": "-"}
_KINDS = bytes(ord(next((_KIND_OF[group] for group in _KIND_OF if chr(byte) in group), " ")) for byte in range(256))
# In a text's kinds of character: a sign after a letter or a short number, a capital near a digit or near other
# capitals, and digits among small letters. Each starts with one character, which is found far faster than a choice.
_ODD = [
    re.compile(rb"!(?<=[aA0]!)(?<!0{9}!)"),
    re.compile(rb"A(?:a{1,20}+0|(?<=aA)(?:[aA]?0|(?:A{0,3}a{1,2}A){2})|(?<=0A))"),
    re.compile(rb"0(?<=a0)(?:[a0]{20}|(?:(?<=aaaa0)0{1,5}+|(?:a{1,2}0){2}[a0]{0,4}+)(?= ))"),
]
# `libfoo12:amd64`, a version and `line+1` fill logs and code.
_PACKAGE_OR_SUM = re.compile(r"lib[a-z]{3}[a-z\d.+-]*+:|v?\d++[.+][\d.]*+[-+~\s]|[a-z_]++\+\d\b(?!\w)")
_OPENS_AN_ARGUMENT = tuple(opening + quote for opening in ("(", ", ") for quote in ("'", '"', '\\"'))

_PHRASE = re.compile(r"""(?<![\w.-])[a-z]{2,10}+(?: [a-z]{2,10}+){3,30}+(?=[.,]?(?:[\n"'\\`]|\Z))""")
_IN_NO_PHRASE = PROSE | {"password", "passphrase", "phrase", "words", "mnemonic"}
_INFLECTED = re.compile(r".{3,}(?:[^su]s|[^e]ed|ing|ly|en)")


def odd_words(text: str) -> Iterator[tuple[Span, Shape]]:
    """Those that stand out wherever they are."""
    kinds = text.encode("ascii", "replace").translate(_KINDS) + b" "
    for pattern in _ODD:
        end = 0
        while odd := pattern.search(kinds, end):
            start, end = kinds.rfind(b" ", 0, odd.start()) + 1, kinds.find(b" ", odd.end())
            word = kinds[start:end]
            is_plain = not (word.strip(b"a!-") and word.strip(b"0!-")) or _PACKAGE_OR_SUM.match(text, start)
            if 8 <= end - start <= _LONGEST_WORD and not (is_plain or has_an_ids_label(text, start)):
                # Bare hex is a digest, unless it is handed to a function or follows a word.
                is_argument = text.endswith(_OPENS_AN_ARGUMENT, 0, start)
                for span, shape in _words(text, start, end):
                    is_a_digest = shape.family is Family.NUMBER and "word and noise" not in shape.traits
                    if shape.stands_out and (is_argument or not is_a_digest):
                        yield span, shape


def words_at(pattern: re.Pattern[str], text: str, start: int, end: int) -> Iterator[tuple[Span, Shape]]:
    """The unexplained words at `ANY_VALUE` or `PLAIN_VALUE`."""
    for match in pattern.finditer(text, start, end + 1):
        if match[0].islower() and match[0].isalpha():
            if shape := shape_of(match[0]):
                yield match.span(), shape
        else:
            yield from _words(text, *match.span())


def phrases(text: str, start: int, end: int) -> Iterator[tuple[Span, Shape]]:
    """Four words or more in a row, with none of those that hold a sentence together."""
    for match in _PHRASE.finditer(text, start, end + 1):
        words = match[0].split()
        first = max((at + 1 for at, word in enumerate(words) if len(word) < 3 or word in _IN_NO_PHRASE), default=0)
        if len(words := words[first:]) >= 4:
            if not (strange := sum(not is_known(word) for word in words)) and text[match.start() - 1] not in "\"'":
                continue
            has_grammar = any(map(_INFLECTED.fullmatch, words))
            traits = ["phrase", "rare words" if strange * 2 >= len(words) else "common words"]
            traits += ["inflected"] if has_grammar else []
            yield (match.end() - len(" ".join(words)), match.end()), Shape(Family.LETTERS, tuple(traits))


def _words(text: str, start: int, end: int) -> Iterator[tuple[Span, Shape]]:
    for match in _WORD.finditer(text, start, end + _LONGEST_WORD):
        at, word = match.start(), match[0].rstrip(".?" if match[0][:-1].isalpha() else ".")
        if at >= end:
            return
        if word.startswith(("-p", "-P")) and not word[2:].islower():
            at, word = at + 2, word[2:]
        if word.startswith("-") or len(word) >= _LONGEST_WORD:
            continue
        pieces = [(at, word)]
        if "/" in word and not _is_base64(word):
            pieces = [(at + piece.start(), piece[0]) for piece in _SEGMENT.finditer(word)]
        for at, word in pieces:
            if len(word) >= 6 and (shape := shape_of(word)):
                yield (at, at + len(word)), shape


def _is_base64(word: str) -> bool:
    """And not a path."""
    folders = (part for part in word.split("/") if (len(part) > 3 and is_known(part)) or part in FOLDERS)
    if not _BASE64.fullmatch(word) or any(folders):
        return False
    return (shape := shape_of(word)) is not None and shape.family is Family.RANDOM
