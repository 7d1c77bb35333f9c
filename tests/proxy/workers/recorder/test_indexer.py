import json

import pytest

from captures.ordering import record_in_order
from captures.search.indexing import index_steps
from captures.store.raw import Raw
from captures.store.upkeep import damage, remove
from proxy.workers.recorder.indexer import Indexer
from tests.captures.search.test_index import hits
from tests.support.apis import CALLERS, COMPLETIONS
from tests.support.wire import call, called, request, result, said, system, text_reply, user


@pytest.fixture
def indexer(monkeypatch):
    """It hears of what is put on the bench as it does in the recorder."""

    def record(store, exchange):
        ended = []
        indexer.note_stored(store, [record_in_order(store, exchange, None, on_ended=ended.append)], ended)

    monkeypatch.setattr("tests.support.bench.record", record)
    return (indexer := Indexer())


def finish(indexer, store):
    while indexer.step(store, at_once=True):
        pass
    assert store.index.count_waiting() == 0


def assert_as_from_the_store(store):
    query = "SELECT turn, message, text FROM mentions ORDER BY 1, 2, 3"
    written = list(map(tuple, store.db.all(query)))
    with store.db.writing():
        store.db.run("UPDATE turns SET is_indexed = FALSE")
    sum(index_steps(store))
    assert list(map(tuple, store.db.all(query))) == written != []


@pytest.mark.parametrize("api", CALLERS, ids=str)
def test_it_reads_no_body_and_writes_what_the_bodies_would_give(bench, indexer, monkeypatch, api):
    made, history = call(arguments='{"title": "Dune"}'), [system("be brief"), user("which book")]
    bench.put(api.request(*history), api.stream("looking", calls=[made], reasoning="hm"), "s", **api.recorded)
    history += [called(made) | {"content": "looking"}, result(json.dumps({"out": "DB_PASSWORD=madeUp42x"}))]
    bench.put(api.request(*history), api.stream("sorry"), "s", **api.recorded)
    history += [said("sorry"), user("again")]
    for _ in range(2):
        bench.put(api.request(*history), [b'{"error": "backend exploded"}'], "s", status=500, path=api.path)
    with monkeypatch.context() as patch:
        patch.delattr(Raw, "load_what_is_left")
        finish(indexer, bench.store)
    assert_as_from_the_store(bench.store)


def test_a_bare_prompt_adds_only_its_end(bench, indexer):
    for prompt, reply in (("There once was a fox", " that ran"), ("There once was a fox that ran far", " home")):
        bench.put({"model": "m", "prompt": prompt}, COMPLETIONS.stream(reply), "s", **COMPLETIONS.recorded)
    finish(indexer, bench.store)
    assert_as_from_the_store(bench.store)


@pytest.mark.parametrize("kept_turns", [2, 100])
def test_turns_that_came_late_or_were_not_kept_or_are_gone(bench, indexer, monkeypatch, kept_turns):
    monkeypatch.setattr("proxy.workers.recorder.indexer._KEPT_TURNS", kept_turns)
    messages = [each for turn in range(4) for each in (user(f"ask{turn}"), said(f"answer{turn}"))]
    for turn in (0, 2, 1, 3):
        bench.put(request(*messages[: 2 * turn + 1]), text_reply(f"answer{turn}"), "s", started_at=1e9 + turn)
    bench.put(request(user("removed")), session="gone")
    remove(bench.store, ["gone"], [])
    finish(indexer, bench.store)
    assert [[hit.turn for hit in hits(bench, f"answer{turn}")] for turn in range(4)] == [[1], [2], [3], [4]]
    assert (bench.store.db.value("SELECT count(*) FROM texts"), list(damage(bench.store))) == (8, [])
    assert_as_from_the_store(bench.store)


def test_a_long_history_takes_none_of_the_room_for_new_texts(bench, indexer, monkeypatch):
    monkeypatch.setattr("proxy.workers.recorder.indexer._KEPT_BYTES", 16 << 10)
    history = [each for n in range(200) for each in (user("a"), said("b"))]
    for n in range(10):
        history += [user(f"question{n}")]
        bench.put(request(*history), text_reply(f"answer{n}"), "s")
        history += [said(f"answer{n}")]
    with monkeypatch.context() as patched:
        patched.setattr(Raw, "read", None)
        finish(indexer, bench.store)
    assert_as_from_the_store(bench.store)
