"""A request goes without a verdict only if the verdict would have let it through."""

import gzip
import json
import random
import threading
from collections import Counter, deque
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest

from captures.apis.reader import read_reply, read_request
from captures.exchange import Ending
from captures.recording import record
from captures.sessions.limits import Limits
from captures.store import Store
from captures.store.copying import Scratch
from captures.store.writers import WriterLock
from proxy.metrics.summary import summarise
from proxy.workers.recorder.bounds import of_reply
from proxy.workers.recorder.capture import Capture
from proxy.workers.recorder.headroom import Headroom
from proxy.workers.recorder.messages import Stored
from proxy.workers.recorder.verdicts import standing_after, verdict_on
from tests.support.agent import ALWAYS, Agent, next_call
from tests.support.apis import SPEAKERS
from tests.support.bench import exchange_of
from tests.support.cases import CASES, chunks_of
from tests.support.processes import eventually
from tests.support.wire import call, call_reply, called, request, result, said, system, text_reply, tool, usage, user

LONG_PROMPT = system("Be careful. " * 1000)


class Proxy:
    """The link's steps, with a recorder that works only when it is told to. `truth` judges every request at once."""

    def __init__(self, home, limits):
        (lock := WriterLock(home)).hold()
        self.limits, self.headroom = limits, Headroom(limits, home, lock.id)
        self.store, self.truth = Store(home, write=True), Scratch()
        self._waiting, self._clock = deque(), count()

    def send(self, body, chunks=(), session=None, status=200, **fields):
        """Returns whether it went without a verdict, and whether a verdict refuses it."""
        now = next(self._clock)
        times = {"started_at": 1000.0 + now, "clock": "proxy", "uptime_s": float(now)}
        whole = exchange_of(body, list(chunks) or None, named_session=session, status=status, **times, **fields)
        begun = replace(whole, ending=None, reads=[], response_body=b"")
        capture = Capture(begun, 1 << 20)
        is_enough = self.headroom.is_enough(capture)
        # It is placed as it would be with no guard.
        truth = verdict_on("", begun, record(self.truth, replace(begun, joins=None)), self.truth, self.limits)
        self._waiting.append(begun)
        if not is_enough:
            self.catch_up(len(self._waiting) - 1)
            verdict = verdict_on("", begun, record(self.store, self._waiting.pop()), self.store, self.limits)
            assert (verdict.stop, verdict.session) == (truth.stop, truth.session)
            self.headroom.take_verdict(begun.id, verdict)
        assert begun.joins in (None, truth.session)
        if truth.stop:
            begun.stop = truth.stop
            whole = replace(begun, ending=Ending.STOPPED, made_by_proxy=True, connect_ns=None)
        capture.add(whole.response_body, capture.zero_ns)
        self.headroom.end(capture)
        record(self.truth, whole)
        self._waiting.append(whole)
        return is_enough, bool(truth.stop)

    def catch_up(self, steps=100):
        for exchange in [self._waiting.popleft() for _ in range(min(steps, len(self._waiting)))]:
            turn = record(self.store, exchange)
            if exchange.ending:
                summary, standing = summarise(self.store, exchange, turn), standing_after(self.store, turn, self.limits)
                self.headroom.forget(exchange.id, Stored("", summary, standing))


def agent(chooser, name, opening):
    """Failed, invalid, repeated and unanswered calls, results that no reply asked for, retries and compression."""
    history = [*[LONG_PROMPT][: chooser.random() < 0.7], system("Work"), user(opening)]
    for turn in range(12):
        titles = [chooser.choice(["a", "a", "b", 3]) for _ in range(chooser.choice([0, 1, 1, 1, 3, 6]))]
        calls = [call(arguments={"title": title}, id=f"call of {name} {turn}.{n}") for n, title in enumerate(titles)]
        used = usage(chooser.choice([50, 50, 40_000]), 5)
        text, status = f"Reply {turn} to {name}", chooser.choice([200] * 5 + [500])
        yield request(*history), call_reply(*calls, usage=used) if calls else text_reply(text), status
        if status == 200:
            calls += [call(id=f"own {name} {turn}.{n}") for n in range(chooser.choice([0, 0, 0, 4]))]
            results = [result(chooser.choice(["fine", "fine", {"error": "no"}]), made["id"]) for made in calls]
            kept = chooser.choice([results] * 4 + [results[1:], []])
            history = history if chooser.random() < 0.9 else [history[0], user(f"Summary {turn} of {name}")]
            history += [called(*calls), *kept] if calls else [said(text)]
            if history[-1]["role"] != "tool" or chooser.random() < 0.1:
                history.append(user(chooser.choice(["Go on", '<tool_response>{"error": "no"}</tool_response>'])))


