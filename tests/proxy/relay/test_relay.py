import gzip
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest
import trustme

from tests.support.backend import DIE, HANG, Head, document
from tests.support.bench import kinds
from tests.support.cases import CASES, chunks_of
from tests.support.ports import dead_url, reserved_port
from tests.support.processes import eventually, local_folder, stored
from tests.support.wire import (
    CHAT,
    ROLE,
    TOOLS,
    call,
    call_reply,
    called,
    completion,
    content,
    request,
    text_reply,
    usage,
    user,
)

ALL_GUARDS = ("--max-errors", "9", "--first-token-timeout", "1m", "--stall-timeout", "1m", "--cut-loops")


@pytest.mark.parametrize("guards", [(), ALL_GUARDS], ids=["plain", "guarded"])
def test_every_wire_case_passes_unchanged_and_is_read_rightly(serve, backend, guards):
    proxy = serve(*guards)
    for case in CASES:
        response, body = case["response"], json.dumps(case["request"], indent=1).encode()
        steps = [step for chunk in chunks_of(case) for step in (chunk, 0.002)]
        backend.reply = [
            Head(response["status"], response["content_type"]),
            *steps,
            *[DIE] * (response["end"] == "abort"),
        ]
        answer = proxy.send(body, case["id"])
        assert (answer.status, answer.body) == (response["status"], b"".join(chunks_of(case))), case["id"]
        assert (backend.received[-1].body, answer.is_broken) == (body, response["end"] == "abort")
    assert proxy.stop() == 0
    for case, exchange in zip(CASES, stored(proxy.captures), strict=True):
        calls = [{"name": made.name, "arguments": made.arguments} for made in exchange.tool_calls]
        read = {name: getattr(exchange, name) for name in case["expect"]} | {
            "findings": kinds(exchange),
            "tool_calls": calls,
        }
        assert {name: read[name] for name in case["expect"]} == case["expect"], case["id"]


def test_every_method_and_path_is_relayed_and_no_probe_is_a_turn(serve, backend):
    proxy = serve(url=f"{backend.url}/v1/")
    backend.reply = document(b'{"a": 1}', 404)
    for method in ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "HEAD"):
        for target in ("/api/tags", "/metrics", "/a%2Fb//c/../d?x=%7E&y=a+b"):
            answer = proxy.send(b"{}", "probing", target, method)
            assert (answer.status, answer.body) == (404, b"" if method == "HEAD" else b'{"a": 1}')
            assert (backend.received[-1].method, backend.received[-1].path) == (method, target)
    assert proxy.metric("requests_total") == 0
    assert proxy.stop() == 0
    assert stored(proxy.captures) == []


