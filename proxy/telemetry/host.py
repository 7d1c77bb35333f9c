"""The machine's processor, memory and disks, and whether a backend is on this machine."""

import socket
import time
import warnings
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from captures.address import is_loopback
from captures.sample import Sample

# The kernel counts in ticks, so a rate over less than this is noise.
_SHORTEST_SPAN_S = 0.5


class Host:
    def __init__(self, captures: Path) -> None:
        import psutil

        self._psutil, self._captures = psutil, captures
        # Some kernels do not count pages swapped in and out, which are not read here.
        warnings.filterwarnings("ignore", "'sin' and 'sout'")
        self._rated_at: float | None = None
        self._disk: tuple[int, int] | None = None

    def read(self) -> Sample:
        psutil, sample, now = self._psutil, Sample(time.time()), time.monotonic()
        with suppress(Exception):
            memory = psutil.virtual_memory()
            sample.memory_used_bytes, sample.memory_total_bytes = memory.total - memory.available, memory.total
        with suppress(Exception):
            sample.swap_used_bytes = psutil.swap_memory().used
        with suppress(OSError):
            sample.disk_free_bytes = psutil.disk_usage(str(self._captures)).free
        span_s = None if self._rated_at is None else now - self._rated_at
        if span_s is None or span_s >= _SHORTEST_SPAN_S:
            self._rated_at = now
            self._read_rates(sample, span_s)
        return sample

    def _read_rates(self, sample: Sample, span_s: float | None) -> None:
        with suppress(Exception):
            # Its first answer is always zero, and only starts the count.
            busy = self._psutil.cpu_percent()
            sample.cpu_percent = busy if span_s else None
        with suppress(Exception):
            if counters := self._psutil.disk_io_counters():
                before, self._disk = self._disk, (counters.read_bytes, counters.write_bytes)
                if before and span_s:
                    sample.disk_read_bytes_s = round(max(0, self._disk[0] - before[0]) / span_s)
                    sample.disk_write_bytes_s = round(max(0, self._disk[1] - before[1]) / span_s)


def is_on_sampled_machine(url: str, *, was_sampled_here: bool) -> bool:
    """Another machine's addresses are not known here, so there only loopback counts."""
    return is_on_this_machine(url) if was_sampled_here else is_loopback(urlsplit(url).hostname or "")


def is_on_this_machine(url: str) -> bool:
    """By its address alone, so a tunnel on loopback passes for a local backend."""
    import psutil

    host = urlsplit(url).hostname or ""
    if is_loopback(host) or host in ("0.0.0.0", "host.docker.internal", socket.gethostname().lower()):
        return True
    return any(address.address == host for addresses in psutil.net_if_addrs().values() for address in addresses)
