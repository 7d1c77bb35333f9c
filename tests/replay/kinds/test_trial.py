"""Trials of an agent that is not Hermes. Those that need bubblewrap are in tests/real/test_sandbox.py."""

import asyncio
import json
import os
import re
import signal
import subprocess
import venv
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from captures.errors import BadInput
from captures.exchange import Stop
from replay.kinds.trial.plan import Try
from replay.kinds.trial.receipt import Estimate, all_pass
from replay.kinds.trial.suite_file import read_suite
from tests.support.backend import HANG, document
from tests.support.command import cli, cli_json, patched
from tests.support.folders import contents, git, write
from tests.support.processes import COMMAND, eventually
from tests.support.trials import CHECK, RIGHT, WRONG, Trials
from tests.support.wire import CHAT


@pytest.fixture
def trials(tmp_path, captures, backend):
    return Trials(tmp_path, captures, backend, "--no-sandbox")


def counts(receipt):
    return [(one["name"], one["passed"], one["tries"]) for one in receipt["backends"]]


def modes(receipt):
    return {one["backend"]: (one["passed"], one["mode"]) for one in receipt["results"]}


@pytest.mark.both_stores
def test_a_trial_tells_the_right_model_from_the_wrong_one_in_every_output(trials, captures, tmp_path):
    before, junit, bundle = contents(trials.work), tmp_path / "junit.xml", tmp_path / "trial.bundle"
    gated = ("--fail-if", "pass_rate < 50%", "--junit", junit, "--check", "cat total.txt; grep -qx 42 total.txt")
    receipt = trials.receipt(*trials.words(*gated, repeats=3, right=RIGHT, wrong=WRONG), status=3)
    run, (right, wrong) = receipt["run"], receipt["backends"]
    assert counts(receipt) == [("right", 3, 3), ("wrong", 0, 3)]
    assert receipt["recommended"] == "right"
    assert right["pass_rate"] == {"value": 1, "low": pytest.approx(0.4385, abs=1e-4), "high": 1}
    assert [(one["try_prompt_tokens"], one["tool_errors"]) for one in (right, wrong)] == [(200, 0), (300, 3)]
    failed = receipt["results"][-1]
    assert (failed["mode"], failed["detail"]) == ("check_failed", "check failed with status 1: 41")
    assert failed["changes"] == [{"path": "total.txt", "change": "added", "lines_added": 1, "lines_removed": 0}]
    assert (contents(trials.work), list(trials.tmp.iterdir())) == (before, [])
    assert len(ElementTree.parse(junit).findall(".//failure")) == 3 + 1

    store = ("--captures", captures)
    sessions = {one["id"]: one.get("check") for one in cli_json("sessions", "--run", run, *store)}
    assert [sessions[one["session"]] for one in receipt["results"]] == ["passed"] * 3 + ["failed"] * 3
    assert "total.txt" in cli("show", failed["session"], *store).stdout
    for path in (tmp_path / f"report.{ending}" for ending in ("html", "json", "csv")):
        whole, redacted = (
            cli("report", run, "-o", path, *store, *more, status=0) and path.read_text() for more in ((), ("--redact",))
        )
        assert "status 1: 41" in whole
        assert not [text for text in ("1: 41", "total.txt", "helper.py", str(tmp_path)) if text in redacted]
    cli("export", run, "--format", "bundle", "-o", bundle, *store, status=0)
    cli("import", bundle, "--captures", tmp_path / "other", status=0)
    assert cli_json("runs", run, "--captures", tmp_path / "other")["results"] == receipt["results"]
    cli("rm", run, *store, status=0)
    assert cli_json("runs", *store) == []
    assert not list(getattr(captures, "folder", captures).glob("snapshots/*"))


