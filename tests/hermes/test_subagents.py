import os
import shlex
import subprocess
from collections import Counter

import pytest

from tests.support.command import cli, cli_json
from tests.support.hermes import USAGE, scripted
from tests.support.processes import COMMAND
from tests.support.wire import CHAT, call, call_reply, text_reply


@pytest.fixture
def under_serve(hermes, backend, serve):
    """`replies` are by the opening of the conversation. The last one of each is repeated."""

    def run(replies, *options):
        scripts, others = {opening: scripted(*own) for opening, own in replies.items()}, scripted(text_reply())

        def reply(received):
            messages = received.json["messages"] if received.path == CHAT else []
            opening = next((message["content"] for message in messages if message["role"] == "user"), None)
            return scripts.get(opening, others)(received)

        backend.reply = reply
        proxy = serve(*options)
        env = os.environ | hermes.env | dict.fromkeys(("CUSTOM_BASE_URL", "OPENAI_BASE_URL"), f"{proxy.url}/v1")
        command = hermes.chat("Survey the shelves", "--provider", "custom", "-t", "terminal,delegation")
        subprocess.run(command, env=env, cwd=hermes.work, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        proxy.stop()
        (session,) = cli_json("sessions", "--captures", hermes.captures)
        return session, cli_json("show", "last", "--captures", hermes.captures)["turns"]

    return run


def calling(tool, call_id, **arguments):
    return call_reply(call(tool, arguments, call_id), usage=USAGE)


def wait_for(test):
    """Keeps the parent alive while its subagents run in the background."""
    return calling("terminal", "call_wait", command=f"for i in $(seq 600); do {test} && break; sleep 0.1; done")


def test_a_batch_and_a_nested_subagent_join_the_calls_that_started_them(hermes, under_serve):
    hermes.configure(delegation={"max_spawn_depth": 2})
    tasks = [{"goal": "Count the atlases"}, {"goal": "Count the novels", "role": "orchestrator"}]

    def worker(name):
        failing = calling("terminal", f"call_{name}_1", command="exit 3")
        return [failing, calling("terminal", f"call_{name}_2", command=f"touch {name}"), text_reply("Two.")]

    session, turns = under_serve(
        {
            "Survey the shelves": [
                calling("delegate_task", "call_batch", tasks=tasks),
                wait_for("[ -e atlases ] && [ -e thrillers ]"),
                text_reply("Done."),
            ],
            "Count the atlases": worker("atlases"),
            "Count the novels": [calling("delegate_task", "call_nested", goal="Count the thrillers"), text_reply()],
            "Count the thrillers": worker("thrillers"),
        }
    )

    assert (session["label"], session["errors"]) == ("survey-the-shelves", 2)
    starters = Counter(turn["started_by"]["call_id"] for turn in turns if turn["started_by"])
    assert starters == {"call_batch": 2, "call_nested": 1}
    shown = " ".join(cli("show", "last", "--captures", hermes.captures, env={"COLUMNS": "200"}).stdout.split())
    assert "new subagent, started by delegate_task (call_batch) of turn 1" in shown


def test_a_subagents_errors_reach_the_cap_of_its_parent(hermes, under_serve):
    is_stopped = (
        shlex.join(map(str, [*COMMAND, "show", "--json", "--captures", hermes.captures])) + " | grep -q error_cap"
    )
    delegating = calling("delegate_task", "call_task", goal="Count the atlases")
    parent = [calling("terminal", "call_own", command="exit 2"), delegating, wait_for(is_stopped), text_reply("Done.")]
    child = [
        calling("terminal", "call_1", command="exit 3"),
        calling("terminal", "call_2", command="touch never"),
    ]

    session, turns = under_serve({"Survey the shelves": parent, "Count the atlases": child}, "--max-errors", "1")

    assert session["errors"] == 2
    assert [turn["outcome"] for turn in turns if turn["role"] == "subagent"] == ["ok", "stopped"]
    assert not (hermes.work / "never").exists()
