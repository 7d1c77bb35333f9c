"""Every check that needs only one request and its reply. A new one is a file here, and a line below."""

from typing import Any

from captures.agents import text_results
from captures.checks.calls import check_calls, check_compliance
from captures.checks.context import check_context
from captures.checks.finding import Finding, found
from captures.checks.leaks import check_leaks
from captures.checks.loops import check_loops
from captures.checks.stray_tokens import check_stray_tokens
from captures.output.text import plural
from captures.servers.base import Answerer
from captures.wire.reply import Reply, ended_by_limit
from captures.wire.request import Request


def check_reply(
    request: Request | None,
    reply: Reply,
    *,
    whole: bool,
    limit_is_meant: bool = False,
    server: Answerer | None = None,
) -> list[Finding]:
    """`request` is None when it could not be read. A reply that was cut off is not judged as if the model ended it.

    With `limit_is_meant`, a benchmark chose the reply's length, so reaching it is no fault.
    """
    findings = [found("protocol", explanation, rule=rule) for rule, explanation in reply.quirks.items()]
    at_limit = whole and ended_by_limit(request or Request(), reply)
    is_forced = bool(request and request.runs_to_limit)
    was_cut = at_limit and not (limit_is_meant or is_forced)
    findings += check_loops(reply, was_cut=was_cut)
    if not whole or request is None:
        return findings
    leaks = list(check_leaks(request, reply))
    findings += [*check_calls(request, reply), *leaks, *check_compliance(request, reply)]
    findings += check_context(request, reply, server)
    has_output = bool(reply.content.strip() or reply.calls or leaks or reply.other_output or reply.used_built_in_tool)
    only_reasoned = not has_output and bool(reply.reasoning or reply.usage.reasoning_tokens)
    is_explained = any(finding.kind in ("truncated_call", "loop") for finding in findings)
    if not has_output and not (at_limit and only_reasoned and not is_explained):
        findings.append(_empty(reply))
    if was_cut and not is_explained:
        findings.append(_token_limit(request, reply, only_reasoned=only_reasoned))
    # A model that may not stop writes its end-of-turn token and goes on.
    if not is_forced and all(finding.details.get("place") != "content" for finding in findings):
        findings += check_stray_tokens(reply.content)
    # This agent has no tools but those in its prompt, and has just run a call that came as text.
    if leaks and not request.tools and text_results(request.messages):
        findings = [finding for finding in findings if finding not in leaks or finding.details["place"] != "content"]
    return findings


def _empty(reply: Reply) -> Finding:
    tokens = reply.usage.completion_tokens or 0
    if reply.reasoning:
        return found("empty_reply", "the reply holds reasoning, but no content and no call")
    if tokens > 1 and not reply.usage.reasoning_tokens:
        return found("empty_reply", f"the backend generated {tokens} tokens and sent none of them", fault="backend")
    return found("empty_reply", "the reply has no content and no call")


def _token_limit(request: Request, reply: Reply, *, only_reasoned: bool) -> Finding:
    limit, used = request.max_tokens, reply.usage.completion_tokens
    # Short of the request's limit, it was the context size or a limit of the server's own.
    is_own = bool(limit and (not used or used >= limit - 1))
    which = (
        f"the request's limit of {plural(limit or 0, 'token')}"
        if is_own
        else "the backend's token limit or context size"
    )
    message = f"reasoning used up {which}, so no answer came" if only_reasoned else f"{which} ended the reply"
    details: dict[str, Any] = {"limit": limit} if is_own else {}
    if only_reasoned:
        details["place"] = "reasoning"
    return found("token_limit", message, fault="client" if is_own else "backend", **details)
