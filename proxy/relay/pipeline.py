"""The one way to a backend. Live traffic and replays both go through it, and so yield the same exchanges."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from captures.apis import api_of
from captures.apis.reader import read_request
from captures.exchange import Ending, Exchange, Headers, new_id
from proxy.guards.advice import with_reset_advice
from proxy.http.headers import keys_in
from proxy.http.refusal import OwnReply, Refusal, stop_as_text, stop_event, stop_reply
from proxy.metrics.registry import Metrics
from proxy.metrics.summary import Summary
from proxy.relay.downstream import ClientGone, Sink, Upload
from proxy.relay.lag import RAN_LATE, UNSEEN_NS, LagMonitor
from proxy.relay.limit_field import HeldRefusal, LimitChoice, refuses_max_tokens
from proxy.relay.overrides import apply_overrides, without_a_field
from proxy.relay.quoted_keys import mask_quoted_keys
from proxy.relay.upstream import Room, Transfer, Upstream
from proxy.settings import Settings
from proxy.telemetry.sampler import Sampler
from proxy.workers.recorder.capture import Capture
from proxy.workers.recorder.link import RecorderLink
from proxy.workers.snapshots.link import SnapshotLink

log = logging.getLogger("tachograph")


class Addition(NamedTuple):
    """What the proxy itself still has to send to the client."""

    # In place of a reply that never began.
    reply: OwnReply | None = None
    # To end a reply that a guard cut.
    last_event: bytes = b""
    # The exchange that was answered, if the request had to be sent again.
    resent: Exchange | None = None
    # Why it sends that reply, if neither a guard nor the backend is the cause.
    refusal: Refusal | None = None


class Instruments:
    """What records and measures. All pipelines of a process share one."""

    def __init__(self, settings: Settings, on_turn: Callable[[Summary], None] = lambda _: None) -> None:
        self.metrics = Metrics(settings.by_backend())
        self.recorder = RecorderLink(settings, self.metrics, on_turn)
        self.sampler = Sampler(settings, self.recorder, self.metrics)
        self.lag = LagMonitor(self.metrics.loop_lag.observe, self.recorder.journal.in_flight.__len__, self._mark_late)
        # By a backend's root, the models that refuse `max_tokens`.
        self.refusing: dict[str, set[str]] = {}

    def _mark_late(self) -> None:
        """At once, so that a reply that is still in flight is shown with the mark."""
        for pending in self.recorder.journal.in_flight.values():
            if (capture := pending.capture) and RAN_LATE not in capture.exchange.suspect:
                capture.exchange.suspect.append(RAN_LATE)

    async def close(self) -> None:
        self.lag.close()
        await self.sampler.close()
        await self.recorder.finish()


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        shared: Instruments,
        on_end: Callable[[Exchange], None] = lambda _: None,
        room: Room = nullcontext,
        snapshots: SnapshotLink | None = None,
    ) -> None:
        self._snapshots = snapshots
        self._settings, self._on_end, self._limits = settings, on_end, settings.limits.to_json()
        self._recorder, self._metrics = shared.recorder, shared.metrics
        self._sampler, self._lag = shared.sampler, shared.lag
        self._watches_heat = settings.limits.max_gpu_temp is not None
        cut_by = self._sampler.listeners if self._watches_heat else None
        self._upstream = Upstream(settings.backend, settings.cuts, self._lag.running_ns, cut_by, room)
        self._is_guarded = settings.cuts.any_set or settings.limits.any_set
        # While it is set, a cancelled exchange was interrupted. Otherwise its client left.
        self.is_closing = False
        self._warned_of: set[str] = set()
        self._refusing = shared.refusing.setdefault(settings.backend.root, set())

    async def send(
        self,
        exchange: Exchange,
        target: str,
        headers: Headers,
        sink: Sink,
        upload: Upload | None = None,
        *,
        is_ours: bool = False,
    ) -> Addition:
        """Applies overrides and guards, relays the reply to `sink`, and records the exchange, however it ends.

        Where the limit on output is ours or an override, and its field is refused, the request goes again with another.
        """
        api = api_of(exchange.method, exchange.path) if is_ours or self._settings.overrides.max_tokens else None
        if not (api and api.newer_limit_field):
            return await self._send_once(exchange, target, headers, sink, upload)
        again, choice, held = deepcopy(exchange), LimitChoice(self._refusing), HeldRefusal(sink)
        addition = await self._send_once(exchange, target, headers, held, choice=choice)
        # The record may hold the reply decoded.
        as_it_came = held.head and replace(exchange, response_headers=held.head.headers)
        if choice.tried_on is None or not (as_it_came and refuses_max_tokens(as_it_came, bytes(held.body))):
            with suppress(ClientGone):
                held.release()
            return addition
        again.id, again.started_at, again.held_ns, choice.was_refused = new_id(), time.time(), 0, True
        addition = await self._send_once(again, target, headers, sink, choice=choice)
        if again.status == 200 and not again.made_by_proxy and choice.tried_on not in self._refusing:
            self._refusing.add(choice.tried_on)
            log.warning("%s refuses max_tokens, so the limit now goes in %s", again.backend, api.newer_limit_field)
        return addition._replace(resent=again)

    async def _send_once(
        self,
        exchange: Exchange,
        target: str,
        headers: Headers,
        sink: Sink,
        upload: Upload | None = None,
        choice: LimitChoice | None = None,
    ) -> Addition:
        self._recorder.clock.stamp(exchange)
        exchange.run = exchange.run or self._settings.run
        capture = Capture(exchange, self._settings.capacity.max_reply)
        own_key = ("Authorization", self._settings.backend.authorization or "")
        capture.keys = partial(keys_in, [*headers, own_key], target)
        lost_ns = self._lag.lost_ns()
        if capture.api:
            exchange.limits, exchange.unattended_ns = self._limits, self._lag.stall_ending_at(capture.began_ns)
            self._sampler.note_traffic()
        self._override(capture, choice)
        session = exchange.named_session
        self._metrics.in_flight.inc(capture.api is not None)
        try:
            if capture.api and self._is_guarded:
                verdict = await self._recorder.admit(capture)
                session = verdict.session or session
                exchange.stop = verdict.stop or (await self._sampler.verdict() if self._watches_heat else None)
            else:
                self._recorder.open(capture)
            # The files stand still while the agent waits, and the turn's clock has not started.
            if snapshots := self._snapshots if capture.api and capture.api.can_be_a_turn else None:
                await snapshots.take(exchange.id)
            if exchange.stop:
                capture.end(Ending.STOPPED)
                return self._answer(capture, session)
            if capture.api and (self._is_guarded or snapshots):
                exchange.held_ns += (time.monotonic_ns() - capture.began_ns) // 1000 * 1000
            transfer = Transfer(self._upstream, capture, sink, upload)
            await transfer.run(target, headers)
            if not sink.has_started:
                return self._answer(capture, session, transfer.refusal)
            if exchange.stop and capture.api and transfer.watch and transfer.watch.can_inject:
                stop = with_reset_advice(exchange.stop, session, *self._settings.store_options)
                return Addition(last_event=stop_event(stop, capture.api, bytes(capture.body)))
            return Addition()
        except asyncio.CancelledError:
            capture.end(Ending.INTERRUPTED if self.is_closing else Ending.CLIENT_LEFT)
            raise
        finally:
            capture.end(Ending.INTERRUPTED, "the proxy failed while relaying")
            if (exchange.status or 0) >= 400:
                mask_quoted_keys(capture)
            capture.hand_over()
            # A stall while it waited for the guards is in `held_ns`, and spoils no figure.
            exchange.suspect = [reason for reason in exchange.suspect if reason != RAN_LATE]
            if warnings := self._lag.warnings_since(capture.began_ns):
                # A pause in reading, for a slow client or disk, has no such bound.
                exchange.late_ns = None if exchange.suspect else self._lag.lost_ns() - lost_ns + UNSEEN_NS
                exchange.suspect += warnings
            self._metrics.in_flight.dec(capture.api is not None)
            self._recorder.close(capture)
            if capture.api:
                self._sampler.note_traffic()
                self._on_end(exchange)

    def record_refusal(self, exchange: Exchange, refusal: Refusal) -> None:
        """Records a request that the proxy refused before it had the whole of it."""
        self._recorder.clock.stamp(exchange)
        exchange.run = self._settings.run
        capture = Capture(exchange, self._settings.capacity.max_reply)
        with suppress(Refusal):
            self._recorder.open(capture)
        capture.end(Ending.INTERRUPTED, refusal.message)
        self._answer(capture, None, refusal)
        self._recorder.close(capture)

    def _override(self, capture: Capture, choice: LimitChoice | None) -> None:
        api, overrides = capture.api, self._settings.overrides
        if not (api and api.can_be_a_turn and (overrides.any_set or choice)):
            return
        if api.name not in self._warned_of and (flags := without_a_field(overrides, api)):
            self._warned_of.add(api.name)
            log.warning("%s has no field for %s, so its requests go without", api.path, " or ".join(flags))
        try:
            for name in apply_overrides(overrides, capture.exchange, api, choice):
                if (flag := f"--only-tools {name}") not in self._warned_of:
                    self._warned_of.add(flag)
                    log.warning("%s names a tool that a request does not offer; check its spelling", flag)
        except ValueError as error:
            log.warning("A request went on without the overrides, because it cannot be read: %s", error)

    def _answer(self, capture: Capture, session: str | None, refusal: Refusal | None = None) -> Addition:
        exchange, api = capture.exchange, capture.api
        if exchange.stop:
            stop = (
                exchange.stop
                if exchange.run
                else with_reset_advice(exchange.stop, session, *self._settings.store_options)
            )
            reply = stop_reply(stop, api)
            if self._settings.stop_as_text and api and api.can_be_a_turn:
                with suppress(ValueError, RecursionError):
                    reply = stop_as_text(stop, read_request(exchange), api)
        else:
            reply = (refusal or Refusal(502, "backend_unreachable", exchange.error or "the client left")).reply_in(api)
        if exchange.ending is not Ending.CLIENT_LEFT:
            capture.answered_by_proxy(reply)
        return Addition(reply, refusal=refusal)
