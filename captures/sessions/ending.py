"""What an exchange says once it has ended: its outcome, its figures and the findings against its reply."""

from captures.checks.finding import Finding, found
from captures.checks.history import check_history
from captures.checks.reply import check_reply
from captures.exchange import Ending, Exchange, header
from captures.jsonio import shorten
from captures.output.serialise import fields_of
from captures.servers.base import Answerer
from captures.sessions.conversation import answer_digest, reply_key
from captures.sessions.records import Outcome, Turn
from captures.timing import NO_REPLY, Timing, measure
from captures.wire.framing import Framing
from captures.wire.reply import Reply
from captures.wire.request import Request

_UNFINISHED = {
    Ending.CLIENT_LEFT: Outcome.CLIENT_LEFT,
    Ending.INTERRUPTED: Outcome.INTERRUPTED,
    Ending.UNREACHABLE: Outcome.BACKEND_ERROR,
    Ending.OVERSIZED: Outcome.BACKEND_ERROR,
}
# The other statuses are about the key, the route or the load. llama-server gives 500 when a template rejects a history.
_REFUSALS = (400, 422, 500)


def outcome_of(exchange: Exchange, reply: Reply) -> Outcome:
    if exchange.stop:
        return Outcome.STOPPED
    if exchange.ending is Ending.NOT_RECORDED:
        return Outcome.NO_REPLY
    # The proxy refused it for a lack of its own, which is no fault of the backend.
    if exchange.made_by_proxy and exchange.ending is Ending.INTERRUPTED:
        return Outcome.INTERRUPTED
    if reply.error or (exchange.status or 0) >= 300:
        return Outcome.BACKEND_ERROR
    if exchange.response_size is not None and exchange.ending is Ending.COMPLETE:
        return Outcome.INCOMPLETE
    # A client may leave as soon as it has the last event.
    if reply.finished or (reply.unreadable and exchange.ending is Ending.COMPLETE):
        return Outcome.OK
    return _UNFINISHED.get(exchange.ending or Ending.INTERRUPTED, Outcome.TRUNCATED)


def close_turn(
    turn: Turn,
    exchange: Exchange,
    request: Request | None,
    reply: Reply,
    *,
    limit_is_meant: bool = False,
    server: Answerer | None = None,
) -> list[Finding]:
    """Fills in `turn`, and returns the findings against the reply."""
    if exchange.ending is Ending.NOT_RECORDED:
        reply = Reply(unreadable=NO_REPLY)
    if exchange.cache:
        turn.may_be_cached = exchange.cache == "warm"
    turn.outcome, turn.stop = outcome_of(exchange, reply), exchange.stop
    turn.reached_backend = exchange.connect_ns is not None
    if exchange.imported_from:
        turn.reached_backend = not exchange.made_by_proxy and exchange.ending is not Ending.UNREACHABLE
    is_whole = turn.outcome is Outcome.OK and not reply.unreadable
    findings = check_reply(request, reply, whole=is_whole, limit_is_meant=limit_is_meant, server=server)
    if request and turn.outcome is Outcome.BACKEND_ERROR and _was_refused(exchange, reply):
        findings += check_history(request)
    if exchange.ending is Ending.COMPLETE and turn.outcome is Outcome.TRUNCATED and not reply.streamed:
        findings.append(found("protocol", "the body is neither a completion nor a stream", rule="not_a_completion"))
    if turn.stop and turn.stop.code == "loop" and turn.reached_backend and all(f.kind != "loop" for f in findings):
        findings.append(found("loop", turn.stop.reason))

    timing = measure(exchange, reply, may_be_cached=turn.may_be_cached)
    turn.ended_at, turn.model = exchange.last_seen_at, turn.model or reply.model
    turn.reply_key = reply_key(reply) if reply.calls or reply.content or reply.kept_as else None
    has_failed = turn.outcome not in (Outcome.OK, Outcome.NO_REPLY, Outcome.INCOMPLETE)
    turn.invites_retry = has_failed or any(finding.is_retried for finding in findings)
    turn.prompt_tokens = reply.usage.prompt_tokens
    turn.completion_tokens = None if timing.completion_tokens_estimate else reply.usage.completion_tokens
    error = reply.error or exchange.error
    report = turn.report
    for name, figure in fields_of(timing, Timing).items():
        setattr(report, name, figure)
    report.streamed, report.finish_reason = reply.streamed, reply.finish_reason
    report.answer_digest = answer_digest(reply) if is_whole else None
    report.has_reasoning = bool(reply.reasoning) and timing.first_visible_s == timing.ttft_s
    report.error = shorten(error, 500) if error and turn.outcome is not Outcome.OK else None
    report.error_param, report.error_code = reply.error_param, reply.error_code
    report.cached_tokens, report.reasoning_tokens = reply.usage.cached_tokens, reply.usage.reasoning_tokens
    report.server_timings, report.suspect = reply.server_timings or None, exchange.suspect
    report.held_s, report.unattended_s = exchange.held_ns / 1e9, exchange.unattended_ns / 1e9
    report.not_analysed, report.imported_from = reply.unreadable or report.not_analysed, exchange.imported_from
    report.stop_was_the_reply = _stop_was_the_reply(exchange, reply)
    return findings


def _was_refused(exchange: Exchange, reply: Reply) -> bool:
    if exchange.made_by_proxy:
        return False
    is_error_alone = bool(reply.error) and not (reply.content or reply.reasoning or reply.calls or reply.finish_reason)
    return exchange.status in _REFUSALS or (exchange.status == 200 and is_error_alone)


def _stop_was_the_reply(exchange: Exchange, reply: Reply) -> bool:
    """A JSON body is held back until it is whole, so its client has seen none of it."""
    content_type = header(exchange.response_headers, "content-type")
    had_begun = reply.streamed or any(framing in content_type for framing in Framing)
    return exchange.stop is not None and (exchange.made_by_proxy or not had_begun)
