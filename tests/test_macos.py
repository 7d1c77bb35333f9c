"""What must hold on macOS, tried on Linux with its own facilities taken away."""

import asyncio
import os
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from captures.apis import api_of
from captures.store import Store, disk
from proxy.guards.watch import Alarm, Watch
from proxy.relay.lag import LagMonitor
from proxy.settings import Cuts
from tests.support.gpu import MACHINES
from tests.support.processes import COMMAND, eventually
from tests.support.wire import CHAT, content, text_reply


@pytest.fixture
def macos(tmp_path):
    (tmp_path / "synced").touch()
    return {"PYTHONPATH": MACHINES, "STAND_IN_MACOS": str(tmp_path / "synced")}


def test_the_key_is_spent_only_for_a_connection_that_an_own_process_holds(serve, backend, macos):
    proxy = serve(env=macos | {"TACHOGRAPH_BACKEND_KEY": "made-" + "up"})
    assert (proxy.send().status, "gives no arrival times" in proxy.log) == (200, True)
    # While a descriptor is on its way through a socket, no process holds it. So it looks like another user's.
    there, here = socket.socketpair()
    with there, here:
        with socket.create_connection(("127.0.0.1", proxy.port)) as client:
            proxy.suspend()
            client.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{{}}".encode())
            socket.send_fds(there, [b"x"], [client.fileno()])
        proxy.process.send_signal(signal.SIGCONT)
        eventually(lambda: "none of that user's processes" in proxy.log)
        with socket.socket(fileno=socket.recv_fds(here, 1, 1)[1][0]) as client:
            assert b" 403 " in client.recv(100)
    assert len([got for got in backend.received if got.body]) == 1


def test_a_journal_file_that_waits_gets_a_full_sync(serve, macos, tmp_path):
    proxy = serve(env=macos)
    proxy.recorder.suspend()
    assert proxy.send().status == 200
    eventually(lambda: ".journal" in (tmp_path / "synced").read_text())


def test_the_store_asks_sqlite_for_full_syncs(tmp_path):
    with Store(tmp_path, write=True) as store:
        assert store.db.value("PRAGMA fullfsync") == 1


def test_a_private_copy_of_a_database_unlinks_no_file_of_its_own(monkeypatch):
    monkeypatch.setattr(disk, "sys", SimpleNamespace(platform="darwin"))
    with closing(sqlite3.connect(":memory:")) as original:
        original.executescript("PRAGMA page_size = 8192; CREATE TABLE t (a); INSERT INTO t VALUES (7)")
        with closing(disk.private_database(1, original)) as copy:
            assert copy.execute("SELECT a, file FROM t, pragma_database_list").fetchall() == [(7, "")]


def test_a_suspended_proxy_reports_no_stall(serve, backend, macos):
    backend.reply = [content("a"), 0.5, *text_reply()]
    proxy = serve("--stall-timeout", "2", env=macos)
    with closing(proxy.open()) as connection:
        response = connection.getresponse()
        response.read1()
        proxy.process.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        proxy.process.send_signal(signal.SIGCONT)
        assert b"[DONE]" in response.read()
    assert proxy.metric("stops_total", code="stall_timeout") == 0


def test_sleep_that_only_the_loops_clock_counts_is_no_timeout():
    """On macOS, libuv's clock runs on during sleep, and Python's does not."""

    async def stop_after_sleep():
        loop, lag = asyncio.get_running_loop(), LagMonitor(lambda _: None, lambda: 1)
        async with asyncio.timeout(None) as timeout:
            alarm = Alarm(Watch(Cuts(total_timeout=600), api_of("POST", CHAT), lag.running_ns), timeout)
            loop.time = lambda: time.monotonic() + 3600
            await asyncio.sleep(0.05)
        return alarm.stop

    assert asyncio.run(stop_after_sleep()) is None


def test_a_password_that_stays_in_the_process_list_is_warned_of(macos, tmp_path):
    password = "made-" + "up"
    command = [*COMMAND, "sessions", "--captures", f"postgresql://me:{password}@/db?host={tmp_path}"]
    said = subprocess.run(command, env=os.environ | macos, capture_output=True, text=True).stderr
    assert ("other users can see the password" in said, password in said) == (True, False)
