"""What is kept about each turn and each call: for later requests to be set against, and for outputs to show."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, NamedTuple, Protocol

from captures.agents.base import Role
from captures.checks.finding import INVALID_CALL, Finding, found
from captures.exchange import Stop
from captures.output.serialise import IF_SET, fields_of
from captures.output.sharing import REDACTED, FileName, Hidden, Keep, Keyword, ModelName, Safe
from captures.output.text import last_line, listed, marked, seconds
from captures.sessions.conversation import DIGEST_BYTES
from captures.timing import Timing

# Why a body was not read is also why it has no figures, and that reason may quote it.
_Reason = Annotated[str, Keep(lambda reason, turn, _: REDACTED if reason == turn.not_analysed else reason)]


@dataclass(slots=True, kw_only=True)
class Measured(Timing):
    unknown: dict[Safe, _Reason] = field(default_factory=dict)
    suspect: list[Safe] = field(default_factory=list)
    finish_reason: Keyword | None = None
    error: str | None = None
    error_param: str | None = None
    error_code: str | None = None
    cached_tokens: int | None = None
    not_analysed: Hidden | None = None

    @property
    def decode_is_estimate(self) -> bool:
        return "decode_tok_s" in self.estimated

    @property
    def load_note(self) -> str:
        """To follow its TTFT. Empty without a load."""
        if self.load_s is None:
            return ""
        bound = "at least " if "load_s" in self.estimated else ""
        return f" (model load {bound}{marked(seconds(self.load_s), self.suspect)})"


@dataclass(slots=True, kw_only=True)
class Report(Measured):
    """The `report` column of `turns`, so these names are part of the store's format."""

    streamed: bool | None = None
    reasoning_tokens: int | None = None
    # In the server's own units, which for Ollama are nanoseconds. They enter none of the measured times.
    server_timings: dict[str, float] | None = None
    imported_from: str | None = None
    analysis_failed: bool = False
    # The request was not read, and may go on with a conversation.
    is_unread: bool = False
    # The turn that opened its conversation, if another did.
    opened_by: int | None = None
    # The turn whose calls it answers, when its history is not recognised and so it has no parent.
    follows: int | None = None
    # On a subagent's first turn: the turn whose call started it, and that call's position.
    starter_turn: int | None = None
    starter_call: int | None = None
    # A guard stopped it before the client had any of the reply.
    stop_was_the_reply: bool = False
    # The field through which the request depends on what its server remembers.
    server_state: str | None = None
    # As in its exchange.
    held_s: float = 0
    unattended_s: float = 0
    # The length of a completion's prompt.
    prompt_chars: int = 0
    # Of the text of a whole reply.
    answer_digest: str | None = None
    # Set where the reply had reasoning and no figure shows it.
    has_reasoning: bool = False
    # Set where it has no cache hit, and an earlier turn of its conversation had one.
    cache_was_hit: bool = False


@dataclass(slots=True, kw_only=True)
class TurnRecord(Measured):
    """The one projection of a turn. Exports, views, runs, the log and the metrics all read it or extend it."""

    id: Safe
    # None if it was imported from a file that gives no time.
    started_at: float | None
    role: Safe
    model: ModelName | None
    # None while it is in flight.
    outcome: Safe | None
    stop: Stop | None
    prompt_tokens: int | None
    completion_tokens: int | None
    findings: list[Finding]


class Outcome(StrEnum):
    OK = "ok"
    BACKEND_ERROR = "backend_error"
    TRUNCATED = "truncated"
    CLIENT_LEFT = "client_left"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"
    # It was imported without its reply, so nothing says how it went.
    NO_REPLY = "no_reply"
    # The client got all of the reply, and the record has only its start.
    INCOMPLETE = "incomplete"


class CallStatus(StrEnum):
    OK = "ok"
    FAILED = "failed"
    REPAIRED = "repaired"
    UNKNOWN = "unknown"


