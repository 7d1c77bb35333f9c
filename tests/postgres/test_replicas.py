"""Several proxies on one database. Each has a folder of its own, as on a machine of its own."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from captures.journal.files import files_in
from captures.store import Store
from captures.store.upkeep import damage
from tachograph.places import captures_location
from tests.support.agent import Agent, made, suspend_without_a_lock
from tests.support.backend import HANG
from tests.support.command import cli, cli_json
from tests.support.processes import eventually, stored
from tests.support.recordings import turn_of
from tests.support.wire import call_reply, content, request, text_reply, usage, user

pytestmark = pytest.mark.real


@pytest.fixture
def replica(serve, backend, tmp_path):
    backend.reply = lambda got: call_reply(made(turn_of(got)), usage=usage(90, 10))

    def journal(machine):
        for file in files_in(tmp_path / machine):
            with suppress(FileNotFoundError):
                yield file.load().exchange

    def start(machine, *arguments, is_up=True):
        proxy = serve("--spool", tmp_path / machine, *arguments)
        proxy.waiting = lambda: sum(bool(each and each.ending and each.method == "POST") for each in journal(machine))
        if is_up:
            proxy.get("/v1/models")
            caught_up(proxy)
        return proxy

    return start


def caught_up(*proxies):
    idle = {"status": "ok", "backlog": 0, "in_flight": 0}
    eventually(lambda: all(idle.items() <= proxy.health().items() for proxy in proxies), 60)


def assert_whole(captures, agent, turns):
    """Each turn once and in order, and each call once with its own result."""
    shown = cli_json("show", agent.session, "--captures", captures)
    assert [(row["id"], row["status"]) for row in shown["calls"]] == [
        (f"c{turn}", "failed" if turn in agent.failing else "ok" if turn < turns - 1 else "unknown")
        for turn in range(agent.turns)
    ]
    with Store(captures_location(captures)) as store:
        query = "SELECT seq, parent FROM turns WHERE session = ? ORDER BY started_at"
        seqs, parents = zip(*store.db.all(query, (agent.session,)), strict=True)
        assert (len(seqs), list(seqs), parents) == (turns, sorted(seqs), (None, *seqs[:-1]))
        assert list(damage(store)) == []


def test_two_replicas_take_alternate_turns_while_the_database_and_one_of_them_die(postgres, replica, captures):
    one, other = (replica(machine, "--max-errors", "3") for machine in ("one", "other"))
    agent = Agent("shared", failing={1, 4, 7, 11})
    assert agent.statuses(one, other, one, other) == [200] * 4
    caught_up(one, other)

    with postgres.killed():
        assert agent.statuses(one, other, one, other, one, other) == [200] * 6
        eventually(lambda: (one.waiting(), other.waiting()) == (3, 3))
        eventually(lambda: other.health()["status"] == "degraded")
        one.kill()
    caught_up(other)
    one = replica("one", "--max-errors", "3")
    eventually(lambda: not one.waiting() and not other.waiting())

    assert agent.statuses(one, other, one) == [200, 200, 422]
    caught_up(one, other)
    assert_whole(captures, agent, turns=13)
    assert "4 tool errors, and --max-errors is 3" in agent.ask(other).error["message"]
    caught_up(other)
    assert other.metric("requests_total") == 7
    assert cli("reset", "shared", "--captures", captures).returncode == 0
    assert agent.statuses(one, other) == [200, 200]


def test_a_hung_database_holds_up_no_request_and_kill_9_loses_nothing(postgres, replica, captures):
    proxy, agent = replica("one"), Agent("hung", failing={1})
    with postgres.frozen():
        assert agent.statuses(*[proxy] * 4) == [200] * 4
        # Before the recorder can know of the hang.
        eventually(lambda: proxy.waiting() == 4)
        proxy.kill()
        proxy = replica("one", is_up=False)
        assert agent.statuses(proxy, proxy) == [200] * 2
    caught_up(proxy)
    assert_whole(captures, agent, turns=6)


def test_a_long_hang_is_blamed_on_the_database_and_not_on_an_exchange(postgres, replica, captures):
    proxy, agent = replica("one", "--max-errors", "3"), Agent("hung")
    with postgres.frozen():
        assert agent.statuses(proxy) == [200]
        eventually(lambda: "does not answer" in proxy.log)
        time.sleep(8)
        assert agent.statuses(proxy, proxy) == [200] * 2
    caught_up(proxy)
    assert_whole(captures, agent, turns=3)
    assert [proxy.metric("recorder_failures_total", cause=cause) for cause in ("store", "hang", "crash")] == [1, 0, 0]
    assert proxy.metric("requests_total") == 3
    eventually(lambda: not proxy.waiting())


def test_a_database_that_dies_under_load_again_and_again_gets_each_turn_once(postgres, replica, captures):
    proxies, is_over = [replica(machine) for machine in ("one", "other")], threading.Event()
    agents = [Agent(f"agent-{number}", failing={2, 5}) for number in range(3)]

    def work(agent):
        while agent.turns < 8 or not (is_over.wait(0.15) or agent.turns >= 60):
            assert agent.ask(proxies[agent.turns % 2]).status == 200

    with ThreadPoolExecutor(len(agents)) as pool:
        working = pool.map(work, agents)
        for _ in range(3):
            time.sleep(0.9)
            with postgres.killed():
                time.sleep(0.4)
        is_over.set()
        list(working)
    caught_up(*proxies)
    for agent in agents:
        assert_whole(captures, agent, agent.turns)
    assert sum(proxy.metric("requests_total") for proxy in proxies) == sum(agent.turns for agent in agents)


def test_of_requests_that_come_at_once_only_the_budget_goes_through(replica, backend):
    proxies = [replica(machine, "--max-turns", "5") for machine in ("one", "other")]
    for session in "abc":
        with ThreadPoolExecutor(12) as pool:
            sent = pool.map(lambda n, session=session: proxies[n % 2].send(request(user(f"{n}")), session), range(12))
            assert sorted(answer.status for answer in sent) == [200] * 5 + [422] * 7
    assert sum(proxy.metric("unguarded_requests_total") for proxy in proxies) == 0


@pytest.mark.parametrize("session", [None, "named"])
def test_a_verdict_waits_for_the_reply_that_the_other_replica_has_yet_to_store(replica, backend, session):
    one, other = (replica(machine, "--max-session-tokens", "50") for machine in ("one", "other"))
    agent, is_suspended = Agent(session), threading.Event()
    backend.reply = lambda _: is_suspended.wait(60) and call_reply(made(0), usage=usage(90, 10))
    with closing(one.open(request(*agent.history), session)) as connection:
        eventually(lambda: any(got.method == "POST" for got in backend.received))
        suspend_without_a_lock(one)
        is_suspended.set()
        connection.getresponse().read()
    agent.take_reply()
    threading.Timer(0.7, one.recorder.resume).start()
    assert "100 tokens used" in agent.ask(other).error["message"]


def test_a_request_beside_a_long_reply_on_the_other_replica_gets_its_verdict(replica, backend):
    one, other = (replica(machine, "--max-turns", "2") for machine in ("one", "other"))
    backend.reply = lambda got: [content("begun"), HANG] if b"long" in got.body else text_reply()
    with closing(one.open(request(user("long")), "s")) as connection:
        connection.getresponse().read1()
        assert [other.send(request(user(text)), "s").status for text in "ab"] == [200, 422]
    assert other.metric("unguarded_requests_total") == 0


def test_another_machine_sees_a_stream_alive_until_its_proxy_dies(postgres, database, replica, backend, captures):
    one, other = replica("one"), replica("other")
    backend.reply = [content("begun"), HANG]
    with closing(one.open(session="live")):
        eventually(lambda: postgres.sql("SELECT 1 FROM pieces", database))
        # Nor does a restart of the database end it, though every replica looks dead for a moment.
        with postgres.killed():
            eventually(lambda: "Recording is paused" in one.log and "Recording is paused" in other.log)
        eventually(lambda: "Recording has resumed" in one.log and "Recording has resumed" in other.log)
        assert (stored(captures), "is kept" in cli("rm", "live", "--captures", captures).stderr) == ([], True)
        one.kill()
    eventually(lambda: [(each.outcome, each.content) for each in stored(captures)] == [("interrupted", "begun")])
    eventually(lambda: postgres.sql("SELECT outcome FROM turns", database) == [("interrupted",)], 40)


@pytest.mark.parametrize("session", [None, "named"])
@pytest.mark.parametrize("outage", ["killed", "frozen"])
def test_in_an_outage_a_replica_enforces_what_it_knows_even_after_a_restart(postgres, replica, session, outage):
    one, other = (replica(machine, "--max-errors", "3") for machine in ("one", "other"))
    agent = Agent(session, failing=range(9))
    assert agent.statuses(other, other, one) == [200] * 3
    caught_up(one, other)
    with getattr(postgres, outage)():
        assert agent.statuses(one) == [200]
        one.kill()
        one = replica("one", "--max-errors", "3", is_up=False)
        assert agent.ask(one).error["code"] == "error_cap"
        assert one.metric("unguarded_requests_total") == 0
        assert Agent("unknown-here", failing=range(9)).statuses(*[one] * 5) == [200] * 4 + [422]
        assert one.metric("unguarded_requests_total") == 4
    caught_up(one)


@pytest.mark.parametrize("outage", ["killed", "frozen"])
def test_a_reset_stands_in_an_outage_that_follows_at_once(postgres, replica, captures, outage):
    proxy, agent = replica("one", "--max-errors", "3"), Agent("s", failing=range(9))
    assert agent.statuses(*[proxy] * 5) == [200] * 4 + [422]
    caught_up(proxy)
    # It cannot ask the database between the reset and the outage.
    suspend_without_a_lock(proxy)
    assert cli("reset", "s", "--captures", captures).returncode == 0
    with getattr(postgres, outage)():
        proxy.recorder.resume()
        assert agent.statuses(*[proxy] * 5) == [200] * 4 + [422]


def test_a_proxy_on_another_machine_shows_that_an_agent_may_go_on(replica, captures):
    proxy = replica("other")
    Agent("agent").ask(proxy)
    caught_up(proxy)
    assert "Waiting for a tool" in cli("show", "agent", "--captures", captures).stdout
    proxy.stop()
    eventually(lambda: "Unfinished" in cli("show", "agent", "--captures", captures).stdout)


@pytest.mark.parametrize("session", [None, "named"])
def test_a_reset_covers_what_is_still_in_another_machines_journal(postgres, replica, captures, session):
    one, agent = replica("one", "--max-errors", "3"), Agent(session, failing=range(99))
    assert agent.statuses(one, one) == [200] * 2
    caught_up(one)
    with postgres.killed():
        assert agent.statuses(one, one, one) == [200, 200, 422]
        eventually(lambda: one.waiting() == 3)
        one.kill()
    cli("reset", "last", "--captures", captures, status=0)
    one = replica("one", "--max-errors", "3")
    assert agent.statuses(*[one] * 5) == [200] * 4 + [422]


@pytest.mark.parametrize("early", [1, 6])
def test_a_session_with_no_name_is_one_whichever_replica_catches_up_first(postgres, replica, captures, early):
    one, other = (replica(machine, "--max-turns", str(early + 2)) for machine in ("one", "other"))
    agent = Agent(None, failing={0})
    with postgres.killed():
        assert agent.statuses(*[one] * early, other, other) == [200] * (early + 2)
        eventually(lambda: (one.waiting(), other.waiting()) == (early, 2))
        one.kill()
    caught_up(other)
    one = replica("one", "--max-turns", str(early + 2))
    eventually(lambda: not one.waiting())
    (session,) = cli_json("sessions", "--captures", captures)
    agent.session = session["id"]
    assert_whole(captures, agent, turns=early + 2)
    agent.session = None
    assert agent.statuses(other, one) == [422] * 2


FREEZES_IN_A_WRITE = """
import os, signal, sys
if "proxy.workers.recorder" in sys.orig_argv:
    from captures import ordering

    def record_job(store, job, *rest, real=ordering.record_job):
        if b"freeze" in job.exchange.request_body:
            os.kill(os.getpid(), signal.SIGSTOP)
        return real(store, job, *rest)

    ordering.record_job = record_job
"""


def test_a_replica_that_freezes_with_the_lock_of_unnamed_sessions_stops_no_other(replica, serve, captures, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FREEZES_IN_A_WRITE)
    frozen = serve("--spool", tmp_path / "frozen", env={"PYTHONPATH": str(tmp_path)})
    other, agents = replica("other", "--max-errors", "3"), [Agent(name, failing=range(4)) for name in (None, "named")]
    assert [agent.statuses(other, other) for agent in agents] == [[200] * 2] * 2
    caught_up(other)
    with closing(frozen.open(request(user("freeze")))):
        eventually(lambda: frozen.recorder.status() == psutil.STATUS_STOPPED)
        frozen.suspend()
        assert [agent.statuses(*[other] * 3) for agent in agents] == [[200, 200, 422]] * 2
        eventually(lambda: other.waiting() == 6 and other.health()["status"] == "degraded")
        frozen.kill()
    caught_up(other)
    assert Counter(each.outcome for each in stored(captures)) == {"ok": 8, "stopped": 2}
    assert (other.health()["dropped"], other.metric("unguarded_requests_total")) == (0, 0)
