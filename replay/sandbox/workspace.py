"""The copies that one try works on, and the commands that run in them.

Each copy lies under one private root at its original's path, so relative links between them still hold.
"""

import asyncio
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from captures.errors import TachographError
from captures.output.text import last_line
from proxy.launcher.check_files import Version
from proxy.launcher.child import CANNOT_RUN, Command
from proxy.launcher.unattended import Ended, run_unattended
from replay.sandbox.base import Confinement, NoSandbox, Sandbox, is_within
from replay.sandbox.layout import Layout, git_link
from replay.sandbox.scratch import PREFIX, Scratch

_TMP = Path("/tmp")
# Each entry of an extended folder takes a mount, and each mount makes the next slower.
_MOST_ENTRIES, _MOST_IN_TMP = 500, 100
# These lead to programs that would act for the command, outside.
_WITHHELD = ("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "TMUX", "OLDPWD")
# These tools fail on a cache that they cannot write.
_CACHES = ("UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache", "GOCACHE", "CCACHE_DIR")
# A larger file is data, not a script or a setting.
_MOST_TEXT_BYTES = 1 << 20
_PYTHON_HOOK = "python"
_PROOF = '(: > "$1") 2>/dev/null || : > "$TMPDIR/$2"'
_PROOF_TIMEOUT_S, _MOST_STARTS = 60, 3


class Copies:
    """A private copy of all that a layout names. Remove it with `close`."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.scratch = layout, Scratch()
        self.root = self.scratch.path / "files"

    def copy_originals(self) -> None:
        try:
            for path in sorted(self.layout.copied):
                self.private(path.parent if path.exists() else path).mkdir(parents=True, exist_ok=True)
                self._copy(path, self.private(path))
        except OSError as error:
            fix = "leave it uncopied with --read-only PATH, or set TMPDIR to a disk with room"
            raise TachographError(f"{error.filename} cannot be copied: {error.strerror}; {fix}") from error

    def private(self, path: Path) -> Path:
        return self.root / path.relative_to("/")

    def close(self) -> None:
        self.scratch.remove()

    def _copy(self, path: Path, target: Path, *, follows: bool = True) -> None:
        """Sockets, pipes and devices are left out."""
        with suppress(FileNotFoundError):
            mode = path.stat(follow_symlinks=follows).st_mode
            if stat.S_ISDIR(mode):
                target.mkdir(exist_ok=True)
                for entry in path.iterdir():
                    if not (self.layout.passes_over(entry) or entry.name.startswith(PREFIX)):
                        self._copy(entry, target / entry.name, follows=path in self.layout.following)
                shutil.copystat(path, target)
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                shutil.copy2(path, target, follow_symlinks=follows)


class Workspace(Copies):
    def __init__(self, layout: Layout, sandbox: Sandbox) -> None:
        super().__init__(layout)
        self.sandbox, self.folder = sandbox, self.private(layout.folder)
        self._temporary = self.private(_TMP.resolve()) if sandbox.has_mounts else self.scratch.path / "tmp"
        self._extended: list[Path] = []
        # The scratch folder itself may lie in one that is copied.
        self._shown = [self.scratch.path]

    def fill(self, start: Copies, mentioned: str) -> None:
        """`mentioned` is the text of the commands to come. What it names in /tmp can be read there."""
        shutil.copytree(start.root, self.root, symlinks=True)
        self._temporary.mkdir(exist_ok=True)
        layout, has_mounts = self.layout, self.sandbox.has_mounts
        if not has_mounts:
            self._move_links()
            self._add_python_hook()
        for folder in sorted(layout.extended | ({_TMP.resolve()} if has_mounts else set())):
            if not is_within(folder, *layout.copied):
                self._extend(folder, mentioned)
        for path in sorted(layout.read_only):
            self._show(path)

    def seen(self, path: Path) -> Path:
        """Where a command finds its own version of a path."""
        if not is_within(path, *self.layout.copied, *self._extended):
            return path
        return path if self.sandbox.has_mounts and path.exists() else self.private(path)

    def put(self, path: Path, version: Version) -> None:
        """Writes one of the user's files over whatever a command has left in its place. Raises OSError."""
        wanted = version._replace(content=self._moved_file(version.content))
        if path.is_symlink():
            self._clear(path)
            self._show(path)
        elif os.path.realpath(private := self.private(path)) != str(private) or Version.of(private) != wanted:
            self._clear(path)
            private.write_bytes(wanted.content)
            private.chmod(wanted.permissions)

    def put_back_read_only(self) -> None:
        """Without mounts each is a link, which a command can replace. Raises OSError."""
        for path in sorted(self.layout.read_only if not self.sandbox.has_mounts else ()):
            if is_within(path, self.layout.folder) and not is_within(path.parent, *self.layout.read_only):
                self._clear(path)
                self._show(path)

    def _clear(self, path: Path) -> None:
        """This process is not confined, so it follows no link that a command has left."""
        private = self.private(path)
        for folder in reversed(private.parents):
            if is_within(folder, self.root) and (folder.is_symlink() or not folder.is_dir()):
                folder.unlink(missing_ok=True)
                folder.mkdir()
        if private.is_dir() and not private.is_symlink():
            shutil.rmtree(private)
        private.unlink(missing_ok=True)

    def confined(self, command: Command) -> Command:
        """With its paths and variables leading to the copies."""
        folder, temporary = self.seen(self.layout.folder), _TMP if self.sandbox.has_mounts else self._temporary
        environment = {name: self._moved(value) for name, value in command.environment.items() if name not in _WITHHELD}
        environment |= {name: str(temporary / f".{name.lower()}") for name in _CACHES}
        environment |= {"HOME": str(self.seen(self.layout.home)), "PWD": str(folder), "TMPDIR": str(temporary)}
        if not self.sandbox.has_mounts:
            paths = [str(self.scratch.path / _PYTHON_HOOK), environment.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return Command(list(map(self._moved, command.words)), environment)

    async def run(self, command: Command, timeout_s: float, stop: asyncio.Event | None = None) -> Ended:
        """`command` is one that `confined` gave."""
        tried, held = None, [self.scratch.descriptor]
        for _ in range(_MOST_STARTS):
            # A start fails when a socket that it was to cover has gone. Then the next differs.
            if tried == (tried := await asyncio.to_thread(self.sandbox.wrap, command.words, self._confinement())):
                break
            ended = await run_unattended(Command(tried, command.environment), self.folder, timeout_s, stop, held)
            if not self.sandbox.has_failed(ended.status, ended.output):
                return ended
        return ended._replace(status=CANNOT_RUN)

    async def prove(self) -> None:
        """Raises NoSandbox unless a write outside fails, and one inside does not."""
        if not self.sandbox.program:
            return
        outside, inside = self.scratch.path / "outside", self._temporary / f".{self.scratch.path.name}"
        proof = Command(["/bin/sh", "-c", _PROOF, "sh", str(outside), inside.name], {"PATH": os.defpath})
        ended = await self.run(self.confined(proof), _PROOF_TIMEOUT_S)
        if outside.exists():
            raise NoSandbox(f"`{self.sandbox.program}` let a write outside the copies through", self.sandbox.remedy)
        if not inside.exists():
            said = last_line(ended.output) or "it printed nothing"
            raise NoSandbox(f"`{self.sandbox.program}` does not start a command ({said})", self.sandbox.remedy)
        inside.unlink()

    def _confinement(self) -> Confinement:
        layout = self.layout
        writable = {self.root: self.root}
        if self.sandbox.has_mounts:
            private = {path for path in (*layout.copied, *self._extended) if path.exists()}
            # A file that is a mount cannot be replaced, which is how programs save.
            writable |= {path: self.private(path) for path in private if path.is_dir() or path.parent not in private}
        else:
            writable[self._temporary] = self._temporary
        return Confinement(self.seen(layout.folder), writable, self._shown, [*filter(Path.exists, layout.hidden)])

    def _extend(self, folder: Path, mentioned: str) -> None:
        entries = []
        with suppress(OSError):
            entries = list(folder.iterdir())
        if folder == _TMP.resolve():
            needed = " ".join(map(str, (mentioned, self.root, *self.layout.copied, *self.layout.extended)))
            newest = set(sorted(entries, key=_changed_at)[-_MOST_IN_TMP:])
            entries = [entry for entry in entries if entry in newest or str(entry) in needed]
        elif len(entries) > _MOST_ENTRIES and self.sandbox.has_mounts:
            return
        self.private(folder).mkdir(parents=True, exist_ok=True)
        self._extended.append(folder)
        for entry in entries:
            # Without mounts, a link in place of an extended folder would take its new files outside.
            if not self.layout.passes_over(entry) and (self.sandbox.has_mounts or entry not in self.layout.extended):
                self._show(entry)

    def _show(self, path: Path) -> None:
        """Makes a real file or folder readable in the private folder around it."""
        private = self.private(path)
        with suppress(OSError):
            if path.is_symlink():
                private.symlink_to(path.readlink() if self.sandbox.has_mounts else self._target_of(path))
            elif not self.sandbox.has_mounts:
                private.symlink_to(path)
            elif path.is_dir() or path.is_file():
                self._shown.append(path)

    def _target_of(self, link: Path) -> Path:
        target = link.resolve()
        return self.private(target) if is_within(target, *self.layout.copied) else target

    def _move_links(self) -> None:
        """A link must lead where it did, or to the copy of that. So must a worktree's `.git`, and a script."""
        for private in list(self._entries()):
            real = Path("/", private.relative_to(self.root))
            if private.is_symlink():
                written = private.readlink()
                if written.is_absolute() or not is_within(
                    Path(os.path.normpath(real.parent / written)), *self.layout.copied
                ):
                    private.unlink()
                    private.symlink_to(self._target_of(real))
            elif private.name == ".git" and (repository := git_link(real)):
                private.write_text(f"gitdir: {self.seen(repository)}\n")
            elif ".git" not in real.parts:
                self._move_text(private)

    def _move_text(self, file: Path) -> None:
        """A script or an editable install that names the original would test the code as it was before."""
        with suppress(OSError):
            if stat.S_ISREG((status := file.stat()).st_mode) and status.st_size <= _MOST_TEXT_BYTES:
                content = file.read_bytes()
                if (moved := self._moved_file(content)) != content:
                    file.chmod(stat.S_IWUSR)
                    file.write_bytes(moved)
                    file.chmod(status.st_mode)
                    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _moved_file(self, content: bytes) -> bytes:
        is_text_with_path = os.fsencode(self.layout.folder) in content and b"\0" not in content
        return os.fsencode(self._moved(os.fsdecode(content))) if is_text_with_path else content

    def _add_python_hook(self) -> None:
        """An environment outside the folder is not copied, and may have the folder installed in editable mode."""
        source = Path(__file__).with_name("python_hook.py").read_text()
        call = f"lead_to_copy({str(self.layout.folder)!a}, {str(self.folder)!a}, {str(self.scratch.path)!a})"
        (self.scratch.path / _PYTHON_HOOK).mkdir()
        (self.scratch.path / _PYTHON_HOOK / "sitecustomize.py").write_text(f"{source}\n{call}\n")

    def _entries(self) -> Iterator[Path]:
        for folder, folders, files in os.walk(self.root):
            yield from (Path(folder, name) for name in (*folders, *files))

    def _moved(self, text: str) -> str:
        """With each path of something private replaced by where the command finds it."""
        moved = {str(path): str(seen) for path in self.layout.copied if (seen := self.seen(path)) != path}
        paths = "|".join(map(re.escape, sorted(moved, key=len, reverse=True)))
        if moved:
            text = re.sub(rf"(?<![\w./-])(?:{paths})(?![\w-]|\.\w)", lambda found: moved[found[0]], text)
        return str(self.seen(Path(text))) if Path(text) in self._extended else text


def _changed_at(path: Path) -> float:
    with suppress(OSError):
        return path.lstat().st_mtime
    return 0