@dataclass(slots=True)
class Turn:
    """One inference exchange, derived. `seq` is the exchange's place in the store."""

    seq: int
    session: str
    started_at: float
    # As in its exchange, except that `steady_at` is always set.
    steady_at: float
    clock: str | None = None
    uptime_s: float | None = None
    role: Role = Role.MAIN
    # The turn whose conversation this one extends, or sends again.
    parent: int | None = None
    is_retry: bool = False
    # Its messages are those of its parent, and more.
    extends_parent: bool = False
    # No new message from the person: a retry, tool results, or the agent's own prompt to go on.
    is_automatic: bool = False
    has_tools: bool = False
    # One for each message, joined. Empty if the request was not read, or if damage to the store has lost them.
    digests: bytes = b""
    request_key: bytes | None = None
    # Set when a long preamble leads the request, as a later request with the same one may find it cached.
    preamble_key: bytes | None = None
    may_be_cached: bool = False
    model: str | None = None

    # The rest is known once the exchange has ended.
    outcome: Outcome | None = None
    ended_at: float | None = None
    reply_key: bytes | None = None
    # The reply failed or was unusable, so the agent may send the same request again.
    invites_retry: bool = False
    reached_backend: bool = True
    stop: Stop | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    report: Report = field(default_factory=Report)

    # Read from the store: a later turn has this one as its parent.
    is_continued: bool = False

    @property
    def conversation(self) -> int:
        """The turn that opened its conversation. A named session may hold many, as a suite's scenarios are."""
        return self.report.opened_by or self.seq

    @property
    def previous(self) -> int | None:
        """The turn before it in its conversation. For a retry, that is the attempt before."""
        return self.parent or self.report.follows

    @property
    def used_tokens(self) -> int:
        """What it takes of a session's budget. Without usage, only the estimate of the output."""
        estimate = self.report.completion_tokens_estimate or 0
        return (self.prompt_tokens or 0) + (estimate if self.completion_tokens is None else self.completion_tokens)

    @property
    def length(self) -> int:
        """How many messages the request had."""
        return len(self.digests) // DIGEST_BYTES

    def record(self, exchange_id: str, findings: list[Finding]) -> TurnRecord:
        return TurnRecord(
            **fields_of(self.report, Measured),
            id=exchange_id,
            # The store needs a start to order an import. It was not measured.
            started_at=None if "started_at" in self.report.unknown else self.started_at,
            role=self.role.value,
            model=self.model,
            outcome=self.outcome and self.outcome.value,
            stop=self.stop,
            prompt_tokens=self.prompt_tokens,
            completion_tokens=self.completion_tokens,
            findings=findings,
        )


def seconds_between(earlier: Turn, later: Turn) -> float:
    """From start to start. If one proxy stamped both, no change of the wall clock is in it."""
    if earlier.clock == later.clock and earlier.uptime_s is not None and later.uptime_s is not None:
        return later.uptime_s - earlier.uptime_s
    return later.steady_at - earlier.steady_at


def seconds_after(ended: Turn, later: Turn) -> float:
    """From the end of one to the start of the other."""
    return seconds_between(ended, later) - ((ended.ended_at or ended.started_at) - ended.started_at)


# Among a call's kinds: its result came, and shows neither success nor failure.
UNREAD = "unread_result"
# Beside `UNREAD`: it is a shell's output, which lacks an exit code and holds no error message.
NO_STATUS = "no_status"


class Task(NamedTuple):
    """Digests of a text that a call may hand to a subagent, and of a line of the context that it gives, if any."""

    key: str
    context: str


@dataclass(slots=True)
class Call:
    session: str
    # The turn whose reply holds it. For a call seen only in history, the turn that brought its result.
    turn: int
    # None for a call seen only in history.
    position: int | None
    id: str | None
    name: str
    # The first characters. The whole text is in the reply.
    arguments: str
    digest: bytes
    # How many calls in a row, this one included, had this digest.
    streak: int = 1
    # The kinds of finding against it, `tool_error` included, `UNREAD` and `NO_STATUS`.
    kinds: list[str] = field(default_factory=list)
    status: CallStatus = CallStatus.UNKNOWN
    detail: str = ""
    # The turn that brought its result, or went on without one.
    settled_by: int | None = None
    has_result: bool = False
    tasks: list[Task] = field(default_factory=list)
    seq: int | None = None

    @property
    def is_unread(self) -> bool:
        """It may have failed without being counted."""
        return UNREAD in self.kinds and self.status is not CallStatus.FAILED

    @property
    def is_in_doubt(self) -> bool:
        """Its result hints at failure, or was not there to be read whole."""
        return self.is_unread and self.status is CallStatus.UNKNOWN and NO_STATUS not in self.kinds

    @property
    def tool_error(self) -> Finding | None:
        """The finding for a result that says it failed."""
        if "tool_error" not in self.kinds:
            return None
        message, is_valid = f"{self.name or 'a tool'} failed: {self.detail}", INVALID_CALL.isdisjoint(self.kinds)
        return found("tool_error", message, fault=None if is_valid else "model", tool=self.name, call_id=self.id)


