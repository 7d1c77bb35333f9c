"""A stand-in for NVML, with two GPUs. The second lacks memory readings, as unified-memory GPUs are said to."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

WATTS = (200, 50)


class NVMLError(Exception):
    pass


def _memory(gpu):
    if gpu:
        raise NVMLError("Not Supported")
    return SimpleNamespace(used=2 << 30, total=8 << 30)


def _temperature(gpu, _sensor):
    return 40 if gpu else int(Path(os.environ["STAND_IN_TEMPERATURE"]).read_text())


_FUNCTIONS = {
    "nvmlInit": lambda: None,
    "nvmlDeviceGetCount": lambda: 2,
    "nvmlDeviceGetHandleByIndex": lambda index: index,
    "nvmlDeviceGetName": lambda _: "Stand-in",
    "nvmlDeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=75),
    "nvmlDeviceGetMemoryInfo": _memory,
    "nvmlDeviceGetTemperature": _temperature,
    "nvmlDeviceGetPowerUsage": lambda gpu: WATTS[gpu] * 1000,
    "nvmlDeviceGetTotalEnergyConsumption": lambda gpu: int(WATTS[gpu] * 1000 * time.monotonic()),
    "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: 0x1 if gpu else 0x20,
}
globals().update(_FUNCTIONS)
