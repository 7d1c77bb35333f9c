"""On PYTHONPATH, makes every Python process of a command see another machine, as STAND_IN_* variables describe it."""

import errno
import fcntl
import os
import socket
import sys
import time
from pathlib import Path


def _as_macos(sync_log):
    """Takes away what only Linux has, and notes each full sync."""
    import proxy.listening.peers
    import proxy.relay.tap
    import tachograph.cli.concealment
    from captures.store import disk

    def control(descriptor, command, *rest, real=fcntl.fcntl):
        if command != fcntl.F_FULLFSYNC:
            return real(descriptor, command, *rest)
        with sync_log.open("a") as log:
            print(Path(f"/proc/self/fd/{descriptor}").readlink(), file=log)
        raise OSError(errno.ENOTSUP, "not on this file system")

    darwin = type("Sys", (), {"platform": "darwin"})
    proxy.listening.peers.sys = proxy.relay.tap.sys = disk.sys = darwin
    tachograph.cli.concealment._STATUS = sync_log.with_name("no-proc")
    fcntl.F_FULLFSYNC, fcntl.fcntl = 51, control
    del socket.AF_NETLINK, time.CLOCK_BOOTTIME


if cards := os.environ.get("STAND_IN_CARDS"):
    import proxy.telemetry.amd

    proxy.telemetry.amd.CARDS = Path(cards)
if (log := os.environ.get("STAND_IN_MACOS")) and sys.platform == "linux":
    _as_macos(Path(log))
