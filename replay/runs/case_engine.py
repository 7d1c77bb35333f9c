"""Tries each case on each backend, and keeps each result as soon as it is known."""

import asyncio
import json
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from captures.apis import CHAT
from captures.apis.reader import read_reply, read_request
from captures.exchange import Exchange, new_id
from captures.jsonio import Json
from captures.servers import UNKNOWN, server_named
from captures.servers.base import Server
from captures.servers.evidence import Evidence
from captures.servers.observation import Observation
from captures.store import Store
from captures.wire.reply import Reply
from proxy.settings import Overrides
from replay.cases.graders import GRADER_ERROR, Answer, grade
from replay.cases.model import Expect, MockTool, run_mock
from replay.runs.engine import Engine
from replay.runs.plan import Plan, Unit
from replay.runs.rows import Result, Row, load_results
from replay.runs.sender import BackendClient

# Why a case did not pass: the mode and the detail.
Fault = tuple[str, str | None]
_CAUSES: tuple[str, ...] = ("tools_ignored", "leaked_call", "context_truncated", "loop")


class BenchPlan(Plan):
    unit_name = "case"
    # Taking turns would make a server with several models load each of them again and again.
    order: Literal["alternate", "blocks"] = "blocks"


class BackendGone(Exception):
    """The case is left for a resume, and does not count against the backend."""


@dataclass(slots=True)
class TurnResult:
    exchange: Exchange
    reply: Reply
    row: Row

    @property
    def failure(self) -> Fault | None:
        """None if a whole reply came."""
        return (self.row.stop or self.row.outcome, self.row.error) if self.row.has_failed else None

    @property
    def was_cut_short(self) -> bool:
        return self.reply.finish_reason == "length" or "token_limit" in self.row.findings

    @property
    def sent_at(self) -> float:
        """The zero of its figures, on the wall clock."""
        return self.exchange.started_at + (self.exchange.held_ns + (self.exchange.connect_ns or 0)) / 1e9

    @property
    def ended_at(self) -> float:
        return self.sent_at + (self.exchange.duration_ns or 0) / 1e9


class Attempt:
    """One case on one backend, in a session of its own."""

    def __init__(self, engine: "BenchEngine", backend: str, unit: Unit, session: str) -> None:
        self._engine, self.backend, self.unit, self.session = engine, backend, unit, session
        self.client, self.model = engine.clients[backend], engine.model_of(backend)
        self.result = Result(backend=backend, source=engine.plan.source_names[unit.source], repeat=unit.repeat)
        self.turns: list[TurnResult] = []

    def body(self, messages: list[Json], **fields: Any) -> bytes:
        """Streamed unless the fields say otherwise. Those that are None are left out."""
        chosen = {"model": self.model, "messages": messages, "stream": True}
        return json.dumps({name: value for name, value in (chosen | fields).items() if value is not None}).encode()

    async def ask(self, messages: list[Json], **fields: Any) -> TurnResult:
        return await self.take(await self.client.send(self.session, self.body(messages, **fields)))

    async def converse(
        self, messages: list[Json], tools: Sequence[MockTool], steps: int, **fields: Any
    ) -> list[TurnResult]:
        """The built-in agent: answers each call from the mock tools, for at most `steps` requests. `messages` grows."""
        turns: list[TurnResult] = []
        while len(turns) < steps:
            turns.append(turn := await self.ask(messages, tools=[t.definition() for t in tools] or None, **fields))
            if turn.failure:
                break
            calls = turn.reply.calls
            for position, call in enumerate(calls):
                call.id = call.id or f"call_{len(messages)}_{position}"
            messages += CHAT.items_of(turn.reply)
            messages += [{"role": "tool", "tool_call_id": call.id, "content": run_mock(tools, call)} for call in calls]
            if not calls:
                break
        return turns

    async def ask_together(self, bodies: list[bytes]) -> list[TurnResult]:
        """No reply is read until all have ended, since reading one would make the others' timestamps late."""
        exchanges = await asyncio.gather(*(self.client.send(self.session, body) for body in bodies))
        return [await self.take(exchange) for exchange in exchanges]

    async def ask_aside(self, messages: list[Json], **fields: Any) -> TurnResult:
        """A request that prepares the case, and is no part of its figures. A server's error gets a second try."""
        for _ in range(2):
            session = f"{self._engine.session(self.backend)}.{new_id()[:4]}"
            turn = await self._read(await self.client.send(session, self.body(messages, **fields)))
            if (turn.exchange.status or 0) < 500:
                break
        return turn

    async def take(self, exchange: Exchange) -> TurnResult:
        turn = await self._read(exchange)
        self.turns.append(turn)
        self.result.requests.append(turn.row)
        self.result.started_at = min(one.exchange.started_at for one in self.turns)
        self.result.wall_s = max(one.ended_at for one in self.turns) - self.result.started_at
        return turn

    async def _read(self, exchange: Exchange) -> TurnResult:
        if await self._engine.has_gone(self.backend, exchange):
            raise BackendGone

        def read(store: Store) -> TurnResult:
            row = self._engine.row(store, exchange, self.backend, self.unit, len(self.turns) + 1)
            return TurnResult(exchange, read_reply(exchange, read_request(exchange)), row)

        return await self._engine.context.with_store(read)


