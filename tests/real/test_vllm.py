"""vLLM's real HTTP server, over the scripted engine of vllm_front.py."""

import json
import os
from pathlib import Path

import pytest

from tests.support.command import cli_json
from tests.support.offline import DEAD_END, loopback_only
from tests.support.ports import reserved_port
from tests.support.processes import stored
from tests.support.programs import program
from tests.support.receipts import modes
from tests.support.servers import running
from tests.support.wire import request, system, user

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("vllm")]

CALL = json.dumps({"name": "terminal", "arguments": {"command": "touch made.txt"}})
TASK = f"SAY<<<tool_call>{CALL}</tool_call>>>SAY"
CURE = ("--max-tokens", "4096")


@pytest.fixture(scope="module")
def offline():
    """One network for all these tests, since the server is slow to start."""
    with loopback_only():
        yield


@pytest.fixture(scope="module")
def vllm(offline, tmp_path_factory):
    port = reserved_port()
    env = os.environ | DEAD_END | {"HOME": str(tmp_path_factory.mktemp("vllm"))}
    env |= dict.fromkeys(
        ("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE", "VLLM_ALLOW_LONG_MAX_MODEL_LEN"), "1"
    )
    command = [program("vllm", "bin", "python"), "-P", Path(__file__).with_name("vllm_front.py"), "--port", str(port)]
    command += ["--model", program("smol"), "--served-model-name", "smol", "--max-model-len", "64000"]
    command += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--enable-prompt-tokens-details"]
    with running(command, port, "/v1/models", env):
        yield f"http://127.0.0.1:{port}"


def test_hermes_needs_a_lower_limit_then_completes_a_tool_loop_that_is_replayed(vllm, hermes):
    hermes.configure({"default": "smol", "context_length": 64000})
    assert hermes.run(TASK, "--backend", vllm, "--session", "refused").returncode != 0
    assert "max_tokens=65536" in stored(hermes.captures, "refused")[0].error

    done = hermes.run(TASK, "--backend", vllm, "--session", "cured", *CURE)

    assert (done.returncode, (hermes.work / "made.txt").exists()) == (0, True), done.stderr
    first, last = [exchange for exchange in stored(hermes.captures, "cured") if exchange.role == "main"]
    assert [(call.name, call.status) for call in first.tool_calls] == [("terminal", "ok")]
    assert (last.outcome, last.finish_reason, last.completion_tokens, last.cached_tokens) == ("ok", "stop", 21, 0)
    (server,) = cli_json("show", "cured", "--captures", hermes.captures)["servers"]
    assert server["server"] == "vllm"

    receipt = cli_json("replay", "cured", "--backend", vllm, "--repeats", "1", *CURE, "--captures", hermes.captures)
    (found,) = receipt["backends"]
    assert (found["turns"], found["failed"], found["identity"]["resembles"]) == (2, 0, "vllm")
    assert found["agreement"]["tool"]["rate"] == 1


def test_the_probe_names_the_cure_and_passes_hermes_request_with_it(vllm, captures):
    def probe(*options):
        receipt = cli_json("bench", "probe", "--backend", f"vllm={vllm}", "--captures", captures, *options)
        return receipt, {result["source"]: result for result in receipt["results"]}

    receipt, found = probe("--depth", "2000")
    assert modes(receipt, "vllm")["hermes_request"] == "limit_refused"
    assert " ".join(CURE) in found["hermes_request"]["fix"]
    assert all(found[name]["passed"] for name in ("streaming", "usage", "context"))
    assert found["context"]["context_tokens"] == 64000

    _, found = probe("--skip", ",".join(found.keys() - {"hermes_request"}), *CURE)
    assert found["hermes_request"]["passed"]


def test_a_sweep_hits_its_sizes(vllm, captures):
    sizes = ("--depth", "0,2000", "--prompt", "200", "--output", "32", "--runs", "1")
    cells = cli_json("bench", "sweep", "--backend", vllm, *sizes, "--captures", captures)["cells"]
    assert [cell["prompt_tokens"] for cell in cells] == pytest.approx([200, 2200], rel=0.05)
    assert [(cell["completion_tokens"], cell["failed"]) for cell in cells] == [(32, 0)] * 2


def test_vllm_counts_the_parts_of_a_prompt(vllm, serve):
    proxy, words = serve(url=vllm), "The tide came in and went out."
    body = request(system(words), user(" ".join([words] * 3)), model="smol", stream_options={"include_usage": True})
    proxy.send(body, headers={"Content-Type": "application/json"})
    (exchange,) = proxy.exchanges()

    parts = cli_json("explain", "--backend", vllm, "--captures", proxy.captures)["prompt"]

    # The model's own template has no tools.
    expected = {"system": 8, "tool": 0, "user": 24, "template": exchange.prompt_tokens - 32}
    assert {(part["part"], part["tokens"], part["is_estimate"]) for part in parts} == {
        (part, tokens, False) for part, tokens in expected.items()
    }
