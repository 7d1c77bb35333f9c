"""The real Hermes, in a home of its own."""

import json
import os
import sys
from functools import cache
from pathlib import Path

import trustme

from tests.support.backend import document
from tests.support.command import cli
from tests.support.offline import DEAD_END
from tests.support.starting.server import Server
from tests.support.wire import CHAT, call, call_reply, completion, said, text_reply, usage

TOOLS_FOLDER = Path(__file__).parents[2] / ".tools"
PROGRAM = TOOLS_FOLDER / "hermes" / "bin" / "hermes"
HERMES = Server(PROGRAM.with_name("python"), "tests.support.starting.hermes")


@cache
def forked_hermes():
    """A program that stands for PROGRAM: it has the real Hermes forked from a server, in a quarter of the time."""
    assert PROGRAM.exists(), "Hermes is not installed; `make test` installs it"
    address = HERMES.address
    lines = (
        f"#!{sys.executable} -IS",
        f"import sys; sys.path.append({str(TOOLS_FOLDER.parent)!r})",
        f"from tests.support.starting.server import stand_in; stand_in({address!r})",
    )
    # Other processes share the server, and may be running their own.
    (folder := Path(address).with_name(str(os.getpid()))).mkdir()
    (program := folder / "hermes").write_text("\n".join(lines))
    program.chmod(0o700)
    return program


class Hermes:
    def __init__(self, folder, captures, program=PROGRAM):
        assert program.exists(), "Hermes is not installed; `make test` installs it"
        self.captures, self.program = captures, program
        self.home, self.work = folder / "home" / ".hermes", folder / "work"
        self.home.mkdir(parents=True)
        self.work.mkdir()
        # No key from the developer's own shell may reach it.
        self.env = dict.fromkeys((name for name in os.environ if name.endswith(("_KEY", "_TOKEN", "_BASE_URL"))), "")
        self.env |= DEAD_END | {
            "HOME": str(self.home.parent),
            "HERMES_HOME": str(self.home),
            "HERMES_DISABLE_LAZY_INSTALLS": "1",
            "TIRITH_ENABLED": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        # Hermes loads the trusted certificates for each of its clients, so it gets one in place of the machine's many.
        trustme.CA().cert_pem.write_to_path(folder / "ca.pem")
        self.env |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), str(folder / "ca.pem"))
        self.configure()

    def configure(self, model=None, **sections):
        config = {"model": {"default": "m", "context_length": 65536, **(model or {})}, **sections}
        # The probe runs python and pip to describe them in the prompt, which takes a second.
        config["agent"] = {"environment_probe": False, **config.get("agent", {})}
        (self.home / "config.yaml").write_text(json.dumps(config))

    def chat(self, prompt, *arguments):
        return [str(self.program), "chat", "--yolo", "-Q", *arguments, "-q", prompt]

    def run(self, prompt, *options, arguments=()):
        command = self.chat(prompt, *arguments)
        return cli("run", "--captures", self.captures, *options, "--", *command, env=self.env, cwd=self.work)


def scripted(*replies):
    """Main turns get the replies in order, and the last one from then on. Probes and side calls are answered too."""
    waiting = list(replies)

    def reply(received):
        if received.path == "/v1/models":
            return document({"object": "list", "data": [{"id": "m", "object": "model"}]})
        if received.path != CHAT:
            return document({"error": "not found"}, 404)
        if not received.json.get("tools"):
            return document(completion(said("A short title")))
        return waiting.pop(0) if len(waiting) > 1 else waiting[0]

    return reply


def four_errors():
    """A run with seven calls. A call that is written as text ends its first part."""
    leak = '<tool_call>\n{"name": "search_files", "arguments": {"pattern": "rain"}}\n</tool_call>'
    # The web tools need an account, so the last two calls are played by tools that work offline.
    return scripted(
        call_reply(call("read_file", {"path": "notes.txt"}, "call_1")),
        call_reply(call("run_python", {"code": "print(1)"}, "call_2")),
        call_reply(call("execute_code", {"code": "import no_such_module"}, "call_3")),
        call_reply(call("execute_code", {"code": "print(2)"}, "call_4")),
        text_reply("Searching next.\n", leak),
        call_reply(call("search_files", {"pattern": "rain", "path": ""}, "call_5")),
        call_reply(call("terminal", {"command": "echo found"}, "call_6")),
        call_reply(call("read_file", {"path": "absent.txt"}, "call_7")),
        text_reply("This is never asked for."),
    )


def main_requests(backend):
    return [received for received in backend.received if received.path == CHAT and received.json.get("tools")]


USAGE = usage(12_000, 20)
TOOL_LOOP = (
    call_reply(call("write_file", {"path": "made.txt", "content": "an error-free line\n"}, "call_a1"), usage=USAGE),
    call_reply(
        call("terminal", {"command": "cat made.txt"}, "call_b1"),
        call("terminal", {"command": "grep absent made.txt"}, "call_b2"),
        usage=USAGE,
    ),
    text_reply("It is ", "written.", usage=USAGE),
)
