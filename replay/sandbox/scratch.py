"""A private folder that is removed however this process ends, since the copies in it may hold keys."""

import os
import subprocess
import tempfile
from pathlib import Path

PREFIX = "tachograph-try-"
# It waits for the end of its input. A tool may have left folders that cannot be written.
_REMOVER = 'read _; rm -rf "$1" || { chmod -R u+rwx "$1"; rm -rf "$1"; }'


class Scratch:
    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
        # The folder stays as long as any process has this descriptor open.
        waiting, self.descriptor = os.pipe()
        self._remover = subprocess.Popen(
            ["/bin/sh", "-c", _REMOVER, "sh", self.path],
            stdin=waiting,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        os.close(waiting)

    def remove(self) -> None:
        os.close(self.descriptor)
        self._remover.wait()
