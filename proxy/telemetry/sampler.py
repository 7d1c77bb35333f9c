"""Takes a sample each second, hands it to the recorder, and tells the thermal guard."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from captures.exchange import Stop
from captures.sample import Sample
from proxy.metrics import Metrics
from proxy.recorder.link import RecorderLink
from proxy.settings import Settings
from proxy.telemetry.gpu import Gpus
from proxy.telemetry.host import Host, is_on_this_machine

log = logging.getLogger("tachograph")

INTERVAL_S = 1
# With no traffic for a minute, few samples are stored.
_IDLE_AFTER_S, _IDLE_INTERVAL_S = 60, 5
_SHORTEST_INTERVAL_S = 0.1
# A driver that has stopped answering must not hold the guard's verdict for ever.
_STALE_S = 15


class Sampler:
    def __init__(self, settings: Settings, recorder: RecorderLink, metrics: Metrics) -> None:
        self._settings, self._recorder, self._metrics = settings, recorder, metrics
        self._loop = asyncio.get_running_loop()
        self._wake = threading.Event()
        self._is_closed = False
        self._active_at = self._stored_at = 0.0
        self._latest: Sample | None = None
        self.has_sampled = asyncio.Event()
        # The replies in flight that a hot GPU cuts.
        self.listeners: set[Callable[[Stop], None]] = set()
        threading.Thread(target=self._work, daemon=True).start()

    def note_traffic(self) -> None:
        """At each end of a request. A sample there makes its energy a measurement, and not a guess."""
        self._active_at = time.time()
        if self._latest and self._latest.gpus:
            self._wake.set()

    def overheating(self, margin_c: float = 0) -> Stop | None:
        limit, latest = self._settings.limits.max_gpu_temp, self._latest
        gpu = latest.hottest if latest and time.time() - latest.at < _STALE_S else None
        if limit is None or gpu is None or (gpu.temperature_c or 0) <= limit - margin_c:
            return None
        return Stop("thermal", f"GPU {gpu.index} reached {gpu.temperature_c:g} °C, and --max-gpu-temp is {limit:g}")

    async def close(self) -> None:
        if self._latest and self._latest.gpus and self._latest.at < self._active_at:
            # The sample that closes the last request is on its way.
            await asyncio.sleep(2 * _SHORTEST_INTERVAL_S)
        self._is_closed = True
        self._wake.set()

    def _work(self) -> None:
        host, gpus = Host(self._settings.captures), Gpus()
        while not self._is_closed:
            self._wake.clear()
            sample = host.read()
            sample.gpus = gpus.read()
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._take, sample)
            time.sleep(_SHORTEST_INTERVAL_S)
            self._wake.wait(INTERVAL_S - _SHORTEST_INTERVAL_S)

    def _take(self, sample: Sample) -> None:
        if self._is_closed:
            return
        if self._latest is None and self._settings.limits.max_gpu_temp is not None:
            self._warn(sample)
        self._latest = sample
        self.has_sampled.set()
        self._metrics.machine.take(sample)
        sample.is_idle = not self._recorder.backlog.in_flight and sample.at - self._active_at > _IDLE_AFTER_S
        if not sample.is_idle or sample.at - self._stored_at >= _IDLE_INTERVAL_S:
            self._stored_at = sample.at
            self._recorder.backlog.add_sample(sample)
        if stop := self.overheating():
            for listener in list(self.listeners):
                listener(stop)

    def _warn(self, sample: Sample) -> None:
        backend = self._settings.backend.root
        if sample.hottest is None:
            log.warning("--max-gpu-temp can never fire: no GPU temperature is available on this machine")
        elif backend and not is_on_this_machine(backend):
            log.warning("--max-gpu-temp watches this machine's GPUs, and the backend is on another host")
