"""A cache of what conversations last sent, which has room for a few of them however large they are."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

# A fixed budget alone would drop every value past some size, and each turn would then pay for its whole history.
ROOM_FOR_LARGEST = 3


class Recent(Generic[Key, Value]):
    """Holds `budget` bytes plus three times its largest value. The least recently used goes first."""

    def __init__(self, budget: int, most: int) -> None:
        self._budget, self._most = budget, most
        self._values: OrderedDict[Key, Value] = OrderedDict()
        self._sizes: dict[Key, int] = {}
        self._bytes = 0

    def get(self, key: Key) -> Value | None:
        if key in self._values:
            self._values.move_to_end(key)
        return self._values.get(key)

    def newest_first(self) -> list[Value]:
        return list(reversed(self._values.values()))

    def put(self, key: Key, value: Value, size: int) -> None:
        self.drop(key)
        self._values[key], self._sizes[key] = value, size
        self._bytes += size
        while len(self._values) > self._most or self._is_over_budget():
            self.drop(next(iter(self._values)))

    def drop(self, key: Key) -> None:
        if key in self._sizes:
            del self._values[key]
            self._bytes -= self._sizes.pop(key)

    def _is_over_budget(self) -> bool:
        excess = self._bytes - self._budget
        return excess > 0 and excess > ROOM_FOR_LARGEST * max(self._sizes.values())
