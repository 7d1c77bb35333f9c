"""Runs a command that nobody watches: it has no input and a deadline, and leaves no process behind."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from captures.errors import TachographError
from captures.masking import Masker
from proxy.launcher.child import Command

_SUPERVISOR = Path(__file__).with_name("supervisor.py")


class Ended(NamedTuple):
    # None if it was ended from outside.
    status: int | None
    # The end of what it printed, with credentials masked.
    output: str
    duration_s: float


async def run_unattended(
    command: Command, folder: Path, timeout_s: float, stop: asyncio.Event | None = None, held: Sequence[int] = ()
) -> Ended:
    """Setting `stop` ends it early. The descriptors in `held` stay open until its last process has gone."""
    supervisor = subprocess.Popen(  # noqa: ASYNC220
        [sys.executable, "-P", _SUPERVISOR],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        pass_fds=held,
        start_new_session=True,
    )
    assert supervisor.stdin
    assert supervisor.stdout
    order = {"words": command.words, "environment": command.environment, "folder": str(folder)}
    report = asyncio.ensure_future(asyncio.to_thread(supervisor.stdout.read))
    stopped = asyncio.ensure_future((stop or asyncio.Event()).wait())
    try:
        with suppress(BrokenPipeError), supervisor.stdin:
            print(json.dumps(order), file=supervisor.stdin, flush=True)
            await asyncio.wait([report, stopped], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopped.cancel()
        await asyncio.wait([report])
        supervisor.stdout.close()
        supervisor.wait()
    if not report.result():
        raise TachographError(f"the process that supervises {command.words[0]} ended with {supervisor.returncode}")
    status, output, duration_s = json.loads(report.result())
    (masker := Masker()).learn([command.words, command.environment])
    return Ended(status, masker.text(output).strip(), duration_s)
