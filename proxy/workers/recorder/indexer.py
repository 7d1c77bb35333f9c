"""Keeps the search index up while the recorder has nothing else to do, in steps that a verdict hardly waits for."""

import time
from collections.abc import Iterator

from captures.search.indexing import BATCH, index_steps
from captures.store import Store

# A batch costs far less than its turns one by one, so it waits for a pause, or until it is full.
QUIET_S = 0.7
# A turn with more new text would take too long. `search` indexes it.
_MOST_CHARS = 1 << 20
# How often it looks for turns that another process stored.
_LOOK_S = 60


class Indexer:
    def __init__(self) -> None:
        self._steps: Iterator[int] | None = None
        self._store: Store | None = None
        self._stored, self._stored_at = 0, time.monotonic()
        self._look_at = 0.0
        self._left_out: set[int] = set()

    @property
    def has_work(self) -> bool:
        return bool(self._steps or self._stored)

    def note_stored(self, turns: int) -> None:
        if turns:
            self._stored, self._stored_at = self._stored + turns, time.monotonic()

    def step(self, store: Store, *, at_once: bool = False) -> bool:
        """False if there was none to take."""
        now = time.monotonic()
        if store is not self._store:
            self._store, self._steps = store, None
        if self._steps is None:
            is_time = at_once or now - self._stored_at > QUIET_S or self._stored >= BATCH
            if not (is_time and (self._stored or now > self._look_at)):
                return False
            self._stored, self._look_at = 0, now + _LOOK_S
            self._steps = index_steps(store, _MOST_CHARS, self._left_out)
        try:
            if next(self._steps, None) is not None:
                return True
        except Exception:
            # Recording goes on whatever is wrong with the index. A search reads what is missing from it.
            pass
        self._steps = None
        return False
