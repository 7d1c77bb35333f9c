"""Scores that another harness gave, as a run: beside the timing and the findings of the session that it made."""

import re
import time
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from captures.errors import BadInput
from captures.jsonio import Json
from captures.output.sections import Section
from captures.output.serialise import from_json, to_json
from captures.output.sharing import REDACTED, Safe
from captures.output.text import plural
from captures.store import Store
from captures.store.runs import Run, suite_id
from captures.store.usage import session_totals
from replay.cases.score import Score, key_of
from replay.kinds import Kind, load_run
from replay.ranking.receipt import RankedPlan, RankedReceipt
from replay.ranking.scores import suite_of
from replay.results.benchmark import BenchBackend, mean_temperature
from replay.results.choice import Speeds
from replay.results.sections import backends_section
from replay.results.summary import summarise
from replay.runs.names import distinct_names
from replay.runs.plan import Target
from replay.runs.readiness import Readiness
from replay.runs.rows import Result, load_results, row_of
from replay.runs.state import RunState


class Entry(Target):
    """A table of scores may come with no session, and so with no address."""

    # It is in no address, so a label may stay as it was written.
    name: Safe
    url: Safe | None = None  # type: ignore[assignment]
    session: Safe | None = None
    # The user chose its name. None in an import from before this was kept.
    is_named: bool | None = None
    # Its name holds its session's label.
    is_labelled: bool = False


class SuitePlan(RankedPlan):
    unit_name = "task"
    backends: list[Entry]  # type: ignore[assignment]

    def name_sources(self) -> list[str]:
        return []


@dataclass(kw_only=True)
class SuiteState(RunState):
    # By backend, those fields of its results that were copied from its session, so that a ranking outlives that.
    figures: dict[str, Json] = field(default_factory=dict)


@dataclass(kw_only=True)
class SuiteBackend(BenchBackend):
    session: Safe | None = None


@dataclass(init=False)
class SuiteReceipt(RankedReceipt):
    is_measured = False
    plan: SuitePlan

    def __init__(self, store: Store, run: SuiteState) -> None:
        super().__init__(store, run)
        self.backends = [
            from_json(SuiteBackend, to_json(backend) | run.figures.get(entry.name, {}) | {"session": entry.session})
            for backend, entry in zip(self.backends, self.plan.backends, strict=True)
        ]
        self._stand_ins: dict[str, str] = {}

    def rank(self, changes: Json) -> None:
        stand_in = self._stand_ins.get(changes.get("baseline", ""))
        super().rank(changes | {"baseline": stand_in} if stand_in else changes)

    @property
    def speeds(self) -> Speeds:
        return Speeds(self.plan.margin_percent).add_medians(self.sides)

    def drop_foreign_text(self) -> None:
        names = {entry.name for entry in self.plan.backends}
        unused = (name for number in count(1) if (name := f"session-{number}") not in names)
        self._stand_ins = {entry.name: next(unused) for entry in self.plan.backends if entry.is_labelled}
        for backend, entry in zip(self.backends, self.plan.backends, strict=True):
            backend.name = entry.name = self._stand_ins.get(entry.name, entry.name)
        for result in self.results:
            result.backend = self._stand_ins.get(result.backend, result.backend)
            result.mode = result.mode if result.mode in (None, "partial", "failed") else REDACTED

    def describe_plan(self) -> str:
        return f"{plural(len({result.source for result in self.results}), 'task')}, scored by another harness"

    def sections(self) -> list[Section]:
        return [
            *self.ranking_sections(),
            backends_section(self.backends if self.sides else []),
            *self.summaries(),
            self.failed_cases(),
        ]


KIND = Kind("scores import", SuitePlan, None, SuiteReceipt, SuiteState)


class Asked(NamedTuple):
    """The command line, and the conditions of its gates."""

    command: list[str]
    fail_if: list[str]


class Side(NamedTuple):
    entry: Entry
    figures: Json
    results: list[Result]


def attach(store: Store, session: str, scores: list[Score], name: str | None, asked: Asked) -> Run:
    """Tasks that the session has scores for already are replaced, so a suite can be pieced together."""
    with store.db.writing():
        earlier = _sides_of(store, run)[0] if (run := suite_of(store, session)) else None
        entry, figures = _entry_for(store, session, name or (_chosen_name(earlier) if earlier else None))
        fresh = [_result(score, entry.name) for score in scores]
        replaced = {result.source for result in fresh}
        kept = [result for result in (earlier.results if earlier else []) if result.source not in replaced]
        return _save(store, [Side(entry, figures, kept + fresh)], asked, suite_id(session))


