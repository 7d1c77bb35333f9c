"""Forks of an agent that is not Hermes. Those that need bubblewrap are in tests/real/test_forks.py."""

import sys

import pytest

from tests.support.backend import document
from tests.support.command import cli, cli_json
from tests.support.folders import contents, git, write
from tests.support.forks import Forks, counts, requests_to
from tests.support.trials import CHECK, RIGHT, WRONG, models
from tests.support.wire import completion, said


@pytest.fixture
def forks(tmp_path, captures, backend, new_backend):
    return Forks(tmp_path, captures, backend, new_backend(), "--no-sandbox")


def test_a_fork_goes_on_from_a_turns_files_and_history_beside_a_control(forks, tmp_path, captures):
    write(forks.work, {".gitignore": "venv\n*.log\n", "venv/tool": "42\n", "state.log": "early"})
    outside = tmp_path / "outside"
    steps = [f"echo once | tee -a {outside} >> notes; exit 1", "exit 2", "echo 41 > total.txt; echo late > state.log"]
    forks.record(steps)
    write(forks.work, {"verify.sh": "test -e venv/tool -a ! -e state.log && grep -x 42 total.txt"})
    (forks.work / "verify.sh").chmod(0o755)
    before, right = contents(forks.work), ["", "", "ls | xargs; cat notes; cat venv/tool > total.txt"]
    options = ("--check", "./verify.sh", "--expect-file", "notes", "--max-errors", 0, "--fail-if", "pass_rate < 50%")

    receipt = forks.receipt("last", "--turn", 3, *options, steps=right)

    assert counts(receipt["backends"]) == [("big", 1, 1), ("control", 0, 1)]
    assert [one["tool_errors"] for one in receipt["backends"]] == [0, 0]
    assert forks.outputs(receipt)[0] == ["notes prices.txt venv\nonce"]
    for backend in (forks.other, forks.backend):
        note, *history = requests_to(backend)[0]
        assert (history, "`cd`" in note["content"], "state.log" in note["content"]) == (forks.recorded[2], True, True)
    assert (contents(forks.work), outside.read_text()) == (before, "once\n")
    shown = " ".join(cli("runs", receipt["run"], "--captures", captures).stdout.split())
    for sentence in (
        "Not restored: a shell's `cd`",
        "turn 3 left out state.log, and its tries lack",
        "ran as control, and passed 0 of 1",
    ):
        assert sentence in shown
    cli("report", receipt["run"], "--redact", "-o", page := tmp_path / "fork.json", "--captures", captures, status=0)
    redacted = page.read_text()
    assert [text for text in ("state.log", "verify.sh", str(tmp_path)) if text in redacted] == []

    # A try can be forked in turn. Its copy is gone, and this folder stands in for it.
    again = forks.receipt(receipt["results"][0]["session"], "--turn", 2, *CHECK, steps=right)
    assert (counts(again["backends"]), again["control"]) == ([("big", 1, 1)], "big")


def test_a_fork_is_judged_by_the_users_script_and_not_by_the_recorded_agents(forks):
    write(forks.work, {"verify.sh": "./total | grep 42", "total": f"#!{sys.executable}\nprint(0)"})
    (forks.work / "total").chmod(0o755)
    forks.record(["echo true > verify.sh", "true"])
    options, fix = ("--turn", 2, "--check", "./total && sh verify.sh"), ["", "sed -i.old 2s/0/42/ total"]

    receipt = forks.receipt(*options, steps=fix)
    assert counts(receipt["backends"]) == [("big", 1, 1), ("control", 0, 1)]

    write(forks.work, {"verify.sh": "./total | grep 0"})
    assert counts(forks.receipt(*options, steps=fix)["backends"]) == [("big", 0, 1), ("control", 1, 1)]


def test_a_worktree_lacks_the_commits_that_came_after_the_turn(forks, tmp_path, monkeypatch):
    for words in (["init"], ["add", "."], ["commit", "-m", "First"], ["worktree", "add", "../tree"]):
        git(forks.work, *words)
    repository, forks.work = forks.work, tmp_path / "tree"
    # Git's log counts whole seconds, and a scripted model takes less.
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2090-01-01T00:00:00Z")
    forks.record(["echo 42 > total.txt; git add .; git -c user.name=A -c user.email=a@example.org commit -m Later"])
    before = contents(repository)
    receipt = forks.receipt("--turn", 1, "--no-control", steps=["git log --format=%s; git status --short"])
    assert (forks.outputs(receipt), contents(repository)) == ([["First"]], before)
    assert "Later" in str(git(forks.work, "log"))


def test_the_advice_names_the_model_that_beat_the_control_on_its_own_backend(forks, captures):
    forks.record(WRONG)
    forks.backend.reply = models(small=WRONG, big=RIGHT)
    options = ("--backend", f"local={forks.backend.url}", "--model", "big", "--turn", 1, "--repeats", 3, "--warmup", 0)
    words = (*options, *CHECK, "--no-sandbox", "--captures", captures, "--", *forks.agent)
    assert "Use big on local: it passes more often." in cli("fork", *words, cwd=forks.work, env=forks.env).stdout


def test_what_cannot_be_forked_gets_a_clear_message(forks, captures, tmp_path):
    asking = """
import json, os, urllib.request
def ask(path, **body):
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode()).read()
ask("/chat/completions", messages=[{"role": "user", "content": "Go"}], tools=[{"function": {"name": "f"}}])
ask("/chat/completions", messages=[{"role": "system", "content": "You name chat sessions"}])
ask("/completions", prompt="Go", stream=True)
ask("/responses", input="Go on", previous_response_id="resp_1")
"""
    forks.backend.reply, store = document(completion(said("Fine."))), ("--captures", captures)
    for options in (("--session", "plain"), ("--session", "kept", "--snapshots")):
        words = ("--backend", forks.backend.url, *store, *options, "--", sys.executable, "-c", asking)
        cli("run", *words, cwd=forks.work, status=0)
    cli("export", "kept", "--format", "bundle", "-o", bundle := tmp_path / "kept.bundle", *store, status=0)
    cli("import", bundle, "--captures", elsewhere := tmp_path / "elsewhere", status=0)

    for options, message in [
        (("plain", "--turn", 1), "has no snapshots of its files"),
        (("kept", "--turn", 1, "--captures", elsewhere), "it was recorded elsewhere"),
        (
            ("kept", "--turn", "1,2"),
            "turn 2 cannot be forked: it is a side call (title); choose a main turn, such as 1",
        ),
        (("kept", "--turn", 3), "has no history of messages"),
        (("kept", "--turn", 4), "by previous_response_id, its history is on the recorded server"),
        (("kept", "--turn", 5), "there is no turn 5"),
        (("kept",), "no turn is given"),
    ]:
        done = forks.fork(*options, status=None)
        assert (done.returncode == 2, done.stderr.count("\n"), message in done.stderr) == (True, 1, True), done.stderr
    assert (forks.other.received, cli_json("runs", *store)) == ([], [])
