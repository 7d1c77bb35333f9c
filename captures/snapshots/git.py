"""Runs git on a directory of our own, so that no setting, hook or attribute of the user's reaches it.

A commit has the folder's files under `files/`, and its `Notes` in `notes.json`.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from captures.snapshots.records import SnapshotError

FILES, NOTES = "files/", "notes.json"
FILE, PROGRAM, LINK, FOLDER = "100644", "100755", "120000", "040000"

_SETTINGS = {
    "core.attributesFile": os.devnull,
    "core.excludesFile": os.devnull,
    "core.hooksPath": os.devnull,
    "core.precomposeUnicode": "false",
    "core.protectHFS": "false",
    "core.protectNTFS": "false",
    "core.quotePath": "false",
    "core.compression": "1",
}
# Git keeps no path with such a part, so it gets one more % in front.
_RESERVED = re.compile(r"(?<![^/])(?=%*\.git(?:modules)?(?:/|\Z))", re.IGNORECASE)
_ESCAPED = re.compile(r"(?<![^/])%(?=%*\.git(?:modules)?(?:/|\Z))", re.IGNORECASE)


def escaped(path: str) -> str:
    return _RESERVED.sub("%", path)


def unescaped(path: str) -> str:
    return _ESCAPED.sub("", path)


def is_gits_own(path: str) -> bool:
    return "/.git/" in f"/{path}/"


class Git:
    """Its methods raise SnapshotError."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()

    def run(self, *words: str, given: bytes = b"", work_tree: str | None = None, index: str | None = None) -> bytes:
        with TemporaryFile() as errors:
            process = self._start(words, errors, work_tree, index)
            output, _ = process.communicate(given)
            # `check-ignore` exits with 1 when nothing is ignored.
            if process.returncode and (words[0], process.returncode) != ("check-ignore", 1):
                raise _failure(errors, process.returncode)
        return output

    @contextmanager
    def talking(self, *words: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Gives the command's input and output."""
        with TemporaryFile() as errors:
            process = self._start(words, errors)
            assert process.stdin
            assert process.stdout
            try:
                with suppress(BrokenPipeError), process.stdout, process.stdin:
                    yield process.stdin, process.stdout
            finally:
                process.wait()
            if process.returncode:
                raise _failure(errors, process.returncode)

    def _start(
        self, words: tuple[str, ...], errors: IO[bytes], work_tree: str | None = None, index: str | None = None
    ) -> subprocess.Popen[bytes]:
        # Without HOME, git finds none of the user's files.
        environment = {name: os.environ[name] for name in ("PATH", "DEVELOPER_DIR") if name in os.environ}
        environment |= {"GIT_DIR": str(self.directory), "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        environment |= {
            name: value for name, value in (("GIT_WORK_TREE", work_tree), ("GIT_INDEX_FILE", index)) if value
        }
        settings = [word for name, value in _SETTINGS.items() for word in ("-c", f"{name}={value}")]
        try:
            return subprocess.Popen(
                ["git", *settings, *words],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=work_tree or "/",
                env=environment,
                umask=0o077,
            )
        except FileNotFoundError as error:
            if error.filename != "git":
                raise SnapshotError(f"the folder {error.filename} is gone") from error
            raise SnapshotError("snapshots need git, which is not on PATH; install the package `git`") from error
        except OSError as error:
            raise SnapshotError(f"git cannot be started: {error.strerror}") from error


def _failure(errors: IO[bytes], status: int) -> SnapshotError:
    errors.seek(0)
    lines = errors.read(4096).decode(errors="replace").splitlines()
    return SnapshotError(f"git failed: {lines[0] if lines else f'it ended with status {status}'}")