class BenchEngine(Engine):
    def server_of(self, attempt: Attempt) -> Server:
        """As its lookups showed, or else as its replies do."""
        server = server_named(self.run.readiness[attempt.backend].identity.get("resembles"))
        return (
            Evidence(Observation.of_turn(turn.exchange) for turn in attempt.turns).server
            if server is UNKNOWN
            else server
        )

    @abstractmethod
    async def attempt(self, attempt: Attempt) -> None:
        """Fills in `attempt.result`."""

    def prepare(self, store: Store) -> None:
        self._done = {(r.backend, r.source, r.repeat) for r in load_results(store, self.run.id, Result)}
        # A case that was interrupted starts again, and what it had sent must not count against its limits.
        self._suffix = f".{new_id()[:4]}" if self.run.readiness else ""

    def left(self, backend: str, unit: Unit) -> int:
        return (backend, self.plan.source_names[unit.source], unit.repeat) not in self._done

    async def play(self, backend: str, unit: Unit) -> None:
        attempt = Attempt(self, backend, unit, self.session(backend, unit) + self._suffix)
        doing = f"{backend}: {attempt.result.source}"
        self.on_progress(doing, 0)
        await self.pause_if_hot()
        with suppress(BackendGone):
            await self.attempt(attempt)
            await self.keep(attempt.result.to_row())
        self.on_progress(doing, 1)

    def client_with(self, backend: str, total_timeout: float | None = None, **overrides: Any) -> BackendClient:
        """Returns a client for the backend, with other overrides or a nearer deadline."""
        nearest = min(filter(None, (total_timeout, self.plan.cuts.total_timeout)), default=None)
        chosen, cuts = self.overrides_of(backend, **overrides), replace(self.plan.cuts, total_timeout=nearest)
        return self.context.client_for(self.inputs.backends[backend], chosen, cuts)

    def overrides_of(self, backend: str, **changes: Any) -> Overrides:
        own = next(target.overrides for target in self.plan.backends if target.name == backend)
        chosen = replace(own, model=self.model_of(backend), **changes)
        if chosen.model is None:
            # An agent has to name a model, and the backend does not know the one that it was given.
            chosen = replace(chosen, extra_body={"model": None} | (chosen.extra_body or {}))
        return chosen


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def fault_of(expect: Expect, turns: list[TurnResult], prompt: str = "") -> Fault | None:
    """None for a turn that passes. What the wire shows explains a wrong answer best."""
    last = turns[-1]
    if last.failure:
        return last.failure
    answer = Answer(last.reply.content, [turn.reply.calls for turn in turns])
    faults = [one for one in grade(expect, answer, prompt) if not one.passed]
    failed = next((one for one in faults if one.mode != GRADER_ERROR), None)
    if failed is None and expect.calls == [] and not expect.other_calls and "leaked_call" in last.row.findings:
        # The model did call, and only the server's parser missed it.
        return "leaked_call", "expected plain text, got a call written as text"
    if failed is None:
        return (GRADER_ERROR, faults[0].detail) if faults else None
    causes = [kind for kind in _CAUSES if kind in last.row.findings]
    if last.was_cut_short:
        causes.append("token_limit")
    causes += [kind for kind in ("stray_token", "repeated_reply") if kind in last.row.findings]
    return next(iter(causes), failed.mode or failed.grader), failed.detail
