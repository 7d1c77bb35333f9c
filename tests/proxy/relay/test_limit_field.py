import json

import pytest

from proxy.relay.limit_field import refuses_max_tokens
from proxy.relay.overrides import apply_overrides
from proxy.settings import Overrides
from tests.support.able_model import able_model, refusing_max_tokens
from tests.support.backend import document
from tests.support.bench import exchange_of
from tests.support.wire import user

OLD, NEW = "max_tokens", "max_completion_tokens"


def limits_in(body):
    return {name: value for name, value in body.items() if name in (OLD, NEW, "n_predict") and value is not None}


@pytest.mark.parametrize(
    ("given", "extra", "sent"),
    [
        ({}, None, [OLD]),
        ({OLD: 99}, None, [OLD]),
        ({NEW: 99}, None, [OLD, NEW]),
        ({OLD: 99, NEW: 98}, None, [OLD, NEW]),
        ({OLD: None, NEW: 99}, None, [OLD, NEW]),
        ({OLD: 99, NEW: None}, None, [OLD]),
        ({"n_predict": -1}, None, [OLD, "n_predict"]),
        ({}, {NEW: 99}, [OLD, NEW]),
        ({NEW: 99}, {NEW: None}, [OLD]),
        ({OLD: 99}, {OLD: None}, [NEW]),
    ],
)
def test_the_limit_binds_whichever_field_a_server_reads(given, extra, sent):
    exchange = exchange_of({"messages": [], **given})
    apply_overrides(Overrides(max_tokens=5, extra_body=extra), exchange)
    assert limits_in(json.loads(exchange.sent_body)) == dict.fromkeys(sent, 5)


@pytest.mark.parametrize(
    ("error", "is_of_the_field"),
    [
        ({"error": {"message": "max_tokens and max_completion_tokens cannot both be set"}}, True),
        ({"detail": [{"type": "extra_forbidden", "loc": ["body", "max_tokens"], "msg": "No extra inputs"}]}, True),
        ({"error": {"message": "max_tokens=65536 cannot be greater than max_model_len=64000"}}, False),
        ({"error": "unknown field ignore_eos"}, False),
    ],
)
def test_a_refused_field_is_told_from_other_refusals(error, is_of_the_field):
    assert refuses_max_tokens(exchange_of(status=400), json.dumps(error).encode()) is is_of_the_field


@pytest.mark.parametrize("guards", [(), ("--max-turns", "4", "--max-errors", "0", "--stall-timeout", "1m")])
def test_a_model_that_refuses_max_tokens_is_asked_again_once_and_other_models_keep_it(serve, backend, guards):
    backend.reply = able_model(lambda received: received.json["model"] == "strict" and refusing_max_tokens(received))
    proxy = serve("--max-tokens", "5", *guards)
    for number, model in enumerate(("strict", "strict", "other")):
        assert proxy.send({"model": model, "messages": [user(f"Hi {number}")], NEW: 99}, session="s").status == 200
    both = {OLD: 5, NEW: 5}
    assert [limits_in(sent.json) for sent in backend.received] == [both, {NEW: 5}, {NEW: 5}, both]
    assert [exchange.status for exchange in proxy.exchanges(4)] == [400, 200, 200, 200]
    assert proxy.log.count("refuses max_tokens") == 1


def test_any_other_refusal_reaches_the_client_whole(serve, backend):
    proxy = serve("--max-tokens", "5")
    for body in (b'{"error": "no such role"}', b"a long page " * 50_000):
        backend.reply = document(body, 400)
        answer = proxy.send()
        assert (answer.status, answer.body, answer.is_broken) == (400, body, False)
    assert len(backend.received) == 2


def test_without_the_override_a_refusal_is_the_clients_own(serve, backend):
    backend.reply = able_model(refusing_max_tokens)
    assert serve("--seed", "1").send({"messages": [user("Hi")], OLD: 9}).status == 400
    assert len(backend.received) == 1
