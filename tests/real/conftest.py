"""Real model servers. The model is too small to use tools, so a template teaches it to copy a call from the prompt."""

import os
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager

import pytest

from tests.support.cases import DATA
from tests.support.hermes import TOOLS_FOLDER
from tests.support.offline import DEAD_END
from tests.support.processes import eventually, free_port

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(*parts):
    path = TOOLS_FOLDER.joinpath(*parts)
    assert path.exists(), f"{path} is missing; `make test-real` installs it"
    return str(path)


def answers(url):
    try:
        return DIRECT.open(url, timeout=5).status == 200
    except OSError:
        return False


@contextmanager
def running(command, ready_url, log_path, env=None):
    with log_path.open("wb") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
    try:
        eventually(lambda: process.poll() is not None or answers(ready_url), 120)
        assert process.poll() is None, log_path.read_text()
        yield
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def ollama_serving(folder):
    address = f"127.0.0.1:{free_port()}"
    env = os.environ | DEAD_END | {"HOME": str(folder), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    env["OLLAMA_MODELS"] = str(folder / "models")
    with running([program("ollama", "bin", "ollama"), "serve"], f"http://{address}/", folder / "ollama.log", env):
        yield f"http://{address}", env


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Ollama converts the weights, and llama.cpp loads the same file."""
    folder = tmp_path_factory.mktemp("models")
    shutil.copytree(program("smol"), folder / "smol")
    shutil.copy(DATA / "Modelfile.echo", folder)
    with ollama_serving(folder) as (_, env):
        create = [program("ollama", "bin", "ollama"), "create", "echo", "-f", "Modelfile.echo"]
        subprocess.run(create, cwd=folder, env=env, check=True, capture_output=True)
    weights = max((folder / "models" / "blobs").iterdir(), key=lambda path: path.stat().st_size)
    quantise = [program("llama", "bin", "llama-quantize"), weights, folder / "q8.gguf", "Q8_0"]
    subprocess.run(quantise, check=True, capture_output=True)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def ollama(offline, models):
    with ollama_serving(models) as (url, _):
        yield url


@pytest.fixture
def llama(offline, models):
    port = free_port()
    command = [
        program("llama", "bin", "llama-server"),
        "-m",
        models / "q8.gguf",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    command += [
        "--jinja",
        "--chat-template-file",
        DATA / "echo.jinja",
        "-c",
        "1024",
        "-np",
        "1",
        "--temp",
        "0",
        "-t",
        "1",
    ]
    with running(command, f"http://127.0.0.1:{port}/health", models / "llama.log"):
        yield f"http://127.0.0.1:{port}"
