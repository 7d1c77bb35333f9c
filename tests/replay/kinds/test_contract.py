import json
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.able_model import able_reply, calls, chats, prompt_of, results_in, says, when
from tests.support.backend import HANG, document
from tests.support.cases import ROOT
from tests.support.command import cli
from tests.support.hermes import forked_hermes
from tests.support.ports import dead_url, reserved_port
from tests.support.processes import COMMAND, eventually
from tests.support.receipts import by_name, modes
from tests.support.wire import call, call_reply, called, completion

BOTH_CITIES = call_reply(call("get_paris_weather", {}, "p"), call("get_tokyo_weather", {}, "t"))
NOT_STREAMED = document(completion(called(call("get_weather", {"city": "Oslo"})), "tool_calls"))
SERVER = """
import os, sys, time
from pathlib import Path
from tests.support import backend
from tests.support.able_model import able_model

Path(sys.argv[2]).write_text(str(os.getpid()))
time.sleep(0.7)
bind = backend._Server.__init__
backend._Server.__init__ = lambda self, _, handler: bind(self, ("127.0.0.1", int(sys.argv[1])), handler)
backend.Backend().reply = able_model()
time.sleep(120)
"""


def test_each_case_is_seen_to_pass_and_to_fail(command, model):
    faults = {
        "eager": when("Greet me", calls("get_weather", city="Rome")),
        "leaking": when("Greet me", says('<tool_call>{"name": "get_weather", "arguments": {}}</tool_call>')),
        "elsewhere": when("weather in Paris", calls("get_weather", city="Lyon")),
        "deaf": when("Lisbon", lambda received: results_in(received) and says("It is cloudy.")),
        "whole": when("Oslo", NOT_STREAMED),
        "hasty": when("get_paris_weather", lambda received: not results_in(received) and BOTH_CITIES),
        "wordy": when("exactly this sentence", says("Sure! Paris is foggy at 9 degrees and Tokyo is clear.")),
    }
    good = model()
    receipt = command("bench", "contract", good=good, **{name: model(fault) for name, fault in faults.items()})
    assert {name: modes(receipt, name) for name in by_name(receipt)} == {
        "good": {},
        "eager": {"auto_plain_text_turn": "needless_call"},
        "leaking": {"auto_plain_text_turn": "leaked_call"},
        "elsewhere": {"required_tool_turn": "wrong_arguments"},
        "deaf": {"multi_turn_tool_loop": "wrong_answer"},
        "whole": {"streamed_tool_turn": "not_streamed"},
        "hasty": {"serialized_two_city_tool_loop": "wrong_order"},
        "wordy": {"serialized_two_city_tool_loop": "wrong_answer"},
    }
    row, failing = by_name(receipt)["good"], by_name(receipt)["wordy"]
    assert (row["row_status"], row["failure_detail"], row["overall_pass"]) == ("ok", None, True)
    assert (row["passing_case_count"], failing["passing_case_count"], failing["overall_pass"]) == (5, 4, False)
    own = [result for result in receipt["results"] if result["backend"] == "good"]
    assert row["mean_case_wallclock_s"] == pytest.approx(sum(result["wall_s"] for result in own) / 5)
    assert row["readiness_probe_s"] <= row["ready_s"] and row["mean_completion_tok_s"] > 0
    assert "the closing request" in failing["failure_detail"]
    assert receipt["agent"] == {"name": "built-in", "version": None}
    assert {(sent.json["temperature"], sent.json["seed"]) for sent in chats(good)} == {(0, 0)}
    policy = [None, "required", "required", "auto", "required", "required", "auto", None]
    assert [sent.json.get("tool_choice") for sent in chats(good)] == policy


def test_a_hang_in_the_closing_request_costs_one_bounded_failure(command, model, tmp_path):
    hanging, good = model(when("exactly this sentence", [HANG])), model()
    receipt = command("bench", "contract", hanging=good, good=good)
    assert receipt["contract"]["cases"][-1]["closing"]["timeout_s"] == 60
    receipt["contract"]["cases"][-1]["closing"]["timeout_s"] = 3
    (path := tmp_path / "receipt.json").write_text(json.dumps(receipt))
    again = command("bench", "contract", "--receipt", path, hanging=hanging)
    assert modes(again, "hanging") == {"serialized_two_city_tool_loop": "total_timeout"}
    assert sum("exactly this" in prompt_of(sent) for sent in chats(hanging)) == 1
    assert [(b["failed"], b["overall_pass"]) for b in again["backends"]] == [(1, False), (0, True)]
    assert "bench contract --receipt" in command("replay", "--receipt", path, status=2)


