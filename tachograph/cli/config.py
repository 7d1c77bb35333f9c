"""The TOML file. A key serves every command under its table that has the option, and the innermost table wins.

So a top-level key serves all commands, [bench] serves each of that group, and [bench.sweep] serves one.
"""

import difflib
import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from captures.errors import BadInput
from captures.textfile import read_text
from replay.runs.defaults import BACKEND_NAME
from tachograph.cli.values import COUNTS, COUNTS_FROM_ZERO, JSON_OBJECT, KINDS, NAMES, PER_BACKEND
from tachograph.places import config_file, expanded

# These only make sense once.
_NEVER_SHARED = ("config", "resume", "receipt")


def load_config(context: click.Context, _: click.Parameter, given: str | None) -> None:
    path = expanded(given) if given else config_file()
    if not given and not path.exists():
        return
    try:
        context.default_map = _settings(context, path, tomllib.loads(read_text(path, may_be_empty=True)))
    except (BadInput, ValueError, RecursionError) as error:
        if not context.resilient_parsing:
            what = "not valid TOML: " if isinstance(error, tomllib.TOMLDecodeError | RecursionError) else ""
            raise error if isinstance(error, BadInput) else BadInput(f"{path}: {what}{error}") from None


def _settings(context: click.Context, path: Path, document: dict[str, Any]) -> dict[str, Any]:
    """The whole file is checked, whatever the command, so that a typo shows at once."""
    context.meta["backends"] = _backends(document.pop("backends", {}), path)
    own = _options(context.command)
    settings = _table(document, context.find_root().command, (), context.command, path)
    return {own[key].name or key: value for key, value in settings.items() if key in own}


def _table(
    table: dict[str, Any], owner: click.Command, names: tuple[str, ...], running: click.Command, path: Path
) -> dict[str, Any]:
    """What the table of a command or a group, and the tables inside it, set for the running command."""
    members, family = members_of(owner), _family(owner)
    inner = {name: value for name, value in table.items() if name in members and isinstance(value, dict)}
    options = _shared_options(family) | (_options(running) if running in family else {})
    where = f" in [{'.'.join(names)}]" if names else ""
    known = [*options, *members, *([] if names else ["backends"])]
    settings = _checked({key: value for key, value in table.items() if key not in inner}, options, path, where, known)
    for name, value in inner.items():
        settings |= _table(value, members[name], (*names, name), running, path)
    return settings if running in family else {}


def members_of(command: click.Command) -> Mapping[str, click.Command]:
    if not isinstance(command, click.Group):
        return {}
    context = click.Context(command)
    return {name: found for name in command.list_commands(context) if (found := command.get_command(context, name))}


def _family(command: click.Command) -> list[click.Command]:
    return [command, *(below for member in members_of(command).values() for below in _family(member))]


def _shared_options(commands: list[click.Command]) -> dict[str, click.Option | None]:
    """None where the name takes other values in another command: the command that uses such a key judges it."""
    by_key: dict[str, list[click.Option]] = {}
    for command in commands:
        for key, option in _options(command).items():
            by_key.setdefault(key, []).append(option)
    return {
        key: same[0] if len({(repr(option.type), option.multiple) for option in same}) == 1 else None
        for key, same in by_key.items()
    }


def _backends(tables: Any, path: Path) -> dict[str, dict[str, Any]]:
    kinds = dict.fromkeys(("url", "key", "key_env", "start"), click.STRING) | PER_BACKEND
    options = {key: click.Option([f"--{key}"], type=kind) for key, kind in kinds.items()}
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ValueError("each backend needs a table of its own, such as [backends.ollama]")
    backends = {}
    for name, table in tables.items():
        if not re.fullmatch(BACKEND_NAME, name):
            raise ValueError(f"{name!r} cannot name a backend; use letters, digits, dots and dashes")
        typed = _checked(table, options, path, f" in [backends.{name}]", options)
        backends[name] = {key: options[key].type.convert(value, None, None) for key, value in typed.items()}
    return backends


def _options(command: click.Command) -> dict[str, click.Option]:
    named = {
        max(option.opts, key=len).lstrip("-").replace("-", "_"): option
        for option in command.params
        if isinstance(option, click.Option)
    }
    return {key: option for key, option in named.items() if key not in _NEVER_SHARED}


def _checked(
    table: dict[str, Any], options: Mapping[str, click.Option | None], path: Path, where: str, known: Iterable[str]
) -> dict[str, Any]:
    settings = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key not in options:
            nearest = difflib.get_close_matches(key.lower(), list(known), n=1)
            fix = f"did you mean {nearest[0]}?" if nearest else "the keys are the commands' option names"
            raise ValueError(f"{written!r}{where} is not a setting; {fix}")
        if key in settings:
            raise ValueError(f"{written!r}{where} is set twice, once with - and once with _")
        try:
            option = options[key]
            settings[key] = _as_arguments(option, value) if option else value
        except (click.BadParameter, ValueError) as error:
            raise ValueError(f"{written}{where}: {getattr(error, 'message', error)}") from error
        if key in ("captures", "spool") and "://" not in settings[key] and not settings[key].startswith("~"):
            settings[key] = str(path.absolute().parent / settings[key])
    return settings


def _as_arguments(option: click.Option, value: Any) -> Any:
    """The value as it would be typed, so that the file is held to the same rules as the flags."""
    if option.is_flag:
        if not isinstance(value, bool):
            raise ValueError("it must be true or false, without quotes")
        return value
    kind = getattr(option.type, "inner", option.type)
    if kind is JSON_OBJECT and isinstance(value, dict):
        value = json.dumps(value, default=str)
    elif kind in (KINDS, COUNTS, COUNTS_FROM_ZERO, NAMES) and isinstance(value, list):
        value = ",".join(map(str, value))
    items = value if option.multiple and isinstance(value, list) else [value]
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | int | float):
            raise ValueError("it must be one string or number")
        if item == "" or "\0" in str(item):
            raise ValueError("it is empty or holds a null character; leave the key out to use the default")
        option.type.convert(str(item), option, None)
    return [str(item) for item in items] if option.multiple else str(value)
