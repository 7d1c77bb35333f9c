"""Bounds the memory that large requests hold together, by making them take turns."""

import asyncio
from collections import deque

# A request of up to this size takes no share, so an ordinary turn never waits behind large ones.
FREE_BYTES = 1 << 20


class MemoryBudget:
    """A request reads on only while all that it may still need is free, and keeps only what it has read.

    So one of them can always finish, and one that hangs holds no more than it has sent.
    """

    def __init__(self, limit: int) -> None:
        self._left = limit
        self._waiting: deque[tuple[int, asyncio.Event]] = deque()
        # Those that hold a part already. They wait behind no one, since the others may be waiting for that part.
        self._under_way: deque[tuple[int, asyncio.Event]] = deque()

    def take_if_free(self, size: int, *, is_under_way: bool = False) -> bool:
        if size > self._left or (not is_under_way and (self._waiting or self._under_way)):
            return False
        self._left -= size
        return True

    async def take(self, size: int, *, is_under_way: bool = False) -> None:
        """A new request waits behind those that came earlier. `size` must be within the limit."""
        if self.take_if_free(size, is_under_way=is_under_way):
            return
        granted, queue = asyncio.Event(), self._under_way if is_under_way else self._waiting
        queue.append((size, granted))
        try:
            await granted.wait()
        except asyncio.CancelledError:
            if not granted.is_set():
                queue.remove((size, granted))
            self.give_back(size if granted.is_set() else 0)
            raise

    def give_back(self, size: int) -> None:
        self._left += size
        for wanted, granted in list(self._under_way):
            if wanted <= self._left:
                self._under_way.remove((wanted, granted))
                self._left -= wanted
                granted.set()
        while not self._under_way and self._waiting and self._waiting[0][0] <= self._left:
            wanted, granted = self._waiting.popleft()
            self._left -= wanted
            granted.set()
