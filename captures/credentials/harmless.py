"""Words that their place explains. They are many and must stay readable, so they are not weighed."""

import re

from captures.credentials.shapes import Family, Shape
from captures.credentials.topics import topic_of
from captures.credentials.values import Span
from captures.credentials.words import is_another_setting

_ID_PREFIX = re.compile(r"(?:call|toolu|msg|resp|req|fc|rs|run|ses)_|(?:chat)?cmpl-|gen-|sha\d{1,3}-|AAAA[BCE]")
# These two read the text backwards. The first is `sha256=`, `h1:` or `base64,`.
_ID_LABEL = re.compile(r"[=:]\d{1,3}(?i:ahs)|:1h |,46esab")
_LABEL = re.compile(r"""[ :=/"'\\(]{1,20}+([\w-]++)""")
FOLDERS = ("tmp", "var", "home", "Users", "usr", "nix", "opt", "etc", "root")
_IN_A_FOLDER = re.compile(rf"(?<![\w/.])(?:/(?:{'|'.join(FOLDERS)})/|~/|[A-Z]:\\)[\w./\\-]*\Z")
_COMMIT = re.compile(r"[\da-f]{7,12}|[\da-f]{40}")
# In a log, a hash has only a graph, a line's number or its branch before it, and a subject after it.
_BEFORE_A_LISTED_COMMIT = re.compile(r"(?:\A|\n)(?:[ *|/\\\t\d→]*+|(?:pick|squash|fixup) |\[[^\]\n]{1,80} )\Z")
_SUBJECT = re.compile(r"\]? (?!is\b|was\b)[A-Za-z(\[]")
_ENCODED_LINE = re.compile(r"""(?![\da-f]{56})["']?[A-Za-z\d+/]{56,}=*["',\\]*""")


def is_an_id(text: str, start: int, end: int, family: Family) -> bool:
    """By its prefix or its label, as a file's name, or as a line of encoded data."""
    if (family is not Family.LETTERS and _ID_PREFIX.match(text, start)) or has_an_ids_label(text, start):
        return True
    if _is_a_commit(text, start, end):
        return True
    if label := _LABEL.match(text[max(0, start - 60) : start][::-1]):
        if topic_of(name := label[1][::-1]) == "id":
            return family not in (Family.LETTERS, Family.SIGNS)
        if name.lower() == "user" and family is Family.NUMBER:
            return True
        if is_another_setting(name.lower(), text[start:end]):
            return True
    if text[start - 1 : start] in ("/", "\\") and _IN_A_FOLDER.search(text, max(0, start - 200), start):
        return True
    if end - start == len(text):
        # A field of a record. Ids of calls have up to 32 random characters.
        return len(text) <= 32 and text.isalnum()
    # One long neighbour may be a second key.
    neighbours = text[max(0, start - 180) : start].split()[-2:] + text[end : end + 180].split()[:2]
    return end - start > 20 and sum(map(bool, map(_ENCODED_LINE.fullmatch, neighbours))) > 1


def _is_a_commit(text: str, start: int, end: int) -> bool:
    if not _COMMIT.fullmatch(text, start, end):
        return False
    before = text[max(0, start - 100) : start]
    is_listed = _SUBJECT.match(text, end) and _BEFORE_A_LISTED_COMMIT.search(before)
    return bool(is_listed) or before.endswith((" in ", " now at ", " since "))


def has_an_ids_label(text: str, start: int) -> bool:
    return bool(_ID_LABEL.match(text[max(0, start - 8) : start][::-1]))


def is_a_name(text: str, span: Span, shape: Shape) -> bool:
    """A placeholder, or common words with joints between them, unless they end a string or a line."""
    if text[span[0] - 1 : span[0]] + text[span[1] : span[1] + 1] == "<>" and shape.family is Family.LETTERS:
        return True
    is_joined = "known words" in shape.traits and ("dash" in shape.traits or "underscore" in shape.traits)
    return is_joined and "sign" not in shape.traits and text[span[1] : span[1] + 1] not in "\n\"'\\"
