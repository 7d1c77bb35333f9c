"""Gives Hermes a routing for one run, as a plugin in its home. Nothing of the user's is changed."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from urllib.parse import quote

from proxy.launcher import hermes_plugin
from proxy.launcher.child import PLACEHOLDER_KEY
from proxy.launcher.hermes import CannotRoute, Routing

# Hermes imports each folder here without being told to, unless its name starts with a dot.
PLUGINS = Path("plugins", "model-providers")
_PREFIX = "tachograph-run-"
# In each run's plugin: how many of the folders above it were made for one. The last run to end removes them.
_MADE = "made.txt"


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
    with _undone_in_turn() as stack:
        variables = {}
        try:
            # A folder would make a mistyped profile exist.
            if home.is_dir() or home.parent.name != "profiles":
                with _in_turn():
                    variables[hermes_plugin.VARIABLE] = _install(home, json.dumps(settings), stack)
        except OSError as error:
            # Hermes cannot start without a home, and another program of its name follows the variables.
            if routing.setup.is_hermes and os.path.isdir(home):  # noqa: PTH112 (Path's method can raise)
                raise CannotRoute(f"{home / PLUGINS} cannot be written ({error.strerror})") from None
        yield variables
        for name in variables.values():
            with suppress(OSError):
                routing.agent_ids += (
                    (home / PLUGINS / name / hermes_plugin.SESSIONS).read_text(errors="replace").split()
                )


@contextmanager
def _in_turn() -> Iterator[None]:
    """So that no run takes a folder that another has just made for the user's. The home may not be there to lock."""
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(Path(hermes_plugin.__file__).open("rb")), fcntl.LOCK_EX)
        yield


@contextmanager
def _undone_in_turn() -> Iterator[ExitStack]:
    stack = ExitStack()
    try:
        yield stack
    finally:
        with _in_turn():
            stack.close()


def _install(home: Path, settings: str, stack: ExitStack) -> str:
    draft, made = _start_draft(home, stack)
    folder = draft.with_name(draft.name.removeprefix("."))
    for path in (draft, folder):
        stack.callback(shutil.rmtree, path, ignore_errors=True)
    shutil.copyfile(hermes_plugin.__file__, draft / "__init__.py")
    (draft / _MADE).write_text(str(made))
    (draft / hermes_plugin.SETTINGS).write_text(settings, encoding="utf-8")
    stack.callback(os.close, lock := os.open(draft / hermes_plugin.SETTINGS, os.O_RDWR))
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX)
    return draft.rename(folder).name


def _start_draft(home: Path, stack: ExitStack) -> tuple[Path, int]:
    """An empty folder among the plugins, and how many of those above it are not the user's."""
    plugins, made = home / PLUGINS, 0
    above = [plugins, *plugins.parents]
    stack.callback(lambda: _remove_empty(above[:made]))
    for other in plugins.glob(f"{_PREFIX}*"):
        with suppress(OSError, ValueError):
            made = max(made, int((other / _MADE).read_text()))
        # That of a run that was killed. A living run holds the lock on its own.
        with suppress(OSError), (other / hermes_plugin.SETTINGS).open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(other)

    def start() -> tuple[Path, int]:
        nonlocal made
        made = max(made, len(list(takewhile(lambda folder: not os.path.lexists(folder), above))))
        home.mkdir(0o700, parents=True, exist_ok=True)
        plugins.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f".{_PREFIX}", dir=plugins)), made

    # A run of another installation may take each folder away again while it is empty.
    for _ in above:
        with suppress(FileNotFoundError, FileExistsError):
            return start()
    return start()


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
