"""The TOML file. A top-level key serves every command that has the option; a [command] table serves that one."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from replay.defaults import BACKEND_NAME
from tachograph.cli.values import JSON_OBJECT, KINDS, PER_BACKEND
from tachograph.places import config_file

# These only make sense once.
_NEVER_SHARED = ("config", "resume", "receipt")


class _BadConfig(click.ClickException):
    exit_code = 2


def load_config(context: click.Context, _: click.Parameter, given: str | None) -> None:
    path = Path(given).expanduser() if given else config_file()
    if not given and not path.exists():
        return
    try:
        context.default_map = _settings(context, path, _parse(path))
    except ValueError as error:
        if not context.resilient_parsing:
            raise _BadConfig(f"{path}: {error}") from error


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ValueError(f"cannot read the config file: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ValueError("the config file is not UTF-8; save it in that encoding") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"not valid TOML: {error}") from error


def _settings(context: click.Context, path: Path, document: dict[str, Any]) -> dict[str, Any]:
    """The whole file is checked, whatever the command, so that a typo shows at once."""
    group = context.find_root().command
    assert isinstance(group, click.Group)
    options = {name: _options(command) for name, command in group.commands.items()}
    anywhere: dict[str, click.Option | None] = {key: option for own in options.values() for key, option in own.items()}
    # The same name may take other values in another command, and a shared key is judged by the command that uses it.
    anywhere |= {
        key: None
        for key in anywhere
        if len({(repr(own[key].type), own[key].multiple) for own in options.values() if key in own}) > 1
    }
    context.meta["backends"] = _backends(document.pop("backends", {}), path)
    tables = {name: value for name, value in document.items() if name in options and isinstance(value, dict)}
    shared = {name: value for name, value in document.items() if name not in tables}
    own = options[context.command.name or ""]
    settings = _checked(shared, anywhere | own, path, "", [*anywhere, *options, "backends"])
    for name, table in tables.items():
        checked = _checked(table, options[name], path, f" in [{name}]", options[name])
        if name == context.command.name:
            settings |= checked
    return {own[key].name or key: value for key, value in settings.items() if key in own}


def _backends(tables: Any, path: Path) -> dict[str, dict[str, Any]]:
    kinds = dict.fromkeys(("url", "key", "key_env"), click.STRING) | PER_BACKEND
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
        if key == "captures" and "://" not in settings[key] and not settings[key].startswith("~"):
            settings[key] = str(path.absolute().parent / settings[key])
    return settings


def _as_arguments(option: click.Option, value: Any) -> Any:
    """The value as it would be typed, so that the file is held to the same rules as the flags."""
    if option.is_flag:
        if not isinstance(value, bool):
            raise ValueError("it must be true or false, without quotes")
        return value
    if getattr(option.type, "inner", option.type) is JSON_OBJECT and isinstance(value, dict):
        value = json.dumps(value, default=str)
    elif option.type is KINDS and isinstance(value, list):
        value = ",".join(map(str, value))
    items = value if option.multiple and isinstance(value, list) else [value]
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | int | float):
            raise ValueError("it must be one string or number")
        if item == "" or "\0" in str(item):
            raise ValueError("it is empty or holds a null character; leave the key out to use the default")
        option.type.convert(str(item), option, None)
    return [str(item) for item in items] if option.multiple else str(value)
