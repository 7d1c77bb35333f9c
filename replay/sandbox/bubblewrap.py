"""Linux: the root is mounted read-only, with each copy at the path of its original.

Sockets in the file system are covered only if they exist when the command starts. Abstract sockets belong to the
network, which is not confined.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from replay.sandbox.base import Confinement, Sandbox, is_within

_OPTIONS = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session"),
    # Root could otherwise mount the file system again, for writing.
    *("--cap-drop", "ALL"),
)
# Host names and users are looked up through these.
_LOOKUPS = tuple(map(Path, ("/run/systemd/resolve", "/run/systemd/userdb", "/run/nscd", "/run/avahi-daemon")))


class Bubblewrap(Sandbox):
    name, program, has_mounts = "bubblewrap", "bwrap", True
    remedy = "Install the package bubblewrap and allow it user namespaces"

    def wrap(self, words: list[str], confinement: Confinement) -> list[str]:
        # A file may go between the listing and the start.
        mounts = {path: ["--ro-bind-try", str(path)] for path in confinement.read_only}
        mounts |= {path: ["--tmpfs"] for path in confinement.hidden}
        mounts |= {path: ["--bind", str(source)] for path, source in confinement.writable.items()}
        # A read-only mount does not stop a connection, and Docker or a desktop's bus would write for the agent.
        for socket in set(_sockets()):
            innermost = next((mounts[path] for path in (socket, *socket.parents) if path in mounts), None)
            if (innermost is None or innermost[0] == "--ro-bind-try") and not is_within(
                socket, Path("/dev"), *_LOOKUPS
            ):
                mounts[socket] = ["--ro-bind", os.devnull]
        ordered = [word for path in sorted(mounts) for word in (*mounts[path], str(path))]
        program = shutil.which(self.program) or self.program
        return [program, *_OPTIONS, *ordered, "--chdir", str(confinement.folder), "--", *words]


def _sockets() -> Iterator[Path]:
    """Those that the kernel lists, and those that a container was given, which it does not."""
    names = [os.environ.get(name, "").removeprefix("unix://") for name in ("DOCKER_HOST", "SSH_AUTH_SOCK")]
    with suppress(OSError):
        lines = os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines()[1:]
        names += [line.split(maxsplit=7)[-1] for line in lines]
    with suppress(OSError):
        names += map(str, (*Path("/run").glob("*.sock*"), *Path("/run").glob("*/*.sock*")))
    for name in set(names):
        with suppress(OSError):
            if name.startswith("/") and Path(name).is_socket():
                yield Path(name).resolve()
