"""A guard that is set holds, and stops nothing that it should not."""

import json
import os
import shlex
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from captures.journal.files import files_in
from tests.support.agent import ALWAYS, Agent, locked, next_call, suspend_without_a_lock
from tests.support.backend import HANG
from tests.support.command import cli, cli_json
from tests.support.processes import eventually, stored
from tests.support.wire import DONE, call, called, content, request, result, text_reply, user

LIMITS = {
    "errors": (("--max-errors", 3), 4),
    "turns": (("--max-turns", 5), 5),
    "tokens": (("--max-session-tokens", 350), 4),
}


def journalled_requests(captures):
    bodies = []
    for file in files_in(captures):
        # The file of a stored turn may go at any moment.
        with suppress(FileNotFoundError):
            bodies += [exchange.request_body] if (exchange := file.load().exchange) else []
    return bodies


@pytest.fixture(autouse=True)
def _plays_along(backend):
    backend.reply = next_call


@pytest.mark.parametrize("session", [None, "named"])
@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_holds_behind_a_lock_and_its_message_says_how_to_go_on(serve, captures, session, limit):
    flags, allowed = LIMITS[limit]
    proxy, agent = serve(*flags), Agent(session, ALWAYS)
    assert agent.statuses(proxy, proxy) == [200] * 2
    with locked(captures) as holder:
        assert agent.statuses(*[proxy] * (allowed - 1)) == [200] * (allowed - 2) + [422]
        other = Agent(session and "other", ALWAYS, "Another task")
        assert other.statuses(*[proxy] * allowed) == [200] * allowed
        program, *words = shlex.split(other.ask(proxy).error["message"].rpartition("run: ")[2])
        # So that the reset meets turns that are not stored yet.
        suspend_without_a_lock(proxy, holder)
    assert (program, words[0]) == ("tachograph", "reset")
    cli(*words, "--captures", captures, status=0)
    proxy.recorder.resume()
    assert (other.ask(proxy).status, agent.ask(proxy).status) == (200, 422)
    assert proxy.metric("unguarded_requests_total") == 0


@pytest.mark.parametrize("session", [None, "named"])
@pytest.mark.parametrize("limit", ["errors", "turns"])
def test_two_proxies_behind_one_lock_keep_one_count(serve, captures, session, limit):
    flags, allowed = LIMITS[limit]
    proxies = [serve(*flags), serve(*flags)]
    with locked(captures):
        assert Agent(session, ALWAYS).statuses(*(proxies * 3)[: allowed + 1]) == [200] * allowed + [422]
    eventually(lambda: f"--captures {shlex.quote(str(captures))}" in proxies[allowed % 2].log)


def test_of_requests_that_come_at_once_behind_a_lock_only_the_budget_goes_through(serve, captures):
    proxy = serve("--max-turns", 5)
    with locked(captures), ThreadPoolExecutor(12) as pool:
        statuses = pool.map(lambda n: proxy.send(request(user(f"{n}")), "s").status, range(12))
        assert sorted(statuses) == [200] * 5 + [422] * 7


@pytest.mark.sqlite_only
@pytest.mark.parametrize("session", [None, "s"])
def test_a_request_that_cannot_reach_a_limit_needs_no_recorder_and_one_that_can_is_judged(serve, backend, session):
    proxy, agent = serve("--max-errors", 3, "--stall-timeout", "1m"), Agent(session, ALWAYS)
    # The proxy learns the counts when a turn is stored.
    for turn in (1, 2):
        agent.ask(proxy)
        proxy.hears_of(turn)
    recorder = proxy.recorder
    recorder.suspend()
    assert agent.ask(proxy).status == 200
    assert proxy.metric("recorder_failures_total") == 0
    recorder.resume()
    eventually(lambda: proxy.metric("requests_total") == 3)
    unasked = [call(id=f"own{n}") for n in range(2)]
    many = [*agent.history[:-2], called(*unasked), *(result({"error": "no"}, made["id"]) for made in unasked)]
    assert proxy.send(request(*many), session).error["code"] == "error_cap"


