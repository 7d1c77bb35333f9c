"""A command whose output goes to a terminal, and text that tries to drive one."""

import os
import pty
from pathlib import Path

from tests.support.command import PRODUCT
from tests.support.starting.server import Forked

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1m[bold red]x[/nope]\u202e:smile:\r"


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    words, env = ["tachograph", *map(str, arguments)], os.environ | {"TERM": "xterm"} | env
    with Path(os.devnull).open() as nothing, os.fdopen(theirs, "wb") as screen, os.fdopen(os.dup(2), "wb") as errors:
        process = Forked(PRODUCT.address, words, (nothing, screen, errors), env)
    output = b""
    with open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
        try:
            while data := terminal.read(65536):
                output += data
        except OSError:
            pass
    assert process.wait() == 0
    return output.decode().replace("\r\n", "\n")
