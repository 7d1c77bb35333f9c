"""Trials of the real Hermes. They run without a sandbox, which tests/real/test_sandbox.py adds."""

import json

from tests.support.command import cli, cli_json
from tests.support.folders import contents, write
from tests.support.hermes import main_requests
from tests.support.trials import CHECK, RIGHT, WRONG, models
from tests.support.wire import CHAT, call, call_reply


def trial(hermes, *options, prompt="Write the total"):
    words = (
        "trial",
        "--captures",
        hermes.captures,
        "--no-sandbox",
        "--warmup",
        0,
        *options,
        "--",
        *hermes.chat(prompt),
    )
    return cli(*words, env=hermes.env | {"COLUMNS": "200"}, cwd=hermes.work, status=0)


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
    lines = trial(hermes, *options, *CHECK).stdout.splitlines()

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
