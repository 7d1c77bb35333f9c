import json
import os

import pytest

from tests.support.able_model import able_model
from tests.support.command import cli_json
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
