"""How a page keeps up. It says what it has, and gets only the parts that have changed."""

import time
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import NamedTuple

from captures import jsonio

# In a poll's query: the stamp of all that the page has, and, after this prefix, that of each part.
HAVE = "have"


class Page(NamedTuple):
    status: int
    content_type: str
    body: bytes


class Part(NamedTuple):
    """An element of a page. It is drawn only if the page has it with another stamp."""

    stamp: str
    draw: Callable[[], str]


def stamp_of(*values: object) -> str:
    return sha256(ascii(values).encode()).hexdigest()[:12]


def update(kind: str, stamp: str, query: Mapping[str, str], parts: Callable[[], dict[str, Part]]) -> Page:
    """`kind` names the layout. A page of another kind loads itself again. With no change, the status is 204."""
    if query[HAVE] == stamp:
        return Page(204, "application/json", b"")
    started, drawn = time.process_time(), {}
    for name, part in parts().items():
        if query.get(f"{HAVE}-{name}") != part.stamp:
            drawn[name] = {"stamp": part.stamp, "html": str(part.draw())}
    return as_json(kind=kind, stamp=stamp, parts=drawn, now=time.time(), cost=time.process_time() - started)


def as_json(**fields: object) -> Page:
    return Page(200, "application/json", jsonio.dumps(jsonio.plain(fields)))


def number_in(query: Mapping[str, str], name: str) -> int | None:
    given = query.get(name, "")
    return int(given) if given.isascii() and given.isdigit() and len(given) < 9 else None
