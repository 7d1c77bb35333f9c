"""The process that reads Apple's GPU. It answers each message with the latest readings."""

import os
import signal
import time

from captures.sample import GpuReading
from proxy.telemetry.apple.programs import IOREG_ARGUMENTS, MACMON_ARGUMENTS, Program, combined, from_ioreg, from_macmon
from proxy.workers.process import Parent

# macmon measures for a second before its first line.
_FIRST_WAIT_S, _CHECK_EVERY_S = 4, 0.05


def serve() -> None:
    parent = Parent[GpuReading, None]()
    ioreg_path, macmon_path = parent.arguments
    ioreg = Program([ioreg_path, *IOREG_ARGUMENTS], from_ioreg) if ioreg_path else None
    macmon = Program([macmon_path, *MACMON_ARGUMENTS], from_macmon) if macmon_path else None
    deadline, is_asked = time.monotonic() + _FIRST_WAIT_S, False
    while parent.receive(_CHECK_EVERY_S if is_asked else None) is not None:
        is_asked = True
        if time.monotonic() > deadline or all(program.was_tried for program in (ioreg, macmon) if program):
            parent.send(*combined(ioreg.reading() if ioreg else None, macmon.reading() if macmon else None))
            is_asked = False


if __name__ == "__main__":
    # A group of its own, so that one signal ends the programs and whatever they started.
    os.setsid()
    try:
        serve()
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)
