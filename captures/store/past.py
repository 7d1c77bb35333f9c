"""Answers from a store what judging a turn's cache asks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from captures.address import is_loopback
from captures.apis.reader import read_request
from captures.exchange import Exchange
from captures.recent import Recent
from captures.servers.base import Server
from captures.sessions.cache.past import Neighbour
from captures.sessions.records import Turn
from captures.store import Store
from captures.store.servers import TurnServer
from captures.wire.request import Request

_NEIGHBOURS = """
SELECT e.id, e.seq, t.session, t.role, t.started_at, t.ended_at, t.prompt_tokens
FROM exchanges e JOIN turns t USING (seq)
WHERE e.started_at BETWEEN :since AND :until AND e.seq != :seq AND e.backend = :backend AND t.reached_backend
    AND coalesce(e.status, 200) < 300 {}
ORDER BY e.started_at DESC LIMIT 32
"""
_COMPRESSION = "SELECT 1 FROM turns WHERE session = ? AND seq > ? AND seq < ? AND role = 'compression' LIMIT 1"
# The last request of each conversation, so that an agent which loses its cache at every turn is not read twice.
_latest: Recent[tuple[str, int, float], Request] = Recent(8 << 20, 24)


class StoredPast:
    def __init__(self, store: Store, turn: Callable[[int], Turn | None]) -> None:
        """`turn` gives the turns of the conversation, which may be derived apart from `store`."""
        self._store, self._turn = store, turn
        self._turns: dict[int, Turn | None] = {}
        self._in_hand: dict[int, tuple[Exchange, Request]] = {}

    @contextmanager
    def holding(self, turn: Turn, exchange: Exchange, request: Request) -> Iterator[None]:
        """For the turn that is being recorded. Its request is then kept in place of the one before."""
        self._in_hand[turn.seq] = exchange, request
        yield
        if earlier := self._turns.get(turn.previous or 0):
            _latest.drop(_key(earlier))
        _latest.put(_key(turn), request, len(exchange.request_body))

    def know(self, turn: Turn) -> None:
        """Saves reading it again."""
        self._turns[turn.seq] = turn

    def turn(self, seq: int) -> Turn | None:
        if seq not in self._turns:
            self._turns[seq] = self._turn(seq)
        return self._turns[seq]

    def request(self, turn: Turn) -> Request | None:
        if turn.seq in self._in_hand:
            return self._in_hand[turn.seq][1]
        return _latest.get(_key(turn)) or _read_again(self._store, turn)

    def server(self, turn: Turn) -> Server:
        return TurnServer(self._store, turn, self._exchange(turn, response=True)).server

    def backend(self, turn: Turn) -> str:
        return self._store.db.value("SELECT backend FROM exchanges WHERE seq = ?", (turn.seq,)) or ""

    def neighbours(self, turn: Turn, since: float, until: float) -> list[Neighbour]:
        backend, machine = self.backend(turn), self._store.raw.machine_of(turn.seq)
        values = {"seq": turn.seq, "since": since, "until": until, "backend": backend, "machine": machine}
        # On another machine, the same local address is another backend.
        query = _NEIGHBOURS.format("AND e.machine = :machine" if is_loopback(urlsplit(backend).hostname or "") else "")
        return [Neighbour(*row) for row in self._store.db.all(query, values)]

    def was_compressed(self, earlier: Turn, later: Turn) -> bool:
        return bool(self._store.db.value(_COMPRESSION, (later.session, earlier.seq, later.seq)))

    def loss_is_meant(self, turn: Turn) -> bool:
        run = self._exchange(turn, response=False).run
        return run is not None and self._store.runs.defeats_cache(run, turn.session)

    def _exchange(self, turn: Turn, *, response: bool) -> Exchange:
        if turn.seq in self._in_hand:
            return self._in_hand[turn.seq][0]
        return self._store.raw.read(turn.seq, request=False, response=response)[0]


def _read_again(store: Store, turn: Turn) -> Request | None:
    """None if it is damaged, or cannot be read."""
    exchange, _ = store.raw.read(turn.seq, response=False)
    with suppress(ValueError, RecursionError):
        return read_request(exchange) if exchange.has_whole_request and not turn.report.analysis_failed else None
    return None


def _key(turn: Turn) -> tuple[str, int, float]:
    return turn.session, turn.seq, turn.started_at
