"""Trials of the real Hermes. They run without a sandbox, which tests/real/test_sandbox.py adds."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.backend import HANG
from tests.support.command import cli, cli_json
from tests.support.folders import contents, write
from tests.support.hermes import four_errors, main_requests
from tests.support.trials import CHECK, RIGHT, WRONG, models
from tests.support.wire import CHAT, ROLE, call, call_reply, content

pytestmark = pytest.mark.sqlite_only


def trial(hermes, *words):
    env = hermes.env | {"COLUMNS": "200", "PATH": f"{hermes.program.parent}:{os.environ['PATH']}"}
    return cli(
        "trial",
        "--captures",
        hermes.captures,
        "--no-sandbox",
        "--warmup",
        0,
        *words,
        env=env,
        cwd=hermes.work,
        status=0,
    )


def test_the_table_tells_a_right_model_from_a_wrong_one(hermes, new_backend):
    backend, its_own = new_backend(), new_backend()
    remember = call_reply(call("memory", {"action": "add", "target": "memory", "content": "A note of try"}, "call_m"))
    delegate = call_reply(call("delegate_task", {"goal": "Look at the prices"}, "call_d"))
    scripts = models("terminal", right=[remember, *RIGHT], wrong=[*WRONG, delegate])
    answers = models(right=[], wrong=[])
    backend.reply = lambda received: (answers if b"focused subagent" in received.body else scripts)(received)
    elsewhere = {"provider": "custom", "base_url": f"{its_own.url}/v1", "model": "its-own"}
    hermes.configure(
        {"provider": "custom", "base_url": f"{its_own.url}/v1", "api_key": "made-up-" + "for-its-own"},
        delegation=elsewhere,
        auxiliary={"title_generation": elsewhere},
        fallback_providers=[elsewhere],
    )
    write(hermes.home, {"memories/MEMORY.md": "The shop is in Ghent", "hermes-agent/large": "", "logs/old.log": ""})
    before = contents(hermes.home.parent), contents(hermes.work)

    options = ("--backend", backend.url, "--model", "right", "--model", "wrong", "--repeats", 2, "--max-errors", 3)
    lines = trial(hermes, *options, *CHECK, "--", *hermes.chat("Write the total")).stdout.splitlines()

    right, wrong = (
        next(" ".join(line.split()) for line in lines if line.startswith(name)) for name in ("right", "wrong")
    )
    assert right.startswith("right 2 of 2 100% (34–100) ~100% (12–100)")
    assert wrong.startswith("wrong 0 of 2 0% (0–66) ~0% (0–43)")
    assert wrong.endswith(" 2")
    assert any("too few tries" in line for line in lines)
    assert (contents(hermes.home.parent), contents(hermes.work)) == before
    assert not its_own.received
    assert any(b"focused subagent" in one.body for one in backend.received)
    assert not [one for one in backend.received if one.headers["Authorization"]]
    assert {one.json["model"] for one in backend.received if one.path == CHAT} == {"right", "wrong"}
    prompts = [json.dumps(one.json["messages"][0]) for one in main_requests(backend)[:6]]
    assert all("Ghent" in prompt and "A note of try" not in prompt for prompt in prompts)
    receipt = cli_json("runs", "last", "--captures", hermes.captures)
    assert [[change["path"] for change in one["changes"]] for one in receipt["results"]] == [["total.txt"]] * 4
    listed = {one["id"] for one in cli_json("sessions", "--run", "last", "--captures", hermes.captures)}
    assert listed.issuperset(one["session"] for one in receipt["results"])
    assert cli_json("sessions", "--captures", hermes.captures) == []


def test_the_manuals_capped_run_is_one_command(hermes, backend):
    manual = (Path(__file__).parents[2] / "docs" / "trials.md").read_text()
    typed = manual.partition("## A run that its error cap stops")[2].partition("```sh")[2].partition("```")[0]
    words = shlex.split(typed.replace("\\\n", " ").replace("http://127.0.0.1:8080", backend.url))
    (hermes.work / "notes.txt").write_text("rain\n")
    backend.reply = four_errors()

    table = " ".join(trial(hermes, *words[2:]).stdout.split())

    assert "#1 4 tool errors, and --max-errors is 3; report.md: missing error_cap" in table
    (result,) = cli_json("runs", "last", "--captures", hermes.captures)["results"]
    shown = cli_json("report", result["session"], "--captures", hermes.captures)
    assert [call["error_number"] for call in shown["calls"]] == [None, 1, 2, None, 3, None, 4]
    assert shown["deliverables"] == [{"path": "report.md", "state": "missing"}]
    assert all(shown[part] for part in ("verdict", "wall_s", "strengths", "weaknesses"))


def test_hermes_is_refused_its_retry_after_a_cut_and_a_fresh_home_will_do(hermes, backend):
    shutil.rmtree(hermes.home)
    backend.reply = models(m=[[ROLE, content("Let me see"), HANG]])
    options = ("--backend", backend.url, "--repeats", 1, "--stall-timeout", 1, "--json", *CHECK)
    (result,) = json.loads(trial(hermes, *options, "--", *hermes.chat("Write the total")).stdout)["results"]
    assert (result["mode"], result["exit_status"], len(main_requests(backend))) == ("stall_timeout", 1, 1)
    assert not hermes.home.exists()
