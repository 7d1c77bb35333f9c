"""All the machine's GPUs, under one numbering. A source that hangs or fails costs only its own readings."""

import threading
from contextlib import suppress
from dataclasses import replace

from captures.sample import GpuReading
from proxy.telemetry.amd import Amd
from proxy.telemetry.apple import Apple
from proxy.telemetry.nvidia import Nvidia
from proxy.telemetry.source import GpuSource

# NVIDIA's come first, so that their numbers are those of nvidia-smi.
SOURCES: tuple[type[GpuSource], ...] = (Nvidia, Amd, Apple)
# A driver takes seconds to start.
_FIRST_WAIT_S, _WAIT_S = 8, 2


class _Reader:
    """Calls one source on a thread, and not again while that call hangs."""

    def __init__(self, kind: type[GpuSource]) -> None:
        self._kind = kind
        self.source: GpuSource | None = None
        self._thread: threading.Thread | None = None
        self._readings: list[GpuReading] = []

    @property
    def is_waiting(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def read(self) -> list[GpuReading]:
        is_first = self._thread is None
        if self.is_waiting or not (is_first or self.source):
            return []
        self._readings = []
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()
        self._thread.join(_FIRST_WAIT_S if is_first else _WAIT_S)
        return self._readings

    def _work(self) -> None:
        with suppress(Exception):
            self.source = self.source or self._kind.find()
            self._readings = self.source.read() if self.source else []


class Gpus:
    def __init__(self) -> None:
        self._readers = list(map(_Reader, SOURCES))
        # The last reading of each GPU that was ever seen, under its number here.
        self._known: dict[tuple[_Reader, int], GpuReading] = {}

    def read(self) -> list[GpuReading]:
        """A GPU that has stopped answering keeps its place, with no readings."""
        now = {(reader, gpu.index): gpu for reader in self._readers for gpu in reader.read()}
        known = {key: gpu.without_readings() for key, gpu in self._known.items()}
        for key, gpu in now.items():
            before = known.get(key) or GpuReading(len(known))
            known[key] = replace(gpu, index=before.index, name=gpu.name or before.name)
        self._known = known
        return list(known.values())

    def why_no_temperature(self, index: int | None) -> str:
        """For one GPU, or for the machine. It completes a sentence that starts with "because"."""
        readers = [reader for (reader, _), gpu in self._known.items() if gpu.index == index] or self._readers
        for reader in readers:
            if reader.is_waiting:
                return "the GPU's driver does not answer"
            if reader.source:
                return reader.source.why_no_temperature
        return "no NVIDIA, AMD or Apple GPU was found on this machine"

    def close(self) -> None:
        for reader in self._readers:
            if reader.source:
                reader.source.close()
