"""The connections to a backend, on real sockets."""

import asyncio
import re
import socket
import ssl
import struct
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import trustme
import uvloop

from captures.exchange import Ending, Exchange, header
from proxy.backend import Backend
from proxy.http.messages import ReplyParser
from proxy.relay import connector
from proxy.relay.downstream import BufferedReply
from proxy.relay.upstream import Transfer, Upstream
from proxy.settings import Cuts
from proxy.workers.recorder.capture import Capture
from tests.support.ports import reserved_port
from tests.support.wire import CHAT

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


class Pair:
    """A relay and its backend. The test plays the backend's side of each connection, on blocking sockets."""

    def __init__(self, listening, host, tls):
        self.listening, self.tls, self.accepted = listening, tls, []
        url = f"{'https' if tls else 'http'}://{host}:{listening.getsockname()[1]}"
        self.upstream = Upstream(Backend.parse(url), Cuts(), int, None, nullcontext)

    async def send(self, method="POST", path=CHAT, body=b"{}"):
        exchange, reply = Exchange(method, path, "", request_body=body), BufferedReply()
        await Transfer(self.upstream, Capture(exchange, 1 << 20), reply, None).run(path, [])
        body, headers = (reply.body, reply._head.headers) if reply.has_started else (None, None)
        return SimpleNamespace(ending=exchange.ending, error=exchange.error, body=body, headers=headers)

    def accept(self):
        connection = self.listening.accept()[0]
        connection.settimeout(60)
        self.accepted.append(self.tls.wrap_socket(connection, server_side=True) if self.tls else connection)
        return self.accepted[-1]

    def play(self, connection=None, answer=OK, closes=False, resets=False):
        """Answers one request, on a new connection unless one is given."""
        own, got = connection or self.accept(), b""
        own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while not got.endswith(b"{}"):
            got += (data := own.recv(1 << 16))
            assert data
        self.request = got
        own.sendall(answer)
        if resets:
            reset(own)
        elif closes:
            own.close()

    async def turn(self, answer=OK, closes=False, resets=False, **request):
        playing = asyncio.to_thread(self.play, None, answer, closes, resets)
        return (await asyncio.gather(self.send(**request), playing))[0]


