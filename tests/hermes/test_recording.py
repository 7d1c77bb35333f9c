import json
import os
import subprocess

import pytest

from tests.support.bench import kinds
from tests.support.command import cli, cli_json
from tests.support.hermes import PROGRAM, TOOL_LOOP, USAGE, main_requests, scripted
from tests.support.processes import stored
from tests.support.wire import call, call_reply, text_reply


def assert_clean_loop(hermes):
    assert (hermes.work / "made.txt").read_text() == "an error-free line\n"
    (session,) = cli_json("sessions", "--captures", hermes.captures)
    assert (session["turns"], session["calls"], session["errors"], session["findings"]) == (3, 3, 0, {})
    assert {call.status for exchange in stored(hermes.captures) for call in exchange.tool_calls} == {"ok"}


@pytest.mark.fresh_start
def test_a_fresh_hermes_completes_a_tool_loop_as_one_session(hermes, backend):
    backend.reply = scripted(*TOOL_LOOP)
    config = (hermes.home / "config.yaml").read_bytes()

    done = hermes.run("Write the file", "--backend", backend.url, "--expect-file", "made.txt")

    assert done.returncode == 0, done.stderr
    assert "It is written." in done.stdout
    assert "3 turns" in done.stderr
    assert "tachograph" not in done.stdout
    assert (hermes.home / "config.yaml").read_bytes() == config
    assert [e.request_body for e in stored(hermes.captures) if e.role == "main"] == [
        r.body for r in main_requests(backend)
    ]
    assert_clean_loop(hermes)


def test_the_backend_and_its_key_come_from_hermes_own_config(hermes, backend):
    backend.reply = scripted(*TOOL_LOOP)
    hermes.configure({"provider": "custom", "base_url": f"{backend.url}/v1", "api_key": "sk-from-config"})

    done = hermes.run("Write the file")

    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr
    assert main_requests(backend)[0].headers["Authorization"] == "Bearer sk-from-config"
    assert_clean_loop(hermes)


def test_openai_base_url_routes_the_openai_api_provider_with_no_session_id(hermes, backend, serve):
    backend.reply = scripted(*TOOL_LOOP)
    proxy = serve()
    env = os.environ | hermes.env | {"OPENAI_BASE_URL": f"{proxy.url}/v1", "OPENAI_API_KEY": "sk-anything"}

    command = hermes.chat("Write the file", "--provider", "openai-api", "-m", "m")
    subprocess.run(command, env=env, cwd=hermes.work, stdin=subprocess.DEVNULL, check=True, capture_output=True)

    assert proxy.stop() == 0
    assert_clean_loop(hermes)


def test_calls_that_hermes_repairs_or_retries_are_counted_once(hermes, backend):
    (hermes.work / "a.txt").write_text("one\n")
    backend.reply = scripted(
        call_reply(call("read_file", json.dumps({"path": "a.txt", "limit": "5"}), "call_1"), usage=USAGE),
        call_reply(call("terminal", '{"command": "echo hi",}', "call_2"), usage=USAGE),
        call_reply(call("terminal", {"command": "exit 3"}, "call_3"), usage=USAGE),
        text_reply("Done.", usage=USAGE),
    )

    assert hermes.run("Go", "--backend", backend.url).returncode == 0

    main = [exchange for exchange in stored(hermes.captures) if exchange.role == "main"]
    assert [call.status for exchange in main for call in exchange.tool_calls] == ["repaired", "repaired", "failed"]
    assert list(map(kinds, main)) == [["schema_violation"], ["invalid_json"], [], ["tool_error"]]


@pytest.mark.parametrize("call_id", ["call_0", None])
def test_a_result_that_hermes_loses_for_want_of_an_id_is_unknown(hermes, backend, call_id):
    commands = ("exit 3", "echo fine")
    backend.reply = scripted(*(call_reply(call("terminal", {"command": c}, call_id)) for c in commands), text_reply())

    hermes.run("Go", "--backend", backend.url)

    statuses = [call["status"] for call in cli_json("show", "--captures", hermes.captures)["calls"]]
    assert statuses == ["failed" if call_id else "unknown", "unknown"]


def test_the_one_shot_form_is_routed_too(hermes, backend):
    backend.reply = scripted(text_reply("Hello."))
    done = cli("run", "--backend", backend.url, "--", PROGRAM, "-z", "chat", env=hermes.env, cwd=hermes.work)
    assert (done.returncode, done.stdout.strip()) == (0, "Hello."), done.stderr
