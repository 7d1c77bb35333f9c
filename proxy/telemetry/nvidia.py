"""NVIDIA GPUs, through NVML. Each reading is guarded by itself, since some GPUs lack just one."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from captures.sample import GpuReading
from proxy.telemetry.source import GpuSource

Value = TypeVar("Value")
# NVML's bits for clocks that are held down. Its others (idle, a user's setting) are no throttling.
_THROTTLING = {"thermal": 0x20 | 0x40, "power": 0x4 | 0x80, "hardware": 0x8}
_DIE_SENSOR = 0


def _attempt(*ways: Callable[[], Value]) -> Value | None:
    """The first that works. NVML renames its functions from one version to the next."""
    for way in ways:
        with suppress(Exception):
            return way()
    return None


class Nvidia(GpuSource):
    why_no_temperature = "NVIDIA's driver gives none"

    def __init__(self, nvml: Any, count: int) -> None:
        self._nvml, self._count = nvml, count

    @classmethod
    def find(cls) -> Self | None:
        import pynvml

        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError:
            return None
        count = pynvml.nvmlDeviceGetCount()
        return cls(pynvml, count) if count else None

    def read(self) -> list[GpuReading]:
        return [self._read(index) for index in range(self._count)]

    def _read(self, index: int) -> GpuReading:
        nvml = self._nvml
        gpu = _attempt(lambda: nvml.nvmlDeviceGetHandleByIndex(index))
        if gpu is None:
            return GpuReading(index)
        name = _attempt(lambda: nvml.nvmlDeviceGetName(gpu))
        # The second version leaves out what the driver reserves, as nvidia-smi does.
        memory = _attempt(
            lambda: nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2), lambda: nvml.nvmlDeviceGetMemoryInfo(gpu)
        )
        reasons = _attempt(
            lambda: int(nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)),
            lambda: int(nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)),
        )
        return GpuReading(
            index,
            name.decode(errors="replace") if isinstance(name, bytes) else name,
            _attempt(lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu),
            None if memory is None else memory.used,
            None if memory is None else memory.total,
            _attempt(
                lambda: nvml.nvmlDeviceGetTemperature(gpu, _DIE_SENSOR),
                lambda: nvml.nvmlDeviceGetTemperatureV(gpu, _DIE_SENSOR),
            ),
            _attempt(lambda: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000),
            _attempt(lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000),
            None if reasons is None else [cause for cause, bits in _THROTTLING.items() if reasons & bits],
        )
