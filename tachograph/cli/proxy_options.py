"""The options of a running proxy, which `serve` and `run` share, and those of the limits, which `check` shares too."""

from dataclasses import fields
from typing import Any, TypeVar

from captures.sessions.limits import Limits
from proxy.settings import REQUIRED_THEN_AUTO, Capacity, Cuts, Overrides, Settings
from tachograph.cli.backends import settings_for
from tachograph.cli.options import choice, count, option, secret, switch, together
from tachograph.cli.tracing import tracing_from, tracing_options
from tachograph.cli.values import DURATION, JSON_OBJECT, KINDS, NAMES, POSITIVE, SIZE, TEMPERATURE
from tachograph.places import options_for_clients

Group = TypeVar("Group", Capacity, Cuts, Limits, Overrides)


guard_options = together(
    count("--max-errors", "Failed tool calls that a session may have.", least=0),
    option("--error-kinds", type=KINDS, help="Findings that count as errors, such as default,leaked_call."),
    count("--max-backend-errors", "Backend errors in a row that a session may have.", least=0),
    count("--max-turns", "Main turns that a session may have."),
    count("--max-session-tokens", "Prompt and completion tokens that a session may use."),
    option("--max-wall-time", type=DURATION, help="Time from a session's first request to its last."),
    count("--max-repeats", "Times in a row that a session may make one identical call."),
    option("--max-gpu-temp", type=POSITIVE, metavar="CELSIUS", help="Stop a session, or pause a run, above this."),
    option("--connect-timeout", type=DURATION, help="Longest wait for a connection: 90, 90s or 2m."),
    option("--first-token-timeout", type=DURATION, help="Longest wait for the first token."),
    option("--stall-timeout", type=DURATION, help="Longest pause between tokens."),
    option("--total-timeout", type=DURATION, help="Longest time for one reply."),
    switch("--cut-loops", "Stop a reply whose output is repeating."),
)


check_options = together(
    option("--check", metavar="SHELL_COMMAND", help="Runs after the agent, and exits 0 if the task is done."),
    option("--check-timeout", type=DURATION, help="Longest time for the check. Default: 10m."),
)


proxy_options = together(
    secret("--backend-key"),
    guard_options,
    switch("--stop-as-text", "Refuse with a plain reply instead of a 422, for agents with fallback providers."),
    option("--model", metavar="NAME", help="Override the model of each request to the default backend."),
    option("--temperature", type=TEMPERATURE, help="Override the temperature."),
    option("--seed", type=int, metavar="N", help="Override the seed."),
    count("--max-tokens", "Override max_tokens."),
    switch("--include-usage", "Ask for token counts in every stream."),
    option("--extra-body", type=JSON_OBJECT, help="Merge these fields into each request."),
    choice("--tool-policy", REQUIRED_THEN_AUTO, help="Require a tool call in the first turn."),
    option("--only-tools", type=NAMES, help="Offer only these of a request's tools: terminal,read_file."),
    option("--max-body", type=SIZE, help="Largest inference request. Default: 128MB."),
    option("--max-backlog", type=SIZE, help="Memory for exchanges while the disk is unwritable. Default: 256MB."),
    choice("--when-backlog-full", "relay", "refuse", help="Relay without recording (the default), or refuse with 503."),
    option("--drain-timeout", type=DURATION, help="How long to wait for open replies at exit. Default: 5s."),
    tracing_options,
)


def group_from(kind: type[Group], options: dict[str, Any]) -> Group:
    """Each settings class names its fields after its options."""
    given = {item.name: options.get(item.name) for item in fields(kind)}
    return kind(**{name: value for name, value in given.items() if value is not None})


def settings_from(options: dict[str, Any], **others: Any) -> Settings:
    return settings_for(
        options,
        group_from(Overrides, options),
        cuts=group_from(Cuts, options),
        limits=group_from(Limits, options),
        stop_as_text=options["stop_as_text"],
        capacity=group_from(Capacity, options),
        tracing=tracing_from(options),
        store_options=options_for_clients(options["captures"]),
        **others,
    )
