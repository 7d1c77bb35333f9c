"""Replays and benchmarks: what each set out to do, and a row for each request that it finished."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from captures import jsonio
from captures.errors import NotFound
from captures.output.serialise import fields_of
from captures.store.database import NO_LIMIT, Database, decoding, upsert

RUN_PREFIX = "run-"
LAST_RUN = "last-run"
# In the name of a session whose requests only prepare a run, such as its warm-up.
SETUP = "setup"
KINDS_THAT_SET_LENGTHS = ("sweep", "probe")
KINDS_WITH_AN_AGENT = ("trial",)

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


class Runs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def save(self, run: Run) -> None:
        self._db.run(_SAVE_RUN, fields_of(run, Run) | {"details": jsonio.dumps(run.details).decode()})

    def status(self, run: Run) -> str:
        return "finished" if run.ended_at else "running" if self._db.is_alive(run.writer) else "interrupted"

    def listed(self, run: Run) -> ListedRun:
        plan, sources, planned = run.details["contract"], run.details.get("sources"), run.details.get("planned")
        names = [backend["name"] for backend in plan["backends"]]
        if sources is None or planned is None:
            # From before these counts were kept, when every run was a replay.
            turns = [source["turns"] for source in plan["sources"]]
            sources, planned = len(turns), plan["repeats"] * len(names) * sum(turns)
        status, done = self.status(run), self.count_rows(run.id)
        return ListedRun(run.id, run.kind, run.started_at, status, names, sources, done, planned)

    def newest(self, limit: int | None = None) -> list[Run]:
        return self._runs("ORDER BY started_at DESC LIMIT ?", limit or NO_LIMIT)

    def find(self, run: str) -> Run | None:
        return next(iter(self._runs("WHERE id = ?", run)), None)

    def sets_lengths(self, run: str, session: str) -> bool:
        """Whether the run gives this session's requests token limits that it means them to reach."""
        if re.search(rf"\.{SETUP}(?:\.[0-9a-f]{{4}})?\Z", session):
            return True
        return self._db.value("SELECT kind FROM runs WHERE id = ?", (run,)) in KINDS_THAT_SET_LENGTHS

    def has_an_agent(self, run: str) -> bool:
        """Whether a real agent sends its requests, and so tries again after a guard's cut."""
        return self._db.value("SELECT kind FROM runs WHERE id = ?", (run,)) in KINDS_WITH_AN_AGENT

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
