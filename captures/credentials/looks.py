"""Credentials that show by themselves: an issuer's prefix, a private key, a password's hash."""

import re
from collections.abc import Iterator

from captures.credentials.values import Span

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
_RUNS = bytes(ord("x" if re.match(rb"[\w-]", bytes([byte])) else " ") for byte in range(256))
_LONG_RUN = b"x" * 16
_RUN = re.compile(r"[\w.-]++", re.ASCII)
_MAY_BE_ISSUED = re.compile(r"[\dA-Z]")


def find(plain: str) -> Iterator[Span]:
    for start, end in _candidates(plain):
        yield from (match.span() for match in _ISSUED.finditer(plain, start, end))
    for match in _BOT.finditer(plain):
        if plain[max(0, match.start() - 6) : match.start()].isdigit():
            yield match.start() + 1, match.end()
    yield from (match.span() for match in _PASSWORD_HASH.finditer(plain))
    for match in _PRIVATE_KEY.finditer(plain):
        yield match.span()
        # Each line by itself too, since a file is often read in parts.
        yield from (line.span() for line in _KEY_LINE.finditer(plain, *match.span()))


def _candidates(plain: str) -> Iterator[Span]:
    if "…" in plain:
        yield from (word.span() for word in _CANDIDATE.finditer(plain))
        return
    # Much quicker than the pattern at finding where a long word starts.
    runs, end = plain.encode("ascii", "replace").translate(_RUNS), 0
    while (start := runs.find(_LONG_RUN, end)) >= 0 and (word := _RUN.match(plain, start)):
        if _MAY_BE_ISSUED.search(plain, max(0, start - 6), word.end()):
            yield max(end, start - 6), word.end()
        end = word.end()
