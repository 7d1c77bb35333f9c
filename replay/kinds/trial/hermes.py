"""What a try needs of Hermes' home, and the settings that keep Hermes on the try's backend and model.

Conversations are copied only if the command resumes one. Fallback providers are removed from the copied config.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import yaml

from captures.errors import BadInput
from captures.hermes_home import every_home
from captures.jsonio import as_dict
from proxy.backend import Backend
from proxy.launcher.hermes import HermesSetup, Routing
from proxy.launcher.hermes_config import CONFIG, HermesFiles, value_at, with_value
from replay.sandbox.layout import Layout
from replay.sandbox.workspace import Workspace

_BACKEND = "backend"
# Its own program, and other profiles. They are used where they are.
_INSTALLED = ("hermes-agent", "venv", ".venv", "bin", "node", "node_modules", ".worktrees", "profiles")
# Records of earlier work, caches, and the state of processes that are running outside.
_LEFT_OUT = (
    *("logs", "cache", "image_cache", "audio_cache", "checkpoints", "backups", "state-snapshots", "sandboxes"),
    *("cron", "gateway.pid", "gateway_state.json", "processes.json"),
)
_CONVERSATIONS = ("sessions", "state.db", "state.db-wal", "state.db-shm")
# Anything else that is larger is used where it is too.
_MOST_BYTES = 100 << 20
# A try writes its own plugin among the others.
_ALWAYS_COPIED = (*_CONVERSATIONS, "plugins")
# What sends a side call or a subagent to another server or model.
_ELSEWHERE = ("provider", "model", "base_url", "api_key", "key_env", "api_key_env", "api_mode", "fallback_chain")


def add_home(layout: Layout, setup: HermesSetup) -> None:
    for home in {every_home(setup.environment)[0].resolve(), setup.own.folder.resolve()}:
        layout.copied.add(home)
        # Dotfile managers leave links here, through which Hermes would write.
        layout.following.add(home)
        layout.left_out |= {home / name for name in (*_LEFT_OUT, *(() if setup.command.resumes else _CONVERSATIONS))}
        with suppress(OSError):
            for entry in (entry for entry in home.iterdir() if not layout.passes_over(entry) and entry.exists()):
                if entry.name in _INSTALLED or not (
                    entry.name in _ALWAYS_COPIED or layout.is_small(entry, _MOST_BYTES)
                ):
                    layout.read_only.add(entry)


def with_its_key(setup: HermesSetup, backend: Backend) -> Backend:
    """Hermes' key goes to its own server, and to no other. Raises CannotRoute if Hermes would pass the proxy by."""
    with _naming_the_config(setup):
        setup.routing({_BACKEND: backend})
        return backend if backend.authorization else Backend.parse(backend.root, setup.key_for(backend))


def private_routing(workspace: Workspace, own: HermesSetup, backend: Backend, model: str | None) -> Routing:
    """Changes the copy of the config, and routes what is left to the one backend. Raises CannotRoute."""
    home = workspace.private(own.own.folder.resolve())
    if not own.own.unreadable:
        (home / CONFIG).unlink(missing_ok=True)
        (home / CONFIG).write_text(yaml.safe_dump(_on_one_model(own.own.config, model), sort_keys=False))
    with _naming_the_config(own):
        routing = replace(own, own=HermesFiles.read(home)).routing({_BACKEND: backend})
    return replace(routing, others=[], servers=dict.fromkeys(routing.servers))


@contextmanager
def _naming_the_config(setup: HermesSetup) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadInput(f"{setup.config_path}: {error}") from None


def _on_one_model(config: Mapping[str, object], model: str | None) -> object:
    changed: object = {name: value for name, value in config.items() if not name.startswith("fallback_")}
    for place in (("delegation",), *(("auxiliary", task) for task in as_dict(config.get("auxiliary")))):
        if section := as_dict(value_at(config, place)):
            changed = with_value(changed, place, {k: value for k, value in section.items() if k not in _ELSEWHERE})
    # Hermes fits its prompt and its context size to the model's name.
    return with_value(changed, ("model", "default"), model) if model else changed
