"""Shows a masker what a stored session holds, so that it knows each credential before any of it is written."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from captures import jsonio
from captures.apis import api_of
from captures.apis.reader import read_reply
from captures.edits import common_end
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
    # A stand-in has this turn's messages from the assistant's last one on. Its earlier ones and its tools may differ.
    request: Request
    reply: Reply
    # How many of the request's messages are this turn's.
    length: int
    # With a stand-in, the next turn on the way to it.
    next_turn: Turn | None


class _Holder(NamedTuple):
    """The turn whose request has another's last messages in the same places: from `start` up to `length`."""

    turn: Turn
    start: int
    length: int
    next_turn: Turn | None = None


def bodies_of(store: Store, turns: list[Turn]) -> Iterator[Bodies]:
    """In the order given, in which each body is quick to read. One request holds the history of those before it."""
    loaded: dict[str, tuple[int, Request | None]] = {}
    for turn, holder in zip(turns, _holders(store, turns), strict=True):
        request = None
        if holder.turn is not turn:
            if turn.role not in loaded or loaded[turn.role][0] != holder.turn.seq:
                loaded[turn.role] = holder.turn.seq, _whole_request(store, holder.turn)
            request = loaded[turn.role][1]
        if request and (not holder.start or _has_an_answer(request, holder)):
            exchange = store.raw.load_what_is_left(turn.seq, request=False)
            yield Bodies(turn, exchange, request, read_reply(exchange, request), holder.length, holder.next_turn)
        else:
            request, reply = read_bodies(exchange := store.raw.load_what_is_left(turn.seq), turn)
            yield Bodies(turn, exchange, request or Request(), reply, holder.length, None)


def _holders(store: Store, turns: list[Turn]) -> list[_Holder]:
    # By role: the latest turn that is its own holder, its digests, and the turn that was looked at last.
    latest: dict[str, tuple[Turn, bytes, Turn]] = {}
    holders = []
    for turn in reversed(turns):
        digests = store.derived.digests_of(turn)
        holder, held, next_turn = latest.get(turn.role, (turn, b"", turn))
        length, start = len(digests) // DIGEST_BYTES, _same_from(digests, held)
        if start is None or turn.report.analysis_failed:
            holders.append(_Holder(turn, 0, length))
            latest[turn.role] = turn, digests, turn
        else:
            holders.append(_Holder(holder, start, length, next_turn))
            latest[turn.role] = holder, held, turn
    return holders[::-1]


def _same_from(digests: bytes, held: bytes) -> int | None:
    """The message from which on both are the same, if they share at least two. Early ones may hold a clock."""
    if digests and held.startswith(digests):
        return 0
    shared = common_end(digests, held[: len(digests)]) // DIGEST_BYTES if len(held) >= len(digests) else 0
    return len(digests) // DIGEST_BYTES - shared if shared >= 2 else None


def _has_an_answer(request: Request, holder: _Holder) -> bool:
    places = reversed(range(holder.start, min(holder.length, len(request.messages))))
    return any(request.messages[place].role == "assistant" for place in places)


def _whole_request(store: Store, turn: Turn) -> Request | None:
    exchange, _ = store.raw.read(turn.seq, response=False)
    return read_bodies(exchange, turn)[0] if exchange.has_whole_request else None


def learn_turn(masker: Masker, store: Store, bodies: Bodies) -> None:
    """Of one of `bodies_of`, all of which must be learnt. Its own request is read unless the next has all of it."""
    seq, exchange = bodies.turn.seq, bodies.exchange
    if bodies.next_turn and not store.raw.request_is_within(seq, bodies.next_turn.seq):
        own = store.raw.load_what_is_left(seq, response=False)
        exchange = replace(exchange, request_body=own.request_body)
    learn_exchange(masker, exchange, bodies.reply)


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
            learn_turn(masker, store, bodies)


def stored_bodies(store: Store, session: str) -> Iterator[Bodies]:
    with store.db.reading():
        read = (read_turn(store, entry, in_brief=True) for entry in list(store.raw.entries(session)))
        yield from bodies_of(store, [found[0] for found in read if found])
