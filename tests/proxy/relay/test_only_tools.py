import json

import pytest

from captures.apis import api_of
from captures.apis.reader import read_request
from captures.apis.tool_lists import only_tools
from proxy.relay.overrides import apply_overrides
from proxy.settings import REQUIRED_THEN_AUTO, Overrides
from tests.support.apis import MESSAGES, OLLAMA_CHAT, RESPONSES
from tests.support.bench import exchange_of
from tests.support.command import cli
from tests.support.recordings import model_server, record_session, turns_sent
from tests.support.wire import TOOLS, request, user

BOOK, LAMP = ({"type": "function", "function": {"name": name}} for name in ("find_book", "set_lamp"))


@pytest.mark.parametrize("speaker", [MESSAGES, OLLAMA_CHAT, RESPONSES])
def test_each_api_keeps_the_named_tools(speaker):
    exchange = exchange_of(speaker.request(), path=speaker.path)
    missing = apply_overrides(Overrides(only_tools=["set_lamp", "typo"]), exchange, api_of("POST", speaker.path))
    assert (list(read_request(exchange).tools), missing) == (["set_lamp"], ["typo"])


@pytest.mark.parametrize(
    ("choice", "changed"),
    [
        ("required", {}),
        ({"type": "any"}, {}),
        (LAMP, {}),
        (BOOK, {"tool_choice": None}),
        ({"type": "tool", "name": "find_book"}, {"tool_choice": None}),
        ({"allowed_tools": {"tools": [BOOK, LAMP]}}, {"tool_choice": {"allowed_tools": {"tools": [LAMP]}}}),
    ],
)
def test_the_choice_names_no_removed_tool(choice, changed):
    assert only_tools(request(tool_choice=choice), ["set_lamp"]) == {"tools": TOOLS[1:], **changed}


def test_namespaces_and_built_in_tools():
    body = {"tools": [{"type": "web_search"}, {"type": "namespace", "name": "home", "tools": [BOOK, LAMP]}]}
    assert only_tools(body, ["set_lamp"]) == {"tools": [{"type": "namespace", "name": "home", "tools": [LAMP]}]}
    assert only_tools(body, ["web_search"]) == {"tools": [{"type": "web_search"}]}


def test_with_no_tool_left_no_field_speaks_of_tools():
    exchange = exchange_of(request(tool_choice="auto", parallel_tool_calls=True))
    apply_overrides(Overrides(only_tools=["other"], tool_policy=REQUIRED_THEN_AUTO), exchange)
    assert list(json.loads(exchange.sent_body)) == ["model", "stream", "messages"]


def test_the_proxy_filters_and_warns_once_of_a_name_that_is_not_offered(serve, backend):
    proxy = serve("--only-tools", "set_lamp, typo")
    for body in (request(), request(user("again")), {"messages": [user("a title")]}):
        proxy.send(body)
    assert [received.json.get("tools") for received in backend.received] == [TOOLS[1:], TOOLS[1:], None]
    assert sorted(str(exchange.overrides) for exchange in proxy.exchanges(3))[0] == "{'tools': ['set_lamp']}"
    assert proxy.log.count("--only-tools typo names a tool") == 1


def test_a_replay_takes_a_list_from_the_config_file_and_refuses_an_unknown_name(bench, backend, captures, tmp_path):
    record_session(bench, "one")
    backend.reply = model_server()
    (config := tmp_path / "config.toml").write_text('only_tools = ["find_book"]')
    replay = ("replay", "one", "--backend", backend.url, "--captures", captures)
    assert "the tools are find_book, set_lamp" in cli(*replay, "--only-tools", "find", status=2).stderr
    assert not backend.received
    cli(*replay, "--config", config, status=0)
    assert [[tool["function"]["name"] for tool in sent.json["tools"]] for sent in turns_sent(backend)] == [
        ["find_book"]
    ] * 3


def test_a_benchmark_refuses_a_name_that_no_case_offers(backend, captures):
    done = cli("bench", "tasks", "--backend", backend.url, "--only-tools", "typo", "--captures", captures, status=2)
    assert "'typo', which no request offers" in done.stderr and not backend.received
