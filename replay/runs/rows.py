"""What a run stores: a row for each request, or a result for each case. Both outlive their exchanges."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TypeVar

from captures.checks.finding import INVALID_CALL, OF_HISTORY
from captures.errors import StoreError
from captures.jsonio import Json, shorten
from captures.output.serialise import from_json, to_json
from captures.output.sharing import Hidden, Keyword, Safe
from captures.sessions.cache.past import cached_of
from captures.sessions.records import TurnRecord
from captures.store import Store
from captures.store.raw import LOST_PREFIX
from captures.wire.reply import whole_prompt
from replay.runs.agreement import Agreement

PROMPT_CUT = "context_truncated"
# In tokens, what chat templates put before the first text of a request.
_SHORT_OPENING, _LONG_OPENING = 32, 128


@dataclass(slots=True, kw_only=True)
class Row:
    """One request, with all that the results need."""

    backend: Safe
    source: Safe
    repeat: int
    # As stored, its place among the turns that were sent, from 1. `as_numbered_in_show` gives the one for a reader.
    turn: int
    exchange: Safe
    session: Safe
    recorded_exchange: Safe | None = None
    # The first that its session sent, or the first after a resume, so nothing of it was cached.
    is_first: bool = False
    outcome: Safe
    stop: Safe | None = None
    error: str | None = None
    finish_reason: Keyword | None = None
    ttft_s: float | None = None
    load_s: float | None = None
    first_visible_s: float | None = None
    decode_tok_s: float | None = None
    decode_is_estimate: bool = False
    prefill_tok_s: float | None = None
    prefill_is_estimate: bool = False
    after_ttft_tok_s: float | None = None
    wall_tok_s: float | None = None
    duration_s: float | None = None
    is_suspect: bool = False
    suspect: list[Safe] = field(default_factory=list)
    # The run meant it to be cold, and the backend had it cached. Set when a receipt is made.
    is_cache_hit: bool = False
    # The request set none, so the backend used its own.
    at_default_temperature: bool = False
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    calls: int = 0
    valid_calls: int = 0
    findings: dict[Safe, int] = field(default_factory=dict)
    # The kind of finding that shows the reply to be neither a call nor an answer.
    no_step: Safe | None = None
    # None where the recording has nothing to agree with.
    same_decision: bool | None = None
    same_tool: bool | None = None
    same_arguments: bool | None = None
    difference: Hidden | None = None
    differing_arguments: list[str] = field(default_factory=list)
    # A digest of its calls, to set against its other repeats.
    step: str | None = None

    @property
    def has_failed(self) -> bool:
        return self.outcome not in ("ok", "no_reply")

    @property
    def ran_out_of_time(self) -> bool:
        """Its times are then lower bounds. Leaving them out would make the slower backend look faster."""
        return self.stop is not None and self.stop not in ("error_cap", "budget")

    @property
    def prompt_was_cut(self) -> bool:
        """The backend then had less to read, so its speed cannot be set against another's."""
        return PROMPT_CUT in self.findings

    @property
    def found_cache(self) -> bool:
        """Whether more was cached than the template's own opening, which comes before any nonce."""
        prompt = whole_prompt(self.prompt_tokens, self.cached_tokens) or math.inf
        opening = max(prompt / 20, min(max(prompt / 4, _SHORT_OPENING), _LONG_OPENING))
        return (self.cached_tokens or 0) > min(opening, 0.8 * prompt)

    def take(self, agreement: Agreement) -> None:
        """A failed turn agrees with nothing."""
        self.same_decision = agreement.same_decision and not self.has_failed
        self.same_tool = agreement.same_tool and not self.has_failed
        self.same_arguments = agreement.same_arguments and not self.has_failed
        self.difference = f"{self.outcome}: {self.error}" if self.has_failed else agreement.summary
        if not self.difference and not self.valid_calls and self.no_step:
            self.same_decision, self.difference = False, f"an answer → {self.no_step}"
        self.differing_arguments = [shorten(one.describe(), 300) for one in agreement.differences[:5]]


_FROM_RECORD = {item.name for item in fields(Row) if hasattr(TurnRecord, item.name)} - {"stop", "findings"}


