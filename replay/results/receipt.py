"""A run as one document: how it was made, its results, and every row. It can be run again."""

import re
import shlex
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import combinations
from typing import Annotated, ClassVar

from captures.jsonio import Json
from captures.output.sections import Check, Section, Tone
from captures.output.serialise import IN_FULL, NEVER, fields_of, to_json
from captures.output.sharing import REDACTED, Keep, Safe
from captures.output.text import why_suspect
from captures.store import Store
from proxy.settings import Overrides
from replay.results.choice import Speeds
from replay.results.comparison import Comparison, compare
from replay.results.gates import GateResult, apply_gates, parse_gate
from replay.results.summary import METRICS, Summary, summarise
from replay.runs.plan import Plan, Target
from replay.runs.readiness import Readiness
from replay.runs.rows import Row
from replay.runs.state import Host, RunState, Versions

RECEIPT_VERSION = 1
_SMALL_RUN = 10


class SetOverrides(Overrides):
    def to_json(self) -> Json:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(kw_only=True)
class BackendResults(Summary, Readiness):
    FIRST_FIELDS: ClassVar = ("name", "url")
    name: Safe
    url: Safe | None
    overrides: SetOverrides
    joules_per_token: float | None = field(default=None, metadata=IN_FULL)
    energy_is_estimate: bool = field(default=False, metadata=IN_FULL)


@dataclass(slots=True)
class Advice:
    sentences: list[str]
    # Which of them is the verdict.
    headline: int = 0
    recommended: str | None = None

    @property
    def tone(self) -> Tone:
        return "good" if self.recommended else "neutral"

    def to_json(self) -> list[str]:
        return self.sentences


def _outline(command: str, receipt: "Receipt", _: object) -> str:
    """Keeps the command's name, its flags and its numbers. Any other word may be a label, a path or a key."""

    def kept(word: str) -> str:
        if flag := re.fullmatch("(--[a-z-]+)(=.*)?", word, re.DOTALL):
            return f"{flag[1]}={REDACTED}" if flag[2] else word
        return word if word == receipt.kind or re.fullmatch(r"\d{1,9}(\.\d+)?", word) else REDACTED

    words = shlex.split(command)
    return " ".join([*words[:2], *map(kept, words[2:])])