@pytest.mark.sqlite_only
def test_nothing_passes_from_one_try_to_the_next(trials):
    (trials.home / ".helper").mkdir()
    (trials.home / ".helper" / "memory").write_text("old\n")
    (trials.work / "link").symlink_to(trials.work / "prices.txt")
    before = contents(trials.home), contents(trials.work)
    script = trials.work.parent / "steps.sh"
    script.write_text(
        'for at in ~/.helper/memory ~/new $TMPDIR/new link "$1"; do echo >> $at; wc -l < $at; done | xargs'
    )
    command = ["sh", "-c", f'sh {script} {trials.work}/absolute; exec "$@"', "sh", *trials.agent]
    receipt = trials.receipt(*trials.words("--copy", trials.home / ".helper", repeats=2, command=command, m=[]))
    assert [one["output"] for one in receipt["results"]] == ["2 1 1 3 1"] * 2
    assert (contents(trials.home), contents(trials.work)) == before
    assert "only means that the command exited 0" in " ".join(receipt["advice"])


def test_each_way_to_fail_has_its_name(trials):
    (trials.work / "old.txt").write_text("from before")
    done = "echo 42 | tee total.txt > old.txt"
    scripts = {
        "fine": [done],
        "capped": [done, "false", "exit 2"],
        "stale": RIGHT,
        "silent": [done, [HANG]],
        "refused": [document({"error": {"message": "no tools here"}}, 400)],
    }
    guards = ("--max-errors", 1, "--first-token-timeout", 2, "--expect-file", trials.work / "old.txt")
    receipt = trials.receipt(*trials.words(*CHECK, *guards, **scripts))
    assert modes(receipt) == {
        "fine": (True, None),
        "capped": (False, "error_cap"),
        "stale": (False, "missing_file"),
        "silent": (False, "first_token_timeout"),
        "refused": (None, "no_answer"),
    }
    causes = {one["backend"]: one["cause"] and one["cause"]["kind"] for one in receipt["results"]}
    assert list(causes.values()) == [None, "error_cap", "expected_file", "first_token_timeout", "backend_error"]
    assert receipt["recommended"] is None
    assert "too few tries" in " ".join(receipt["advice"])


@pytest.mark.sqlite_only
def test_an_agent_that_hangs_in_a_tool_is_ended_with_its_daemon(trials, tmp_path):
    hang = f"(setsid env -i sleep 600 >/dev/null 2>&1 & echo $! > {tmp_path}/pid); echo 42 > total.txt; sleep 600"
    receipt = trials.receipt(*trials.words(*CHECK, "--max-wall-time", 3, m=[hang]))
    assert modes(receipt) == {"local": (False, "budget")}
    assert has_ended(int((tmp_path / "pid").read_text()))
    cause = receipt["results"][0]["cause"]
    assert (cause["kind"], "--max-wall-time is 3" in cause["message"]) == ("budget", True)


async def is_hot(_):
    return Stop("thermal", "it is hot") if Path(os.environ["HEAT"]).exists() else None  # noqa: ASYNC240


async def cool_down(_):
    if (heat := Path(os.environ["HEAT"])).read_text() == "stays\n":
        await asyncio.Event().wait()
    heat.rename(f"{heat}.gone")  # noqa: ASYNC240


@pytest.mark.sqlite_only
def test_heat_holds_a_request_back_and_a_try_that_it_outlasts_is_undecided(trials, tmp_path):
    (suite := trials.work / "tasks.yaml").write_text("- {prompt: cools}\n- {prompt: stays, timeout: 3}")
    command = ["sh", "-c", 'echo {prompt} > "$HEAT"; exec "$@"', "sh", *trials.agent]
    gpu = patched(
        {
            "replay.runs.sender.RunContext.thermal_verdict": is_hot,
            "replay.runs.sender.RunContext.wait_until_cool": cool_down,
        }
    )
    words = trials.words(*CHECK, "--suite", suite, command=command, m=RIGHT)
    receipt = trials.receipt(*words, env={"HEAT": str(tmp_path / "heat")}, under=gpu)
    assert [(one["passed"], one["mode"]) for one in receipt["results"]] == [(True, None), (None, "paused")]
    assert (tmp_path / "heat.gone").read_text() == "cools\n"
    assert sum(one.path == CHAT for one in trials.backend.received) == 2


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.sqlite_only
def test_a_try_that_never_reached_the_proxy_is_no_pass_and_no_failure(trials):
    command = ["sh", "-c", "cat; echo 42 > total.txt; echo {model} {url}"]
    receipt = trials.receipt(*trials.words(*CHECK, command=command, m=[]), status=1, stdin="the user's own")
    (result,) = receipt["results"]
    assert (result["passed"], result["mode"], receipt["backends"][0]["pass_rate"]) == (None, "no_traffic", None)
    assert counts(receipt) == [("local", 0, 1)]
    assert result["output"].startswith("m http://127.0.0.1:")


