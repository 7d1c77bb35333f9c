"""All that is said about a session. `show --json` prints it in brief, and a report in full."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from captures.agents.base import Role
from captures.checks.finding import Finding
from captures.exchange import Stop
from captures.output.sections import Tone
from captures.output.serialise import IF_SET, IN_BRIEF, IN_FULL, NEVER
from captures.output.sharing import AS_IT_IS, Hidden, Keep, ModelName, Safe, ToolName
from captures.prompts.stored import LargePrompt, SessionPrompts
from captures.servers.refusals import Problem
from captures.sessions.records import CallStatus, CheckResult, ExpectedFile, Launch, TurnRecord
from captures.snapshots.records import FileChange, LeftOut
from captures.store.usage import Session
from captures.wire.reply import whole_prompt
from replay.ranking.scores import AttachedScores
from tachograph.records import Cause
from tachograph.views.changes import RequestDiff
from tachograph.views.hardware import Hardware
from tachograph.views.intervals import Interval


@dataclass(slots=True)
class TimeSplit:
    waiting_s: float = 0
    reasoning_s: float = 0
    output_s: float = 0
    not_streamed_s: float = 0
    # Imported replies, of which only the whole time is known.
    untimed_s: float = 0
    tools_s: float = 0
    side_calls_s: float = 0
    # The person, the agent's own work, and pauses before a retry.
    between_turns_s: float = 0
    # Requests that waited for the guards' verdict, for memory or for a snapshot.
    proxy_s: float = 0
    # Turns with suspect timing, and the time before a turn in which the proxy stood still.
    suspect_s: float = 0
    # As the server announced it. It is not in `waiting_s`.
    load_s: float = 0


@dataclass(slots=True)
class Clock:
    """Seconds from the start of the session."""

    start_s: float = 0
    end_s: float = 0
    # From its end until its results came, less the side calls and the subagents that the agent waited for.
    tools: Annotated[list[Interval], AS_IT_IS] = field(default_factory=list)


@dataclass(slots=True)
class Queue:
    """A turn's wait for the backend to be free."""

    seconds: float
    # The request whose end it waited for.
    session: Safe
    turn: int | None
    role: Safe
    model: ModelName | None
    ahead: int
    slots: int | None
    # Nothing says how many requests the server runs at once, so only the times show it.
    is_inferred: bool


@dataclass(slots=True)
class Circumstances:
    """What causes need to know of a turn, beside its figures."""

    is_retry: bool = False
    # The server's own word for how long it took to read the prompt, and to load the model.
    prefill_s: float | None = None
    load_s: float | None = None
    # A lookup had just said that the model was not loaded.
    was_unloaded: bool = False
    reasoning_tokens: int | None = None
    reasoning_is_estimate: bool = False
    # From the last token of a reply that did not end well to its end.
    silence_s: float | None = None
    problem: Problem | None = None
    queue: Queue | None = None
    throttling: list[Safe] = field(default_factory=list)


@dataclass(slots=True)
class Said:
    role: str
    text: str
    # How many more characters it has.
    left_out: int
    # Its number among the request's messages, if it is one of them.
    index: int | None = field(metadata=NEVER)


@dataclass(slots=True)
class Starter:
    """The call that started a subagent."""

    turn: int
    tool: ToolName
    call_id: str | None


@dataclass(slots=True)
class Evictor:
    """The request that reached a backend between two turns."""

    turn: int
    is_of_this_session: bool
    # The id of another session.
    session: str | None
    prompt_tokens: int | None


@dataclass(slots=True)
class CacheEvidence:
    # The turn whose prompt was read again.
    earlier_turn: int
    diff: RequestDiff | None
    evictor: Evictor | None


@dataclass(slots=True, kw_only=True)
class TurnFacts(TurnRecord):
    FIRST_FIELDS: ClassVar = "turn id conversation started_at role model outcome stop".split()
    turn: int
    # The id of the exchange that opened its conversation.
    conversation: Safe
    # The turn before it in its conversation.
    previous_turn: int | None = None
    # It is the first turn of an agent or a subagent. A side call starts none.
    starts_conversation: bool = False
    started_by: Starter | None = None
    # Set where the model changes: that of the turn before, of the turn that started it, or of the last main turn.
    previous_model: ModelName | None = None
    seq: int = field(metadata=NEVER)
    is_imported: bool = field(metadata=NEVER)
    # Of the kinds of finding that the cap counts by themselves, as in `CallFacts`.
    error_numbers: dict[Safe, int] = field(metadata=NEVER)
    clock: Clock = field(default_factory=Clock, metadata=NEVER)
    circumstances: Circumstances = field(default_factory=Circumstances, metadata=NEVER)
    at_s: float | None = field(default=None, metadata=IN_FULL)
    # Its own time, and what followed until the next main turn.
    spans: TimeSplit = field(default_factory=TimeSplit, metadata=IN_FULL)
    calls: list[ToolName] = field(default_factory=list, metadata=IN_FULL)
    # Only on the few turns that stand as examples of a cause.
    cache_evidence: CacheEvidence | None = field(default=None, metadata=NEVER)
    # The rest is known once its bodies and the telemetry have been read.
    gaps: list[Safe] = field(default_factory=list, metadata=IN_FULL)
    words: Annotated[list[Said], Keep(lambda *_: [])] = field(default_factory=list, metadata=IN_FULL)
    # Seconds, and the characters that had come by then.
    arrival: list[list[float]] = field(default_factory=list, metadata=IN_FULL)
    overlaps: bool = field(default=False, metadata=IN_FULL)
    was_throttled: bool = field(default=False, metadata=IN_FULL)
    joules: float | None = field(default=None, metadata=IN_FULL)
    joules_is_estimate: bool = field(default=False, metadata=IN_FULL)
    # The message of the first cause that lost time in it.
    slow_because: Safe | None = field(default=None, metadata=IN_FULL)

    @property
    def name(self) -> str:
        return str(self.turn) if self.role == "main" else f"{self.turn} ({self.role})"

    @property
    def is_background(self) -> bool:
        """The agent does not wait for it."""
        return self.role in (Role.TITLE, Role.REVIEW)

    @property
    def whole_prompt(self) -> int:
        return whole_prompt(self.prompt_tokens, self.cached_tokens)

    @property
    def cache_loss(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.kind == "cache_lost"), None)

    def has(self, kind: str) -> bool:
        return any(finding.kind == kind for finding in self.findings)