@pytest.mark.sqlite_only
def test_turns_that_went_without_a_verdict_count_after_the_proxy_is_killed(serve):
    proxy, agent = serve("--max-turns", 6), Agent(None)
    assert agent.statuses(proxy, proxy) == [200] * 2
    proxy.hears_of(2)
    proxy.recorder.suspend()
    assert agent.statuses(*[proxy] * 4) == [200] * 4
    assert proxy.metric("recorder_failures_total") == 0
    proxy.kill()
    assert agent.ask(serve("--max-turns", 6)).error["code"] == "budget"


@pytest.mark.sqlite_only
def test_a_request_that_brings_an_error_is_in_the_journal_before_the_backend_has_it(serve, backend, captures):
    proxy, agent, were_written = serve("--max-errors", 999), Agent(None, ALWAYS), []
    assert agent.statuses(proxy, proxy) == [200] * 2
    proxy.hears_of(2)
    proxy.recorder.suspend()
    backend.reply = lambda got: were_written.append(got.body in journalled_requests(captures)) or next_call(got)
    assert agent.statuses(proxy, proxy) == [200] * 2
    assert (were_written, proxy.metric("recorder_failures_total")) == ([True, True], 0)


def test_deadlines_alone_wait_for_no_recorder(serve):
    proxy = serve("--stall-timeout", "1m")
    proxy.recorder.suspend()
    assert [proxy.send().status for _ in range(2)] == [200] * 2


def test_the_last_events_of_other_sessions_hold_up_no_verdict(serve, backend):
    """Each of the others is for ever just past its last event."""
    endless = [step for _ in range(6000) for step in (DONE, 0.02)]
    backend.reply = lambda got: endless if b"other" in got.body else text_reply()
    proxy = serve("--max-turns", 1)
    with closing(proxy.open(request(user("other")), "other")) as other:
        other.getresponse().read1()
        assert [proxy.send(session="s").status for _ in range(2)] == [200, 422]


def test_a_request_that_hides_its_results_is_refused_with_the_cause(serve, backend):
    proxy = serve("--max-errors", 3)
    crowded = json.dumps(request(user("Go"), called(call()), result("fine"), padding=[[]] * 5_000_000)).encode()
    for body, headers in ((crowded, {}), (b"opaque", {"Content-Encoding": "compress"})):
        error = proxy.send(body, "s", headers=headers).error
        assert (error["code"], "not read" in error["message"], backend.received) == ("no_count", True, [])


