"""A turn costs what it adds, in bytes stored and in rows read, and damage to one row leaves much of its session."""

import json
import random
import shutil
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captures.apis import CHAT
from captures.apis.reader import read_request
from captures.edits import GrowingHash, find_edits, pack_edits, unpack_edits
from captures.errors import StoreDamaged
from captures.reanalysis import reanalyse
from captures.recording import analyse_again, record
from captures.sessions.conversation import Conversation
from captures.store import Store, bodies, chains
from proxy.relay.overrides import apply_overrides
from proxy.settings import Overrides
from tests.support.bench import exchange_of
from tests.support.cases import DATA
from tests.support.wire import TOOLS, call, call_reply, called, request, result, system, tool, user

LEG = 4


@pytest.fixture(autouse=True)
def _small_scale(monkeypatch):
    """So that a short session has many checkpoints, and its bodies count as long."""
    monkeypatch.setattr(chains, "MAX_CHAIN", LEG)
    monkeypatch.setattr(bodies, "_SHORT_BYTES", 2_000)
    monkeypatch.setattr(bodies, "_NEAR_BYTES", 2_000)
    monkeypatch.setattr(bodies, "_SHORT_GAP_BYTES", 1_000)


def session_of(turns, name="s", has_clock=False, size=600, clock_in="system"):
    chooser, history = random.Random(name), []
    for turn in range(turns):
        made = call(arguments={"title": f"book {turn}"}, id=f"call_{turn}")
        now = {clock_in: f"It is {turn**3 if has_clock else 0} o'clock."}
        task = user(f"Task {name}{now.get('user', '')}")
        timer = [tool("timer", schema={"description": now["tools"]})] if "tools" in now else []
        body = request(system(now.get("system", "Be brief.")), task, *history, tools=timer + TOOLS)
        yield exchange_of(body, call_reply(made), named_session=name)
        history += [called(made), result(chooser.randbytes(size // 2).hex(), made["id"])]


def recorded(store, exchanges):
    return {record(store, exchange).seq: exchange for exchange in exchanges}


def digests_of(exchange):
    return Conversation.of(read_request(exchange)).digests


def count_queries(monkeypatch, store):
    queries, run = [], store.db.all
    monkeypatch.setattr(store.db, "all", lambda *arguments: queries.append(arguments) or run(*arguments))
    return queries


def is_readable(store, seq):
    try:
        return bool(store.raw.load(seq, response=False).request_body)
    except StoreDamaged:
        return False


@given(st.lists(st.tuples(st.integers(0, 5000), st.binary(max_size=9), st.integers(0, 400)), max_size=9))
def test_a_growing_hash_is_that_of_the_whole(changes):
    growing, data = GrowingHash(), b""
    for kept, added, times in changes:
        data = data[:kept] + added * times
        assert growing.of(data) == sha256(data).digest()


@given(st.lists(st.tuples(st.binary(max_size=40), st.binary(max_size=9), st.binary(max_size=9)), max_size=9))
def test_edits_make_the_new_bytes(parts):
    old, new = (b"".join(part[0] + part[side] for part in parts) for side in (1, 2))
    made = bytearray(old)
    for start, end, data in unpack_edits(pack_edits(find_edits(old, new, enough=8))):
        made[start:end] = data
    assert made == new


@pytest.mark.parametrize("shape", ["plain", "clock", "overrides"])
def test_bytes_stored_grow_with_the_turns_and_read_back(bench, shape):
    exchanges, sizes, stored = list(session_of(80, has_clock=shape == "clock")), [], {}
    for exchange in exchanges if shape == "overrides" else ():
        apply_overrides(Overrides(model="other", temperature=0), exchange, CHAT)
    for half in (exchanges[:40], exchanges[40:]):
        stored |= recorded(bench.store, half)
        queries = ("SELECT sum(length(data)) FROM bodies", "SELECT sum(length(digests)) FROM turns")
        sizes.append([bench.store.db.value(query) for query in queries])
    assert all(later < 2.25 * earlier for earlier, later in zip(*sizes, strict=True))
    with Store(bench.folder) as fresh:
        for seq in random.Random(0).sample(sorted(stored), len(stored)):
            assert fresh.raw.load(seq) == stored[seq]
            assert fresh.derived.turn(seq).digests == digests_of(stored[seq])


def test_reading_takes_few_rows(bench, monkeypatch):
    monkeypatch.setattr(chains, "MAX_CHECKPOINTS", 3)
    seqs = list(recorded(bench.store, session_of(60)))
    for seq in seqs[-2 * LEG :]:
        with Store(bench.folder) as fresh:
            queries = count_queries(monkeypatch, fresh)
            assert fresh.derived.turn(seq).digests
            assert len(queries) < 3 + LEG
    assert bench.store.db.value("SELECT max(depth) FROM bodies") < 3 + LEG
    for order in (seqs, seqs[::-1]):
        with Store(bench.folder) as fresh:
            queries = count_queries(monkeypatch, fresh)
            assert all(fresh.derived.turn(seq).digests for seq in order)
            assert len(queries) < 3 * len(seqs)


def test_histories_larger_than_the_cache_are_not_read_or_compressed_again(captures, monkeypatch):
    monkeypatch.setattr(chains, "MAX_CHAIN", 64)
    monkeypatch.setattr(bodies, "_CACHE_BYTES", 20_000)
    monkeypatch.setattr(bodies, "_CONTEXT_BYTES", 1_000)
    rounds = list(zip(*(session_of(16, name, size=4_000) for name in "abc"), strict=True))
    with Store(captures, write=True) as store:
        recorded(store, [exchange for turns in rounds[:-1] for exchange in turns])
        handled, compress = [], bodies._compress
        monkeypatch.setattr(bodies, "_decompress", lambda *_: pytest.fail("a body was read again"))
        monkeypatch.setattr(bodies, "_compress", lambda a, b, c: handled.append(len(a) + len(b)) or compress(a, b, c))
        recorded(store, rounds[-1])
    assert 0 < max(handled) < len(rounds[-1][0].request_body) / 10


@pytest.mark.parametrize("damaged", [0, 1, 3 * LEG, 3 * LEG + 1, 4 * LEG])
def test_one_damaged_row_leaves_half_of_the_later_turns(bench, damaged):
    exchanges = list(session_of(10 * LEG + 1))
    seqs = list(recorded(bench.store, exchanges[:-1]))
    with bench.store.db.writing():
        row = (b"\x01 damaged", seqs[damaged])
        bench.store.db.run("UPDATE bodies SET data = ? WHERE id = (SELECT request FROM exchanges WHERE seq = ?)", row)
        bench.store.db.run("UPDATE turns SET digests = ? WHERE seq = ?", row)
    most_lost = LEG if damaged % LEG else len(seqs) / 2
    with Store(bench.folder, write=True) as fresh:
        assert 0 < sum(not is_readable(fresh, seq) for seq in seqs) <= most_lost
        pairs = zip(seqs, exchanges, strict=False)
        assert 0 < sum(fresh.derived.turn(seq).digests != digests_of(sent) for seq, sent in pairs) <= most_lost
        last = record(fresh, exchanges[-1])
    with Store(bench.folder) as fresh:
        assert (last.parent, is_readable(fresh, last.seq)) == (seqs[-1], True)
        assert fresh.derived.turn(last.seq).digests == digests_of(exchanges[-1])


def test_lost_digests_leave_their_turn_readable_until_reanalysis_restores_them(bench):
    stored = recorded(bench.store, session_of(12))
    last = max(stored)
    with bench.store.db.writing():
        bench.store.db.run(
            "DELETE FROM turns WHERE seq = (SELECT digests_parent FROM turns WHERE seq = ?)",
            (last,),
        )
    with Store(bench.folder, write=True) as fresh:
        assert (fresh.derived.turn(last).outcome, fresh.derived.turn(last).digests) == ("ok", b"")
        reanalyse(fresh, "s")
    with Store(bench.folder) as fresh:
        assert fresh.derived.turn(last).digests == digests_of(stored[last])


def test_turns_that_are_renumbered_or_rolled_back_keep_their_own_digests(bench):
    store, exchanges = bench.store, list(session_of(20))
    seqs = list(recorded(store, exchanges[:16]))
    with pytest.raises(ZeroDivisionError), store.db.writing():
        recorded(store, list(session_of(20, has_clock=True))[16:])
        raise ZeroDivisionError
    recorded(store, exchanges[16:])
    with store.db.writing():
        later = [store.raw.find(exchange.id).seq for exchange in exchanges[10:]]
        analyse_again(store, "s", later, moved=set(later[3:]))
    assert store.raw.find(exchanges[15].id).seq > seqs[15]
    with Store(bench.folder) as fresh:
        for reader in (store, fresh):
            turns = [reader.derived.turn(reader.raw.find(exchange.id).seq) for exchange in exchanges]
            assert [turn.digests for turn in turns] == list(map(digests_of, exchanges))


def test_a_session_of_format_1_goes_on(tmp_path):
    with Store(folder := shutil.copytree(DATA / "format-1", tmp_path / "kept"), write=True) as store:
        session = store.catalog.resolve("demo-simulated")
        last = store.derived.last_main_turn(session)
        body, exchanges = json.loads(store.raw.load(last.seq).request_body), []
        for turn in range(3 * LEG):
            body["messages"] += [called(call(id=f"c{turn}")), result("fine", f"c{turn}")]
            exchanges.append(exchange_of(body, named_session=session))
        stored = recorded(store, exchanges)
        assert last.extends_parent
        assert store.db.value("SELECT digests_parent FROM turns WHERE seq = ?", (min(stored),)) == last.seq
    with Store(folder) as fresh:
        for seq, exchange in stored.items():
            assert (fresh.raw.load(seq), fresh.derived.turn(seq).digests) == (exchange, digests_of(exchange))


@pytest.mark.sqlite_only
def test_a_call_is_found_by_its_id_without_a_scan(bench, monkeypatch):
    queries = count_queries(monkeypatch, bench.store)
    bench.store.derived.call_with_id("s", "c1")
    ((sql, parameters),) = queries
    (plan,) = bench.store.db.all(f"EXPLAIN QUERY PLAN {sql}", parameters)
    assert "calls_by_id (session=? AND <expr>=?)" in plan["detail"]


def test_a_call_with_a_very_long_id_is_found(bench):
    ids = ["same start " * 10 + random.Random(seed).randbytes(5_000).hex() for seed in (1, 2)]
    bench.put(request(), call_reply(*(call(id=id) for id in ids)), "s")
    assert [bench.store.derived.call_with_id("s", id).position for id in ids] == [0, 1]
