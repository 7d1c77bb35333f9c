"""The outside programs that `make test-real` installs."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.hermes import TOOLS_FOLDER
from tests.support.offline import DEAD_END
from tests.support.ports import reserved_port
from tests.support.servers import running


def program(*parts):
    path = TOOLS_FOLDER.joinpath(*parts)
    assert path.exists(), f"{path} is missing; `make test-real` installs it"
    return str(path)


def run_in_shell(shell, command, **env):
    """Gives it on stdin, as if pasted, to sh, bash or zsh. Returns what it printed."""
    root = Path(program("shells"))
    env["PATH"] = f"{root / 'bin'}:{root / 'usr/bin'}:{os.defpath}"
    env["LD_LIBRARY_PATH"] = ":".join(map(str, [*root.glob("lib/*-gnu"), *root.glob("usr/lib/*-gnu")]))
    return subprocess.run([shell], input=command.encode(), env=env, check=True, capture_output=True).stdout


@contextmanager
def ollama_serving(folder):
    port = reserved_port()
    address = f"127.0.0.1:{port}"
    env = os.environ | DEAD_END | {"HOME": str(folder), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    env["OLLAMA_MODELS"] = str(folder / "models")
    with running([program("ollama", "bin", "ollama"), "serve"], port, "/", env):
        yield f"http://{address}", env
