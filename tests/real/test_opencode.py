"""The real opencode, in a home of its own and a network with only loopback."""

import json
import os
import subprocess

import pytest

from tests.support.command import cli_json
from tests.support.offline import DEAD_END
from tests.support.programs import program
from tests.support.wire import call, call_reply, text_reply

pytestmark = [pytest.mark.real, pytest.mark.sqlite_only]

# By default it looks for updates, fetches a list of models, and installs plugins and language servers.
SWITCHED_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS")


@pytest.fixture
def opencode(offline, tmp_path, backend, serve, captures):
    """Runs it under `serve`, and returns the one session. `replies` are by a word of the conversation's opening."""
    home, work = tmp_path / "home", tmp_path / "work"
    work.mkdir()
    (work / "notes.txt").write_text("one\n")

    def run(prompt, **replies):
        def reply(received):
            if not received.json.get("tools"):
                return text_reply("A short title")
            opening = next(json.dumps(one) for one in received.json["messages"] if one["role"] == "user")
            return next(waiting for word, waiting in replies.items() if word in opening).pop(0)

        backend.reply = reply
        proxy = serve()
        box = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{proxy.url}/v1"}, "models": {"m": {}}}
        config = {"provider": {"box": box}, "enabled_providers": ["box"], "model": "box/m", "small_model": "box/m"}
        config |= {"autoupdate": False, "share": "disabled", "snapshot": False, "lsp": False, "formatter": False}
        env = DEAD_END | {f"OPENCODE_DISABLE_{name}": "1" for name in SWITCHED_OFF}
        env |= {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(tmp_path), "npm_config_offline": "true"}
        env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "OPENCODE_PURE": "1"}
        command = [program("opencode", "bin", "opencode"), "run", prompt]
        done = subprocess.run(command, env=env, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr
        proxy.stop()
        assert len(cli_json("sessions", "--captures", captures)) == 1
        return cli_json("show", "last", "--captures", captures)

    return run


def test_each_failure_that_shows_on_the_wire_is_counted(opencode, tmp_path):
    notes = str(tmp_path / "work" / "notes.txt")
    made = [
        ("read", {"filePath": notes}),
        ("read", {"filePath": notes + ".absent"}),
        ("edit", {"filePath": notes, "oldString": "absent", "newString": "two"}),
        ("no_such_tool", {}),
        ("read", {"path": notes}),
        ("bash", {"command": "exit 3", "description": "Fails"}),
    ]
    replies = [call_reply(call(*one, f"call_{number}")) for number, one in enumerate(made)]

    shown = opencode("Tidy the notes", Tidy=[*replies, text_reply("Done.")])

    # The shell's exit code is not on the wire.
    assert [made["status"] for made in shown["calls"]] == ["ok", *["failed"] * 4, "unknown"]
    assert [shown["session"][name] for name in ("label", "turns", "errors")] == ["tidy-the-notes", 7, 4]
    assert [turn["role"] for turn in shown["turns"] if turn["role"] != "main"] == ["title"]


def test_its_subagent_joins_the_call_that_started_it(opencode, tmp_path):
    task = call("task", {"description": "Look", "prompt": "Count the lines", "subagent_type": "general"}, "call_task")
    failing = call("read", {"filePath": str(tmp_path / "work" / "absent")}, "call_read")

    shown = opencode(
        "Tidy the notes",
        Tidy=[call_reply(task), text_reply("Done.")],
        Count=[call_reply(failing), text_reply("None.")],
    )

    turns = [turn for turn in shown["turns"] if turn["role"] != "title"]
    assert [turn["role"] for turn in turns] == ["main", "subagent", "subagent", "main"]
    assert turns[1]["started_by"] == {"turn": turns[0]["turn"], "tool": "task", "call_id": "call_task"}
    assert shown["session"]["errors"] == 1
