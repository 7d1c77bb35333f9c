"""A backend that answers and closes before it has read the request."""

import socket
import ssl
import threading
from contextlib import suppress

import pytest
import trustme

from tests.support.ports import reserved_port
from tests.support.wire import CHAT

BODY = bytes(6 << 20)
ERROR = b'{"error": {"message": "wrong key"}}'
ANSWERS = [
    b"HTTP/1.1 401 Unauthorized\r\nContent-Length: %d\r\n\r\n%b" % (len(ERROR), ERROR),
    b"HTTP/1.1 401 Unauthorized\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(ERROR), ERROR),
    b"HTTP/1.0 401 Unauthorized\r\n\r\n" + ERROR,
]


@pytest.fixture(params=["http", "https"])
def hasty(request, serve, tmp_path):
    """A proxy, whose backend sends `proxy.answer` once it has read `proxy.patience` bytes."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    def answer_all():
        with suppress(OSError):
            while True:
                connection = listening.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if request.param == "https":
                    connection = context.wrap_socket(connection, server_side=True)
                with connection, connection.makefile("rb") as reader:
                    reader.read(proxy.patience)
                    connection.sendall(proxy.answer)

    with socket.create_server(("127.0.0.1", port := reserved_port())) as listening:
        proxy = serve(url=f"{request.param}://127.0.0.1:{port}", env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
        threading.Thread(target=answer_all, daemon=True).start()
        yield proxy
        with suppress(OSError):
            listening.shutdown(socket.SHUT_RDWR)


def test_the_client_gets_what_the_backend_sent(hasty):
    for hasty.answer in ANSWERS:
        for hasty.patience in (1, 300_000, 2_000_000):
            for path, body in ((CHAT, BODY), ("/api/blobs/x", BODY), ("/api/blobs/x", iter([BODY]))):
                answer = hasty.send(body, path=path)
                assert (answer.status, answer.body, answer.is_broken) == (401, ERROR, False)
    hasty.answer = b""
    assert [hasty.send(BODY, path=path).error["code"] for path in (CHAT, "/api/blobs/x")] == ["backend_unreachable"] * 2
    assert [(each.status, each.made_by_proxy) for each in hasty.exchanges(10)] == [(401, False)] * 9 + [(502, True)]
