import os
import select
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from captures.sessions.records import ExpectedFile, FileState, Launch
from proxy.launcher.expected_files import Earlier, ExpectedFiles

OUT, OLD = Path("out"), Path("old")
WATCHED = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports writes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    OLD.write_text("old")
    os.utime(OLD, (1000, 1000))


def leave():
    shutil.copy2(OLD, OUT)


def shell(command):
    return lambda: subprocess.run(command, shell=True, check=True)


def replace_keeping_the_date():
    OUT.write_text("new")
    os.utime(OUT, (1000, 1000))


@pytest.mark.parametrize(
    ("before", "during", "state"),
    [
        (None, None, FileState.MISSING),
        (None, lambda: OUT.write_text("a"), FileState.PRESENT),
        (None, OUT.touch, FileState.EMPTY),
        (None, lambda: OUT.write_text(" \r\n\t", "utf-16"), FileState.EMPTY),
        (None, OUT.mkdir, FileState.NOT_A_FILE),
        (None, lambda: os.mkfifo(OUT), FileState.NOT_A_FILE),
        (None, lambda: OUT.symlink_to("nowhere"), FileState.MISSING),
        (None, lambda: OUT.symlink_to(OUT), FileState.UNREADABLE),
        (None, lambda: OUT.symlink_to(OLD), FileState.STALE),
        (lambda: OUT.symlink_to("new"), lambda: Path("new").write_text("a"), FileState.PRESENT),
        (leave, None, FileState.STALE),
        (leave, lambda: OUT.chmod(0o600), FileState.STALE),
        (leave, OUT.touch, FileState.STALE),
        (leave, shell("touch out"), FileState.STALE),
        (leave, shell(": >> out"), FileState.STALE),
        pytest.param(leave, shell("touch out; sleep 0.02; cat out"), FileState.STALE, marks=WATCHED),
        pytest.param(leave, shell("touch -m out; touch -m out"), FileState.STALE, marks=WATCHED),
        (leave, lambda: OUT.write_text("old"), FileState.PRESENT),
        pytest.param(leave, shell("cp -p old out"), FileState.PRESENT, marks=WATCHED),
        pytest.param(leave, shell("rm out; cat old > out; touch out"), FileState.PRESENT, marks=WATCHED),
        (leave, lambda: OLD.rename(OUT), FileState.PRESENT),
        (leave, replace_keeping_the_date, FileState.PRESENT),
        (leave, OUT.unlink, FileState.MISSING),
    ],
)
def test_the_state_of_a_file(before, during, state):
    if before:
        before()
    # Past a tick of the file system's clock.
    time.sleep(0.04)
    expected = ExpectedFiles(("out",), time.time(), [])
    if during:
        during()
    assert expected.states() == [ExpectedFile("out", state)]


def outside_linux(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        return ExpectedFiles(("old",), time.time(), [])


@pytest.mark.parametrize(
    ("command", "state"),
    [
        ("cat old", FileState.STALE),
        ("touch old", FileState.REDATED),
        ("touch -m old", FileState.REDATED),
        ("touch -d 2001-01-01 old; cat old", FileState.REDATED),
        ("printf old > old", FileState.REDATED),
        ("printf new > old", FileState.PRESENT),
        ("printf old > new; mv new old", FileState.PRESENT),
    ],
)
def test_without_a_watch_no_date_lets_a_file_pass(monkeypatch, command, state):
    expected = outside_linux(monkeypatch)
    shell(command)()
    (file,) = expected.states()
    assert (file.state, file.has_failed) == (state, state != FileState.PRESENT)


@pytest.mark.parametrize(("happened", "state"), [("ATTRIB", FileState.STALE), ("WRITE", FileState.PRESENT)])
def test_kqueue_tells_a_write_from_a_new_date(monkeypatch, happened, state):
    wanted = []

    def control(changes, most, timeout=None):
        wanted.extend(changes or ())
        return [
            file for file, _, _, notes in wanted if notes & getattr(select, f"KQ_NOTE_{happened}") and not file.closed
        ][:most]

    stand_ins = {"KQ_FILTER_VNODE": -4, "KQ_EV_ADD": 1, "KQ_EV_CLEAR": 32, "KQ_NOTE_WRITE": 2, "KQ_NOTE_ATTRIB": 8}
    stand_ins |= {"kevent": lambda *fields: fields, "kqueue": lambda: SimpleNamespace(control=control, close=list)}
    for name, value in stand_ins.items():
        monkeypatch.setattr(select, name, value, raising=False)
    expected = outside_linux(monkeypatch)
    OLD.touch()
    assert (expected.states(), wanted[0][0].closed) == ([ExpectedFile("old", state)], True)


@pytest.mark.parametrize(
    ("run", "state"),
    [
        (Earlier(900, 1100), FileState.PRESENT),
        (Earlier(800, 900), FileState.STALE),
        (Earlier(900, 1100, frozenset({"old"})), FileState.STALE),
    ],
)
def test_an_earlier_run_of_the_session_may_have_written_it(run, state):
    expected = ExpectedFiles(("old",), time.time(), [run])
    OLD.touch()
    assert expected.states() == [ExpectedFile("old", state)]


@pytest.mark.parametrize(
    ("states", "title"),
    [
        ([FileState.EMPTY], "Failed"),
        ([FileState.UNCHANGED], "Failed"),
        ([FileState.UNCHANGED, FileState.UNCHANGED], "Failed"),
        ([FileState.PRESENT, FileState.UNCHANGED], "Finished"),
        ([None, FileState.UNCHANGED], "Unconfirmed"),
    ],
)
def test_the_verdict_on_stored_launches(bench, states, title):
    bench.put(session="s", started_at=100)
    with bench.store.db.writing():
        for number, state in enumerate(states):
            files = [ExpectedFile("out", state.value)] if state else []
            bench.store.catalog.add_launch("s", Launch(90 + number, 200 + number, 0, files))
    assert bench.overview().verdict.title == title
