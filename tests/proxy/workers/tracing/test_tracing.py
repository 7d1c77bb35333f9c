import inspect
import json
import os
import re
import sys
import time

import psutil
import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from proxy.workers.tracing import span as span_module
from tests.support.backend import HANG, document
from tests.support.collector import ACCEPTED, Collector
from tests.support.command import cli, without
from tests.support.model_servers import loading
from tests.support.ports import reserved_port
from tests.support.processes import eventually, stored
from tests.support.wire import (
    CHAT,
    ROLE,
    call,
    call_reply,
    called,
    content,
    ending,
    request,
    result,
    system,
    usage,
    user,
)

AT_ONCE = {"OTEL_BSP_SCHEDULE_DELAY": "20"}
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
CLIENT, ERROR = 3, 2


@pytest.fixture(autouse=True)
def _no_variables_of_the_developer(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OTEL_", "TRACEPARENT", "TRACESTATE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def collector():
    collector = Collector()
    yield collector
    collector.close()


@pytest.fixture
def traced(serve, collector):
    return lambda *arguments, env=None: serve("--otlp-endpoint", collector.url, *arguments, env=AT_ONCE | (env or {}))


def test_every_gen_ai_name_is_one_of_the_conventions():
    ours = set(re.findall(r"gen_ai\.[\w.]+", inspect.getsource(span_module)))
    assert len(ours) > 20
    assert ours <= {name for name in vars(gen_ai_attributes).values() if isinstance(name, str)}


def test_a_span_has_the_turns_true_times_and_figures(traced, backend, collector, new_backend):
    aux = new_backend()
    proxy = traced("--backend", f"aux={aux.url}")
    aux.reply = [0.1, ROLE, 0.1, content("a"), 0.1, content("b"), ending(usage=usage(130, 2, cached=100))]
    before = time.time_ns()
    proxy.send(request(model="small", temperature=1, seed=7, max_tokens=50, top_p="x"), "one", f"/b/aux{CHAT}")
    after = time.time_ns()

    (span,), (exchange,) = collector.spans(), proxy.exchanges()
    assert (span.proto.name, span.proto.kind, span.proto.status.code) == ("chat small", CLIENT, 0)
    assert (collector.received[0].path, span.resource["service.name"]) == ("/v1/traces", "tachograph")
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.conversation.id": "one",
        "gen_ai.request.model": "small",
        "gen_ai.request.temperature": 1.0,
        "gen_ai.request.seed": 7,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.model": "m",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 130,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.usage.cache_read.input_tokens": 100,
        "server.address": "127.0.0.1",
        "server.port": int(aux.url.rpartition(":")[2]),
        "tachograph.backend": "aux",
        "tachograph.exchange.id": exchange.id,
        "tachograph.ttft_s": exchange.ttft_s,
    }.items() <= span.attributes.items()
    assert {"gen_ai.request.top_p", "error.type"}.isdisjoint(span.attributes)
    start, (first_token,), end = span.proto.start_time_unix_nano, span.proto.events, span.proto.end_time_unix_nano
    assert before < start < start + 0.2e9 < first_token.time_unix_nano < end < after
    assert (end - first_token.time_unix_nano) / 1e9 == pytest.approx(exchange.duration_s - exchange.ttft_s, abs=1e-5)
    first_chunk_s = span.attributes.get("gen_ai.response.time_to_first_chunk")
    assert (
        first_chunk_s is None if exchange.suspect else 0.1 < first_chunk_s <= (first_token.time_unix_nano - start) / 1e9
    )


def troubled_session(proxy, backend):
    """Every piece of text holds the word PRIVATE."""
    calls = [call(arguments={"title": "PRIVATE book"}), call("nope", {"PRIVATE": 1}, "c2")]
    history = [system("PRIVATE rules"), user("PRIVATE wish \ud800 sk-abcdefgh12345678ABCD")]
    backend.reply = call_reply(*calls)
    proxy.send(request(*history))
    backend.reply = document({"error": "PRIVATE quote"}, 503)
    proxy.send(request(*history, called(*calls), result("PRIVATE page"), result({"error": "PRIVATE path"}, "c2")))
    backend.reply = [ROLE, *[content("PRIVATE once more, then. ")] * 200, HANG]
    proxy.send(request(user("PRIVATE other")))
    backend.close()
    proxy.send(request(user("PRIVATE last")))


