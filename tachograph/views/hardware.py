"""What the telemetry says about a span of time, and the sections and charts that show it."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean

from captures.output.sections import Charts, Paragraph, Plot, Points, Section, Table, figures
from captures.output.sharing import Safe
from captures.output.text import ESTIMATE, plural
from captures.sample import GpuReading, Sample, Thinned
from captures.store import Store
from proxy.telemetry.host import is_on_sampled_machine
from tachograph.views.energy import WIDEST_GAP_S, Energy

_MOST_POINTS = 240
_GB = 1 << 30
_NOT_AVAILABLE = "not available"
_REMOTE = "The backend is on another host, so these readings are not its own."
# The energy counter moves in steps of about 0.1 s, and is read once a second and at each end of a request.
_SHORTEST_REQUEST_S = 0.5
# How long before the span another request may have begun and still reach into it.
LONGEST_REQUEST_S = 3600


Series = dict[Safe, list[list[float]]]
# A turn's joules and completion tokens.
Work = tuple[float | None, int | None]


@dataclass(slots=True)
class Spread:
    mean: float
    peak: float


@dataclass(slots=True)
class GpuFacts:
    index: int
    name: Safe | None
    temperature_c: Spread | None
    utilisation_percent: Spread | None
    power_w: Spread | None
    memory_used_bytes: Spread | None
    throttling: list[Safe] | None
    is_memory_shared: bool
    power_includes_cpu: bool
    power_is_estimate: bool


@dataclass(slots=True)
class Hardware:
    samples: int
    is_estimate: bool
    is_backends_own: bool
    cpu_percent: Spread | None
    memory_used_bytes: Spread | None
    swap_used_bytes: Spread | None
    gpus: list[GpuFacts]
    joules_per_token: float | None
    turns_with_energy: int
    energy_is_estimate: bool
    energy_includes_cpu: bool
    series: Series


class Telemetry:
    def __init__(self, store: Store, start: float, end: float, backends: set[str], session: str | None = None) -> None:
        self._start = start
        machines = store.samples.machines_of(session) if session else store.samples.machines_busy(start, end, backends)
        machine = next(iter(machines), store.db.machine)
        self.is_backends_own = all(
            is_on_sampled_machine(url, was_sampled_here=machine == store.db.machine) for url in backends
        )
        # No one machine's readings describe work that several shared.
        around = (start - WIDEST_GAP_S, end + WIDEST_GAP_S)
        self._around = store.samples.between(*around, machine) if len(machines) < 2 else []
        self.samples = [sample for sample in self._around if start <= sample.at <= end]
        self.energy = Energy(self._around)
        self._throttled = [sample for sample in self.samples if any(gpu.throttling for gpu in sample.gpus)]
        self.overlapping = _overlapping(store, start, end)

    def throttling(self, start: float, end: float) -> list[str]:
        """Why the clocks of the backend's GPUs were held down in that time."""
        first, last = (bisect_left(self._throttled, at, key=lambda sample: sample.at) for at in (start, end))
        gpus = (gpu for sample in self._throttled[first:last] for gpu in sample.gpus)
        return sorted({reason for gpu in gpus for reason in gpu.throttling or ()}) if self.is_backends_own else []

    def joules(self, seq: int, start: float, end: float) -> float | None:
        """Of all GPUs, idle draw included. None where another request shared them."""
        if not self.is_backends_own or seq in self.overlapping or end - start < _SHORTEST_REQUEST_S:
            return None
        return self.energy.between(start, end)

    def summary(self, turns: list[Work]) -> Hardware:
        by_gpu: dict[int, list[GpuReading]] = {}
        for sample in self.samples:
            for gpu in sample.gpus:
                by_gpu.setdefault(gpu.index, []).append(gpu)
        return Hardware(
            len(self.samples),
            any(isinstance(sample, Thinned) for sample in self.samples),
            self.is_backends_own,
            _spread(sample.cpu_percent for sample in self.samples),
            _spread(sample.memory_used_bytes for sample in self.samples),
            _spread(sample.swap_used_bytes for sample in self.samples),
            list(map(_gpu, by_gpu.values())),
            *energy_of(turns),
            self.energy.is_estimate,
            self.energy.includes_cpu,
            series_of(self.samples, self._start),
        )


