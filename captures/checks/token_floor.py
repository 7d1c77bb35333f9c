"""The fewest tokens that any common tokeniser makes of a text."""

import re

_LETTER, _DIGIT, _SIGN = r"[^\W\d_]", r"\d", r"[^\w\s]"
_MOST_LETTERS, _MOST_DIGITS = 24, 3
# Tokenisers split text into such pieces first, and never merge two of them.
_PIECE = re.compile(rf"(?:[^\w\n]|_)?{_LETTER}{{1,{_MOST_LETTERS}}}|{_DIGIT}{{1,{_MOST_DIGITS}}}|{_SIGN}+")
# Below this length, the pattern is the quicker way to count.
_SHORT_CHARS = 100
_REMEMBERED = 20_000
_floors: dict[int, int] = {}


def _table(**patterns: str) -> bytes:
    """Translates each character into the name of the pattern that it fits, or else into a space."""
    fitting = ((name for name, pattern in patterns.items() if re.match(pattern, chr(code))) for code in range(128))
    return "".join(next(names, " ") for names in fitting).ljust(256).encode()


_LETTERS, _DIGITS, _SIGNS, _BOTH = _table(a=_LETTER), _table(d=_DIGIT), _table(s=_SIGN), _table(a=_LETTER, s=_SIGN)


def fewest_tokens(text: str) -> int:
    """A history that is read afresh comes again with the same texts, so each is counted once."""
    key = hash(text)
    if (floor := _floors.get(key)) is None:
        if len(_floors) > _REMEMBERED:
            _floors.clear()
        floor = _floors[key] = _ascii_pieces(text) if text.isascii() and len(text) > _SHORT_CHARS else _floor(text)
    return floor


def _floor(text: str) -> int:
    # Scripts without spaces take at least a token for four characters.
    wide_chars = (len(text.encode(errors="replace")) - len(text)) // 2
    return max(_PIECE.subn("", text)[1], wide_chars // 4)


def _ascii_pieces(text: str) -> int:
    """What the pattern would find, counted from the places where a run of one kind of character starts."""
    data = b" " + text.encode()
    both = data.translate(_BOTH)
    # A single sign is part of the word after it.
    signs = data.translate(_SIGNS).count(b" s") - both.count(b"sa") + both.count(b"ssa")
    words = _runs(data.translate(_LETTERS), b"a", _MOST_LETTERS)
    return signs + words + _runs(data.translate(_DIGITS), b"d", _MOST_DIGITS)


def _runs(marks: bytes, mark: bytes, longest: int) -> int:
    """A run that is longer than `longest` counts as several."""
    further = marks.replace(b" " + mark, b" ").count(mark * longest) if mark * (longest + 1) in marks else 0
    return marks.count(b" " + mark) + further
