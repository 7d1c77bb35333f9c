"""Whether a value can be a credential, given what its name means."""

import re
from string import hexdigits

from captures.credentials.names import Meaning, word_set

Span = tuple[int, int]

_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_STAND_IN = re.compile(
    r"""\$[A-Z_][A-Z_\d]*|\$[a-z_]+|\$\d|\$[{(].*|\{\{.*|\{[\w.\[\]'"()!:]*\}\D*|<[^<>]*>|<\D*
    |(?:\W*%[srd])+\W*|%\(.*|%\w+%|\W*|.*\*{3}.*
    |(?i:\[?(?:masked|redacted|hidden|filtered)\]?.?|(?:\w+[-_])?(?:x{3,}|\.{3})|(?:your|insert|enter)[-_ ]\D*)
    |[v^~>=]{0,2}\d{1,3}\.\d{1,3}\.\d{1,3}(?:-[a-z]+[\d.]*)?|\d{2,5}:\d{2,5}""",
    re.VERBOSE | re.DOTALL,
)
_NO_SECRET = word_set(
    """none null nil undefined true false yes no on off empty unset required optional string str bytes int bool boolean
    string! secretstr buffer any text password passwd pass pwd secret token key api_key apikey x-oauth-basic ollama
    lm-studio not-needed credentials no-key-required sk-no-key-required dummy placeholder unused default amd64 arm64"""
)
_PATH = re.compile(r"(?:~|\.{1,2})?/[a-z_.][\w.-]*(?:/[\w.-]*)*|[A-Z]:\\.*")
_USUAL_FOLDER = re.compile(r"/(?:home|Users|root|tmp|var|usr|etc|opt|srv|mnt|run|media|Volumes|private|workspace)/")
_ENCODED = re.compile(r"[\w+/=.:~%-]+")
_NUMBER = re.compile(r"[-+]?[\d.,_]+(?:e[-+]?\d+|[a-z%]{1,2})?")


def looks_random(value: str, least: int = 16) -> bool:
    """Words make long runs of one kind of character. Random text changes kind every two or so."""
    runs = _RUN.findall(value[:200])
    if len(value) < least or len(runs) < 4 or _is_numbers(runs):
        return False
    letters = "".join(runs)
    if letters.isalpha():
        return not (letters.islower() or letters.isupper()) and len(letters) < 2.9 * len(runs)
    return len(letters) < 3.3 * len(runs)


def is_mixed(value: str) -> bool:
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value)) and not _NUMBER.fullmatch(value)


def is_noise(value: str) -> bool:
    """Drawn from the whole keyboard, the space included, as WordPress's salts are."""
    symbols = set(value[:200]).intersection("!#$%&*+;<=>?@^`|~")
    is_words = value.count(" ") * 8 > len(value) or "\\" in value
    return len(symbols) >= 4 and not is_words and looks_random(value, 32)


def is_snake_case(value: str) -> bool:
    """A name in code, such as `rc4_key_st`."""
    parts = value.split("_")
    words = sum(len(part) > 1 and part.isalpha() and (part.islower() or part.isupper()) for part in parts)
    return words >= 2 and all(len(part) < 16 for part in parts)


def is_a_compound_name(value: str) -> bool:
    """Short parts with a word among them, such as `Qwen3-Coder-30B-A3B-Q4_K_M`."""
    parts = re.split("[-_/.]", value)
    has_a_word = any(re.fullmatch(r"[A-Z]?[a-z]{3,}\d?", part) and set(part.lower()) - set(hexdigits) for part in parts)
    return len(parts) >= 5 and has_a_word and all(len(part) < 12 or part.isalpha() for part in parts)


def is_stand_in(value: str) -> bool:
    """A variable, a template's field, a word such as `None`, a version, a pair of ports, or what is masked already."""
    return value.lower() in _NO_SECRET or bool(_STAND_IN.fullmatch(value[:300]))


def is_credential(value: str, meaning: Meaning) -> bool:
    if not meaning:
        return False
    if is_noise(value):
        return True
    if is_stand_in(value) or _is_a_path(value, meaning):
        return False
    if meaning is Meaning.PASSWORD:
        return len(value) >= 3
    if meaning is Meaning.PIN and value.isdigit():
        return len(value) >= 4
    if value.startswith(("http://", "https://")) and not looks_random(value.rpartition("/")[2]):
        return False
    if " " in value:
        return meaning is Meaning.KEY and any(len(word) >= 8 and is_mixed(word) for word in value.split())
    if meaning is Meaning.KEY:
        return len(value) >= (6 if value.isdigit() else 4)
    if is_snake_case(value) or is_a_compound_name(value):
        return False
    if meaning is Meaning.LIKELY:
        is_long = len(value) >= 16 and value.isalnum()
        is_a_login = re.fullmatch(r"\w{1,60}:[^\W\d]\w{7,200}", value) is not None
        return is_long or is_a_login or (len(value) >= 8 and is_mixed(value)) or looks_random(value)
    is_long = len(value) >= 24 and value.isalnum() and is_mixed(value)
    return is_long or (looks_random(value) and bool(_ENCODED.fullmatch(value)))


def _is_a_path(value: str, meaning: Meaning) -> bool:
    if meaning is Meaning.PASSWORD and value[:1] == "/" and value[1:].isalnum():
        return False
    return bool(_USUAL_FOLDER.match(value) or (_PATH.fullmatch(value[:300]) and not looks_random(value)))


def _is_numbers(runs: list[str]) -> bool:
    """A date or a version."""
    return sum(not run.isdigit() for run in runs) < 2
