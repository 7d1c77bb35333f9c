"""Gives the ways of typing one formula the same spelling. It does no algebra, so `1+x` is not `x+1`."""

import re

# Outside LaTeX's commands, three letters make a word, as do two before a path. A formula has none.
_WORD = re.compile(r"(?<![\\a-z])[a-z]{2}(?:[a-z]| /)")
_SIGN = re.compile(r"[\\^=+/]")
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle)(?![a-z])|\\[,;:! ]|\$|\^\{?\\circ\}?|°")
_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox|operatorname)\{([^{}]*)\}")
_STEPS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\[dt]frac", r"\\frac"),
        ("π", r"\\pi"),
        # A space between digits stays, since `1 1/2` is not `11/2`.
        (r"(?<!\d) | (?!\d)", ""),
        (r"\\frac(\d)(\d)", r"\\frac{\1}{\2}"),
        (r"\\frac(\d)\{", r"\\frac{\1}{"),
        (r"(\\frac\{[^{}]*\}|\\sqrt|[\^_])(\d(?!\d)|[a-z])", r"\1{\2}"),
        (r"\^(\d+)", r"^{\1}"),
        # Only a whole answer, since `\frac{1}{2}x` is not `1/2x`.
        (r"\A(-?)\\frac\{(-?(?:\d+|[a-z]|\d*\\pi))\}\{(\d+|[a-z])\}\Z", r"\1\2/\3"),
    )
]


def one_spelling(text: str) -> str:
    """Of a text in lower case. One that is no formula stays as it is."""
    if not (_SIGN.search(text) or "°" in text):
        return text
    text = _TEXT.sub(r"\1", text)
    if _WORD.search(text):
        return text
    text = _LAYOUT.sub("", text)
    for pattern, replacement in _STEPS:
        text = pattern.sub(replacement, text)
    return text
