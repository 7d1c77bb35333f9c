"""Texts that would make a careless search read the same place again and again. Each is made from a count."""

from collections.abc import Callable


def _repeated(piece: str, opening: str = "") -> Callable[[int], str]:
    return lambda count: opening + piece * count


SHAPES: dict[str, Callable[[int], str]] = {
    "assignments": _repeated("password=a "),
    "open quotes": _repeated('password="'),
    "names in one word": _repeated("token=a-"),
    "dotted names": _repeated("key.key."),
    "sentences": _repeated("password for a is "),
    "commands": _repeated("http mysql "),
    "user parts": _repeated("://a:b"),
    "hosts": _repeated("a:bcd@e"),
    "cookies": _repeated("cookie: a="),
    "escapes": _repeated("\\\\u00e9\\\\"),
    "open private keys": _repeated("-----BEGIN PRIVATE KEY-----"),
    "prefixes": _repeated("sk-eyJ-"),
    "table rows": _repeated("a,b\n", "name,password\n"),
    "one value overlapping": _repeated("aaaaaaaaaa", "password=aaaaaaaaaaaa1\n"),
    "odd words": _repeated("Otter1! "),
    "odd words with no gap": _repeated("aA0!"),
    "logins on one line": _repeated("login otterlantern "),
    "headings": _repeated("name,password\n"),
    "phrases": _repeated("otter lantern ", "passphrase "),
    "strings in JSON": _repeated('": "a b\\', '{"'),
    "many values": lambda count: "".join(f"API_KEY=abcd{at:06}x\n" for at in range(count)),
    "many cut values": lambda count: "".join(f"password=ab{at:06}cdef …x{at:06}zz\n" for at in range(count)),
}
