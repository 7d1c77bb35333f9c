"""How a word looks, apart from where it stands."""

import re
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from captures.credentials.names import words_of
from captures.credentials.topics import STRONG, topic_of
from captures.credentials.values import is_stand_in
from captures.credentials.vocabulary import ease_of, is_known, is_two_known
from captures.credentials.words import is_a_variable


class Family(StrEnum):
    """Each has its own weights, since the same surroundings say much of one and little of another."""

    RANDOM = "random"
    # Digits, hex digits and UUIDs, which are as often ids.
    NUMBER = "number"
    # Words with digits, and words with signs, as people make them up.
    DIGITS = "digits"
    SIGNS = "signs"
    LETTERS = "letters"


class Shape(NamedTuple):
    family: Family
    traits: tuple[str, ...]
    # Whether it is worth a look where nothing speaks of credentials.
    stands_out: bool = False


_EXPLAINED = re.compile(
    r"""\d{4}-\d\d-\d\d.*|\d{8}[T_-]\d{4}.*|[vV]?\d++\.[\d.*]++(?:[-+~a-z][a-z\d.+~-]*)?
    |[A-Za-z-]+-\d\.\d[a-z\d.-]*|[A-Za-z]+\*\*|\d{1,5}[A-Za-z]{1,3}|[\d_]+[eE]-?\d+
    |0[xob][\da-fA-F_]{1,16}|[\da-f]{7,40}\.\.\.?[\da-f]{7,40}|\#[\da-fA-F]{3,8}|[\w.+-]*@[\w-]+\.[\w.-]+|@[a-z_-]+|(?:.*%[A-Za-z]){3}.*
    |0x[\da-fA-F]{40}|.*(?:abcdefg|ABCDEFG|0123456789).*""",
    re.VERBOSE,
)
_NAME_IN_CODE = re.compile(r"[A-Z]+\d{0,3}(?:_[A-Z]*+v?\d{0,3}+)++|_[a-z_]+\d{0,3}[a-z_]*|[a-z_]+(?:\.[a-z_]+\d{0,3})+")
_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
_HEX = re.compile(r"(?:0x)?(?:[\da-f]{8,}|[\dA-F]{8,})")
_GROUPS = re.compile(r"[A-Z\d]{4,6}(?:-[A-Z\d]{4,6}){2,}|[\da-f]{4,6}(?:-[\da-f]{4,6})+")
_PIECE = re.compile(r"[A-Z]?[a-zß-ɏ]+|[A-Z]+(?![a-z])")
_BASE64 = re.compile(r"[\w+/-]{20,}")
_JOINT = re.compile(r"[-_.]+")
_SIGN = re.compile(r"[!#$%&*@^?+]")
# As a rule asks for: a word, a digit and a sign, in any order.
_COMPLIANT = re.compile(r"(?=.*[a-z]{2})(?=.*\d)[A-Za-z][^.]*")
_INFLECTED = re.compile(r".*(?:ed|ing|ly|ions?|ments?|ous|ive|[ai]ble|ity|[ae]nce|ent|ize|al|ies|ers|mente|ung|en)")
_ENDING = re.compile(r".*\.[a-z][a-z\d]{0,6}")
_YEAR = re.compile(r"(?<!\d)(?:19[5-9]|20[0-3])\d(?!\d)")
_WALK = re.compile("qwe|asdf|zxc|qaz|zaq|1q2w|q1w2|a1b2|abcd|azerty")
_FAVOURITE = re.compile(f"passw|secret|admin|welcome|letmein|changeme|love|123|{_WALK.pattern}")
_LEET = str.maketrans("431057@$", "aeiostas")
_LEET_INSIDE = re.compile("[a-z][431057@$]+[a-z]")
_SIGNS = "!#$%&*@^?+"
_LENGTHS = (8, 10, 14, 20, 30, 44, 90)


@lru_cache(8192)
def shape_of(word: str) -> Shape | None:
    """None for what explains itself: a common word, a date, a version, an address, a variable."""
    if word[:-1].isalpha() and word[-1] == "!" and word[1:].islower():
        # It ends a sentence.
        return None
    if is_known(word.lower()) or _NAME_IN_CODE.fullmatch(word) or is_stand_in(word) or _EXPLAINED.fullmatch(word):
        return None
    if not word.islower() and word.replace("_", "").isalpha() and all(map(is_known, words_of(word))):
        return None
    length = f"length {next((f'under {most}' for most in _LENGTHS if len(word) < most), 'long')}"
    if word.isdigit():
        return Shape(Family.NUMBER, ("digits", "code of digits" if len(word) in (6, 8) else length))
    if _UUID.fullmatch(word):
        return Shape(Family.NUMBER, ("uuid",))
    is_a_walk = len(word) < 14 and bool(_WALK.search(word.lower()))
    if _HEX.fullmatch(word) and not is_a_walk:
        is_a_hash = len(word) in (40, 64)
        return Shape(Family.NUMBER, ("length of a hash" if is_a_hash else length,), len(word) >= 32 and not is_a_hash)
    if _GROUPS.fullmatch(word) and not any(is_known(group.lower()) for group in word.split("-")):
        return Shape(Family.NUMBER, ("groups", length))
    parts = _JOINT.split(word)
    traits = _true_of(
        {
            length: True,
            "underscore": "_" in word,
            "dash": "-" in word,
            "dot": "." in word,
            "many parts": len(parts) > 3,
            "file ending": _ENDING.fullmatch(word),
            "sign": _SIGN.search(word),
        }
    )
    longest = max(parts, key=len)
    if not is_a_walk:
        if _HEX.fullmatch(longest) and not (longest.isdigit() and len(longest) < 16):
            return Shape(Family.NUMBER, (*traits, "word and noise"), len(longest) >= 32)
        if _is_noise(longest if len(longest) >= 12 else "".join(parts)):
            return _of_noise(word, parts, traits)
    return _of_words(word, parts, traits)


