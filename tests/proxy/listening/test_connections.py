"""What clients do with their connections, and what the proxy's surroundings do to it."""

import http.client
import io
import json
import os
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support.backend import HANG, Head, document
from tests.support.ports import reserved_port
from tests.support.processes import COMMAND, eventually, stored
from tests.support.servers import DIRECT
from tests.support.wire import CHAT, content, request, text_reply

BODY = json.dumps(request()).encode()
WHOLE = b"".join(text_reply())
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit or /proc")


def post(*headers, version="1.1", body=BODY):
    lines = [f"POST {CHAT} HTTP/{version}", "Host: localhost", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


def connect(proxy, data=b""):
    client = socket.create_connection(("127.0.0.1", proxy.port), timeout=20)
    client.sendall(data)
    return client


def parsed(data):
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(data)))
    response.begin()
    return response.status, response.read()


def read_to_end(client):
    with client, client.makefile("rb") as reader:
        return reader.read()


def test_a_client_that_half_closes_gets_its_whole_reply(serve, backend):
    proxy = serve()
    cases = [
        (post(), text_reply()),
        (post(), [0.15, Head(), 0.15, *text_reply()]),
        (post(version="1.0"), [0.1, Head(), 0.1, *text_reply()]),
        (post("Expect: 100-continue"), [0.1, Head(length=len(WHOLE)), 0.1, WHOLE]),
    ]
    for data, backend.reply in cases:
        client = connect(proxy, data)
        client.shutdown(socket.SHUT_WR)
        assert parsed(read_to_end(client)) == (200, WHOLE)
    assert [exchange.outcome for exchange in proxy.exchanges(len(cases))] == ["ok"] * len(cases)


def test_a_half_close_may_come_late_or_after_several_requests(serve, backend):
    backend.reply, proxy = [Head(), 0.3, *text_reply()], serve()
    client = connect(proxy, post())
    head = client.recv(4096)
    client.shutdown(socket.SHUT_WR)
    assert parsed(head + read_to_end(client)) == (200, WHOLE)

    backend.reply = [0.1, *document({"n": 1})]
    client = connect(proxy, post() * 2 + b"GET /_tachograph/health HTTP/1.1\r\nHost: localhost\r\n\r\n")
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(client).count(b"HTTP/1.1 200 OK\r\n") == 3


@on_linux
def test_a_client_on_another_machine_may_half_close_after_a_head_that_is_not_chunked(serve, backend, tmp_path):
    # A system that does not say whose a socket is treats every client as one from elsewhere.
    machines = Path(__file__).parents[2] / "support" / "machines"
    proxy = serve(env={"PYTHONPATH": f"{machines}:{machines.parents[2]}", "STAND_IN_MACOS": str(tmp_path / "syncs")})
    for version, head in (("1.0", Head()), ("1.1", Head(length=len(WHOLE)))):
        backend.reply = [head, 0.2, WHOLE]
        client = connect(proxy, post(version=version))
        begun = client.recv(4096)
        client.shutdown(socket.SHUT_WR)
        assert parsed(begun + read_to_end(client)) == (200, WHOLE)


def test_half_a_request_is_not_waited_for(serve, backend):
    client = connect(serve(), post()[:-5])
    client.shutdown(socket.SHUT_WR)
    assert (read_to_end(client), backend.received) == (b"", [])


@pytest.mark.parametrize("begun", [[], [Head()]], ids=["before the head", "after the head"])
def test_a_client_that_half_closes_and_then_leaves_frees_the_backend(serve, backend, begun):
    backend.reply, proxy = [*begun, HANG], serve()
    with connect(proxy, post()) as client:
        client.shutdown(socket.SHUT_WR)
        eventually(lambda: backend.received)
        assert client.recv(4096).startswith(b"H")
    assert backend.received[0].freed.wait(20)
    assert proxy.exchanges()[0].outcome == "client_left"


@pytest.mark.parametrize("begun", [[], [Head()]], ids=["before the head", "after the head"])
def test_a_departure_is_seen_through_a_tunnel_that_passes_it_on_as_a_half_close(serve, backend, begun):
    backend.reply, proxy = [*begun, HANG], serve()
    with connect(proxy, post()) as tunnel:
        eventually(lambda: backend.received)
        assert not begun or tunnel.recv(4096).endswith(b"\r\n\r\n")
        tunnel.shutdown(socket.SHUT_WR)
        # A tunnel learns that its own client has gone only from the second write to it.
        assert tunnel.recv(1) + tunnel.recv(1) == (b"00" if begun else b"HT")
    assert backend.received[0].freed.wait(20)


