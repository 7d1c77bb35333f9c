"""The results of `replay --turn`: each reply beside the recorded one, and how often its faults came back."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from captures import jsonio
from captures.checks.finding import OF_HISTORY
from captures.output import sections as ui
from captures.output import text
from captures.output.addresses import exchange_address
from captures.output.serialise import NEVER
from captures.output.sharing import Hidden, Safe
from captures.reading import read_bodies
from captures.sessions.records import Outcome
from captures.store import Store
from replay.kinds.replay.sources import OneTurn
from replay.results.failure import error_pattern
from replay.results.summary import Summary
from replay.runs.rows import Row, row_of

_WIDTH, _MOST_SHOWN, _MOST_CALLS = 400, 40, 8
# It takes three turns, so it has come back when the text is the recorded one again.
_REPEATED = "repeated_reply"


@dataclass(slots=True)
class TurnReply:
    backend: Safe
    repeat: int
    exchange: Safe
    outcome: Safe
    error: Hidden | None
    findings: list[Safe]
    ttft_s: float | None
    duration_s: float | None
    is_suspect: bool
    prompt_tokens: int | None
    # Both are empty once the exchange has been removed.
    text: Hidden = ""
    calls: list[Hidden] = field(default_factory=list)
    digest: str | None = field(default=None, metadata=NEVER)


@dataclass(frozen=True, slots=True)
class Recurrence:
    backend: Safe
    # A finding's kind, or the outcome of a failed turn.
    kind: Safe
    error: Hidden | None
    was_recorded: bool
    count: int
    # A reply that failed was not checked, so it does not count for a finding.
    of: int


@dataclass(slots=True)
class OneTurnResults:
    number: int
    # None once the recording has been removed.
    recorded: TurnReply | None
    replies: list[TurnReply]
    recurrences: list[Recurrence]
    # Findings of the recorded turn that are about its session, and so cannot come back in one request.
    untested: list[Safe]

    def sentences(self) -> Iterator[str]:
        for backend in dict.fromkeys(reply.backend for reply in self.replies):
            told = [_told(one) for one in self.recurrences if one.backend == backend]
            tries = sum(reply.backend == backend for reply in self.replies)
            yield f"Turn {self.number} on {backend}: {'; '.join(told) or f'no fault in {_tries(tries)}'}."
        if self.untested:
            yield f"The recorded turn also had {', '.join(self.untested)}, which one request cannot test."

    def sections(self) -> list[ui.Section]:
        replies = [*filter(None, [self.recorded]), *self.replies[:_MOST_SHOWN]]
        columns: list[ui.Heading] = ["From", "Reply", "Faults", *ui.figures("Tokens in", "TTFT", "Took", drop=1)]
        left_out = len(self.replies[_MOST_SHOWN:])
        note = f"And {left_out} more, in the receipt." if left_out else ""
        return [ui.table_section("tries", f"Turn {self.number}", ui.Table(columns, list(map(_row, replies))), note)]


def one_turn_results(store: Store, turn: OneTurn, rows: list[Row], recording: Summary) -> OneTurnResults:
    number, findings = turn.number, list(recording.findings)
    failure = next(((kind, recording.first_failure) for kind in recording.failures), None)
    recorded, untested = None, []
    if entry := store.raw.find(turn.exchange):
        recorded = _reply(store, row_of(store, entry.seq, backend="recording", source="", repeat=0, turn=number))
        untested = sorted(OF_HISTORY.intersection(one.kind for one in store.derived.findings_of(entry.seq)))
    replies = [_reply(store, row) for row in rows]
    for reply in replies:
        if _REPEATED in findings and recorded and reply.digest and reply.digest == recorded.digest:
            reply.findings.append(_REPEATED)
    recurrences = [
        one
        for backend in dict.fromkeys(row.backend for row in rows)
        for one in _recurrences([reply for reply in replies if reply.backend == backend], findings, failure)
    ]
    # It goes with a refusal, which is counted.
    return OneTurnResults(number, recorded, replies, recurrences, [kind for kind in untested if kind != "bad_history"])


def _reply(store: Store, row: Row) -> TurnReply:
    head = (row.backend, row.repeat, row.exchange, row.stop or row.outcome, row.error, list(row.findings))
    own = TurnReply(*head, row.ttft_s, row.duration_s, row.is_suspect, row.prompt_tokens)
    if (entry := store.raw.find(row.exchange)) and (turn := store.derived.turn(entry.seq)):
        reply = read_bodies(store.raw.load_what_is_left(turn.seq), turn)[1]
        own.text = jsonio.shorten(reply.content or (reply.reasoning and f"(reasoning) {reply.reasoning}"), _WIDTH)
        own.calls = [jsonio.shorten(f"{call.name} {call.arguments}", _WIDTH) for call in reply.calls]
        own.digest = turn.report.answer_digest
    return own


def _recurrences(
    replies: list[TurnReply], findings: list[str], failure: tuple[str, str | None] | None
) -> Iterator[Recurrence]:
    backend, failed = replies[0].backend, [(r.outcome, r.error) for r in replies if r.outcome != Outcome.OK]
    counts = Counter((kind, error_pattern(error)) for kind, error in failed)
    examples = {(kind, error_pattern(error)): error for kind, error in [*filter(None, [failure]), *failed]}
    for place, ((kind, pattern), error) in enumerate(examples.items()):
        yield Recurrence(backend, kind, error, bool(failure and not place), counts[kind, pattern], len(replies))
    for kind in dict.fromkeys([*findings, *(kind for reply in replies for kind in reply.findings)]):
        judged = [reply for reply in replies if reply.outcome == Outcome.OK or kind in reply.findings]
        yield Recurrence(backend, kind, None, kind in findings, sum(kind in r.findings for r in judged), len(judged))


def _tries(count: int) -> str:
    return "1 try" if count == 1 else f"{count:,} tries"


def _told(one: Recurrence) -> str:
    what = f"{one.kind} ({jsonio.shorten(one.error, 100)})" if one.error else one.kind
    if not one.of:
        return f"{what} could not be checked, as no try was answered"
    return f"{what} {'came back' if one.was_recorded else 'is new,'} in {one.count} of {_tries(one.of)}"


def _row(reply: TurnReply) -> list[ui.Line]:
    said = [reply.text, *(ui.Span(call, "code") for call in reply.calls[:_MOST_CALLS]), reply.error]
    faults = [*([] if reply.outcome == Outcome.OK else [reply.outcome]), *reply.findings]
    return [
        ui.Span(
            f"{reply.backend} #{reply.repeat}" if reply.repeat else reply.backend, link=exchange_address(reply.exchange)
        ),
        ui.stacked([line for line in said if line]),
        ui.stacked([ui.Span(fault, "warn") for fault in faults]) or "none",
        text.count(reply.prompt_tokens),
        *(text.marked(text.seconds(time), reply.is_suspect) for time in (reply.ttft_s, reply.duration_s)),
    ]
