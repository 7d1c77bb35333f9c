"""Hermes in its Responses and Messages modes. The slower tests are left to `make test-real`."""

import json
import os
import subprocess

import pytest

from tests.support import apis
from tests.support.apis import MESSAGES, RESPONSES
from tests.support.backend import HANG, document
from tests.support.command import cli_json
from tests.support.hermes import scripted
from tests.support.processes import stored
from tests.support.wire import call

pytestmark = pytest.mark.real

MODES = {RESPONSES: {"api_mode": "codex_responses"}, MESSAGES: {"api_mode": "anthropic_messages"}}
each_mode = pytest.mark.parametrize("api", MODES, ids=repr)
HALF_A_FILE = call("write_file", json.dumps({"path": "half.txt", "content": "first line"})[:-2], "call_1")


def speaking(api, *replies):
    """Main turns get the replies in order, and the last one from then on."""
    waiting, others = list(replies), scripted(document({"error": "the wrong API"}, 400))

    def reply(received):
        if received.path.partition("?")[0] != api.path:
            return others(received)
        if not received.json.get("tools"):
            return api.steps("A short title") if received.json.get("stream") else document(api.whole("A short title"))
        return waiting.pop(0) if len(waiting) > 1 else waiting[0]

    return reply


def main_turns(hermes):
    return [exchange for exchange in stored(hermes.captures) if exchange.role == "main"]


def shown_by_hermes(done):
    return done.stdout + "\n".join(line for line in done.stderr.splitlines() if not line.startswith("tachograph: "))


@each_mode
def test_the_error_cap_stops_it(hermes, backend, api):
    hermes.configure(MODES[api])
    commands = ["touch made.txt", "exit 2", "exit 3", "touch never.txt"]
    calls = [call("terminal", {"command": command}, f"call_{number}") for number, command in enumerate(commands)]
    backend.reply = speaking(api, *(api.steps(calls=[made], reasoning="Hmm.") for made in calls))

    done = hermes.run("Go", "--backend", backend.url, "--max-errors", "1")

    assert done.returncode == 3, done.stderr
    assert "Stopped by tachograph: 2 tool errors" in shown_by_hermes(done)
    assert [path.name for path in hermes.work.iterdir()] == ["made.txt"]
    assert [(e.api, e.status) for e in main_turns(hermes)] == [(api.name, status) for status in (200, 200, 200, 422)]
    shown = cli_json("show", "last", "--captures", hermes.captures)
    assert [made["status"] for made in shown["calls"]] == ["ok", "failed", "failed"]
    assert "prefix_changed" not in shown["session"]["findings"]


@each_mode
@pytest.mark.parametrize("place", ["arguments", "text"])
def test_a_cut_ends_it_with_the_reason_and_runs_nothing(hermes, backend, api, place):
    hermes.configure(MODES[api])
    steps = api.unfinished("Let me see", calls=[HALF_A_FILE] * (place == "arguments"))
    backend.reply = speaking(api, [*steps, HANG])

    done = hermes.run("Write it", "--backend", backend.url, "--stall-timeout", "0.5")

    assert done.returncode == 3, done.stderr
    assert [(e.stop.code, e.status) for e in main_turns(hermes)] == [("stall_timeout", 200), ("stall_timeout", 422)]
    assert "the output stalled" in shown_by_hermes(done)
    assert not list(hermes.work.iterdir())


@each_mode
def test_stop_as_text_is_the_last_answer_of_a_named_provider(hermes, backend, api):
    provider = {"name": "box", "base_url": "${CUSTOM_BASE_URL}", **MODES[api]}
    hermes.configure({"provider": "custom:box"}, custom_providers=[provider])
    backend.reply = speaking(api, api.steps(calls=[call("terminal", {"command": "exit 2"}, "call_1")]))

    done = hermes.run("Go", "--backend", backend.url, "--max-errors", "0", "--stop-as-text")

    assert (done.returncode, "warning" in done.stderr) == (3, False), done.stderr
    assert "Stopped by tachograph" in done.stdout
    assert [(e.outcome, e.status) for e in main_turns(hermes)] == [("ok", 200), ("stopped", 200)]


@each_mode
def test_the_count_survives_compression_in_a_session_with_no_id(hermes, backend, serve, api, monkeypatch):
    def failing(number):
        # Usage near the context's size makes Hermes compress.
        monkeypatch.setattr(apis, "PROMPT", 64_500 if number == 7 else 50_000)
        command = f"seq {number}0000 {number}3000; exit 2"
        return api.steps(calls=[call("terminal", {"command": command}, f"call_{number}")])

    backend.reply = speaking(api, *map(failing, range(1, 13)), api.steps("Fine."))
    hermes.configure(MODES[api], compression={"protect_last_n": 2}, tool_loop_guardrails={"hard_stop_enabled": False})
    proxy = serve("--max-errors", "9")
    routes = dict.fromkeys(("CUSTOM_BASE_URL", "OPENAI_BASE_URL"), f"{proxy.url}/v1") | {"OPENAI_API_KEY": "not-needed"}

    command = hermes.chat("Keep trying", "--provider", "custom" if api is MESSAGES else "openai-api")
    options = {"env": os.environ | hermes.env | routes, "cwd": hermes.work, "stdin": subprocess.DEVNULL}
    done = subprocess.run(command, capture_output=True, text=True, **options)

    proxy.stop()
    assert "10 tool errors" in done.stdout + done.stderr
    assert "compression" in {exchange.role for exchange in stored(hermes.captures)}
    assert [session["errors"] for session in cli_json("sessions", "--captures", hermes.captures)] == [10]
