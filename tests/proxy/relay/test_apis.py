"""The official clients, through a real proxy. One proxy serves all the APIs in a test, since starting it is slow."""

import json
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import openai
import pytest
from openai.types.responses import ResponseErrorEvent

from captures.apis import APIS
from captures.apis.reader import read_reply
from captures.exchange import Stop
from proxy.http.refusal import stop_as_text
from tests.support.apis import (
    CALLERS,
    MESSAGES,
    OLLAMA_CHAT,
    OUTPUT,
    PROMPT,
    RESPONSES,
    SPEAKERS,
)
from tests.support.backend import HANG, Head, document
from tests.support.bench import exchange_of
from tests.support.clients import ask, client_errors
from tests.support.ports import dead_url
from tests.support.wire import call, called, result, user

pytestmark = pytest.mark.usefixtures("offline")
BY_PATH = {api.path: api for api in SPEAKERS}
CIRCLE = ["I will check that again. "] * 60


def error_of(api, root, body=None, **options):
    with pytest.raises(client_errors()) as raised:
        ask(api, root, body or api.request(), **options)
    return raised.value


def test_each_client_gets_its_reply_unchanged_while_guards_watch(serve, backend):
    proxy = serve("--stall-timeout", "30", "--cut-loops", "--max-errors", "1")
    for api in SPEAKERS:
        backend.reply = api.steps("Fi", "ne.")
        assert ask(api, proxy.url, api.request()) == "Fine."
        assert proxy.send(api.request(), path=api.path).body == b"".join(api.stream("Fi", "ne."))
        backend.reply = document(api.whole("Fine."))
        assert ask(api, proxy.url, api.request(), stream=False) == "Fine."
    read = [
        (e.api, e.outcome, e.content, e.prompt_tokens, e.completion_tokens, e.findings) for e in proxy.exchanges(15)
    ]
    assert read == [(api.name, "ok", "Fine.", PROMPT, OUTPUT, []) for api in SPEAKERS for _ in range(3)]
    assert "cannot see" not in proxy.log


def test_each_client_raises_the_error_cap(serve, backend):
    proxy = serve("--max-errors", "0")
    for api in CALLERS:
        backend.reply = api.steps(calls=[call()])
        ask(api, proxy.url, api.request(user(api.name)))
        error = error_of(api, proxy.url, api.request(user(api.name), called(call()), result({"error": "lost"})))
        assert error.status_code == 422
        assert "Stopped by tachograph: 1 tool error," in (error.error if api is OLLAMA_CHAT else error.message)
        if api is MESSAGES:
            assert (error.body["type"], error.body["error"]["code"]) == ("error", "error_cap")
    assert len(backend.received) == len(CALLERS)


def test_each_client_raises_a_cut_in_a_stream_or_before_the_headers_of_one_body(serve, backend):
    def reply(received):
        api, cause = BY_PATH[received.path], received.json["model"]
        if cause == "body":
            return [Head(content_type="application/json"), json.dumps(api.whole("Fine.")).encode()[:40], HANG]
        head, *events = api.unfinished(*(CIRCLE if cause == "loop" else ["Let me", " see"]))
        # In one write, so that a busy machine adds no stall of its own. It ends with half of an event.
        return [head, b"".join(events[:-2] if cause == "first_token_timeout" else events) + events[-1][:30], HANG]

    def error(case):
        api, cause = case
        return error_of(api, f"{proxy.url}/s/{api.name}-{cause}", api.request(model=cause), stream=cause != "body")

    backend.reply, proxy = reply, serve("--cut-loops", "--stall-timeout", "0.5", "--first-token-timeout", "3")
    cases = [(api, cause) for cause in ("loop", "first_token_timeout", "stall_timeout", "body") for api in SPEAKERS]
    # The loops go one by one: they take no time, and the clients' lazy imports are not safe in threads.
    errors = list(map(error, cases[: len(SPEAKERS)]))
    with ThreadPoolExecutor(len(cases)) as pool:
        errors += pool.map(error, cases[len(SPEAKERS) :])

    recorded = {exchange.session: exchange for exchange in proxy.exchanges(len(cases))}
    for (api, cause), raised in zip(cases, errors, strict=True):
        exchange = recorded[f"{api.name}-{cause}"]
        assert "Stopped by tachograph" in str(raised), (api, cause)
        assert (exchange.stop.code, exchange.status) == ("stall_timeout" if cause == "body" else cause, 200)
        assert (getattr(raised, "status_code", None) == 422) == (cause == "body"), (api, cause)
    assert [received.freed.wait(20) for received in backend.received] == [True] * len(cases)


