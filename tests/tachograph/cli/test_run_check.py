import os
import sys

import psutil
import pytest

from tests.support.command import cli, cli_json
from tests.tachograph.cli.test_run import ASK


@pytest.fixture
def run(backend, captures, tmp_path):
    def run(script, *options, **more):
        words = ("--backend", backend.url, "--captures", captures, *options, "--", sys.executable, "-c", ASK + script)
        return cli("run", *words, cwd=tmp_path, **more)

    return run


def test_the_check_decides_the_status_and_sessions_shows_it(run, captures):
    check = ("--check", "echo wanted 42; grep -q 42 total")
    run("ask(); open('total', 'w').write('42')", *check, status=0)
    assert (
        "check failed with status 1: wanted 42" in run("ask(); open('total', 'w').write('41')", *check, status=5).stderr
    )
    explained = cli_json("explain", "last", "--captures", captures)
    assert (explained["verdict"]["title"], [one["kind"] for one in explained["causes"]]) == ("Failed", ["check_failed"])
    assert (
        "wanted 42"
        not in cli("report", "last", "--redact", "--format", "json", "-o", "-", "--captures", captures).stdout
    )
    run("ask()", status=0)
    assert [one.get("check") for one in cli_json("sessions", "--captures", captures)] == [None, "failed", "passed"]
    rows = cli("sessions", "--captures", captures, env={"COLUMNS": "200"}).stdout.strip().splitlines()
    assert [row.split()[-1] for row in (rows[0], *rows[-3:])] == ["Check", "–", "failed", "passed"]


def test_a_check_that_the_agent_rewrote_confirms_nothing(run, captures, tmp_path):
    for name in ("check.py", "solution.py"):
        (tmp_path / name).write_text("exit(1)")
    run("ask(); open('solution.py', 'w')", "--check", f"{sys.executable} solution.py", status=0)
    done = run("ask(); open('check.py', 'w')", "--check", f"{sys.executable} check.py", status=5)
    assert "check.py is part of it, and changed during the run" in done.stderr
    assert [one["check"] for one in cli_json("sessions", "--captures", captures)] == ["not started", "passed"]
    assert (tmp_path / "check.py").read_text() == ""


def test_a_check_has_a_deadline_and_leaves_no_process(run, captures, tmp_path):
    check = "(setsid env -i sh -c 'trap \"\" TERM; echo $$ > pid; sleep 60' &); sleep 60"
    assert "check timed out" in run("ask()", "--check", check, "--check-timeout", "1", status=5).stderr
    with pytest.raises(psutil.NoSuchProcess):
        if (left := psutil.Process(int((tmp_path / "pid").read_text()))).status() == psutil.STATUS_ZOMBIE:
            raise psutil.NoSuchProcess(left.pid)


@pytest.mark.parametrize(
    ("check", "message"), [("no-such-tester -q", "not on PATH"), ("if true", "not a shell command"), (" ", "empty")]
)
def test_a_check_that_can_never_run_is_refused_before_the_agent_starts(run, backend, check, message):
    assert message in run("ask()", "--check", check, status=2).stderr
    assert not backend.received


def test_a_check_shows_no_key(run, captures):
    key = "made-up-" + os.urandom(12).hex()
    done = run("ask()", "--check", "echo $SHOP_API_KEY; ./missing.sh", env={"SHOP_API_KEY": key}, status=5)
    assert "check could not be started" in done.stderr
    shown = cli("show", "last", "--captures", captures).stdout
    assert "Unconfirmed" in shown
    assert "[masked]" in shown
    assert key not in shown
