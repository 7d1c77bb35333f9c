"""Gives the ways of typing one formula the same spelling. It does no algebra, so `1+x` is not `x+1`."""

import re

# Outside LaTeX's commands, three letters make a word, as do two that open a command line. A formula has none.
_WORD = re.compile(r"(?<![\\a-z])[a-z]{2}(?:[a-z]| /)|\A[a-z]{2} ")
# Of a shell, a spreadsheet, a pattern or a program, where spaces and dollars matter.
_CODE = re.compile(r"""\A[=^]|[$"'`?;#@~]|\+\+|--|\[[^\],]*\]|\\[a-z](?![a-z])""")
_DOLLARS, _SPACING = re.compile(r"\A\$\$?([^$]+)\$?\$\Z"), re.compile(r"\\[,;:! ]")
_SIGN = re.compile(r"[\\^=+/]")
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle)(?![a-z])|(?:\^\{?\\circ\}?|°)(?! ?\d)")
_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox|operatorname)\{([^{}]*)\}")
_STEPS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\[dt]frac", r"\\frac"),
        ("π", r"\\pi"),
        (r"(\\[a-z]+) +", r"\1"),
        # A space stays between digits and between letters, since `1 1/2` is not `11/2`.
        (r"(?<=\d) +(?=\d)|(?<=[a-z]) +(?=[a-z])", "\0"),
        (" ", ""),
        (r"\\frac(\d)(\d)", r"\\frac{\1}{\2}"),
        (r"\\frac(\d)\{", r"\\frac{\1}{"),
        (r"(\\frac\{[^{}]*\}|\\sqrt|[\^_])(\d(?!\d)|[a-z])", r"\1{\2}"),
        (r"\^(-?\d+)", r"^{\1}"),
        # Only a whole answer, since `\frac{1}{2}x` is not `1/2x`.
        (r"\A(-?)\\frac\{(-?(?:\d+|[a-z]|\d*\\pi))\}\{(\d+|[a-z])\}\Z", r"\1\2/\3"),
    )
]


def one_spelling(text: str) -> str:
    """Of a text in lower case. One that is no formula stays as it is."""
    if not (_SIGN.search(text) or "°" in text):
        return text
    text = _TEXT.sub(r"\1", text)
    formula = _SPACING.sub(" ", _DOLLARS.sub(r"\1", text))
    if _WORD.search(formula) or _CODE.search(formula):
        return text
    text = _LAYOUT.sub("", formula)
    for pattern, replacement in _STEPS:
        text = pattern.sub(replacement, text)
    return text.replace("\0", " ")
