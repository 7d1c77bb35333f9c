"""Telemetry, by time. It belongs to the machine, so any session finds the samples of its own span."""

from dataclasses import asdict

from captures import jsonio
from captures.sample import GpuReading, Sample
from captures.store.database import Database

IDLE_KEPT_S = 3600


class Samples:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, samples: list[Sample]) -> None:
        for sample in samples:
            readings = {name: value for name, value in asdict(sample).items() if value not in (None, [])}
            row = (readings.pop("at"), readings.pop("is_idle"), jsonio.dumps(readings).decode())
            self._db.run("INSERT OR IGNORE INTO samples VALUES (?, ?, ?)", row)
        self._db.run("DELETE FROM samples WHERE is_idle AND at < ?", (samples[-1].at - IDLE_KEPT_S,))

    def between(self, start: float, end: float) -> list[Sample]:
        found = []
        for row in self._db.all("SELECT * FROM samples WHERE at BETWEEN ? AND ? ORDER BY at", (start, end)):
            readings = jsonio.loads(row["readings"])
            gpus = [GpuReading(**gpu) for gpu in readings.pop("gpus", [])]
            found.append(Sample(row["at"], **readings, gpus=gpus, is_idle=bool(row["is_idle"])))
        return found

    def forget_unused(self) -> None:
        """Those older than every session."""
        self._db.run("DELETE FROM samples WHERE at < coalesce((SELECT min(started_at) - 60 FROM sessions), 1e18)")
