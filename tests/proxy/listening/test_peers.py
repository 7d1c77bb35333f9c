import os
import signal
import socket
import struct
import sys

import pytest

from proxy.listening.peers import Address, ask_kernel, search_own_processes
from tests.support.ports import reserved_port
from tests.support.processes import eventually
from tests.support.wire import CHAT

LOOK_UPS = [search_own_processes, *([ask_kernel] if sys.platform == "linux" else [])]


@pytest.mark.parametrize("look_up", LOOK_UPS)
@pytest.mark.parametrize(
    ("host", "dialled"), [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")]
)
def test_a_socket_has_a_user_until_it_is_closed(look_up, host, dialled):
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
        client = socket.create_connection((dialled, server.getsockname()[1]))
        accepted, peer = server.accept()
        with client, accepted:
            ends = Address(*peer[:2]), Address(*accepted.getsockname()[:2])
            assert look_up(*ends) == os.geteuid()
            client.shutdown(socket.SHUT_WR)
            assert look_up(*ends) == os.geteuid()
            client.close()
            assert look_up(*ends) is None


@pytest.mark.parametrize("look_up", LOOK_UPS)
def test_a_listener_on_the_port_of_a_client_that_has_gone_is_not_taken_for_it(look_up):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        # A port that the kernel picks may be shared with another test's connection.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        client.bind(("127.0.0.1", reserved_port()))
        client.connect(server.getsockname())
        ends = Address(*client.getsockname()), Address(*server.getsockname())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.close()
        with socket.create_server(ends[0]):
            assert look_up(*ends) is None


def test_a_sender_that_closed_before_it_could_be_asked_for_does_not_spend_the_key(serve, backend):
    proxy = serve(env={"TACHOGRAPH_BACKEND_KEY": "sk-own"})
    proxy.suspend()
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{{}}".encode())
    proxy.process.send_signal(signal.SIGCONT)
    eventually(lambda: "user cannot be found" in proxy.log)
    assert (proxy.send().status, len(backend.received)) == (200, 1)
