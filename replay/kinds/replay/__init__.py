"""Sends recorded sessions again. Each finished turn is stored at once."""

import asyncio
from dataclasses import asdict
from functools import partial
from hashlib import sha256

from captures import jsonio
from captures.apis import CHAT, api_of
from captures.apis.fields import model_of
from captures.apis.reader import read_reply, request_bytes
from captures.exchange import Exchange, new_id
from captures.servers import server_named
from captures.store import Store
from replay.kinds import Kind
from replay.kinds.replay.conversation import Follower, Nonce, build_body
from replay.kinds.replay.receipt import ReplayReceipt
from replay.kinds.replay.sources import (
    Recorded,
    ReplayPlan,
    ReplayState,
    Step,
    fields_in,
    load_recorded,
    load_step,
    planned_steps,
)
from replay.runs.agreement import compare_calls, step_digest
from replay.runs.engine import Engine, WarmUp
from replay.runs.plan import Unit
from replay.runs.rows import Row, load_rows


class Replayer(Engine):
    run: ReplayState
    plan: ReplayPlan

    def prepare(self, store: Store) -> None:
        plan = self.plan
        self._salt, self.recorded_models = new_id(), self.run.recorded_models
        self._steps = {source.session: planned_steps(store, plan, source) for source in plan.sources}
        # The exchanges of each unit's finished turns, and whether it has diverged.
        self._done: dict[tuple[str, str, int], list[str]] = {}
        self._diverged: set[tuple[str, str, int]] = set()
        self._warm_ups: dict[int, WarmUp] = {}
        for row in load_rows(store, self.run.id):
            key = (row.backend, row.source, row.repeat)
            self._done.setdefault(key, []).append(row.exchange)
            if plan.follow and row.difference:
                self._diverged.add(key)

    def left(self, backend: str, unit: Unit) -> int:
        source = self.plan.sources[unit.source]
        key = (backend, source.session, unit.repeat)
        return 0 if key in self._diverged else source.turns - len(self._done.get(key, []))

    async def play(self, backend: str, unit: Unit) -> None:
        plan, source, with_store = self.plan, self.plan.sources[unit.source], self.context.with_store
        steps, done = self._steps[source.session], self._done.get((backend, source.session, unit.repeat), [])
        doing = f"{backend}: {source.label or source.session}"
        self.on_progress(doing, 0)
        follower = Follower() if plan.follow else None
        if follower:
            await with_store(partial(_catch_up, follower, steps, done))
        session = self.session(backend, unit)
        for number, step in enumerate(steps[len(done) :], len(done) + 1):
            is_first = number == len(done) + 1
            if plan.pace == "recorded" and not is_first:
                await asyncio.sleep(step.think_s / plan.speed)
            await self.pause_if_hot()
            nonce = self._nonce(backend, session, number)
            recorded, body = await with_store(partial(_next_request, step, nonce, follower))
            # A refusal of one turn's own `max_tokens` may be the very error that is being tested.
            marks = {"is_borrowed": not plan.follow, "is_ours": not plan.turn}
            exchange = await self.clients[backend].send(session, body, recorded.path, **marks)
            if await self.has_gone(backend, exchange):
                return self.on_progress(doing, source.turns - number + 1)
            row = await with_store(partial(self.row, exchange=exchange, backend=backend, unit=unit, number=number))
            row.is_first, row.recorded_exchange = is_first, recorded.id
            await asyncio.to_thread(_compare, row, recorded, exchange, follower)
            await self.keep(asdict(row))
            if plan.follow and row.difference:
                return self.on_progress(doing, source.turns - number + 1)
            self.on_progress(doing, 1)
        return None

    async def warm_up_for(self, unit: Unit) -> WarmUp:
        if unit.source not in self._warm_ups:
            first = self._steps[self.plan.sources[unit.source].session][0]
            self._warm_ups[unit.source] = await self.context.with_store(partial(_warm_up_for, first))
        return self._warm_ups[unit.source]

    def _nonce(self, backend: str, session: str, turn: int) -> Nonce | None:
        """It differs by backend too, because two names may share one server."""
        if self.plan.cache == "verbatim":
            return None
        is_cold, known = self.plan.is_cold, self.run.readiness[backend].identity.get("resembles")
        scope = f"{self._salt} {session} {turn if is_cold else 0}"
        fields = server_named(known).uncached if is_cold else {}
        return Nonce(f"{int.from_bytes(sha256(scope.encode()).digest()[:8]) % 10**9:09d}", is_cold, fields)


def _warm_up_for(step: Step, store: Store) -> WarmUp:
    recorded = load_step(store, step)
    model = model_of(fields_in(recorded.body)) if step.edited else recorded.request.model
    api = api_of("POST", recorded.path) or CHAT
    # Ollama loads a model again for other `options`, which only its own API takes.
    if api.sampling_field and (options := fields_in(recorded.body).get(api.sampling_field)):
        return WarmUp(model, api, {api.sampling_field: options})
    return WarmUp(model)


def _next_request(step: Step, nonce: Nonce | None, follower: Follower | None, store: Store) -> tuple[Recorded, bytes]:
    recorded = load_step(store, step)
    return recorded, build_body(recorded, nonce, follower)


def _sets_temperature(exchange: Exchange) -> bool:
    body, api = request_bytes(exchange), api_of("POST", exchange.path) or CHAT
    fields = fields_in(body) if b'"temperature"' in body else {}
    sampling = jsonio.as_dict(fields.get(api.sampling_field)) if api.sampling_field else fields
    return sampling.get("temperature") is not None


def _compare(row: Row, recorded: Recorded, exchange: Exchange, follower: Follower | None) -> None:
    row.at_default_temperature = not _sets_temperature(exchange)
    # Copying a broken call is no merit, though a follower has to, to get its result.
    if recorded.reply and (follower or recorded.is_sound):
        reply = read_reply(exchange, recorded.request)
        row.take(compare_calls(recorded.reply.calls, reply.calls))
        row.step = step_digest(reply.calls)
        if follower:
            follower.note(recorded.reply, reply)


def _catch_up(follower: Follower, steps: list[Step], done: list[str], store: Store) -> None:
    for step, exchange_id in zip(steps, done, strict=False):
        recorded, entry = load_recorded(store, step.seq), store.raw.find(exchange_id)
        follower.learn(recorded.request.messages)
        if recorded.reply and entry:
            follower.note(recorded.reply, read_reply(store.raw.load(entry.seq, request=False), recorded.request))


KIND = Kind("replay", ReplayPlan, Replayer, ReplayReceipt, ReplayState)
