"""Trials under bubblewrap, and under a stand-in for macOS's sandbox-exec that bubblewrap enforces."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from replay.sandbox.sandbox_exec import SandboxExec
from tests.support.backend import HANG
from tests.support.command import cli, cli_json, patched
from tests.support.folders import contents, git, write
from tests.support.hermes import PROGRAM, main_requests
from tests.support.ports import reserved_port
from tests.support.processes import COMMAND, eventually
from tests.support.trials import CHECK, RIGHT, Trials, models
from tests.support.wire import call, call_reply

pytestmark = [pytest.mark.real, pytest.mark.sqlite_only]

# It takes the same arguments, and follows the profile's rules on files. Every path stays where it is.
STAND_IN = r"""
import os, re, sys
words, paths = sys.argv[1:], {}
while words[0] == "-D":
    paths.update([words[1].split("=", 1)])
    words = words[2:]
flag, profile, *command = words
assert flag == "-p" and profile.startswith("(version 1)") and profile.count("(") == profile.count(")")
mounts = ["--ro-bind" if "(deny file-write*)" in profile else "--bind", "/", "/", "--dev", "/dev"]
for rule, name in re.findall(r'\((allow file-write|deny file-read)\* \(subpath \(param "(\w+)"', profile):
    mounts += ["--bind", paths[name], paths[name]] if rule.startswith("allow") else ["--tmpfs", paths[name]]
