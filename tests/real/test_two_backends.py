import json
import os

import pytest

from tests.support.able_model import able_model
from tests.support.command import cli, cli_json
from tests.support.folders import contents
from tests.support.ports import reserved_port
from tests.support.programs import program
from tests.support.servers import running
from tests.support.wire import user

pytestmark = [pytest.mark.real, pytest.mark.model]


def test_a_model_finds_its_server_by_the_real_lists(llama, ollama, listen):
    proxy = listen("serve", "--backend", f"llama={llama}", "--backend", f"ollama={ollama}")
    models = [model["id"] for model in json.loads(proxy.get("/v1/models").body)["data"]]
    assert models == ["q8.gguf", "echo:latest"]
    assert "model_info" in json.loads(proxy.send({"name": "echo"}, path="/api/show").body)
    for model in ("q8.gguf", "echo"):
        assert proxy.send({"messages": [user("Hi")], "model": model, "max_tokens": 2}).status == 200
    assert [(exchange.backend, exchange.outcome) for exchange in proxy.exchanges(2)] == [(llama, "ok"), (ollama, "ok")]


@pytest.fixture
def router(offline, models, tmp_path):
    """llama-server in router mode, with one model that is not loaded yet."""
    preset = f"[small]\nmodel = {models / 'q8.gguf'}\nalias = quick\nctx-size = 512\nparallel = 1\nthreads = 1\n"
    (tmp_path / "models.ini").write_text(preset)
    port = reserved_port()
    command = [program("llama", "bin", "llama-server"), "--models-preset", tmp_path / "models.ini", "--offline"]
    env = os.environ | {"HOME": str(tmp_path), "LLAMA_CACHE": str(tmp_path / "cache")}
    with running([*command, "--host", "127.0.0.1", "--port", str(port)], port, "/health", env):
        yield f"http://127.0.0.1:{port}"


def test_an_alias_finds_llama_server_in_router_mode(router, backend, listen, captures):
    backend.reply = able_model()
    proxy = listen("serve", "--backend", f"first={backend.url}", "--backend", f"router={router}")
    assert proxy.send({"messages": [user("Hi")], "model": "quick", "max_tokens": 2}).status == 200
    (exchange,) = proxy.exchanges()
    assert (exchange.backend, exchange.outcome, exchange.completion_tokens) == (router, "ok", 2)

    others = "tool_call,tool_result,hermes_request,streaming,usage,tool_choice,reasoning,recall,concurrency"
    options = ("--backend", router, "--model", "quick", "--skip", others, "--max-tokens", "2", "--captures", captures)
    _, context = cli_json("bench", "probe", *options)["results"]
    assert (context["context_tokens"], "ctx-size" in context["fix"]) == (512, True)


def test_a_trial_takes_hermes_to_both(hermes, llama, ollama):
    hermes.configure({"ollama_num_ctx": 65536})
    before = contents(hermes.home.parent), contents(hermes.work)
    task = hermes.chat(json.dumps({"name": "terminal", "arguments": {"command": "touch made.txt"}}))
    options = ("--backend", f"llama={llama}", "--backend", f"ollama={ollama}", "--repeats", 2, "--temperature", 0)
    options += ("--max-turns", 4, "--check", "test -e made.txt", "--captures", hermes.captures, "--json")

    receipt = json.loads(cli("trial", *options, "--", *task, env=hermes.env, cwd=hermes.work, status=0).stdout)

    backends = [(one["model"], one["tries"], one["undecided"]) for one in receipt["backends"]]
    assert backends == [("q8.gguf", 2, 0), ("echo:latest", 2, 0)]
    assert all(one["try_completion_tokens"] and one["median_try_s"] for one in receipt["backends"])
    # The model sometimes misspells the command, and the verdict must follow the files.
    made = ["made.txt" in [change["path"] for change in one["changes"]] for one in receipt["results"]]
    assert [one["passed"] for one in receipt["results"]] == made
    assert any(made)
    assert (contents(hermes.home.parent), contents(hermes.work)) == before
