"""Keeps the search index up while the recorder has nothing else to do, in steps that a verdict hardly waits for."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from captures.recent import Recent
from captures.recording import Ended
from captures.search.indexing import BATCH, NewTexts, index_steps
from captures.search.texts import TurnTexts
from captures.sessions.records import Turn
from captures.store import Store

# A batch costs far less than its turns one by one, so it waits for a pause, or until it is full.
QUIET_S = 0.7
# A turn with more new text would take too long. `search` indexes it.
_MOST_CHARS = 1 << 20
# How often it looks for turns that another process stored.
_LOOK_S = 60
# Turns that do not fit are read from the store again.
_KEPT_BYTES, _KEPT_TURNS = 1 << 20, 4 * BATCH


class Indexer:
    def __init__(self) -> None:
        self._steps: Iterator[int] | None = None
        self._store: Store | None = None
        self._stored, self._stored_at = 0, time.monotonic()
        self._look_at = 0.0
        self._left_out: set[int] = set()
        self._forget()

    @property
    def has_work(self) -> bool:
        return bool(self._steps or self._stored)

    def note_stored(self, store: Store, turns: Iterable[Turn | None], ended: Iterable[Ended]) -> None:
        """After the commit. `ended` has what the recorder read, so that no body need be read twice."""
        self._follow(store)
        read = {one.turn.seq: one for one in ended}
        for turn in turns:
            if not (turn and turn.outcome):
                continue
            self._stored, self._stored_at = self._stored + 1, time.monotonic()
            self._new.drop(turn.seq)
            # Otherwise the turn was put in order and derived again since.
            if (own := read.get(turn.seq)) and own.turn is turn:
                # If this fails, the turn is read from the store like any other.
                with suppress(Exception):
                    self._keep(store, own)

    def step(self, store: Store, *, at_once: bool = False) -> bool:
        """False if there was none to take."""
        now = time.monotonic()
        self._follow(store)
        if self._steps is None:
            is_time = at_once or now - self._stored_at > QUIET_S or self._stored >= BATCH
            if not (is_time and (self._stored or now > self._look_at)):
                return False
            self._stored, self._look_at = 0, now + _LOOK_S
            self._steps = index_steps(store, _MOST_CHARS, self._left_out, self._take)
        try:
            if next(self._steps, None) is not None:
                return True
        except Exception:
            # Recording goes on whatever is wrong with the index. A search reads what is missing from it.
            pass
        self._steps = None
        return False

    def _follow(self, store: Store) -> None:
        """A store that is opened again may be another, with the same numbers for other turns."""
        if store is not self._store:
            self._store, self._steps = store, None
            self._forget()

    def _forget(self) -> None:
        self._new: Recent[int, NewTexts] = Recent(_KEPT_BYTES, _KEPT_TURNS)
        # The latest turns of conversations, which say what is new in the next.
        self._latest: Recent[int | None, Turn] = Recent(_KEPT_BYTES // 4, BATCH)

    def _keep(self, store: Store, ended: Ended) -> None:
        turn = ended.turn
        new = NewTexts.of(TurnTexts.just_ended(store, ended, self._latest.get(turn.previous)))
        self._latest.drop(turn.previous)
        self._latest.put(turn.seq, turn, len(turn.digests))
        if (chars := new.chars) > _MOST_CHARS:
            self._left_out.add(turn.seq)
        else:
            self._new.put(turn.seq, new, chars)

    def _take(self, seq: int) -> NewTexts | None:
        new = self._new.get(seq)
        self._new.drop(seq)
        return new
