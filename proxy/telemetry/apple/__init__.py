"""Apple silicon's GPU, through `ioreg`, which is part of macOS, and `macmon` if it is installed.

A child process runs them. So the proxy neither forks each second nor parses what they print, and they end with it
however it dies.
"""

import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from typing import Self

from captures.sample import GpuReading
from proxy.telemetry.source import GpuSource
from proxy.workers.process import ask, spawn

# A service's PATH lacks the folders of macOS's own tools, Homebrew and MacPorts.
_USUAL_FOLDERS = ("/usr/sbin", "/opt/homebrew/bin", "/opt/local/bin")
_RESTART_S = 5


class Apple(GpuSource):
    def __init__(self, ioreg: str | None, macmon: str | None) -> None:
        self._programs = (ioreg, macmon)
        self.why_no_temperature = (
            "macmon gives none"
            if macmon
            else "on a Mac it comes from macmon, which is not installed (brew install macmon)"
        )
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._may_start_at = 0.0

    @classmethod
    def find(cls) -> Self | None:
        path = os.pathsep.join([*os.get_exec_path(), *_USUAL_FOLDERS])
        ioreg, macmon = (shutil.which(name, path=path) for name in ("ioreg", "macmon"))
        return cls(ioreg, macmon) if ioreg or macmon else None

    def read(self) -> list[GpuReading]:
        with self._lock:
            if self._child is None and time.monotonic() >= self._may_start_at:
                self._child = spawn(__name__, *self._programs)
            child = self._child
        try:
            return list(ask(child[1], None)) if child else []
        except (EOFError, OSError):
            self._end(time.monotonic() + _RESTART_S)
            return []

    def close(self) -> None:
        self._end(float("inf"))

    def _end(self, may_start_at: float) -> None:
        with self._lock:
            child, self._child, self._may_start_at = self._child, None, max(may_start_at, self._may_start_at)
        if child:
            process, connection = child
            # Itself first, since it may not have made its group yet. Until it is waited for, the number is its own.
            for kill in (os.kill, os.killpg):
                with suppress(OSError):
                    kill(process.pid, signal.SIGKILL)
            process.wait()
            connection.close()