def energy_of(turns: list[Work]) -> tuple[float | None, int]:
    """Joules per token, and over how many turns: those that have both figures."""
    measured = [(joules, tokens) for joules, tokens in turns if joules and tokens]
    return sum(j for j, _ in measured) / sum(t for _, t in measured) if measured else None, len(measured)


def series_of(samples: list[Sample], zero: float) -> Series:
    """Thinned for drawing, keeping each stretch's peak."""
    series: Series = {}
    for sample in samples:
        readings = {name: getattr(sample, name) for name in ("cpu_percent", "disk_read_bytes_s", "disk_write_bytes_s")}
        readings["swap_used_bytes"] = sample.swap_used_bytes
        for gpu in sample.gpus:
            readings |= {f"{name} {gpu.index}": getattr(gpu, name) for name in ("temperature_c", "utilisation_percent")}
        for name, value in readings.items():
            if value is not None:
                series.setdefault(name, []).append([round(sample.at - zero, 2), value])
    for name, points in series.items():
        stride = len(points) // _MOST_POINTS + 1
        series[name] = [max(points[i : i + stride], key=lambda point: point[1]) for i in range(0, len(points), stride)]
    return series


def _spread(readings: Iterable[float | None]) -> Spread | None:
    values = [value for value in readings if value is not None]
    return Spread(fmean(values), max(values)) if values else None


def _gpu(readings: list[GpuReading]) -> GpuFacts:
    known = [reading.throttling for reading in readings if reading.throttling is not None]
    return GpuFacts(
        readings[0].index,
        next((reading.name for reading in readings if reading.name), None),
        _spread(reading.temperature_c for reading in readings),
        _spread(reading.utilisation_percent for reading in readings),
        _spread(reading.power_w for reading in readings),
        _spread(reading.memory_used_bytes for reading in readings),
        sorted({cause for causes in known for cause in causes}) if known else None,
        readings[0].is_memory_shared,
        readings[0].power_includes_cpu,
        readings[0].power_is_estimate,
    )


def _overlapping(store: Store, start: float, end: float) -> set[int]:
    """The turns, of any session, that ran beside another."""
    found, latest = set(), None
    for turn in store.derived.turns_between(start - LONGEST_REQUEST_S, end):
        # A client may send its next request a moment before the last one's connection has ended.
        if latest and turn.started_at < latest.ended_at - 0.02:
            found |= {turn.seq, latest.seq}
        latest = turn if latest is None or turn.ended_at > latest.ended_at else latest
    return found


def machine_section(hardware: Hardware | None) -> Section:
    section = Section("machine", "This machine", [], is_detail=True)
    if hardware:
        none = Paragraph(f"Its readings are {_NOT_AVAILABLE}, since no sample is from that time.", is_note=True)
        has_readings = hardware.samples or hardware.joules_per_token is not None
        section.blocks += [*whose_readings(hardware.is_backends_own), _table(hardware) if has_readings else none]
        section.blocks += [Paragraph(note, is_note=True) for note in _power_notes(hardware)]
        if hardware.is_estimate:
            exact = "Peak temperatures" if hardware.energy_is_estimate else "Energy and the peak temperature"
            exact += " of the turns that still have samples are exact."
            section.blocks.append(Paragraph(f"{ESTIMATE} Samples were thinned out. {exact}", is_note=True))
        if hardware.samples > 2:
            section.blocks.append(Charts(machine_plots(hardware.series, "seconds from the start")))
    return section


