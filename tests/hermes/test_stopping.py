import json
import os
import subprocess

import pytest

from tests.support.backend import HANG, document
from tests.support.command import cli, cli_json
from tests.support.hermes import four_errors, main_requests, scripted
from tests.support.processes import stored
from tests.support.wire import ROLE, call, call_reply, content, event, fragment, text_reply, usage

pytestmark = pytest.mark.real


def test_the_error_cap_stops_a_resumed_run_at_its_fourth_error(hermes, backend):
    (hermes.work / "notes.txt").write_text("rain\n")
    backend.reply = four_errors()
    options = ("--backend", backend.url, "--max-errors", "3")

    first = hermes.run("Write the report", *options)
    second = hermes.run("Go on", *options, "--session", "last", "--expect-file", "report.md", arguments=["-c"])

    assert (first.returncode, second.returncode) == (0, 3), second.stderr
    assert "Stopped by tachograph: 4 tool errors" in second.stdout + second.stderr.partition("\ntachograph: ")[0]
    assert "report.md: missing" in second.stderr
    assert len(main_requests(backend)) == 8
    shown = cli_json("show", "last", "--captures", hermes.captures)
    assert [call["error_number"] for call in shown["calls"]] == [None, 1, 2, None, 3, None, 4]
    assert shown["session"]["findings"] == {"leaked_call": 1, "tool_error": 4, "unknown_tool": 1}
    table = cli("show", "last", "--captures", hermes.captures).stdout
    assert "7 calls, 4 errors" in table
    assert "written as text" in table


HALF_A_FILE = json.dumps({"path": "half.txt", "content": "first line"})[:-2]
CUTS = {
    "arguments": ([ROLE, fragment("", "write_file", "call_1"), fragment(HALF_A_FILE), HANG], "stall_timeout"),
    "text": ([ROLE, content("Let me see"), HANG], "stall_timeout"),
    "reasoning": ([ROLE, event({"reasoning_content": "Hmm"}), HANG], "stall_timeout"),
    "before output": ([ROLE, HANG], "first_token_timeout"),
    "loop": ([ROLE, *[content("I will check that again. ")] * 200, HANG], "loop"),
}


@pytest.mark.parametrize("place", CUTS)
def test_a_cut_ends_hermes_with_the_reason_and_runs_nothing(hermes, backend, place):
    steps, code = CUTS[place]
    backend.reply = scripted(steps)
    guards = ("--stall-timeout", "1", "--first-token-timeout", "2", "--cut-loops")

    done = hermes.run("Write it", "--backend", backend.url, *guards)

    assert done.returncode == 3, done.stderr
    (sent,) = main_requests(backend)
    main = [exchange for exchange in stored(hermes.captures) if exchange.role == "main"]
    assert [(exchange.stop.code, exchange.status) for exchange in main] == [(code, 200), (code, 422)]
    assert main[0].stop.reason in done.stdout + done.stderr.partition("\ntachograph: ")[0]
    assert not list(hermes.work.iterdir())
    assert sent.freed.wait(60)


@pytest.mark.parametrize("cause", ["cap", "cut"])
def test_stop_as_text_keeps_hermes_from_its_fallback_provider(hermes, backend, new_backend, cause):
    elsewhere = new_backend()
    elsewhere.reply = document({"error": "not found"}, 404)
    hermes.configure(fallback_providers=[{"provider": "custom", "model": "big", "base_url": f"{elsewhere.url}/v1"}])
    failing = call_reply(call("terminal", {"command": "exit 2"}, "call_1"))
    backend.reply = scripted(failing if cause == "cap" else CUTS["arguments"][0])

    done = hermes.run("Go", "--backend", backend.url, "--max-errors", "0", "--stall-timeout", "1", "--stop-as-text")

    assert done.returncode == 3, done.stderr
    assert "Stopped by tachograph" in done.stdout
    assert not main_requests(elsewhere)
    assert not list(hermes.work.iterdir())
    last = [exchange for exchange in stored(hermes.captures) if exchange.role == "main"][-1]
    assert (last.outcome, last.status, last.made_by_proxy) == ("stopped", 200, True)


def test_the_persons_next_message_goes_through_after_a_cut(hermes, backend):
    backend.reply = scripted(CUTS["text"][0], text_reply("Here it is."))
    options = ("--backend", backend.url, "--stall-timeout", "1")
    assert hermes.run("Write it", *options).returncode == 3
    again = hermes.run("Try again", *options, "--session", "last", arguments=["-c"])
    assert (again.returncode, "Here it is." in again.stdout) == (0, True), again.stderr


def test_the_count_survives_compression_in_a_session_with_no_id(hermes, backend, serve):
    def failing(number):
        command = f"seq {number}0000 {number}3000; exit 2"
        # Usage near the context's size makes Hermes compress.
        counts = usage(64_500 if number == 7 else 50_000, 20)
        return call_reply(call("terminal", {"command": command}, f"call_{number}"), usage=counts)

    backend.reply = scripted(*map(failing, range(1, 13)), text_reply())
    hermes.configure(compression={"protect_last_n": 2}, tool_loop_guardrails={"hard_stop_enabled": False})
    proxy = serve("--max-errors", "9")
    env = os.environ | hermes.env | dict.fromkeys(("CUSTOM_BASE_URL", "OPENAI_BASE_URL"), f"{proxy.url}/v1")

    command = hermes.chat("Keep trying", "--provider", "custom")
    done = subprocess.run(command, env=env, cwd=hermes.work, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    proxy.stop()
    assert "10 tool errors" in done.stdout + done.stderr
    assert "compression" in {exchange.role for exchange in stored(hermes.captures)}
    (session,) = cli_json("sessions", "--captures", hermes.captures)
    assert (len(main_requests(backend)), session["errors"], session["findings"]["prefix_changed"]) == (10, 10, 1)