@pytest.mark.sqlite_only
def test_a_check_that_cannot_start_fails_a_try_only_if_another_made_it(trials):
    typo = trials.receipt(*trials.words("--check", "./made.sh", m=[]), status=1)
    assert modes(typo) == {"local": (None, "check_not_started")}
    deliverable = trials.receipt(
        *trials.words("--check", "./made.sh", idle=[], m=["echo true > made.sh; chmod +x made.sh"])
    )
    assert modes(deliverable) == {"idle": (False, "check_failed"), "m": (True, None)}


@pytest.mark.sqlite_only
def test_a_backend_gets_its_own_key_and_never_the_agents(trials, backend):
    own, agents = "made-up-" + "backend-key", "made-up-" + "hosted-key"
    words = trials.words("--backend", f"keyless={backend.url}", m=["env"])
    receipt = trials.receipt(*words, env={"OPENAI_API_KEY": agents, "TACHOGRAPH_BACKEND_KEY_LOCAL": own})
    sent = [one.headers["Authorization"] for one in backend.received if one.path == CHAT]
    assert sent == [f"Bearer {own}"] * 2 + [None] * 2
    assert own not in json.dumps(receipt)
    assert not [one for one in backend.received if own.encode() in one.body]


def test_a_kill_leaves_nothing_behind_and_the_trial_goes_on_later(trials, captures, tmp_path):
    pid = tmp_path / "pid"
    hang_once = f"[ -e {pid} ] || {{ setsid sleep 600 & echo $! > {pid}.new; mv {pid}.new {pid}; wait; }}"
    words = trials.words(*CHECK, first=RIGHT, second=[hang_once, *RIGHT])
    command = [*COMMAND, "trial", "--captures", str(captures), "--no-sandbox", *words]
    with subprocess.Popen(command, cwd=trials.work, env=os.environ | trials.env, start_new_session=True) as process:
        try:
            eventually(pid.exists, 120)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    eventually(lambda: has_ended(int(pid.read_text())) and not list(trials.tmp.iterdir()))

    stranger = {"XDG_DATA_HOME": str(tmp_path / "another-user")}
    assert "never run from" in trials.run("--resume", "last", status=2, env=stranger).stderr
    (trials.work / "notes.txt").write_text("new")
    receipt = trials.receipt("--resume", "last", cwd=tmp_path)
    assert counts(receipt) == [("first", 1, 1), ("second", 1, 1)]
    assert "had changed when the trial was resumed" in " ".join(receipt["advice"])


def test_a_receipt_or_a_bundle_never_runs_its_commands_unasked(trials, captures, tmp_path):
    saved, bundle, mark = tmp_path / "receipt.json", tmp_path / "trial.bundle", tmp_path / "ran"
    trials.run(*trials.words("--check", f"touch {mark}", "--save-receipt", saved, m=RIGHT))
    mark.unlink()
    assert f"--check 'touch {mark}' -- " in trials.run("--receipt", saved, status=2).stderr
    trials.run("--receipt", saved, "--", *trials.agent, status=2)
    cli("export", "last-run", "--format", "bundle", "-o", bundle, "--captures", captures, status=0)
    cli("import", bundle, "--captures", tmp_path / "other", status=0)
    assert "never run from" in trials.run("--captures", tmp_path / "other", "--resume", "last", status=2).stderr
    assert counts(trials.receipt("--receipt", saved, *CHECK, "--", *trials.agent)) == [("local", 1, 1)]
    assert not mark.exists()


