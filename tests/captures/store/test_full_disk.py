"""Removing from a store on a small disk with no byte free. Mounting that disk needs root."""

import ctypes
import random
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from captures.errors import StoreFull
from captures.journal.files import files_in
from tests.captures.journal.test_journal import written
from tests.support.bench import Bench, exchange_of
from tests.support.cases import DATA
from tests.support.command import cli, cli_json, patched
from tests.support.processes import eventually, stored
from tests.support.wire import request, user

pytestmark = [pytest.mark.real, pytest.mark.sqlite_only]

_NEW_MOUNTS = 0x20000


@pytest.fixture
def captures(tmp_path, monkeypatch):
    """On a disk of 8 MB, which only this thread and its children see."""
    assert ctypes.CDLL(None).unshare(_NEW_MOUNTS) == 0, "a mount namespace needs root"
    for name in ("disk", "spare"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "spare"))
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path / "disk"], check=True)
    yield tmp_path / "disk" / "store"
    subprocess.run(["umount", "--lazy", tmp_path / "disk"], check=True)
    assert not any((tmp_path / "spare").glob("tacho*"))


def noise(seed, size=100_000):
    return request(user(random.Random(seed).randbytes(size).hex()))


def record_until_full(captures, session=None):
    bench = Bench(captures)
    with bench.store, pytest.raises(StoreFull):
        bench.put(session="small")
        for number in range(200):
            bench.put(noise(number), session=session or f"s{number}")


def take_the_rest(captures):
    with (captures.parent / "filler").open("ab", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(bytes(4096))
    assert shutil.disk_usage(captures).free == 0


def assert_sound_and_in_place(captures):
    assert (cli("verify", "--captures", captures).returncode, (captures / "captures.db").is_symlink()) == (0, False)


@pytest.mark.parametrize("is_taken", [False, True])
def test_one_large_session_is_removed(captures, is_taken):
    record_until_full(captures, "large")
    if is_taken:
        take_the_rest(captures)
    # The store leaves room for this, so no other disk is needed.
    no_other_disk = patched({} if is_taken else {"captures.store.elsewhere._folder_for": None})
    cli("rm", "large", "--captures", captures, status=0, under=no_other_disk)
    assert ([e.session for e in stored(captures)], shutil.disk_usage(captures).free > 2 << 20) == (["small"], True)
    assert_sound_and_in_place(captures)


def test_a_store_of_format_1_that_filled_its_disk_is_read_and_pruned(captures):
    shutil.copytree(DATA / "format-1", captures)
    with closing(sqlite3.connect(captures / "captures.db", isolation_level=None)) as old:
        old.execute("PRAGMA wal_autocheckpoint = 200")
        with pytest.raises(sqlite3.OperationalError, match="full"):
            for at in range(10_000):
                old.execute("INSERT INTO samples VALUES ('', ?, 0, ?)", (at, "{" + " " * 20_000 + "}"))
    take_the_rest(captures)
    whole = stored(captures)
    assert len(whole) == 28
    removal = cli_json("prune", "--max-size", "1MB", "--captures", captures)
    assert (removal["sessions"], stored(captures), shutil.disk_usage(captures).free > 2 << 20) == ([], whole, True)
    assert_sound_and_in_place(captures)


def test_a_proxy_goes_on_recording_once_there_is_room(captures, serve):
    record_until_full(captures)
    proxy = serve()
    take_the_rest(captures)
    assert proxy.send(noise("late"), session="late").status == 200
    assert cli_json("prune", "--max-size", "2MB", "--captures", captures)["sessions"][0] == "small"
    eventually(lambda: "late" in {exchange.session for exchange in stored(captures)})
    assert proxy.stop() == 0
    assert_sound_and_in_place(captures)


def test_what_waits_in_the_journal_goes_with_its_session(captures):
    record_until_full(captures)
    written(captures, exchange_of(request(user(f"Gone {random.Random(0).randbytes(100_000).hex()}"))))
    written(captures, exchange_of(noise("kept"), named_session="kept"))
    take_the_rest(captures)
    for session in ("kept", "only-in-a-proxys-memory"):
        assert "disk is full" in cli("reset", session, "--captures", captures, status=1).stderr
    label = "gone-" + random.Random(0).randbytes(100_000).hex()[:35]
    assert cli_json("rm", label, "s0", "s1", "s2", "--captures", captures)["exchanges"] == 4
    (captures.parent / "filler").unlink()
    assert ([e.session for e in stored(captures) if not e.session.startswith("s")], files_in(captures)) == (
        ["kept"],
        [],
    )


def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def test_a_store_that_was_left_on_another_disk_works_and_is_brought_back(captures):
    record_until_full(captures)
    take_the_rest(captures)
    count = len(stored(captures))
    cli("rm", "s0", "--captures", captures, status=130, under=patched({"captures.store.elsewhere._bring_back": ctrl_c}))
    assert ((captures / "captures.db").is_symlink(), len(stored(captures))) == (True, count - 1)
    assert cli_json("rm", "s1", "--captures", captures)["sessions"] == ["s1"]
    assert len(stored(captures)) == count - 2
    assert_sound_and_in_place(captures)
