"""A store of format 1 whose upgrade is killed, slow or impossible."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from captures.address import root_under, url_of
from captures.store import schema
from tests.support.cases import DATA
from tests.support.command import cli, patched
from tests.support.damage import exported
from tests.support.processes import stored

# The last step fills more pages than SQLite keeps in memory, and then never ends.
ENDLESS_UPGRADE = """
import sys
from pathlib import Path
from captures.store import Store, migration, schema

numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
schema.MIGRATIONS[-1] += f"; CREATE TABLE filler AS SELECT zeroblob(4000000); {numbers} SELECT count(*) FROM n"
migration.REPORT_EVERY_S = 0.05
Store(Path(sys.argv[1]))
"""


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(DATA / "format-1", tmp_path / "old")


@pytest.fixture
def whole(tmp_path):
    return exported(shutil.copytree(DATA / "format-1", tmp_path / "upgraded"))[1]


def format_of(folder):
    with closing(sqlite3.connect(folder / "captures.db")) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def test_a_long_upgrade_shows_progress_and_killing_it_leaves_the_old_store(old, whole):
    steps = schema.script(schema.SQLITE, len(schema.MIGRATIONS) - 1).count(";") + 3
    with subprocess.Popen([sys.executable, "-c", ENDLESS_UPGRADE, old], stderr=subprocess.PIPE, text=True) as upgrade:
        try:
            assert any(f"step {steps} of {steps}" in line for line in upgrade.stderr)
        finally:
            upgrade.kill()
    assert (old / "captures.db-wal").stat().st_size > 1_000_000
    assert format_of(old) == 1
    assert exported(old)[1] == whole


def zero(*_):
    return 0


@pytest.mark.parametrize("obstacle", ["os.access", "captures.store.disk.spare_bytes"])
def test_one_that_cannot_be_written_is_read_whole(old, whole, obstacle):
    before = (old / "captures.db").read_bytes()
    assert exported(old, under=patched({obstacle: zero}))[1] == whole
    assert (old / "captures.db").read_bytes() == before


def test_a_dry_run_does_not_upgrade_it_and_a_removal_needs_no_upgrade(old):
    for options in (["--dry-run"], []):
        assert "9 sessions" in cli("prune", "--max-size", "1B", *options, "--captures", old).stdout
        assert format_of(old) == 1
    assert stored(old) == []


@pytest.mark.parametrize("prefix", ["", "/llm", "/v1", "/v3", "/api/paas/v4", "/v1beta/openai"])
def test_an_old_exchange_still_shows_where_it_went(old, prefix):
    with closing(sqlite3.connect(old / "captures.db")) as connection, connection:
        connection.execute("UPDATE exchanges SET backend = ?", (f"http://v2{prefix}",))
    assert {url_of(one.backend, "/v1/models") for one in stored(old)} == {f"http://v2{prefix}/v1/models"}
    assert url_of(root_under(f"http://v2{prefix}"), "/v1/models") == f"http://v2{prefix}/v1/models"
