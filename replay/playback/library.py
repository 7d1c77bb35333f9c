"""A session's exchanges, found by their requests."""

from collections import Counter
from dataclasses import dataclass

from captures.exchange import Exchange, Part, header
from captures.jsonio import clean
from captures.sessions.conversation import DIGEST_BYTES, digest, split_digests
from captures.store import Store
from captures.wire.encoding import Decoder, Undecodable
from replay.playback.matching import Matcher
from replay.runs.agreement import shared_start

_CONTEXT_CHARS = 40


@dataclass(frozen=True, slots=True)
class Miss:
    # The number of the nearest recorded turn, as `show` gives it. None when nothing had this route.
    nearest_turn: int | None
    explanation: str


class Library:
    def __init__(self, store: Store, session: str, matcher: Matcher) -> None:
        self._store, self._matcher = store, matcher
        self._by_request: dict[bytes, list[int]] = {}
        # Only of the requests that have a reply.
        self._body_hashes: dict[int, int] = {}
        self._turn_numbers = store.raw.numbers_by_seq(session)
        self.turns = len(self._turn_numbers)
        self._served: Counter[tuple[int, ...]] = Counter()
        for seq in store.raw.loose_lookups(session):
            self._add(seq)
        for entry in store.raw.entries(session):
            if entry.ending and not entry.is_lost:
                self._add(entry.seq)

    def find(self, method: str, path: str, encoding: str, body: bytes) -> Exchange | Miss:
        """A request that was recorded several times gets its replies in their order, and then starts over."""
        parts = self._parts(method, path, encoding, body)
        key = _key(parts)
        if seqs := [seq for seq in self._by_request.get(key, ()) if seq in self._body_hashes]:
            # Two recorded requests may differ only in what is ignored.
            seqs = [seq for seq in seqs if self._body_hashes[seq] == hash(body)] or seqs
            self._served[tuple(seqs)] += 1
            return self._reply(seqs[(self._served[tuple(seqs)] - 1) % len(seqs)])
        return self._miss(parts, key)

    def _reply(self, seq: int) -> Exchange | Miss:
        """Part of a reply is never played as if it were all of it."""
        exchange, number = self._store.raw.load_what_is_left(seq, request=False), self._turn_numbers.get(seq)
        if not {Part.RESPONSE, Part.DETAILS}.isdisjoint(exchange.missing):
            return Miss(number, f"this request is {_name_of(number)}, whose reply was lost to damage")
        if exchange.response_size is not None:
            return Miss(number, f"this request is {_name_of(number)}, of whose reply only the start was kept")
        return exchange

    def _add(self, seq: int) -> None:
        exchange = self._store.raw.load_what_is_left(seq, response=False)
        if Part.REQUEST in exchange.missing or exchange.request_size is not None:
            return
        if exchange.status is not None:
            self._body_hashes[seq] = hash(exchange.request_body)
        self._by_request.setdefault(_key(self._parts_of(exchange)), []).append(seq)

    def _parts_of(self, exchange: Exchange) -> list[tuple[str, str]]:
        encoding = header(exchange.request_headers, "content-encoding")
        return self._parts(exchange.method, exchange.path, encoding, exchange.request_body)

    def _parts(self, method: str, path: str, encoding: str, body: bytes) -> list[tuple[str, str]]:
        try:
            return self._matcher.parts(method, path, Decoder(encoding).feed(body))
        except Undecodable:
            return self._matcher.parts(method, path, body)

    def _miss(self, parts: list[tuple[str, str]], key: bytes) -> Miss:
        own = split_digests(key)

        def distance(other: bytes) -> int:
            theirs = split_digests(other)
            return sum(a != b for a, b in zip(own, theirs, strict=False)) + abs(len(own) - len(theirs))

        nearest = min((k for k in self._by_request if k.startswith(key[:DIGEST_BYTES])), key=distance, default=None)
        if nearest is None:
            return Miss(None, f"the recording has no request for {parts[0][1]}")
        seq = self._by_request[nearest][0]
        number = self._turn_numbers.get(seq)
        which = _name_of(number)
        if nearest == key:
            return Miss(number, f"this request is {which}, whose reply was not recorded")
        recorded = self._parts_of(self._store.raw.load_what_is_left(seq, response=False))
        difference = _difference(recorded, parts)
        return Miss(number, clean(f"no recorded request matches. The nearest is {which}; {difference}"))


def _name_of(number: int | None) -> str:
    return f"turn {number}" if number else "a lookup"


def _key(parts: list[tuple[str, str]]) -> bytes:
    return b"".join(digest(*part) for part in parts)


def _difference(recorded: list[tuple[str, str]], asked: list[tuple[str, str]]) -> str:
    for (name, old), (new_name, new) in zip(recorded, asked, strict=False):
        if name != new_name:
            return f"it has {name} where this request has {new_name}"
        if old != new:
            start = max(0, shared_start(old, new) - _CONTEXT_CHARS)
            end = start + 4 * _CONTEXT_CHARS
            return f"in {name} it has {old[start:end]!r} where this request has {new[start:end]!r}"
    longer, shorter = ("this request", recorded) if len(asked) > len(recorded) else ("it", asked)
    name, text = max(asked, recorded, key=len)[len(shorter)]
    return f"{longer} goes on with {name}: {text[: 4 * _CONTEXT_CHARS]!r}"