def without_session(store: Store, scores: list[Score], name: str | None, asked: Asked) -> Run:
    """One backend for each model in the table."""
    models, sides = list(dict.fromkeys(score.model for score in scores)), []
    names = distinct_names([(len(models) == 1 and name) or model or "scores" for model in models], as_written=[name])
    for model, own in zip(models, names, strict=True):
        entry = Entry(name=own, is_named=len(models) == 1 and bool(name))
        sides.append(Side(entry, {"model": model}, [_result(s, entry.name) for s in scores if s.model == model]))
    with store.db.writing():
        return _save(store, sides, asked)


def combine(store: Store, runs: list[Run], asked: Asked) -> Run:
    with store.db.writing():
        sides = [side for run in runs for side in _sides_of(store, run)]
        _name_side_by_side(store, sides)
        return _save(store, sides, asked)


def _chosen_name(side: Side) -> str | None:
    entry, made_from = side.entry, side.figures.get("model") or side.entry.session or "scores"
    is_default = re.sub(r"[^A-Za-z0-9_.]+", "-", made_from).strip("-._")[-36:].strip("-._") == entry.name
    return entry.name if (not is_default if entry.is_named is None else entry.is_named) else None


def _name_side_by_side(store: Store, sides: list[Side]) -> None:
    """The user's own name for each, or else its model's, which must not read as the label of another session."""
    given = [store.catalog.given_name(side.entry.session) if side.entry.session else None for side in sides]
    own = [_chosen_name(side) or label for side, label in zip(sides, given, strict=True)]
    wanted = [name or side.figures.get("model") or side.entry.name for side, name in zip(sides, own, strict=True)]
    names = []
    for side, label, is_own, name in zip(sides, given, own, wanted, strict=True):
        session, is_shared = side.entry.session, wanted.count(name) > 1
        is_anothers = not is_own and store.catalog.exact(distinct_names([name])[0]) not in (None, session)
        is_unclear = is_anothers or (is_shared and name != label)
        names.append(f"{name}.{label or session[:6]}" if session and is_unclear else name)
        side.entry.is_labelled |= bool(label and (is_unclear or not _chosen_name(side)))
    for side, name in zip(sides, distinct_names(names, as_written=own), strict=True):
        side.entry.name = name


def _sides_of(store: Store, stored: Run) -> list[Side]:
    run = load_run(stored)
    if not (isinstance(run, SuiteState) and isinstance(run.plan, SuitePlan)):
        raise BadInput(f"{stored.id} holds no imported scores; it is a run of the kind {stored.kind}")
    results = load_results(store, run.id, Result)
    return [Side(e, run.figures[e.name], [r for r in results if r.backend == e.name]) for e in run.plan.backends]


def _result(score: Score, backend: str) -> Result:
    result = Result(backend=backend, source=f"{key_of(score.category)}/{score.task}", repeat=1)
    result.category, result.score, result.detail = score.category, score.score, score.detail
    result.mode = None if score.score == 1 else score.failure_mode or ("partial" if score.score else "failed")
    return result


def _entry_for(store: Store, session: str, name: str | None) -> tuple[Entry, Json]:
    turns = store.derived.replayable_turns(session, side_calls=False, only_answered=False)
    rows = [row_of(store, turn.seq, backend="", source=session, repeat=1, turn=n) for n, turn in enumerate(turns, 1)]
    model = ", ".join(session_totals(store, session).models) or None
    url = store.raw.load(turns[0].seq, request=False, response=False).backend if turns else None
    (own,) = distinct_names([name or model or session], as_written=[name])
    entry = Entry(name=own, url=url, session=session, is_named=bool(name))
    heat = mean_temperature(store, url, [(turn.started_at, turn.ended_at) for turn in turns])
    return entry, to_json(summarise(rows)) | {"model": model, "gpu_temperature_c": heat}


def _save(store: Store, sides: list[Side], asked: Asked, id: str | None = None) -> Run:
    results = [replace(result, backend=side.entry.name) for side in sides for result in side.results]
    run = SuiteState.start(store, "suite", SuitePlan(backends=[side.entry for side in sides]), asked.command)
    run.fail_if = asked.fail_if
    run.head.id, run.head.ended_at = id or run.id, time.time()
    run.figures = {side.entry.name: side.figures for side in sides}
    run.readiness = dict.fromkeys(run.figures, Readiness("ok"))
    run.sources, run.planned = len({result.source for result in results}), len(results)
    store.runs.forget(run.id)
    store.runs.save(stored := run.to_stored())
    for result in results:
        store.runs.add_row(run.id, result.to_row())
    return stored
