"""Tells a credential that is made of plain words from the prose and the code that stand in the same places."""

import re

from captures.credentials.names import HINTS, word_set, words_of

PROSE = word_set(
    """a an the is are was be to of for if in on or and not with that this it as by from when used use must should
    can will your you see no none optional required str string bytes bool int lambda await new return"""
)
# What is said of a password, and what follows the word in a phrase.
_SAID_OF_ONE = word_set(
    """wrong right correct incorrect valid invalid weak strong short long longer shorter missing blank empty present
    absent safe unsafe secure insecure private public sensitive mandatory necessary unnecessary fine good okay same
    different unknown known given shown hidden sent read kept taken written chosen forgotten lost stolen reset set
    being going working expiring failing pending either neither also always never only still just already again here
    there below above inside under over what where which something anything nothing another their them these those
    very more less most than then such like about same ready simple easy hard common unique random plain plaintext
    temporary current case true false null login logins access authentication protection manager policy prompt field
    change update recovery hashing strength length entry input file complexity validation verification storage
    continue proceed unlock connect confirm verify check decrypt encrypt authenticate enter sign send store make"""
)
_ENDS_AS_GRAMMAR = re.compile(r"[a-z]{2,}(?:[^e]ed|[ai]ble|[aelst]ly)")
# The words of which programs make the names of their variables.
_IN_CODE = word_set(
    """self this cls args arg opts options config conf cfg settings env environ os process request req params data
    form body payload user account value values var vars local input default new old raw text str result response
    item entry row obj ctx context props state parsed url uri hash hashed encoded decoded name line match module"""
)
_TELLING = re.compile(rf"(?:{HINTS})(?:s|word|wd|d|phrase|entials?)?|[a-z]*(?:password|secret|token|key)")
# A Kubernetes secret is named for what it holds.
_RESOURCES = word_set("tls ssl cert certs certificate ca creds credentials regcred auth api db registry")
# Where a password manager keeps one.
_REFERENCE = re.compile(r"(?:op|vault|ref\+\w+|file|env|secret|sm|ssm)://[\w/#. -]+|(?:vault|env|file):[\w/#.-]+")
# Where /etc/nsswitch.conf looks up users.
_USER_DATABASES = word_set("files compat systemd sss ldap nis db winbind")
# The largest vocabularies have about 260,000 tokens.
_MOST_TOKEN_IDS = 300_000


def is_said_of_a_password(word: str) -> bool:
    """As in "the password is wrong" and "password reset"."""
    head = word.lower().partition("-")[0]
    return len(word) < 4 or head in PROSE or head in _SAID_OF_ONE or bool(_ENDS_AS_GRAMMAR.fullmatch(head))


def is_a_variable(value: str) -> bool:
    """`args.password` and `new_value` are, and `blue_heron` is not."""
    words = words_of(value)
    return value.startswith("_") or value.isupper() or any(w in _IN_CODE or _TELLING.fullmatch(w) for w in words)


def is_another_setting(name: str, value: str) -> bool:
    """Whether a name that usually gives a credential has another meaning here, or the value only says where one is."""
    if value in ("!secret", "!vault", "!env_var", "!ENV", "!Ref", "!Sub"):
        return True
    if _REFERENCE.fullmatch(value) or ("_" in value and value.lower() == name.lower()):
        return True
    if re.fullmatch("(?:[a-z./-]*-)?secret", name) and re.fullmatch("[a-z/-]+", value):
        return "/" in value or not _RESOURCES.isdisjoint(value.split("-"))
    if name in ("proxy_pass", "fastcgi_pass", "uwsgi_pass", "scgi_pass", "grpc_pass"):
        return value.startswith(("http", "grpc", "unix:")) or bool(re.fullmatch(r"[\w.-]+:\d+;?", value))
    if name == "passwd":
        return value in _USER_DATABASES
    return name == "token" and len(value) <= 6 and value.isdecimal() and int(value) < _MOST_TOKEN_IDS
