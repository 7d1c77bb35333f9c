"""The words of code, settings and manuals. A word that is not among them needs another explanation."""

from functools import cache
from pkgutil import get_data

_ENDINGS = ("s", "es", "d", "ed", "ing", "r", "er", "ers", "ly", "able", "ion", "ions", "ation", "ment")


def stems_of(word: str) -> list[str]:
    stems = [word.removesuffix(ending) for ending in _ENDINGS if word.endswith(ending)]
    return [stem + end for stem in stems if len(stem) >= 4 for end in ("", "e") if stem + end != word]


def is_known(word: str) -> bool:
    """`word` is in lower case."""
    return word in _words() or (word.endswith(_ENDINGS) and not _words().isdisjoint(stems_of(word)))


def is_two_known(word: str) -> bool:
    """As `keystore` is."""
    return any(word[:at] in _words() and is_known(word[at:]) for at in range(3, min(len(word) - 2, 14)))


def ease_of(letters: str) -> float:
    """The share of its runs of three letters that some word has too: near 1 for a name, and 0.2 for random letters."""
    if letters in _words():
        return 1
    runs = _runs_of(letters)
    return sum(map(_runs().__contains__, runs)) / len(runs) if runs else 0


def _runs_of(letters: str) -> list[str]:
    return [letters[at : at + 3] for at in range(len(letters) - 2)]


@cache
def _words() -> frozenset[str]:
    return frozenset((get_data(__name__, "vocabulary.txt") or b"").decode().split())


@cache
def _runs() -> frozenset[str]:
    return frozenset(run for word in _words() for run in _runs_of(word))
