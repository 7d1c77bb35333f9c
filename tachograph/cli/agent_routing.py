"""What `run` settles before it starts an agent: its backends, and how all of its traffic will come through."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from proxy.backend import Backend
from proxy.settings import Settings
from tachograph.cli.backends import configured_names
from tachograph.cli.output import remark

if TYPE_CHECKING:
    from proxy.launcher.hermes import Routing

_NAMED_URL = re.compile(r"\{url:([^{}]*)\}")


def routed_settings(
    words: tuple[str, ...], options: dict[str, Any], settings_from: Callable[[dict[str, Any]], Settings]
) -> tuple[Settings, "Routing | None"]:
    """Completes the settings from Hermes' own, which also serve any other command that is given no backend."""
    from proxy.launcher.hermes import HermesSetup

    setup = HermesSetup.read(words, os.environ)
    own_url = setup.main.url if setup.main and not options["backend"] else None
    if not (backend := options["backend"] or own_url or configured_names()):
        raise click.UsageError(f"{setup.why_no_backend}; give a backend, such as --backend http://127.0.0.1:11434")
    settings = settings_from(options | {"backend": backend})
    _check_backend_names(settings, words)
    # A command that is not seen to be Hermes may still start it.
    if not (setup.is_hermes or own_url or setup.own.config):
        return settings, None
    backends = {name: own.backend for name, own in settings.by_backend().items()}
    is_for_hermes = setup.is_hermes or own_url
    try:
        routing = setup.routing(backends)
        keys = Backend.parse(settings.backend.root, routing.key if is_for_hermes else None)
    except ValueError as error:
        if not is_for_hermes:
            return settings, None
        raise click.UsageError(f"{setup.config_path}: {error}") from None
    if not settings.backend.authorization:
        settings = replace(settings, backend=replace(settings.backend, authorization=keys.authorization))
    if routing.falls_back_outside and is_for_hermes:
        # Hermes takes a refusal for an error, and would go on where no guard reaches.
        settings = replace(settings, stop_as_text=True)
    if routing.others:
        counting = replace(routing.others[0].overrides, include_usage=settings.overrides.include_usage)
        others = (*settings.others, *(replace(other, overrides=counting) for other in routing.others))
        settings = replace(settings, backend_name=next(iter(backends)), others=others)
    for line in routing.notes if setup.is_hermes else ():
        remark(line)
    if setup.command.resumes and options["session"] is None:
        remark("Hermes resumes a conversation, and this run is a new session; `--session last` would keep them in one")
    return settings, routing


def why_nothing_came(routing: "Routing | None", status: int, *, has_reached_proxy: bool) -> str:
    is_hermes = routing and routing.setup.is_hermes
    if has_reached_proxy:
        cause = f"reached the proxy, and then ended with status {status} before it asked a model for anything"
        hint = ", such as a context below 64,000 tokens" if is_hermes else ""
        return f"{'Hermes' if is_hermes else 'the command'} {cause}. Its own output gives the reason{hint}"
    if is_hermes:
        return f"Hermes ended with status {status} and sent the proxy no request. Its own output may give the reason"
    return (
        "no inference request reached the proxy. The command must take its URL from OPENAI_BASE_URL, "
        "CUSTOM_BASE_URL or an argument {url}"
    )


def _check_backend_names(settings: Settings, words: tuple[str, ...]) -> None:
    names = list(settings.by_backend()) if settings.backend_name else []
    for name in (name for word in words for name in _NAMED_URL.findall(word)):
        if names and name not in names:
            raise click.UsageError(f"{{url:{name}}} names no backend; they are {', '.join(names)}")
