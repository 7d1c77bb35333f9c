"""Runs the `tachograph` command to its end, in a process of its own.

The process is forked from a server that has done the imports. So what a test patches in its own process does not reach
the command: pass `under` for that.
"""

import json
import os
import sys
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess
from unittest import mock

from tests.support.memory_disk import quick_folder
from tests.support.starting.server import Forked, Server

PRODUCT = Server(sys.executable, "tests.support.starting.product")


def _no_warnings(*_):
    return []


_PATCHES = {
    # A short --ready-timeout would also cut short the probe of a backend that is meant to answer.
    "replay.runs.readiness.TIMEOUT_WHEN_DOWN_S": 0.1,
    # A busy machine would make turns suspect, and so take them out of the results.
    "proxy.relay.lag.LagMonitor.warnings_since": _no_warnings,
}


def cli(*arguments, status=None, env=None, cwd=None, stdin="", text=True, under=nullcontext):
    """Returns the finished process, and checks its exit status if `status` is given.

    `under` makes a context manager that the command runs in. It is pickled, so it cannot be a lambda or a closure.
    """
    words = ["tachograph", *map(str, arguments)]
    with quick_folder() as folder:
        given, out, err = (Path(folder, name) for name in ("in", "out", "err"))
        given.write_text(stdin)
        with given.open() as first, out.open("a") as second, err.open("a") as third:
            streams, contexts = (first, second, third), {"patches": patched(_PATCHES), "under": under}
            child = Forked(PRODUCT.address, words, streams, os.environ | (env or {}), cwd, **contexts)
        try:
            child.wait()
        finally:
            child.kill()
        done = CompletedProcess(words, child.wait(), out.read_text() if text else out.read_bytes(), err.read_text())
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
    return done


def cli_json(*arguments, status=0, **options):
    """Runs the command with --json, and returns what it printed."""
    return json.loads(cli(*arguments, "--json", status=status, **options).stdout)


def patched(values):
    """For `under`: replaces each dotted name with its value."""
    return partial(_patches, values)


def without(*modules):
    """For `under`: makes the modules look as if they were not installed."""
    return partial(mock.patch.dict, "sys.modules", dict.fromkeys(modules))


@contextmanager
def _patches(values):
    with ExitStack() as stack:
        for name, value in values.items():
            stack.enter_context(mock.patch(name, value))
        yield
