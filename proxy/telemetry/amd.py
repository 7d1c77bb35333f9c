"""AMD GPUs on Linux, through the files of the amdgpu driver, which any user may read."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from captures.sample import GpuReading
from proxy.telemetry.source import MAX_BYTES, MAX_WATTS, GpuSource, gpu_name, plausible, temperature

CARDS = Path("/sys/class/drm")
_VENDOR = "0x1002"


class Amd(GpuSource):
    why_no_temperature = "the amdgpu driver gives none"

    def __init__(self, devices: list[Path]) -> None:
        self._devices = devices

    @classmethod
    def find(cls) -> Self | None:
        # The other entries, such as card0-DP-1, are a card's connectors.
        cards = {int(card.name[4:]): card / "device" for card in CARDS.glob("card*") if card.name[4:].isdecimal()}
        devices = [device for _, device in sorted(cards.items()) if _text(device / "vendor") == _VENDOR]
        return cls(devices) if devices else None

    def read(self) -> list[GpuReading]:
        return [_read(index, device) for index, device in enumerate(self._devices)]


def _read(index: int, device: Path) -> GpuReading:
    # Its number changes when the driver is loaded again.
    sensors = next(device.glob("hwmon/hwmon*"), device)
    # The driver gives this voltage only for an APU.
    is_apu = _text(sensors / "in1_label") == "vddnb"
    name = _text(device / "product_name") or f"AMD {'APU' if is_apu else 'GPU'} {_text(device / 'device')}".strip()
    gpu = GpuReading(index, gpu_name(name), is_memory_shared=is_apu, power_includes_cpu=is_apu)
    # Asking a sleeping card wakes it, or fails.
    gpu.is_asleep = _text(device / "power/runtime_status") == "suspended"
    if gpu.is_asleep:
        return gpu
    # An APU keeps a model in the memory set aside for it (VRAM) or in what it borrows (GTT). Both are the host's.
    pools = ("vram", "gtt") if is_apu else ("vram",)
    gpu.memory_used_bytes = _bytes([device / f"mem_info_{pool}_used" for pool in pools])
    gpu.memory_total_bytes = _bytes([device / f"mem_info_{pool}_total" for pool in pools])
    gpu.utilisation_percent = plausible(_number(device / "gpu_busy_percent"), 100)
    gpu.temperature_c = temperature(_number(sensors / "temp1_input"), 1e-3)
    powers = (plausible(_number(sensors / file), MAX_WATTS, 1e-6) for file in ("power1_average", "power1_input"))
    gpu.power_w = next(filter(None, powers), None)
    return gpu


def _bytes(files: list[Path]) -> int | None:
    sizes = [size for size in map(_number, files) if size is not None and size <= MAX_BYTES]
    return sum(sizes) if len(sizes) == len(files) else None


def _number(file: Path) -> int | None:
    text = _text(file)
    return int(text) if text.isdecimal() else None


def _text(file: Path) -> str:
    with suppress(OSError, ValueError), file.open("rb", buffering=0) as opened:
        return opened.read(256).decode().strip()
    return ""
