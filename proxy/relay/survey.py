"""Asks a backend what it has loaded, beside the traffic. No request waits for it, and it loads no model."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from captures.exchange import Exchange
from captures.servers.evidence import Evidence, ServerFacts
from captures.servers.observation import Question
from proxy.relay.downstream import BufferedReply
from proxy.relay.handler import Relay

log = logging.getLogger("tachograph")

_HEADERS = [("Content-Type", "application/json"), ("User-Agent", "tachograph")]
_TIMEOUT_S, _LAST_WAIT_S = 5, 1
# The pauses grow, so that these polls outlast a load of ten minutes and leave few lookups in the session.
_FIRST_PAUSE_S, _GROWTH, _MOST_POLLS = 0.25, 1.15, 45


class Check(NamedTuple):
    # None for a backend's only model.
    model: str | None
    # The warning that the facts call for, if any.
    judge: Callable[[ServerFacts], str | None]


class Survey:
    """Its lookups are recorded in the session, like the agent's own."""

    def __init__(self, relay: Relay, check: Check, has_traffic: Callable[[], bool]) -> None:
        """Starts it. `has_traffic` says whether a request has come that loads the model."""
        self._relay, self._check, self._has_traffic = relay, check, has_traffic
        self._evidence, self._has_warned = Evidence(), False
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        """A short run still gets its warning, if the backend answers at once."""
        self._closing.set()
        await asyncio.wait([self._task], timeout=_LAST_WAIT_S)
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        self._settings, self._pipeline = await self._relay.destination_of(self._check.model)
        await self._evidence.learn(self._send, self._check.model)
        facts = self._judge()
        if facts.context_tokens or not (question := facts.server.loading_question(facts)):
            return
        while not (self._has_traffic() or self._closing.is_set()):
            await self._pause(_FIRST_PAUSE_S)
        for poll in range(_MOST_POLLS if self._has_traffic() else 0):
            await self._evidence.ask(self._send, question)
            if self._evidence.about(self._check.model).is_loaded:
                await self._evidence.learn(self._send, self._check.model)
                self._judge()
                return
            if self._closing.is_set():
                return
            await self._pause(_FIRST_PAUSE_S * _GROWTH**poll)

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closing.wait(), seconds)

    def _judge(self) -> ServerFacts:
        facts = self._evidence.about(self._check.model)
        if not self._has_warned and (warning := self._check.judge(facts)):
            self._has_warned = True
            log.warning("%s", warning)
        return facts

    async def _send(self, question: Question) -> Exchange | None:
        method, root = "GET" if question.body is None else "POST", self._settings.backend.root
        exchange = Exchange(method, question.path, root, list(_HEADERS), question.body or b"")
        exchange.named_session, exchange.label = self._settings.session, self._settings.label
        reply = BufferedReply()
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIMEOUT_S):
                await self._pipeline.send(exchange, question.path, _HEADERS, reply)
                return replace(exchange, response_body=bytes(reply.body)) if reply.has_started else None
        return None
