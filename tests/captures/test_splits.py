"""A session with no name stays one, in whatever order the replicas store its turns."""

import json
import random
from dataclasses import replace

import pytest

from captures.ordering import record_in_order
from captures.sessions.limits import Limits
from captures.store import Location
from captures.store.upkeep import damage
from captures.store.usage import tally
from tests.support.bench import exchange_of
from tests.support.wire import call, call_reply, called, request, result, said, system, text_reply, user


@pytest.fixture
def store(bench, monkeypatch):
    monkeypatch.setattr(Location, "is_shared", True)
    return bench.store


def agent(name, turns, opening=None, at=1000.0, rewrite=list):
    history, exchanges = [system("Be brief"), user(opening or f"Go, {name}")], []
    for number in range(turns):
        made = call(arguments={"title": f"{number}"}, id=f"call-of-{name}-number-{number}")
        exchanges.append(exchange_of(request(*rewrite(history)), call_reply(made), started_at=at + number))
        history += [called(made), result({"error": f"no {number}"}, made["id"])]
    return exchanges


def chat(turns):
    history = [each for number in range(turns) for each in (user(f"Why {number}?"), said(f"Because {number}"))]
    return [
        exchange_of(request(*history[: 2 * n + 1]), text_reply(f"Because {n}"), started_at=1000.0 + n)
        for n in range(turns)
    ]


def held_by_the_server(turns):
    def turn(n):
        body = {"model": "m", "input": f"Why {n}?"} | ({"previous_response_id": f"resp_{n - 1}"} if n else {})
        output = [{"type": "message", "content": [{"type": "output_text", "text": f"Because {n}"}]}]
        reply = json.dumps({"id": f"resp_{n}", "status": "completed", "output": output}).encode()
        return exchange_of(body, [reply], path="/v1/responses", started_at=1000.0 + n)

    return list(map(turn, range(turns)))


def shuffled(store, exchanges, seed):
    halves = [*exchanges, *(replace(exchange, ending=None, reads=[]) for exchange in exchanges)]
    random.Random(seed).shuffle(halves)
    for half in halves:
        record_in_order(store, half, "writer")


def assert_one_session(store, exchanges):
    turns = [store.derived.turn(store.raw.find(exchange.id).seq) for exchange in exchanges]
    assert [entry.id for entry in store.raw.turn_entries(turns[0].session)] == [each.id for each in exchanges]
    assert [turn.parent for turn in turns] == [None, *(turn.seq for turn in turns[:-1])]
    return tally(store, turns[0].session, Limits(max_errors=99, max_turns=99), turns[-1])


KINDS = {
    "calls": lambda: agent("a", 12),
    "text": lambda: chat(12),
    "only the last call is kept": lambda: agent("a", 6, rewrite=lambda history: history[:1] + history[1:][-2:]),
    "held by the server": lambda: held_by_the_server(6),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_in_any_order(store, kind, seed):
    exchanges, other = KINDS[kind](), agent("b", 3)
    shuffled(store, exchanges + other, seed)
    assert_one_session(store, exchanges)
    assert assert_one_session(store, other).errors == 2
    assert (len(store.catalog.newest()), list(damage(store))) == (2, [])


def test_a_retry_of_the_opening_that_was_stored_first(store):
    again, second = agent("a", 2)
    failed = exchange_of(again.request_body, [b"{}"], status=500, started_at=999.0)
    for exchange in (again, second, failed):
        record_in_order(store, exchange, None)
    assert_one_session(store, [failed, again, second])


@pytest.mark.parametrize("seed", range(16))
def test_agents_that_open_alike_stay_apart(store, seed):
    agents = [agent(name, 4, "Go", at=1000 + number / 10) for number, name in enumerate("abc")]
    shuffled(store, [exchange for exchanges in agents for exchange in exchanges], seed)
    assert [assert_one_session(store, exchanges).errors for exchanges in agents] == [3] * 3
    assert (len(store.catalog.newest()), list(damage(store))) == (3, [])


def test_a_reset_of_the_later_part_stands(store):
    exchanges = agent("a", 8)
    later = [record_in_order(store, exchange, None) for exchange in exchanges[1:6]]
    with store.db.writing():
        store.catalog.reset(later[0].session, 1005.5)
    for exchange in (*exchanges[6:], exchanges[0]):
        record_in_order(store, exchange, None)
    assert_one_session(store, exchanges)
    last_covered = store.raw.find(exchanges[5].id)
    assert store.catalog.reset_turn(last_covered.session) == last_covered.seq
