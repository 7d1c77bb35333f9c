"""Reads turns back without writing, so that it works beside a proxy and on a read-only copy."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from captures.apis.reader import read_reply, read_request
from captures.checks.finding import Finding
from captures.errors import StoreDamaged
from captures.exchange import Ending, Exchange, Part
from captures.sessions.records import Turn
from captures.store import Entry, Store
from captures.store.database import Loss, decoding
from captures.wire.reply import Reply
from captures.wire.request import Request

Result = TypeVar("Result")


class StoredTurn(NamedTuple):
    number: int
    entry: Entry
    turn: Turn
    findings: list[Finding]


def despite_damage(store: Store, read: Callable[[], Result]) -> Result:
    """If `read` fails, and a salvaged copy can stand in for the store, it is tried again on that."""
    try:
        return read()
    except Exception as error:
        if not (store.db.recover and store.db.recover(error)):
            raise
    return read()


def read_turn(store: Store, entry: Entry, *, in_brief: bool = False) -> tuple[Turn, list[Finding]] | None:
    """None for a lookup, and for a turn that is damaged, which is noted among the database's losses.

    A turn whose proxy died reads as interrupted, even before a new proxy has marked it so.
    `in_brief` leaves out the digests. Those of all of a session's turns grow with the square of its length.
    """
    try:
        return despite_damage(store, lambda: _read_turn(store, entry, in_brief)) if entry.api else None
    except StoreDamaged as error:
        store.db.note(Loss(f"exchange {entry.id} is left out: {error.cause}", entry.session))
        return None


def _read_turn(store: Store, entry: Entry, in_brief: bool) -> tuple[Turn, list[Finding]] | None:
    with store.db.reading():
        with decoding("its figures"):
            turn = store.derived.turn_in_brief(entry.seq) if in_brief else store.derived.turn(entry.seq)
            findings = store.derived.findings_of(entry.seq)
        if turn is None:
            if (now := store.raw.find(entry.id)) and now.seq == entry.seq:
                raise StoreDamaged("its figures are missing")
            return None
        if turn.outcome is None and not store.db.is_alive(entry.writer):
            from captures.sessions.ending import close_turn

            exchange = store.raw.load_what_is_left(entry.seq)
            exchange.ending, turn = Ending.INTERRUPTED, store.derived.turn(entry.seq) or turn
            findings += close_turn(turn, exchange, *read_bodies(exchange, turn))
    return turn, findings


def read_bodies(exchange: Exchange, turn: Turn) -> tuple[Request | None, Reply]:
    if turn.report.analysis_failed:
        return None, Reply(unreadable=turn.report.not_analysed)
    try:
        request = read_request(exchange)
    except (ValueError, RecursionError):
        request = None
    if Part.RESPONSE in exchange.missing:
        return request, Reply(unreadable="the reply was lost to damage")
    return request, read_reply(exchange, request or Request())
