"""One reading of the proxy's machine. None means not available, never zero."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class GpuReading:
    index: int
    name: str | None = None
    utilisation_percent: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    # Since the driver was loaded.
    energy_j: float | None = None
    # Why its clocks are held down: "thermal", "power" or "hardware".
    throttling: list[str] | None = None
    # Its memory is part of the host's, as on an APU or a Mac.
    is_memory_shared: bool = False
    power_includes_cpu: bool = False
    # Modelled, not sensed.
    power_is_estimate: bool = False
    # Powered down by its driver, so it has no readings, draws next to nothing, and is not hot.
    is_asleep: bool = False

    def without_readings(self) -> "GpuReading":
        return GpuReading(
            self.index,
            self.name,
            is_memory_shared=self.is_memory_shared,
            power_includes_cpu=self.power_includes_cpu,
            power_is_estimate=self.power_is_estimate,
        )


@dataclass(slots=True)
class Sample:
    at: float
    cpu_percent: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    disk_read_bytes_s: float | None = None
    disk_write_bytes_s: float | None = None
    # Of the disk that holds the captures.
    disk_free_bytes: int | None = None
    gpus: list[GpuReading] = field(default_factory=list)
    # Taken with no traffic near, so kept only for the monitor's last hour.
    is_idle: bool = False
    swap_used_bytes: int | None = None

    @property
    def hottest(self) -> GpuReading | None:
        measured = [gpu for gpu in self.gpus if gpu.temperature_c is not None]
        return max(measured, key=lambda gpu: gpu.temperature_c or 0, default=None)


@dataclass(slots=True)
class Thinned(Sample):
    """Samples beside it were removed, so a mean over those that are left is an estimate."""
