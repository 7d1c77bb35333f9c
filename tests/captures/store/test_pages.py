"""Pages of a store are damaged one at a time, and readers and the repair are held to what is left."""

import random
import shutil
import sqlite3
from contextlib import closing
from functools import cache

import pytest

from captures.recovery import open_readable
from captures.store import Store
from captures.store.location import Location
from captures.store.upkeep import damage
from tachograph.monitor.site import answer
from tests.support.bench import Bench
from tests.support.cases import DATA
from tests.support.command import cli
from tests.support.damage import exported, fill, pages_of, spoil

FACTS = ("session", "content", "request_body", "response_body", "reads", "ttft_s", "completion_tokens")
KEPT = {
    "sessions": "SELECT id, label, reset_turn FROM sessions ORDER BY 1",
    **{table: f"SELECT * FROM {table}" for table in ("launches", "runs", "run_rows", "samples")},
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("sound") / "store")
    fill(bench)
    bench.store.close()
    return bench.folder


@cache
def whole(sound):
    return exported(sound)[1]


def rows_of(folder):
    with Store(folder) as store:
        return {table: [tuple(row) for row in store.db.all(query)] for table, query in KEPT.items()}


def read_everything(folder):
    page = folder.parent / "report.html"
    for words in (["sessions"], ["show", "long"], ["report", "capped", "-o", page], ["diff", "long", "short"]):
        done = cli(*words, "--captures", folder)
        assert done.returncode == 0 or (done.returncode, "verify --repair" in done.stderr) == (1, True), done.stderr
    assert cli("check", "capped", "--max-errors", 3, "--captures", folder).returncode in (1, 3)
    with open_readable(Location(folder)) as store:
        assert answer(store, "", {}).status == 200


def repaired(folder):
    """Returns the lines of its export afterwards."""
    assert cli("verify", "--captures", folder).returncode == 1
    damaged = (folder / "captures.db").read_bytes()
    done = cli("verify", "--repair", "--captures", folder)
    assert done.returncode == 0, done.stdout + done.stderr
    (kept,) = folder.glob("captures.db.damaged-*")
    assert (kept.read_bytes() == damaged, kept.stat().st_mode & 0o777) == (True, 0o600)
    with Store(folder) as store:
        assert list(damage(store)) == []
    done, lines = exported(folder)
    assert done.returncode == 0, done.stderr
    return lines


def assert_true_to(original, lines):
    """Nothing is invented: what differs is marked as missing."""
    for name, line in lines.items():
        facts = FACTS[:1] if "missing" in line else FACTS
        assert [line[fact] for fact in facts] == [original[name][fact] for fact in facts]


def hold_to_one_bad_page(sound, folder, page, how):
    name, kind, cells = pages_of(sound).get(page, ("", "", 0))
    original, rows = whole(sound), rows_of(sound)
    spoil(shutil.copytree(sound, folder), page, how)
    read_everything(folder)
    done, before = exported(folder)
    assert done.returncode == 1 or before == original
    # Of the rows that a page above the leaves holds, only `samples` has no other copy.
    on_it = cells if kind == "leaf" or name == "samples" else int(kind == "overflow")
    for lines in (before, repaired(folder)):
        assert_true_to(original, lines)
        assert len(original) - len(lines) <= (on_it if name == "exchanges" else 0)
        assert (name == "bodies" and on_it) or not any("missing" in line for line in lines.values())
    for table, left in rows_of(folder).items():
        assert len(set(rows[table]) - set(left)) <= (on_it if name == table else 0)
    assert cli("check", "capped", "--max-errors", 3, "--captures", folder).returncode == 3


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((table, kind) for table in ("exchanges", "turns", "samples") for kind in ("leaf", "internal")),
        *(("bodies", kind) for kind in ("leaf", "internal", "overflow")),
        *((name, "leaf") for name in ("sessions", "calls", "findings", "exchanges_by_session", "sqlite_schema")),
        ("sqlite_schema", "internal"),
    ],
)
def test_one_bad_page_costs_only_its_rows(sound, tmp_path, name, kind):
    chooser = random.Random(name + kind)
    page = chooser.choice(sorted(page for page, found in pages_of(sound).items() if found[:2] == (name, kind)))
    hold_to_one_bad_page(sound, tmp_path / "store", page, chooser.choice(["zeroed", "garbled"]))


@pytest.mark.parametrize("share", [0.8, 0.9])
def test_a_file_that_is_cut_short_gives_what_is_left(sound, tmp_path, share):
    folder = shutil.copytree(sound, tmp_path / "store")
    spoil(folder, round(len(pages_of(sound)) * share), "truncated")
    done, lines = exported(folder)
    assert (done.returncode, len(lines) > 0) == (1, True)
    assert_true_to(whole(sound), lines)
    assert repaired(folder).keys() == lines.keys()


def test_a_lost_exchange_is_named_and_keeps_its_session_from_passing(sound, tmp_path):
    folder = shutil.copytree(sound, tmp_path / "store")
    spoil(folder, max(page for page, found in pages_of(sound).items() if found[:2] == ("exchanges", "leaf")), "zeroed")
    done, lines = exported(folder)
    lost = whole(sound).keys() - lines.keys()
    assert lost and all(f"exchange {name} is lost" in done.stderr for name in lost)
    assert cli("check", "capped", "--max-errors", 4, "--captures", folder).returncode == 0
    repaired(folder)
    cli("export", "large", "-o", tmp_path / "a.tacho", "--captures", folder)
    cli("import", tmp_path / "a.tacho", "--captures", tmp_path / "other")
    for store in (folder, tmp_path / "other"):
        done = cli("check", "large", "--max-errors", 4, "--captures", store)
        assert (done.returncode, "1 exchange cannot be read whole" in done.stdout) == (3, True)
    cli("prune", "--max-size", "1B", "--captures", folder)
    with Store(folder) as store:
        assert store.db.value("SELECT count(*) FROM bodies") == 0


@pytest.mark.parametrize("what", ["page", "report"])
def test_a_damaged_store_of_format_1_is_read_and_repaired(tmp_path, what):
    original = exported(shutil.copytree(DATA / "format-1", tmp_path / "sound"))[1]
    folder = shutil.copytree(DATA / "format-1", tmp_path / "store")
    if what == "page":
        spoil(folder, max(page for page, found in pages_of(folder).items() if found[:2] == ("turns", "leaf")), "zeroed")
    else:
        with closing(sqlite3.connect(folder / "captures.db")) as connection, connection:
            connection.execute("UPDATE turns SET report = 'z' || report, completion_tokens = NULL WHERE seq = 2")
    for lines in (exported(folder)[1], repaired(folder)):
        assert lines.keys() == original.keys()
        assert_true_to(original, lines)


def test_a_column_that_a_flipped_bit_has_renamed_costs_nothing(sound, tmp_path):
    folder = shutil.copytree(sound, tmp_path / "store")
    file = folder / "captures.db"
    file.write_bytes(file.read_bytes().replace(b"stop_reason TEXT", b"stop_reasoo TEXT"))
    read_everything(folder)
    assert exported(folder)[1] == repaired(folder) == whole(sound)
