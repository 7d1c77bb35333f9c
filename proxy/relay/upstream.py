"""Sends one request to the backend, stamps each read, and hands the bytes on. Every measurement is made here."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from errno import EMFILE, ENFILE
from functools import partial

import aiohttp
from yarl import URL

from captures.address import as_prefix
from captures.exchange import Ending, Headers, Stop, header
from captures.servers.observation import MODELS_PATH
from proxy.backend import Backend
from proxy.guards.watch import Alarm, Watch
from proxy.http.headers import KEY_HEADERS, end_to_end, storable, without
from proxy.http.refusal import Refusal
from proxy.relay.connector import Body, Connector, on_connect
from proxy.relay.downstream import ClientGone, Sink, Upload
from proxy.relay.tap import Tap, stamp_first_reads
from proxy.routing.mount import mounted_under
from proxy.settings import Cuts
from proxy.workers.recorder.capture import Capture

log = logging.getLogger("tachograph")

SLOW_CLIENT = "the client read slowly, so later reads were stamped late"
SLOW_DISK = "the reply came faster than the journal took it, so later reads were stamped late"
_HEADER_BYTES = 1 << 16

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
        self.client = aiohttp.ClientSession(
            # No queue, which would read as TTFT, and no reuse, since a POST on a stale connection fails.
            connector=Connector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            max_line_size=_HEADER_BYTES,
            max_field_size=_HEADER_BYTES,
        )

    async def close(self) -> None:
        await self.client.close()


class Transfer:
    """One request and its reply. When `run` returns, the capture has its ending and the backend is free."""

    def __init__(self, upstream: Upstream, capture: Capture, sink: Sink, upload: Upload | None) -> None:
        self._upstream, self._capture, self._sink, self._upload = upstream, capture, sink, upload
        api = capture.api
        self.watch = Watch(upstream.cuts, api, upstream.clock) if api and upstream.may_cut else None
        # Set when the request failed for a cause that is not the backend.
        self.refusal: Refusal | None = None
        self._alarm: Alarm | None = None
        self._transport: asyncio.Transport | None = None
        self._tap: Tap
        self._unsent_head: tuple[int, str | None, Headers] | None = None
        # Bytes that wait for the head to go first.
        self._unsent = b""
        self._client_is_behind = False

    def _connected(self, transport: asyncio.Transport) -> None:
        self._transport, self._tap = transport, Tap(transport)
        if self._capture.api:
            stamp_first_reads(transport, self._tap, self._capture)
        if self.watch:
            self.watch.is_connected = True
        self._capture.connected()

    def _sending(self) -> None:
        # A backend may answer before it has been asked.
        if not self._tap.arrived_ns:
            self._capture.connected()

    async def run(self, target: str, headers: Headers) -> None:
        """Sends the request to `target`, a path with its query, and relays the reply. Cancelling sets no ending."""
        capture = self._capture
        capture.began_ns = capture.zero_ns = time.monotonic_ns()
        try:
            with self._upstream.room(), on_connect(self._connected):
                await self._guarded(target, headers)
            if capture.exchange.ending in (Ending.COMPLETE, Ending.BROKEN) and self.watch:
                await self._send_head()
                if held := self.watch.release():
                    self._sink.write(held)
        except Refusal as refusal:
            self.refusal = refusal
            capture.end(Ending.INTERRUPTED, refusal.message)
        except ClientGone as error:
            capture.end(Ending.CLIENT_LEFT, str(error) or None)
        finally:
            # Closing would first try to send the rest of a request that the backend is not reading.
            if self._transport:
                self._transport.abort()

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
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            if self._alarm and self._alarm.stop:
                self._cut(self._alarm.stop)
            elif self._upload and self._upload.failure:
                self.refusal = self._upload.failure
                capture.end(Ending.CLIENT_LEFT, self.refusal.message)
            elif isinstance(error, OSError) and error.errno in (EMFILE, ENFILE):
                cause = "the proxy has run out of file descriptors; raise its limit (ulimit -n)"
                raise Refusal(503, "overloaded", cause) from error
            elif exchange.status is None:
                problem = "cannot reach" if exchange.connect_ns is None else "got no reply from"
                capture.end(Ending.UNREACHABLE, f"{problem} the backend at {exchange.backend}: {_cause(error)}")
            else:
                capture.end(Ending.BROKEN, f"the backend at {exchange.backend} broke off in the middle of its reply")

    async def _exchange(self, target: str, headers: Headers) -> None:
        upstream, exchange, watch = self._upstream, self._capture.exchange, self.watch
        body = None
        if self._upload:
            body = Body(exchange.request_body, self._sending, self._upload.length, self._upload.rest(exchange))
        elif whole := exchange.sent_body or exchange.request_body:
            body = Body(whole, self._sending, len(whole))
        backend, may_go_again = upstream.backend, upstream.is_base_unsure and not self._upload
        exchange.backend = backend.root
        async with upstream.client.request(
            exchange.method,
            URL(backend.url(target), encoded=True),
            headers=self._outgoing(headers),
            data=body,
            allow_redirects=False,
        ) as response:
            if may_go_again and (self._capture.api or target == MODELS_PATH):
                if response.ok:
                    upstream.is_base_unsure = False
                elif response.status == 404 and (mounted := await mounted_under(backend, self._outgoing(headers))):
                    upstream.backend, upstream.is_base_unsure = mounted, False
                    response.close()
                    await self._exchange(target, headers)
                    return
            reply_headers = end_to_end(response.headers.items())
            exchange.status, exchange.response_headers = response.status, storable(reply_headers)
            self._capture.expect(response.status, response.content_length)
            if watch:
                watch.start(response.status, reply_headers)
                if not watch.keeps_length:
                    reply_headers = without(reply_headers, "content-length")
            self._unsent_head = (response.status, response.reason, reply_headers)
            await self._relay(response.content)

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

    async def _relay(self, content: aiohttp.StreamReader) -> None:
        """Does what has to be awaited. Between those moments the tap passes the reads on."""
        watch = self.watch
        while True:
            if not (watch and watch.holds_headers):
                await self._send_head()
            if watch and watch.loop and not watch.reply_is_over:
                return self._cut(watch.loop)
            if content.at_eof():
                return self._capture.end(Ending.COMPLETE)
            if self._client_is_behind:
                await self._pause(SLOW_CLIENT, self._sink.catch_up)
                self._client_is_behind = False
            if self._capture.is_ahead:
                await self._pause(SLOW_DISK, self._capture.wait_until_taken)
            await self._tap.repeat(partial(self._pass_on, content))

    def _pass_on(self, content: aiohttp.StreamReader) -> bool:
        """Keeps and forwards what has come. False when `_relay` has something to do."""
        capture, watch = self._capture, self.watch
        # Once the connection has failed, aiohttp's public reads raise even if bytes came before the failure.
        while content._size:
            data = content._read_nowait(-1)
            capture.add(data, self._tap.arrived_ns)
            if watch:
                data = self._watched(watch, data, watch.clock())
                if self._unsent_head and not watch.holds_headers:
                    self._unsent = data
                    return False
            self._client_is_behind = bool(data) and self._sink.write(data)
            if self._client_is_behind or capture.is_ahead or (watch and watch.loop and not watch.reply_is_over):
                return False
        if error := content.exception():
            raise error
        return not content.at_eof()

    def _watched(self, watch: Watch, data: bytes, now_ns: int) -> bytes:
        had_token = watch.last_token_ns is not None
        try:
            data = watch.feed(data, now_ns)
        except Exception as error:
            log.warning("The guards cannot read this reply (%s), and now watch only its bytes", type(error).__name__)
            data, watch.last_token_ns = watch.stop_parsing() + data, now_ns
        if self._alarm and not had_token and watch.last_token_ns is not None:
            self._alarm.set()
        return data

    async def _pause(self, reason: str, until: Callable[[], Awaitable[None]]) -> None:
        """Stops reading for a while, so that memory does not grow, and marks the times as suspect."""
        suspect, watch = self._capture.exchange.suspect, self.watch
        if reason not in suspect:
            suspect.append(reason)
        if watch:
            watch.is_paused = True
        await until()
        if watch and self._alarm:
            watch.is_paused, watch.last_token_ns = False, watch.clock()
            self._alarm.set()

    def _cut(self, stop: Stop) -> None:
        if self.watch and self.watch.reply_is_over:
            # The reply is whole, and only the connection was left open.
            self._capture.end(Ending.COMPLETE)
        elif self._capture.exchange.ending is None:
            self._capture.exchange.stop = stop
            self._capture.end(Ending.STOPPED)

    async def _send_head(self) -> None:
        head, self._unsent_head = self._unsent_head, None
        if head:
            await self._sink.start(*head)
        if unsent := self._unsent:
            self._unsent, self._client_is_behind = b"", self._sink.write(unsent)


def _cause(error: BaseException) -> str:
    """Names a connection's failure, without the error's own text, which can hold the URL with its query."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "")
        return f"its certificate is not trusted ({reason}); SSL_CERT_FILE can name your own authority"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed; does it speak plain http?"
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, socket.gaierror):
        return "its host name does not resolve"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "it closed the connection"
    return "its answer is not HTTP" if isinstance(error, aiohttp.ClientResponseError) else type(error).__name__
