"""Which of the files that a check names judge the agent's work, and which are that work."""

import os
import re
import shlex
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path, PurePath
from typing import NamedTuple, Self

_SHELL = re.compile(r"(?:ba|z|da)?sh|source|\.")
_INTERPRETER = re.compile(rf"{_SHELL.pattern}|python[\d.]*|pytest|node|deno|bun|tsx|ruby|perl|php|Rscript|bats")
_SCRIPT_ENDINGS = (".sh", ".bash", ".py", ".js", ".mjs", ".ts", ".rb", ".pl")
_SHELL_START = re.compile(rb"#!.*\b(?:ba|z|da)?sh\b")
_THIS_FOLDER = re.compile(r"^\$(?:PWD|\{PWD\})/")
_ITS_FOLDER = re.compile(r"\$\(dirname [^)]*\)")
_CHECKING = {"check", "checks", "checker", "verify", "verifier", "validate", "grade", "grader", "judge", "ci"}
_TESTING = {"test", "tests", "spec", "specs", "unittest", "unittests", "conftest"}
_ANSWERS = {"expected", "golden"}
_CHANGE = (
    r"(?:fix|repair|correct|debug|(?:re)?write|create|add|update|edit|change|implement|complete|finish|refactor|"
    r"modify|adapt|adjust|extend|migrate|port|convert)"
)
_FILLER = (
    r"(?:(?:the|an?|any|this|these|my|our|its|their|all|new|more|existing|failing|broken|flaky|unit|in|of|file|script|"
    r"(?:\w+\s+)?(?:bug|error|typo|mistake|import|assertion|fixture|case)s?(?:\s+to)?)\s+){0,8}"
)
# To mention a check, as in "make verify.sh pass", is not to ask for another.
_ASKS_FOR = rf"\b{_CHANGE}\s+{_FILLER}"
_ALTER = rf"(?:{_CHANGE}|touch|alter|delete|remove|skip|weaken|\w+ing)"
_FORBIDS = rf"(?:\b(?:not|never|dont|without|avoid)|n['\u2019]t)\s+(?:(?:{_ALTER}|to|ever|n?or)[\s,/]+)+{_FILLER}"
_FINDS_TESTS = re.compile(
    r"\b(?:pytest|unittest|tox|nox|jest|vitest|mocha|node --test|"
    r"(?:make|just|npm|pnpm|yarn|bun|deno|go)(?: run| -\S+)* (?:tests?|check))\b"
)
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.(?:py|go)|conftest\.py|.*\.(?:test|spec)\.[cm]?[jt]sx?")
_MOST_BYTES = 32 << 20


class Use(Enum):
    # The shell or an interpreter runs it.
    SCRIPT = auto()
    SHELL_SCRIPT = auto()
    DATA = auto()


class Version(NamedTuple):
    content: bytes
    permissions: int

    @classmethod
    def of(cls, path: Path) -> Self | None:
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := path.stat()).st_mode) and status.st_size <= _MOST_BYTES:
                return cls(path.read_bytes(), stat.S_IMODE(status.st_mode))
        return None


def paths_in(check: str, folder: Path | None = None) -> Iterator[tuple[str, Use]]:
    """Each word that could name a file. Its path is relative to the check's folder, unless it is outside."""
    lexer = shlex.shlex(re.sub(r"(?m)^\s*#.*", "", check).replace("\n", ";"), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    before, place = "", ""
    with suppress(ValueError):
        for word in lexer:
            if not word.strip(";&|()"):
                before = ""
            elif _SHELL.fullmatch(before) and re.fullmatch(r"-[a-z]*c", word):
                yield from paths_in(next(lexer, ""), folder)
                before = "file"
            elif word.startswith(">"):
                before = ">"
            elif before == ">" or word.startswith(("-", "<")) or re.match(r"\w+=", word):
                # What the check writes judges nothing.
                before = "file" if before == ">" else before
            else:
                path = os.path.normpath(PurePath(place, os.path.expanduser(_THIS_FOLDER.sub("", word))))  # noqa: PTH111
                if before == "cd" and "$" not in word:
                    place = path
                if folder and PurePath(path).is_absolute() and (real := _real(Path(path))).is_relative_to(folder):
                    path = str(real.relative_to(folder))
                # pytest takes one test of a file as FILE::NAME.
                yield path.partition("::")[0], _use(word, before)
                before = "." if (before, word) == ("", ".") else PurePath(word).name or "file"


def own_files(
    check: str, command: Sequence[str], expected: Sequence[str], folder: Path, read: Callable[[str], Version | None]
) -> dict[str, Version]:
    """The files that the check judges with, each in the user's version, which `read` gives.

    `command` is the agent's, and stands for its task. Whatever is `expected` is the agent's to write.
    """
    # The folders above the agent's program say nothing of the task.
    task = re.sub(r"(?<!\S)/\S*/", "", " ".join(command))
    work = set(map(os.path.normpath, expected))
    own: dict[str, Version] = {}
    waiting = [(path, use, False) for path, use in paths_in(check, folder)]
    for path, use, is_nested in waiting:
        name = PurePath(path).name
        words = _words(name if is_outside(path) else path)
        if path in own or path in work or (use is Use.DATA and not words & _ANSWERS) or not (version := read(path)):
            continue
        is_shell = use is Use.SHELL_SCRIPT or bool(_SHELL_START.match(version.content))
        is_test = bool(words & _TESTING)
        # What a script calls in turn may be a build that the agent has to fix.
        is_unmentioned = not (is_nested or _words(PurePath(path).stem) <= _words(task))
        judges = use is Use.DATA or is_test or words & _CHECKING or (is_shell and is_unmentioned)
        if judges and not _is_asked_for(name, task, is_shell=is_shell):
            own[path] = version
            if is_shell:
                text = str(PurePath(path).parent).join(_ITS_FOLDER.split(version.content.decode(errors="replace")))
                waiting += [(*one, True) for one in paths_in(text, folder)]
    return own


def tests_found_by(check: str, folder: Path) -> Iterator[str]:
    """Those that a test runner in the check could collect without being told their names."""
    for parent, folders, files in os.walk(folder) if _FINDS_TESTS.search(check) else ():
        folders[:] = [name for name in folders if name[0] != "." and name not in ("site-packages", "node_modules")]
        yield from (str(Path(parent, name).relative_to(folder)) for name in files if _TEST_FILE.fullmatch(name))


def is_outside(path: str) -> bool:
    return PurePath(path).parts[:1] in (("/",), ("..",))


def _is_asked_for(name: str, task: str, *, is_shell: bool) -> bool:
    def says(opening: str, what: str) -> bool:
        return bool(re.search(rf"{opening}(?:{what})\b", task, re.IGNORECASE))

    by_name = rf"[`'\"]?(?:\S*/)?{re.escape(name)}"
    # What is said of this file comes before what is said of all tests.
    for what in (by_name, *(["tests?"] if _words(name) & _TESTING and not is_shell else [])):
        if says(_FORBIDS, what):
            return False
        if says(_ASKS_FOR, what):
            return True
    return False


def _use(word: str, before: str) -> Use:
    if _SHELL.fullmatch(before) or word.endswith((".sh", ".bash")):
        return Use.SHELL_SCRIPT
    # A runner such as `timeout` or `uv run` may stand before it.
    is_run = not before or _INTERPRETER.fullmatch(before) or word.endswith(_SCRIPT_ENDINGS)
    return Use.SCRIPT if is_run or (word.startswith("./") and not PurePath(word).suffix) else Use.DATA


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)


def _words(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^\W\da-zA-Z_]+", text)}
