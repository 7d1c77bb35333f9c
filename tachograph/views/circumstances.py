"""Reads from the store what causes need, beside a turn's figures. Few bodies are read, and few samples."""

from captures.agents import sender_of
from captures.agents.base import Role
from captures.apis.reader import read_reply
from captures.exchange import header
from captures.reading import read_bodies
from captures.servers.refusals import problem_in
from captures.sessions.records import Outcome, Turn
from captures.store import Store
from captures.store.servers import SessionServers
from captures.timing import CHARS_PER_TOKEN
from captures.wire.reply import Reply
from captures.wire.request import Request
from tachograph.views.facts import Circumstances, ServedModel, TurnFacts
from tachograph.views.hardware import LONGEST_REQUEST_S, Telemetry
from tachograph.views.queues import add_queues

# A reply that came whole or broke off is read only if it took this long.
_WORTH_READING_S = 2
# A lookup that is older says nothing of whether the model is loaded now.
_LOOKUP_HOLDS_S = 120


def agent_of(store: Store, turns: list[Turn]) -> str | None:
    first = next((turn for turn in turns if turn.role is Role.MAIN), None)
    if first is None:
        return None
    exchange = store.raw.load_what_is_left(first.seq, response=False)
    agent = sender_of(read_bodies(exchange, first)[0] or Request(), header(exchange.request_headers, "user-agent"))
    return agent.name if agent else None


def add_circumstances(
    store: Store, session: str, turns: list[tuple[Turn, TurnFacts]], servers: SessionServers, served: list[ServedModel]
) -> None:
    if not turns:
        return
    for turn, facts in turns:
        facts.circumstances = _of_turn(store, turn, facts)
    start, end = min(turn.started_at for turn, _ in turns), max(turn.ended_at or turn.started_at for turn, _ in turns)
    traffic = store.derived.served_between(start - LONGEST_REQUEST_S, end)
    backends = {one.seq: one.backend for one in traffic if one.session == session}
    add_queues(store, turns, traffic, served)
    firsts = {turn.model: (turn, facts) for turn, facts in reversed(turns) if turn.seq in backends}
    for turn, facts in firsts.values():
        since = turn.started_at - _LOOKUP_HOLDS_S
        facts.circumstances.was_unloaded = servers.was_unloaded(turn, backends[turn.seq], since)
    if store.samples.any_throttled(start, end):
        telemetry = Telemetry(store, start, end, set(backends.values()), session)
        for turn, facts in turns:
            facts.circumstances.throttling = telemetry.throttling(turn.started_at, turn.ended_at or turn.started_at)


def _of_turn(store: Store, turn: Turn, facts: TurnFacts) -> Circumstances:
    report, timings = turn.report, turn.report.server_timings or {}

    def seconds(name: str, in_a_second: float) -> float | None:
        return timings[name] / in_a_second if name in timings else None

    found = Circumstances(
        is_retry=turn.is_retry,
        prefill_s=seconds("prompt_ms", 1e3) or seconds("prompt_eval_duration", 1e9),
        load_s=seconds("load_duration", 1e9),
        reasoning_tokens=report.reasoning_tokens or None,
        problem=problem_in(report.error) if report.error and turn.outcome is Outcome.BACKEND_ERROR else None,
    )
    spans = facts.spans
    if not found.reasoning_tokens:
        found.reasoning_is_estimate = True
        if spans.reasoning_s and facts.decode_tok_s:
            found.reasoning_tokens = round(spans.reasoning_s * facts.decode_tok_s)
        elif max(spans.not_streamed_s, spans.untimed_s) >= _WORTH_READING_S:
            found.reasoning_tokens = _reasoning_tokens(turn, _reply_of(store, turn))
    if turn.outcome is not Outcome.OK and spans.reasoning_s + spans.output_s >= _WORTH_READING_S:
        deltas = _reply_of(store, turn).deltas
        found.silence_s = report.duration_s - deltas.times_ns[-1] / 1e9 if deltas and report.duration_s else None
    return found


def _reply_of(store: Store, turn: Turn) -> Reply:
    if turn.report.not_analysed:
        return Reply()
    return read_reply(store.raw.load_what_is_left(turn.seq, request=False), Request())


def _reasoning_tokens(turn: Turn, reply: Reply) -> int | None:
    """By its share of the reply's text."""
    chars = len(reply.reasoning) + len(reply.content) + sum(len(call.name + call.arguments) for call in reply.calls)
    tokens = turn.completion_tokens or turn.report.completion_tokens_estimate or chars / CHARS_PER_TOKEN
    return round(tokens * len(reply.reasoning) / chars) if reply.reasoning else None
