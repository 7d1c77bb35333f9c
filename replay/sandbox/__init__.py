"""Private copies of a folder and of an agent's home, and the programs that keep a command's writes inside them."""

import sys

from replay.sandbox.base import Sandbox
from replay.sandbox.bubblewrap import Bubblewrap
from replay.sandbox.sandbox_exec import SandboxExec


def system_sandbox() -> Sandbox:
    """Raises NoSandbox if its program is not installed."""
    sandbox = SandboxExec() if sys.platform == "darwin" else Bubblewrap()
    sandbox.require()
    return sandbox
