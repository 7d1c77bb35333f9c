"""A request as a command that any POSIX shell, bash or zsh runs, whatever its bytes and its size."""

import shlex
from collections.abc import Iterable, Iterator

KEY_VARIABLE = "BACKEND_KEY"
# A terminal takes 4,096 bytes a line on Linux, and 1,024 on macOS. An escape makes a character longer.
_PLAIN_CHARS, _ESCAPED_CHARS = 900, 180


def curl_command(url: str, headers: Iterable[tuple[str, str]], body: bytes, key_header: str | None) -> str:
    """`key_header`, such as "Authorization: Bearer", is sent with the shell's KEY_VARIABLE if that is set.

    The body goes through the shell's own printf, to which the system's limit on arguments does not apply.
    """
    text = body.decode(errors="surrogateescape")
    if text.isascii() and text.replace("\n", "").isprintable():
        style, pieces = "%s", _pieces(text, _PLAIN_CHARS)
    else:
        style, pieces = "%b", ("".join(map(_escaped, piece)) for piece in _pieces(text, _ESCAPED_CHARS))
    lines = [f"printf {style}", *map(_quoted, pieces), f"| curl -sS --no-buffer --globoff --url {shlex.quote(url)}"]
    lines += [f"-H {_quoted(f'{name}: {value}')}" for name, value in headers if (name + value).isprintable()]
    if key_header:
        # One word, because zsh does not split it.
        lines.append(f'${{{KEY_VARIABLE}:+"-H{key_header} ${KEY_VARIABLE}"}}')
    return " \\\n  ".join([*lines, "-H 'Expect:' --data-binary @-"])


def _pieces(text: str, size: int) -> Iterator[str]:
    """Each ends at a space where it can, so that words stay whole for a reader."""
    start = 0
    while len(text) - start > size:
        end = text.rfind(" ", start + size // 2, start + size) + 1 or start + size
        yield text[start:end]
        start = end
    yield text[start:]


def _escaped(character: str) -> str:
    if character.isprintable():
        return "\\\\" if character == "\\" else character
    return "".join(f"\\0{byte:03o}" for byte in character.encode(errors="surrogateescape"))


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"
