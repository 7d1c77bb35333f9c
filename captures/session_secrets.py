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


def bodies_of(store: Store, turns: list[Turn]) -> Iterator[Bodies]:
    """The last first: one request holds the history of all before it, so few need to be read."""
    loaded: dict[str, tuple[bytes, Request]] = {}
    for turn in reversed(turns):
        digests, request = loaded.get(turn.role, (b"", Request()))
        is_known = bool(turn.digests) and digests.startswith(turn.digests) and not turn.report.analysis_failed
        exchange = store.raw.load_what_is_left(turn.seq, request=not is_known)
        if is_known:
            reply = read_reply(exchange, request)
        else:
            own, reply = read_bodies(exchange, turn)
            request = own or Request()
            if exchange.has_whole_request:
                loaded[turn.role] = (turn.digests, request)
        yield Bodies(turn, exchange, request, reply)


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
        turns = [found[0] for entry in list(store.raw.entries(session)) if (found := read_turn(store, entry))]
        yield from bodies_of(store, turns)
