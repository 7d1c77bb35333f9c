"""One cap on the bytes of all open exchanges together."""

from proxy.refusal import Refusal


class MemoryBudget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0


class Allowance:
    """One exchange's share."""

    __slots__ = ("_budget", "_taken")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._taken = 0

    def take(self, size: int) -> None:
        budget = self._budget
        self._taken += size
        budget.used += size
        if budget.used > budget.limit:
            message = f"open requests hold more than {budget.limit >> 20} MB together; try again, or raise --max-body"
            raise Refusal(503, "overloaded", message)

    def give_back(self) -> None:
        self._budget.used -= self._taken
        self._taken = 0