def test_a_websocket_is_refused_and_an_offer_of_h2c_is_ignored(serve, backend):
    proxy = serve()
    for upgrade in ("websocket", "WebSocket", "h2c, websocket"):
        answer = proxy.get("/v1/responses", headers={"Connection": "keep-alive, Upgrade", "Upgrade": upgrade})
        assert (answer.status, answer.error["code"]) == (400, "websocket_unsupported")
    assert backend.received == []
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    with closing(http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=20)) as connection:
        for body in (BODY, iter([BODY[:9], BODY[9:]]), BODY):
            connection.request("POST", CHAT, body, offer)
            assert connection.getresponse().read() == WHOLE
    assert [(got.body, got.headers["Upgrade"]) for got in backend.received] == [(BODY, None)] * 3


def with_few_descriptors(proxy):
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (64, 64))
    return proxy


@on_linux
def test_clients_past_the_limit_of_descriptors_get_a_503_and_all_are_recorded(serve, backend):
    backend.reply, proxy = [content("begun"), HANG], with_few_descriptors(serve())
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(proxy.open())) for _ in range(100)]
        responses = [stack.enter_context(connection.getresponse()) for connection in connections]
        refused = [json.loads(response.read())["error"] for response in responses if response.status == 503]
        relayed = sum(response.status == 200 for response in responses)
        assert (relayed + len(refused), len(backend.received)) == (100, relayed)
        assert relayed > 0
        assert {(error["code"], "ulimit -n" in error["message"]) for error in refused} == {("too_many_clients", True)}
        assert proxy.metric("refusals_total", status="503") == len(refused)
        # The reserve is enough to start a process.
        assert proxy.get("/_tachograph/").status == 200
    own = [
        (each.status, each.outcome, "ulimit -n" in each.error) for each in proxy.exchanges(100) if each.made_by_proxy
    ]
    assert own == [(503, "interrupted", True)] * len(refused)
    backend.reply = text_reply()
    assert proxy.send().body == WHOLE
    eventually(lambda: "limit of 64 open files" in proxy.log)


@on_linux
def test_idle_connections_make_way_for_a_client_that_waits(serve):
    proxy = with_few_descriptors(serve())
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(proxy)) for _ in range(16)]
        assert proxy.send().body == WHOLE
        assert parsed(read_to_end(idle[0]))[0] == 503
    eventually(lambda: "New connections have to wait" in proxy.log)


@on_linux
def test_it_recovers_when_not_even_one_descriptor_was_left(serve):
    proxy = serve()
    limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    assert proxy.send().status == 200
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with closing(proxy.open()) as waiting:
        eventually(lambda: "New connections have to wait" in proxy.log)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, limits)
        assert waiting.getresponse().read() == WHOLE


def without_streams(redirections, *arguments):
    return ["sh", "-c", f'exec "$@" {redirections}', "sh", *COMMAND, *map(str, arguments)]


@on_linux
def test_serve_needs_no_standard_stream_and_gives_their_numbers_to_nothing_else(backend, captures):
    port = reserved_port()
    arguments = ("serve", "--backend", backend.url, "--port", port, "--captures", captures)
    with subprocess.Popen(without_streams("<&- >&- 2>&-", *arguments)) as proxy:
        try:
            eventually(lambda: any(held.laddr.port == port for held in psutil.Process(proxy.pid).net_connections()))
            with DIRECT.open(f"http://127.0.0.1:{port}{CHAT}", BODY, timeout=20) as response:
                assert response.read() == WHOLE
            pids = [proxy.pid, *(child.pid for child in psutil.Process(proxy.pid).children())]
            assert {str(Path(f"/proc/{pid}/fd/2").readlink()) for pid in pids} == {os.devnull}
            assert {str(Path(f"/proc/{proxy.pid}/fd/{n}").readlink()) for n in range(3)} == {os.devnull}
        finally:
            proxy.terminate()
    assert (proxy.returncode, [exchange.outcome for exchange in stored(captures)]) == (0, ["ok"])


def test_run_and_the_other_commands_need_no_standard_stream(captures, backend):
    agent = ("sh", "-c", "cat && echo out && echo err >&2 && exit 7")
    run = without_streams("<&- >&- 2>&-", "run", "--backend", backend.url, "--captures", captures, "--", *agent)
    assert subprocess.run(run, timeout=60).returncode == 7
    listing = without_streams(">&-", "sessions", "--json", "--captures", captures)
    assert subprocess.run(listing, timeout=60).returncode == 0
    failed = subprocess.run(without_streams("2>&-", "show", "nope", "--captures", captures), stdout=subprocess.PIPE)
    assert (failed.returncode, failed.stdout) == (2, b"")


def test_run_keeps_its_commands_status_when_nothing_reads_stderr(captures, backend):
    reader, writer = os.pipe()
    os.close(reader)
    run = [*COMMAND, "run", "--backend", backend.url, "--captures", str(captures), "--session", "new-name"]
    with os.fdopen(writer, "wb") as stderr:
        assert subprocess.run([*run, "--", "sh", "-c", "exit 7"], stderr=stderr, timeout=60).returncode == 7