@pytest.mark.sqlite_only
@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    "limit",
    [
        *({"max_errors": 3}, {"max_errors": 8}, {"max_repeats": 5}, {"max_turns": 7}, {"max_backend_errors": 1}),
        *({"max_session_tokens": 100_000}, {"max_wall_time": 20.5}),
    ],
    ids=str,
)
def test_a_request_with_headroom_is_never_one_that_a_verdict_would_refuse(tmp_path, limit, is_named):
    proxy, outcomes = Proxy(tmp_path, Limits(**limit)), Counter()
    for seed in range(2):
        chooser = random.Random(seed)
        # Two of them open with the same words.
        agents = {f"{seed}{name}": agent(chooser, f"{seed}{name}", f"Task {seed} {name < 'c'}") for name in "abc"}
        while agents:
            name = chooser.choice(list(agents))
            if (turn := next(agents[name], None)) is None:
                del agents[name]
                continue
            outcomes[proxy.send(turn[0], turn[1], name if is_named else None, turn[2])] += 1
            proxy.catch_up(chooser.choice([0, 0, 0, 1, 2, 100]))
    assert set(outcomes) == {(True, False), (False, False), (False, True)}, outcomes


def steps(outcomes, opening="Go"):
    history = [LONG_PROMPT, user(opening)]
    for turn, outcome in enumerate(outcomes):
        calls = [call(arguments={"title": f"{turn}.{n}"}, id=f"{opening}{turn}.{n}") for n in range(5)]
        yield request(*history), call_reply(*calls, usage=usage(50, 5))
        history += [called(*calls), result(outcome, calls[0]["id"]), *(result("fine", c["id"]) for c in calls[1:])]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("session", [None, "named"])
def test_healthy_results_wait_for_no_verdict_even_at_the_cap(tmp_path, session):
    proxy, outcomes = Proxy(tmp_path, Limits(max_errors=1)), []
    for body, chunks in steps(["fine", {"error": "no"}, "fine", "fine", {"error": "no"}, "fine"]):
        outcomes.append(proxy.send(body, chunks, session))
        proxy.catch_up()
    assert outcomes == [(False, False), *[(True, False)] * 4, (False, True)]


@pytest.mark.sqlite_only
def test_far_from_the_limits_neither_a_slow_recorder_nor_a_stopped_session_holds_up_a_turn(tmp_path):
    proxy = Proxy(tmp_path, Limits(1000, max_turns=8, max_session_tokens=10**6, max_wall_time=8, max_repeats=1000))
    assert [proxy.send(*step) for step in steps(["fine"] * 9, "Old")][-1] == (False, True)
    assert [proxy.send(*step) for step in steps(["fine"] * 8, "New")] == [(False, False)] * 2 + [(True, False)] * 6


@pytest.mark.sqlite_only
@pytest.mark.parametrize("limit", ["max_errors", "max_repeats"])
def test_the_calls_of_a_reply_count_before_it_is_analysed_though_no_result_comes(tmp_path, limit):
    proxy, invalid = Proxy(tmp_path, Limits(**{limit: 3})), [call(arguments={}, id=f"c{n}") for n in range(4)]
    proxy.send(request(user("Go")), call_reply(*invalid), "s")
    assert proxy.send(request(user("Go"), called(*invalid), user("Go on")), session="s") == (False, True)


