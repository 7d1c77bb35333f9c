"""Masks the common formats of keys, for text that may be shared."""

import re
from typing import Any

MASK = "[masked]"

# The least lengths are low, so that a key which was cut short is masked too.
_KEYS = re.compile(
    "|".join(
        (
            r"\b(?:sk|pk|rk)[-_](?=[\w-]{0,60}[\dA-Z])[\w-]{8,}",
            r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|gsk_|xai-|nvapi-|pplx-|tvly-|r8_|npm_|pypi-|xox[abeprs]-)"
            r"(?=[\w-]{0,60}[\dA-Z])[\w-]{8,}",
            r"\b(?:AKIA|ASIA)[A-Z0-9]{8,}",
            r"\bAIza[\w-]{8,}",
            r"\beyJ[\w-]{8,}(?:\.[\w-]+){0,2}",
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[^-]|-(?!----END))*+(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
        )
    )
)
# Here the name tells, and stays.
_NAMED = re.compile(
    r"""(\b(?:Bearer|Basic) (?=[\w.~+/-]{0,60}\d)|://[^/\s:@]{1,80}:(?=[^/\s@]{1,200}@)"""
    r"""|(?i:(?:api[_-]?key|secret(?:_access_key|_key)?|password|[_-]token)\\?["']? ?[:=] ?\\?["']?)"""
    r"(?=[\w.~+/-]{0,60}\d))"
    r"""[^\s"'@&\\,;]{6,}"""
)
# JSON in text writes a line end as two characters, which would hide the start of a key.
_AFTER_ESCAPE = re.compile(r"(\\[nrt])(?=\w)")


def mask_keys(text: str) -> str:
    if len(text) < 10:
        return text
    pieces = _AFTER_ESCAPE.split(text) if "PRIVATE KEY" not in text else [text]
    return "".join(_NAMED.sub(rf"\1{MASK}", _KEYS.sub(MASK, piece)) for piece in pieces)


def mask_everywhere(value: Any) -> Any:
    if isinstance(value, str):
        return mask_keys(value)
    if isinstance(value, dict):
        return {name: mask_everywhere(item) for name, item in value.items()}
    return [mask_everywhere(item) for item in value] if isinstance(value, list) else value
