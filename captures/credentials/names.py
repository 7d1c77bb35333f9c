"""What a name says about its value."""

import re
from enum import IntEnum
from functools import lru_cache

from captures.credentials.languages import ASCII_WORDS, FOREIGN, in_english


class Meaning(IntEnum):
    """The higher, the less a value has to look like a credential to be taken for one."""

    NONE = 0
    # `key`: only a long random value.
    VAGUE = 1
    # `pin`: that, or four digits and more.
    PIN = 2
    # `token`: letters with digits, or a long value.
    LIKELY = 3
    # `api_key`: any value that is not very short.
    KEY = 4
    PASSWORD = 5


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Every name with a meaning holds one of these.
HINTS = "pass|pw|psk|_sk|secret|key|token|auth|cred|salt|pepper|sessi|cookie|webhook|pat|pin|jwt|bearer|mnemonic|seed"

_MAY_MEAN = re.compile("|".join([HINTS, "sk", *ASCII_WORDS]))
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(
    r"[a-z]*(?:passwor[dt]|(?<!no)passwd|passphrase|passcode)s?|psk|mnemonic|(?!lib)[a-z]*secret"
    r"|(?:db|pg|root|admin|user|ssh|smtp|ftp|require|store|key|bind)(?:pass|pwd?)|masterauth"
)
_KEY = re.compile(r"(?:api|access|secret|private|auth|app|license|master)keys?|(?:api|auth|access|refresh|bot)token")
_LIKELY = word_set("auth authorization credential credentials creds cred secrets jwt bearer jsessionid phpsessid")
_VAGUE = word_set("salt pepper pat webhook cookie sk")
# After the telling word, these only say which one it is.
_WHICH = word_set("prod production dev development staging stage live test local old new backup primary string value")
# Before `key` or `token`, these say that it is a credential.
_GRANTS = word_set(
    """api access secret private priv app auth oauth signing encryption master license licence account client admin
    subscription service deploy refresh bearer bot security personal shared preshared hmac jwt root unseal registry
    consumer backend hf github gitlab npm slack vault openai anthropic"""
)
# And these that it is none.
_NOT_GRANTS = word_set(
    """public pub publishable primary foreign sort partition cache idempotency hot short lookup group row dict map
    eos bos pad unk sep cls mask stop start end first second third last next prev page per max min special num total
    continuation cancellation image all no is has use ask show allow require single multi render forward backward
    test tests will must should gpg host recv socket request"""
)
_COUNTS = word_set("is has use ask show allow no max min num update skip checksum")
# After the telling word, these name something about the credential.
_ABOUT = word_set(
    """id ids name names file files filename path dir url uri endpoint type types kind length len size count limit
    min max env var variable header field fields prompt label hint policy method mode scheme format prefix suffix
    pattern regex re expiry expires expiration ttl timeout at time enabled required provider class error index
    command cmd helper store manager mgr callback user username host server domain version rate usage budget s ms ref
    arn encryption algorithm alg fingerprint reset changed input text message msg help sock socket
    strength hasher hashers age rotation history complexity attempts count status state level maps location
    py js ts tsx go rs rb java php"""
)


@lru_cache(4096)
def meaning_of(name: str) -> Meaning:
    if name.isascii() and not _MAY_MEAN.search(name.lower()):
        return Meaning.NONE
    words = words_of(FOREIGN.sub(in_english, name))
    for place in reversed(range(len(words))):
        if meaning := _of_word(words[place], words[place - 1] if place else "", name.isupper()):
            after = words[place + 1 :]
            if words[0] in _COUNTS or (after and after[-1] in _ABOUT and words[place] != "webhook"):
                return Meaning.NONE
            is_itself = _WHICH.issuperset(after) or (after[0] == "for" and name.isupper())
            return meaning if is_itself else min(meaning, Meaning.LIKELY)
    return Meaning.NONE


def is_about(word: str) -> bool:
    """Whether, after a telling word, it names something about the credential."""
    return word in _ABOUT


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _of_word(word: str, before: str, is_upper: bool) -> Meaning:
    if word == "secret" and before in ("existing", "pull", "tls"):
        # In Kubernetes, these name the object that holds one.
        return Meaning.VAGUE
    if word in ("pin", "pincode"):
        return Meaning.PASSWORD if before in _GRANTS else Meaning.PIN
    if _PASSWORD.fullmatch(word):
        return Meaning.PASSWORD
    if _KEY.fullmatch(word):
        return Meaning.KEY
    if word in ("pass", "pwd", "pw"):
        return Meaning.NONE if before in _NOT_GRANTS else Meaning.PASSWORD if before else Meaning.LIKELY
    if word in ("key", "keys", "token", "tokens"):
        if before in _GRANTS:
            return Meaning.KEY
        if before in _NOT_GRANTS or word == "tokens":
            return Meaning.NONE
        if word == "token":
            return Meaning.KEY if is_upper else Meaning.LIKELY
        return Meaning.LIKELY if is_upper and before else Meaning.VAGUE
    if (before, word) in (("wallet", "seed"), ("seed", "phrase"), ("erlang", "cookie")):
        return Meaning.PASSWORD
    if word == "auth" and before == "basic":
        return Meaning.KEY
    if is_upper and word.endswith(("key", "token")):
        return Meaning.VAGUE
    return Meaning.LIKELY if word in _LIKELY else Meaning.VAGUE if word in _VAGUE else Meaning.NONE
