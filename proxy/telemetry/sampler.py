"""Takes a sample each second, hands it to the recorder, and tells the thermal guard."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from captures.exchange import Stop
from captures.sample import GpuReading, Sample
from captures.sessions.limits import NO_TEMPERATURE
from proxy.metrics.registry import Metrics
from proxy.settings import Settings
from proxy.telemetry.gpus import Gpus
from proxy.telemetry.host import Host, is_on_this_machine
from proxy.workers.recorder.link import RecorderLink

log = logging.getLogger("tachograph")

INTERVAL_S = 1
# With no traffic for a minute, few samples are stored.
_IDLE_AFTER_S, _IDLE_INTERVAL_S = 60, 5
_SHORTEST_INTERVAL_S = 0.1
# An older sample says nothing about the GPUs now.
_STALE_S = 15


class Sampler:
    def __init__(self, settings: Settings, recorder: RecorderLink, metrics: Metrics) -> None:
        self._settings, self._recorder, self._metrics = settings, recorder, metrics
        self._loop = asyncio.get_running_loop()
        self._wake = threading.Event()
        self._is_closed = False
        self._active_at = self._stored_at = self._taken_at = 0.0
        self._gpus = Gpus()
        self._latest: Sample | None = None
        # The GPUs that have ever given a temperature.
        self._measured: set[int] = set()
        self._warned_of: Stop | None = None
        self._next_sample = asyncio.Event()
        # The replies in flight that a hot GPU cuts.
        self.listeners: set[Callable[[Stop], None]] = set()
        threading.Thread(target=self._work, daemon=True).start()

    def note_traffic(self) -> None:
        """Takes an extra sample at each end of a request, so that its energy is measured and not estimated."""
        self._active_at = time.time()
        if self._latest and self._latest.gpus:
            self._wake.set()

    async def gpus(self) -> list[GpuReading]:
        """Returns the latest readings, after waiting for the first."""
        if self._latest is None:
            await self._wait_for_a_sample()
        return self._latest.gpus if self._latest else []

    async def verdict(self) -> Stop | None:
        """Returns the thermal guard's reason to refuse a request: a hot GPU, or no temperature to go by."""
        if self._no_temperature():
            # The proxy may just have started or woken.
            await self._wait_for_a_sample()
        return self._overheating() or self._no_temperature()

    def is_known_cool(self, margin_c: float) -> bool:
        return not (self._overheating(margin_c) or self._no_temperature())

    def _overheating(self, margin_c: float = 0) -> Stop | None:
        limit, sample = self._settings.limits.max_gpu_temp, self._fresh()
        gpu = sample.hottest if sample else None
        if limit is None or gpu is None or (gpu.temperature_c or 0) <= limit - margin_c:
            return None
        return Stop("thermal", f"GPU {gpu.index} reached {gpu.temperature_c:g} °C, and --max-gpu-temp is {limit:g}")

    def _no_temperature(self) -> Stop | None:
        if self._settings.limits.max_gpu_temp is None:
            return None
        sample = self._fresh()
        gpus = sample.gpus if sample else []
        unread = [gpu.index for gpu in gpus if gpu.temperature_c is None and not gpu.is_asleep]
        lost = next((index for index in unread if index in self._measured), None)
        if lost is None and len(unread) < len(gpus):
            return None
        what = "no GPU temperature can be read" if lost is None else f"GPU {lost} no longer gives its temperature"
        cause = self._gpus.why_no_temperature(lost) if sample else "the machine's readings have stopped"
        return Stop(NO_TEMPERATURE, f"--max-gpu-temp cannot be checked: {what}, because {cause}")

    def _fresh(self) -> Sample | None:
        return self._latest if time.monotonic() - self._taken_at < _STALE_S else None

    async def _wait_for_a_sample(self) -> None:
        self._wake.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._next_sample.wait(), _STALE_S)

    async def close(self) -> None:
        if self._latest and self._latest.gpus and self._latest.at < self._active_at:
            # The sample that closes the last request is on its way.
            await asyncio.sleep(2 * _SHORTEST_INTERVAL_S)
        self._is_closed = True
        self._wake.set()
        await asyncio.to_thread(self._gpus.close)

    def _work(self) -> None:
        host = self._wait_for_host()
        while not self._is_closed:
            self._wake.clear()
            # The GPUs first, so that a driver's slow start does not put a counter's reading after its time.
            gpus = self._gpus.read()
            sample = host.read()
            sample.gpus = gpus
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._take, sample)
            time.sleep(_SHORTEST_INTERVAL_S)
            self._wake.wait(INTERVAL_S - _SHORTEST_INTERVAL_S)
        # A source may have been found while `close` ran.
        self._gpus.close()

    def _wait_for_host(self) -> Host:
        """Its import fails while no descriptor is free, which must not end the samples and the thermal guard."""
        while True:
            with suppress(OSError):
                return Host(self._settings.captures.folder)
            time.sleep(_SHORTEST_INTERVAL_S)

    def _take(self, sample: Sample) -> None:
        if self._is_closed:
            return
        is_first, self._latest, self._taken_at = self._latest is None, sample, time.monotonic()
        self._measured |= {gpu.index for gpu in sample.gpus if gpu.temperature_c is not None}
        if self._settings.limits.max_gpu_temp is not None and self._settings.backend.root:
            self._warn_of_what_the_guard_misses(sample, is_first)
        self._next_sample.set()
        self._next_sample = asyncio.Event()
        self._metrics.machine.take(sample)
        sample.is_idle = not self._recorder.journal.in_flight and sample.at - self._active_at > _IDLE_AFTER_S
        if not sample.is_idle or sample.at - self._stored_at >= _IDLE_INTERVAL_S:
            self._stored_at = sample.at
            self._recorder.add_sample(sample)
        if stop := self._overheating():
            for listener in list(self.listeners):
                listener(stop)

    def _warn_of_what_the_guard_misses(self, sample: Sample, is_first: bool) -> None:
        stop = self._no_temperature()
        if stop and stop != self._warned_of:
            log.warning("Requests are refused while %s", stop.reason)
        self._warned_of = stop
        if is_first and not stop:
            for gpu in sample.gpus:
                if gpu.temperature_c is None and not gpu.is_asleep:
                    log.warning("--max-gpu-temp does not watch GPU %d, which gives no temperature", gpu.index)
            if not is_on_this_machine(self._settings.backend.root):
                log.warning("--max-gpu-temp watches this machine's GPUs, and the backend is on another host")
