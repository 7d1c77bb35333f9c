"""The backends of a run: named by flags or in the config file, each with its own model, key and overrides."""

import os
import re
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

import click

from proxy.backend import Backend
from proxy.settings import Overrides
from replay.defaults import BACKEND_NAME
from tachograph.cli.options import Function, option, together
from tachograph.cli.values import PER_BACKEND, Scoped

_NAMED = re.compile(rf"({BACKEND_NAME})(?:=(.*))?", re.DOTALL)
_HELP = {
    "model": "The model to ask for. Default: the backend's only one, else the recorded one.",
    "temperature": "Override the temperature.",
    "seed": "Override the seed.",
    "max_tokens": "Override max_tokens.",
    "extra_body": "Merge these fields into each request.",
    "tool_policy": "required-then-auto sets tool_choice by the turn.",
}


def target_options(function: Function) -> Function:
    return together(
        option(
            "--backend", multiple=True, metavar="NAME=URL", help="A backend, or the NAME of one in the config file."
        ),
        *(
            option(f"--{name.replace('_', '-')}", type=Scoped(PER_BACKEND[name]), multiple=True, help=meaning)
            for name, meaning in _HELP.items()
        ),
        option("--include-usage/--no-include-usage", default=True, help="Ask for token counts. Default: yes."),
    )(function)


def named_urls(given: tuple[str, ...]) -> list[tuple[str, str]]:
    """With none given, all those in the config file."""
    configured = _configured()
    found = []
    for word in given or configured:
        match = _NAMED.fullmatch(word)
        if match and match[2] is not None:
            found.append((match[1], match[2]))
        elif match and "url" in configured.get(word, {}):
            found.append((word, configured[word]["url"]))
        elif re.match(r"https?://", word):
            found.append((re.sub(r"[^\w.]+", "-", urlsplit(_parsed(word, word).root).netloc).strip("-")[-40:], word))
        else:
            fix = (
                "write NAME=URL, such as ollama=http://127.0.0.1:11434, with a name of letters, digits, dots and dashes"
            )
            raise click.UsageError(
                f"--backend {word.rpartition('@')[2].partition('=')[0]!r} is not in the config file; {fix}"
            )
    return found


def targets_from(options: dict[str, Any], urls: list[tuple[str, str]]) -> list[dict[str, Any]]:
    """A value for one backend wins over a value for all. Flags win over the config file."""
    names = [name for name, _ in urls]
    context = click.get_current_context()
    targets = []
    for name, url in urls:
        chosen = {"include_usage": options["include_usage"]}
        for field in _HELP:
            if unknown := [scope for scope, _ in options[field] if scope and scope not in names]:
                raise click.UsageError(
                    f"--{field.replace('_', '-')} names {unknown[0]!r}, which is not one of the backends"
                )
            values = dict(options[field])
            is_from_file = context.get_parameter_source(field) is click.core.ParameterSource.DEFAULT_MAP
            own = _configured().get(name, {}).get(field)
            ranked = [values.get(name), *([own, values.get(None)] if is_from_file else [values.get(None), own])]
            chosen[field] = next((value for value in ranked if value is not None), None)
        targets.append({"name": name, "url": _parsed(name, url).root, "overrides": asdict(Overrides(**chosen))})
    return targets


def with_key(name: str, url: str, *, is_trusted: bool = True) -> Backend:
    """A key in the config file goes only to the URL beside it, whatever URL a receipt has under that name."""
    configured = _configured().get(name, {})
    key = os.environ.get("TACHOGRAPH_BACKEND_KEY_" + re.sub(r"\W", "_", name).upper()) if is_trusted else None
    is_own = _parsed(name, configured["url"]).root == _parsed(name, url).root if "url" in configured else is_trusted
    if not key and is_own:
        key = configured.get("key") or os.environ.get(configured.get("key_env", ""))
        if "key_env" in configured and not key:
            raise click.UsageError(f"{configured['key_env']} is not set, and the key of {name} should be in it")
        url = url if "@" in url else configured.get("url", url)
    return _parsed(name, url, key)


def _configured() -> dict[str, dict[str, Any]]:
    backends: dict[str, dict[str, Any]] = click.get_current_context().meta.get("backends", {})
    return backends


def _parsed(name: str, url: str, key: str | None = None) -> Backend:
    try:
        return Backend.parse(url, key)
    except ValueError as error:
        raise click.UsageError(f"{name}: {error}" if name != url else str(error)) from error
