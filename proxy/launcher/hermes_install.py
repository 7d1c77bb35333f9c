"""Gives Hermes a routing for one run, as a plugin in its home. Nothing of the user's is changed."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from proxy.launcher import hermes_plugin
from proxy.launcher.child import PLACEHOLDER_KEY
from proxy.launcher.hermes import CannotRoute, Routing

# Hermes imports each folder here without being told to, unless its name starts with a dot.
PLUGINS = Path("plugins", "model-providers")
_PREFIX = "tachograph-run-"


@contextmanager
def installed(routing: Routing, proxy_url: str) -> Iterator[dict[str, str]]:
    """Gives the variables to start Hermes with. `proxy_url` has no `/v1`. Raises CannotRoute."""
    home = routing.setup.own.folder
    servers = {url: f"{proxy_url}/b/{quote(name)}" if name else proxy_url for url, name in routing.servers.items()}
    settings = {
        "servers": servers,
        "variables": routing.variables,
        "stand_ins": [proxy_url, PLACEHOLDER_KEY],
        "provider": routing.provider,
        "model": routing.setup.endpoints.text("model", "default"),
    }
    with ExitStack() as stack:
        variables = {}
        try:
            # A folder would make a mistyped profile exist.
            if home.is_dir() or home.parent.name != "profiles":
                home.mkdir(0o700, parents=True, exist_ok=True)
                variables[hermes_plugin.VARIABLE] = _install(home / PLUGINS, json.dumps(settings), stack)
        except OSError as error:
            if routing.setup.is_hermes:
                raise CannotRoute(f"{home / PLUGINS} cannot be written ({error.strerror})") from None
        yield variables
        for name in variables.values():
            with suppress(OSError):
                routing.agent_ids += (
                    (home / PLUGINS / name / hermes_plugin.SESSIONS).read_text(errors="replace").split()
                )


def _install(plugins: Path, settings: str, stack: ExitStack) -> str:
    plugins.mkdir(parents=True, exist_ok=True)
    # Those of runs that were killed. A living run holds the lock on its own.
    for other in plugins.glob(f"{_PREFIX}*"):
        with suppress(OSError), (other / hermes_plugin.SETTINGS).open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(other)
    draft = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}", dir=plugins))
    folder = draft.with_name(draft.name.removeprefix("."))
    for path in (draft, folder):
        stack.callback(shutil.rmtree, path, ignore_errors=True)
    shutil.copyfile(hermes_plugin.__file__, draft / "__init__.py")
    (draft / hermes_plugin.SETTINGS).write_text(settings, encoding="utf-8")
    stack.callback(os.close, lock := os.open(draft / hermes_plugin.SETTINGS, os.O_RDWR))
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX)
    return draft.rename(folder).name