@dataclass(init=False)
class Receipt(ABC):
    """Each kind of run has a subclass, which adds its own fields and says how they are shown."""

    backend_type: ClassVar[type[BackendResults]] = BackendResults
    # False if another program made the requests.
    is_measured: ClassVar[bool] = True

    receipt_version: int
    run: Safe
    kind: Safe
    status: Safe
    started_at: float
    ended_at: float | None
    command: Annotated[str, Keep(_outline)]
    host: Host
    versions: Versions
    plan: Plan
    advice: Advice
    recommended: Safe | None
    backends: Sequence[BackendResults]
    comparisons: list[Comparison]
    rows: list[Row]
    gates: list[GateResult]
    fail_if: list[Safe] = field(metadata=NEVER)
    paused: Safe | None = field(metadata=IN_FULL)
    planned_turns: int = field(metadata=IN_FULL)

    def __init__(self, store: Store, run: RunState, rows: list[Row]) -> None:
        head, plan = run.head, run.plan
        self.receipt_version, self.run, self.kind = RECEIPT_VERSION, run.id, head.kind
        self.status, self.started_at, self.ended_at = store.runs.status(head), head.started_at, head.ended_at
        self.command, self.host, self.versions, self.plan = run.command, run.host, run.versions, plan
        self.rows, self.gates, self.advice = rows, [], Advice([])
        self.recommended, self.fail_if = None, run.fail_if
        for row in rows:
            row.is_cache_hit = plan.is_cold and row.found_cache
        self.paused = run.paused if self.status == "running" else None
        self.planned_turns = run.planned or plan.size * len(plan.backends)
        self.backends = [self._backend(run, target) for target in plan.backends]
        self.comparisons = [
            compare(metric, self.rows_of(a), self.rows_of(b), plan.margin_percent, plan.concurrency)
            for a, b in combinations(self.sides, 2)
            for metric in METRICS
        ]

    def _backend(self, run: RunState, target: Target) -> BackendResults:
        readiness = run.readiness.get(target.name) or Readiness("pending", "the run has not come to it")
        parts = fields_of(readiness, Readiness) | fields_of(summarise(self.rows_of(target.name)), Summary)
        overrides = SetOverrides(**asdict(target.overrides))
        return self.backend_type(name=target.name, url=target.url, overrides=overrides, **parts)

    def rows_of(self, backend: str) -> list[Row]:
        return [row for row in self.rows if row.backend == backend]

    @property
    def sides(self) -> dict[str, Summary]:
        """The backends that have turns, by name."""
        return {backend.name: backend for backend in self.backends if backend.turns}

    @property
    def done(self) -> int:
        """How much of `planned_turns`."""
        return len(self.rows)

    @property
    def is_small(self) -> bool:
        """It plans so little for each backend that shares and breakdowns would only repeat its few results."""
        return self.planned_turns < _SMALL_RUN * len(self.backends)

    @property
    def quoted_sessions(self) -> set[str]:
        """Those whose text it has, beyond what its rows have."""
        return set()

    @property
    def has_results(self) -> bool:
        return any(backend.turns > backend.failed for backend in self.backends)

    def rank(self, changes: Json) -> None:  # noqa: B027
        """Ranks the backends, if its kind does. `changes` are the reader's, to the plan's settings."""

    def drop_foreign_text(self) -> None:  # noqa: B027
        """For `--redact`: takes labels and other programs' text out of fields that are safe in other kinds."""

    def conclude(self) -> None:
        """Writes the advice, and all else that may quote the other fields. It is done again after redaction."""
        self.gates = self.apply_gates()
        self.advice = self.advise()
        self.recommended = self.advice.recommended

    def apply_gates(self) -> list[GateResult]:
        return apply_gates(list(map(parse_gate, self.fail_if)), self)

    @abstractmethod
    def advise(self) -> Advice:
        """It recommends no backend that is among `failed_gates`."""

    @property
    def failed_gates(self) -> dict[str, str]:
        """What to say of each backend that failed one."""
        failed = (gate for gate in reversed(self.gates) if not gate.passed)
        return {gate.backend: f"failed the gate '{gate.condition}'" for gate in failed}

    @property
    def speeds(self) -> Speeds:
        return Speeds(self.plan.margin_percent).add_comparisons(self.comparisons)

    def untimed(self) -> Iterator[str]:
        """Yields a sentence for each kind of turn whose times are left out."""
        if suspect := [f"{b.suspect_turns} of {b.name}'s {b.turns}" for b in self.backends if b.suspect_turns]:
            why = why_suspect(sum((Counter(b.suspect_reasons) for b in self.backends), Counter[str]()))
            yield f"The times of {' and '.join(suspect)} turns are suspect, and left out{why}."
        if hits := [f"{b.cache_hit_turns} of {b.name}'s {b.turns}" for b in self.backends if b.cache_hit_turns]:
            yield f"The cache was hit in {' and '.join(hits)} turns, so they are not timed as cold."
        if self.plan.is_cold and (blind := [b.name for b in self.backends if b.turns and b.cache_hits.rate is None]):
            yield f"No cache count came from {' or '.join(blind)}, so a cache hit would go unnoticed."

    @abstractmethod
    def describe_plan(self) -> str:
        """Returns the plan in a line."""

    @abstractmethod
    def sections(self) -> list[Section]:
        """Returns its tables and charts. Which sections there are must not depend on the results."""

    def records(self) -> list[Json]:
        """Returns the rows of its CSV."""
        return list(map(to_json, self.rows))

    def checks(self) -> Iterator[Check]:
        """Yields its JUnit test cases, apart from the gates."""
        for one in self.backends if self.is_measured else []:
            yield Check(one.name, "answers", None if one.turns > one.failed else one.reason or one.first_failure or "")

    def document(self, *, full: bool = False) -> Json:
        """Returns its JSON. A report has it in full."""
        own = {"contract" if name == "plan" else name: value for name, value in to_json(self, full=full).items()}
        # The long lists last, for whoever reads the file.
        return dict(sorted(own.items(), key=lambda item: item[0] in ("results", "rows")))