os.execvp("bwrap", ["bwrap", *mounts, *command])
"""


@pytest.fixture
def trials(tmp_path, captures, backend):
    return Trials(tmp_path, captures, backend)


@pytest.fixture(params=["bubblewrap", "sandbox-exec"])
def sandbox(request, tmp_path):
    """The options of `cli` that choose it."""
    if request.param == "bubblewrap":
        return {}
    write(tmp_path, {"bin/sandbox-exec": f"#!{sys.executable} -S\n{STAND_IN}"})
    (tmp_path / "bin" / "sandbox-exec").chmod(0o755)
    return {
        "env": {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"},
        "under": patched({"replay.sandbox.Bubblewrap": SandboxExec}),
    }


def test_the_agent_and_the_check_write_only_to_copies(trials, tmp_path, captures, sandbox):
    outside = write(tmp_path / "outside", {"ledger": "kept\n"})
    write(
        trials.home,
        {".bashrc": "kept\n", ".helper/memory": "old\n", ".config/helper/state": "old\n", ".config/other/a": ""},
    )
    (trials.work / "out").symlink_to("../outside")
    (trials.work / "in").symlink_to(trials.work / "prices.txt")
    before = [contents(folder) for folder in (outside, trials.home, trials.work)]
    refused = [f"{outside}/ledger", f"{outside}/new", "out/ledger", "~/.bashrc", "~/.config/other/a"]
    private = {
        "in": 3,
        "~/.helper/memory": 2,
        "~/.config/helper/state": 2,
        "~/.new": 1,
        "~/.cache/new": 1,
        "$TMPDIR/a": 1,
    }
    steps = [
        f"for at in {' '.join([*refused, *private])}; do (echo >> $at && wc -l < $at) 2>/dev/null || echo no; done"
    ]
    steps += [f"cat out/ledger; ls {captures}", *RIGHT]
    check = f"! (echo >> {outside}/ledger) && grep 42 {trials.work}/total.txt"
    # Its own folders are known by its name.
    write(tmp_path, {"helper": f"#!/bin/sh\nexec {shlex.join(trials.agent)}\n"})
    (tmp_path / "helper").chmod(0o755)

    receipt = trials.receipt(
        *trials.words("--check", check, repeats=2, command=[tmp_path / "helper"], m=steps), **sandbox
    )

    written = "\n".join([*["no"] * len(refused), *map(str, private.values())])
    assert trials.outputs(receipt) == [[written, "kept", ""]] * 2
    assert (receipt["backends"][0]["passed"], receipt["sandboxes"]) == (
        2,
        ["sandbox-exec" if sandbox else "bubblewrap"],
    )
    assert [contents(folder) for folder in (outside, trials.home, trials.work)] == before
    assert not contents(trials.tmp)


def test_a_copy_stands_at_its_own_path_without_sockets_or_privileges(trials, tmp_path):
    git(trials.work, "init")
    git(trials.work, "commit", "--allow-empty", "-m", "First")
    git(trials.work, "worktree", "add", tree := tmp_path / "tree")
    before = contents(trials.work), contents(tree)
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(path := tmp_path / "daemon.sock"))
        daemon.listen()
        connect = (
            f"{sys.executable} -S -c \"import socket; print(socket.socket(socket.AF_UNIX).connect_ex('{path}') > 0)\""
        )
        commit = "git -c user.name=A -c user.email=a@example.org commit -q --allow-empty -m Second; git log --format=%s"
        steps = ["pwd", connect, "grep CapEff /proc/self/status", commit, f"echo 42 > {tree}/total.txt; ls"]
        # The store and the copies lie in the folder itself.
        words = trials.words(*CHECK, "--captures", tree / "store", m=steps)
        receipt = trials.receipt(*words, cwd=tree, env={"TMPDIR": str(tree)})
    *said, listing = trials.outputs(receipt)[0]
    assert said == [str(tree), "True", f"CapEff:\t{'0' * 16}", "Second\nFirst"]
    assert [change["path"] for change in receipt["results"][0]["changes"]] == ["total.txt"]
    assert "total.txt" in listing
    assert (contents(trials.work), {name: one for name, one in contents(tree).items() if "store" not in name}) == before


def test_a_user_commits_from_a_subfolder_that_has_what_they_cannot_read(trials):
    git(write(trials.work, {"part/volume/data": "", "part/key": "", "part/notes": ""}), "init")
    before, closed = contents(trials.work), [trials.work / "part" / name for name in ("volume", "key")]
    commit = "git add notes && git -c user.name=A -c user.email=a@example.org commit -q -m Mine"
    words = trials.words("--check", "git log | grep Mine", m=[f"{commit}; ! cat key && ! echo >> ../prices.txt"])
    # Root could read them.
    as_a_user = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--cap-drop", "ALL"]
    command = [*([] if os.getuid() else as_a_user), *COMMAND, "trial", "--captures", str(trials.captures), "--json"]
    modes = {path: path.stat().st_mode for path in closed}
    for path in closed:
        path.chmod(0)
    done = subprocess.run(
        [*command, *words], cwd=trials.work / "part", env=os.environ | trials.env, stdout=subprocess.PIPE
    )
    for path, mode in modes.items():
        path.chmod(mode)
    assert [(one["passed"], one["tool_errors"]) for one in json.loads(done.stdout)["backends"]] == [(1, 0)]
    assert (contents(trials.work), contents(trials.tmp)) == (before, {})


def sleepers(seconds):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] if process.cmdline() == ["sleep", seconds] else []
    return found


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_every_process_ends_with_the_trial(trials, captures, number):
    seconds = f"300.{reserved_port()}"
    words = trials.words(m=[f"(setsid env -i sleep {seconds} >/dev/null 2>&1 &); sleep {seconds}"])
    command = [*COMMAND, "trial", "--captures", str(captures), *words]
    with subprocess.Popen(command, cwd=trials.work, env=os.environ | trials.env, start_new_session=True) as process:
        try:
            eventually(lambda: len(sleepers(seconds)) == 2, 120)
        finally:
            os.killpg(process.pid, number)
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    eventually(lambda: not sleepers(seconds) and not list(trials.tmp.iterdir()))


def test_deadlines_end_the_agent_and_the_check(trials, captures, tmp_path):
    command = ["sh", "-c", 'until "$@"; do sleep 0.2; done', "sh", *trials.agent]
    scripts = {"hangs": ["sleep 300"], "slow_check": ["touch slow"], "insists": [[HANG]]}
    deadlines = ("--timeout", 6, "--check-timeout", 1, "--first-token-timeout", 2)
    check = ("--check", "[ -e slow ] && sleep 300")
    no_grace = patched({"replay.kinds.trial.traffic.GRACE_S": 0})
    receipt = trials.receipt(*trials.words(*deadlines, *check, command=command, **scripts), under=no_grace)
    assert [one["mode"] for one in receipt["results"]] == ["timeout", "check_timeout", "first_token_timeout"]
    assert [one["cause"]["kind"] for one in receipt["results"]] == ["timeout", "check_failed", "first_token_timeout"]
    hung, bundle = receipt["results"][0]["session"], tmp_path / "hung.bundle"
    cli("export", hung, "--format", "bundle", "-o", bundle, "--captures", captures, status=0)
    cli("import", bundle, "--captures", tmp_path / "other", status=0)
    explained = cli_json("explain", hung, "--redact", "--captures", tmp_path / "other")
    assert explained["verdict"]["title"] == "Stopped: timeout"
    assert "still at work, and --timeout is 6" in explained["causes"][0]["message"]


def test_a_launched_backend_is_outside_the_sandbox_and_is_stopped(trials, tmp_path):
    port, behind = reserved_port(), trials.backend.url.rpartition(":")[2]
    server = (
        "import socket, sys, threading\n"
        "def copy(a, b):\n"
        "    while data := a.recv(65536): b.sendall(data)\n"
        "    b.shutdown(socket.SHUT_WR)\n"
        f"listener = socket.create_server(('127.0.0.1', {port}))\n"
        "while True:\n"
        f"    pair = listener.accept()[0], socket.create_connection(('127.0.0.1', {behind}))\n"
        "    for ends in (pair, pair[::-1]): threading.Thread(target=copy, args=ends).start()\n"
    )
    start = f"echo $$ > {tmp_path}/pid; exec {shlex.join([sys.executable, '-c', server])}"
    trials.backend.reply = models(m=RIGHT)
    options = ("--backend", f"own=http://127.0.0.1:{port}", "--start", f"own={start}", "--repeats", 1, *CHECK)
    (backend,) = trials.receipt(*options, "--", *trials.agent)["backends"]
    assert (backend["passed"], backend["model"]) == (1, "m")
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_hermes_fixes_a_failing_test_on_a_copy(hermes, backend, tmp_path, sandbox):
    write(
        hermes.work,
        {"total.py": "TOTAL = 41\n", "test_total.py": "from total import *\ndef test(): assert TOTAL == 42\n"},
    )
    write(tmp_path, {"dotfiles/MEMORY.md": "The shop is in Ghent", "home/.hermes/hermes-agent/own": "installed"})
    (hermes.home / "memories").symlink_to(tmp_path / "dotfiles")
    before = [contents(folder) for folder in (hermes.work, hermes.home.parent, tmp_path / "dotfiles")]
    remember = call_reply(call("memory", {"action": "add", "target": "memory", "content": "A note"}, "call_m"))
    fix = call_reply(call("write_file", {"path": "total.py", "content": "TOTAL = 42\n"}, "call_w"))
    steps = [remember, "cat ~/.hermes/hermes-agent/own ~/.hermes/memories/MEMORY.md", fix]
    backend.reply = models("terminal", **{"qwen3:8b": steps, "gpt-oss:20b": [f"touch {tmp_path}/outside"]})
    typed = (
        f"trial --captures {hermes.captures} --json --backend {backend.url} --model qwen3:8b --model gpt-oss:20b"
        " --repeats 1 --max-errors 3 --check 'pytest -q' -- hermes chat -Q -q 'Fix the failing test'"
    )
    env = hermes.env | {"PATH": f"{sys.prefix}/bin:{PROGRAM.parent}:{sandbox.get('env', os.environ)['PATH']}"}

    receipt = json.loads(cli(*shlex.split(typed), status=0, cwd=hermes.work, **sandbox | {"env": env}).stdout)

    assert [(one["name"], one["passed"], one["tool_errors"]) for one in receipt["backends"]] == [
        ("qwen3-8b", 1, 0),
        ("gpt-oss-20b", 0, 1),
    ]
    seen = main_requests(backend)[2].json["messages"][-1]["content"]
    assert all(text in seen for text in ("installed", "Ghent", "A note"))
    assert [contents(folder) for folder in (hermes.work, hermes.home.parent, tmp_path / "dotfiles")] == before
    assert not (tmp_path / "outside").exists()