def test_a_cut_response_ends_with_the_error_event_of_the_specification(serve, backend):
    head, *events = RESPONSES.unfinished("Let me", " see")
    backend.reply = [head, b"".join(events) + events[-1][:-20], HANG]
    answer = serve("--stall-timeout", "0.2").send(RESPONSES.request(), path=RESPONSES.path)
    name, data = answer.body.removeprefix(b"".join(events)).split(b"\ndata: ")
    event = ResponseErrorEvent.model_validate_json(data)
    assert (name, event.code, event.sequence_number) == (b"event: error", "stall_timeout", len(events))


def test_stop_as_text_is_an_ordinary_answer_to_each_client(serve, backend):
    proxy = serve("--max-turns", "1", "--stop-as-text")
    for api in SPEAKERS:
        backend.reply, root = api.steps("Fine."), f"{proxy.url}/s/{api.name}"
        assert ask(api, root, api.request()) == "Fine."
        for stream in (True, False):
            assert ask(api, root, api.request(), stream).startswith("Stopped by tachograph: 2 turns"), api
    with openai.OpenAI(base_url=f"{proxy.url}/s/responses/v1", api_key="any", max_retries=0) as client:
        with client.responses.stream(model="m", input="Go", tools=RESPONSES.request()["tools"]) as events:
            assert events.get_final_response().output_text.startswith("Stopped by")
        assert client.responses.create(model="m", input="Go", previous_response_id="resp_1").id == "resp_1"
        with pytest.raises(openai.UnprocessableEntityError, match="Stopped by"):
            client.embeddings.create(model="m", input="a")


@pytest.mark.parametrize("api", [api for api in APIS if api.can_be_a_turn], ids=lambda api: api.name)
@pytest.mark.parametrize("stream", [True, False])
def test_every_api_has_an_answer_of_its_own_that_reads_back_whole(api, stream):
    stop = Stop("budget", "enough")
    request = api.read_request({"stream": stream})
    own = stop_as_text(stop, request, api)
    reply = read_reply(exchange_of(chunks=[own.body], path=api.path), request)
    assert (reply.content, reply.finish_reason, reply.streamed, reply.quirks) == (stop.message, "stop", stream, {})
    if api.name == "messages" and not stream:
        import_module("anthropic.types").Message.model_validate_json(own.body)


def test_a_backend_that_is_down_is_told_in_each_clients_shape(serve):
    proxy = serve(url=dead_url())
    assert error_of(OLLAMA_CHAT, proxy.url).error.startswith("tachograph: cannot reach")
    assert error_of(MESSAGES, proxy.url).body["type"] == "error"


def test_the_backends_key_and_overrides_reach_a_messages_server(serve, backend):
    backend.reply = MESSAGES.steps("Fine.")
    proxy = serve("--seed", "1", "--max-tokens", "9", env={"TACHOGRAPH_BACKEND_KEY": "backend-key"})
    for _ in range(2):
        ask(MESSAGES, proxy.url, MESSAGES.request())
    sent = backend.received[0]
    assert (sent.headers.get_all("x-api-key"), sent.headers["Authorization"]) == (["backend-key"], "Bearer backend-key")
    assert sent.json["max_tokens"] == 9
    assert proxy.log.count("/v1/messages has no field for --seed") == 1