def zero_a_page(captures, table, which):
    with closing(sqlite3.connect(captures / "captures.db")) as connection:
        (root,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone() or (1,)
    with (captures / "captures.db").open("r+b", buffering=0) as file:
        page = os.pread(file.fileno(), 4096, (root - 1) * 4096)
        first = int.from_bytes(page[(cell := int.from_bytes(page[12:14])) : cell + 4])
        number = {"root": root, "first leaf": first, "last leaf": int.from_bytes(page[8:12])}[which]
        os.pwrite(file.fileno(), bytes(4096), (number - 1) * 4096)


@pytest.fixture
def old(serve):
    proxy, agent = serve(), Agent("old")
    agent.statuses(*[proxy] * 40)
    proxy.stop()
    return agent


@pytest.mark.sqlite_only
def test_a_session_whose_counts_are_damaged_is_refused_and_the_others_go_on(serve, captures, old):
    zero_a_page(captures, "turns", "first leaf")
    proxy = serve("--max-turns", 100)
    error = old.ask(proxy).error
    assert (error["code"], "verify --repair" in error["message"]) == ("no_count", True)
    assert Agent("new").statuses(*[proxy] * 3) == [200] * 3
    eventually(lambda: proxy.metric("requests_total", outcome="ok") == 3)
    assert cli("verify", "--repair", "--captures", captures).returncode == 0
    assert old.ask(proxy).status == 200
    assert (proxy.stop(), len(stored(captures, "old"))) == (0, 42)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("page", [("turns", "last leaf"), ("exchanges_in_order", "root"), ("the header", "root")])
def test_damage_that_would_keep_every_session_out_is_repaired_unasked(serve, captures, old, page):
    zero_a_page(captures, *page)
    proxy = serve()
    assert Agent("new").statuses(*[proxy] * 3) == [200] * 3
    eventually(lambda: proxy.metric("requests_total") == 3 and "the damaged file is kept as" in proxy.log, 60)
    assert (proxy.stop(), len(stored(captures, "old")), len(stored(captures, "new"))) == (0, 40, 3)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("table", ["turns", "bodies", "exchanges"])
def test_damage_in_another_session_keeps_a_known_one_out_only_until_it_is_repaired(serve, captures, table):
    proxy, early = serve(), Agent("early")
    early.ask(proxy)
    Agent("late").statuses(*[proxy] * 60)
    proxy.stop()
    zero_a_page(captures, table, "last leaf")
    proxy = serve()
    assert early.ask(proxy).status == 200
    eventually(lambda: proxy.metric("requests_total") == 1, 60)
    assert (proxy.stop(), len(stored(captures, "early"))) == (0, 2)


@pytest.mark.sqlite_only
def test_serve_fails_if_damage_keeps_an_exchange_in_the_journal(serve, captures, old):
    zero_a_page(captures, "turns", "last leaf")
    proxy = serve()
    assert old.ask(proxy).status == 200
    assert (proxy.stop(), "verify --repair" in proxy.log) == (1, True)
    assert cli("verify", "--repair", "--captures", captures).returncode == 0
    assert [each.outcome for each in stored(captures, "old")] == ["ok"] * 41


SET_CLOCK = """
import os, pathlib, time
real, step = time.time, pathlib.Path(__file__).with_name("step")
time.time = lambda: real() + float(os.readlink(step))
"""


@pytest.fixture
def clock(tmp_path):
    """Returns the variables that put a program under it, and the way to set it."""
    (tmp_path / "sitecustomize.py").write_text(SET_CLOCK)

    def step(seconds):
        (tmp_path / "next").symlink_to(str(seconds))
        (tmp_path / "next").rename(tmp_path / "step")

    step(0)
    return {"PYTHONPATH": str(tmp_path)}, step


@pytest.mark.parametrize(("seconds", "restart"), [(-3600, False), (-3600, True), (3600, False)])
def test_no_step_of_the_wall_clock_changes_an_order_a_reset_or_a_budget(serve, captures, clock, seconds, restart):
    env, step = clock
    flags = ("--max-errors", 3, "--max-wall-time", "10m")
    proxy, agent = serve(*flags, env=env), Agent("s", range(3, 99))
    assert agent.statuses(*[proxy] * 3) == [200] * 3
    assert cli("reset", "s", "--captures", captures, env=env).returncode == 0
    assert agent.ask(proxy).status == 200
    if restart:
        proxy.stop()
    step(seconds)
    proxy = serve(*flags, env=env) if restart else proxy
    assert agent.statuses(*[proxy] * 4) == [200] * 3 + [422]
    assert proxy.send(session="later").status == 200
    proxy.stop()
    assert [made.id for exchange in stored(captures, "s") for made in exchange.tool_calls] == [
        f"c{n}" for n in range(7)
    ]
    assert 0 < cli_json("show", "s", "--captures", captures)["wall_s"] < 600
    if not restart:
        assert stored(captures)[-1].session == stored(captures, "last")[0].session == "later"


@pytest.mark.parametrize("flag", ["--stall-timeout", "--first-token-timeout", "--total-timeout"])
def test_the_time_that_the_proxy_is_suspended_counts_for_no_deadline(serve, backend, flag):
    proxy = serve(flag, 2)

    def reply(_):
        yield content("") if flag == "--first-token-timeout" else content("before")
        # The backend stands still too, as it does when the whole machine is paused.
        proxy.process.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        proxy.process.send_signal(signal.SIGCONT)
        yield from (0.1, *text_reply("after"))

    backend.reply = reply
    assert proxy.send().body.endswith(DONE)
    backend.reply = [content("") if flag == "--first-token-timeout" else content("before"), HANG]
    assert proxy.send().error["code"] == flag[2:].replace("-", "_")