@pytest.mark.sqlite_only
def test_headroom_is_not_assumed_where_results_could_hide_or_another_proxy_count(tmp_path):
    proxy, failed = Proxy(tmp_path, Limits(max_errors=0)), [user("Go"), called(call()), result({"error": "no"})]
    plain = json.dumps(request(*failed)).encode()
    hidden = {
        "packed": (gzip.compress(plain), {"request_headers": [("Content-Encoding", "gzip")]}),
        "escaped": (plain.replace(b'"tool"', rb'"t\u006fol"'), {}),
        "rewritten": (request(LONG_PROMPT, *failed), {}),
    }
    for session, (body, fields) in hidden.items():
        proxy.send(request(user("Go")), session=session)
        assert proxy.send(body, session=session, **fields) == (False, True)
    assert [proxy.send(request(user("Go")), session="s")[0] for _ in range(2)] == [False, True]
    WriterLock(tmp_path).hold()
    assert not proxy.send(request(user("Go")), session="s")[0]


@pytest.mark.sqlite_only
def test_results_added_inside_the_last_message_are_not_taken_for_more_messages(tmp_path):
    proxy, uses, results = Proxy(tmp_path, Limits(max_errors=1)), [], []
    for name in "abc":
        uses.append({"type": "tool_use", "id": name, "name": "read", "input": {}})
        results.append({"type": "tool_result", "tool_use_id": name, "content": "text", "is_error": name != "a"})
    outcomes = []
    for blocks in (results[:1], results):
        messages = [user("Go"), {"role": "assistant", "content": uses}, {"role": "user", "content": blocks}]
        outcomes.append(proxy.send({"messages": messages}, session="s", status=400, path="/v1/messages"))
        proxy.catch_up()
    assert outcomes == [(False, False), (False, True)]


def test_no_reply_has_more_calls_or_tokens_than_its_bound():
    calls = [call(id=f"c{n}") for n in range(9)]
    exchanges = [exchange_of(case["request"], chunks_of(case)) for case in CASES]
    for api in SPEAKERS:
        output = {"calls": calls} if api.has_calls else {}
        for chunks in (api.stream("Hi", **output), [json.dumps(api.whole("Hi", **output)).encode()]):
            exchanges.append(exchange_of(api.request(), chunks, path=api.path))
    for exchange in exchanges:
        # Without the bytes' own length, which stands for an estimate.
        growth, reply = of_reply(exchange, exchange.response_body), read_reply(exchange, read_request(exchange))
        counted = (reply.usage.prompt_tokens or 0) + (reply.usage.completion_tokens or 0)
        assert growth.calls >= len(reply.calls) and growth.tokens - len(exchange.response_body) >= counted
    for hidden in (rb'{"tool_c\u0061lls": []}', b'data: {"prompt_tokens":\ndata: 9}'):
        assert of_reply(exchange_of(), hidden) is None


@pytest.mark.sqlite_only
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_subagent_that_starts_early_is_counted_with_its_parent_once_that_reply_ends(serve, backend, is_stored):
    goal, may_end = "Search the whole attic for the book about the desert planet", threading.Event()
    made = call("task", {"prompt": goal}, "call_of_the_task")

    def reply(got):
        if b"Go" in got.body and b'"tool_call_id"' in got.body:
            yield call_reply(made)[0]
            may_end.wait(60)
            yield from call_reply(made)[1:]
        else:
            yield from next_call(got)

    proxy, backend.reply = serve("--max-errors", 2), reply
    parent, subagent = Agent(None, ALWAYS, "Go"), Agent(None, ALWAYS, goal)
    parent.history[:0] = subagent.history[:0] = [system("Lead.")]
    assert parent.ask(proxy).status == 200
    with closing(proxy.open(request(*parent.history, tools=[tool("task")]))) as connection:
        response = connection.getresponse()
        assert subagent.statuses(proxy, proxy) == [200] * 2
        may_end.set()
        response.read()
    if is_stored:
        eventually(lambda: proxy.metric("requests_total") == 4)
    assert subagent.ask(proxy).error["code"] == "error_cap"