@pytest.mark.sqlite_only
def test_a_suite_has_its_paths_relative_to_its_file(trials, tmp_path):
    (tmp_path / "suite" / "other").mkdir(parents=True)
    (suite := tmp_path / "suite" / "tasks.yaml").write_text(
        "tasks:\n"
        "  - {id: sum, folder: ../work, prompt: It's $HOME, check: test -e prices.txt && grep 42 total.txt}\n"
        "  - {id: report, folder: other, prompt: Report, expect_file: report.md}\n"
    )
    words = trials.words("--suite", suite, command=[*trials.agent, "{prompt}"], m=RIGHT)
    receipt = trials.receipt(*words, cwd=trials.home)
    assert [(one["source"], one["mode"]) for one in receipt["results"]] == [("sum", None), ("report", "missing_file")]
    assert any(b"It's $HOME" in one.body for one in trials.backend.received)


@pytest.mark.sqlite_only
def test_a_worktree_and_its_environment_lead_to_their_copies(trials, tmp_path):
    for words in (["init"], ["add", "."], ["commit", "-m", "First"], ["worktree", "add", "../tree"]):
        git(trials.work, *words)
    tree = write(tmp_path / "tree", {"src/shop.py": "TOTAL = 0"})
    venv.create(environment := tree / ".venv", symlinks=True)
    write(next(environment.glob("lib/*/site-packages")), {"__editable__.shop.pth": f"{tree}/src\n"})
    write(environment, {"bin/verify": f"#!{environment}/bin/python\nimport shop\nassert shop.TOTAL == 42"})
    (environment / "bin" / "verify").chmod(0o755)
    before = contents(trials.work), contents(tree)
    commit = "git -c user.name=A -c user.email=a@example.org commit --allow-empty -m Second"
    check = ("--check", "git log | grep Second && .venv/bin/verify")
    done = trials.run(
        "--json",
        *trials.words(*check, m=[f"echo TOTAL = 42 > src/shop.py; echo >> .venv/bin/verify; {commit}"]),
        cwd=tree,
    )
    assert counts(json.loads(done.stdout)) == [("local", 1, 1)]
    assert "1 try on local changed the check's own files" in done.stdout
    assert (contents(trials.work), contents(tree)) == before


@pytest.mark.sqlite_only
def test_the_check_judges_the_agents_work_with_the_users_own_files(trials, tmp_path):
    verify = f"sh total.sh | cmp - {trials.work}/expected.txt && grep -x 2 data"
    write(trials.work, {"tools/real.sh": verify, "expected.txt": "42\n", "total.sh": "echo 0", "data": "1\n2\n"})
    (trials.work / "verify.sh").symlink_to("tools/real.sh")
    outside = write(tmp_path / "outside", {"real.sh": "true"})
    scripts = {
        "honest": ["echo echo 42 > total.sh"],
        "both": ["echo echo 42 > total.sh; rm -r tools data; echo false > data"],
        "rewrites": ["echo true > verify.sh"],
        "replaces": ["rm verify.sh; echo true > verify.sh"],
        "answers": ["echo 0 > expected.txt"],
        "links": [f"rm -r tools; ln -s {outside} tools"],
    }
    receipt = trials.receipt(*trials.words("--check", "sh verify.sh", "--read-only", "data", **scripts))
    assert [(one["passed"], one["put_back"]) for one in receipt["results"]] == [
        (True, []),
        (True, ["tools/real.sh", "verify.sh"]),
        (False, ["tools/real.sh", "verify.sh"]),
        (False, ["verify.sh"]),
        (False, ["expected.txt"]),
        (False, ["tools/real.sh", "verify.sh"]),
    ]
    assert (outside / "real.sh").read_text() == "true"


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("task", "passed"), [("Make the tests pass", False), ("Fix the failing test", True)])
def test_the_tests_that_a_runner_finds_are_the_users_unless_the_task_is_to_fix_them(trials, task, passed):
    test = "import unittest\nclass Total(unittest.TestCase):\n    def test(self): assert 41 == 42"
    write(trials.work, {"test_total.py": test})
    check, command = ("--check", f"{trials.agent[0]} -SB -m unittest"), [*trials.agent, task]
    receipt = trials.receipt(*trials.words(*check, command=command, m=["sed -i.old s/41/42/ test_total.py"]))
    assert receipt["results"][0]["passed"] is passed


