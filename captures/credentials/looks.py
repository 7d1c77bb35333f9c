"""Credentials that show by themselves: an issuer's prefix, a private key, a long random word."""

import re
from collections.abc import Iterator

from captures.credentials.values import Span, is_a_compound_name, is_mixed, is_snake_case, looks_random

_PREFIXES = (
    r"[spr]k[-_]|gh[pousr]_|github_pat_|gl(?:pat|rt|dt|ptt|sa)[-_]|gsk_|xai-|nvapi-|pplx-|tvly-|r8_|pypi-"
    r"|xox[abeprs]-|xapp-|whsec_|shp(?:at|ss|ca)_|do[opr]_v1_|dckr_pat_|lin_api_|ntn_|sbp_|lsv2_|pcsk_|csk-|fw_|dapi"
    r"|hv[sbr]\.|ya29\.|GOCSPX-|AGE-SECRET-KEY-|ATATT|PMAK-|tskey-|sq0(?:atp|csp)-"
    # Functions and variables begin so too, and go on in words.
    r"|(?:hf|npm)_(?![a-z]{1,12}_[a-z]{1,16}_)"
)
# A real key is long, unless it was cut, which leaves an ellipsis.
_BODY = r"(?:[\w-]{16,}+|[\w-]{4,}+(?=…))"
_ISSUED = re.compile(
    rf"""(?:\b|(?<=%[0-9A-F]{{2}}))(?:
        (?:{_PREFIXES})(?=[\w-]{{0,60}}[\dA-Z]){_BODY}
        |(?:AKIA|ASIA)(?=[A-Z\d]{{4}}){_BODY}|AIza{_BODY}
        |eyJ{_BODY}(?:\.[\w-]++){{0,4}}
        |SG\.[\w-]{{16,}}+\.[\w-]{{16,}}+
    )""",
    re.VERBOSE | re.ASCII,
)
_BOT = re.compile(r":AA[\w-]{20,}+")
_PASSWORD_HASH = re.compile(r"\$(?:[156y]|2[aby]|apr1|argon2i?d?)\$[\w./$=,+]{20,}+")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN (?:[A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,9}|OpenVPN [\w -]{1,24}key(?: V1)?)-----"
    r"(?:[^-\"]|-(?!----END))*+(?:-----END[\w ]{1,40}-{1,5})?"
)
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{20,}")
# Long enough to hold a key of any of the kinds here, or cut.
_CANDIDATE = re.compile(r"(?<![\w+/.%-])(?:[\w+/.%-]{18,}+={0,2}|[\w+/.%-]{7,}+…)", re.ASCII)
_RUNS = bytes(ord("x" if re.match(rb"[\w+/.%-]", bytes([byte])) else " ") for byte in range(256))
_LONG_RUN = b"x" * 18
# Ids of calls and replies have up to 32 random characters.
_RANDOM_LENGTHS = range(36, 130)
# The whole value of an environment variable may be shorter.
_VARIABLE_LENGTHS = range(24, 36)
_A_VARIABLE = re.compile(r"""[A-Z\d_]{3}(?<!MODEL)(?<!NAME)=\\{0,7}["']?$""")
_AN_ID = re.compile(r"(?:[a-z]{2,10}_|chatcmpl-|cmpl-|gen-|sha\d{1,3}-)")
_NAMES_NO_SECRET = re.compile(
    r"(?i)(?:id|hash|sha-?\d*|md5|digest|checksum|integrity|etag|nonce|cursor|signature|fingerprint|h1|base64|pub\w*"
    r"|public.?key|page.?token|ssh-\w+|nistp\d+)\W{1,8}$"
)


def find(plain: str) -> Iterator[Span]:
    for word in _candidates(plain):
        issued = [match.span() for match in _ISSUED.finditer(plain, *word.span())]
        yield from issued
        if not issued and _is_long_enough(plain, word) and _is_a_random_word(plain, word):
            yield word.start(), word.start() + len(word[0].rstrip("."))
    for match in _BOT.finditer(plain):
        if plain[max(0, match.start() - 6) : match.start()].isdigit():
            yield match.start() + 1, match.end()
    yield from (match.span() for match in _PASSWORD_HASH.finditer(plain))
    for match in _PRIVATE_KEY.finditer(plain):
        yield match.span()
        # Each line by itself too, since a file is often read in parts.
        yield from (line.span() for line in _KEY_LINE.finditer(plain, *match.span()))


def _candidates(plain: str) -> Iterator[re.Match[str]]:
    if "…" in plain:
        yield from _CANDIDATE.finditer(plain)
        return
    # Much quicker than the pattern at finding where a long word starts.
    runs, end = plain.encode("ascii", "replace").translate(_RUNS), 0
    while (start := runs.find(_LONG_RUN, end)) >= 0 and (word := _CANDIDATE.match(plain, start)):
        yield word
        end = word.end()


def is_an_id(plain: str, word: re.Match[str]) -> bool:
    """By its prefix, or by the name before it."""
    return bool(_AN_ID.match(word[0]) or _NAMES_NO_SECRET.search(plain[max(0, word.start() - 30) : word.start()]))


def _is_long_enough(plain: str, word: re.Match[str]) -> bool:
    if len(word[0]) in _VARIABLE_LENGTHS:
        return bool(_A_VARIABLE.search(plain, max(0, word.start() - 12), word.start()))
    return len(word[0]) in _RANDOM_LENGTHS


def _is_a_random_word(plain: str, word: re.Match[str]) -> bool:
    """Hex digits are of one case, so a commit hash or a UUID is never taken."""
    value, (start, end) = word[0].rstrip("."), word.span()
    upper, lower = sum(map(str.isupper, value)), sum(map(str.islower, value))
    if min(upper, lower) < len(value) // 5 or "." in value or "%" in value:
        return False
    if not (is_mixed(value) and looks_random(value)) or is_an_id(plain, word):
        return False
    if is_snake_case(value) or is_a_compound_name(value):
        return False
    # One line of many is encoded data, such as a certificate.
    neighbours = plain[max(0, start - 90) : start].split()[-1:] + plain[end : end + 90].split()[:1]
    return not any(len(other) >= 56 and _KEY_LINE.fullmatch(other.strip("\"',")) for other in neighbours)