@dataclass(slots=True)
class CallFacts:
    turn: int
    id: str | None
    name: ToolName
    arguments_preview: str
    status: CallStatus
    detail: str
    # Its place among the errors that the cap counts, if it is one.
    error_number: int | None
    # Its result shows neither success nor failure.
    is_unread: bool
    # It puts a question to the person.
    asks: bool = field(metadata=NEVER)


@dataclass(slots=True)
class Typical:
    """Of the main turns. Those with suspect timing are left out of the medians."""

    median_ttft_s: float | None
    median_decode_tok_s: float | None
    decode_is_estimate: bool
    cache_hit_rate: float | None
    suspect_turns: int
    suspect_reasons: dict[Safe, int]


@dataclass(slots=True)
class ServedModel:
    """As of the model's last turn. None is unknown."""

    model: ModelName | None
    server: Safe | None
    context_tokens: int | None
    slots: int | None
    supports_tools: bool | None


@dataclass(frozen=True, slots=True)
class ChangedFile(FileChange):
    # The main turn after which it changed, or the first and last of several if a snapshot between them failed.
    # None before a run's first turn.
    turn: int | None
    last_turn: int | None


@dataclass(slots=True, kw_only=True)
class FolderFacts:
    """What the snapshots show."""

    changes: list[ChangedFile] = field(default_factory=list)
    # As of the last snapshot.
    left_out: list[LeftOut] = field(default_factory=list)
    # The main turns that have no snapshot.
    turns_without: list[int]
    # One was taken when the agent ended.
    has_last: bool
    is_readable: bool = True
    problems: list[Hidden]


@dataclass(slots=True)
class Verdict:
    state: Tone
    title: Safe
    reason: Safe


@dataclass(slots=True, kw_only=True)
class SessionFacts:
    # Blank until `add_conclusions`, as the causes, the notes, the strengths and the weaknesses are.
    verdict: Verdict = field(default_factory=lambda: Verdict("neutral", "", ""), metadata=IN_FULL)
    kind: Literal["session"] = field(default="session", metadata=IN_FULL)
    session: Session
    causes: list[Cause] = field(default_factory=list)
    # On what no cause covers.
    notes: list[Safe] = field(default_factory=list, metadata=IN_FULL)
    agent: Safe | None = None
    conversations: int
    # None if an imported turn came with no time.
    wall_s: float | None
    time: TimeSplit
    turns: list[TurnFacts]
    calls: list[CallFacts]
    unread_results: int
    launches: list[Launch] = field(metadata=IN_BRIEF)
    scores: AttachedScores | None
    # How many damage has taken whole.
    lost_exchanges: int
    damage: Safe | None = field(metadata=IN_FULL)
    # Of the last command, unless turns came after it.
    exit_status: int | None = field(metadata=IN_FULL)
    deliverables: list[ExpectedFile] = field(metadata=IN_FULL)
    check: CheckResult | None = field(default=None, metadata=IF_SET)
    ended_by: Stop | None = field(default=None, metadata=IF_SET)
    # Nothing shows that its agent has quit.
    may_go_on: bool = field(default=False, metadata=NEVER)
    figures: Typical = field(metadata=IN_FULL)
    # The last turn that a reset took out of the counts.
    reset_after: int | None = field(metadata=NEVER)
    backends: list[Safe] = field(default_factory=list, metadata=IN_FULL)
    servers: list[ServedModel] = field(default_factory=list)
    folder: FolderFacts | None = field(default=None, metadata=IF_SET)
    limits: Annotated[dict[str, Any], AS_IT_IS] = field(default_factory=dict, metadata=IN_FULL)
    large_prompts: list[LargePrompt] = field(default_factory=list, metadata=NEVER)
    prompts: SessionPrompts | None = field(default=None, metadata=IN_FULL)
    hardware: Hardware | None = field(default=None, metadata=IN_FULL)
    strengths: list[Safe] = field(default_factory=list, metadata=IN_FULL)
    weaknesses: list[Safe] = field(default_factory=list, metadata=IN_FULL)
    is_redacted: bool = field(default=False, metadata=IN_FULL)

    @property
    def main_turns(self) -> list[TurnFacts]:
        return [turn for turn in self.turns if turn.role == "main"]