def load_rows(store: Store, run: str) -> list[Row]:
    # A benchmark keeps the rows of a case inside its result.
    return [from_json(Row, row) for stored in store.runs.rows(run) for row in stored.get("requests", [stored])]


def turn_numbers(store: Store, sessions: Iterable[str]) -> dict[str | None, int]:
    """Returns the number that `show --turn` takes, by exchange id."""
    numbered = (item for session in sessions for item in store.raw.turn_numbers(session).items())
    return {entry.id.removeprefix(LOST_PREFIX): number for entry, number in numbered}


def as_numbered_in_show(store: Store, rows: list[Row]) -> list[Row]:
    """Gives each row the number of its recorded turn, as long as the store has that."""
    numbers = turn_numbers(store, {row.source for row in rows if row.recorded_exchange})
    return [replace(row, turn=numbers.get(row.recorded_exchange, row.turn)) for row in rows]


def row_of(store: Store, seq: int, *, backend: str, source: str, repeat: int, turn: int) -> Row:
    with store.db.reading():
        stored, entry = store.derived.turn(seq), store.raw.entry(seq)
        calls, findings = store.derived.calls_of(seq), store.derived.findings_of(seq)
    if stored is None or stored.outcome is None:
        raise StoreError(f"exchange {entry.id} was not stored whole")
    kinds = Counter(finding.kind for finding in findings if finding.kind not in OF_HISTORY)
    record = stored.record(entry.id, findings)
    row = Row(
        **{name: getattr(record, name) for name in _FROM_RECORD},
        backend=backend,
        source=source,
        repeat=repeat,
        turn=turn,
        exchange=record.id,
        session=stored.session,
        is_first=turn == 1,
        prefill_is_estimate="prefill_tok_s" in record.estimated,
        is_suspect=bool(record.suspect),
        # A call that was written as text is an attempt that failed.
        calls=len(calls) + kinds["leaked_call"],
        valid_calls=sum(INVALID_CALL.isdisjoint(call.kinds) for call in calls),
        findings=dict(kinds),
        no_step=max((finding.kind for finding in findings if finding.is_no_step), default=None),
    )
    row.cached_tokens = cached_of(stored)
    if stored.stop:
        row.stop, row.error = stored.stop.code, stored.stop.reason
    elif row.has_failed:
        row.error = row.error or "the reply ended early"
    return row


@dataclass(slots=True, kw_only=True)
class Result:
    """How one backend did on one case. It is stored whole or not at all."""

    backend: Safe
    source: Safe
    repeat: int
    category: Safe | None = None
    # From 0 to 1, where only 1 passes. None when nothing could decide.
    score: float | None = None
    # Why it did not pass: a short name, and a sentence.
    mode: Safe | None = None
    detail: str | None = None
    # From the start of its first request to the end of its last.
    started_at: float | None = None
    wall_s: float | None = None
    # What the kind of benchmark has to add. Its subclass names a TypedDict here.
    facts: Mapping[str, object] = field(default_factory=dict)
    requests: list[Row] = field(default_factory=list)

    @property
    def passed(self) -> bool | None:
        return None if self.score is None else self.score == 1

    @property
    def is_suspect(self) -> bool:
        return any(row.is_suspect for row in self.requests)

    @property
    def name(self) -> str:
        return f"{self.source} #{self.repeat}" if self.repeat > 1 else self.source

    def decide(self, mode: str | None = None, detail: str | None = None) -> None:
        """It passes when there is no mode of failure."""
        self.score, self.mode, self.detail = float(mode is None), mode, detail

    def to_row(self) -> Json:
        return {name: to_json(getattr(self, name)) for name in _FIELDS} | {"turn": 0}

    def to_json(self) -> Json:
        """As a receipt has it, where the requests are listed apart."""
        own = {name: getattr(self, name) for name in _FIELDS if name not in ("facts", "requests")}
        return own | {"passed": self.passed, "is_suspect": self.is_suspect, **to_json(self.facts)}


_FIELDS = [item.name for item in fields(Result)]
AnyResult = TypeVar("AnyResult", bound=Result)


def load_results(store: Store, run: str, kind: type[AnyResult]) -> list[AnyResult]:
    return [from_json(kind, stored) for stored in store.runs.rows(run)]
