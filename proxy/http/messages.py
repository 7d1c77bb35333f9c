"""HTTP/1.1 as bytes. A header's text keeps bytes that are not UTF-8 as surrogates, so that they go out as they came."""

from collections.abc import Iterable
from typing import NamedTuple

import httptools

from captures.exchange import Headers, header
from proxy.http.sloppy_head import SloppyHead

LAST_CHUNK = b"0\r\n\r\n"
# Of heads and trailers, with no byte of the body between.
_MAX_FRAMING_BYTES = 1 << 20


class NotHttp(ValueError):
    pass


class ReplyHead(NamedTuple):
    status: int
    reason: str | None
    headers: Headers


def text_headers(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [
        (name.decode("utf-8", "surrogateescape"), value.strip(b" \t").decode("utf-8", "surrogateescape"))
        for name, value in headers
    ]


def head_bytes(first_line: str, headers: Headers) -> bytes:
    """Raises ValueError if a part would end its line."""
    head = "\r\n".join([first_line, *map(": ".join, headers), "\r\n"])
    if not head.count("\r") == head.count("\n") == len(headers) + 2:
        raise ValueError("a header holds a line break")
    return head.encode("utf-8", "surrogateescape")


def has_no_body(method: str, status: int) -> bool:
    return method == "HEAD" or status in (204, 304)


class ReplyParser:
    """Reads the one reply to a request, and passes over any 1xx before it. The `on_` methods are for httptools."""

    def __init__(self) -> None:
        self.method = ""
        self.head: ReplyHead | None = None
        self.is_over = False
        self._reason = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._parts: list[bytes] = []
        self._framing_bytes = 0
        # A read may hold hundreds of chunks, and none of them costs a call into Python.
        self.on_body = self._parts.append
        self._parser = self._new_parser()
        # The reads that did not complete the head, in case it has to be read again.
        self._earlier = bytearray()
        self._sloppy: SloppyHead | None = None

    @property
    def has_unread(self) -> bool:
        return bool(self._parts)

    def feed(self, data: bytes | memoryview) -> None:
        """Raises NotHttp. What came before the fault can still be taken."""
        try:
            # A parser that has failed fails again, so each read of a sloppy head comes this way.
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            if self.head is None:
                self._read_sloppy_head(bytes(data))
            elif not self.is_over:
                raise NotHttp from None
        if self._parts:
            self._framing_bytes = 0
            return
        self._framing_bytes += len(data)
        if self._framing_bytes > _MAX_FRAMING_BYTES:
            raise NotHttp
        if self.head is None and self._sloppy is None:
            self._earlier += data

    def take(self) -> bytes:
        """The bytes of the body that have come since the last call."""
        data = b"".join(self._parts)
        self._parts.clear()
        return data

    def close(self, is_orderly: bool = True) -> None:
        """Ends a body that only the close of the connection can end. Nothing may be fed afterwards."""
        # A refusal that leaves the request unread ends with a reset even when it is whole.
        if self.head and not self.is_over and (is_orderly or self.head.status >= 400):
            last_coding = header(self.head.headers, "transfer-encoding").rpartition(",")[2]
            self.is_over = last_coding.strip().lower() != "chunked" and not header(self.head.headers, "content-length")
        # It refers back to this object, which would otherwise wait for a full collection.
        del self._parser

    def _new_parser(self) -> httptools.HttpResponseParser:
        parser = httptools.HttpResponseParser(self)
        # Small servers end a line with LF alone, or pad a chunk's size. The client gets neither.
        parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True)
        return parser

    def _read_sloppy_head(self, data: bytes) -> None:
        if self._sloppy is None:
            self._sloppy, data = SloppyHead(), bytes(self._earlier) + data
        sloppy = self._sloppy
        try:
            rest = sloppy.feed(data)
        except ValueError:
            raise NotHttp from None
        if rest is not None:
            self._take_head(sloppy.status, sloppy.reason, sloppy.fields)
            if not self.is_over:
                # A new parser needs only to know where the body ends.
                self._parser = self._new_parser()
                self.feed(b"HTTP/1.1 200 OK\r\nConnection: close\r\n%b\r\n%b" % (sloppy.framing, rest))

    def _take_head(self, status: int, reason: bytes, headers: list[tuple[bytes, bytes]]) -> None:
        self.head = ReplyHead(status, reason.decode("utf-8", "surrogateescape"), text_headers(headers))
        self.is_over = has_no_body(self.method, status)

    def on_message_begin(self) -> None:
        if self.is_over:
            raise NotHttp
        self._reason, self._headers = b"", []

    def on_status(self, part: bytes) -> None:
        self._reason += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.head is None:
            # httptools would take `chunked` with a tab after it for another coding.
            if b"\t" in value:
                raise NotHttp
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            if self.head is None:
                self._take_head(status, self._reason, self._headers)
            # For the trailers, which go no further.
            self._parser.set_dangerous_leniencies(lenient_headers=True, lenient_chunked_length=True)
        # Raising is the only way to stop the parser.
        if self.is_over or status < 100 or status == 101:
            raise NotHttp

    def on_message_complete(self) -> None:
        if self.head:
            self.is_over = True
