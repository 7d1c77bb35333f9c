"""A backend whose API is not at /v1, through each kind of command."""

import json
from dataclasses import replace

import pytest

from tests.support.able_model import able_model
from tests.support.backend import document
from tests.support.receipts import by_name
from tests.support.wire import user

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
