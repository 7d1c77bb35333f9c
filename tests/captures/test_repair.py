"""A repair beside other writers, and one that is killed."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from captures.errors import StoreDamaged, StoreUnavailable
from captures.repair import repair
from captures.store import Store
from captures.store.location import Location
from captures.store.replacement import Replacement
from captures.store.upkeep import damage
from tests.support.bench import Bench
from tests.support.command import cli
from tests.support.damage import exported, pages_of, spoil
from tests.support.processes import COMMAND, stored
from tests.support.recordings import record_long_session

pytestmark = pytest.mark.sqlite_only

KILLED_AT_THE_THIRD_PAGE = """
import itertools, os, sqlite3, sys
from functools import partial
from pathlib import Path
from captures.repair import repair
from captures.store.location import Location

class Dying(sqlite3.Connection):
    def backup(self, target, progress=None, **options):
        pages = itertools.count()
        die = lambda *_: next(pages) == 3 and os.kill(os.getpid(), 9)
        super().backup(target, progress=progress and die, **options)

sqlite3.connect = partial(sqlite3.connect, factory=Dying)
repair(Location(Path(sys.argv[1])))
"""


@pytest.fixture
def damaged(captures):
    """Ten turns, and an index that recording does not use is damaged."""
    bench = Bench(captures)
    record_long_session(bench, "old", 10)
    bench.store.close()
    spoil(captures, next(page for page, found in pages_of(captures).items() if found[0] == "runs"), "zeroed")
    return Location(captures)


def between_reading_and_replacing(monkeypatch, step):
    put = Replacement.put

    def put_late(replacement, rebuilt):
        step(replacement)
        put(replacement, rebuilt)

    monkeypatch.setattr(Replacement, "put", put_late)


def test_a_writer_is_turned_away_and_then_goes_on_with_its_connection(damaged, monkeypatch):
    bench = Bench(damaged.folder)
    bench.put(session="only in the log")

    def write_while_the_lock_is_free(replacement):
        replacement._holder.execute("ROLLBACK")
        with pytest.raises(StoreUnavailable, match="being rebuilt"):
            bench.put(session="refused")
        replacement._holder.execute("BEGIN IMMEDIATE")

    between_reading_and_replacing(monkeypatch, write_while_the_lock_is_free)
    with bench.store:
        assert repair(damaged).lost == []
        bench.put(session="after")
        assert list(damage(bench.store)) == []
    assert {exchange.session for exchange in stored(damaged.folder)} == {"old", "only in the log", "after"}


def test_what_another_program_writes_meanwhile_is_not_overwritten(damaged, monkeypatch):
    def write(replacement):
        replacement._holder.execute("ROLLBACK")
        with closing(sqlite3.connect(damaged.folder / "captures.db")) as other, other:
            other.execute("UPDATE sessions SET label = 'theirs'")
        replacement._holder.execute("BEGIN IMMEDIATE")

    between_reading_and_replacing(monkeypatch, write)
    with pytest.raises(StoreUnavailable, match="another program wrote"):
        repair(damaged)
    with Store(damaged) as store:
        assert store.catalog.label_of("old") == "theirs"


def test_a_repair_that_is_killed_changes_nothing_and_can_be_run_again(damaged):
    lines = exported(damaged.folder)[1]
    assert subprocess.run([sys.executable, "-c", KILLED_AT_THE_THIRD_PAGE, damaged.folder]).returncode == -9
    with Store(damaged) as store, pytest.raises(StoreDamaged):
        store.runs.newest()
    assert repair(damaged).was_damaged
    assert (len(lines), exported(damaged.folder)[1]) == (10, lines)


def test_nothing_is_lost_of_what_a_proxy_records_during_a_repair(damaged, serve):
    proxy, sent = serve(), 0
    with subprocess.Popen([*COMMAND, "verify", "--repair", "--captures", damaged.folder]) as repairing:
        while repairing.poll() is None:
            sent += proxy.send(session=f"new{sent % 5}").status == 200
    assert (repairing.returncode, proxy.stop()) == (0, 0)
    assert len(stored(damaged.folder)) == 10 + sent
    assert cli("verify", "--captures", damaged.folder).returncode == 0


def test_a_file_that_is_deleted_during_the_wait_for_the_lock_is_not_written(bench, monkeypatch):
    db, run = bench.store.db, bench.store.db.run

    def run_after_deleting(sql, *parameters):
        if sql == "BEGIN IMMEDIATE":
            db.path.unlink()
        return run(sql, *parameters)

    monkeypatch.setattr(db, "run", run_after_deleting)
    with pytest.raises(StoreUnavailable, match="moved or deleted"), db.writing():
        pass


@pytest.mark.parametrize(
    "query", ["SELECT CAST(x'ff' AS TEXT)", "SELECT json_extract('{', '$.a')", "SELECT * FROM sessionz"]
)
def test_what_waiting_cannot_cure_is_not_called_unavailable(bench, query):
    with pytest.raises(StoreDamaged, match="verify --repair"):
        bench.store.db.all(query)


@pytest.mark.parametrize("words", [("rm", "gone"), ("prune", "--older-than", "1s")], ids=["rm", "prune"])
@pytest.mark.parametrize("as_json", [False, True], ids=["text", "json"])
def test_a_removal_names_the_copies_that_a_repair_kept(bench, words, as_json):
    record_long_session(bench, "gone", 2)
    bench.store.close()
    spoil(bench.folder, next(page for page, found in pages_of(bench.folder).items() if found[0] == "calls"), "zeroed")
    cli("verify", "--repair", "--captures", bench.folder, status=0)
    kept = sorted(map(str, bench.folder.glob("captures.db.damaged-*")))
    done = cli(*words, *["--json"] * as_json, "--captures", bench.folder, status=0)
    assert kept and all(path in done.stderr for path in kept)
    assert not as_json or json.loads(done.stdout)["damaged_copies"] == kept
    assert cli("prune", "--older-than", "1s", "--captures", bench.folder, status=0).stderr == ""