def _power_notes(hardware: Hardware) -> Iterator[str]:
    if hardware.joules_per_token is not None:
        yield "The energy is that of this machine's GPUs. It is not the backend's if its address is a tunnel."
    if any(gpu.power_is_estimate and gpu.power_w for gpu in hardware.gpus):
        yield f"{ESTIMATE} The system models this GPU's power, and does not measure it."
    if hardware.energy_is_estimate and hardware.joules_per_token is not None:
        yield f"{ESTIMATE} A GPU has no energy counter, so its energy is worked out from samples of its power."


def joules_text(joules: float, hardware: Hardware) -> str:
    mark = ESTIMATE if hardware.energy_is_estimate else ""
    return f"{mark}{joules:.3g} J{' (CPU included)' if hardware.energy_includes_cpu else ''}"


def whose_readings(is_backends_own: bool) -> list[Paragraph]:
    return [] if is_backends_own else [Paragraph(_REMOTE, is_note=True)]


def machine_plots(series: Series, x_name: str, x_from: float = 0) -> list[Plot]:
    def by_gpu(reading: str) -> dict[str, Points]:
        return {f"GPU {name.split()[1]}": points for name, points in series.items() if name.startswith(reading)}

    disk = {"read": series.get("disk_read_bytes_s", []), "written": series.get("disk_write_bytes_s", [])}
    plots: list[tuple[str, str, dict[str, Points]]] = [
        ("CPU", "%", {"CPU": series.get("cpu_percent", [])}),
        ("Disk", "bytes/s", dict(disk)),
        ("GPU temperature", "°C", by_gpu("temperature_c")),
    ]
    if busy := by_gpu("utilisation_percent"):
        plots.append(("GPU utilisation", "%", busy))
    if any(used for _, used in series.get("swap_used_bytes", [])):
        plots.append(("Swap in use", "GB", {"swap": [[at, used / _GB] for at, used in series["swap_used_bytes"]]}))
    return [Plot(title, unit, x_name, named, "samples", x_from=x_from) for title, unit, named in plots]


def _table(hardware: Hardware) -> Table:
    def row(name: str, spread: Spread | None, unit: str, divisor: int = 1, is_estimate: bool = False) -> list[str]:
        if spread is None:
            return [name, _NOT_AVAILABLE, _NOT_AVAILABLE]
        mark = ESTIMATE if is_estimate or hardware.is_estimate else ""
        return [name, *(f"{mark}{value / divisor:,.1f} {unit}" for value in (spread.mean, spread.peak))]

    rows = [
        row("CPU", hardware.cpu_percent, "%"),
        row("Memory", hardware.memory_used_bytes, "GB", _GB),
        row("Swap", hardware.swap_used_bytes, "GB", _GB),
    ]
    for gpu in hardware.gpus:
        name = f"GPU {gpu.index}"
        power = "power, CPU included" if gpu.power_includes_cpu else "power"
        memory = "memory, shared with the CPU" if gpu.is_memory_shared else "memory"
        rows += [
            row(f"{name} temperature ({gpu.name or 'unnamed'})", gpu.temperature_c, "°C"),
            row(f"{name} utilisation", gpu.utilisation_percent, "%"),
            row(f"{name} {power}", gpu.power_w, "W", is_estimate=gpu.power_is_estimate),
            row(f"{name} {memory}", gpu.memory_used_bytes, "GB", _GB),
            [
                f"{name} throttling",
                "",
                _NOT_AVAILABLE if gpu.throttling is None else ", ".join(gpu.throttling) or "none",
            ],
        ]
    if hardware.joules_per_token is not None:
        over = plural(hardware.turns_with_energy, "turn")
        rows.append(
            [
                f"Energy per completion token, over {over} that ran alone",
                joules_text(hardware.joules_per_token, hardware),
                "",
            ]
        )
    return Table(["Reading", *figures("Mean", "Peak")], rows if hardware.gpus else [*rows, row("GPU", None, "")])
