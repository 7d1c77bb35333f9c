"""The headings under which `--help` lists a command's options."""

from functools import partial

import click

# The headings are in the order of the help. An option that none names is the command's own, and comes first.
TOPICS = {
    "Backends": "backend route start ready-timeout control",
    "Checking the task": "check check-timeout expect-file timeout",
    "Copies and the sandbox": "copy read-only max-copy no-sandbox",
    "Measuring": "repeats runs in-a-row warmup order margin",
    "Judging and ranking": "judge judge-model judge-extra-body weights anchors baseline",
    "Filters": "since failed-tool finding",
    "Listening": "host port allow-no-token allow-origin allow-host",
    "Overrides": "model temperature seed max-tokens include-usage extra-body tool-policy only-tools",
    "Limits on a session": "max-errors error-kinds max-backend-errors max-turns max-session-tokens max-wall-time "
    "max-repeats max-gpu-temp stop-as-text",
    "Limits on a reply": "connect-timeout first-token-timeout stall-timeout total-timeout cut-loops",
    "Capacity": "max-body max-backlog when-backlog-full drain-timeout",
    "Tracing": "otlp otlp-endpoint otlp-text",
    "An earlier run": "resume receipt",
    "Output": "fail-if save-receipt junit markdown redact mask json",
    "Store and settings": "captures config spool",
}
_OWN = "Options"
# In these commands the name means something else.
_EXCEPTIONS = {
    ("sessions", "model"): "Filters",
    ("search", "model"): "Filters",
    ("shrink", "finding"): _OWN,
}


def list_options_by_topic(command: click.Command) -> None:
    """For the command, or for each command of a group."""
    if isinstance(command, click.Group):
        for member in command.commands.values():
            list_options_by_topic(member)
    else:
        command.format_options = partial(_format_options, command)  # type: ignore[method-assign]


def _format_options(command: click.Command, context: click.Context, formatter: click.HelpFormatter) -> None:
    topic_of = {name: topic for topic, names in TOPICS.items() for name in names.split()}
    sections: dict[str, list[tuple[str, str]]] = {topic: [] for topic in (_OWN, *TOPICS)}
    for option in command.get_params(context):
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            name = max(option.opts, key=len).lstrip("-")
            sections[_EXCEPTIONS.get((command.name or "", name)) or topic_of.get(name, _OWN)].append(record)
    for topic, records in sections.items():
        if records:
            with formatter.section(topic):
                formatter.write_dl(records)
