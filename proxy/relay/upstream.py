"""Sends one request to the backend, stamps each read, and hands the bytes on. Every measurement is made here."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from errno import EMFILE, ENFILE

from captures.address import as_prefix
from captures.exchange import Ending, Headers, Stop, header
from captures.servers.observation import MODELS_PATH
from proxy.backend import Backend
from proxy.guards.watch import Alarm, Watch
from proxy.http.headers import KEY_HEADERS, end_to_end, storable, without
from proxy.http.messages import NotHttp, ReplyHead, head_bytes
from proxy.http.refusal import Refusal
from proxy.relay.backend_connection import BackendConnection, Outgoing
from proxy.relay.connector import Connector
from proxy.relay.downstream import ClientGone, Sink, Upload
from proxy.routing.mount import mounted_under
from proxy.settings import Cuts
from proxy.workers.recorder.capture import Capture

SLOW_CLIENT = "the client read slowly, so later reads were stamped late"
SLOW_DISK = "the reply came faster than the journal took it, so later reads were stamped late"
_USUALLY_WITHOUT_BODY = ("GET", "HEAD", "OPTIONS", "TRACE")

Listeners = set[Callable[[Stop], None]]
# Holds a place for a connection to a backend, or raises Refusal.
Room = Callable[[], AbstractContextManager[None]]


class Upstream:
    def __init__(
        self, backend: Backend, cuts: Cuts, clock: Callable[[], int], cut_by: Listeners | None, room: Room
    ) -> None:
        """Deadlines go by `clock`. Whoever owns `cut_by` can cut every reply in flight, by calling what is in it."""
        self.may_cut = cuts.any_set or cut_by is not None
        self.cut_by = set() if cut_by is None else cut_by
        self.backend, self.cuts, self.clock, self.room = backend, cuts, clock, room
        # Until a request succeeds, a base such as /v2 may turn out to be a prefix.
        self.is_base_unsure = as_prefix(backend.root) != backend.root
        self.connector = Connector(backend.root)


class Transfer:
    """One request and its reply. When `run` returns, the capture has its ending and the backend is free."""

    def __init__(self, upstream: Upstream, capture: Capture, sink: Sink, upload: Upload | None) -> None:
        self._upstream, self._capture, self._sink, self._upload = upstream, capture, sink, upload
        api = capture.api
        self.watch = Watch(upstream.cuts, api, upstream.clock) if api and upstream.may_cut else None
        # Set when the request failed for a cause that is not the backend.
        self.refusal: Refusal | None = None
        self._alarm: Alarm | None = None
        self._connection: BackendConnection
        self._may_be_mounted = self._has_head = self._client_is_behind = False
        self._unsent_head: ReplyHead | None = None

    async def run(self, target: str, headers: Headers) -> None:
        """Sends the request to `target`, a path with its query, and relays the reply. Cancelling sets no ending."""
        capture = self._capture
        capture.began_ns = capture.zero_ns = time.monotonic_ns()
        try:
            with self._upstream.room():
                await self._guarded(target, headers)
            if capture.exchange.ending in (Ending.COMPLETE, Ending.BROKEN) and self.watch:
                self._write(self.watch.release())
        except Refusal as refusal:
            self.refusal, is_the_clients = refusal, self._upload and self._upload.failure
            capture.end(Ending.CLIENT_LEFT if is_the_clients else Ending.INTERRUPTED, refusal.message)
        except ClientGone as error:
            capture.end(Ending.CLIENT_LEFT, str(error) or None)

    async def _guarded(self, target: str, headers: Headers) -> None:
        capture, exchange = self._capture, self._capture.exchange
        try:
            if self.watch is None:
                return await self._exchange(target, headers)
            async with asyncio.timeout(None) as timeout:
                self._alarm = Alarm(self.watch, timeout)
                self._upstream.cut_by.add(self._alarm.fire)
                try:
                    await self._exchange(target, headers)
                finally:
                    self._alarm.cancel()
                    self._upstream.cut_by.discard(self._alarm.fire)
        except (OSError, ValueError) as error:
            if self._alarm and self._alarm.stop:
                self._cut(self._alarm.stop)
            elif isinstance(error, OSError) and error.errno in (EMFILE, ENFILE):
                cause = "the proxy has run out of file descriptors; raise its limit (ulimit -n)"
                raise Refusal(503, "overloaded", cause) from error
            elif exchange.status is None:
                problem = "cannot reach" if exchange.connect_ns is None else "got no reply from"
                capture.end(Ending.UNREACHABLE, f"{problem} the backend at {exchange.backend}: {_cause(error)}")
            else:
                capture.end(Ending.BROKEN, f"the backend at {exchange.backend} broke off in the middle of its reply")

    async def _exchange(self, target: str, headers: Headers) -> None:
        upstream, capture, exchange = self._upstream, self._capture, self._capture.exchange
        exchange.backend = upstream.backend.root
        self._may_be_mounted = (
            upstream.is_base_unsure and not self._upload and bool(capture.api or target == MODELS_PATH)
        )
        request = self._request(target, headers)
        connection = self._connection = await upstream.connector.connect()
        try:
            self._send(request)
            await connection.follow(self._pass_on)
            mounted = None if self._has_head else await mounted_under(upstream.backend, self._outgoing(headers))
            if not mounted:
                self._may_be_mounted = False
                return await self._relay()
        finally:
            connection.abort()
        upstream.backend, upstream.is_base_unsure = mounted, False
        return await self._exchange(target, headers)

    def _send(self, request: Outgoing) -> None:
        capture, connection = self._capture, self._connection
        if capture.api:
            connection.tap.stamp_first_reads()
        capture.connected()
        connection.send(request, capture.zero_ns)
        capture.sent()
        if self.watch:
            self.watch.is_connected = True

    def _request(self, target: str, headers: Headers) -> Outgoing:
        exchange, upload, backend = self._capture.exchange, self._upload, self._upstream.backend
        body = exchange.sent_body or exchange.request_body
        length = upload.length if upload else len(body)
        headers = [("Host", self._upstream.connector.host_header), *self._outgoing(headers)]
        if length is None:
            headers.append(("Transfer-Encoding", "chunked"))
        elif length or exchange.method not in _USUALLY_WITHOUT_BODY:
            headers.append(("Content-Length", str(length)))
        headers.append(("Connection", "close"))
        path = backend.url(target).partition("://")[2].partition("/")[2]
        head = head_bytes(f"{exchange.method} /{path} HTTP/1.1", headers)
        return Outgoing(exchange.method, head, body, upload.rest(exchange) if upload else None, length is None)

    def _outgoing(self, headers: Headers) -> Headers:
        if authorization := self._upstream.backend.authorization:
            headers = [*without(headers, *KEY_HEADERS), ("Authorization", authorization)]
            # Some servers of the Messages API read one of these headers, and some the other.
            if header(headers, "anthropic-version") and authorization.startswith("Bearer "):
                headers.append(("x-api-key", authorization.removeprefix("Bearer ")))
        if self._capture.exchange.sent_body is not None:
            headers = without(headers, "content-encoding")
        if self.watch:
            # An event cannot be added to a compressed stream.
            headers = [*without(headers, "accept-encoding"), ("Accept-Encoding", "identity")]
        return headers

    async def _relay(self) -> None:
        """Does what has to be awaited. Between those moments the connection passes the reads on."""
        watch, connection = self.watch, self._connection
        while True:
            if watch and watch.loop and not watch.reply_is_over:
                return self._cut(watch.loop)
            if self._has_head and connection.reply.is_over and not connection.reply.has_unread:
                return self._capture.end(Ending.COMPLETE)
            if self._client_is_behind:
                await self._pause(SLOW_CLIENT, self._sink.catch_up)
                self._client_is_behind = False
            if self._capture.is_ahead:
                await self._pause(SLOW_DISK, self._capture.wait_until_taken)
            await connection.follow(self._pass_on)

    def _pass_on(self) -> bool:
        """Keeps and forwards what has come. False when `_relay` has something to do."""
        capture, watch, connection = self._capture, self.watch, self._connection
        reply = connection.reply
        if not self._has_head and reply.head:
            if self._may_be_mounted and reply.head.status == 404:
                return False
            self._take_head(reply.head)
        if data := reply.take():
            capture.add(data, connection.tap.arrived_ns)
            if watch and watch.will_pass(data):
                self._write(data)
                watch.note(data, watch.clock())
                data = b""
            elif watch:
                data = watch.feed(data, watch.clock())
        if not (self._unsent_head and watch and watch.holds_headers):
            self._write(data)
        if reply.is_over or self._client_is_behind or capture.is_ahead:
            return False
        if watch and watch.loop and not watch.reply_is_over:
            return False
        if connection.error:
            raise connection.error
        return True

    def _take_head(self, head: ReplyHead) -> None:
        exchange, watch, headers = self._capture.exchange, self.watch, end_to_end(head.headers)
        if self._may_be_mounted and head.status < 400:
            self._upstream.is_base_unsure = False
        exchange.status, exchange.response_headers = head.status, storable(headers)
        length = header(headers, "content-length")
        self._capture.expect(head.status, int(length) if length else None)
        if watch:
            watch.start(head.status, headers)
            if not watch.keeps_length:
                headers = without(headers, "content-length")
        self._has_head, self._unsent_head = True, ReplyHead(head.status, head.reason, headers)

    def _write(self, data: bytes) -> None:
        if head := self._unsent_head:
            self._unsent_head = None
            self._client_is_behind = self._sink.start(head, data)
        elif data:
            self._client_is_behind = self._sink.write(data)

    async def _pause(self, reason: str, until: Callable[[], Awaitable[None]]) -> None:
        """Stops reading for a while, so that memory does not grow, and marks the times as suspect."""
        suspect, watch = self._capture.exchange.suspect, self.watch
        if reason not in suspect:
            suspect.append(reason)
        if watch:
            watch.is_paused = True
        await until()
        if watch:
            watch.resume()

    def _cut(self, stop: Stop) -> None:
        if self.watch and self.watch.reply_is_over:
            # The reply is whole, and only the connection was left open.
            self._capture.end(Ending.COMPLETE)
        elif self._capture.exchange.ending is None:
            self._capture.exchange.stop = stop
            self._capture.end(Ending.STOPPED)


def _cause(error: BaseException) -> str:
    """Names a connection's failure, without the error's own text, which can hold the URL with its query."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); SSL_CERT_FILE can name your own authority"
    if isinstance(error, ssl.SSLError):
        return "the TLS handshake failed; does it speak plain http?"
    if isinstance(error, socket.gaierror | UnicodeError):
        return "its host name does not resolve"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, ConnectionError):
        return "it closed the connection"
    return "its answer is not HTTP" if isinstance(error, NotHttp) else type(error).__name__
