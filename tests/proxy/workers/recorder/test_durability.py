"""What goes wrong with the proxy's own processes and its store."""

import os
import resource
import shutil
import signal
import threading
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from captures.journal.files import files_in
from tests.support.agent import ALWAYS, Agent, locked, next_call, suspend_without_a_lock
from tests.support.backend import HANG
from tests.support.command import cli, cli_json
from tests.support.processes import eventually, local_folder, stored
from tests.support.wire import content, request, text_reply, user


def test_a_second_proxy_leaves_live_streams_alone_and_the_recorder_outlives_a_killed_proxy(serve, backend, captures):
    backend.reply = [content("begun"), HANG]
    first = serve()
    with closing(first.open(session="live")):
        eventually(
            lambda: "begun" in cli("show", "live", "--turn", "1", "--body", "response", "--captures", captures).stdout
        )
        second = serve()
        assert second.stop() == 0
        assert stored(captures) == []
        assert "is kept" in cli("rm", "live", "--captures", captures).stderr
        recorder = first.recorder
        first.process.kill()
        eventually(lambda: not recorder.is_running() or recorder.status() == psutil.STATUS_ZOMBIE)
    assert [(exchange.outcome, exchange.content) for exchange in stored(captures)] == [("interrupted", "begun")]


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, "crash"), (signal.SIGSTOP, "hang")])
@pytest.mark.long
def test_a_recorder_that_crashes_or_hangs_is_replaced(serve, backend, captures, number, cause):
    proxy, may_end = serve("--max-errors", "3"), threading.Event()

    def reply(_):
        yield content("a")
        may_end.wait(60)
        yield from text_reply("b")

    backend.reply = reply
    with closing(proxy.open()) as spanning:
        eventually(lambda: '"a"' in cli("show", "--turn", 1, "--body", "response", "--captures", captures).stdout)
        proxy.recorder.send_signal(number)
        # One reply ends under the old recorder, and the other under the new one.
        if cause == "hang":
            may_end.set()
        backend.reply = text_reply()
        assert proxy.send(request(user("meanwhile"))).status == 200
        may_end.set()
        spanning.getresponse().read()
    assert [(exchange.outcome, exchange.content) for exchange in proxy.exchanges(2)] == [("ok", "ab"), ("ok", "Fine.")]
    assert proxy.metric("recorder_failures_total", cause=cause) == 1
    assert "being restarted" in proxy.log
    eventually(lambda: proxy.health()["status"] == "ok")


NO_RECORDER = """
import os, sys
if "proxy.workers.recorder" in sys.orig_argv:
    os._exit(1)
"""
CRASH_ON_POISON = """
import os, sys
if "proxy.workers.recorder" in sys.orig_argv:
    from captures import jsonio
    loads = jsonio.loads
    jsonio.loads = lambda data: os.kill(os.getpid(), 9) if type(data) is bytes and b"poison" in data else loads(data)
"""


def test_the_exchange_that_kills_the_recorder_is_stored_raw(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(CRASH_ON_POISON)
    proxy = serve(env={"PYTHONPATH": str(tmp_path)})
    assert [proxy.send(request(user(text))).status for text in ("before", "poison", "after")] == [200] * 3
    before, poison, after = proxy.exchanges(3)
    assert (before.content, after.content) == ("Fine.", "Fine.")
    assert (b"poison" in poison.request_body, poison.response_body) == (True, b"".join(text_reply()))
    assert "crashed or hung the recorder" in poison.not_analysed
    eventually(lambda: "stored raw" in proxy.log)


def lock(proxy):
    return locked(proxy.captures)


@contextmanager
def no_room_for(*processes):
    """Every write past this size fails in the kernel, as on a full disk."""
    for process in processes:
        process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    yield
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


def full(proxy):
    return no_room_for(proxy.recorder)


def full_for_the_journal_too(proxy):
    return no_room_for(proxy.recorder, psutil.Process(proxy.process.pid))


@contextmanager
def read_only(proxy):
    """Permissions do not bind root, but SQLite treats a file with an unknown write version as read-only."""
    path = proxy.captures / "captures.db"
    # This also empties the log, which may hold a newer first page.
    suspend_without_a_lock(proxy)
    with path.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"\x03", 18)
        proxy.recorder.kill()
        yield
        os.pwrite(file.fileno(), b"\x02", 18)


OF_A_FILE = (full, full_for_the_journal_too, read_only)


@pytest.mark.parametrize("outage", [lock, *(pytest.param(each, marks=pytest.mark.sqlite_only) for each in OF_A_FILE)])
def test_the_relay_and_the_cap_go_on_while_the_store_is_out_and_recording_resumes(serve, backend, outage):
    proxy, agent, backend.reply = serve("--max-errors", "3"), Agent("s", ALWAYS), next_call
    assert agent.statuses(proxy, proxy) == [200] * 2
    proxy.hears_of(2)
    with outage(proxy):
        assert agent.statuses(*[proxy] * 4) == [200, 200, 422, 422]
        assert agent.ask(proxy).error["code"] == "error_cap"
        eventually(lambda: str(proxy.captures) in (proxy.health()["problem"] or ""))
        assert (proxy.health()["status"], proxy.health()["backlog"]) == ("degraded", 5)
        assert (proxy.metric("recorder_up"), proxy.metric("recorder_backlog_exchanges")) == (0, 5)
    assert [exchange.outcome for exchange in proxy.exchanges(7)] == ["ok"] * 4 + ["stopped"] * 3
    eventually(lambda: "Recording has resumed" in proxy.log and not files_in(local_folder(proxy.captures)))
    # The recorder says that it is well after it has said what it stored.
    eventually(lambda: proxy.health()["status"] == "ok")
    assert (proxy.metric("recorder_up"), proxy.health()["dropped"]) == (1, 0)


