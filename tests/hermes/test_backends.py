"""Hermes compresses its history with a model that lives on a second backend."""

import pytest

from tests.support.backend import document
from tests.support.command import cli_json
from tests.support.hermes import main_requests, scripted
from tests.support.processes import stored
from tests.support.wire import CHAT, call, call_reply, completion, said, text_reply, usage

pytestmark = pytest.mark.real


def small_model(received):
    if received.path == "/v1/models":
        return document({"data": [{"id": "small", "context_length": 65536}]})
    return document(completion(said("Seven commands failed."))) if received.path == CHAT else document({}, 404)


def failing(number):
    # Usage near the context's size makes Hermes compress.
    counts = usage(64_500 if number == 7 else 50_000, 20)
    command = f"seq {number}0000 {number}3000; exit 2"
    return call_reply(call("terminal", {"command": command}, f"call_{number}"), usage=counts)


@pytest.mark.parametrize(
    "where", [{}, {"provider": "custom", "base_url": "${TACHOGRAPH_URL_AUX}"}], ids=["by model", "by url"]
)
def test_the_auxiliary_model_is_recorded_in_the_same_session(hermes, backend, new_backend, where):
    aux = new_backend()
    backend.reply, aux.reply = scripted(*map(failing, range(1, 12)), text_reply()), small_model
    hermes.configure(
        {"provider": "custom", "base_url": f"{backend.url}/v1", "api_key": "sk-for-main"},
        auxiliary={"compression": {"model": "small", **where}},
        compression={"protect_last_n": 2},
        tool_loop_guardrails={"hard_stop_enabled": False},
    )
    backends = ("--backend", f"main={backend.url}", "--backend", f"aux={aux.url}")

    done = hermes.run("Keep trying", *backends, "--model", "big", "--max-errors", "8")

    assert (done.returncode, "tachograph: warning" in done.stderr) == (3, False), done.stderr
    served = {(exchange.role, exchange.model, exchange.backend) for exchange in stored(hermes.captures)}
    assert served - {("title", "big", backend.url)} == {("main", "big", backend.url), ("compression", "small", aux.url)}
    (session,) = cli_json("sessions", "--captures", hermes.captures)
    assert session["errors"] == 9
    assert b"Seven commands failed." in main_requests(backend)[-1].body
    assert main_requests(backend)[0].headers["Authorization"] == "Bearer sk-for-main"
    assert {received.headers["Authorization"] for received in aux.received} == {None}
