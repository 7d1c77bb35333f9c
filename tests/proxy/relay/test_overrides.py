import gzip
import json

import pytest

from captures.apis import api_of
from captures.exchange import Exchange
from proxy.relay.overrides import apply_overrides, without_a_field
from proxy.settings import REQUIRED_THEN_AUTO, Overrides
from tests.support.agent import failing_history
from tests.support.apis import (
    COMPLETIONS,
    MESSAGES,
    OLLAMA_CHAT,
    OLLAMA_GENERATE,
    RESPONSES,
)
from tests.support.backend import document
from tests.support.bench import exchange_of, kinds
from tests.support.wire import (
    completion,
    request,
    said,
    user,
)


def test_overrides_are_sent_and_kept_beside_the_original(serve, backend):
    proxy = serve(
        *("--model", "big", "--temperature", "0", "--seed", "0", "--max-tokens", "50", "--include-usage"),
        *("--extra-body", '{"top_k": 5, "user": null}', "--tool-policy", "required-then-auto"),
    )
    original = request(user("café \ud800"), serial=10**30, user="me")
    packed = gzip.compress(json.dumps(original).encode())
    proxy.send(packed, headers={"Content-Encoding": "gzip"})
    backend.reply = document(completion(said("Hi")))
    proxy.send(failing_history(1))
    proxy.send({"messages": [user("Hi")], "max_completion_tokens": 9})
    proxy.send(b"not JSON")

    changes = {"model": "big", "temperature": 0, "seed": 0, "top_k": 5}
    added = {"max_tokens": 50, "stream_options": {"include_usage": True}, "tool_choice": "required"}
    first, later, plain, unreadable = backend.received
    assert first.json == request(user("café \ud800"), serial=10**30) | changes | added
    assert "Content-Encoding" not in first.headers
    assert later.json["tool_choice"] == "auto"
    assert plain.json == {"messages": [user("Hi")], "max_completion_tokens": 50, "max_tokens": 50} | changes
    assert unreadable.body == b"not JSON"
    exchange = proxy.exchanges(4)[0]
    assert (exchange.request_body, exchange.sent_body, exchange.model) == (packed, first.body, "big")
    assert exchange.overrides == changes | added | {"user": None}
    assert kinds(exchange) == ["tool_choice_ignored"]


def test_overrides_leave_the_other_fields_as_they_were_written():
    exchange = exchange_of(b' { "model" : "m", "messages": [ {"content": "\xc3\xa9\\u00e9"} ], "n": 1e2 }\n')
    apply_overrides(Overrides(model="other", seed=1), exchange)
    assert exchange.sent_body == b'{"model":"other","messages": [ {"content": "\xc3\xa9\\u00e9"} ],"n": 1e2,"seed":1}'


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b'{"a":1,}', b'{"a" 1}', b"{1:1}", b'{"a":1}}', b'{"a":1 "b":2}'])
def test_overrides_refuse_what_is_not_one_object(body):
    with pytest.raises(ValueError):
        apply_overrides(Overrides(seed=1), exchange_of(body))


IN_OPTIONS = {"options": {"top_k": 5, "temperature": 0, "seed": 1, "num_predict": 9}}


@pytest.mark.parametrize(
    ("api", "changes", "lacking"),
    [
        (RESPONSES, {"temperature": 0, "max_output_tokens": 9, "tool_choice": "required"}, ["--seed"]),
        (MESSAGES, {"temperature": 0, "max_tokens": 9, "tool_choice": {"type": "any"}}, ["--seed"]),
        (
            COMPLETIONS,
            {"temperature": 0, "seed": 1, "max_tokens": 9, "stream_options": {"include_usage": True}},
            ["--tool-policy"],
        ),
        (OLLAMA_CHAT, IN_OPTIONS, ["--tool-policy"]),
        (OLLAMA_GENERATE, IN_OPTIONS, ["--tool-policy"]),
    ],
)
def test_overrides_go_in_each_apis_own_fields(api, changes, lacking):
    overrides = Overrides("other", 0, 1, 9, include_usage=True, tool_policy=REQUIRED_THEN_AUTO)
    body, known = api.request(options={"top_k": 5}), api_of("POST", api.path)
    exchange = Exchange("POST", api.path, "", request_body=json.dumps(body).encode())
    apply_overrides(overrides, exchange, known)
    assert json.loads(exchange.sent_body) == body | {"model": "other"} | changes
    assert without_a_field(overrides, known) == lacking
