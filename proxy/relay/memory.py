"""Bounds the memory that large requests hold together, by making them take turns."""

import asyncio
from collections import deque

# A request of up to this size takes no share, so an ordinary turn never waits behind large ones.
FREE_BYTES = 1 << 20


class MemoryBudget:
    """A request takes all that it may need at once, so none holds a part while it waits for the rest."""

    def __init__(self, limit: int) -> None:
        self._left = limit
        self._waiting: deque[tuple[int, asyncio.Event]] = deque()

    def take_if_free(self, size: int) -> bool:
        if self._waiting or size > self._left:
            return False
        self._left -= size
        return True

    async def take(self, size: int) -> None:
        """Waits behind those that came earlier. `size` must be within the limit."""
        if self.take_if_free(size):
            return
        granted = asyncio.Event()
        self._waiting.append((size, granted))
        try:
            await granted.wait()
        except asyncio.CancelledError:
            if not granted.is_set():
                self._waiting.remove((size, granted))
            self.give_back(size if granted.is_set() else 0)
            raise

    def give_back(self, size: int) -> None:
        self._left += size
        while self._waiting and self._waiting[0][0] <= self._left:
            wanted, granted = self._waiting.popleft()
            self._left -= wanted
            granted.set()
