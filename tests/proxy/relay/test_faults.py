"""What goes wrong on the wire."""

import gzip
import itertools
import os
import random
import signal
import socket
import threading
import time
from contextlib import closing

import psutil
import pytest

from tests.support.backend import DIE, HANG, RESET
from tests.support.processes import eventually, stored
from tests.support.wire import CHAT, content, request, text_reply, user


@pytest.mark.parametrize("guards", [(), ("--stall-timeout", "1m")], ids=["plain", "guarded"])
@pytest.mark.parametrize("end", [[DIE], [0.2, RESET]], ids=["dies", "resets"])
def test_a_backend_that_breaks_off(serve, backend, end, guards):
    sent = [*(content(f"{n} ") for n in range(300)), content("half an event")[:40]]
    backend.reply = [*sent, *end]
    proxy = serve(*guards)
    answer = proxy.send()
    assert (answer.body, answer.is_broken) == (b"".join(sent), True)
    (exchange,) = proxy.exchanges()
    assert (exchange.outcome, exchange.response_body) == ("truncated", answer.body)


def test_bytes_that_come_with_the_backends_death_are_not_lost(serve, backend):
    chunks, is_frozen, is_sent = text_reply("a", "b")[:-1], threading.Event(), threading.Event()

    def reply(_):
        is_frozen.wait(60)
        yield from chunks
        is_sent.set()
        yield DIE

    backend.reply = reply
    proxy = serve()
    with closing(proxy.open()) as connection:
        eventually(lambda: backend.received)
        # While the proxy is frozen, the headers, the body and the close all queue up for one read.
        proxy.process.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(proxy.process.pid).status() == psutil.STATUS_STOPPED)
        is_frozen.set()
        assert is_sent.wait(60)
        # Past the proxy's next check of itself, by more than 50 ms.
        time.sleep(0.2)
        proxy.process.send_signal(signal.SIGCONT)
        assert connection.getresponse().read(len(b"".join(chunks))) == b"".join(chunks)
    (exchange,) = proxy.exchanges()
    assert (exchange.content, exchange.suspect) == ("ab", ["the proxy itself ran more than 50 ms late"])


def test_a_reset_before_the_reply_is_named_as_one(serve, backend):
    backend.reply = [RESET]
    assert serve().send().error["message"].endswith("connection reset by peer")


def test_a_client_that_is_a_little_slow_does_not_skew_the_timing(serve, backend):
    backend.reply = [*(content(f"{n:1000}") for n in range(3000)), *text_reply()]
    proxy = serve()
    with closing(proxy.open()) as connection:
        (exchange,) = proxy.exchanges()
        assert connection.getresponse().read() == exchange.response_body
    assert exchange.outcome == "ok"
    assert not any("client" in doubt for doubt in exchange.suspect)


@pytest.mark.fresh_start
@pytest.mark.long
def test_a_client_that_stops_reading_is_dropped_in_bounded_memory(serve, backend):
    backend.reply = lambda _: itertools.repeat(content("x" * 60_000))
    proxy = serve()
    before = proxy.memory_mb
    with closing(proxy.open()):
        time.sleep(2)
        assert proxy.memory_mb < before + 80
        assert backend.received[0].freed.wait(90)
    (exchange,) = proxy.exchanges()
    assert exchange.outcome == "client_left"
    assert any("client read slowly" in doubt for doubt in exchange.suspect)


def test_odd_bodies_are_relayed_as_they_are_and_recorded(serve, backend):
    picture = {"type": "image_url", "image_url": {"url": random.Random(0).randbytes(16 << 20).hex()}}
    bodies = {
        "text": (b"\xff\x00 not JSON", {}),
        "empty": (b"", {}),
        "list": (b"[1]", {}),
        "types": (b'{"model": [], "messages": {"a": 1}, "tools": 5, "stream": "yes", "tool_choice": []}', {}),
        "deep": (b'{"messages": ' + b"[" * 200_000 + b"]" * 200_000 + b"}", {}),
        "gzip": (gzip.compress(b'{"model": "packed"}'), {"Content-Encoding": "gzip"}),
        "not-gzip": (b"{}", {"Content-Encoding": "gzip"}),
        "bomb": (gzip.compress(bytes(1 << 20)) * 2000, {"Content-Encoding": "gzip"}),
        "images": (request(user([picture])), {}),
    }
    proxy = serve("--max-errors", "3")
    for name, (body, headers) in bodies.items():
        assert proxy.send(body, name, headers=headers).body == b"".join(text_reply())
    assert proxy.stop() == 0
    exchanges = {exchange.session: exchange for exchange in stored(proxy.captures)}
    assert [exchange.request_body for exchange in exchanges.values()] == [got.body for got in backend.received]
    assert all(exchanges[name].request_body == body for name, (body, _) in bodies.items() if name != "images")
    assert {exchange.content for exchange in exchanges.values()} == {"Fine."}
    assert exchanges["gzip"].model == "packed"
    assert "more than 128 MB" in exchanges["bomb"].not_analysed


def test_a_request_past_the_limit_is_refused_before_it_is_read(serve, backend):
    proxy = serve()
    answer = proxy.send(b"", headers={"Content-Length": str((128 << 20) + 1)})
    assert (answer.status, answer.error["code"], backend.received) == (413, "request_too_large", [])


def test_a_chunked_request_past_the_limit(serve):
    assert serve("--max-body", "1MB").send(iter([bytes(1 << 19)] * 3)).status == 413


def test_large_requests_that_are_abandoned_give_their_memory_back(serve):
    proxy = serve("--max-body", "20MB")
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {20 << 20}\r\n\r\n".encode()
    for _ in range(5):
        with socket.create_connection(("127.0.0.1", proxy.port)) as upload:
            upload.sendall(head + bytes(2 << 20))
    assert proxy.send(bytes(19 << 20)).status == 200


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_for_a_bounded_time_and_stores_everything(serve, backend, number):
    backend.reply = lambda got: [content("begun"), *([HANG] if b"endless" in got.body else [1, *text_reply()])]
    proxy = serve("--drain-timeout", "3")
    with closing(proxy.open(request(user("short")))) as short, closing(proxy.open(request(user("endless")))):
        eventually(lambda: len(backend.received) == 2)
        os.killpg(proxy.process.pid, number)
        assert short.getresponse().read().endswith(b"[DONE]\n\n")
        assert proxy.process.wait(30) == 0
    assert sorted((e.outcome, e.content) for e in stored(proxy.captures)) == [
        ("interrupted", "begun"),
        ("ok", "begunFine."),
    ]
