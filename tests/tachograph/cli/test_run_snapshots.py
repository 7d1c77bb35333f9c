import sys

import pytest

from captures.snapshots.place import places, size_of
from captures.snapshots.taking import SnapshotLog
from captures.store import Store
from tests.support.command import cli, cli_json, patched
from tests.support.folders import contents, write

ASK = """
import json, os, pathlib, urllib.request
said = []
def ask():
    said.append({"role": "user", "content": f"Step {len(said)}"})
    body = json.dumps({"model": "m", "stream": True, "messages": said}).encode()
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
def put(name, text):
    pathlib.Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
"""


@pytest.fixture
def work(tmp_path):
    return write(tmp_path / "work", {".gitignore": "*.log\n", "debug.log": "", "old.txt": "old\n"})


@pytest.fixture
def run(backend, captures, work):
    def run(script, *options, status=0, **more):
        words = ("--backend", backend.url, "--captures", captures, "--snapshots", *options)
        return cli("run", *words, "--", sys.executable, "-c", ASK + script, cwd=work, status=status, **more)

    return run


def kept_in(captures):
    with Store(captures) as store:
        return list(places(store.folder))


def changes(captures):
    found = cli_json("show", "--captures", captures)["folder"]
    return [(one["turn"], one["path"], one["change"]) for one in found["changes"]]


def test_the_report_shows_which_turn_changed_which_file(run, captures, work, tmp_path):
    done = run("ask(); put('<b>.md', 'a\\n'); ask(); ask(); put('<b>.md', 'b\\n'); os.remove('old.txt')")

    assert changes(captures) == [(1, "<b>.md", "added"), (3, "<b>.md", "changed"), (3, "old.txt", "removed")]
    whole, third = (cli("show", "--diff", "--captures", captures, *turn).stdout for turn in ((), ("--turn", 3)))
    assert ("@@ -0,0 +1 @@\n+b\n" in whole, "@@ -1 +1 @@\n-a\n+b\n" in third, "-old\n" in third) == (True,) * 3
    assert "2 files changed" in done.stderr
    assert "left out of the snapshots: debug.log (ignored)" in done.stderr
    assert set(contents(work)) == {".gitignore", "debug.log", "<b>.md"}
    for options in ((), ("--redact",)):
        cli("report", "--captures", captures, "-o", page := tmp_path / "report.html", *options, status=0)
        assert "<b>.md" not in page.read_text()
        assert ("&lt;b&gt;.md" in page.read_text(), "debug.log" in page.read_text()) == (not options, not options)
    [place] = kept_in(captures)
    assert {mode & 0o077 for mode, _ in contents(place.parent).values()} == {0}


def test_what_the_user_changed_between_two_runs_belongs_to_no_turn(run, captures, work):
    run("ask(); put('first', '')", "--session", "both")
    write(work, {"by-hand": ""})
    run("ask(); put('second', '')", "--session", "both")

    assert changes(captures) == [(1, "first", "added"), (2, "second", "added")]


def test_a_snapshot_is_waiting_in_the_proxy_and_in_no_figure_of_the_turn(run, captures):
    run("ask()")

    with Store(captures) as store:
        [entry] = store.raw.entries(store.catalog.resolve("last"))
        assert (
            store.raw.load(entry.seq).held_ns / 1e9 == cli_json("show", "--captures", captures)["time"]["proxy_s"] > 0
        )


def test_a_failed_snapshot_is_said_and_the_traffic_goes_on(run, captures, backend):
    done = run("ask(); put('a', ''); ask()", under=patched({"proxy.workers.snapshots.link.TIMEOUT_S": 0}))

    assert len(backend.received) == 2
    assert done.stderr.count("A snapshot failed, and the run goes on") == 1
    shown = cli("show", "--captures", captures).stdout
    assert "No snapshot was taken at turn 1, 2." in shown
    assert "No file changed" not in shown


def test_without_git_nothing_starts(run, captures, backend):
    done = run("ask()", env={"PATH": "/nowhere"}, status=1)

    assert (done.stderr.count("\n"), backend.received, kept_in(captures)) == (1, [], [])
    assert "install the package `git`" in done.stderr


def test_a_run_without_a_turn_leaves_none(run, captures):
    run("pass", status=4)

    assert kept_in(captures) == []


def test_they_count_towards_prune_and_go_with_rm(run, captures):
    for name in ("first", "second", "third"):
        run("ask(); put('noise', os.urandom(2 << 20))", "--session", name)
    with Store(captures) as store:
        SnapshotLog(store.folder, "killed before its first turn").close()
        running = SnapshotLog(store.folder, "second")
    total = sum(map(size_of, kept_in(captures)))
    prune = ("prune", "--captures", captures, "--max-size", f"{total // 1024 - 500}KB")

    assert cli_json(*prune, "--dry-run")["sessions"] == ["first"]
    assert len(kept_in(captures)) == 4
    assert cli_json(*prune)["freed_bytes"] > 2 << 20
    assert cli_json("rm", "second", "third", "--captures", captures, status=1)["in_use"] == ["second"]
    assert kept_in(captures) == [running.place]
    running.close()
