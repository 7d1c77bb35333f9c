"""A word that looks like a password or a key, soon after a word that speaks of one, whatever the syntax between."""

import re
import string
from collections.abc import Iterator

from captures.credentials.cues import CuedPattern, Lower
from captures.credentials.looks import is_an_id
from captures.credentials.names import Meaning, meaning_of
from captures.credentials.values import Span, is_mixed, is_stand_in, looks_random

_NAME_CHARS = string.ascii_letters + string.digits + "_-"
# A name, or another sign that a login or a key follows.
_CUE = CuedPattern(
    "pass|pw|secret|cred|auth|key|token|jwt|bearer|login|admin|license|wifi|wi-fi|community|isakmp|private-"
    "|securestring|otlp_headers|option key|recovery|backup|create"
    "|ftp(|connect(|client(|twilio(|hmac.new(|sendline(|send_keys(",
    r"(?:pass|pw|secret|cred|auth|key|token|jwt|bearer|(?P<other>login|admin|license|wi-?fi|community|isakmp"
    r"|private(?=-)|securestring|otlp_headers|option key|(?:recovery|backup)[_ ]?codes"
    r"|(?:ftp|connect|client|twilio|hmac\.new|createhmac|create_?(?:super)?user|sendline|send_keys)(?=\()))"
    r"(?(other)|[\w-]{0,40}+)",
)
# The rest of the line. Where that opens something, the next line too.
_REACH = re.compile(r"(?:[^\n]{0,100}?[:(|][ ]?\n\s{0,40}+(?:\d{1,6}\||list: \|\s{1,40}+)?)?[^\n]{0,100}+")
_WORD = re.compile(r"""(?<=["'])[^\s"'\\]{8,100}+(?=\\*["'])|[^\s"'`\\,;:=/<>()\[\]{}|]{8,200}+""")
# As people make one up: a word or two, and digits or signs.
_CHOSEN = re.compile(r"[A-Z]?[a-z]{5,}\d{2,}[!#$%&*?@]*|[A-Z][a-z]{2,}(?=.*\d)\d*[!#$%&*@^][\w!#$%&*@^?+(-]*")
_ALGORITHM = re.compile(r"(?i)(?:argon|blake|brainpool|camellia|chacha|curve|nistp|poly|python|ripemd|salsa|windows)\d")
_IN_A_URL = re.compile(r"://\S*/$")
_COMMIT = re.compile(r"[\da-f]{7,12}|[\da-f]{40}")
_DIGITS = re.compile(r"\d+")
_MOST_BEFORE_A_HASH = 3


def find(plain: str, lower: Lower) -> Iterator[Span]:
    done = 0
    for cue in _CUE.finditer(lower):
        meaning = Meaning.LIKELY if cue["other"] else _meaning(plain, cue)
        if meaning < Meaning.LIKELY or not (reach := _REACH.match(plain, cue.end())):
            continue
        start = max(done, cue.end() + lower.text.startswith("-", cue.end()))
        for word in _WORD.finditer(plain, start, reach.end() + 200):
            if word.start() >= reach.end():
                break
            value, done = word[0].rstrip("."), word.end()
            is_next = word.start() - cue.end() <= _MOST_BEFORE_A_HASH or "codes" in cue[0]
            if _CHOSEN.fullmatch(value) and _IN_A_URL.search(plain, max(0, word.start() - 100), word.start()):
                continue
            if _looks_like_one(value, meaning, may_be_a_hash=is_next) and not is_an_id(plain, word):
                yield word.start(), word.start() + len(value)


def _meaning(plain: str, cue: re.Match[str]) -> Meaning:
    near = plain[max(0, cue.start() - 60) : cue.end()]
    meaning = meaning_of(near[len(near.rstrip(_NAME_CHARS)) :])
    # Around models, `token` alone is a piece of text.
    return Meaning.NONE if "token" in cue[0] and meaning < Meaning.KEY else meaning


def _looks_like_one(value: str, meaning: Meaning, *, may_be_a_hash: bool) -> bool:
    if _COMMIT.fullmatch(value):
        return may_be_a_hash and len(value) >= 10
    if _CHOSEN.fullmatch(value):
        # Hosts and users are named in the same way, in lower case.
        is_a_name = value.islower() and value.isalnum() and meaning is not Meaning.PASSWORD
        return not (is_a_name or _ALGORITHM.match(value) or is_stand_in(value))
    is_long = len(value) >= 16 and is_mixed(value) and len(_DIGITS.findall(value)) >= 3
    return value.isalnum() and value.isascii() and (is_long or looks_random(value) or _has_no_words(value))


def _has_no_words(value: str) -> bool:
    """Letters of both cases, with too few vowels to be a name in code."""
    is_both = not (value.islower() or value.isupper() or value.isdigit())
    return len(value) >= 16 and is_both and sum(map(value.lower().count, "aeiou")) * 4 <= len(value)
