"""Hermes' ids and titles, from a stand-in for its `state.db`."""

import sqlite3
import time
from contextlib import closing

import pytest

from captures.agent_names import learn_names
from captures.store import Store
from tests.support.command import cli, cli_json
from tests.support.wire import call, call_reply, request, user

FIRST, SECOND = "20261229_055548_1e424a", "20261229_055550_77aa01"
NOW = time.time() - 1000
TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS sessions (id PRIMARY KEY, title, parent_session_id, started_at, billing_base_url);
CREATE TABLE IF NOT EXISTS messages (session_id, role, content, tool_call_id, timestamp);
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "hermes"))
    (folder := tmp_path / "hermes" / "profiles" / "work").mkdir(parents=True)
    return folder


def in_hermes(home, id, at=NOW, title=None, call_id=None, parent=None, url=None):
    with closing(sqlite3.connect(home / "state.db")) as db, db:
        db.executescript(TABLES)
        db.execute("REPLACE INTO sessions VALUES (?, ?, ?, ?, ?)", (id, title, parent, at - 1, url))
        messages = [(id, "user", "Find Dune", None, at - 1), (id, "tool", "", call_id, at + 1)]
        db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?)", messages)


def recorded(bench, session, at=NOW, call_id=None, **fields):
    bench.put(request(user("Find Dune")), call_id and call_reply(call(id=call_id)), session, started_at=at, **fields)


def names(bench, *sessions):
    learn_names(bench.store.location)
    return [bench.session(session).agent_ids for session in sessions]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([{"at": NOW}, {"at": NOW + 3}], [{"at": NOW}, {"at": NOW + 3}]),
        ([{"call_id": "x"}, {"call_id": "y"}], [{"call_id": "x"}, {"call_id": "y"}]),
        ([{"call_id": "x"}, {"call_id": "x", "at": NOW + 3}], [{"call_id": "x"}, {"call_id": "x", "at": NOW + 3}]),
        ([{}, {}], [{"url": "http://127.0.0.1:1/s/a/v1"}, {"url": "http://127.0.0.1:1/s/b/v1"}]),
    ],
    ids=["by time", "by calls", "by time with the same call ids", "by url"],
)
def test_two_runs_of_one_prompt_are_told_apart(bench, home, ours, theirs):
    for session, id, own, other in zip("ab", (FIRST, SECOND), ours, theirs, strict=True):
        recorded(bench, session, **own)
        in_hermes(home, id, **other)
    assert names(bench, "a", "b") == [[FIRST], [SECOND]]


@pytest.mark.parametrize("call_id", [None, "x"])
def test_no_name_is_guessed(bench, home, call_id):
    recorded(bench, "a", call_id=call_id)
    recorded(bench, "later", NOW + 500, call_id)
    in_hermes(home, FIRST, call_id=call_id)
    in_hermes(home, SECOND, call_id=call_id)
    assert names(bench, "a", "later") == [None, None]


def test_a_subagents_id_finds_the_session_too(bench, home):
    recorded(bench, "a", call_id="x")
    in_hermes(home, SECOND, parent=FIRST, title="A part")
    in_hermes(home, FIRST, call_id="x", title="The whole")
    assert (names(bench, SECOND), bench.session("a").label) == ([[FIRST, SECOND]], "The whole")


def test_the_title_is_the_label_unless_the_user_gave_one(bench, home):
    recorded(bench, "a")
    recorded(bench, "b", NOW + 9, label="mine")
    in_hermes(home, SECOND, NOW + 9, "Another")
    for title, label in (("Finding\x1b Dune", "Finding Dune"), ("Renamed", "Renamed")):
        in_hermes(home, FIRST, title=title)
        names(bench)
        assert [bench.session(name).label for name in (FIRST, "find-dune", SECOND)] == [label, label, "mine"]
    assert bench.store.catalog.exact("20261229") is bench.store.catalog.exact(FIRST.replace("5", "_")) is None


def test_hermes_files_are_left_as_they_are_and_a_damaged_one_is_passed_over(bench, home):
    recorded(bench, "a")
    in_hermes(home, FIRST)
    (home.parent.parent / "state.db").write_bytes(b"not a database" * 99)
    before = (home / "state.db").read_bytes()
    assert names(bench, "a") == [[FIRST]]
    assert [(path.name, path.read_bytes()) for path in home.iterdir()] == [("state.db", before)]


def test_commands_find_an_old_session_and_its_names_travel_but_are_redacted(bench, home, captures, tmp_path):
    recorded(bench, "old")
    for number in range(21):
        recorded(bench, f"new{number}", NOW + 200 + number)
    in_hermes(home, FIRST, title="Finding Dune")
    assert f"Hermes session {FIRST}" in " ".join(cli("show", FIRST, "--captures", captures).stdout.split())
    (home / "state.db").unlink()

    cli("report", FIRST, "--redact", "-o", tmp_path / "shared.html", "--captures", captures)
    assert not any(word in (tmp_path / "shared.html").read_text() for word in (FIRST, "Dune", "Hermes session"))
    cli("export", FIRST, "-o", tmp_path / "one.tacho", "--captures", captures)
    cli("import", tmp_path / "one.tacho", "--captures", tmp_path / "other")
    with Store(tmp_path / "other") as other:
        assert other.catalog.label_of(other.catalog.resolve(FIRST)) == "Finding Dune"
    assert cli_json("reset", FIRST, "--captures", captures)["session"] == "old"


@pytest.mark.sqlite_only
def test_hermes_id_finds_a_session_in_a_store_that_is_locked(bench, home):
    recorded(bench, "a")
    in_hermes(home, FIRST, title="Dune")
    with bench.store.db.writing():
        shown = cli_json("show", FIRST, "--captures", bench.folder, env={"HERMES_HOME": str(home)})
    assert (shown["session"]["id"], bench.session("a").agent_ids) == ("a", None)
