"""A task as it stands on this machine: its layout, and whether it can be run at all."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from captures.errors import BadInput
from proxy.launcher.check import require_runnable
from proxy.launcher.check_files import Use, Version, own_files, paths_in
from proxy.launcher.child import Command
from proxy.launcher.hermes import HermesSetup
from replay.kinds.trial import hermes
from replay.kinds.trial.plan import Task
from replay.sandbox.base import Sandbox, is_within
from replay.sandbox.layout import Layout

MODEL = "{model}"
# A program's own folder that is larger holds more than settings and memory, and stays read-only.
_MOST_OWN_BYTES = 300 << 20
# They start an agent, and what is kept under their names is not the agent's.
_RUNNERS = ("sh", "bash", "zsh", "env", "uv", "uvx", "npx", "npm", "node", "bun", "cargo", "conda", "pipx", "docker")
_DROPS_PYTHONPATH = re.compile(
    r"\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)\S*|(?:unset|-u) PYTHONPATH|\benv -i\b|\bpython[\d.]* -[a-zB]*[IE]"
)
_EDITABLE = ("*.pth", "*.egg-link", "*editable*.py")


@dataclass(slots=True)
class Setting:
    task: Task
    environment: dict[str, str]
    layout: Layout
    # Read from the user's own home. None if the command has nothing to do with Hermes.
    hermes: HermesSetup | None
    digest: str

    @classmethod
    def of(
        cls, task: Task, base: Path, environment: Mapping[str, str], store: Path, most_bytes: int, sandbox: Sandbox
    ) -> Self:
        """`base` is what the task's paths are relative to. Raises BadInput."""
        layout = Layout.of(base / task.folder, environment)
        _add_users_paths(layout, task, base, store.resolve())
        program = _program(task.command[0], layout.folder, environment)
        if task.check is not None:
            require_runnable(task.check)
        setup = HermesSetup.read([program, *task.command[1:]], environment)
        # A command that is not seen to be Hermes may still start it.
        if has_hermes := setup.is_hermes or bool(setup.own.config):
            hermes.add_home(layout, setup)
        layout.add_files_of(_names_in(task.command) - {"hermes"}, _MOST_OWN_BYTES)
        # At another path, the repository would miss all its other files.
        if sandbox.has_mounts:
            layout.add_repository_around(_MOST_OWN_BYTES)
        elif task.check is not None:
            _require_copy_is_tested(task.check, layout.folder, environment)
        return cls(task, dict(environment), layout, setup if has_hermes else None, layout.survey(most_bytes))

    @property
    def mentioned(self) -> str:
        return " ".join([*self.task.command, self.task.check or "", *self.environment.values()])

    def own_files(self, check: str, read: Callable[[str], Version | None]) -> dict[Path, Version]:
        """Those that the check judges with, and that a try could change. `read` takes a path from the folder."""
        task, folder = self.task, self.layout.folder

        def version_of(path: str) -> Version | None:
            real = _real(folder / path)
            return read(str(real.relative_to(folder))) if is_within(real, folder) else Version.of(real)

        own = {}
        for name, version in own_files(check, task.command, task.expect_files, folder, version_of).items():
            # If it is a link, a try could change either end.
            for path in (_real(folder / name), _real((folder / name).parent) / Path(name).name):
                if is_within(path, folder) and not is_within(path, *self.layout.read_only):
                    own[path] = version
        return own

    def command(self, model: str | None) -> Command:
        """Raises BadInput if `{model}` cannot be filled in."""
        if any(MODEL in word for word in self.task.command):
            if not model:
                raise BadInput(f"the backend lists no model to put for {MODEL}; name one with --model")
            # The name may come from the server, and the word may be read by a shell.
            if re.search(r"[\"'`$;&|<>\\\n]", model):
                raise BadInput(f"the model's name has characters that a shell acts on, so it cannot stand for {MODEL}")
        return Command([word.replace(MODEL, model or "") for word in self.task.command], dict(self.environment))


def _add_users_paths(layout: Layout, task: Task, base: Path, store: Path) -> None:
    for given, paths in ((task.copied, layout.copied), (task.read_only, layout.read_only)):
        for path in ((base / os.path.expanduser(path)).resolve() for path in given):  # noqa: PTH111
            if not path.exists():
                raise BadInput(f"{path} does not exist")
            paths.add(path)
    if layout.folder in layout.read_only:
        raise BadInput(f"{layout.folder} is the task's own folder, and cannot be read-only")
    if store == layout.folder:
        raise BadInput(f"the store is the task's folder, {store}; give --captures a folder of its own")
    # Earlier tries' answers are in it.
    if not any(is_within(path, store) for path in (layout.home, *layout.copied)):
        layout.hidden.add(store)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _require_copy_is_tested(check: str, folder: Path, environment: Mapping[str, str]) -> None:
    """Without mounts, it is PYTHONPATH that leads an editable install to the copy."""
    scripts = (Version.of(folder / path) for path, use in paths_in(check, folder) if use is Use.SHELL_SCRIPT)
    text = "\n".join([check, *(script.content.decode(errors="replace") for script in scripts if script)])
    if not (dropping := _DROPS_PYTHONPATH.search(text)):
        return
    places = [*map(Path, environment.get("PATH", "").split(os.pathsep))]
    places += [(folder / path).parent for path, _ in paths_in(text, folder)]
    naming = re.compile(re.escape(os.fsencode(folder)) + rb"(?![\w.-])")
    for prefix in dict.fromkeys(_real(place).parent for place in places if place.name == "bin"):
        for file in (file for name in _EDITABLE for file in prefix.glob(f"lib/*/site-packages/{name}")):
            if not is_within(file, folder) and (found := Version.of(file)) and naming.search(found.content):
                raise BadInput(
                    f"the check would test your original code, not a try's copy: {prefix} has this folder installed "
                    f"in editable mode, and `{dropping[0]}` drops the PYTHONPATH that leads it to the copy. Keep "
                    "$PYTHONPATH in the check, or use an environment inside the folder"
                )


def _program(word: str, folder: Path, environment: Mapping[str, str]) -> str:
    if not (found := shutil.which(folder / word if "/" in word else word, path=environment.get("PATH"))):
        raise BadInput(f"{word!r} is not a program that can be run; install it, or give its path")
    return str(found) if "/" in word else word


def _names_in(command: list[str]) -> set[str]:
    """Any of its first words may be the agent, as in `npx codex`."""
    names = (Path(word).stem for word in " ".join(command[:4]).split()[:4])
    return {name for name in names if re.fullmatch(r"\w[\w-]+", name) and name not in _RUNNERS}
