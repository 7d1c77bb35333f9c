"""The backends of a running proxy, and the routes between them."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import click

from proxy.backend import Backend, key_variable
from proxy.settings import OtherBackend, Overrides, Settings
from replay.runs.defaults import BACKEND_NAME
from tachograph.cli.options import Function, option, source_of, together
from tachograph.cli.output import remark
from tachograph.cli.targets import backend_tables, named_urls, parsed_backend, with_key
from tachograph.cli.values import PER_BACKEND, ROUTE

_NAMED = re.compile(rf"{BACKEND_NAME}=")


def backend_options(default: str) -> Callable[[Function], Function]:
    """`default` says what serves when no backend is given."""
    backend = f"The model server, with or without /v1. Repeatable; the first is the default. {default}"
    route = "Send a model, or a pattern with *, to a backend. Repeatable. Default: the one that lists it."
    return together(
        option("--backend", multiple=True, metavar="[NAME=]URL", help=backend),
        option("--route", type=ROUTE, multiple=True, help=route),
    )


def configured_names() -> tuple[str, ...]:
    return tuple(name for name, table in backend_tables().items() if "url" in table)


def environment_without_keys(backends: Iterable[str]) -> dict[str, str]:
    """This process's, less the variables that `key_env` names for those backends."""
    tables = backend_tables()
    withheld = {tables[name]["key_env"] for name in backends if "key_env" in tables.get(name, {})}
    return {name: value for name, value in os.environ.items() if name not in withheld}


def settings_for(options: dict[str, Any], overrides: Overrides, **others: Any) -> Settings:
    """`options["backend"]` is one word or several, each a URL, NAME=URL, or the NAME of a table in the config file."""
    words = (options["backend"],) if isinstance(options["backend"], str) else tuple(options["backend"])
    routes, key = tuple(options.get("route") or ()), options["backend_key"]
    is_bare = not _NAMED.match(words[0]) and words[0] not in backend_tables()
    if is_bare and len(words) == 1 and not routes:
        return Settings(parsed_backend(words[0], key), options["captures"], overrides=overrides, **others)
    backends = _named(words, routes)
    default = next(iter(backends))
    if key and is_bare:
        backends[default] = parsed_backend(words[0], key)
    elif key and not backends[default].authorization:
        remark(f"TACHOGRAPH_BACKEND_KEY goes to no backend with a name; for {default}, set {key_variable(default)}")
    counting = Overrides(include_usage=overrides.include_usage)
    rest = tuple(
        OtherBackend(name, backend, replace(counting, **_own_overrides(name)))
        for name, backend in backends.items()
        if name != default
    )
    overrides = replace(overrides, **{f: value for f, value in _own_overrides(default).items() if not _is_typed(f)})
    others |= {"backend_name": default, "others": rest, "routes": routes}
    return Settings(backends[default], options["captures"], overrides=overrides, **others)


def _named(words: tuple[str, ...], routes: tuple[tuple[str, str], ...]) -> dict[str, Backend]:
    urls = named_urls(words)
    for pattern, name in routes:
        if name not in dict(urls):
            if name not in configured_names():
                known = ", ".join(dict.fromkeys((*dict(urls), *configured_names())))
                raise click.UsageError(f"--route {pattern}={name} names no backend; they are {known}")
            urls += named_urls((name,))
    owners: dict[str, str] = {}
    for name, _ in urls:
        if (variable := key_variable(name)) in owners:
            clash = f"two backends are named {name}"
            if owners[variable] != name:
                clash = f"{owners[variable]} and {name} would share the key in {variable}"
            raise click.UsageError(f"{clash}; give each its own name, as in --backend NAME=URL")
        owners[variable] = name
    return {name: with_key(name, url) for name, url in urls}


def _own_overrides(name: str) -> dict[str, Any]:
    return {field: value for field, value in backend_tables().get(name, {}).items() if field in PER_BACKEND}


def _is_typed(field: str) -> bool:
    """A flag or a variable wins over a backend's table, which wins over the rest of the file."""
    return source_of(field) in (click.core.ParameterSource.COMMANDLINE, click.core.ParameterSource.ENVIRONMENT)
