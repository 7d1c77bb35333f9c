"""A backend on a real socket that does exactly what a test says, faults included."""

import json
import select
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.ports import reserved_port
from tests.support.wire import text_reply

# Steps of a reply, beside bytes to send and numbers of seconds to wait.
HANG, DIE, RESET = "hang", "die", "reset"


@dataclass
class Head:
    """The status and headers. They go out where this step stands, or else with the first bytes."""

    status: int = 200
    content_type: str = "text/event-stream"
    headers: tuple = ()
    length: int | None = None


def document(body, status=200, headers=()):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return [Head(status, "application/json", headers, len(body)), body]


@dataclass
class Received:
    method: str
    path: str
    headers: object
    body: bytes
    at: float
    sent_at: list = field(default_factory=list)
    # Set when the proxy closed the connection before the reply was over.
    freed: threading.Event = field(default_factory=threading.Event)
    freed_at: float | None = None

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle_any(self):
        if self.server.owner.is_closed:
            # A connection that was kept open outlives the listening socket.
            return self.reset()
        received = Received(self.command, self.path, self.headers, self.read_body(), self.arrived_at)
        self.server.owner.received.append(received)
        self.head = None
        try:
            self.play(self.server.owner.steps_for(received), received)
        except OSError:
            received.freed_at = time.monotonic()
            received.freed.set()
            self.close_connection = True
        return None

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
        self.close_connection = True

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = []
        while part := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            parts.append(part)
        return b"".join(parts)

    def parse_request(self):
        self.arrived_at = time.monotonic()
        return super().parse_request()

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = handle_any

    def play(self, steps, received):
        for step in steps:
            if isinstance(step, Head):
                self.begin(step)
            elif isinstance(step, bytes):
                self.head or self.begin(Head())
                received.sent_at.append(time.monotonic())
                self.send(step)
            elif step in (DIE, RESET):
                if step == RESET:
                    self.reset()
                self.close_connection = True
                return
            elif select.select([self.connection], [], [], 120 if step == HANG else step)[0]:
                raise ConnectionError
        self.head or self.begin(Head())
        self.send(b"")

    def begin(self, head):
        self.head = head
        self.send_response(head.status)
        framing = ("Transfer-Encoding", "chunked") if head.length is None else ("Content-Length", head.length)
        for name, value in (("Content-Type", head.content_type), framing, *head.headers):
            self.send_header(name, value)
        self.end_headers()

    def send(self, data):
        if self.command != "HEAD":
            self.wfile.write(data if self.head.length is not None else b"%x\r\n%s\r\n" % (len(data), data))


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *_):
        pass


class Backend:
    def __init__(self, tls=None):
        # A list of steps, or a function from the request to steps.
        self.reply = text_reply()
        self.received = []
        self.is_closed = False
        self._server = _Server(("127.0.0.1", reserved_port()), _Handler)
        self._server.owner = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def steps_for(self, received):
        return self.reply(received) if callable(self.reply) else self.reply

    def close(self):
        self.is_closed = True
        self._server.shutdown()
        self._server.server_close()
