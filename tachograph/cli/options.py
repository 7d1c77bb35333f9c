"""Options that every command shares, and the rule that gives each option its variable."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from captures.agent_names import learn_names
from captures.errors import TachographError
from captures.journal.catch_up import catch_up
from captures.store import Location, Store
from tachograph.cli.concealment import conceal_passwords
from tachograph.cli.config import load_config
from tachograph.places import captures_location

Function = TypeVar("Function", bound=Callable[..., Any])


def option(flag: str, *names: str, **details: Any) -> Callable[[Function], Function]:
    variable = "TACHOGRAPH_" + flag.partition("/")[0].lstrip("-").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, **details)


def switch(flag: str, help: str) -> Callable[[Function], Function]:
    """It comes with a --no- form, to undo the config file."""
    return option(f"{flag}/--no-{flag[2:]}", default=False, help=help)


def choice(flag: str, *words: str, help: str, **details: Any) -> Callable[[Function], Function]:
    return option(flag, type=click.Choice(words), help=help, **details)


def count(flag: str, help: str, least: int = 1) -> Callable[[Function], Function]:
    return option(flag, type=click.IntRange(least), metavar="N", help=help)


def secret(flag: str) -> Callable[[Function], Function]:
    def refuse_flag(_: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
        if source_of(parameter.name) is ParameterSource.COMMANDLINE:
            fix = f"set {parameter.envvar}, or {parameter.name} in the config file"
            raise click.UsageError(f"{flag} would show in the process list; {fix}")
        return value.strip() if value else None

    return option(flag, hidden=True, callback=refuse_flag)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def apply(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def source_of(name: str | None) -> ParameterSource | None:
    """Where the running command got that option's value."""
    return click.get_current_context().get_parameter_source(name or "")


def command_line() -> list[str]:
    """As a run records it, however the program was started."""
    return ["tachograph", *sys.argv[1:]]


def _location(context: click.Context, _: click.Parameter, value: str | None) -> Location:
    location = captures_location(value, context.meta.get("spool"))
    conceal_passwords(value)
    if logging.lastResort:
        # It prints what the store has to say while no proxy keeps a log.
        logging.lastResort.setFormatter(logging.Formatter("tachograph: %(message)s"))
    return location


def _caught_up_location(context: click.Context, parameter: click.Parameter, value: str | None) -> Location:
    location = _location(context, parameter, value)
    if not context.resilient_parsing:
        catch_up(location)
        # The arguments are not parsed yet, and any of them may name a session.
        learn_names(location, command_line()[2:])
    return location


def _keep_spool(context: click.Context, _: click.Parameter, value: str | None) -> None:
    context.meta["spool"] = value


def _complete_session(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    with suppress(TachographError), Store(context.params.get("captures") or captures_location()) as store:
        names = [name for session in store.catalog.newest(200) for name in (store.catalog.label_of(session), session)]
        return [name for name in ("last", *names) if name and name.startswith(typed)]
    return []


def session_argument(name: str = "session", **details: Any) -> Callable[[Function], Function]:
    return click.argument(name, shell_complete=_complete_session, **details)


def _before_the_rest(flag: str, metavar: str, callback: Callable[..., None], help: str) -> Callable[[Any], Any]:
    return option(flag, metavar=metavar, is_eager=True, expose_value=False, callback=callback, help=help)


def _store_options(locate: Callable[..., Location]) -> Callable[[Function], Function]:
    captures = "The store: a folder, or a postgresql:// URL. Default: your data folder."
    spool = "With PostgreSQL, the folder of this machine's journal. Default: in your data folder."
    return together(
        option("--captures", metavar="DIR_OR_URL", callback=locate, help=captures),
        _before_the_rest("--config", "FILE", load_config, "A TOML file of options."),
        _before_the_rest("--spool", "DIR", _keep_spool, spool),
    )


# What ended proxies left in the journal is taken in before the command runs.
store_options = _store_options(_caught_up_location)
# For a command that takes it in by itself, or whose recorder does so without holding up the start.
store_options_without_catch_up = _store_options(_location)
json_option = option("--json/--no-json", "as_json", default=False, help="Print JSON, and nothing else, on stdout.")
