"""The processes that draw the monitor's pages. There is one until a page would have to wait for another."""

import asyncio
from contextlib import suppress

from captures.store.location import Location
from proxy.workers.process import Child

_TIMEOUT_S = 60
_MOST_IN_A_GROUP, _MOST_SUBJECTS = 3, 1000
# A page waits this long for the process that remembers its session, and then takes another.
_QUEUE_S = 0.3
# These read a whole session or run, and have processes of their own.
_SLOW_ROUTES = ("causes", "report", "run", "search", "stats")

# A route with its query, and the status, content type and body of its page.
Question = tuple[str, dict[str, str]]
Answer = tuple[int, str, bytes]
_Subject = tuple[str, str]


class _Drawer:
    def __init__(self, captures: Location) -> None:
        self._captures, self._turn = captures, asyncio.Lock()
        self._child: Child[Question, Answer] | None = None
        # Of the questions that it has been given and has not answered.
        self.subjects: list[_Subject] = []
        self.is_free = asyncio.Event()
        self.is_free.set()

    def take(self, subject: _Subject, question: Question) -> asyncio.Task[Answer]:
        self.subjects.append(subject)
        self.is_free.clear()
        return asyncio.create_task(self._answer(subject, question))

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.end()

    async def _answer(self, subject: _Subject, question: Question) -> Answer:
        try:
            async with self._turn:
                return await self._ask(question)
        finally:
            self.subjects.remove(subject)
            if not self.subjects:
                self.is_free.set()

    async def _ask(self, question: Question) -> Answer:
        # The process may have ended for want of visitors.
        for _ in range(2):
            with suppress(OSError):
                self._child = self._child or await Child.start("tachograph.monitor", self._captures)
                self._child.send([question])
                if answers := await asyncio.wait_for(self._child.receive(), _TIMEOUT_S):
                    return answers[0]
            await self.close()
        return 503, "text/plain", b"The monitor's process does not answer."


class Drawers:
    def __init__(self, captures: Location) -> None:
        self._quick, self._slow = ([_Drawer(captures) for _ in range(_MOST_IN_A_GROUP)] for _ in range(2))
        self._last_used: dict[_Subject, _Drawer] = {}

    async def ask(self, route: str, query: dict[str, str]) -> Answer:
        group = self._slow if route in _SLOW_ROUTES else self._quick
        subject = ("session" if route == "turn" else route, query.get("id", ""))
        drawer = self._last_used.get(subject, group[0])
        # Another process would only start the same work again.
        if set(drawer.subjects) - {subject}:
            try:
                await asyncio.wait_for(drawer.is_free.wait(), _QUEUE_S)
            except TimeoutError:
                drawer = min(group, key=lambda other: len(set(other.subjects) - {subject}))
        if len(self._last_used) > _MOST_SUBJECTS:
            self._last_used.clear()
        self._last_used[subject] = drawer
        # A visitor who leaves must not leave half an answer in the socket.
        return await asyncio.shield(drawer.take(subject, (route, query)))

    async def close(self) -> None:
        for drawer in (*self._quick, *self._slow):
            await drawer.close()
