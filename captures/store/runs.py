"""Replays and benchmarks: what each set out to do, and a row for each request that it finished."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from typing import Any

from captures import jsonio
from captures.errors import NotFound
from captures.output.serialise import fields_of
from captures.store.database import NO_LIMIT, Database, decoding, upsert

RUN_PREFIX = "run-"
LAST_RUN = "last-run"
# In the name of a session whose requests only prepare a run, such as its warm-up.
SETUP = "setup"
# In a finished run's details: each condition that failed, with the place of its backend in the plan.
FAILED_GATES = "failed_gates"

# Analysis needs these, and it cannot import `replay.kinds`.
_KINDS_THAT_SET_LENGTHS = ("sweep", "probe")
_KEY = ("backend", "source", "repeat", "turn")
_SAVE_RUN = upsert("runs", ["id", "kind", "started_at", "ended_at", "writer", "details"], key=["id"])
_SAVE_ROW = upsert("run_rows", ["run", *_KEY, "details"], key=["run", *_KEY])


def suite_id(session: str) -> str:
    """Of the run that holds the scores attached to a session."""
    return RUN_PREFIX + sha256(f"scores of {session}".encode()).hexdigest()[:12]


@dataclass(slots=True)
class Run:
    id: str
    kind: str
    started_at: float
    ended_at: float | None
    # The lock of the process that is working on it.
    writer: str | None
    details: dict[str, Any]

    @property
    def sets_lengths(self) -> bool:
        """Whether it gives its requests token limits that it means them to reach."""
        return self.kind in _KINDS_THAT_SET_LENGTHS


@dataclass(slots=True)
class FailedGate:
    condition: str
    backend: str


@dataclass(slots=True)
class ListedRun:
    """A run in one line, for which its kind need not be loaded."""

    run: str
    kind: str
    started_at: float
    status: str
    backends: list[str]
    # For a benchmark, its cases and the attempts at them.
    sessions: int
    turns: int
    planned_turns: int
    # The conditions of its own gates.
    fail_if: list[str]
    # None until the finished run has been checked against them.
    failed_gates: list[FailedGate] | None


class Runs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def save(self, run: Run) -> None:
        self._db.run(_SAVE_RUN, fields_of(run, Run) | {"details": jsonio.dumps(run.details).decode()})

    def status(self, run: Run) -> str:
        return "finished" if run.ended_at else "running" if self._db.is_alive(run.writer) else "interrupted"

    def listed(self, run: Run) -> ListedRun:
        plan, sources, planned = run.details["contract"], run.details.get("sources"), run.details.get("planned")
        names = _backends(run)
        if sources is None or planned is None:
            # From before these counts were kept, when every run was a replay.
            turns = [source["turns"] for source in plan["sources"]]
            sources, planned = len(turns), plan["repeats"] * len(names) * sum(turns)
        status, done = self.status(run), self.count_rows(run.id)
        gates, failed = run.details.get("fail_if", []), _failed_gates(run, names)
        return ListedRun(run.id, run.kind, run.started_at, status, names, sources, done, planned, gates, failed)

    def newest(self, limit: int | None = None) -> list[Run]:
        # Only the ids are sorted, since a plan can hold megabytes of cases.
        chosen = "SELECT id FROM runs ORDER BY started_at DESC LIMIT ?"
        return self._runs(f"WHERE id IN ({chosen}) ORDER BY started_at DESC", limit or NO_LIMIT)

    def running(self) -> list[Run]:
        writers = self._db.column("SELECT DISTINCT writer FROM runs WHERE ended_at IS NULL AND writer IS NOT NULL")
        alive = filter(self._db.is_alive, writers)
        return [run for writer in alive for run in self._runs("WHERE ended_at IS NULL AND writer = ?", writer)]

    def matching(self, words: str, limit: int) -> list[Run]:
        """The newest whose id, kind or backends' names have `words`, which are in lower case."""
        pattern = "%" + re.sub(r"[^a-z0-9 .-]+", "%", words) + "%"
        query = "SELECT id FROM runs WHERE lower(id || ' ' || kind || ' ' || details) LIKE ? ORDER BY started_at DESC"
        likely = filter(None, map(self.find, self._db.column(query, (pattern,))))
        found = (run for run in likely if any(words in name.lower() for name in (run.id, run.kind, *_backends(run))))
        return list(islice(found, limit))

    def find(self, run: str) -> Run | None:
        return next(iter(self._runs("WHERE id = ?", run)), None)

    def exists(self, run: str) -> bool:
        return self._db.one("SELECT id FROM runs WHERE id = ?", (run,)) is not None

    def sets_lengths(self, run: str, session: str) -> bool:
        """Whether the run gives this session's requests token limits that it means them to reach."""
        if re.search(rf"\.{SETUP}(?:\.[0-9a-f]{{4}})?\Z", session):
            return True
        return self._db.value("SELECT kind FROM runs WHERE id = ?", (run,)) in _KINDS_THAT_SET_LENGTHS

    def has_an_agent(self, run: str) -> bool:
        """Whether a real agent sends its requests, and so tries again after a guard's cut."""
        return bool((stored := self.find(run)) and stored.details.get("has_an_agent"))

    def defeats_cache(self, run: str, session: str) -> bool:
        """Whether the run means this session's prompts to be read whole. One that is not on record may have."""
        if self.sets_lengths(run, session) or not (stored := self.find(run)):
            return True
        return jsonio.as_dict(stored.details.get("contract")).get("cache") == "cold"

    def resolve(self, reference: str) -> Run:
        if reference in ("last", LAST_RUN):
            matches = self.newest(1)
        else:
            prefix = RUN_PREFIX + jsonio.clean(reference).removeprefix(RUN_PREFIX)
            matches = self._runs("WHERE substr(id, 1, length(?1)) = ?1 ORDER BY id LIMIT 4", prefix)
        if len(matches) > 1:
            raise NotFound(f"{reference!r} starts several runs' ids ({', '.join(r.id for r in matches)}); give more")
        if not matches:
            raise NotFound(f"no run is named {reference!r}; `tachograph runs` lists them")
        return matches[0]

    def add_row(self, run: str, row: dict[str, Any]) -> None:
        rest = jsonio.dumps({name: value for name, value in row.items() if name not in _KEY}).decode()
        self._db.run(_SAVE_ROW, {name: row.get(name) for name in _KEY} | {"run": run, "details": rest})

    def rows(self, run: str) -> Iterator[dict[str, Any]]:
        for row in self._db.all("SELECT * FROM run_rows WHERE run = ? ORDER BY rowid", (run,)):
            with decoding(f"a row of {run}"):
                whole = {name: row[name] for name in _KEY} | jsonio.loads(row["details"])
            yield whole

    def count_rows(self, run: str) -> int:
        return int(self._db.value("SELECT count(*) FROM run_rows WHERE run = ?", (run,)))

    def forget(self, run: str) -> None:
        self._db.delete("run_rows", "run = ?", (run,))
        self._db.delete("runs", "id = ?", (run,))

    def _runs(self, clause: str, *parameters: object) -> list[Run]:
        rows = self._db.all(f"SELECT * FROM runs {clause}", parameters)
        with decoding("a run"):
            return [Run(**(dict(row) | {"details": jsonio.loads_exact(row["details"])})) for row in rows]


def _backends(run: Run) -> list[str]:
    return [backend["name"] for backend in run.details["contract"]["backends"]]


def _failed_gates(run: Run, backends: list[str]) -> list[FailedGate] | None:
    try:
        return [FailedGate(str(condition), backends[place]) for condition, place in run.details[FAILED_GATES]]
    except (LookupError, TypeError, ValueError):
        # An imported run may hold anything here.
        return None
