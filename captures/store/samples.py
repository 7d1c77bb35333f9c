"""Telemetry, by time. It belongs to a machine, so any session that ran there finds the samples of its own span.

When most must go, those that are kept are real readings, never averages.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import asdict
from itertools import accumulate, groupby

from captures import jsonio
from captures.errors import StoreDamaged
from captures.sample import GpuReading, Sample, Thinned
from captures.store.database import Database, Loss, Row, decoding

IDLE_KEPT_S = 3600
WHOLE_KEPT_S = 86400
_THIN_EVERY_S, _THIN_AT_ONCE = 600, 600
# How long before a sample a request may have begun and still be running.
_LONGEST_REQUEST_S = 6 * 3600
_THINNED = "is_thinned"
_TURN_TIMES = """
SELECT e.started_at, t.ended_at FROM exchanges e JOIN turns t USING (seq) WHERE e.started_at BETWEEN ? AND ?
"""
# A turn's energy is worked out from samples up to this far on each side of it.
MARGIN_S = 3
_STRETCH_S = 60


class _TurnTimes:
    def __init__(self, spans: list[tuple[float, float]]) -> None:
        spans = sorted(spans)
        self._starts = [start for start, _ in spans]
        self._latest_ends = list(accumulate((end for _, end in spans), max))
        self._edges = sorted(moment for span in spans for moment in span)

    def is_near(self, at: float) -> bool:
        begun = bisect_right(self._starts, at + MARGIN_S)
        return begun > 0 and self._latest_ends[begun - 1] + MARGIN_S >= at

    def edges_before(self, at: float) -> int:
        """How many starts and ends of turns have come by then."""
        return bisect_left(self._edges, at)


def _worth_keeping(samples: list[Sample], turns: _TurnTimes) -> set[float]:
    """The times of those that keep each turn's energy, peak temperature and throttling exact, and one a minute."""
    kept: set[float] = set()
    for _, group in groupby(samples, lambda sample: turns.edges_before(sample.at)):
        between_edges = list(group)
        kept |= {between_edges[0].at, between_edges[-1].at}
        for _, stretch in groupby(between_edges, lambda sample: sample.at // _STRETCH_S):
            kept |= _extremes(list(stretch))
    return kept


def _extremes(stretch: list[Sample]) -> set[float]:
    hottest: dict[int, tuple[float, float]] = {}
    throttled: dict[tuple[int, str], float] = {}
    for sample in stretch:
        for gpu in sample.gpus:
            if gpu.temperature_c is not None:
                hottest[gpu.index] = max((gpu.temperature_c, sample.at), hottest.get(gpu.index, (gpu.temperature_c, 0)))
            for cause in gpu.throttling or ():
                throttled.setdefault((gpu.index, cause), sample.at)
    # The extra samples at each end of a request have no rates.
    usual = next((sample for sample in stretch if sample.cpu_percent is not None), stretch[0])
    return {usual.at, *(at for _, at in hottest.values()), *throttled.values()}


class Samples:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._thinned_until = 0.0

    def add(self, samples: list[Sample]) -> None:
        """For a running proxy: it also takes one small step in thinning the old ones."""
        self.put(samples)
        now = samples[-1].at
        self._db.delete("samples", "is_idle AND at < ? AND machine = ?", (now - IDLE_KEPT_S, self._db.machine))
        if now - WHOLE_KEPT_S - self._thinned_until > _THIN_EVERY_S:
            # Set first, so that a bad page among old samples fails one batch and not every one.
            after, self._thinned_until = self._thinned_until, now - WHOLE_KEPT_S
            query = "SELECT * FROM samples WHERE at > ? AND at < ? AND machine = ? ORDER BY at LIMIT ?"
            rows = self._db.all(query, (after, self._thinned_until, self._db.machine, _THIN_AT_ONCE))
            self.thin(rows)
            if len(rows) == _THIN_AT_ONCE:
                self._thinned_until = rows[-1]["at"]

    def put(self, samples: list[Sample]) -> None:
        for sample in samples:
            readings = {name: value for name, value in asdict(sample).items() if value not in (None, [])}
            if sample.gpus:
                readings["gpus"] = [{k: v for k, v in gpu.items() if v is not False} for gpu in readings["gpus"]]
            readings |= {_THINNED: True} if isinstance(sample, Thinned) else {}
            row = (self._db.machine, readings.pop("at"), readings.pop("is_idle"), jsonio.dumps(readings).decode())
            self._db.run("INSERT INTO samples VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", row)

    def between(self, start: float, end: float, machine: str | None = None) -> list[Sample]:
        """By default, of this machine."""
        query = "SELECT * FROM samples WHERE at BETWEEN ? AND ? AND machine = ? ORDER BY at"
        return self._readable(self._db.all(query, (start, end, self._db.machine if machine is None else machine)))

    def any_throttled(self, start: float, end: float) -> bool:
        """On any machine. It is far quicker than reading the samples."""
        query = "SELECT 1 FROM samples WHERE at BETWEEN ? AND ? AND CAST(readings AS TEXT) LIKE ? LIMIT 1"
        return bool(self._db.value(query, (start, end, '%"throttling":["%')))

    def machines_of(self, session: str) -> list[str]:
        """Those whose proxies served it."""
        query = "SELECT DISTINCT machine FROM exchanges WHERE session = ? AND api IS NOT NULL ORDER BY 1"
        return self._db.column(query, (session,))

    def machines_busy(self, start: float, end: float, backends: set[str]) -> list[str]:
        """Those whose proxies sent a request to one of these backends in that time."""
        query = "SELECT DISTINCT machine, backend FROM exchanges WHERE started_at BETWEEN ? AND ? AND api IS NOT NULL"
        return sorted({machine for machine, backend in self._db.all(query, (start, end)) if backend in backends})

    def first_needed_at(self) -> float:
        """No session has a use for older ones."""
        first: float | None = self._db.value("SELECT min(started_at) FROM sessions")
        return float("inf") if first is None else first - 60

    def page(self, after: float, before: float, limit: int) -> Sequence[Row]:
        """The oldest in that time, of every machine."""
        query = "SELECT * FROM samples WHERE at > ? AND at < ? ORDER BY at LIMIT ?"
        rows = self._db.all(query, (after, before, limit))
        if len(rows) < limit:
            return rows
        # The next page starts after the last time, which two machines may share.
        last = rows[-1]["at"]
        earlier = [row for row in rows if row["at"] < last]
        return [*earlier, *self._db.all("SELECT * FROM samples WHERE at = ?", (last,))]

    # Each of these takes a page, and returns how many of its rows it removed.

    def drop(self, rows: Sequence[Row]) -> int:
        return sum(self._keep_only(own, set()) for own in _by_machine(rows))

    def drop_outside_turns(self, rows: Sequence[Row]) -> int:
        turns = self._turns_around(rows)
        return sum(self._keep_only(own, {r["at"] for r in own if turns.is_near(r["at"])}) for own in _by_machine(rows))

    def thin(self, rows: Sequence[Row]) -> int:
        turns = self._turns_around(rows)
        return sum(self._keep_only(own, _worth_keeping(self._readable(own), turns)) for own in _by_machine(rows))

    def _turns_around(self, rows: Sequence[Row]) -> _TurnTimes:
        if not rows:
            return _TurnTimes([])
        span = (rows[0]["at"] - _LONGEST_REQUEST_S, rows[-1]["at"] + MARGIN_S)
        return _TurnTimes([(start, end or float("inf")) for start, end in self._db.all(_TURN_TIMES, span)])

    def _keep_only(self, rows: list[Row], kept: set[float]) -> int:
        """Marks the neighbours of each stretch that goes, so that a report knows of it."""
        machine, removed = rows[0]["machine"], 0
        for is_kept, group in groupby((row["at"] for row in rows), kept.__contains__):
            if not is_kept:
                times = list(group)
                stretch = (times[0], times[-1], machine)
                removed += self._db.delete("samples", "at BETWEEN ? AND ? AND machine = ?", stretch)
                self._mark("at < ? ORDER BY at DESC", times[0], machine)
                self._mark("at > ? ORDER BY at", times[-1], machine)
        return removed

    def _mark(self, clause: str, at: float, machine: str) -> None:
        nearest = self._db.all(f"SELECT * FROM samples WHERE machine = ? AND {clause} LIMIT 1", (machine, at))
        # Across a longer pause, it belongs to other work.
        for sample in self._readable(nearest):
            if not isinstance(sample, Thinned) and abs(sample.at - at) < 2 * MARGIN_S:
                readings = jsonio.dumps(jsonio.loads(nearest[0]["readings"]) | {_THINNED: True}).decode()
                update = "UPDATE samples SET readings = ? WHERE at = ? AND machine = ?"
                self._db.run(update, (readings, sample.at, machine))

    def _readable(self, rows: Sequence[Row]) -> list[Sample]:
        found = []
        for row in rows:
            try:
                found.append(sample_of(row))
            except StoreDamaged as error:
                self._db.note(Loss(error.cause))
        return found


def sample_of(row: Row) -> Sample:
    with decoding(f"the sample of time {row['at']}"):
        readings = jsonio.loads(row["readings"])
        gpus = [GpuReading(**gpu) for gpu in readings.pop("gpus", [])]
        kind = Thinned if readings.pop(_THINNED, False) else Sample
        return kind(row["at"], **readings, gpus=gpus, is_idle=bool(row["is_idle"]))


def _by_machine(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row["machine"], []).append(row)
    return list(groups.values())
