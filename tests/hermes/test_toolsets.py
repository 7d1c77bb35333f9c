"""The table of toolsets, and the advice that is made from it."""

import json
import os
import re
import shlex
import subprocess

import pytest

from captures.agents.hermes import TOOLSETS
from tests.support.command import cli, cli_json
from tests.support.hermes import PROGRAM, main_requests, scripted
from tests.support.wire import call, call_reply, text_reply

pytestmark = pytest.mark.real

RESOLVE = """
import json, sys, model_tools, toolsets
print(json.dumps({name: toolsets.resolve_toolset(name) for name in sys.argv[1:]}))
"""


def test_the_table_is_hermes_own(hermes):
    command = [PROGRAM.with_name("python"), "-P", "-c", RESOLVE, *TOOLSETS]
    done = subprocess.run(command, env=os.environ | hermes.env, cwd=hermes.work, capture_output=True, check=True)
    assert {name: set(tools) for name, tools in json.loads(done.stdout.splitlines()[-1]).items()} == TOOLSETS


def test_the_advice_keeps_what_was_called_and_saves_what_it_says(hermes, backend):
    (skill := hermes.home / "skills" / "sea" / "tides").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tides\ndescription: Reads a tide table.\n---\nLook it up.\n")
    backend.reply = scripted(call_reply(call("terminal", {"command": "true"})), text_reply())
    hermes.run("Run true", "--backend", backend.url, "--session", "all")
    before = cli_json("explain", "all", "--turn", "1", "--captures", hermes.captures)
    offered = {part["name"] for part in before["prompt"] if part["part"] == "tool"}
    assert offered <= set().union(*TOOLSETS.values())

    _, *options = shlex.split(re.search("`(.*)`", before["unused_tools"]["advice"])[1])
    program, *chat = hermes.chat("Run true")
    run = ("run", "--captures", hermes.captures, "--backend", backend.url, "--session", "few")
    cli(*run, "--", program, *options, *chat, env=hermes.env, cwd=hermes.work, status=0)

    assert [tool["function"]["name"] for tool in main_requests(backend)[-1].json["tools"]] == ["process", "terminal"]
    after = cli_json("explain", "few", "--turn", "1", "--captures", hermes.captures)
    whole, left = (sum(part["tokens"] for part in one["prompt"]) for one in (before, after))
    assert whole - before["unused_tools"]["saved_tokens"] == pytest.approx(left, rel=0.05)