def shown_findings(stored: list[Finding], calls: list[Call]) -> list[Finding]:
    """A tool's error is stored with the turn that brought it, and shown at the turn of its call."""
    return [*(one for one in stored if one.kind != "tool_error"), *filter(None, (call.tool_error for call in calls))]


class FileState(StrEnum):
    """Of an expected file. Only the first passes."""

    PRESENT = "present"
    MISSING = "missing"
    EMPTY = "empty"
    NOT_A_FILE = "not a file"
    UNREADABLE = "unreadable"
    STALE = "not written during this session"
    # Where the system did not say whether it was written.
    REDATED = "newer, but with the same content as before"
    # In launches of store format 1, which did not look at the session's earlier runs.
    UNCHANGED = "present, but unchanged by this run"


@dataclass(frozen=True, slots=True)
class ExpectedFile:
    path: FileName
    state: Safe

    @property
    def has_failed(self) -> bool:
        return self.state not in (FileState.PRESENT, FileState.UNCHANGED)


class CheckState(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    # These two say nothing of the agent's work.
    NOT_STARTED = "not started"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True, slots=True)
class CheckResult:
    """Of the command that `--check` ran after the agent."""

    state: Safe
    exit_status: int | None = None
    duration_s: float | None = None
    # The end of what it printed.
    output: str = ""

    @property
    def has_failed(self) -> bool:
        return self.state in (CheckState.FAILED, CheckState.TIMED_OUT)

    def __str__(self) -> str:
        how = {
            CheckState.FAILED: f"failed with status {self.exit_status}",
            CheckState.TIMED_OUT: f"timed out after {seconds(self.duration_s)}",
            CheckState.NOT_STARTED: "could not be started",
            CheckState.INTERRUPTED: "was interrupted",
        }
        said = last_line(self.output) if self.state != CheckState.PASSED else ""
        return listed([f"check {how.get(CheckState(self.state), self.state)}", said], ": ")


# Of `run`, when its command exited 0 but left an expected file unwritten or the check unmet.
UNMET_STATUS = 5


@dataclass(frozen=True, slots=True)
class Launch:
    """A command that `run` or `trial` started in a session."""

    started_at: float
    ended_at: float
    program: str | None = field(default=None, kw_only=True, metadata=IF_SET)
    exit_status: int
    expected_files: list[ExpectedFile]
    check: CheckResult | None = field(default=None, kw_only=True, metadata=IF_SET)
    # Why a trial had to end the command.
    stop: Stop | None = field(default=None, kw_only=True, metadata=IF_SET)

    @property
    def has_failed(self) -> bool:
        """At its task. An exit status does not tell, since a person ends a good chat with Ctrl-C."""
        is_unmet = self.check and self.check.has_failed
        return bool(self.stop or is_unmet or any(file.has_failed for file in self.expected_files))


class Opening(NamedTuple):
    session: str
    # Its first words, in one line, with an ellipsis if there were more.
    words: str


class History(Protocol):
    """The questions that placing a request asks of a store. `session` None means every session without a name."""

    def turn(self, seq: int) -> Turn | None: ...
    def turns_with_request(self, key: bytes, session: str | None) -> list[Turn]: ...
    def turns_with_reply(self, key: bytes, session: str | None) -> list[Turn]: ...
    def last_main_turn(self, session: str) -> Turn | None: ...
    def turns_before(self, turn: Turn, count: int) -> list[Turn]: ...
    def has_preamble(self, key: bytes, before: int) -> bool: ...
    def recent_agents(self, since: float, session: str | None) -> list[Opening]: ...
    def titles_without_a_turn(self, since: float) -> list[Opening]: ...
    def has_title(self, session: str) -> bool: ...
    def calls_with_task(self, key: str, session: str | None) -> list[Call]: ...
    def calls_of(self, turn: int) -> list[Call]: ...
    def call_with_id(self, session: str, call_id: str) -> Call | None: ...
    def last_call(self, session: str) -> Call | None: ...
