"""What makes two errors the same error."""

import re

# Counts, positions and ids change with the request, or with each try. The status stays.
_WITH_A_DIGIT = re.compile(r"(?<![\w-])(?<!^HTTP )[\w-]*?\d[\w-]*")
# Servers that validate with pydantic quote the request after this.
_QUOTED_INPUT = re.compile(r"""['"]input['"]: |\binput_value=""")
_ENOUGH_CHARS = 200


def error_pattern(error: str | None) -> str:
    """The message without its numbers and ids. Only its start counts, since a long one is stored shortened."""
    return _WITH_A_DIGIT.sub("#", _QUOTED_INPUT.split(error or "", maxsplit=1)[0])[:_ENOUGH_CHARS]