def _true_of(conditions: dict[str, object]) -> list[str]:
    return [trait for trait, holds in conditions.items() if holds]


def _is_noise(text: str) -> bool:
    """Less than half of it can be pronounced, even with digits read as letters."""
    pieces = _PIECE.findall(text[:100])
    spoken = sum(len(piece) for piece in pieces if len(piece) > 2 and ease_of(piece.lower()) > 0.55)
    letters = sum(map(len, pieces))
    if len(text) < 6 or spoken > 0.6 * letters or not letters:
        return False
    if len(pieces) == 1 and len(text) < 14 and not text.isupper():
        return False
    return len(text) > 24 or ease_of(text.rstrip(f"0123456789{_SIGNS}").lower().translate(_LEET)) < 0.6


def _of_noise(word: str, parts: list[str], traits: list[str]) -> Shape:
    longest = max(parts, key=len)
    has_both_cases = not (longest.islower() or longest.isupper())
    traits += _true_of(
        {
            "word and noise": len(parts) > 1 and parts[0].isalpha() and parts[0].islower(),
            "both cases": has_both_cases,
            "capitals": word.isupper(),
            "no digit": longest.isalpha(),
            "short parts": len(longest) < 8,
        }
    )
    if "sign" in traits and not _BASE64.fullmatch(word):
        traits += _true_of({"noise": True, "sign first": not word[0].isalnum()})
        return Shape(Family.SIGNS, tuple(traits), has_both_cases and "dot" not in traits)
    return Shape(Family.RANDOM, tuple(traits), has_both_cases and len(longest) >= 8)


def _of_words(word: str, parts: list[str], traits: list[str]) -> Shape | None:
    rest = [part for part in parts if not is_known(part.lower())]
    pieces = [piece.lower() for part in rest for piece in _PIECE.findall(part) if len(piece) > 2]
    strange = [piece for piece in pieces if not is_known(piece)]
    digits, has_a_sign = "".join(filter(str.isdigit, "".join(rest))), "sign" in traits
    is_a_name_in_code = "dot" in traits or not (word.islower() or (strange and len(parts) == 1))
    if not (digits or has_a_sign) and (is_a_name_in_code or not word[0].isalpha()):
        return None
    if has_a_sign and _COMPLIANT.fullmatch(word):
        traits.append("word, digit and sign")
    elif not strange:
        traits.append("known words" if pieces or len(rest) < len(parts) else "no words")
    elif all(map(is_two_known, strange)):
        traits.append("known words run together")
    elif len(strange) < len(pieces) or len(rest) < len(parts):
        traits.append("some known words")
    traits.append("small letters" if word.islower() else "capitals" if word.isupper() else "both cases")
    if digits:
        is_last = word.rstrip(_SIGNS)[-1:].isdigit()
        traits.append("one digit" if len(digits) == 1 else "digits last" if is_last else "digits inside")
    traits += _true_of(
        {
            "capital first": word[0].isupper(),
            "sign first": not word[0].isalnum(),
            "accent": not word.isascii(),
            "three words": len(pieces) > 2,
            "inflected": _INFLECTED.fullmatch(word),
            "favourite": _FAVOURITE.search(f"{word} {word.translate(_LEET)}".lower()),
            "holds a telling word": topic_of(word) in STRONG,
            "names a variable": len(pieces) + len(parts) > 2 and is_a_variable(word),
            "year": _YEAR.search(word),
            "leet": _LEET_INSIDE.search(word),
        }
    )
    if not (digits or has_a_sign):
        return Shape(Family.LETTERS, tuple(traits))
    if has_a_sign:
        is_odd = bool(digits) or (bool(pieces) and "both cases" in traits)
    else:
        is_chosen = not word.islower() or word[-2:].isdigit() or "favourite" in traits
        is_odd = is_chosen and len(parts) == 1 and not word[1].isupper()
    family = Family.SIGNS if has_a_sign else Family.DIGITS
    return Shape(family, tuple(traits), is_odd and len(word) >= 8 and "dot" not in traits)
