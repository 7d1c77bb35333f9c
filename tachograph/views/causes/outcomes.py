"""Turns that did not end well, other than by a guard or by the client's timeout."""

from collections import defaultdict
from collections.abc import Iterator

from captures.output.text import count
from captures.servers.refusals import Problem
from captures.sessions.records import Outcome
from tachograph.records import Cause
from tachograph.views.causes import client_timeout, findings
from tachograph.views.causes.fixes import filled
from tachograph.views.causes.scope import Scope
from tachograph.views.causes.wording import examples, how_far, numbers_of, sentence
from tachograph.views.facts import TurnFacts

_SHRINK = "`tachograph shrink {again}` cuts the request down to what sets it off."
_MAY_HAVE_CRASHED = "The server may have crashed or run out of memory, or a gateway may have timed out. {server.log}"
# What happened, and the fix.
OUTCOMES = {
    Outcome.BACKEND_ERROR: ("The backend gave an error", f"{{server.log}} {_SHRINK}"),
    Outcome.TRUNCATED: (
        "The reply broke off before its end",
        _MAY_HAVE_CRASHED,
    ),
    Outcome.CLIENT_LEFT: (
        "The client closed the connection before the reply had ended",
        "If nobody interrupted it, it has a timeout. {agent.timeout}",
    ),
    Outcome.INTERRUPTED: (
        "The proxy ended, or could not go on, before the reply had ended",
        "Let replies end before you stop the proxy, or raise --drain-timeout. If nobody stopped it, read its log.",
    ),
    Outcome.NO_REPLY: (
        "The request was imported without its reply, so nothing says how it went",
        "Record the run through the proxy, or get replies with `tachograph replay`.",
    ),
    Outcome.INCOMPLETE: (
        "The reply was relayed whole, but was too long to keep, so it is not checked",
        "Bound the reply's length. {agent.max_tokens}",
    ),
}
_NO_FAILURES = (Outcome.NO_REPLY, Outcome.INCOMPLETE)
PROBLEMS = {
    Problem.UNREACHABLE: ("The request failed", "Start the server, or correct the --backend address."),
    Problem.NO_ANSWER: ("The request failed", _MAY_HAVE_CRASHED),
    Problem.OUTPUT_LIMIT: (
        "The backend refused the request's max_tokens",
        "Ask for fewer tokens, such as 4096. {agent.max_tokens}",
    ),
    Problem.CONTEXT: ("The prompt did not fit the backend's context", "{server.context} {agent.context}"),
    Problem.MEMORY: ("The backend ran out of memory", "{server.memory}"),
    Problem.CRASH: ("The process that runs the model died", "{server.log} Memory is the usual reason. {server.memory}"),
    Problem.TOOLS: ("The backend refused the tools", "{server.tools}"),
    Problem.THINKING: (
        "The backend refused the request for reasoning",
        "Turn reasoning off in the agent, or choose a model that has it.",
    ),
    Problem.SCHEMA: (
        "The backend could not use a schema of the request",
        f"Upgrade the server, simplify that schema, or leave that tool out. {_SHRINK}",
    ),
    Problem.CALL_PARSER: ("The backend could not parse the model's call", "{server.template}"),
    Problem.TEMPLATE: ("The chat template rejected the request", f"{{server.template}} {_SHRINK}"),
    Problem.LOADING: ("The backend was still loading its model", "Start the agent once the server is ready."),
    Problem.MODEL: ("The backend does not have the model", "{server.models}"),
    Problem.KEY: (
        "The backend refused the key",
        "Give the agent the backend's key, or give the proxy that key in TACHOGRAPH_BACKEND_KEY.",
    ),
    Problem.BUSY: ("The backend was too busy", "{server.concurrency}"),
    Problem.GATEWAY: (
        "A gateway got no answer from the server behind it",
        "Check that the server runs, and raise the gateway's read timeout (proxy_read_timeout in nginx).",
    ),
    Problem.ROUTE: (
        "The backend has no such route",
        "Give --backend the base URL from the server's documentation, and have the agent use an API that it serves.",
    ),
    Problem.FIELD: (
        "The backend refused a field of the request",
        f"Have the agent leave that field out, or override it with --extra-body. {_SHRINK}",
    ),
}


def find(scope: Scope) -> Iterator[Cause]:
    timed_out = set(numbers_of(client_timeout.timed_out(scope)))
    groups: dict[tuple[Outcome, Problem | None], list[TurnFacts]] = defaultdict(list)
    for turn in scope.turns:
        if turn.outcome in OUTCOMES and turn.turn not in timed_out:
            groups[Outcome(turn.outcome), turn.circumstances.problem].append(turn)
    for (outcome, problem), turns in groups.items():
        last, has_failed = turns[-1], outcome not in _NO_FAILURES
        what, fix = PROBLEMS[problem] if problem else OUTCOMES[outcome]
        if last.has("bad_history") and problem in (None, Problem.TEMPLATE, Problem.FIELD):
            fix = findings.FIXES["bad_history"]
        others = examples((turn.turn, turn.error or "") for turn in turns if turn.error != last.error)
        yield Cause(
            kind=outcome.value,
            turns=numbers_of(turns),
            seconds=scope.take_all(turns) if has_failed else None,
            ended_run=has_failed and last is scope.last,
            message=sentence(f"{what}: {last.error}" if last.error else what),
            evidence=[*others, *_evidence(scope, turns)] if has_failed else [],
            fix=filled(fix, scope, last),
        )


def _evidence(scope: Scope, turns: list[TurnFacts]) -> Iterator[str]:
    last, size = turns[-1], scope.served(turns[-1]).context_tokens
    if last.circumstances.problem in (Problem.CONTEXT, Problem.OUTPUT_LIMIT):
        if size:
            yield f"The server gives a request {count(size)} tokens of context."
        fitted = [turn for turn in scope.facts.main_turns if turn.turn < last.turn and turn.whole_prompt]
        if fitted:
            yield f"Turn {fitted[-1].turn} still fitted, with a prompt of {count(fitted[-1].whole_prompt)} tokens."
    yield from how_far(last)
    if retries := sum(turn.circumstances.is_retry for turn in turns):
        yield f"The same request was sent again {'once' if retries == 1 else f'{retries} times'}, and failed again."
    later = (one for one in scope.facts.turns if one.turn > last.turn and one.role == last.role and one.outcome == "ok")
    if recovered := next(later, None):
        yield f"The run went on in turn {recovered.turn}."
