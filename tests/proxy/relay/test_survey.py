"""`run` sets the server's context against what Hermes believes. A script named hermes stands in for it."""

import json
import sys

import pytest

from tests.support.backend import document
from tests.support.command import cli, cli_json
from tests.support.model_servers import ROUTES, SHOWN, answering, listing
from tests.support.processes import eventually
from tests.support.wire import CHAT, text_reply

AGENT = f"""#!{sys.executable} -S
import http.client, os, sys
_, _, host, path = os.environ["CUSTOM_BASE_URL"].split("/", 3)
connection = http.client.HTTPConnection(host)
connection.request("POST", f"/{{path}}/chat/completions", '{{"model": "m", "messages": []}}')
connection.getresponse().read()
print("ANSWERED", file=sys.stderr)
"""


@pytest.fixture
def run(tmp_path, backend, captures):
    def run(**model):
        (tmp_path / "config.yaml").write_text(json.dumps({"model": {"provider": "custom", "default": "m", **model}}))
        (program := tmp_path / "hermes").write_text(AGENT)
        program.chmod(0o700)
        options = ("--backend", backend.url, "--captures", captures)
        done = cli("run", *options, "--", program, "chat", env={"HERMES_HOME": str(tmp_path)})
        assert done.returncode == 0, done.stderr
        return " ".join(line for line in done.stderr.splitlines() if "a context of" in line)

    return run


def test_ollamas_size_is_learnt_while_the_first_request_is_in_flight(run, backend, captures):
    def paths():
        return [received.path for received in backend.received]

    def reply(received):
        if received.path == "/api/ps" and CHAT not in paths():
            return document({"models": []})
        if received.path == CHAT:
            # The answer comes only after the proxy has asked, so the warning did not wait for it.
            eventually(lambda: "/api/ps" in paths()[paths().index(CHAT) :])
            return text_reply()
        return answering(ROUTES["ollama"])(received)

    backend.reply = reply
    warning = run(context_length=65536, ollama_num_ctx=65536)
    assert "Ollama gives m a context of 4,096 tokens, and Hermes believes that it has 65,536" in warning
    assert "OLLAMA_CONTEXT_LENGTH" in warning
    assert set(paths()) == {"/v1/models", "/api/version", "/api/show", "/api/ps", CHAT} and paths().count(CHAT) == 1
    assert cli_json("show", "last", "--captures", captures)["servers"][0]["context_tokens"] == 4096


def ollama(loaded, **shown):
    running = [{"name": "m:latest", "context_length": loaded}] if loaded else []
    return ROUTES["ollama"] | {"/api/ps": {"models": running}, "/api/show": SHOWN | shown}


@pytest.mark.parametrize(
    ("routes", "configured", "words"),
    [
        (ollama(None, parameters="num_ctx 8192"), 65536, "at most 8,192 tokens"),
        (ollama(65536), None, "it has 131,072, so longer prompts will be cut or refused. Set model.context_length to"),
        (ollama(4096, model_info={"llama.context_length": 8192}), 65536, "The model itself ends at 8,192"),
        (ROUTES["router"], None, "4,096 tokens, and Hermes needs 64,000. Raise llama-server's -c"),
        (ollama(65536), 65536, ""),
        ({"/v1/models": listing({"id": "m"})}, 65536, ""),
    ],
)
def test_only_a_context_that_is_known_to_be_too_small_is_warned_of(run, backend, routes, configured, words):
    backend.reply = answering(routes)
    warning = run(context_length=configured)
    assert words in warning and bool(warning) == bool(words)
