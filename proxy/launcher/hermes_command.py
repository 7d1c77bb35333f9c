"""Finds Hermes in a command: at its start, behind a wrapper, or in a line of shell."""

import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from pathlib import Path

_PROGRAMS = ("hermes", "hermes_cli.main")
_SHELLS = ("sh", "bash", "zsh", "dash", "fish")
# These do not hand their environment on.
_ISOLATING = ("sudo", "doas", "ssh", "docker", "podman", "kubectl")
_WRAPPERS = (
    *("env", "exec", "command", "nice", "ionice", "nohup", "setsid", "stdbuf", "taskset", "time", "timeout"),
    *("caffeinate", "uv", "uvx", "pipx", "poetry", "pixi", "conda", "mamba", "micromamba", *_ISOLATING),
)
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.S)
_MAX_SCRIPT_BYTES = 64 << 10


@dataclass(frozen=True, slots=True)
class HermesCommand:
    wrapper: Sequence[str] = ()
    arguments: Sequence[str] = ()

    @classmethod
    def find(cls, command: Sequence[str], environment: Mapping[str, str]) -> "HermesCommand | None":
        if (index := _program_index(command)) is not None:
            return cls(command[:index], command[index + 1 :])
        exported: list[str] = []
        for words in _shell_commands(command, environment):
            if (index := _program_index(words)) is not None:
                # A profile's alias is a script that passes its arguments on.
                rest = [part for word in words[index + 1 :] for part in (command[1:] if word == "$@" else [word])]
                return cls([*exported, *words[:index]], rest)
            exported += words[1:] if words[0] == "export" else []
        return None

    def option(self, *names: str) -> str:
        for word, following in zip_longest(self.arguments, self.arguments[1:], fillvalue=""):
            name, has_value, value = word.partition("=")
            if name in names:
                return value if has_value else following
        return ""

    @property
    def resumes(self) -> bool:
        return any(word.partition("=")[0] in ("-c", "--continue", "-r", "--resume") for word in self.arguments)

    @property
    def assignments(self) -> dict[str, str]:
        """The variables that its wrapper sets."""
        return {found[1]: found[2] for word in self.wrapper if (found := _ASSIGNMENT.fullmatch(word))}

    @property
    def isolated_by(self) -> str | None:
        """The wrapper that keeps the environment from Hermes, unless the user passes the proxy's URL through it."""
        if any("{url}" in word or word.endswith("_BASE_URL") or word == "-E" for word in self.wrapper):
            return None
        names = [Path(word).name for word in self.wrapper]
        if ("env", "-i") in pairwise(names):
            return "env -i"
        return next((name for name in names if name in _ISOLATING), None)


def _program_index(words: Sequence[str]) -> int | None:
    """The word may also be a model's name, so it counts only where a program can stand."""
    is_wrapped = bool(words) and (Path(words[0]).name in _WRAPPERS or _ASSIGNMENT.fullmatch(words[0]))
    for index, word in enumerate(words if is_wrapped else words[:4]):
        before = words[index - 1] if index else ""
        is_value = before in ("--model", "--name", "-n") or (before == "-m" and word == "hermes")
        if Path(word).name in _PROGRAMS and not (is_value or _ASSIGNMENT.fullmatch(word)):
            return index
    return None


def _shell_commands(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[list[str]]:
    """The simple commands of the shell text that it runs."""
    for line in _shell_text(command, environment).replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
        lexer.whitespace_split = True
        words: list[str] = []
        with suppress(ValueError):
            for word in lexer:
                if word.strip(";&|"):
                    words.append(word)
                elif words:
                    yield words
                    words = []
        if words:
            yield words


def _shell_text(command: Sequence[str], environment: Mapping[str, str]) -> str:
    shell = next((index for index, word in enumerate(command) if Path(word).name in _SHELLS), None)
    if shell is None:
        script = shutil.which(command[0], path=environment.get("PATH")) or ""
    else:
        script = next((word for word in command[shell + 1 :] if not word.startswith("-")), "")
        if any(re.fullmatch(r"-[a-z]*c", word) for word in command[shell + 1 :]):
            return script
    # Only a plain file: reading a pipe would take the script away from the shell.
    with suppress(OSError, ValueError):
        if Path(script).is_file() and Path(script).stat().st_size <= _MAX_SCRIPT_BYTES:
            text = Path(script).read_text()
            return text if shell is not None or re.match(r"#!.*sh\b", text) else ""
    return ""
