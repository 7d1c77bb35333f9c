"""Reads the public records from a store."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from captures.errors import NotFound, StoreDamaged
from captures.exchange import Exchange as RawExchange
from captures.exchange import Part
from captures.output.serialise import fields_of
from captures.reading import despite_damage, read_bodies, read_turn
from captures.sessions.records import Turn, TurnRecord
from captures.store import Store
from captures.store.database import Loss, decoding
from captures.store.filters import EVERY_SESSION, SessionFilter
from captures.store.raw import LOST_PREFIX, Entry
from captures.store.usage import ErrorCount, session_totals
from tachograph.records import Exchange, Session, ToolCall

_PAGE = 200


def load_sessions(
    store: Store, limit: int | None = None, run: str | None = None, wanted: SessionFilter = EVERY_SESSION
) -> Iterator[Session]:
    listed = store.catalog.newest(limit, run, wanted)
    # A page at a time: a transaction for each is slow, and one for all would hold up the writer's checkpoints.
    for start in range(0, len(listed), _PAGE):
        page = []
        with store.db.reading():
            for session in listed[start : start + _PAGE]:
                with suppress(NotFound):
                    page.append(load_session(store, session))
        yield from page


def load_session(store: Store, session: str, counted: ErrorCount | None = None) -> Session:
    with store.db.reading():
        return despite_damage(store, partial(_session, store, session, counted))


def _session(store: Store, session: str, counted: ErrorCount | None) -> Session:
    totals = session_totals(store, session, counted)
    last = store.derived.last_main_turn(session) if totals.outcome is None else None
    if last and (read := read_turn(store, store.raw.entry(last.seq))):
        return replace(totals, outcome=read[0].outcome and read[0].outcome.value, stop=read[0].stop)
    return totals


def as_it_is_now(store: Store, entry: Entry) -> Entry:
    """A replica may have put its session in order since it was listed, which gives it another number."""
    return store.raw.find(entry.id) or entry


def opening_of(store: Store, turn: Turn) -> str:
    """The id of the exchange that opened its conversation, even if that is lost."""
    try:
        return store.raw.entry(turn.conversation).id.removeprefix(LOST_PREFIX)
    except NotFound:
        raise StoreDamaged("the exchange that opened its conversation is missing") from None


def load_exchange(store: Store, entry: Entry) -> Exchange | None:
    return loaded[1] if (loaded := load_with_raw(store, entry)) else None


def body_of(store: Store, entry: Entry, name: str) -> tuple[bytes, int | None]:
    """The `request`, `sent` or `response` body. If only its start was kept, also the size of the whole."""
    is_response = name not in ("request", "sent")
    raw = store.raw.load_what_is_left(entry.seq, request=not is_response, response=is_response)
    if is_response:
        part, body, size = Part.RESPONSE, raw.response_body, raw.response_size
    elif name == "sent" and (raw.sent_body or Part.SENT in raw.missing):
        part, body, size = Part.SENT, raw.sent_body or b"", None
    else:
        part, body, size = Part.REQUEST, raw.request_body, raw.request_size
    if part in raw.missing:
        raise NotFound(f"that body of exchange {entry.id} was lost to damage")
    return body, size


def load_with_raw(store: Store, entry: Entry) -> tuple[RawExchange, Exchange] | None:
    """None for a lookup, for an exchange in flight, and for one whose figures are damaged."""
    try:
        return despite_damage(store, partial(_load_with_raw, store, entry))
    except StoreDamaged as error:
        store.db.note(Loss(f"exchange {entry.id} is left out: {error.cause}", entry.session))
        return None


def _load_with_raw(store: Store, entry: Entry) -> tuple[RawExchange, Exchange] | None:
    with store.db.reading():
        entry = as_it_is_now(store, entry)
        read = read_turn(store, entry, in_brief=True)
        if read is None or read[0].outcome is None:
            return None
        raw = store.raw.load_what_is_left(entry.seq)
        with decoding("its calls"):
            settled = {call.position: (call.status.value, call.detail) for call in store.derived.calls_of(entry.seq)}
        opening = entry.id if read[0].conversation == entry.seq else opening_of(store, read[0])
        analyser_version = store.derived.analyser_of(entry.seq)
    turn, findings = read
    reply = read_bodies(raw, turn)[1]
    calls = [
        ToolCall(call.id, call.name, call.arguments, *settled.get(position, ("unknown", "the reply was not finished")))
        for position, call in enumerate(reply.calls)
    ]
    has_request, has_response = (part not in raw.missing for part in (Part.REQUEST, Part.RESPONSE))
    return raw, Exchange(
        **fields_of(turn.record(entry.id, findings), TurnRecord),
        session=turn.session,
        conversation=opening,
        run=raw.run,
        api=entry.api or "",
        backend=raw.backend,
        path=raw.path,
        status=raw.status,
        made_by_proxy=raw.made_by_proxy,
        overrides=raw.overrides,
        streamed=bool(turn.report.streamed),
        content=reply.content if has_response else None,
        reasoning=reply.reasoning if has_response else None,
        tool_calls=calls,
        reasoning_tokens=turn.report.reasoning_tokens,
        server_timings=turn.report.server_timings,
        analyser_version=analyser_version,
        imported_from=turn.report.imported_from,
        missing=[part.value for part in raw.missing],
        request_size=raw.request_size,
        response_size=raw.response_size if has_response else None,
        request_headers=raw.request_headers,
        request_body=raw.request_body if has_request else None,
        sent_body=raw.sent_body,
        response_headers=raw.response_headers,
        response_body=raw.response_body if has_response else None,
        # The store needs reads to hold a body. These were not measured.
        reads=[] if raw.imported_from or Part.READS in raw.missing else raw.reads,
    )
