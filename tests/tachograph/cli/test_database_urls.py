"""What can be said of a postgresql:// store with no server. The rest is in tests/postgres."""

import shlex
import sys

import psutil
import pytest

import tachograph
from captures.errors import MissingExtra, StoreRefused
from tachograph.places import captures_location, options_for_clients
from tests.support.agent import failing_history
from tests.support.command import cli
from tests.support.ports import reserved_port
from tests.support.processes import eventually, stored
from tests.support.wire import request, user


@pytest.mark.parametrize(
    ("given", "shown", "password"),
    [
        ("postgresql://me:s%40cret@box:5432/db", "postgresql://me@box:5432/db", "s@cret"),
        (" POSTGRES://me:a:b?c#d@box/db\r\n", "postgres://me@box/db", "a:b?c#d"),
        ("postgresql://box/db?pass%77ord=a%26b&sslmode=require", "postgresql://box/db?sslmode=require", "a&b"),
        ("postgresql://:secret@[::1]:1,other:2/db", "postgresql://[::1]:1,other:2/db", "secret"),
        ("postgresql:///db?host=/run/postgresql", "postgresql:///db?host=/run/postgresql", None),
    ],
)
def test_a_url_is_shown_without_its_password(given, shown, password):
    location = captures_location(given)
    assert (str(location), location.secrets.get("password")) == (shown, password)
    assert (password or "\0") not in repr(location)
    assert location.folder == captures_location(shown).folder != captures_location(shown + "2").folder


@pytest.mark.parametrize(
    "given",
    [
        "postgresql://me:x@SECRET@box/db",
        "postgresql://me:SECRET/x@box/db",
        "postgresql://me:SECRET/db",
        "postgresql://box/db?password=x&SECRET",
        "postgresql:/me:SECRET@box/db",
        "postgresql+psycopg://me:SECRET@box/db",
        "jdbc:postgresql://box/db?password=SECRET",
        "host=box dbname=db password=SECRET",
    ],
)
def test_what_was_meant_as_a_url_is_refused_without_being_quoted(given):
    with pytest.raises(StoreRefused, match="postgresql://USER:PASSWORD@HOST") as refusal:
        captures_location(given)
    assert "SECRET" not in str(refusal.value)


@pytest.fixture
def dead_url():
    return f"postgresql://me:SECRET@127.0.0.1:{reserved_port()}/db"


def test_a_missing_driver_is_named(monkeypatch, dead_url):
    for name in [name for name in sys.modules if name.startswith("captures.store.postgres")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtra, match=r"\[postgres\]"):
        tachograph.open(dead_url)


def test_a_command_says_in_one_line_that_the_server_is_down(dead_url):
    done = cli("sessions", env={"TACHOGRAPH_CAPTURES": dead_url})
    assert (done.returncode, done.stderr.count("\n"), "SECRET" in done.stderr) == (1, 1, False)
    assert "refused" in done.stderr


@pytest.mark.fresh_start
def test_a_proxy_starts_without_its_database_and_its_journal_outlives_kill_9(serve, dead_url, tmp_path):
    kept = tmp_path / "kept"
    proxy = serve("--spool", kept, "--max-backlog", "1MB", folder=dead_url, env={"TACHOGRAPH_CAPTURES": dead_url})
    eventually(lambda: "Recording is paused" in proxy.log)
    for number in range(6):
        assert proxy.send(request(user(f"{number}" * 300_000)), f"s{number}").status == 200
        eventually(lambda: proxy.health()["backlog_bytes"] == 0)
    eventually(lambda: len(list(kept.glob("journal/*-*"))) == 6 == proxy.health()["backlog"])
    assert proxy.health()["dropped"] == 0

    page = proxy.get("/_tachograph/")
    family = [own := psutil.Process(proxy.process.pid), *own.children()]
    assert (page.status, len(family)) == (503, 3)
    seen = [page.body, proxy.log, proxy.health(), *((each.cmdline(), each.environ()) for each in family)]
    assert "SECRET" not in repr(seen)
    proxy.kill()

    # A store's folder holds its own journal, so this is also the way to save one whose database is gone for good.
    min(kept.glob("journal/*-*")).write_bytes(b"damaged")
    heir = serve(folder=kept)
    eventually(lambda: "it is damaged" in heir.log and len(list(kept.glob("journal/*-*"))) == 1)
    assert [exchange.session for exchange in stored(kept)] == [f"s{number}" for number in range(1, 6)]
    assert [path.suffix for path in kept.glob("journal/*-*")] == [".bad"]


def test_a_spool_that_cannot_be_made_is_a_mistake_at_the_start(backend, dead_url):
    done = cli("serve", "--backend", backend.url, "--port", 0, "--captures", dead_url, "--spool", f"{__file__}/spool")
    assert (done.returncode, "--spool" in done.stderr) == (1, True)


def test_a_client_is_told_the_store_to_reset_in_and_not_its_password(serve, dead_url):
    message = serve("--max-errors", 0, folder=dead_url).send(failing_history(1), "s").error["message"]
    assert shlex.split(message.partition("To go on, run: ")[2])[2:] == [
        "s",
        "--captures",
        str(captures_location(dead_url)),
    ]
    assert "SECRET" in dead_url and "SECRET" not in message


def test_a_client_is_told_of_a_store_that_only_the_proxys_variable_names(monkeypatch, tmp_path):
    monkeypatch.delenv("TACHOGRAPH_CAPTURES", raising=False)
    assert options_for_clients(captures_location()) == ()
    monkeypatch.setenv("TACHOGRAPH_CAPTURES", str(tmp_path))
    assert options_for_clients(captures_location()) == ("--captures", str(tmp_path))