def test_a_rate_needs_usage_and_a_backend_that_is_down_is_a_row(command, model):
    def without_usage(received):
        return [
            s.split(b', "usage"')[0] + b"}\n\ndata: [DONE]\n\n" if b"usage" in s else s
            for s in able_reply(received)
            if isinstance(s, bytes)
        ]

    down = dead_url()
    rows = by_name(command("bench", "contract", down=down, mute=model(without_usage)))
    assert (rows["mute"]["overall_pass"], rows["mute"]["mean_completion_tok_s"]) == (True, None)
    assert (rows["down"]["row_status"], rows["down"]["overall_pass"]) == ("startup_failure", False)
    assert rows["down"]["mean_case_wallclock_s"] is None and "refused" in rows["down"]["failure_detail"].lower()


def start_command(port, pid_file):
    root = shlex.quote(str(ROOT))
    return f"PYTHONPATH={root} {shlex.join([sys.executable, '-c', SERVER, str(port), str(pid_file)])}"


def is_gone(pid_file):
    pid = int(pid_file.read_text())
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_backends_are_launched_in_turn_timed_and_stopped(command, model, tmp_path):
    port, pids = reserved_port(), [tmp_path / "a", tmp_path / "b"]
    url, marker = f"http://127.0.0.1:{port}", tmp_path / "ran"
    starts = {
        "a": start_command(port, pids[0]),
        "broken": "echo no such model file; exit 7",
        "b": start_command(port, pids[1]),
        "taken": f"touch {marker}",
    }
    flags = [word for name, start in starts.items() for word in ("--start", f"{name}={start}")]
    receipt = command("bench", "contract", *flags, a=url, broken=url, b=url, taken=model())
    rows = by_name(receipt)
    assert [row["overall_pass"] for row in rows.values()] == [True, False, True, False]
    assert min(rows["a"]["ready_s"], rows["b"]["ready_s"]) > 0.7
    assert "status 7: no such model file" in rows["broken"]["failure_detail"]
    assert "already" in rows["taken"]["failure_detail"]
    assert all(map(is_gone, pids))

    for target in receipt["contract"]["backends"]:
        target["start"] = f"touch {marker}"
    (path := tmp_path / "receipt.json").write_text(json.dumps(receipt))
    assert by_name(command("bench", "contract", "--receipt", path))["a"]["row_status"] == "startup_failure"
    assert not marker.exists()


def test_an_interrupt_stops_the_launched_backend(captures, tmp_path):
    pid_file = tmp_path / "pid"
    start = f"echo $$ > {pid_file}.new; mv {pid_file}.new {pid_file}; exec sleep 100"
    arguments = ["--backend", f"a={dead_url()}", "--start", start, "--captures", str(captures)]
    process = subprocess.Popen([*COMMAND, "bench", "contract", *arguments], stderr=subprocess.PIPE, text=True)
    eventually(pid_file.exists)
    os.kill(process.pid, signal.SIGINT)
    assert "--start" in process.communicate(timeout=30)[1]
    assert process.returncode == 130 and is_gone(pid_file)


@pytest.mark.real
def test_the_real_hermes_drives_the_cases_with_only_their_tools(offline, command, model):
    backend = model(when("Oslo", says("I will not look.")))
    receipt = command("bench", "contract", "--hermes", forked_hermes(), a=backend)
    assert receipt["agent"] == {"name": "hermes", "version": "0.19.0"}
    assert modes(receipt, "a") == {"streamed_tool_turn": "no_call"}
    *driven, closing = chats(backend)
    assert all("Hermes" in sent.json["messages"][0]["content"] for sent in driven) and "tools" not in closing.json
    offered = {tool["function"]["name"] for sent in driven for tool in sent.json["tools"]}
    assert offered == {"get_weather", "get_paris_weather", "get_tokyo_weather"}
    policy = [None, "required", "required", "auto", "required", "required", "auto"]
    assert [sent.json.get("tool_choice") for sent in driven] == policy
    assert {(sent.json["temperature"], sent.json["seed"]) for sent in driven} == {(0, 0)}
    assert "--hermes" in command("bench", "contract", "--resume", "last", status=2)


@pytest.mark.parametrize(("path", "cause"), [("/nowhere/hermes", "not a program"), (sys.executable, "as Hermes does")])
def test_what_is_not_hermes_is_refused(path, cause):
    done = cli("bench", "contract", "--backend", "a=http://127.0.0.1:9", "--hermes", path)
    assert done.returncode == 2 and cause in done.stderr