def test_headers_pass_and_none_is_added(serve, backend):
    proxy = serve()
    backend.reply = document(b"", 302, [("Location", "/next"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])
    sent = {"Authorization": "Bearer mine", "X-Own": "é".encode(), "X-Tachograph-Session": "by-header"}
    answers = [proxy.send(headers=sent | {"Connection": "X-Hop", "X-Hop": "1"}) for _ in range(2)]
    assert (answers[0].status, answers[0].headers.get_all("Set-Cookie")) == (302, ["a=1", "b=2"])
    assert len(backend.received) == 2
    got = backend.received[-1].headers
    assert set(got) == {"Host", "Accept-Encoding", "Content-Length", "Connection", "Authorization", "X-Own"}
    assert (got["Authorization"], got["X-Own"].encode("latin-1").decode()) == ("Bearer mine", "é")
    assert proxy.exchanges()[0].session == "by-header"


def test_each_chunk_is_forwarded_as_it_arrives_and_leaving_frees_the_backend(serve, backend):
    backend.reply = [content("first"), HANG]
    proxy = serve()
    with closing(proxy.open()) as connection, connection.getresponse() as response:
        assert response.read1() == content("first")
    assert backend.received[0].freed.wait(60)
    assert [(exchange.outcome, exchange.content) for exchange in proxy.exchanges()] == [("client_left", "first")]


def test_leaving_during_a_silent_prefill_frees_the_backend(serve, backend):
    backend.reply = [HANG]
    proxy = serve()
    with closing(proxy.open()):
        eventually(lambda: backend.received)
        assert proxy.metric("requests_in_flight") == 1
    assert backend.received[0].freed.wait(60)
    assert [(exchange.outcome, exchange.status) for exchange in proxy.exchanges()] == [("client_left", None)]


def test_leaving_after_the_last_event_is_no_fault(serve, backend):
    backend.reply = [b"".join(text_reply()), HANG]
    proxy = serve()
    with closing(proxy.open()) as connection, connection.getresponse() as response:
        response.read1()
    assert proxy.exchanges()[0].outcome == "ok"


def test_a_backend_that_is_down_is_a_recorded_502(serve):
    url = dead_url()
    proxy = serve(url=url)
    answer = proxy.send()
    assert (answer.status, answer.error["code"]) == (502, "backend_unreachable")
    assert f"{url}: connection refused" in answer.error["message"]
    (exchange,) = proxy.exchanges()
    assert (exchange.outcome, exchange.status, exchange.made_by_proxy) == ("backend_error", 502, True)
    assert url in exchange.error


def test_https_is_verified(serve, new_backend, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    backend = new_backend(tls=context)
    assert serve(url=backend.url, env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")}).send().body == b"".join(text_reply())
    assert "certificate is not trusted" in serve(url=backend.url).send().error["message"]


def test_the_backend_key_replaces_the_clients_and_no_credential_is_kept(serve, backend):
    proxy = serve(env={"TACHOGRAPH_BACKEND_KEY": "SECRET-backend", "http_proxy": "http://127.0.0.1:9"})
    backend.reply = [Head(headers=[("Set-Cookie", "id=SECRET-cookie")]), *text_reply()]
    headers = {"Authorization": "Bearer SECRET-client", "X-Odd-Name": "SECRET-odd", "Cookie": "SECRET-jar"}
    proxy.send(path=f"{CHAT}?key=SECRET-query&SECRET-bare&api-version=1", headers=headers)
    assert backend.received[0].headers["Authorization"] == "Bearer SECRET-backend"
    down = serve(url=f"http://name:SECRET-password@127.0.0.1:{reserved_port()}")
    assert b"SECRET" not in down.send(path=f"{CHAT}?key=SECRET-query").body
    proxy.stop(), down.stop()
    assert stored(proxy.captures)[0].path == f"{CHAT}?key=[redacted]&[redacted]&api-version=1"
    assert "SECRET" not in proxy.log + down.log + repr(
        [(e.request_headers, e.response_headers) for e in stored(proxy.captures)]
    )
    assert not [
        path for path in local_folder(proxy.captures).rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()
    ]


def test_a_key_that_the_backend_quotes_reaches_the_client_but_not_the_record(serve, backend):
    backend.reply = document({"error": {"message": "Bad key: sk-SECRET-123"}}, 401)
    proxy = serve()
    assert b"sk-SECRET-123" in proxy.send(headers={"Authorization": "Bearer sk-SECRET-123"}).body
    assert proxy.exchanges()[0].response_body == b'{"error": {"message": "Bad key: *************"}}'
    backend.reply = document({"error": "Bad keys: in%2Bthe-query in+the-query in-a-header, for a-long-model"}, 401)
    proxy.send(path=f"{CHAT}?key=in%2Bthe-query&model=a-long-model", headers={"x-goog-api-key": "in-a-header"})
    assert proxy.exchanges(2)[1].error.replace("*", "").endswith("Bad keys:   , for a-long-model")


def test_malformed_requests_leave_no_key_in_the_log(serve):
    proxy = serve()
    with socket.create_connection(("127.0.0.1", proxy.port)) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization Bearer SECRET\r\n\r\n")
        assert b" 400 " in raw.recv(100)
    assert proxy.send().status == 200
    proxy.stop()
    assert "SECRET" not in proxy.log


def test_expect_100_continue_and_a_chunked_request(serve, backend):
    with socket.create_connection(("127.0.0.1", serve().port), timeout=20) as raw:
        raw.sendall(
            b"POST /x HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        assert raw.recv(100).startswith(b"HTTP/1.1 100 ")
        raw.sendall(b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n")
        assert raw.recv(100).startswith(b"HTTP/1.1 200 ")
    assert backend.received[0].body == b"abc"


def test_the_official_client_gets_the_same_as_directly(serve, backend):
    def results(url):
        with openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0) as client:
            asked = {"model": "m", "messages": [user("Hi")], "tools": TOOLS}
            backend.reply = call_reply(call(), call("set_lamp", {"room": "hall"}, "c2"), usage=usage(9, 9))
            chunks = [chunk.model_dump() for chunk in client.chat.completions.create(**asked, stream=True)]
            backend.reply = document(gzip.compress(completion(called(call()))), headers=[("Content-Encoding", "gzip")])
            whole = client.chat.completions.create(**asked).model_dump()
            backend.reply = document({"object": "list", "data": [{"id": "m"}]})
            models = [model.id for model in client.models.list()]
            backend.reply = document({"error": {"message": "slow down"}}, 429, [("Retry-After", "7")])
            with pytest.raises(openai.RateLimitError) as refused:
                client.chat.completions.create(**asked)
            return chunks, whole, models, refused.value.body, refused.value.response.headers["Retry-After"]

    assert results(serve().url) == results(backend.url)


def test_more_than_a_hundred_streams_are_not_queued(serve, backend):
    backend.reply = [ROLE, HANG]
    proxy = serve()
    connections = [proxy.open() for _ in range(130)]
    eventually(lambda: len(backend.received) == 130)
    for connection in connections:
        connection.close()
    assert [exchange.outcome for exchange in proxy.exchanges(130)] == ["client_left"] * 130


def test_concurrent_streams_do_not_mix(serve, backend):
    backend.reply = lambda got: [
        step for _ in range(20) for step in (content(got.json["messages"][0]["content"]), 0.02)
    ]
    proxy = serve()
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda n: proxy.send(request(user(f"<{n}>")), f"s{n}"), range(20)))
    assert {e.session: e.content for e in proxy.exchanges(20)} == {f"s{n}": f"<{n}>" * 20 for n in range(20)}
