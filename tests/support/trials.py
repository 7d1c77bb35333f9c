"""A small agent that is not Hermes, models for it, and the `trial` command on them."""

import json
import sys

from tests.support.backend import document
from tests.support.command import cli
from tests.support.wire import CHAT, call, call_reply, text_reply, usage

# It runs each `shell` call that the model makes, until the model answers.
AGENT = """
import json, os, subprocess, sys, urllib.request
messages = [{"role": "user", "content": " ".join(sys.argv[1:]) or "Write the total"}]
tools = [{"type": "function", "function": {"name": "shell", "parameters": {"type": "object"}}}]
while True:
    body = json.dumps({"model": "its-own", "stream": True, "messages": messages, "tools": tools}).encode()
    url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", "Bearer " + os.environ["OPENAI_API_KEY"]
    lines = urllib.request.urlopen(urllib.request.Request(url, body, {"Authorization": key})).read().splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    parts = [part for event in events for one in event["choices"] for part in one["delta"].get("tool_calls", [])]
    if not parts:
        break
    function = {"name": "shell", "arguments": "".join(part["function"].get("arguments", "") for part in parts)}
    done = subprocess.run(json.loads(function["arguments"])["command"], shell=True, capture_output=True, text=True)
    result = json.dumps({"output": done.stdout + done.stderr, "exit_code": done.returncode})
    print(result, flush=True)
    calls = [{"id": parts[0]["id"], "type": "function", "function": function}]
    messages.append({"role": "assistant", "tool_calls": calls})
    messages.append({"role": "tool", "tool_call_id": parts[0]["id"], "content": result})
"""
CHECK = ("--check", "grep -x 42 total.txt")
RIGHT, WRONG = ["echo 42 > total.txt"], ["cat absent.txt", "echo 41 > total.txt"]


def models(tool="shell", **commands):
    """A backend's replies: each model runs its commands, one a turn, and then answers. A step may be a whole reply."""

    def reply(received):
        if received.path == "/v1/models":
            return document({"object": "list", "data": [{"id": name, "object": "model"} for name in commands]})
        if received.path != CHAT:
            return document({"error": "not found"}, 404)
        sent = received.json
        steps, done = commands[sent["model"]], sum(message["role"] == "tool" for message in sent["messages"])
        if not sent.get("tools") or done >= len(steps):
            return text_reply("Done.", usage=usage(100, 5))
        if not isinstance(step := steps[done], str):
            return step
        return call_reply(call(tool, {"command": step}, f"call_{done}"), usage=usage(100, 10))

    return reply


class Trials:
    """With a home, a working folder and a temporary folder of its own."""

    def __init__(self, folder, captures, backend, *options):
        self.captures, self.backend, self.options = captures, backend, options
        self.home, self.work, self.tmp = (folder / name for name in ("home", "work", "tmp"))
        for path in (self.home, self.work, self.tmp):
            path.mkdir()
        (self.work / "prices.txt").write_text("40\n2\n")
        (script := folder / "helper.py").write_text(AGENT)
        self.agent = [sys.executable, "-S", str(script)]
        self.env = {"HOME": str(self.home), "TMPDIR": str(self.tmp), "COLUMNS": "200"}

    def words(self, *options, repeats=1, command=None, **commands):
        """Each keyword is a model, with the commands that it runs."""
        self.backend.reply = models(**commands)
        named = [word for name in commands for word in ("--model", name)]
        own = ("--backend", f"local={self.backend.url}", *named, "--repeats", repeats, "--warmup", 0)
        return [*map(str, (*own, *options)), "--", *(self.agent if command is None else command)]

    def run(self, *words, **options):
        options = {"status": 0, "cwd": self.work} | options | {"env": self.env | options.get("env", {})}
        return cli("trial", "--captures", self.captures, *self.options, *words, **options)

    def receipt(self, *words, **options):
        return json.loads(self.run("--json", *words, **options).stdout)

    def outputs(self, receipt):
        """What each command of each try printed."""
        lines = (result["output"].splitlines() for result in receipt["results"])
        return [[json.loads(line)["output"].strip() for line in own] for own in lines]
