"""The backends of a run: named by flags or in the config file, each with its own model, key and overrides."""

import os
import re
from collections.abc import Callable
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

import click

from proxy.backend import Backend, key_variable
from proxy.settings import Overrides
from replay.runs.defaults import BACKEND_NAME
from tachograph.cli.options import Function, option, source_of, together
from tachograph.cli.values import PER_BACKEND, Scoped

_NAMED = re.compile(rf"({BACKEND_NAME})(?:=(.*))?", re.DOTALL)
_HELP = {
    "model": "The model to ask for; several are compared. Default: the backend's only one, else the recorded one.",
    "temperature": "Override the temperature.",
    "seed": "Override the seed.",
    "max_tokens": "Override max_tokens.",
    "extra_body": "Merge these fields into each request.",
    "tool_policy": "required-then-auto sets tool_choice by the turn.",
    "only_tools": "Offer only these of a request's tools: terminal,read_file.",
}


def target_options(*overridable: str) -> Callable[[Function], Function]:
    """With every override, unless some are named."""
    return together(
        option("--backend", multiple=True, metavar="NAME=URL", help="A backend, or the NAME of a configured one."),
        option("--start", type=Scoped(click.STRING), multiple=True, help="A shell command that starts the backend."),
        *(
            option(f"--{name.replace('_', '-')}", type=Scoped(PER_BACKEND[name]), multiple=True, help=_HELP[name])
            for name in overridable or _HELP
        ),
        option("--include-usage/--no-include-usage", default=True, help="Ask for token counts. Default: yes."),
    )


def named_urls(given: tuple[str, ...], flag: str = "--backend") -> list[tuple[str, str]]:
    """With none given, all those in the config file."""
    configured = backend_tables()
    found = []
    for word in given or configured:
        match = _NAMED.fullmatch(word)
        if match and match[2] is not None:
            found.append((match[1], match[2]))
        elif match and "url" in configured.get(word, {}):
            found.append((word, configured[word]["url"]))
        elif re.match(r"https?://", word):
            found.append((re.sub(r"[^\w.]+", "-", urlsplit(parsed_backend(word).root).netloc).strip("-")[-40:], word))
        else:
            name, example = word.rpartition("@")[2].partition("=")[0], "ollama=http://127.0.0.1:11434"
            fix = f"write NAME=URL, such as {example}, with a name of letters, digits, dots and dashes"
            raise click.UsageError(f"{flag} {name!r} is not in the config file; {fix}")
    return found


def targets_from(
    options: dict[str, Any], urls: list[tuple[str, str]], fallback: dict[str, Any], prefix: str = ""
) -> list[dict[str, Any]]:
    """A backend with several models gives a target for each. `fallback` has the overrides that nothing else sets."""
    from replay.runs.names import distinct_names

    names = [name for name, _ in urls]
    targets: list[dict[str, Any]] = []
    for name, url in urls:
        chosen = fallback | {"include_usage": options["include_usage"]}
        given = {
            field: _values(options[field], prefix + field, field, name, names) for field in _HELP if field in options
        }
        chosen |= {field: values[-1] for field, values in given.items() if values}
        models = list(dict.fromkeys(given["model"]))
        for model in models or [None]:
            target = {"name": name, "url": parsed_backend(url, name=name).root}
            if len(models) > 1:
                target |= {"name": model, "server": name}
            targets.append(target | {"overrides": asdict(Overrides(**chosen | {"model": model}))})
    of_models = [target for target in targets if "server" in target]
    wanted = [t["name"] for t in of_models]
    servers = [t["server"] if len(urls) > 1 else "" for t in of_models]
    for target, own in zip(of_models, distinct_names(wanted, names, servers), strict=True):
        target["name"] = own
    return targets


def _values(given: tuple[tuple[str | None, Any], ...], flag: str, field: str, name: str, names: list[str]) -> list[Any]:
    """A value for one backend wins over a value for all. Flags win over the config file."""
    if unknown := [scope for scope, _ in given if scope and scope not in names]:
        raise click.UsageError(f"--{flag.replace('_', '-')} names {unknown[0]!r}, which is not one of the backends")
    scoped, general = ([value for scope, value in given if scope == wanted] for wanted in (name, None))
    own = [value for key, value in backend_tables().get(name, {}).items() if key == field]
    is_from_file = source_of(flag) is click.core.ParameterSource.DEFAULT_MAP
    return scoped or (own or general if is_from_file else general or own)


def start_commands(options: dict[str, Any], urls: dict[str, str]) -> dict[str, str]:
    """`VARIABLE=value program` reads like NAME=COMMAND, so only a backend's name counts as one."""
    given = tuple((s, c) if s is None or s in urls else (None, f"{s}={c}") for s, c in options["start"])
    if len(urls) > 1 and any(scope is None for scope, _ in given):
        raise click.UsageError(f"say which backend --start is for, as NAME=COMMAND; there are {', '.join(urls)}")
    return {name: found[-1] for name in urls if (found := _values(given, "start", "start", name, list(urls)))}


def with_key(name: str, url: str, *, is_trusted: bool = True) -> Backend:
    """A key in the config file goes only to the URL beside it, whatever URL a receipt has under that name."""
    configured = backend_tables().get(name, {})
    key = os.environ.get(key_variable(name)) if is_trusted else None
    is_own = is_trusted
    if "url" in configured:
        is_own = parsed_backend(configured["url"], name=name).root == parsed_backend(url, name=name).root
    if not key and is_own:
        key = configured.get("key") or os.environ.get(configured.get("key_env", ""))
        if "key_env" in configured and not key:
            raise click.UsageError(f"{configured['key_env']} is not set, and the key of {name} should be in it")
        url = url if "@" in url else configured.get("url", url)
    return parsed_backend(url, key, name)


def given_backend(word: str, key: str | None) -> Backend:
    """`word` is a URL, NAME=URL, or the NAME of a table in the config file."""
    ((name, url),) = named_urls((word,))
    return with_key(name, url) if word != url else with_its_tables_key(parsed_backend(url, key))


def with_its_tables_key(backend: Backend) -> Backend:
    for name, table in backend_tables().items():
        if not backend.authorization and "url" in table and parsed_backend(table["url"]).root == backend.root:
            return with_key(name, table["url"])
    return backend


def backend_tables() -> dict[str, dict[str, Any]]:
    """Each [backends.NAME] of the config file."""
    context = click.get_current_context(silent=True)
    tables: dict[str, dict[str, Any]] = context.meta.get("backends", {}) if context else {}
    return tables


def parsed_backend(url: str, key: str | None = None, name: str | None = None) -> Backend:
    try:
        return Backend.parse(url, key)
    except ValueError as error:
        raise click.UsageError(f"{name}: {error}" if name else str(error)) from error
