"""Which server answered a stored turn, and what its lookups said. It needs the store alone."""

from collections import defaultdict

from captures.exchange import Exchange
from captures.servers import UNKNOWN
from captures.servers.base import Server
from captures.servers.evidence import Evidence, ServerFacts
from captures.servers.observation import Observation
from captures.sessions.records import Turn
from captures.store import Store
from captures.store.runs import SETUP

# A model's size is asked for once its first turn has loaded it, which may be just after that turn.
_LATER_S = 5
# An agent's lookups come before its first turn, or soon after.
_OPENING = 64
_MOST = 1000

_OWN = """
SELECT seq FROM (SELECT seq, api FROM exchanges WHERE session = :session ORDER BY steady_at LIMIT :most) AS opening
WHERE api IS NULL
"""
_ALL_OWN = "SELECT seq FROM exchanges WHERE session = :session AND api IS NULL ORDER BY steady_at DESC LIMIT :most"
# Those of an agent that gave no session id.
_LOOSE = """
SELECT e.seq FROM sessions s, exchanges e
WHERE s.id = :session AND e.session IS NULL AND e.steady_at BETWEEN s.started_at - 600 AND s.started_at + 60
ORDER BY e.steady_at DESC LIMIT :most
"""
# A run asks each backend what it is in a session apart.
_OF_RUN = """
SELECT e.seq FROM sessions s, sessions setup, exchanges e
WHERE s.id = :session AND setup.run = s.run AND setup.id LIKE :setup AND e.session = setup.id AND e.api IS NULL
ORDER BY e.steady_at DESC LIMIT :most
"""


class SessionServers:
    """Reads a session's lookups once, for any number of its turns."""

    def __init__(self, store: Store, session: str) -> None:
        self._store = store
        self._lookups: dict[str, list[tuple[float, Observation]]] = defaultdict(list)
        for lookup in _lookups(store, session, _ALL_OWN, _MOST):
            self._lookups[lookup.backend].append((lookup.started_at, Observation.of_lookup(lookup)))

    def of_turn(self, turn: Turn) -> ServerFacts:
        """As things stood for that turn: a server that was started anew later changes nothing."""
        exchange, _ = self._store.raw.read(turn.seq, request=False)
        until = exchange.last_seen_at + _LATER_S
        answers = [answer for at, answer in self._lookups[exchange.backend] if at <= until]
        return Evidence([*answers, Observation.of_turn(exchange)]).about(turn.model)

    def was_unloaded(self, turn: Turn, backend: str, since: float) -> bool:
        """Whether the lookups between `since` and that turn's start said that its model was not loaded."""
        lookups = [(at, answer) for at, answer in self._lookups[backend] if at <= turn.started_at]
        server = Evidence(answer for _, answer in lookups).server
        said = (server.facts_in(answer, turn.model).is_loaded for at, answer in reversed(lookups) if at >= since)
        return next((is_loaded for is_loaded in said if is_loaded is not None), None) is False


def server_of(store: Store, session: str, exchange: Exchange) -> Server:
    """For a turn that is being recorded. Its cost does not grow with the session."""
    if (server := Evidence([Observation.of_turn(exchange)]).server) is not UNKNOWN:
        return server
    lookups = (one for one in _lookups(store, session, _OWN, _OPENING) if one.backend == exchange.backend)
    return Evidence(map(Observation.of_lookup, lookups)).server


def _lookups(store: Store, session: str, own: str, most: int) -> list[Exchange]:
    """Oldest first. A damaged part reads as empty, and so shows nothing."""
    values = {"session": session, "most": most, "setup": f"%.{SETUP}%"}
    seqs = [seq for query in (own, _LOOSE, _OF_RUN) for seq in store.db.column(query, values)]
    return sorted((store.raw.read(seq)[0] for seq in seqs), key=lambda exchange: exchange.order)
