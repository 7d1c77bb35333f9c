"""A process that runs one command, and ends all that the command started.

Its first line of input is the command. It ends it when that input closes, which a `kill -9` of its parent does too.
It then prints how the command ended. It imports nothing of Tachograph, so that it starts quickly.
"""

import ctypes
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

import psutil

_TAIL_BYTES = 4000
_GRACE_S, _MOST_WAIT_S = 1, 10
# From prctl(2).
_SET_CHILD_SUBREAPER = 36


def main() -> None:
    order = json.loads(sys.stdin.readline())
    if sys.platform == "linux":
        # A daemon then becomes a child of this process, and not of init.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Other systems have no such call. There a daemon is known by this variable.
    mark, started = f"_TACHOGRAPH_{os.urandom(8).hex()}", time.monotonic()
    try:
        child = subprocess.Popen(
            order["words"],
            env=order["environment"] | {mark: "1"},
            cwd=order["folder"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        # As shells report them.
        status = 127 if isinstance(error, FileNotFoundError) else 126
        _report(status, f"{order['words'][0]}: {error.strerror}".encode(), 0)
        return
    tail, is_over = bytearray(), threading.Event()
    reader = threading.Thread(target=_keep_tail, args=(child.stdout, tail), daemon=True)
    reader.start()

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        is_over.set()

    for wait in (child.wait, lambda: os.read(0, 1)):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    is_over.wait()
    own_status, duration_s = child.returncode, time.monotonic() - started
    _end_all(child.pid, mark)
    reader.join(_GRACE_S)
    _report(own_status if own_status is None or own_status >= 0 else 128 - own_status, bytes(tail), duration_s)


def _keep_tail(output: IO[bytes], tail: bytearray) -> None:
    while data := os.read(output.fileno(), 1 << 16):
        tail[:] = (tail + data)[-_TAIL_BYTES:]


def _end_all(session: int, mark: str) -> None:
    started, asked = time.monotonic(), set[psutil.Process]()
    while (left := _processes(session, mark, asked)) and (waited := time.monotonic() - started) < _MOST_WAIT_S:
        for process in left:
            with suppress(psutil.Error):
                if waited > _GRACE_S:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked |= left
        time.sleep(0.02)


def _processes(session: int, mark: str, known: set[psutil.Process]) -> set[psutil.Process]:
    found, living = known | set(psutil.Process().children(recursive=True)), set()
    for process in found if sys.platform == "linux" else psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_ours = process in found or os.getsid(process.pid) == session or mark in process.environ()
            if is_ours and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.add(process)
    return living


def _report(status: int | None, output: bytes, duration_s: float) -> None:
    with suppress(BrokenPipeError):
        print(json.dumps([status, output.decode(errors="replace"), duration_s]), flush=True)


if __name__ == "__main__":
    main()