def test_a_burst_larger_than_memory_waits_on_disk_and_the_next_command_stores_it(serve, captures):
    proxy = serve("--max-backlog", "1MB", "--when-backlog-full", "refuse")
    with locked(captures):
        assert [proxy.send(request(user(f"{n}" * 300_000)), "kept").status for n in range(9)] == [200] * 9
        eventually(lambda: proxy.metric("recorder_journal_bytes") > 9 * 300_000)
        assert (proxy.stop(), "9 exchanges are kept in" in proxy.log) == (0, True)
        assert "9 exchanges wait in" in cli("sessions", "--captures", captures).stderr
    assert cli_json("show", "kept", "--captures", captures)["session"]["turns"] == 9
    assert files_in(local_folder(captures)) == []


def test_with_no_room_for_the_journal_exchanges_still_reach_the_store(serve, captures):
    proxy = serve()
    # A recorder that started later would inherit the limit.
    with no_room_for(proxy.recorder.parent()):
        proxy.send()
        assert [exchange.content for exchange in proxy.exchanges()] == ["Fine."]


@pytest.mark.parametrize(
    ("flags", "status"), [((), 200), (("--when-backlog-full", "refuse"), 503), (("--max-turns", "9"), 422)]
)
def test_with_neither_journal_nor_store_memory_is_bounded(serve, captures, tmp_path, flags, status):
    (journal := local_folder(captures) / "journal").parent.mkdir(parents=True)
    journal.write_text("in the way")
    proxy = serve("--max-backlog", "1MB", *flags, env={"TMPDIR": str(tmp_path)})
    with locked(captures):
        for number in range(1, 5):
            assert proxy.send(request(user(f"{number}" * 300_000))).status == 200
            eventually(lambda number=number: proxy.health()["backlog_bytes"] > number * 300_000)
        eventually(lambda: "now wait in memory" in proxy.log)
        assert [proxy.send().status for _ in range(2)] == [status] * 2
        assert (proxy.stop(), "--max-backlog" in proxy.log) == (status != 503, True)
    journal.unlink()
    next(tmp_path.glob("tachograph-journal-*")).rename(journal)
    assert len(cli_json("sessions", "--captures", captures)) == 4


def test_with_no_recorder_at_all_a_guarded_request_is_refused_with_the_cause(serve, backend, captures, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NO_RECORDER)
    proxy = serve("--max-turns", "9", env={"PYTHONPATH": str(tmp_path)})
    error = proxy.send().error
    assert (error["code"], "the recorder died" in error["message"], backend.received) == ("no_count", True, [])
    eventually(lambda: proxy.health()["backlog_bytes"] == 0 < proxy.metric("recorder_journal_bytes"))
    proxy.kill()
    assert len(cli_json("sessions", "--captures", captures)) == 1


@pytest.mark.sqlite_only
def test_a_store_deleted_under_the_proxy_is_made_again(serve, captures, tmp_path):
    proxy = serve()
    proxy.send()
    proxy.hears_of(1)
    # In one step, since the proxy adds and removes files there at any moment.
    shutil.rmtree(captures.rename(tmp_path / "deleted"), ignore_errors=True)
    proxy.send(session="after")
    assert [exchange.session for exchange in proxy.exchanges()] == ["after"]


@pytest.mark.sqlite_only
def test_a_reply_in_flight_outlives_the_deletion_of_its_journal(serve, backend, captures):
    may_end = threading.Event()

    def reply(_):
        yield content("begun ")
        may_end.wait(60)
        yield from text_reply()

    proxy, backend.reply = serve(), reply
    with closing(proxy.open()) as connection:
        eventually(lambda: any(b"begun" in file.path.read_bytes() for file in files_in(captures)))
        shutil.rmtree(captures / "journal")
        may_end.set()
        connection.getresponse().read()
    assert [exchange.content for exchange in proxy.exchanges()] == ["begun Fine."]


OUT_AFTER_THE_COMMIT = """
import sys
if "proxy.workers.recorder" in sys.orig_argv:
    from captures.errors import StoreUnavailable
    from proxy.metrics import summary

    def summarise(*arguments, real=summary.summarise, failures=[StoreUnavailable("the connection was lost")]):
        if failures:
            raise failures.pop()
        return real(*arguments)

    summary.summarise = summarise
"""


def test_a_turn_is_counted_once_when_the_store_goes_out_just_after_its_commit(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(OUT_AFTER_THE_COMMIT)
    proxy = serve(env={"PYTHONPATH": str(tmp_path)})
    proxy.send()
    eventually(lambda: proxy.metric("requests_total") and not proxy.health()["backlog"])
    assert (proxy.metric("requests_total"), len(proxy.exchanges())) == (1, 1)