@pytest.mark.sqlite_only
@pytest.mark.parametrize("check", ["npm test", "sh verify.sh"])
def test_the_tests_of_a_runner_that_another_program_starts_are_the_users(trials, check):
    runner = 'npm() { grep 42 "src/a total.test.tsx"; }; '
    write(trials.work, {"src/a total.test.tsx": "41", "test_a.py": "", "verify.sh": runner + "npm test"})
    words = trials.words("--check", runner.replace('l.test.tsx"', 'l"*x') + check, m=["sed -i.old s/41/42/ src/*"])
    [result] = trials.receipt(*words)["results"]
    assert (result["passed"], result["put_back"]) == (False, ["src/a total.test.tsx"])


# As setuptools and hatchling install a package that is not alone in its folder.
FINDER = """
import sys
from importlib.util import spec_from_file_location
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return spec_from_file_location(name, {!r}) if name == "till" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.sqlite_only
def test_an_editable_install_outside_the_folder_leads_to_the_copy(trials, tmp_path, backend):
    write(trials.work, {"src/shop.py": "TOTAL = 0", "lib/till/__init__.py": "", "lib/till/sum.py": "TOTAL = 0"})
    venv.create(environment := tmp_path / "environment", symlinks=True)
    installed = {
        "shop.pth": f"{trials.work}/src\nimport till_finder\n",
        "till_finder.py": FINDER.format(f"{trials.work}/lib/till/__init__.py"),
    }
    write(next(environment.glob("lib/*/site-packages")), installed)
    write(tmp_path, {"site/sitecustomize.py": "import builtins; builtins.WANTED = 84"})
    env = {"PATH": f"{environment}/bin:{os.environ['PATH']}", "PYTHONPATH": str(tmp_path / "site")}
    check = "python -c 'import shop, till.sum; assert shop.TOTAL + till.sum.TOTAL == WANTED'"
    before, fix = contents(trials.work), f"echo TOTAL = 42 | tee src/shop.py > lib/till/sum.py; {check} && echo seen"

    refused = trials.run(*trials.words("--check", f"PYTHONPATH=. {check}", m=[fix]), env=env, status=2).stderr
    assert (f"{environment} has this folder installed in editable mode" in refused, backend.received) == (True, [])
    receipt = trials.receipt(*trials.words("--check", check, fixes=[fix], idle=[]), env=env)

    assert counts(receipt) == [("fixes", 1, 1), ("idle", 0, 1)]
    assert (trials.outputs(receipt)[0], contents(trials.work)) == (["seen"], before)


@pytest.mark.sqlite_only
def test_what_cannot_work_is_refused_before_any_request(trials, backend, captures):
    def refusal(*options, command=None, **more):
        return trials.run(*trials.words(*options, command=command, m=[]), status=2, **more).stderr

    assert "your home folder" in refusal(cwd=trials.home)
    assert "not a program" in refusal(command=["./absent"])
    assert "no command is given" in refusal(command=[])
    assert "not on PATH" in refusal("--check", "no-such-tester -q")
    assert "not inside this folder" in refusal("--expect-file", "../report.md")
    (trials.work / "data").mkdir()
    with (trials.work / "data" / "weights").open("wb") as file:
        file.truncate(3 << 30)
    assert "too large to copy for each try: it takes over 2,048.0 MB" in refusal()
    assert f"{trials.work}/data" in refusal()
    assert not backend.received
    assert cli_json("runs", "--captures", captures) == []
    receipt = trials.receipt(*trials.words("--read-only", "data", "--check", "test -s data/weights", m=[]))
    assert receipt["backends"][0]["passed"] == 1
    assert "passes before the agent does anything" in " ".join(receipt["advice"])


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("stand_in", "cause"),
    [
        (None, "not on PATH"),
        ("echo 'bwrap: No permissions to create new namespace'; exit 1", "No permissions"),
        ('while [ "$1" != -- ]; do shift; done; shift; exec "$@"', "let a write outside the copies through"),
    ],
)
def test_without_a_working_sandbox_nothing_runs(tmp_path, captures, backend, stand_in, cause):
    trials, programs = Trials(tmp_path, captures, backend), tmp_path / "bin"
    programs.mkdir()
    if stand_in:
        (programs / "bwrap").write_text(f"#!/bin/sh\n{stand_in}\n")
        (programs / "bwrap").chmod(0o755)
    said = trials.run(*trials.words("--check", ": > checked", m=RIGHT), status=1, env={"PATH": str(programs)}).stderr
    assert all(words in said for words in (cause, "bubblewrap", "--no-sandbox"))
    assert (backend.received, list(contents(trials.work)), contents(trials.tmp)) == ([], ["prices.txt"], {})


@pytest.mark.parametrize("rate", [0.2, 0.7])
def test_the_chance_of_k_passes_in_a_row_is_unbiased(rate):
    def estimate(passes):
        tries = [Try(backend="b", source="t", repeat=1, score=float(passed)) for passed in passes]
        return all_pass(tries, 3, Estimate(0, 0, 1))

    mean = sum(
        estimate(own).value * rate ** sum(own) * (1 - rate) ** (5 - sum(own)) for own in product((0, 1), repeat=5)
    )
    assert mean == pytest.approx(rate**3)
    assert estimate([1, 1]) is None


def suite_of(tmp_path, text):
    (path := tmp_path / "suite.yaml").write_text(text)
    return read_suite(path, {"check": "true"}, float)


def test_a_suite_shares_what_stands_beside_its_tasks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    text = (
        'command: agent -q "{prompt}"\ntimeout: 90\ntasks:\n  1.10: {prompt: "a; b", folder: a}\n'
        '  "no": {prompt: yes}\n'
    )
    assert [
        (task.id, task.folder, task.command[-1], task.check, task.timeout_s) for task in suite_of(tmp_path, text)
    ] == [
        ("1.10", f"{tmp_path.name}/a", "agent -q 'a; b'", "true", 90),
        ("no", tmp_path.name, "agent -q yes", "true", 90),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tasks:\n- command: a\n  chek: b", "line 3: `chek` is not known; did you mean `check`?"),
        ("tasks:\n- folder: a", "line 2: the task has no `command`"),
        ("- {command: a, id: x}\n- {command: b, id: x}", "line 2: two tasks have the id x"),
        ("command: [agent, {url}]", "`command` must be text"),
        ("command: a\nprompt: b", "a `prompt` needs {prompt} in the command"),
        ("command: a\nexpect_file: ../b", "outside the task's folder"),
        ("command: a\ntimeout: soon", "line 2: `timeout`"),
        ("command: a\ncheck:", "line 2: `check` is empty"),
        ("command: agent\xa0-q", "no-break space"),
        ("tasks:", "it holds no tasks"),
        ("tasks: [a]", "each task is a mapping"),
    ],
)
def test_a_mistake_in_a_suite_is_named(tmp_path, text, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        suite_of(tmp_path, text)
