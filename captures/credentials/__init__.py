"""Finds credentials in a text.

Rules take what is certain: the value of a plain name (`assignments`), a place that holds nothing else (`places`) and an
issuer's prefix (`looks`). Every other word that has no explanation is weighed (`evidence`).

Every pattern is bounded or possessive, so the cost is linear in the text.
"""

import re
from bisect import bisect_right
from collections.abc import Callable

from captures.credentials import assignments, evidence, looks, places
from captures.credentials.cues import Lower
from captures.credentials.languages import FOREIGN, has_foreign_words, in_english
from captures.credentials.values import Span

# An escape ends in a letter, which would join the word after it.
_ESCAPE = re.compile(r"\\\\{0,6}[nrt]")
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}[A-Za-z]")
_CODE_POINT = re.compile(r"\\{1,4}u([\da-fA-F]{4})")
_ATTACHMENT = re.compile(r"(?:data:[\w/+.-]{1,80};base64,)?(?!eyJ)[A-Za-z0-9+/]{2000,}+=*+")
_SHORTEST_TEXT = 6


def find(text: str) -> list[Span]:
    """Returns where each credential starts and ends, in order. They may overlap."""
    if len(text) < _SHORTEST_TEXT or _ATTACHMENT.fullmatch(text):
        return []
    # JSON may write any character as its number.
    if "\\u" in text:
        return _find_rewritten(text, _CODE_POINT, lambda escape: chr(int(escape[1], 16)), _find_in_any_language)
    return _find_in_any_language(text)


def _find_in_any_language(text: str) -> list[Span]:
    plain, lower = searchable(text)
    if has_foreign_words(text, lower):
        return _find_rewritten(text, FOREIGN, in_english, lambda english: _find(english, *searchable(english)))
    return _find(text, plain, lower)


def _find_rewritten(
    text: str, pattern: re.Pattern[str], rewrite: Callable[[re.Match[str]], str], search: Callable[[str], list[Span]]
) -> list[Span]:
    """Searches a rewritten copy, and returns the places in the text itself."""
    # Where each new piece ends in the copy, and how far the text is ahead of the copy from there on.
    ends, ahead = [0], [0]

    def noted(old: re.Match[str]) -> str:
        new = rewrite(old)
        ahead.append(ahead[-1] + len(old[0]) - len(new))
        ends.append(old.end() - ahead[-1])
        return new

    def in_text(at: int) -> int:
        return min(len(text), at + ahead[bisect_right(ends, at) - 1])

    return [(in_text(start), in_text(end)) for start, end in search(pattern.sub(noted, text))]


def _find(text: str, plain: str, lower: Lower) -> list[Span]:
    found = sorted(set(by_rule(text, plain, lower)))
    return sorted([*found, *evidence.find(_without(plain, found), lower)])


def _without(plain: str, found: list[Span]) -> str:
    """What a rule has found need not be weighed."""
    pieces, done = [], 0
    for start, end in found:
        # What a rule took for a host may be the rest of a password.
        if end > (start := max(start, done)) and plain[end : end + 1] != "@":
            pieces += [plain[done:start], "□" * (end - start)]
            done = end
    return "".join(pieces) + plain[done:]


def searchable(text: str) -> tuple[str, Lower]:
    """The text with its escapes blanked, and that in lower case. A place in either is the same place in the text."""
    plain = _ESCAPE.sub(_blank, text) if "\\" in text else text
    plain = _COLOUR.sub(_blank, plain) if "\x1b" in text else plain
    return plain, Lower(plain)


def by_rule(text: str, plain: str, lower: Lower) -> list[Span]:
    return [*assignments.find(text, plain, lower), *places.find(plain, lower), *looks.find(plain)]


def _blank(escape: re.Match[str]) -> str:
    return ("\n" if escape[0].endswith(("\\n", "\\r")) else " ") * len(escape[0])
