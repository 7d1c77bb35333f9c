"""Counts that are made away from the store agree with the store's own."""

import random
from dataclasses import replace

import pytest

from captures import reanalysis
from captures.exchange import Ending
from captures.journal.projection import project
from captures.recording import record
from captures.sessions.limits import Limits
from captures.store import Store
from captures.store.copying import Scratch, copy_counts
from captures.store.usage import tally
from tests.support.bench import exchange_of
from tests.support.wire import call, call_reply, called, request, result, said, text_reply, usage, user

EVERY_LIMIT = Limits(9, max_backend_errors=9, max_turns=99, max_session_tokens=10**6, max_wall_time=999, max_repeats=9)


def conversation(chooser, session, opening="Go"):
    """Failed, invalid, repeated and unanswered calls, results that no reply asked for, and backend errors."""
    history = [user(opening)]
    for turn in range(14):
        titles = [chooser.choice(["a", "a", "b", 3]) for _ in range(chooser.randint(0, 3))]
        calls = [call(arguments={"title": title}, id=f"{opening}{turn}.{n}") for n, title in enumerate(titles)]
        reply = call_reply(*calls, usage=usage(50, 5)) if calls else text_reply(f"Reply {turn}")
        status = chooser.choice([200] * 5 + [500])
        times = {"started_at": 1000.0 + turn, "clock": "proxy", "uptime_s": float(turn)}
        yield exchange_of(request(*history), reply, named_session=session, status=status, **times)
        if status == 200:
            calls += [call(id=f"own{turn}.{n}") for n in range(chooser.choice([0, 0, 0, 4]))]
            results = [result(chooser.choice(["fine", {"error": "no"}]), made["id"]) for made in calls]
            history += [called(*calls), *results[chooser.random() < 0.2 :]] if calls else [said(f"Reply {turn}")]
            history += [user("Go on")] if history[-1]["role"] != "tool" else []


def begun(exchange):
    return replace(exchange, ending=None, reads=[], response_body=b"")


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("from_a_copy", [False, True])
def test_a_projection_counts_what_the_store_will(bench, tmp_path, is_named, from_a_copy):
    store, copy = bench.store, Store(tmp_path / "copy", write=True)
    for seed in range(8):
        chooser = random.Random(seed)
        exchanges = conversation(chooser, f"s{seed}" if is_named else None, f"Task {seed}")
        halves = [half for exchange in exchanges for half in (begun(exchange), exchange)]
        outage = chooser.randrange(len(halves))
        for number, half in enumerate(halves[:outage]):
            session = record(store, half).session
            if number == 5:
                with store.db.writing():
                    store.catalog.reset(session, 1)
            # Another replica stores some of them.
            if chooser.random() < 0.6 or number == outage - 1:
                copy_counts(store, copy, session)
        ahead, projected = Scratch(), []
        for half in halves[outage:]:
            turn = project(copy if from_a_copy else store, ahead, half, is_poison=False)
            projected.append((turn.session, tally(ahead, turn.session, EVERY_LIMIT, turn)))
        turns = (record(store, half) for half in halves[outage:])
        assert projected == [(turn.session, tally(store, turn.session, EVERY_LIMIT, turn)) for turn in turns]
    assert b'"title"' not in b"".join(path.read_bytes() for path in copy.folder.glob("*.db*"))


def test_reanalyse_reads_without_the_lock_and_keeps_what_is_recorded_meanwhile(bench, captures, monkeypatch):
    exchanges = list(conversation(random.Random(1), "s"))
    for exchange in exchanges:
        record(bench.store, replace(exchange, id=f"twin {exchange.id}", named_session="twin"))
    for exchange in exchanges[:8]:
        record(bench.store, exchange)
    waiting = [*exchanges[8:-1], begun(exchanges[-1])]
    derive, under_the_lock = reanalysis.derive_stored, []

    def derive_beside_a_proxy(source, target, *arguments):
        if source.db.in_transaction:
            under_the_lock.append(arguments[0])
        elif waiting:
            record(bench.store, waiting.pop(0))
        derive(source, target, *arguments)

    monkeypatch.setattr(reanalysis, "derive_stored", derive_beside_a_proxy)
    with Store(captures, write=True) as store:
        assert reanalysis.reanalyse(store, "s") == len(exchanges)
    assert under_the_lock == [bench.store.raw.find(exchanges[-1].id).seq]
    assert record(bench.store, exchanges[-1]).outcome and exchanges[-1].ending is Ending.COMPLETE
    assert bench.overview("s").calls == bench.overview("twin").calls
