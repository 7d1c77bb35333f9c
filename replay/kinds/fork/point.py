"""A recorded turn, read for a fork: its request, its snapshot, and what came before it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from captures import jsonio
from captures.agents.base import Role
from captures.apis import api_of
from captures.apis.base import ListApi
from captures.errors import BadInput, NotFound
from captures.exchange import Exchange, header
from captures.jsonio import Json
from captures.output.text import listed, plural
from captures.reading import read_bodies, read_turn
from captures.sessions.records import Outcome, Turn
from captures.snapshots.reading import Snapshots
from captures.snapshots.records import START, Snapshot
from captures.store import Entry, Store
from captures.wire.encoding import Decoder
from captures.wire.request import Request

_HOW_TO_RECORD = "record it with `tachograph run --snapshots`"


class Answered(NamedTuple):
    """A message of the person's, and the text with which the model ended its work on it."""

    prompt: str
    answer: str


@dataclass(slots=True)
class ForkPoint:
    number: int
    api: ListApi
    # As the agent sent it, but for the model, which is the one that the backend was asked for.
    body: Json
    exchange: Exchange
    # The one that the reply names.
    served_model: str | None
    snapshot: Snapshot
    is_recorded_here: bool
    # What the same command had finished before it came to the task of this turn.
    finished: list[Answered]
    # The files that the session had written by then.
    written: set[str]


def sent_by_agent(exchange: Exchange) -> Json:
    """Raises ValueError."""
    decoded = Decoder(header(exchange.request_headers, "content-encoding")).feed(exchange.request_body)
    jsonio.check_structure(decoded)
    if not isinstance(body := jsonio.loads_exact(decoded.decode("utf-8-sig", "replace")), dict):
        raise ValueError("it is not a JSON object")
    return body


def last_prompt(request: Request) -> str:
    return next((message.text for message in reversed(request.messages) if message.role == "user"), "")


class Recording:
    """A session with snapshots. Raises BadInput for one without."""

    def __init__(self, store: Store, session: str) -> None:
        self._store, self.snapshots = store, Snapshots(store.folder, session)
        self._entries = store.raw.turn_entries(session)
        name = store.catalog.label_of(session) or session
        if not self._entries:
            raise NotFound(f"session {name} has no turn in this store; name its store with --captures")
        if not self.snapshots.log:
            if not store.raw.was_recorded_here(self._entries[0].seq):
                cause = "it was recorded elsewhere, and snapshots stay on the machine that took them"
                raise BadInput(f"session {name} has no snapshots here: {cause}; fork it there, or {_HOW_TO_RECORD}")
            raise BadInput(f"session {name} has no snapshots of its files, so it cannot be forked; {_HOW_TO_RECORD}")
        read = (read_turn(store, entry, in_brief=True) for entry in self._entries)
        turns = {number: found[0] for number, found in enumerate(read, 1) if found}
        self._turns, self.main = turns, [number for number, turn in turns.items() if turn.role is Role.MAIN]

    def number_of(self, exchange_id: str) -> int:
        for number, entry in enumerate(self._entries, 1):
            if entry.id == exchange_id:
                return number
        raise NotFound(f"the forked turn, exchange {exchange_id}, is no longer in its session")

    def point(self, number: int) -> ForkPoint:
        """Raises BadInput for a turn that cannot be forked."""
        if number > len(self._entries):
            raise NotFound(f"there is no turn {number}; the session has {plural(len(self._entries), 'turn')}")
        try:
            return self._point(number, self._entries[number - 1])
        except (ValueError, RecursionError) as error:
            raise BadInput(f"turn {number} cannot be forked: {error}") from error

    def changed_until(self, snapshot: Snapshot | None = None) -> set[str]:
        """The files that the agent had changed by that snapshot, or in all."""
        log = self.snapshots.log[: self.snapshots.log.index(snapshot) + 1 if snapshot else None]
        taken = ((a.commit, b.commit) for a, b in pairwise(one for one in log if one.commit) if b.before != START)
        pairs = [(earlier, later) for earlier, later in taken if earlier and later and earlier != later]
        return {change.path for changes in self.snapshots.changes(pairs) for change in changes}

    def _point(self, number: int, entry: Entry) -> ForkPoint:
        turn, exchange = self._turns.get(number), self._store.raw.load_what_is_left(entry.seq)
        if turn is None or not exchange.has_whole_request:
            raise ValueError("its request is damaged, or was not kept whole")
        if turn.role is not Role.MAIN:
            what = "a subagent's turn" if turn.role is Role.SUBAGENT else f"a side call ({turn.role})"
            near = [*[n for n in self.main if n < number][-1:], *[n for n in self.main if n > number][:1]]
            raise ValueError(listed([f"it is {what}; choose a main turn", listed(near, " or ")], ", such as "))
        if not isinstance(api := api_of(exchange.method, exchange.path), ListApi):
            raise ValueError(f"{api.path if api else exchange.path} takes one text, and has no history of messages")
        if field := turn.report.server_state:
            raise ValueError(
                f"by {field}, its history is on the recorded server; record the agent while it sends it all"
            )
        if not (snapshot := self.snapshots.before(entry.id)):
            raise ValueError(f"it has no snapshot; {_HOW_TO_RECORD}")
        if not snapshot.commit:
            raise ValueError(f"its snapshot failed ({snapshot.problem}); choose another turn")
        body = sent_by_agent(exchange) | ({"model": turn.model} if turn.model else {})
        if not api.read_request(body).messages:
            raise ValueError("its request has no messages")
        is_here, finished = self._store.raw.was_recorded_here(entry.seq), self._finished(number, snapshot)
        served, written = read_bodies(exchange, turn)[1].model, self.changed_until(snapshot)
        return ForkPoint(number, api, body, exchange, served, snapshot, is_here, finished, written)

    def _finished(self, number: int, snapshot: Snapshot) -> list[Answered]:
        """Without native tools, any text may be a call, which the agent would run again."""
        earlier = [one.before for one in self.snapshots.log[: self.snapshots.log.index(snapshot) + 1]]
        same_run = set(earlier[-earlier[::-1].index(START) :] if START in earlier else earlier)
        turns = [self._turns[n] for n in self.main if n <= number and self._entries[n - 1].id in same_run]
        finished, first = [], turns[0]
        for turn, following in pairwise(turns):
            if not (following.is_automatic or self._store.derived.calls_of(turn.seq)):
                (asked, _), (_, reply) = (
                    read_bodies(self._store.raw.load_what_is_left(t.seq), t) for t in (first, turn)
                )
                if not (asked and turn.has_tools and turn.outcome is Outcome.OK) or self._brings_results(following):
                    return []
                finished.append(Answered(last_prompt(asked), reply.content))
                first = following
        return finished

    def _brings_results(self, turn: Turn) -> bool:
        return any(call.position is None for call in self._store.derived.calls_shown_at(turn.seq))
