"""What every kind of run shares: the order, readiness and resuming. A replay stands for them all."""

import signal
import subprocess
import threading
from itertools import pairwise

import pytest

from captures.store import Store
from tests.support.backend import HANG, document
from tests.support.command import cli, cli_json
from tests.support.ports import dead_url
from tests.support.processes import COMMAND, eventually
from tests.support.recordings import agreeing, record_session, turn_of, turns_sent


@pytest.mark.parametrize(("order", "expected"), [("alternate", "abbabaab"), ("blocks", "aaaabbbb")])
def test_the_order_changes_by_session_and_never_by_turn(replay, server, bench, order, expected):
    record_session(bench, "two")
    backends = {"a": server(), "b": server()}
    replay("--all", "--order", order, "--repeats", 2, **backends)
    sent = sorted((got.at, name) for name, backend in backends.items() for got in turns_sent(backend))
    assert "".join(name for _, name in sent) == "".join(name * 3 for name in expected)
    # On a shared GPU each change of backend loads a model, and a warm-up takes that time.
    posts = sorted(
        (got.at, name, b"Say OK" in got.body) for name, b in backends.items() for got in b.received if got.body
    )
    assert [is_warm_up for _, _, is_warm_up in posts] == [True, *(a[1] != b[1] for a, b in pairwise(posts))]


def test_backends_that_do_not_start_are_rows_with_the_reason(replay, server, new_backend):
    locked = new_backend()
    locked.reply = document({"error": "no key"}, 401)
    dead = dead_url()
    receipt = replay("one", "--repeats", "1", dead=dead, locked=locked, unsure=server(models=["x", "y"]), fine=server())
    assert [backend["status"] for backend in receipt["backends"]] == ["startup_failure"] * 3 + ["ok"]
    reasons = ("connection refused", "HTTP 401", "--model")
    assert all(reason in backend["reason"] for reason, backend in zip(reasons, receipt["backends"], strict=False))
    assert "No backend completed" in replay("one", "--ready-timeout", "0.1", dead=dead, status=1)["advice"][0]


def test_a_slow_store_is_not_held_against_a_backends_readiness(replay, server, captures):
    backend = server()
    answer, is_probed = backend.reply, threading.Event()

    def hold_the_store(is_held):
        with Store(captures, write=True) as store, store.db.writing():
            is_held.set()
            is_probed.wait(20)

    def reply(got):
        if len(backend.received) == 1:
            threading.Thread(target=hold_the_store, args=(is_held := threading.Event(),)).start()
            is_held.wait()
        if got.path == "/version":
            is_probed.set()
        return answer(got)

    backend.reply = reply
    assert replay("one", "--ready-timeout", "5", "--repeats", "1", a=backend)["backends"][0]["status"] == "ok"


def test_a_backend_that_is_loading_is_waited_for(replay, server):
    backend = server()
    ready = backend.reply
    backend.reply = lambda got: ready(got) if len(backend.received) > 3 else document({"error": "loading"}, 503)
    (result,) = replay("one", a=backend)["backends"]
    assert (result["status"], result["turns"], result["failed"]) == ("ok", 3, 0)


@pytest.mark.parametrize(("number", "mode"), [(signal.SIGINT, ()), (signal.SIGKILL, ("--follow",))])
def test_an_interrupted_run_keeps_what_finished_and_resumes(replay, server, captures, number, mode):
    hanging = server(lambda turn: [HANG] if turn == 2 else agreeing(turn))
    command = [
        *COMMAND,
        "replay",
        "one",
        *mode,
        "--repeats",
        "2",
        "--backend",
        f"a={hanging.url}",
        "--captures",
        captures,
    ]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    eventually(lambda: len(turns_sent(hanging)) == 3)
    assert "still running" in replay("--resume", "last", status=2)
    process.send_signal(number)
    errors = process.communicate(timeout=30)[1]
    assert number == signal.SIGKILL or (process.returncode, "--resume run-" in errors) == (130, True)
    (listed,) = cli_json("runs", "--captures", captures)
    assert (listed["status"], listed["turns"], listed["planned_turns"]) == ("interrupted", 2, 6)
    assert "--cache cannot be given" in replay("--resume", "last", "--cache", "cold", status=2)

    moved = server()
    receipt = replay("--resume", "last", a=moved)
    assert (receipt["run"], receipt["status"], receipt["backends"][0]["failed"]) == (listed["run"], "finished", 0)
    assert list(map(turn_of, turns_sent(moved))) == [2, 0, 1, 2]
    assert (b"own_0" in turns_sent(moved)[0].body) == bool(mode)
    assert [row["is_first"] for row in receipt["rows"]] == [True, False, True, True, False, False]


@pytest.mark.both_stores
def test_a_backend_that_goes_away_leaves_its_turns_for_a_resume(replay, server, captures):
    def answer(turn):
        if turn == 1:
            dying.close()
        return agreeing(turn)

    dying = server(answer)
    first = replay("one", "--max-turns", "4", a=dying, status=1)
    assert (first["status"], first["backends"][0]["turns"], first["backends"][0]["failed"]) == ("interrupted", 2, 0)
    assert "a went away: cannot reach" in cli("replay", "--resume", "last", "--captures", captures).stderr
    assert replay("--resume", "last", status=1)["backends"][0]["identity"] == first["backends"][0]["identity"]
    assert replay("--resume", "last", a=server())["backends"][0]["turns"] == 3
    assert replay("--resume", "last", a=dead_url())["backends"][0]["status"] == "ok"