@pytest.fixture
def with_pair(monkeypatch):
    def run(main, is_tls=False, host="127.0.0.1"):
        server = None
        if is_tls:
            authority, server = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(host).configure_cert(server)
            authority.configure_trust(client := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
            monkeypatch.setattr(connector, "tls_context", lambda: client)

        async def with_it():
            pair = Pair(listening, host, server)
            try:
                await main(pair)
            finally:
                for connection in pair.accepted:
                    connection.close()

        with socket.create_server(("127.0.0.1", 0)) as listening:
            listening.settimeout(60)
            uvloop.run(with_it())

    return run


@pytest.mark.parametrize("is_tls", [False, True], ids=["http", "https"])
def test_no_request_can_cross_the_reset_of_an_earlier_connection(with_pair, is_tls):
    async def main(pair):
        for _ in range(3):
            assert (await pair.turn()).body == b"ok"
            assert b"Connection: close" in pair.request
            sending = asyncio.create_task(pair.send())
            assert await asyncio.to_thread(pair.accepted[-1].recv, 1) == b""
            reset(pair.accepted[-1])
            await asyncio.to_thread(pair.play)
            assert (await sending).body == b"ok"

    with_pair(main, is_tls, host="localhost")


def test_a_name_with_several_addresses_is_reached_at_the_one_that_listens(with_pair):
    async def main(pair):
        async def two_addresses(_, port, **__):
            del asyncio.get_running_loop().getaddrinfo
            return [
                (socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", each)) for each in (reserved_port(), port)
            ]

        asyncio.get_running_loop().getaddrinfo = two_addresses
        assert (await pair.turn()).body == b"ok"

    with_pair(main, host="localhost")


@pytest.mark.parametrize("is_tls", [False, True], ids=["http", "https"])
@pytest.mark.parametrize("ending", ["closes", "resets"])
def test_a_request_that_the_backend_has_read_never_goes_twice(with_pair, is_tls, ending):
    async def main(pair):
        await pair.turn()
        sending = asyncio.create_task(pair.send())
        own = await asyncio.to_thread(pair.accept)
        pair.listening.close()
        await asyncio.to_thread(pair.play, own, b"", **{ending: True})
        assert (await sending).error.startswith("got no reply")

    with_pair(main, is_tls)


@pytest.mark.parametrize("is_tls", [False, True], ids=["http", "https"])
def test_a_reset_is_no_end_for_a_reply_of_unknown_length(with_pair, is_tls):
    async def main(pair):
        for ending, expected in (("closes", Ending.COMPLETE), ("resets", Ending.BROKEN)):
            got = await pair.turn(b"HTTP/1.0 200 OK\r\n\r\nok", **{ending: True})
            assert (got.ending, got.body) == (expected, b"ok")

    with_pair(main, is_tls)


@pytest.mark.parametrize("is_tls", [False, True], ids=["http", "https"])
def test_every_way_to_frame_a_reply(with_pair, is_tls):
    whole = [
        ("POST", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" + OK, False, b"ok"),
        ("POST", CHUNKED + b"1;x=y\r\no\r\n1 \r\nk\r\n0\r\nTrailer: 1\r\n\r\n", False, b"ok"),
        ("POST", CHUNKED + b"1\r\no\n1\r\nk\n0\r\n\r\n", False, b"ok"),
        ("POST", OK + b"HTTP/1.1 200 OK\r\n", False, b"ok"),
        ("POST", OK + b"junk", False, b"ok"),
        ("POST", b"HTTP/1.1 200\nContent-Length: 2\n\nok", False, b"ok"),
        ("POST", b"HTTP/1.0 200 OK\r\n\r\nok", True, b"ok"),
        ("POST", b"HTTP/1.1 204 No Content\r\n\r\n", False, b""),
        ("GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", False, b""),
        ("HEAD", OK, False, b""),
        ("HEAD", CHUNKED, False, b""),
    ]
    failed = [
        (OK[:-1], Ending.BROKEN, b"o"),
        (CHUNKED + b"1\r\no\r\n", Ending.BROKEN, b"o"),
        (CHUNKED + b"1\r\no\r\nno size\r\n", Ending.BROKEN, b"o"),
        (b"SSH-2.0\r\n", Ending.UNREACHABLE, None),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", Ending.UNREACHABLE, None),
    ]

    async def main(pair):
        for method, answer, closes, body in whole:
            got = await pair.turn(answer, closes, method=method)
            assert (got.ending, got.body) == (Ending.COMPLETE, body), answer
        for answer, ending, body in failed:
            got = await pair.turn(answer, closes=True)
            assert (got.ending, got.body) == (ending, body), answer

    with_pair(main, is_tls)


STATUS, LENGTH, CODING = b"HTTP/1.1 200 OK\r\n", b"Content-Length: 2\r\n", b"Transfer-Encoding: chunked\r\n"
BODY, CHUNKS = b"\r\nok", b"\r\n2\r\nok\r\n0\r\n\r\n"
# Each is accepted by httpx, curl or undici.
SLOPPY = [
    *(STATUS + line + b"\r\n" + LENGTH + BODY for line in (b"content-length: 2", b"Content-Length: 02,2")),
    *(STATUS + line + b"\r\n" + LENGTH + BODY for line in (b"Transfer-Encoding: identity", b"Transfer-Encoding:")),
    *(STATUS + line + b"\r\n" + LENGTH + BODY for line in (b"X : a", b": a", b"X Y: a", b"X\xe9: a", b" X: a")),
    *(STATUS + line + b"\r\n" + LENGTH + BODY for line in (b"X: a\rb", b"X: a\r", b"X: a\r\n b", b"X: a\x01")),
    *(STATUS + line + b"\r\n" + BODY for line in (b"Content-Length: 2, 2", b"Content-Length: +2", b"X : a")),
    *(STATUS + lines + CHUNKS for lines in (LENGTH + CODING, CODING + b"Content-Length: 1\r\n")),
    *(STATUS + line + b"\r\n" + CHUNKS for line in (b"Transfer-Encoding: chunked\t", b"Transfer-Encoding : chunked")),
    *(
        line + b"\r\n" + LENGTH + BODY
        for line in (b"HTTP/1.1  200  OK", b"http/1.1 200OK", b"HTTP/1.2 200", b"HTTP/2 200")
    ),
    *(head + b"\r\n\r\n" + OK for head in (b"HTTP/1.0 100 Continue", b"HTTP/1.1 100 Continue\r\nConnection: close")),
    STATUS + CODING + b"\r\n2\r\nok\r\n0\r\n" + LENGTH + b"\r\n",
]


@pytest.mark.parametrize("answer", SLOPPY)
def test_a_sloppy_head_reaches_the_client_in_good_form(with_pair, answer):
    async def main(pair):
        got = await pair.turn(answer, closes=True)
        assert (got.ending, got.body) == (Ending.COMPLETE, b"ok")
        assert header(got.headers, "content-length") in ("2", "")
        assert all(re.fullmatch(r"[A-Za-z-]+: [^\r\n]*", ": ".join(pair)) for pair in got.headers)

    with_pair(main)
    parser = ReplyParser()
    for place in range(len(answer)):
        parser.feed(memoryview(answer)[place : place + 1])
    parser.close()
    assert (parser.is_over, parser.head.status, parser.take()) == (True, 200, b"ok")


@pytest.mark.parametrize("lengths", [b"2, 3", b"2\r\nContent-Length: 1", b"-2", b"two", b"9" * 5000])
def test_a_length_in_doubt_is_not_guessed(with_pair, lengths):
    async def main(pair):
        got = await pair.turn(STATUS + b"Content-Length: %b\r\n" % lengths + BODY)
        assert got.error.endswith("its answer is not HTTP")

    with_pair(main)