def test_calls_findings_errors_and_stops_show_without_any_text(traced, backend, collector):
    troubled_session(traced("--cut-loops"), backend)
    asked, refused, cut, unreachable = spans = collector.spans(4)

    good, bad = ({"gen_ai.tool.name": n, "gen_ai.tool.call.id": i} for n, i in (("find_book", "c1"), ("nope", "c2")))
    finding = {"tachograph.finding.fault": "model", "gen_ai.tool.name": "nope"}
    assert asked.events[1:] == [
        ("tool_call", good | {"tachograph.call.valid": True}),
        ("tool_call", bad | {"tachograph.call.valid": False}),
        ("finding", finding | {"tachograph.finding.kind": "unknown_tool"}),
    ]
    assert refused.events == [
        ("tool_result", good | {"tachograph.call.status": "ok"}),
        ("tool_result", bad | {"tachograph.call.status": "failed"}),
        ("finding", finding | {"tachograph.finding.kind": "tool_error"}),
    ]
    assert cut.events[-1] == ("stop", {"tachograph.stop.code": "loop"})
    assert [span.attributes.get("error.type") for span in spans] == [None, "503", "loop", "unreachable"]
    assert [span.proto.status.code for span in spans] == [0, ERROR, ERROR, ERROR]
    assert "cannot reach the backend" in unreachable.proto.status.message
    assert "gen_ai.usage.output_tokens" not in asked.attributes
    assert not any(b"private" in received.body.lower() for received in collector.received)


def test_text_is_sent_on_request_masked_and_bounded(traced, backend, collector):
    proxy = traced("--cut-loops", "--otlp-text")
    proxy.send(request(*[user(f"{number} " + "x" * 100_000) for number in range(30)]))
    troubled_session(proxy, backend)
    long, asked, refused, cut, _ = collector.spans(5)

    kept = json.loads(long.attributes["gen_ai.input.messages"])
    assert (len(kept) + long.attributes["tachograph.input.omitted_messages"], long.proto.ByteSize() < 70_000) == (
        30,
        True,
    )
    assert kept[-1]["parts"][0]["content"].startswith("29 x")
    assert json.loads(asked.attributes["gen_ai.input.messages"]) == [
        {"role": "system", "parts": [{"type": "text", "content": "PRIVATE rules"}]},
        {"role": "user", "parts": [{"type": "text", "content": "PRIVATE wish \ufffd [masked]"}]},
    ]
    (answer,) = json.loads(asked.attributes["gen_ai.output.messages"])
    made = {"type": "tool_call", "id": "c1", "name": "find_book", "arguments": '{"title": "PRIVATE book"}'}
    assert (answer["finish_reason"], answer["parts"][0]) == ("tool_call", made)
    page = {"type": "tool_call_response", "id": "c1", "response": "PRIVATE page"}
    assert json.loads(refused.attributes["gen_ai.input.messages"])[3]["parts"] == [page]
    assert refused.proto.status.message == "HTTP 503: PRIVATE quote"
    assert "is repeating" in cut.proto.status.message
    assert not any(b"sk-abcdefgh" in received.body for received in collector.received)


