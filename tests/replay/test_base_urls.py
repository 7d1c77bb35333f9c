"""A backend whose API is not at /v1, through each kind of command."""

import json
from dataclasses import replace

import pytest

from captures.address import url_of
from tests.support.able_model import able_model
from tests.support.backend import document
from tests.support.receipts import by_name
from tests.support.wire import CHAT, user

PROPS = {"/props": {"build_info": "b1", "default_generation_settings": {"n_ctx": 65536}}}


@pytest.fixture
def mounted(new_backend):
    def start(api, **options):
        backend, inner = new_backend(), able_model(routes=PROPS, **options)

        def reply(received):
            if received.path.startswith(f"{api}/"):
                return inner(replace(received, path="/v1" + received.path.removeprefix(api)))
            return inner(received) if received.path == "/props" else document({}, 404)

        backend.reply = reply
        return backend.url + api

    return start


def test_a_session_is_recorded_replayed_and_measured_at_such_a_base(mounted, serve, command):
    first, second = mounted("/v3"), mounted("/v1beta/openai", models=("other",))
    proxy = serve("--backend", f"second={second}", url=first)
    assert [model["id"] for model in json.loads(proxy.get("/v1/models").body)["data"]] == ["served", "other"]
    assert proxy.get("/props").status == 200
    assert proxy.send({"model": "other", "messages": [user("Hi")]}).status == 200
    (turn,) = proxy.exchanges()
    assert (turn.backend, turn.outcome) == (second, "ok")

    replayed = command("replay", "last", "--repeats", "1", a=first, b=second)
    assert [(one["turns"], one["failed"], one["identity"]["version"]) for one in replayed["backends"]] == [
        (1, 0, "b1")
    ] * 2
    swept = command("bench", "sweep", "--depth", "0", "--prompt", "50", "--output", "4", "--runs", "1", a=first)
    assert (by_name(swept)["a"]["model"], [result["passed"] for result in swept["results"]]) == ("served", [True])
    assert swept["contract"]["backends"][0]["url"] == first


@pytest.mark.parametrize(("prefix", "end"), [("/v2", ""), ("/llm", "/chat/completions")])
def test_a_base_that_turns_out_to_be_a_prefix_works(mounted, serve, command, prefix, end):
    root = mounted(f"{prefix}/v1").removesuffix("/v1")
    proxy = serve("--first-token-timeout", "60", url=root + end)
    assert [proxy.send({"model": "served", "messages": [user(text)]}).status for text in "AB"] == [200, 200]
    went_to = [(url_of(turn.backend, turn.path), turn.outcome) for turn in proxy.exchanges(2)]
    assert went_to == [(root + CHAT, "ok")] * 2
    (replayed,) = command("replay", "last", "--repeats", "1", a=root + end)["backends"]
    assert (replayed["model"], replayed["turns"], replayed["failed"]) == ("served", 1, 0)


def test_a_later_backend_under_such_a_prefix_gets_its_models(mounted, serve):
    second = mounted("/v2/v1", models=("other",))
    proxy = serve("--backend", f"second={second.removesuffix('/v1')}")
    assert proxy.send({"model": "other", "messages": [user("Hi")]}).status == 200
    assert proxy.exchanges()[0].backend == second


def test_a_404_at_the_apis_root_reaches_the_client(backend, serve):
    backend.reply = lambda got: document({"error": "no such model" if got.method == "POST" else "no route"}, 404)
    reply = serve(url=f"{backend.url}/v3").send({"model": "typo", "messages": [user("Hi")]})
    assert (reply.status, json.loads(reply.body)) == (404, {"error": "no such model"})
    assert [got.path for got in backend.received if got.method == "POST"] == ["/v3/chat/completions"]


def test_a_replay_asks_an_mlx_lm_that_lists_nothing_for_its_own_model(replay, model):
    backend = model(models=())
    replay("one", "--repeats", "1", a=backend)
    assert {got.json["model"] for got in backend.received if got.path == CHAT} == {"default_model"}
