"""Which server answered a stored turn, and what its lookups said. It needs the store alone."""

from collections import defaultdict
from functools import cached_property
from itertools import compress
from math import inf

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
# An agent's lookups come before its first turn, or soon after. Those just before a turn may tell of a restart.
_OPENING = 64
_MOST = 1000

# With a bare parameter after LIKE, SQLite would compile the query again each time.
_WANTED = "e.api IS NULL AND e.path LIKE :path || '' AND e.started_at <= :until"
_SOME = "SELECT seq, api, path, started_at FROM exchanges WHERE session = :session"
_OWN = f"""
SELECT seq FROM ({_SOME} ORDER BY steady_at LIMIT :most) AS e WHERE {_WANTED}
UNION ALL
SELECT seq FROM ({_SOME} AND steady_at <= :until ORDER BY steady_at DESC LIMIT :most) AS e WHERE {_WANTED}
"""
_ALL_OWN = "SELECT seq FROM exchanges WHERE session = :session AND api IS NULL ORDER BY steady_at DESC LIMIT :most"
# Those of an agent that gave no session id.
_START = "(SELECT started_at FROM sessions WHERE id = :session)"
_LOOSE = f"""
SELECT e.seq FROM exchanges e WHERE e.session IS NULL AND e.steady_at BETWEEN {_START} - 600 AND {_START} + 60
    AND {_WANTED}
ORDER BY e.steady_at DESC LIMIT :most
"""
# A run asks each backend what it is in a session apart.
_OF_RUN = f"""
SELECT e.seq FROM sessions setup, exchanges e
WHERE setup.run = :run AND setup.id LIKE :setup || '' AND e.session = setup.id AND {_WANTED}
ORDER BY e.steady_at DESC LIMIT :most
"""
_WHERE_TO_LOOK = """
SELECT run, EXISTS (SELECT 1 FROM exchanges WHERE session = ?1 AND api IS NULL),
    EXISTS (SELECT 1 FROM exchanges WHERE session IS NULL AND api IS NULL)
FROM sessions WHERE id = ?1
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


class TurnServer:
    """What answered one turn, at a cost that does not grow with the session."""

    def __init__(self, store: Store, turn: Turn, exchange: Exchange) -> None:
        self._store, self._turn, self._exchange = store, turn, exchange

    @cached_property
    def server(self) -> Server:
        if (server := Evidence([Observation.of_turn(self._exchange)]).server) is not UNKNOWN:
            return server
        evidence = self._evidence("%")
        return evidence.server if evidence else UNKNOWN

    @property
    def denies_tools(self) -> bool:
        evidence = self._evidence("%/props%")
        return evidence is not None and evidence.about(self._turn.model).supports_tools is False

    def _evidence(self, path: str) -> Evidence | None:
        """From the lookups whose path is like that, if there are any."""
        exchange = self._exchange
        until = exchange.last_seen_at + _LATER_S
        lookups = _lookups(self._store, self._turn.session, _OWN, _OPENING, path, until)
        said = [Observation.of_lookup(one) for one in lookups if one.backend == exchange.backend]
        return Evidence([*said, Observation.of_turn(exchange)]) if said else None


def _lookups(store: Store, session: str, own: str, most: int, path: str = "%", until: float = inf) -> list[Exchange]:
    """Oldest first. A damaged part reads as empty, and so shows nothing."""
    run, has_own, has_loose = store.db.one(_WHERE_TO_LOOK, (session,)) or (None, True, False)
    if not (queries := list(compress((own, _LOOSE, _OF_RUN), (has_own, has_loose, run)))):
        return []
    values = {"session": session, "run": run, "most": most, "setup": f"%.{SETUP}%", "path": path, "until": until}
    seqs = dict.fromkeys(seq for query in queries for seq in sorted(store.db.column(query, values)))
    return sorted((store.raw.read(seq)[0] for seq in seqs), key=lambda exchange: exchange.order)
