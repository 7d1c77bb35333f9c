"""Turns that reach the store late, or in halves, read as if they had come in order."""

import random
from dataclasses import replace

import pytest

from captures.exchange import Ending, new_id
from captures.journal.projection import project
from captures.ordering import record_in_order
from captures.output.serialise import to_json
from captures.recording import POISON, record
from captures.sessions.limits import Limits
from captures.store.copying import Scratch
from captures.store.upkeep import damage
from captures.store.usage import tally
from tachograph.views.session import stored_turns
from tests.support.bench import exchange_of
from tests.support.wire import call, call_reply, called, request, result, usage, user

STEPS = [
    ({"title": "a"}, "shelf 1"),
    ({"title": "b"}, {"error": "no"}),
    ({"title": 3}, {"shelf": 3}),
    ({}, {"error": "no title"}),
    *[({"title": "c"}, "shelf 4")] * 3,
    ("{oops", None),
]


def conversation(session, steps=STEPS, times=None):
    history, exchanges = [user("Go")], []
    for number, (arguments, outcome) in enumerate([*steps, ({"title": "end"}, None)]):
        made = call(arguments=arguments, id=f"c{number}")
        reply = call_reply(made, usage=usage(90 + number, 10))
        started_at = times[number] if times else 1000.0 + number
        exchanges.append(exchange_of(request(*history), reply, named_session=session, started_at=started_at))
        history += [called(made), result(outcome, made["id"])] if outcome else []
    return exchanges


def reading_of(bench, session):
    overview = bench.overview(session)
    numbers = {row.turn.seq: row.number for row in stored_turns(bench.store, overview.session.id)}
    turns = [
        (
            numbers.get(turn.parent),
            turn.is_retry,
            replace(turn.report, opened_by=numbers[turn.conversation]),
            row.findings,
        )
        for row in stored_turns(bench.store, overview.session.id)
        for turn in [row.turn]
    ]
    streaks = [made.streak for made in bench.store.derived.calls_in(session)]
    return turns, to_json(overview.calls), streaks, overview.session.started_at, sorted(numbers) == list(numbers)


@pytest.fixture
def in_order(bench):
    for exchange in conversation("in order"):
        record(bench.store, exchange)
    assert bench.statuses("in order") == ["ok", "failed", "repaired", "failed", "ok", "ok", "ok", "failed", "unknown"]
    return reading_of(bench, "in order")


def test_requests_and_replies_may_be_stored_in_any_order(bench, in_order):
    for seed in range(12):
        exchanges = conversation(session := f"s{seed}")
        halves = [*exchanges, *(replace(exchange, ending=None, reads=[]) for exchange in exchanges)]
        random.Random(seed).shuffle(halves)
        for half in halves:
            record_in_order(bench.store, half, "writer")
        assert reading_of(bench, session) == in_order
    assert list(damage(bench.store)) == []


def test_two_spools_of_alternate_turns_are_put_in_order_by_their_last(bench, in_order):
    exchanges = conversation("s")
    for spooled in (exchanges[1::2], exchanges[::2]):
        for exchange in spooled:
            record_in_order(bench.store, exchange, None, reorder=exchange is spooled[-1])
    assert reading_of(bench, "s") == in_order


@pytest.mark.parametrize("store_end", [record, record_in_order])
@pytest.mark.parametrize("reads", [0, 2, 3])
def test_a_turn_that_was_taken_for_interrupted_is_read_again_when_its_end_comes(bench, in_order, store_end, reads):
    exchanges = conversation("s")
    for whole in exchanges:
        body = b"".join(data for data, _ in list(whole.chunks())[:reads])
        part = {"reads": whole.reads[:reads], "response_body": body, "duration_ns": None, "error": "gone"}
        record(bench.store, replace(whole, ending=Ending.INTERRUPTED, **part))
    for whole in exchanges:
        assert store_end(bench.store, whole, None).outcome == "ok"
    assert reading_of(bench, "s") == in_order


def test_the_longer_of_two_interrupted_copies_is_kept(bench):
    whole = exchange_of(ending=Ending.INTERRUPTED)
    start = replace(whole, reads=whole.reads[:1], response_body=whole.response_body[: whole.reads[0][0]])
    for copy in (start, whole, start):
        record_in_order(bench.store, copy, None)
    assert bench.get(whole.id).response_body == whole.response_body


def test_a_clock_that_is_behind_does_not_put_a_turn_before_the_one_that_it_extends(bench):
    exchanges = conversation("s", STEPS[:3], times=[1000, 940, 1002, 942])
    seqs = [record_in_order(bench.store, exchange, None).seq for exchange in exchanges]
    assert [bench.store.raw.find(exchange.id).seq for exchange in exchanges] == seqs == sorted(seqs)
    assert bench.statuses("s") == ["ok", "failed", "repaired", "unknown"]


def test_reading_again_leaves_alone_what_kills_the_recorder(bench):
    first, second = conversation("s", STEPS[:1])
    record_in_order(bench.store, second, None, is_poison=True)
    record_in_order(bench.store, first, None)
    assert bench.store.raw.find(first.id).seq < bench.store.raw.find(second.id).seq
    assert [bench.get(exchange.id).not_analysed for exchange in (first, second)] == [None, POISON]


@pytest.mark.parametrize("was_interrupted", [False, True])
def test_a_damaged_turn_does_not_keep_a_late_one_out(bench, was_interrupted):
    first, second = conversation("s", STEPS[:1])
    if was_interrupted:
        record(bench.store, replace(first, ending=Ending.INTERRUPTED, reads=[], response_body=b""))
    record(bench.store, second)
    with bench.store.db.writing():
        bench.store.db.run("UPDATE exchanges SET reads = ?", (new_id().encode(),))
    record_in_order(bench.store, first, None)
    assert (bench.get(first.id).outcome, bench.session("s").turns) == ("ok", 2)


def failing_turns(times=None):
    return conversation("s", [({"title": f"{n}"}, {"error": "no"}) for n in range(6)], times)


def reset(store, at):
    with store.db.writing():
        store.catalog.reset("s", at)


def errors_at(store, turn):
    return tally(store, "s", Limits(max_errors=9), turn).errors


@pytest.mark.parametrize("late_clock", [1002.0, 5000.0, 10.0])
def test_a_reset_covers_the_late_turns_that_were_judged_before_it_was_known(bench, late_clock):
    store, turns = bench.store, failing_turns([1000.0, 1001.0, late_clock, late_clock + 1, 1004.0, 1005.0, 1006.0])
    for exchange in turns[:2]:
        record_in_order(store, exchange, None)
    reset(store, 77)
    # Another replica has the turns after the reset, and the late one then has one more.
    for exchange in turns[4:6]:
        record_in_order(store, exchange, None)
    for exchange in (*turns[2:4], turns[6]):
        last = record_in_order(store, replace(exchange, known_reset=0), None)
    assert store.catalog.head("s").reset_after == turns[3].id
    assert errors_at(store, last) == 3


@pytest.mark.parametrize(("known_reset", "errors"), [(55, 0), (77, 2), (None, 2)])
def test_only_a_reset_that_its_proxy_did_not_know_covers_a_late_turn(bench, known_reset, errors):
    store, ahead, turns = bench.store, Scratch(), failing_turns()
    record_in_order(store, turns[0], None)
    reset(store, 77)
    late = [replace(exchange, known_reset=known_reset) for exchange in turns[1:3]]
    assert errors_at(ahead, [project(store, ahead, each, is_poison=False) for each in late][-1]) == errors
    assert errors_at(store, [record_in_order(store, each, None) for each in late][-1]) == errors
