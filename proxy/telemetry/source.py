"""What each maker's module gives the sampler."""

from abc import ABC, abstractmethod
from typing import Self

from captures.sample import GpuReading

# No real reading is above these.
MAX_CELSIUS, MAX_WATTS, MAX_BYTES = 200, 10_000, 1 << 50


class GpuSource(ABC):
    """One maker's GPUs. `find` and `read` run on a thread that may be abandoned, so they may hang or raise."""

    # Completes a sentence that starts with "because".
    why_no_temperature: str

    @classmethod
    @abstractmethod
    def find(cls) -> Self | None:
        """Returns None on a machine that has no such GPU."""

    @abstractmethod
    def read(self) -> list[GpuReading]:
        """Returns a reading of each GPU, with an index that is steady within this source."""

    def close(self) -> None:  # noqa: B027
        """Ends what it started. Any thread may call it."""


def plausible(value: object, most: float, scale: float = 1) -> float | None:
    """Returns the value times `scale`, if that is a number from zero to `most`."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most / scale:
        return None
    return round(value * scale, 3)


def temperature(value: object, scale: float = 1) -> float | None:
    """A sensor that is missing or off reads as zero."""
    return plausible(value, MAX_CELSIUS, scale) or None


def gpu_name(text: str) -> str | None:
    return text if text and len(text) <= 100 and text.isprintable() else None
