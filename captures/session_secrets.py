"""Shows a masker what a stored session holds, so that it knows each credential before any of it is written."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from captures import jsonio
from captures.apis import api_of
from captures.apis.reader import read_reply
from captures.exchange import Exchange, header
from captures.masking import Masker
from captures.reading import read_bodies, read_turn
from captures.sessions.conversation import DIGEST_BYTES
from captures.sessions.records import Turn
from captures.store import Store
from captures.wire.encoding import Decoder, Undecodable
from captures.wire.reply import Reply
from captures.wire.request import Request


class Bodies(NamedTuple):
    turn: Turn
    # It has no request body where a later turn's request stands in for it.
    exchange: Exchange
    request: Request
    reply: Reply
    # How many of the request's messages are this turn's.
    length: int


def bodies_of(store: Store, turns: list[Turn]) -> Iterator[Bodies]:
    """In the order given, in which each body is quick to read. One request holds the history of those before it."""
    loaded: dict[str, tuple[int, Request | None]] = {}
    for turn, (holder, length) in zip(turns, _holders(store, turns), strict=True):
        request = None
        if holder is not turn:
            if turn.role not in loaded or loaded[turn.role][0] != holder.seq:
                loaded[turn.role] = holder.seq, _whole_request(store, holder)
            request = loaded[turn.role][1]
        exchange = store.raw.load_what_is_left(turn.seq, request=request is None)
        request, reply = read_bodies(exchange, turn) if request is None else (request, read_reply(exchange, request))
        yield Bodies(turn, exchange, request or Request(), reply, length)


def _holders(store: Store, turns: list[Turn]) -> list[tuple[Turn, int]]:
    """For each turn, the one whose request starts with its messages, and how many those are."""
    latest: dict[str, tuple[Turn, bytes]] = {}
    holders = []
    for turn in reversed(turns):
        digests = store.derived.digests_of(turn)
        holder, held = latest.get(turn.role, (turn, b""))
        if not (digests and held.startswith(digests)) or turn.report.analysis_failed:
            latest[turn.role] = (holder := turn), digests
        holders.append((holder, len(digests) // DIGEST_BYTES))
    return holders[::-1]


def _whole_request(store: Store, turn: Turn) -> Request | None:
    exchange, _ = store.raw.read(turn.seq, response=False)
    return read_bodies(exchange, turn)[0] if exchange.has_whole_request else None


def learn_exchange(masker: Masker, exchange: Exchange, reply: Reply) -> None:
    masker.learn_body(_body_from_the_client(exchange))
    if not reply.streamed and (reply.error or reply.unreadable):
        masker.learn_body(exchange.response_body)
    said = [reply.content, reply.reasoning, reply.error, *(call.arguments for call in reply.calls)]
    masker.learn([*said, exchange.overrides, exchange.backend + exchange.path, exchange.error])


def learn_beside_messages(masker: Masker, exchange: Exchange, request: Request | None) -> None:
    """The tools, the settings and the address. A request that was not read as a list of messages is learnt whole."""
    if (api := api_of(exchange.method, exchange.path)) and request and request.messages:
        with suppress(ValueError, RecursionError):
            body = jsonio.loads(_body_from_the_client(exchange))
            if isinstance(body, dict) and isinstance(messages := body.get(api.prompt_field), list):
                # An override may have replaced the first, which is then in no turn.
                masker.learn(body | {api.prompt_field: messages[:1]})
                exchange = replace(exchange, request_body=b"")
    learn_exchange(masker, exchange, Reply())


def _body_from_the_client(exchange: Exchange) -> bytes:
    try:
        return Decoder(header(exchange.request_headers, "content-encoding")).feed(exchange.request_body)
    except Undecodable:
        return exchange.request_body


def learn_sessions(masker: Masker, store: Store, sessions: Iterable[str]) -> None:
    for session in sessions:
        for bodies in stored_bodies(store, session):
            learn_exchange(masker, bodies.exchange, bodies.reply)


def stored_bodies(store: Store, session: str) -> Iterator[Bodies]:
    with store.db.reading():
        read = (read_turn(store, entry, in_brief=True) for entry in list(store.raw.entries(session)))
        yield from bodies_of(store, [found[0] for found in read if found])