def test_traceparent_is_honoured_with_its_sampling_flag(traced, backend, collector):
    proxy = traced()
    for traceparent in (f"00-{TRACE}-{PARENT}-00", f"00-{TRACE}-{PARENT}-01", f"00-{'0' * 32}-{PARENT}-01", "nonsense"):
        proxy.send(headers={"traceparent": traceparent, "tracestate": "a=1"})
        assert backend.received[-1].headers["traceparent"] == traceparent
    proxy.get("/v1/models")
    eventually(lambda: proxy.metric("spans_total") == 4)
    assert [proxy.metric("spans_total", result=result) for result in ("sent", "unsampled", "lost")] == [3, 1, 0]
    child, *roots = (span.proto for span in collector.spans(3))
    assert (child.trace_id.hex(), child.parent_span_id.hex(), child.trace_state) == (TRACE, PARENT, "a=1")
    assert [(root.parent_span_id, root.trace_id.hex() in (TRACE, "0" * 32)) for root in roots] == [(b"", False)] * 2


def test_the_standard_variables_apply_once_spans_are_on(serve, collector):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.url}/base/",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-key=k%201,not-a-pair-s3cret",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_SERVICE_NAME": "lab",
        "OTEL_RESOURCE_ATTRIBUTES": "team=a",
        "OTEL_TRACES_SAMPLER": "parentbased_always_off",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
    }
    for arguments, more in (((), {}), (("--otlp",), {"OTEL_SDK_DISABLED": "true"}), (("--otlp",), {})):
        assert not collector.received
        proxy = serve(*arguments, env=env | more)
        proxy.send(), proxy.send(headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
        # The SDK's delay has not passed, so it is the exit that sends them.
        assert proxy.stop() == 0
    (span,), (received,) = collector.spans(), collector.received
    assert (received.path, received.headers["x-key"], received.body[:2]) == ("/base/v1/traces", "k 1", b"\x1f\x8b")
    assert (span.resource["service.name"], span.resource["team"]) == ("lab", "a")
    assert "hello" in span.attributes["gen_ai.input.messages"]
    assert ("is not name=value" in proxy.log, "s3cret" in proxy.log, "did not reach" in proxy.log) == (
        True,
        False,
        False,
    )


def test_run_sends_its_spans_under_the_callers_trace_before_it_exits(backend, collector, captures):
    script = "import sys, urllib.request as u; u.urlopen(sys.argv[1] + '/chat/completions', b'{}').read()"
    options = ("--backend", backend.url, "--captures", captures, "--otlp-endpoint", f"{collector.url}/v1/traces")
    done = cli(
        "run", *options, "--", sys.executable, "-c", script, "{url}", env={"TRACEPARENT": f"00-{TRACE}-{PARENT}-01"}
    )
    assert (done.returncode, [received.path for received in collector.received]) == (0, ["/v1/traces"]), done.stderr
    assert collector.spans()[0].proto.trace_id.hex() == TRACE


def test_a_collector_that_hangs_harms_nothing_and_every_lost_span_is_counted(traced, collector, captures):
    collector.reply = [HANG]
    proxy = traced(env={"OTEL_BSP_MAX_QUEUE_SIZE": "3", "OTEL_EXPORTER_OTLP_TIMEOUT": "1000"})
    assert {proxy.send().status for _ in range(8)} == {200}
    eventually(lambda: collector.received and proxy.metric("spans_total", result="lost") == 5)
    children = psutil.Process(proxy.process.pid).children()
    assert (proxy.stop(), len(stored(captures))) == (0, 8)
    assert (proxy.log.count("Spans are not reaching"), "8 of this proxy's spans did not reach" in proxy.log) == (
        1,
        True,
    )
    assert [child.is_running() for child in children] == [False, False]


def test_a_dead_collector_is_named_without_its_password(serve):
    port = reserved_port()
    env = AT_ONCE | {"OTEL_EXPORTER_OTLP_TIMEOUT": "2"}
    proxy = serve("--otlp-endpoint", f"http://me:s3cret@127.0.0.1:{port}?key=s3cret", env=env)
    assert proxy.send().status == 200
    eventually(lambda: proxy.metric("spans_total", result="lost") == 1)
    assert proxy.stop() == 0
    assert f"not reaching http://127.0.0.1:{port}/v1/traces, and recording goes on: connection refused" in proxy.log
    assert "s3cret" not in proxy.log


def test_spans_resume_after_a_refusal_and_after_the_exporters_death(traced, collector):
    collector.reply = document({}, 401)
    proxy = traced()
    proxy.send()
    eventually(lambda: "401" in proxy.log.partition("Spans are not reaching")[2])
    collector.reply = ACCEPTED
    (exporter,) = [
        child for child in psutil.Process(proxy.process.pid).children() if "proxy.workers.tracing" in child.cmdline()
    ]
    exporter.kill()
    eventually(lambda: "is being restarted" in proxy.log)
    proxy.send()
    eventually(lambda: "Spans are reaching" in proxy.log)
    assert [proxy.metric("spans_total", result=result) for result in ("sent", "lost")] == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (("--otlp-endpoint", "localhost:4318"), {}, "--otlp-endpoint must be a collector's HTTP address"),
        (("--otlp",), {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "usually on port 4318"),
        (("--otlp-text",), {}, "add --otlp"),
    ],
)
def test_a_mistake_gets_one_line_with_its_cause(arguments, env, cause):
    done = cli("serve", "--backend", "http://127.0.0.1:9", *arguments, env=env)
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True), done.stderr


