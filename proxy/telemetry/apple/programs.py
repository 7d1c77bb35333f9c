"""Runs `ioreg` and `macmon`, and reads what they print."""

import json
import re
import select
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from captures.sample import GpuReading
from proxy.telemetry.source import MAX_BYTES, MAX_WATTS, gpu_name, plausible, temperature

# Without `-w 0`, ioreg may clip long lines.
IOREG_ARGUMENTS = ("-r", "-c", "IOGPU", "-d", "1", "-w", "0")
# Not its `serve`, which listens on every address.
MACMON_ARGUMENTS = ("pipe", "-i", "1000")
_FRESH_S, _HUNG_S = 3, 10
_PAUSE_S, _LONGEST_PAUSE_S = 1, 30
_MAX_LINE_BYTES = 1 << 20
_READ_BYTES, _READ_EVERY_S = 1 << 14, 0.02
_MODEL = re.compile(r'"model" = <?"([^"\n]*)"')
_BUSY, _IN_USE = (
    re.compile(rf'"{key}" ?= ?(\d{{1,19}})\b') for key in ("Device Utilization %", "In use system memory")
)


class Program:
    """Runs a program again and again on a thread, and keeps the latest reading that it gave."""

    def __init__(self, command: list[str], readings: Callable[[Iterator[bytes]], Iterator[GpuReading]]) -> None:
        self._command, self._readings = command, readings
        self._latest: tuple[float, GpuReading] | None = None
        self._heard_at = 0.0
        # Whether it has given a reading, or has failed to.
        self.was_tried = False
        threading.Thread(target=self._work, daemon=True).start()

    def reading(self) -> GpuReading | None:
        latest = self._latest
        return latest[1] if latest and time.monotonic() - latest[0] < _FRESH_S else None

    def _work(self) -> None:
        pause_s = _PAUSE_S
        while True:
            before = self._latest
            with suppress(OSError):
                self._run()
            self.was_tried = True
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S) if self._latest is before else _PAUSE_S
            time.sleep(pause_s)

    def _run(self) -> None:
        nowhere = subprocess.DEVNULL
        with subprocess.Popen(self._command, 0, stdin=nowhere, stdout=subprocess.PIPE, stderr=nowhere) as process:
            try:
                self._heard_at = time.monotonic()
                for reading in self._readings(self._lines(process)):
                    self._heard_at = time.monotonic()
                    self._latest = (self._heard_at, reading)
                    self.was_tried = True
            finally:
                process.kill()

    def _lines(self, process: subprocess.Popen[bytes]) -> Iterator[bytes]:
        """Yields each line. Raises TimeoutError once the program has long given no reading."""
        assert process.stdout
        rest = b""
        while len(rest) < _MAX_LINE_BYTES:
            left_s = self._heard_at + _HUNG_S - time.monotonic()
            if left_s <= 0 or not select.select([process.stdout], [], [], left_s)[0]:
                raise TimeoutError
            if not (data := process.stdout.read(_READ_BYTES)):
                yield rest
                return
            *lines, rest = (rest + data).split(b"\n")
            yield from lines
            # A flood must not take a core from the model.
            time.sleep(_READ_EVERY_S)


def from_ioreg(lines: Iterator[bytes]) -> Iterator[GpuReading]:
    found: dict[re.Pattern[str], str] = {}
    for line in lines:
        for pattern in (_MODEL, _BUSY, _IN_USE):
            if match := pattern.search(line.decode(errors="replace")):
                found.setdefault(pattern, match[1])
    if found:
        busy, used = (int(found.get(pattern, -1)) for pattern in (_BUSY, _IN_USE))
        name = gpu_name(found.get(_MODEL, ""))
        yield GpuReading(0, name, plausible(busy, 100), used if 0 <= used <= MAX_BYTES else None)


def from_macmon(lines: Iterator[bytes]) -> Iterator[GpuReading]:
    for line in lines:
        try:
            record = json.loads(line)
            celsius, watts = record.get("temp", {}).get("gpu_temp_avg"), record.get("gpu_power")
        except (ValueError, RecursionError, AttributeError):
            continue
        # The `gpu_usage` of versions before 0.8 is scaled by the clock's speed, so it is no share of time.
        busy = plausible(record.get("gpu_active_ratio"), 100, 100)
        gpu = GpuReading(0, None, busy, temperature_c=temperature(celsius), power_w=plausible(watts, MAX_WATTS))
        if gpu != GpuReading(0):
            yield gpu


def combined(ioreg: GpuReading | None, macmon: GpuReading | None) -> list[GpuReading]:
    if not (ioreg or macmon):
        return []
    # macOS works the GPU's power out from a model of the chip.
    gpu = replace(ioreg or GpuReading(0), is_memory_shared=True, power_is_estimate=True)
    if macmon:
        gpu.temperature_c, gpu.power_w = macmon.temperature_c, macmon.power_w
        if macmon.utilisation_percent is not None:
            gpu.utilisation_percent = macmon.utilisation_percent
    return [gpu]
