"""The options that choose among sessions."""

import time
from typing import Any

import click
from click.core import ParameterSource

from captures.checks.finding import KINDS
from captures.store.filters import SessionFilter
from tachograph.cli.options import option, source_of, together


def _moment(context: click.Context, parameter: click.Parameter, age: str | None) -> float | None:
    if age is None:
        return None
    from tachograph.cli.values import AGE

    return time.time() - float(AGE.convert(age, parameter, context))


def _only_as_a_flag(_: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    """In a variable or the config file, `model` is the override that other commands send."""
    return value if source_of(parameter.name) is ParameterSource.COMMANDLINE else None


since_option = option(
    "--since", metavar="AGE", callback=_moment, help="Only what was used within this time, such as 7d."
)
filter_options = together(
    since_option,
    option(
        "--model",
        metavar="NAME",
        callback=_only_as_a_flag,
        help="Only sessions with this model, or a part of its name.",
    ),
    option("--failed-tool", metavar="NAME", help="Only sessions in which a call of this tool failed."),
    option(
        "--finding", metavar="KIND", type=click.Choice(list(KINDS)), help="Only sessions with a finding of this kind."
    ),
)


def session_filter(options: dict[str, Any]) -> SessionFilter:
    return SessionFilter(options["since"], options["model"], options["failed_tool"], options["finding"])
