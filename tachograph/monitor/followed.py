"""What the monitor remembers of a session between two looks, so that a new turn costs only what it adds."""

import time
from contextlib import suppress
from typing import NamedTuple

from captures.apis.reader import read_reply
from captures.checks.finding import KINDS
from captures.errors import StoreDamaged
from captures.masking import Masker
from captures.reading import read_bodies
from captures.search.secrets import learn_what_was_said
from captures.session_secrets import learn_beside_messages, learn_exchange
from captures.sessions.records import Turn
from captures.store import Entry, Store, following
from captures.store.database import decoding
from captures.store.following import SessionMark
from captures.wire.reply import Reply
from captures.wire.request import Request

# A call counts by its status instead, since the agent may repair it. The others do the conversation no harm.
FAILING_KINDS = frozenset(
    name
    for name, kind in KINDS.items()
    if kind.scope != "call" and (kind.fault in ("model", "backend") or name in ("token_limit", "bad_history"))
) - {"protocol", "bad_call_id", "cache_lost"}
# A later request may withdraw a finding, or replace an ending, about this far back.
_UNSETTLED_TURNS = 50
# Changes that leave no mark, such as those of `reanalyse`, show after this long.
_REREAD_S = 60
# For what is not said, such as tools and addresses, the masker reads this many of the latest replies, and this much
# of the requests that no later one repeats.
_LEARNT_REPLIES, _LEARNT_REQUESTS, _LEARNT_BYTES = 150, 150, 16 << 20


def period() -> int:
    return int(time.time() // _REREAD_S)


class Kept(NamedTuple):
    """A part of a page as it was last drawn."""

    stamp: str
    html: str
    # When it may be drawn again.
    due: float


class Followed:
    def __init__(self, session: str) -> None:
        self.session = session
        # The turn numbered N is at N - 1. Their `ending` and `writer` are those of when they were first seen.
        self.entries: list[Entry] = []
        self.numbers: dict[int, int] = {}
        # The numbers of the turns that failed, in order.
        self.failures: list[int] = []
        self.masker = Masker()
        # By a turn's `seq`: the start of the person's words, and of the model's with each call's arguments.
        self.asked: dict[int, str] = {}
        self.said: dict[int, tuple[str, dict[int | None, str]]] = {}
        # The verdict and the totals, which take a pass over the session's rows.
        self.head = Kept("", "", 0)
        self._mark: SessionMark | None = None
        self._period = 0
        self._last_place, self._count, self._seq_sum = (float("-inf"), 0), 0, 0
        self._failing: set[int] = set()
        self._learnt_requests: set[int] = set()
        self._learnt_replies: set[int] = set()

    @property
    def mark(self) -> SessionMark:
        assert self._mark is not None
        return self._mark

    def catch_up(self, store: Store, mark: SessionMark) -> None:
        if (mark, now := period()) == (self._mark, self._period):
            return
        known = len(self.entries)
        if not self._take_entries(store, mark):
            self._last_place, self._count, self._seq_sum = (float("-inf"), 0), 0, 0
            self.entries, self.numbers, known = [], {}, 0
            self._take_entries(store, mark)
        were_open = self._mark.unfinished if self._mark else ()
        unsettled = [*were_open, *(entry.seq for entry in self.entries[max(0, known - _UNSETTLED_TURNS) :])]
        self._find_failures(store, mark, min(unsettled, default=0) if now == self._period else 0)
        self._learn(store, [*were_open, *(entry.seq for entry in self.entries[known:])])
        self.masker.learn_label(mark.label)
        self._mark, self._period = mark, now

    @property
    def label(self) -> str:
        return self.masker.text(self.mark.label or self.session)

    def request_of(self, store: Store, turn: Turn) -> Request | None:
        """Reads it, and shows it to the masker."""
        exchange = store.raw.load_what_is_left(turn.seq, response=False)
        request = read_bodies(exchange, turn)[0]
        if turn.seq not in self._learnt_requests:
            if not (request and turn.extends_parent and turn.parent in self._learnt_requests):
                learn_beside_messages(self.masker, exchange, request if turn.digests else None)
            self._learnt_requests.add(turn.seq)
        return request

    def reply_of(self, store: Store, seq: int, request: Request | None = None) -> Reply:
        """As `request_of`."""
        exchange = store.raw.load_what_is_left(seq, request=False)
        reply = read_reply(exchange, request or Request())
        # Half a credential must not be learnt, or the rest of it would show beside the mask.
        if exchange.ending and seq not in self._learnt_replies:
            learn_exchange(self.masker, exchange, reply)
            self._learnt_replies.add(seq)
        return reply

    def _take_entries(self, store: Store, mark: SessionMark) -> bool:
        """False if the session has changed other than at its end."""
        for entry, steady_at in following.entries_after(store, self.session, self._last_place):
            self._last_place = steady_at, entry.seq
            self._count, self._seq_sum = self._count + 1, self._seq_sum + entry.seq
            if entry.api:
                self.entries.append(entry)
                self.numbers[entry.seq] = len(self.entries)
        return (self._count, self._seq_sum) == (mark.exchanges, mark.seq_sum)

    def _find_failures(self, store: Store, mark: SessionMark, since: int) -> None:
        self._failing = {seq for seq in self._failing if seq < since}
        self._failing |= following.failing_turns(store, self.session, since, FAILING_KINDS)
        failed = self._failing.union(mark.abandoned, following.turns_with_failed_calls(store, self.session))
        self.failures = sorted(self.numbers[seq] for seq in failed if seq in self.numbers)

    def _learn(self, store: Store, fresh: list[int]) -> None:
        """A credential may stand bare in one turn, and be given away by another."""
        if not (fresh := sorted(self.numbers.keys() & fresh)):
            return
        learn_what_was_said(self.masker, store, self.session, fresh[-1], fresh[0])
        budget = _LEARNT_BYTES
        for seq in following.turns_not_extended(store, self.session, fresh[0])[:_LEARNT_REQUESTS]:
            if budget > 0 and seq not in self._learnt_requests:
                budget -= following.request_size(store, seq)
                with suppress(StoreDamaged), decoding("a turn"):
                    if turn := store.derived.turn(seq):
                        self.request_of(store, turn)
        for seq in fresh[-_LEARNT_REPLIES:]:
            self.reply_of(store, seq)