def test_without_the_extra_the_flag_names_it(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['opentelemetry'] = None")
    done = cli(
        "serve", "--backend", "http://127.0.0.1:9", "--otlp", under=without("opentelemetry", "opentelemetry.sdk")
    )
    assert (done.returncode, done.stderr.count("\n"), "'.[otlp]'" in done.stderr) == (1, 1, True), done.stderr
    assert serve(env={"PYTHONPATH": str(tmp_path)}).send().status == 200


def test_each_api_has_its_operation_provider_and_usage(traced, backend, collector):
    proxy, asked = traced("--otlp-text"), {"model": "m", "messages": [user("Hi")], "stream": False}
    counts = {"input_tokens": 5, "output_tokens": 2}
    text = {"type": "output_text", "text": "Yes"}
    replies = {
        "/v1/messages": {
            "type": "message",
            "content": [text | {"type": "text"}],
            "stop_reason": "end_turn",
            "usage": counts,
        },
        "/v1/responses": {
            "object": "response",
            "status": "completed",
            "output": [{"type": "message", "content": [text]}],
            "usage": counts,
        },
        "/api/chat": {"message": {"content": "Yes"}, "done": True, "prompt_eval_count": 5, "eval_count": 2},
        "/v1/completions": {"choices": [{"text": "Yes", "finish_reason": "stop"}], "usage": usage(5, 2)},
        "/v1/embeddings": {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 5}},
    }
    for path, reply in replies.items():
        backend.reply = document(reply)
        proxy.send(asked | {"input": "Hi", "prompt": "Hi"}, path=path)
    spans = collector.spans(len(replies))
    assert [(span.proto.name, span.attributes["gen_ai.provider.name"]) for span in spans] == [
        ("chat m", "anthropic"),
        ("chat m", "openai"),
        ("chat m", "ollama"),
        ("text_completion m", "openai"),
        ("embeddings m", "openai"),
    ]
    assert {(span.attributes["gen_ai.usage.input_tokens"], span.proto.status.code) for span in spans} == {(5, 0)}
    assert ["Yes" in span.attributes.get("gen_ai.output.messages", "") for span in spans] == [True] * 4 + [False]


def test_a_models_load_is_in_the_span_and_the_metrics(traced, backend, collector):
    backend.reply = [*loading(0.1), content("a"), ending()]
    proxy = traced()
    proxy.send(request())
    (span,), (exchange,) = collector.spans(), proxy.exchanges()
    assert span.attributes["tachograph.load_s"] == exchange.load_s > 0
    counted = re.findall(r"(?m)^tachograph_model_load_seconds_total\S* (\S+)$", proxy.get("/metrics").body.decode())
    assert list(map(float, counted)) == ([] if exchange.suspect else [pytest.approx(exchange.load_s)])
