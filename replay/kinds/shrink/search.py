"""Finds a small request that still fails, when a failure comes only some of the time.

Each cut gets Wald's sequential test: is it failing at the measured rate, or at a quarter of that? A cut that passed by
luck would mislead all later ones, so each stage ends with a stricter test, and is undone as far as it has to be.
"""

import math
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from hashlib import sha256

from captures import jsonio
from captures.apis.base import Api
from captures.jsonio import Json
from replay.kinds.shrink.cuts import Stage, stages
from replay.kinds.shrink.symptom import Symptom

TRIES = 10
_DROP = 4
# In natural logarithms of the odds. A cut needs two failures more than its successes explain, and a stage four.
_TO_KEEP, _TO_TRUST, _TO_REFUSE = 1.9 * math.log(_DROP), 3.9 * math.log(_DROP), -math.log(20)
# Ten failures of ten do not show that there will never be a success.
_HIGHEST_RATE = 0.9


class _OutOfRequests(Exception):
    pass


@dataclass(slots=True)
class Candidate:
    body: Json
    failures: int = 0
    tries: int = 0
    # The last that it showed.
    symptom: Symptom | None = None
    # Its counts are of tries that had no part in choosing it.
    is_confirmed: bool = False


class Search:
    """Its fields hold the best so far at every moment, so it may be cancelled."""

    def __init__(
        self,
        api: Api,
        body: Json,
        symptom: Symptom,
        budget: int,
        send: Callable[[Json], Awaitable[list[Symptom]]],
        mask: Callable[[Json], Json] = lambda body: body,
    ) -> None:
        self._api, self._send, self._mask, self.symptom, self.budget = api, send, mask, symptom, budget
        self.on_progress: Callable[[], None] = lambda: None
        self.original = Candidate(mask(body), is_confirmed=True)
        self.sent, self.doing, self.ran_out = 0, "measuring", False
        # What the whole request gave when it did not fail in this way.
        self.instead = Counter[str]()
        self._kept = [self.original]
        self._refused: set[bytes] = set()
        self._tries = max(1, min(TRIES, budget // 4))
        # The whole request, and each that passed the stricter test.
        self._trusted = [self.original]

    @property
    def best(self) -> Candidate:
        return self._kept[-1]

    @property
    def _rate(self) -> float:
        """The first tries are few, so the later ones of requests that are known to fail are added."""
        failures, tries = sum(one.failures for one in self._trusted), sum(one.tries for one in self._trusted)
        return min(_HIGHEST_RATE, (failures + 1) / (tries + 2))

    async def run(self) -> None:
        await self._measure()
        if not self.original.failures:
            return
        try:
            while await self._round():
                pass
        except _OutOfRequests:
            self.ran_out = True
        await self._confirm()

    async def _measure(self) -> None:
        """A rare failure gets more tries, up to three times as many."""
        tries: list[list[Symptom]] = []
        most = min(3 * self._tries, self.budget)
        while len(tries) < self._tries or (self.original.failures < 3 and len(tries) < most):
            tries.append(seen := await self._ask(self.original.body))
            if not self._count(self.original, seen):
                self.instead[jsonio.shorten(seen[0].describe(), 160) if seen else "no fault"] += 1
            if len(tries) >= self._tries and not self.original.failures and (loose := self.symptom.loosened(tries)):
                self.symptom, self.original.tries = loose, 0
                for earlier in tries:
                    self._count(self.original, earlier)

    async def _round(self) -> bool:
        """Whether to go again: a later cut may have freed an earlier part."""
        start = self.best
        for stage in stages(self._api, lambda: self.best.body):
            self.doing, trusted = f"cutting {stage.name}", len(self._kept)
            await self._bisect(stage)
            if not await self._verify(trusted):
                return True
        return self.best is not start

    async def _bisect(self, stage: Stage) -> None:
        """Tries all the parts, and then the halves of whatever had to stay. The large cuts come first."""
        cut: set[int] = set()
        waiting = deque([range(stage.size)] if stage.size else [])
        while waiting:
            part = waiting.popleft()
            body = stage.without(cut.union(part))
            if body is not None and await self._try_cut(body):
                cut.update(part)
            elif len(part) > 1:
                waiting += (part[: len(part) // 2], part[len(part) // 2 :])

    async def _try_cut(self, body: Json) -> bool:
        # What is left after a cut may look like a credential, and only what may be published is worth a request.
        candidate = Candidate(self._mask(body))
        if candidate.body == self.best.body:
            return True
        if _digest(candidate) in self._refused or not await self._test(candidate, _TO_KEEP):
            return False
        self._kept.append(candidate)
        return True

    async def _verify(self, trusted: int) -> bool:
        """Undoes cuts until one passes the stricter test. False if it had to."""
        chosen = self.best
        while len(self._kept) > trusted and not await self._test(self.best, _TO_TRUST):
            self._kept.pop()
        if len(self._kept) > trusted:
            self._trusted.append(self.best)
        return self.best is chosen

    async def _test(self, candidate: Candidate, enough: float) -> bool:
        odds, on_success = 0.0, math.log((1 - self._rate) / (1 - self._rate / _DROP))
        while _TO_REFUSE < odds < enough:
            if self.sent >= self.budget - self._tries:
                raise _OutOfRequests
            odds += math.log(_DROP) if self._count(candidate, await self._ask(candidate.body)) else on_success
        if odds < enough:
            self._refused.add(_digest(candidate))
        return odds >= enough

    async def _confirm(self) -> None:
        """Counts on fresh tries. If none fails, the request before it is taken, and counted while requests are left."""
        self.doing = "confirming"
        while not self.best.is_confirmed and self.sent < self.budget:
            fresh = Candidate(self.best.body, is_confirmed=True)
            for _ in range(min(self._tries, self.budget - self.sent)):
                self._count(fresh, await self._ask(fresh.body))
            self._kept[-1:] = [fresh] if fresh.failures else []

    async def _ask(self, body: Json) -> list[Symptom]:
        self.sent += 1
        self.on_progress()
        return await self._send(body)

    def _count(self, candidate: Candidate, seen: list[Symptom]) -> bool:
        found = self.symptom.among(seen)
        candidate.tries, candidate.failures = candidate.tries + 1, candidate.failures + bool(found)
        candidate.symptom = found or candidate.symptom
        return bool(found)


def _digest(candidate: Candidate) -> bytes:
    return sha256(jsonio.dumps(candidate.body)).digest()
