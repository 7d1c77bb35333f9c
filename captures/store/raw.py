"""Exchanges as they went over the wire."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from operator import attrgetter
from typing import NamedTuple, TypeVar

from captures import jsonio
from captures.apis import api_of
from captures.errors import NotFound, StoreDamaged
from captures.exchange import Ending, Exchange, Part, Piece, Stop
from captures.store.bodies import QUICK_LEVEL, Bodies
from captures.store.database import Database, Loss, Row, insert_into
from captures.store.packed import pack, pack_details, pack_reads, unpack, unpack_details, unpack_reads

Value = TypeVar("Value")

_COLUMNS = ("id", "started_at", "method", "path", "backend", "status")
_STORED_APART = (*_COLUMNS, "steady_at", "ending", "request_body", "sent_body", "response_body", "reads")
_NOT_STORED = ("joins", "known_reset")
_ZERO_BY_DEFAULT = {field.name for field in fields(Exchange) if field.default == 0}
_DETAILS = [field.name for field in fields(Exchange) if field.name not in (*_STORED_APART, *_NOT_STORED)]
_details_of = attrgetter(*_DETAILS)
# Starts the id of what marks the place of a lost exchange.
LOST_PREFIX = "lost-"
_ENDINGS = {ending.value: ending for ending in Ending}
_BODY_COLUMNS = {Part.REQUEST: "request", Part.SENT: "sent", Part.RESPONSE: "response"}
_PAGE = 200
# A session's first request is stored whole, and is worth more effort.
_LEVEL, _FIRST_LEVEL, _FIRST_BYTES = 3, 8, 256 << 10


class Entry(NamedTuple):
    seq: int
    id: str
    session: str | None
    ending: str | None
    writer: str | None
    api: str | None

    @property
    def is_lost(self) -> bool:
        return self.api is None and self.id.startswith(LOST_PREFIX)


_ENTRY = f"SELECT {', '.join(Entry._fields)} FROM exchanges"
_ADD = """
INSERT INTO exchanges (
    id, session, started_at, method, path, backend, api, details, request, sent, machine, steady_at,
    writer, status, ending, response, reads
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
_FINISH = """
UPDATE exchanges SET writer = NULL, status = ?, ending = ?, response = ?, reads = ?, details = ?, backend = ?
WHERE seq = ?
"""
_LOOKUPS = """
SELECT e.seq FROM exchanges e, sessions s
WHERE s.id = :session AND NOT s.is_named AND e.session IS NULL AND e.ending IS NOT NULL
    AND e.started_at BETWEEN s.started_at - 600 AND s.last_at + 60
    AND e.backend IN (SELECT backend FROM exchanges WHERE session = :session)
ORDER BY e.started_at
"""


class Raw:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.bodies = Bodies(db)

    def find(self, exchange_id: str) -> Entry | None:
        row = self._db.one(f"{_ENTRY} WHERE id = ?", (exchange_id,))
        return Entry(*row) if row else None

    def entry(self, seq: int) -> Entry:
        if row := self._db.one(f"{_ENTRY} WHERE seq = ?", (seq,)):
            return Entry(*row)
        raise NotFound("the exchange was removed while it was being read")

    def order_of(self, seq: int) -> float:
        """Where an exchange stands in the order of all. 0 for one that has been removed."""
        return self._db.value("SELECT steady_at FROM exchanges WHERE seq = ?", (seq,)) or 0

    def machine_of(self, seq: int) -> str:
        return self._db.value("SELECT machine FROM exchanges WHERE seq = ?", (seq,)) or ""

    def was_recorded_here(self, seq: int) -> bool:
        """Whether a proxy of this machine stored it. A bundle can claim any machine's name, so that is not enough."""
        exchange = self.load_what_is_left(seq, request=False, response=False)
        is_foreign = exchange.is_foreign or exchange.imported_from or Part.DETAILS in exchange.missing
        return not is_foreign and self.machine_of(seq) == self._db.machine

    def limits_of(self, seq: int) -> jsonio.Json:
        """The session limits that were in force for an exchange, read without the rest of it."""
        packed = self._db.value("SELECT details FROM exchanges WHERE seq = ?", (seq,))
        try:
            details = jsonio.loads(unpack_details(packed, ""))
        except (StoreDamaged, ValueError):
            return self.load_what_is_left(seq, request=False, response=False).limits
        return jsonio.as_dict(details.get("limits"))

    def turn_entries(self, session: str) -> list[Entry]:
        """Its exchanges but for the lookups, oldest first."""
        return [entry for entry in self.entries(session) if entry.api]

    def numbers_by_seq(self, session: str) -> dict[int, int]:
        """The one numbering of a session's turns: from 1, in the order of their requests, side calls included."""
        query = "SELECT seq FROM exchanges WHERE session = ? AND api IS NOT NULL ORDER BY steady_at, seq"
        return {seq: number for number, seq in enumerate(self._db.column(query, (session,)), 1)}

    def turn_numbers(self, session: str) -> dict[Entry, int]:
        with self._db.reading():
            numbers = self.numbers_by_seq(session)
            return {entry: numbers[entry.seq] for entry in self.turn_entries(session)}

    def has_later_turn(self, session: str, steady_at: float) -> bool:
        query = "SELECT 1 FROM exchanges WHERE session = ? AND steady_at > ? AND api IS NOT NULL LIMIT 1"
        return bool(self._db.value(query, (session, steady_at)))

    def loose_lookups(self, session: str) -> list[int]:
        """An agent with no session id queries its backend before its first turn, so its lookups are found by time."""
        return self._db.column(_LOOKUPS, {"session": session})

    def unfinished(self) -> list[Entry]:
        return sorted(Entry(*row) for row in self._db.all(f"{_ENTRY} WHERE ending IS NULL"))

    def entries(self, session: str | None = None) -> Iterator[Entry]:
        """Oldest first, a page at a time: a long export must not hold up the writer's checkpoints."""
        where = "session = :session AND" if session is not None else ""
        after = {"session": session, "at": float("-inf"), "seq": 0}
        while rows := self._db.all(
            f"SELECT {', '.join(Entry._fields)}, steady_at FROM exchanges"
            f" WHERE {where} (steady_at, seq) > (:at, :seq) ORDER BY steady_at, seq LIMIT {_PAGE}",
            after,
        ):
            after |= {"at": rows[-1]["steady_at"], "seq": rows[-1]["seq"]}
            yield from (Entry(*tuple(row)[:-1]) for row in rows)

    def begin(self, exchange: Exchange, session: str | None, writer: str | None, like: int | None) -> int:
        """Stores the request, and the reply if it has ended.

        `like` is the exchange whose request it most resembles, or else the latest does.
        """
        api = api_of(exchange.method, exchange.path)
        which = "session = ? AND api IS NOT NULL ORDER BY steady_at DESC LIMIT 1" if like is None else "seq = ?"
        earlier = self._db.value(f"SELECT request FROM exchanges WHERE {which}", (like or session,)) if api else None
        level = _FIRST_LEVEL if earlier is None and len(exchange.request_body) < _FIRST_BYTES else _LEVEL
        request = self.bodies.put(exchange.request_body, earlier, keep=bool(api), level=level)
        sent = self.bodies.put(exchange.sent_body, request)
        head = (exchange.id, session, exchange.started_at, exchange.method, exchange.path, exchange.backend)
        own = (api and api.name, _details(exchange), request, sent, self._db.machine, exchange.order)
        end = (None, *self._end_of(exchange)) if exchange.ending else (writer, None, None, None, None)
        return self._db.insert(_ADD, (*head, *own, *end), "seq")

    def move_to_end(self, seq: int) -> int:
        """Gives an exchange a new number, after every other. Its old one is never used again."""
        row = dict(self._db.all("SELECT * FROM exchanges WHERE seq = ?", (seq,))[0])
        self._db.run("DELETE FROM exchanges WHERE seq = ?", (row.pop("seq"),))
        moved = self._db.insert(insert_into("exchanges", row), row, "seq")
        self._db.run("UPDATE pieces SET exchange = ? WHERE exchange = ?", (moved, seq))
        return moved

    def add_piece(self, piece: Piece) -> None:
        """Keeps part of a reply, unless its exchange has ended or is not stored."""
        in_flight = "FROM exchanges WHERE id = ? AND ending IS NULL"
        if piece.head and (seq := self._db.value(f"SELECT seq {in_flight}", (piece.exchange_id,))):
            head = (piece.head.status, _details(piece.head), seq)
            self._db.run("UPDATE exchanges SET status = ?, details = ? WHERE seq = ?", head)
            # After a restart of the recorder, the reply comes again from its start.
            self._db.run("DELETE FROM pieces WHERE exchange = ?", (seq,))
        if piece.reads:
            row = (piece.first_read, pack(piece.data), pack_reads(piece.reads), piece.exchange_id)
            self._db.run(f"INSERT INTO pieces SELECT seq, ?, ?, ? {in_flight} ON CONFLICT DO NOTHING", row)

    def finish(self, seq: int, exchange: Exchange) -> None:
        """Stores the reply and the ending."""
        self._db.run("DELETE FROM pieces WHERE exchange = ?", (seq,))
        self._db.run("DELETE FROM bodies WHERE id = (SELECT response FROM exchanges WHERE seq = ?)", (seq,))
        self._db.run(_FINISH, (*self._end_of(exchange), _details(exchange), exchange.backend, seq))

    def _end_of(self, exchange: Exchange) -> tuple[int | None, Ending | None, int | None, bytes]:
        # Events repeat all but their text, so neither more effort nor an earlier reply gains much.
        response = self.bodies.put(exchange.response_body, level=QUICK_LEVEL)
        return exchange.status, exchange.ending, response, pack_reads(exchange.reads)

    def load(self, seq: int, *, request: bool = True, response: bool = True) -> Exchange:
        """Returns an exchange. Raises StoreDamaged unless every part that is asked for reads back."""
        exchange, failures = self.read(seq, request=request, response=response)
        if failures:
            raise next(iter(failures.values()))
        return exchange

    def load_what_is_left(self, seq: int, *, request: bool = True, response: bool = True) -> Exchange:
        """Returns an exchange. A damaged part is named in its `missing`, and noted among the database's losses."""
        exchange, failures = self.read(seq, request=request, response=response)
        for part, error in failures.items():
            self._db.note(loss_of(self.entry(seq), part, error))
        return exchange

    def read(
        self, seq: int, *, request: bool = True, response: bool = True, trust_cache: bool = True
    ) -> tuple[Exchange, dict[Part, StoreDamaged]]:
        """What reads back, and why each other part does not."""
        failures: dict[Part, StoreDamaged] = {}

        def part(name: Part, read: Callable[[], Value], instead: Value) -> Value:
            try:
                return read()
            except StoreDamaged as error:
                failures[name] = error
                return instead

        def body(name: Part) -> bytes:
            return part(name, lambda: self.bodies.get(row[_BODY_COLUMNS[name]], trust_cache=trust_cache), b"")

        with self._db.reading():
            if not (rows := self._db.all("SELECT * FROM exchanges WHERE seq = ?", (seq,))):
                raise NotFound("the exchange was removed while it was being read")
            row = rows[0]
            exchange = part(Part.DETAILS, lambda: _exchange(row), None) or _from_columns(row)
            if request:
                exchange.request_body = body(Part.REQUEST)
                exchange.sent_body = body(Part.SENT) or None
            if response and row["ending"]:
                exchange.response_body = body(Part.RESPONSE)
                size = None if Part.RESPONSE in failures else len(exchange.response_body)
                exchange.reads = part(Part.READS, lambda: _reads(row["reads"], size), [])
            elif response:
                pieces = part(Part.RESPONSE, lambda: self._pieces(seq), None)
                exchange.response_body, exchange.reads = pieces or (b"", [])
        if failures:
            _mark(exchange, list(failures))
        return exchange, failures

    def request_is_within(self, seq: int, later: int) -> bool:
        """Whether the client's later request is seen to have taken nothing out of this one."""
        try:
            old, new = (self._db.value("SELECT request FROM exchanges WHERE seq = ?", (one,)) for one in (seq, later))
            return bool(old and new) and self.bodies.only_adds(old, new)
        except StoreDamaged:
            return False

    def drop_damaged_parts(self, seq: int, left: Exchange) -> None:
        """Stores what `read` left of an exchange, and deletes the bodies that are damaged."""
        lost = [column for part, column in _BODY_COLUMNS.items() if part in left.missing]
        for column in lost:
            self._db.delete("bodies", f"id = (SELECT {column} FROM exchanges WHERE seq = ?)", (seq,))
        cleared = "".join(f", {column} = NULL" for column in lost)
        reads = pack_reads(left.reads) if left.ending else None
        update = f"UPDATE exchanges SET details = ?, reads = ?, ending = ?{cleared} WHERE seq = ?"
        self._db.run(update, (_details(left), reads, left.ending, seq))
        if left.ending or Part.RESPONSE in left.missing:
            self._db.delete("pieces", "exchange = ?", (seq,))

    def mark_lost(self, seq: int, lost_id: str, session: str | None, steady_at: float) -> None:
        """Keeps the place of an exchange whose row is gone. Its own id stays free, for a bundle that still has it."""
        details, machine = _details(Exchange("", "", "", missing=[Part.EXCHANGE])), self._db.machine
        self._db.run(
            "INSERT INTO exchanges (seq, id, session, started_at, steady_at, method, path, backend, ending, details,"
            " reads, machine) VALUES (?1, ?2, ?3, ?4, ?4, '', '', '', ?5, ?6, ?7, ?8) ON CONFLICT DO NOTHING",
            (seq, LOST_PREFIX + lost_id, session, steady_at, Ending.NOT_RECORDED, details, pack_reads([]), machine),
        )

    def _pieces(self, seq: int) -> tuple[bytes, list[tuple[int, int]]]:
        pieces = self._db.all("SELECT data, reads FROM pieces WHERE exchange = ? ORDER BY first_read", (seq,))
        body = b"".join(unpack(piece["data"], "the pieces of a reply") for piece in pieces)
        reads = [read for piece in pieces for read in unpack_reads(piece["reads"])]
        if len(body) != (reads[-1][0] if reads else 0):
            raise StoreDamaged("some pieces of a reply are missing")
        return body, reads


def _details(exchange: Exchange) -> bytes:
    pairs = zip(_DETAILS, _details_of(exchange), strict=True)
    kept = {name: value for name, value in pairs if value or (type(value) is int and name not in _ZERO_BY_DEFAULT)}
    if exchange.stop:
        kept["stop"] = [exchange.stop.code, exchange.stop.reason]
    return pack_details(jsonio.dumps(kept))


def loss_of(entry: Entry, part: Part, error: StoreDamaged) -> Loss:
    return Loss(f"exchange {entry.id} has lost its {part.replace('_', ' ')}: {error.cause}", entry.session)


def _reads(packed: bytes, body_size: int | None) -> list[tuple[int, int]]:
    reads = unpack_reads(packed)
    if body_size not in (None, reads[-1][0] if reads else 0):
        raise StoreDamaged("they do not add up to its body")
    return reads


def _mark(exchange: Exchange, parts: list[Part]) -> None:
    """Leaves it fit to be analysed again, without passing for whole."""
    exchange.missing = [part for part in Part if part in parts or part in exchange.missing]
    if Part.RESPONSE in parts:
        exchange.response_size = exchange.response_size or (exchange.reads[-1][0] if exchange.reads else 0)
        exchange.reads = []
    elif Part.READS in parts:
        exchange.reads = [(len(exchange.response_body), exchange.duration_ns or 0)] if exchange.response_body else []
        exchange.suspect.append("the times of its reads were lost to damage")


def _from_columns(row: Row) -> Exchange:
    ending = row["ending"] and _ENDINGS.get(row["ending"], Ending.INTERRUPTED)
    steady_at = None if row["steady_at"] == row["started_at"] else row["steady_at"]
    return Exchange(**{name: row[name] for name in _COLUMNS}, steady_at=steady_at, ending=ending)


def _exchange(row: Row) -> Exchange:
    try:
        details = jsonio.loads(unpack_details(row["details"], row["id"]))
        for name in ("request_headers", "response_headers"):
            details[name] = [(key, value) for key, value in details.get(name, [])]
        details["stop"] = Stop(*details["stop"]) if "stop" in details else None
        details["missing"] = list(map(Part, details.get("missing", ())))
        return replace(_from_columns(row), **details, ending=Ending(row["ending"]) if row["ending"] else None)
    except (TypeError, ValueError) as error:
        raise StoreDamaged(f"the details of exchange {row['id']} are damaged") from error
