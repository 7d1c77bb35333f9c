"""Follows `explain`'s advice on tools with the real Hermes and llama-server. `make test-real` installs them.

python -m benchmarks.fewer_tools [TOOLSETS]

TOOLSETS are those that Hermes starts with; without it, it has its default ones. Run nothing else meanwhile.

The small model cannot use tools, so each of its replies is ended at once. A second message, with some pasted text,
gives the session a second prefill at another depth, as a tool's result does in real work.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.small_model import quantise
from replay.runs.filler import words
from tests.support.cases import DATA
from tests.support.command import cli, cli_json
from tests.support.hermes import Hermes
from tests.support.offline import loopback_only
from tests.support.ports import reserved_port
from tests.support.processes import COMMAND
from tests.support.programs import program
from tests.support.servers import running

CONTEXT = 20_480
# Of "Yes", and of the token that ends a turn. With both favoured and no repeats, a reply is at most that word.
SHORT_REPLY = {"logit_bias": {"10539": 100, "2": 90}, "temperature": 0, "presence_penalty": 50, "repeat_last_n": 2}


@contextmanager
def llama_server(folder):
    """With an empty cache. The second slot is for Hermes' title, which would otherwise take the first."""
    port = reserved_port()
    command = [program("llama", "bin", "llama-server"), "-m", folder / "Q8_0.gguf", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--jinja", "--chat-template-file", DATA / "tools.jinja"]
    command += ["-c", str(2 * CONTEXT), "-np", "2", "--override-kv", f"llama.context_length=int:{CONTEXT}"]
    with running([*command, "-t", str(os.cpu_count())], port, "/health"):
        yield f"http://127.0.0.1:{port}"


def chat(hermes, url, session, options, prompt, *arguments):
    name, *rest = hermes.chat(prompt, *arguments)
    run = ["run", "--captures", hermes.captures, "--backend", url, "--session", session]
    run += ["--max-tokens", "8", "--extra-body", json.dumps(SHORT_REPLY)]
    subprocess.run(
        [*COMMAND, *map(str, run), "--", name, *options, *rest],
        env=os.environ | hermes.env,
        cwd=hermes.work,
        check=True,
        capture_output=True,
    )


def first_turn(hermes, session):
    return cli_json("show", session, "--captures", hermes.captures)["turns"][0]


def main(folder, toolsets):
    quantise(folder)
    hermes, at_first = Hermes(folder, folder / "captures"), ["-t", *toolsets] if toolsets else []
    # On a few cores the first prefill can outlast Hermes' own limits.
    hermes.env |= dict.fromkeys(
        ("HERMES_LOCAL_STREAM_STALE_TIMEOUT", "HERMES_API_TIMEOUT", "HERMES_STREAM_READ_TIMEOUT"), "3600"
    )
    with llama_server(folder) as url:
        chat(hermes, url, "before", at_first, "Is the tide in?")
        chat(hermes, url, "before", at_first, f"Is this a poem?\n\n{words(1500)}", "-c")
    print(cli("explain", "before", "--captures", hermes.captures, status=0).stdout)
    unused = cli_json("explain", "before", "--captures", hermes.captures)["unused_tools"]
    _, *advised = shlex.split(re.search("`(.*)`", unused["advice"])[1])
    with llama_server(folder) as url:
        chat(hermes, url, "after", advised, "Is the tide in?")

    before, after = first_turn(hermes, "before"), first_turn(hermes, "after")
    tokens, ttft = before["prompt_tokens"] - unused["saved_tokens"], before["ttft_s"] - unused["saved_s"]
    print(f"before:    {before['prompt_tokens']:6,} tokens, first TTFT {before['ttft_s']:.1f} s")
    print(f"predicted: {tokens:6,} tokens, first TTFT {ttft:.1f} s, with hermes {shlex.join(advised)}")
    print(f"measured:  {after['prompt_tokens']:6,} tokens, first TTFT {after['ttft_s']:.1f} s")
    print(f"The wait is {after['ttft_s'] / before['ttft_s']:.0%} of what it was.", end=" ")
    print(f"The predicted TTFT is off by {ttft / after['ttft_s'] - 1:+.0%},", end=" ")
    print(f"and the predicted saving by {unused['saved_s'] / (before['ttft_s'] - after['ttft_s']) - 1:+.0%}.")
    print(f"The prediction {'knew' if unused['knows_depth'] else 'did not know'} how prefill slows with depth.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, loopback_only():
        main(Path(scratch), sys.argv[1:])
