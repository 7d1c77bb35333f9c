"""The official clients on real servers, in each API that they serve."""

import json

import anthropic
import ollama as ollama_client
import openai
import pytest

from tests.support.apis import COMPLETIONS, FUNCTIONS, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES
from tests.support.bench import kinds
from tests.support.clients import ask, client_errors
from tests.support.command import cli_json
from tests.support.processes import stored
from tests.support.read_times import assert_the_decode_rate_is_of_the_later_tokens
from tests.support.wire import TOOLS, user

pytestmark = [pytest.mark.real, pytest.mark.model]

TASK = user(json.dumps({"name": "find_book", "arguments": {"title": "Dune"}}))
FAILURE = json.dumps({"error": "the shelf is locked"})
STEADY = ("--temperature", "0", "--max-tokens", "48", "--include-usage")


def by_responses(root):
    with openai.OpenAI(base_url=f"{root}/v1", api_key="any", max_retries=0) as client:
        fields = {"model": "echo", "tools": [{"type": "function", **FUNCTIONS[0]}], "stream": True}
        (made,) = list(client.responses.create(input=[TASK], **fields))[-1].response.output
        output = {"type": "function_call_output", "call_id": made.call_id, "output": FAILURE}
        list(client.responses.create(input=[TASK, made.model_dump(exclude_none=True), output], **fields))


def by_messages(root):
    with anthropic.Anthropic(base_url=root, api_key="any", max_retries=0) as client:
        fields = {"model": "echo", "max_tokens": 48, "tools": MESSAGES.request()["tools"][:1]}
        with client.messages.stream(messages=[TASK], **fields) as events:
            (made,) = events.get_final_message().content
        output = {"type": "tool_result", "tool_use_id": made.id, "content": "It is locked", "is_error": True}
        client.messages.create(messages=[TASK, {"role": "assistant", "content": [made]}, user([output])], **fields)


def by_ollama(root):
    with ollama_client.Client(root) as client:
        answer = next(part.message for part in list(client.chat("echo", [TASK], tools=TOOLS[:1], stream=True)))
        client.chat(
            "echo", [TASK, answer, {"role": "tool", "tool_name": "find_book", "content": FAILURE}], tools=TOOLS[:1]
        )


@pytest.mark.parametrize("server", ["llama", "ollama"])
def test_a_tool_loop_in_each_api_is_read_capped_and_replayed(offline, request, serve, captures, server):
    url = request.getfixturevalue(server)
    proxy = serve("--max-errors", "0", "--total-timeout", "2m", *STEADY, url=url)
    agents = [by_responses, by_messages, *[by_ollama] * (server == "ollama")]
    for agent in agents:
        with pytest.raises(client_errors(), match="Stopped by tachograph: 1 tool error,"):
            agent(proxy.url)

    answered = proxy.exchanges(2 * len(agents))[::2]
    assert [session["errors"] for session in cli_json("sessions", "--captures", captures)] == [1] * len(agents)
    for exchange in answered:
        (made,) = exchange.tool_calls
        assert (made.name, json.loads(made.arguments), made.status) == ("find_book", {"title": "Dune"}, "failed")
        assert (exchange.finish_reason, exchange.findings, exchange.ttft_s > 0) == ("tool_calls", [], True)
    # One prompt, so one count, though llama-server has most of it cached for the Messages API.
    assert len({(exchange.prompt_tokens, exchange.completion_tokens) for exchange in answered}) == 1
    assert server == "ollama" or answered[1].cached_tokens > answered[1].prompt_tokens / 2

    options = ("--warmup", "0", "--cache", "verbatim", "--captures", captures)
    receipt = cli_json("replay", "--all", "--backend", f"real={url}", *options)
    assert [(row["outcome"], row["same_arguments"]) for row in receipt["rows"]] == [("ok", True)] * len(agents)


@pytest.mark.parametrize("server", ["llama", "ollama"])
def test_text_in_each_api_is_counted_and_timed(offline, request, serve, server):
    proxy = serve(*STEADY, url=request.getfixturevalue(server))
    apis = [RESPONSES, MESSAGES, COMPLETIONS, *[OLLAMA_CHAT, OLLAMA_GENERATE] * (server == "ollama")]
    bodies = [api.request(user("Tell a long story about a lighthouse."), model="echo") for api in apis]
    texts = [
        ask(api, proxy.url, {n: v for n, v in body.items() if n != "tools"})
        for api, body in zip(apis, bodies, strict=True)
    ]

    for exchange, text in zip(proxy.exchanges(len(apis)), texts, strict=True):
        assert (exchange.outcome, exchange.content) == ("ok", text)
        # The small model may repeat itself until the limit.
        assert kinds(exchange) in ([["token_limit"], ["loop"]] if exchange.completion_tokens == 48 else [[]])
        assert exchange.prompt_tokens > 5 < exchange.completion_tokens <= 48
        assert_the_decode_rate_is_of_the_later_tokens(proxy.captures, exchange)


def test_ollamas_embeddings_are_counted_and_its_blind_chain_is_found(ollama, serve):
    proxy = serve(url=ollama)
    with openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="any") as client, ollama_client.Client(proxy.url) as own:
        counts = [
            client.embeddings.create(model="echo", input="The tide came in").usage.prompt_tokens,
            own.embed("echo", "The tide came in").prompt_eval_count,
        ]
        first = client.responses.create(model="echo", input="Tell a story", max_output_tokens=4)
        client.responses.create(model="echo", input="Go on", max_output_tokens=4, previous_response_id=first.id)
    *embeddings, opening, chained = proxy.exchanges(4)
    assert [(exchange.prompt_tokens, exchange.duration_s > 0) for exchange in embeddings] == [(n, True) for n in counts]
    assert (chained.session, {*kinds(chained)} - {"token_limit"}) == (opening.session, {"context_truncated"})


@pytest.mark.parametrize("mode", ["codex_responses", "anthropic_messages"])
def test_hermes_completes_a_tool_loop_on_llama_server(llama, hermes, mode):
    hermes.configure({"default": "echo", "api_mode": mode})
    task = json.dumps({"name": "terminal", "arguments": {"command": "touch made.txt"}})
    done = hermes.run(task, "--backend", llama, "--max-turns", "4", "--temperature", "0", "--total-timeout", "2m")
    assert done.returncode == 0, done.stderr
    first, *_, last = [exchange for exchange in stored(hermes.captures) if exchange.role == "main"]
    assert (first.api in mode, last.outcome, last.finish_reason) == (True, "ok", "stop")
    assert first.tool_calls[0].status == ("ok" if (hermes.work / "made.txt").exists() else "failed")
