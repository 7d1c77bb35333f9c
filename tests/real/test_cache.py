"""Each cause of a lost cache, planted on a real server."""

import pytest

from tests.support.caching import lost_caches
from tests.support.cases import DATA
from tests.support.command import cli_json
from tests.support.ports import reserved_port
from tests.support.programs import program
from tests.support.servers import running
from tests.support.wire import CHAT, said, system, tool, user

pytestmark = [pytest.mark.real, pytest.mark.model]

TEXT = "The tide came in and went out. "


def llama_server(port, weights, *options):
    """It has room for one prompt."""
    command = [program("llama", "bin", "llama-server"), "-m", weights, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--jinja", "-c", "2048", "-np", "1", "--cache-ram", "0", "-t", "1", *options]
    return running(command, port, "/health")


class Chat:
    def __init__(self, proxy, messages, path=CHAT, **fields):
        self.proxy, self.path, self.sent = proxy, path, 0
        self.body = {"model": "echo", "messages": messages, "max_tokens": 1, "temperature": 0, "stream": True, **fields}
        self.body["stream_options"] = {"include_usage": True}

    def send(self, body, path=CHAT):
        assert self.proxy.send(body, path=f"/s/s{path}").status == 200
        self.sent += 1
        return self.proxy.exchanges(self.sent)[-1]

    def turn(self, **fields):
        exchange = self.send(self.body | fields, self.path)
        self.body["messages"] += [said(exchange.content), user(str(self.sent))]
        return exchange

    def interrupt(self):
        return self.send({"model": "echo", "messages": [user("Hello")], "max_tokens": 1})


def test_each_cause_on_llama_server(offline, models, serve):
    port, template = reserved_port(), ("--chat-template-file", DATA / "tools.jinja")
    with llama_server(port, models / "q8.gguf", *template):
        proxy = serve(url=f"http://127.0.0.1:{port}")
        thought = said("Yes.") | {"reasoning_content": "Let me see."}
        messages = [system("Be brief."), user("Ready?"), thought, user(TEXT * 36)]
        chat, planted = Chat(proxy, messages, tools=[tool("ring")]), {}
        chat.turn()
        healthy = chat.turn()
        # The five later losses then have less to read.
        del chat.body["tools"]
        planted["tools_changed"] = chat.turn()
        messages[0] = system("Be very brief.")
        planted["history_changed"] = chat.turn()
        messages[2] = said("Yes.")
        planted["reasoning_dropped"] = chat.turn()
        other = chat.interrupt()
        planted["evicted"] = chat.turn()
        planted["backend"] = chat.turn(cache_prompt=False)
    # As behind llama-swap, the other model is another process at the same address.
    with llama_server(port, models / "q8.gguf", *template):
        planted["model_changed"] = chat.turn(model="other")

    causes = {cause["cause"]: cause for cause in lost_caches(proxy.captures, "s")}
    assert (causes.keys(), healthy.server_timings["prompt_n"] < 30) == (planted.keys(), True)
    for name, exchange in planted.items():
        assert (len(causes[name]["turns"]), causes[name]["is_estimate"]) == (1, False)
        assert causes[name]["lost_tokens"] == pytest.approx(exchange.server_timings["prompt_n"], rel=0.05)
    assert other.id in causes["evicted"]["evidence"][1]
    assert causes["history_changed"]["evidence"][2:] == ["was: Be brief.", "now: Be very brief."]


def test_two_causes_on_ollama_which_gives_no_count(ollama, serve):
    """A turn that loses its cache reads some thirty times as many tokens as one that keeps it.

    Ollama times the prompt itself on this route, so a busy machine cannot make the time suspect.
    """
    proxy = serve(url=ollama)
    chat = Chat(proxy, [user(TEXT * 50)], "/api/chat", options={"num_predict": 1})
    # So that the first turn does not load the model.
    chat.interrupt()
    sizes = [chat.turn().prompt_tokens for _ in range(3)]
    chat.body["messages"][0] = user("Now: " + TEXT * 50)
    changed = chat.turn()
    other = chat.interrupt()
    evicted = chat.turn()

    causes = {cause["cause"]: cause for cause in lost_caches(proxy.captures, "s")}
    assert {name: (cause["turns"], cause["is_estimate"]) for name, cause in causes.items()} == {
        "history_changed": ([5], True),
        "evicted": ([7], True),
    }
    assert causes["history_changed"]["lost_tokens"] == pytest.approx(sizes[-1], rel=0.05)
    assert (changed.cached_tokens, evicted.cached_tokens, other.id in causes["evicted"]["evidence"][1]) == (
        None,
        None,
        True,
    )


def test_a_template_without_tools(offline, models, serve):
    port = reserved_port()
    with llama_server(port, models / "q8.gguf", "--chat-template", "chatml"):
        proxy = serve(url=f"http://127.0.0.1:{port}")
        assert proxy.get("/s/s/props").status == 200
        Chat(proxy, [user("Ring the bell.")], tools=[tool("ring")]).turn()
    causes = cli_json("explain", "s", "--captures", proxy.captures)["causes"]
    (cause,) = (one for one in causes if one["kind"] == "tools_ignored")
    assert ("/props" in cause["evidence"][0], "--jinja" in cause["fix"]) == (True, True)
