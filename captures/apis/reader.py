"""From the raw bodies of an exchange to its Request and Reply."""

from bisect import bisect_left

from captures import jsonio
from captures.apis import api_of
from captures.apis.base import Api, ListApi
from captures.apis.chat.reply import ChatAssembler
from captures.apis.request_cache import RequestCache, read_object
from captures.exchange import Exchange, header
from captures.wire.encoding import Decoder, Undecodable
from captures.wire.framing import EVENT_END, EVENT_START, Framing
from captures.wire.reply import Channel, Reply, check_call_count
from captures.wire.request import Request

_BEFORE_BODY = b" \t\r\n\xef\xbb\xbf"
# A stored reply is read in parts of this size, however it arrived, since splitting takes many times the bytes.
_PART_BYTES = 1 << 20
_REQUESTS = RequestCache()


class ReplyReader:
    """Takes decoded bytes as they come. Servers mislabel bodies, so the first byte decides between JSON and events."""

    def __init__(self, api: Api, request: Request, content_type: str = "") -> None:
        self._api, self._request, self._assembler = api, request, api.assembler(request)
        self._events = api.framing.parser()
        self._has_lines = api.framing is Framing.LINES
        self._document = bytearray()
        self._last_ns = 0
        self._template = self._assembler.template if isinstance(self._assembler, ChatAssembler) else None
        self.reply = self._assembler.reply
        self.is_document: bool | None = False if self._has_lines and Framing.LINES in content_type else None

    @property
    def unfinished(self) -> int:
        """How many of the last bytes belong to an event that has not ended."""
        return self._events.unfinished

    def most_text_in(self, events: bytes) -> int:
        """About how many characters these whole events can add to the reply. It parses nothing."""
        around = self._template.around if self._template else 0
        text = len(events) - around * (events.count(b"\n") // len(EVENT_END))
        # Events of another form may be shorter.
        return text if text > 0 else len(events)

    def feed(self, data: bytes, at_ns: int) -> None:
        self._last_ns = at_ns
        if self.is_document is None and self._has_lines:
            data = self._decide_by_line(data)
        elif self.is_document is None and (start := data.lstrip(_BEFORE_BODY)):
            self.is_document = start[:1] in b'{[<"'
        if self.is_document:
            self._document += data
        else:
            for name, payload in self._events.feed(data):
                self.reply.streamed = True
                self._assembler.add_event(name, payload, at_ns)

    def bare_text(self, data: bytes) -> tuple[Channel, str, int] | None:
        """The text of a read's first events, if they have nothing else new, and their size. They need not be fed."""
        template = self._template
        if not (template and template.channel) or self._events.unfinished or b"\r" in data:
            return None
        end = len(data) - len(EVENT_END)
        if data.find(b"\n") == end and data.startswith(EVENT_START) and data.endswith(EVENT_END):
            token = template.text_of(data[len(EVENT_START) : end])
            return token and (*token, len(data))
        run = template.text_in(data)
        return run and (template.channel, *run)

    def feed_whole(self, body: bytes, reads: list[tuple[int, int]]) -> bool:
        """A quicker way through a stored stream of plain events. False, with nothing fed, for any other body."""
        if not (reads and 0 < len(body) == reads[-1][0] <= jsonio.SAFE_LENGTH):
            return False
        assembler = self._api.assembler(self._request)
        if isinstance(assembler, ChatAssembler):
            if b"\r" in body or not assembler.add_stream(body, reads):
                return False
        # Only the content type tells a stream of lines from one JSON body before it is read.
        elif (self._has_lines and self.is_document is None) or not (events := self._api.framing.plain_events(body)):
            return False
        else:
            read_ends, read_times = zip(*reads, strict=True)
            for name, data, end in events:
                assembler.add_event(name, data, read_times[bisect_left(read_ends, end)])
        self._assembler, self.reply = assembler, assembler.reply
        self.is_document, self.reply.streamed = False, True
        return True

    def forget_text(self) -> None:
        self._assembler.forget_text()

    def finish(self) -> Reply:
        if self._document:
            self._read_document()
        for name, payload in self._events.close():
            self.reply.streamed = True
            known = dict(self.reply.quirks)
            self._assembler.add_event(name, payload, self._last_ns)
            # An event cut short is a sign of the cut, not of the server's dialect.
            if "unparsable_event" not in known:
                self.reply.quirks.pop("unparsable_event", None)
        return self._assembler.finish()

    def _decide_by_line(self, data: bytes) -> bytes:
        """A stream of lines opens as one JSON body does, so its bytes wait until the first line is whole."""
        self._document += data
        if b"\n" not in data or not (start := self._document.lstrip(_BEFORE_BODY)).count(b"\n"):
            return b""
        self.is_document = not self._api.earlier_line.search(start, 0, start.index(b"\n"))
        self._document.clear()
        return bytes(start)

    def _read_document(self) -> None:
        body, self._document = bytes(self._document), bytearray()
        body = self._api.without_bulk(body.lstrip(_BEFORE_BODY))
        jsonio.check_structure(body)
        try:
            document = jsonio.loads(body)
        except ValueError:
            return
        if isinstance(document, list) and len(document) == 1 and jsonio.as_dict(document[0]).get("error"):
            document = document[0]
        if isinstance(document, dict | list):
            # llama-server's own /embeddings answers with a bare list.
            self._assembler.add_document(document if isinstance(document, dict) else {"data": document})


def request_bytes(exchange: Exchange) -> bytes:
    """The body that the backend got, decompressed. Raises Undecodable."""
    if exchange.sent_body is not None:
        return exchange.sent_body
    return Decoder(header(exchange.request_headers, "content-encoding")).feed(exchange.request_body)


def read_request(exchange: Exchange) -> Request:
    """The request that the backend got. Raises ValueError, with the reason, if it cannot be read: TooComplex is one."""
    api = api_of(exchange.method, exchange.path)
    if api is None:
        return Request()
    body = request_bytes(exchange)
    if isinstance(api, ListApi):
        return _REQUESTS.read(api, body)
    return api.read_request(read_object(api.without_bulk(body)))


def read_reply(exchange: Exchange, request: Request) -> Reply:
    api = api_of(exchange.method, exchange.path)
    if exchange.made_by_proxy or exchange.status is None:
        return Reply()
    if exchange.status >= 300:
        return _refusal(exchange)
    if api is None:
        return Reply(unreadable="it is not an inference request")
    if exchange.response_size is not None:
        kept = f"only the first {len(exchange.response_body):,} of {exchange.response_size:,} bytes were kept"
        return Reply(unreadable=f"the reply was not read: {kept}")
    reader = ReplyReader(api, request, header(exchange.response_headers, "content-type"))
    try:
        encoding = header(exchange.response_headers, "content-encoding")
        if encoding or not reader.feed_whole(exchange.response_body, exchange.reads):
            decoder = Decoder(encoding)
            for data, at_ns in exchange.chunks():
                decoded = decoder.feed(data)
                for start in range(0, len(decoded) or 1, _PART_BYTES):
                    reader.feed(decoded[start : start + _PART_BYTES], at_ns)
        reply = reader.finish()
        _check_structure(request, reply)
    except (ValueError, RecursionError) as error:
        # It does not decompress, or a part of it is too large, too complex or nested too deeply.
        return Reply(unreadable=f"the reply was not read: {error}")
    # One JSON body is a stream of one line too.
    if reply.finished and request.stream and not reply.streamed and api.framing is Framing.EVENTS:
        reply.quirks["json_for_stream"] = "a request for a stream was answered with one JSON body"
    elif reply.streamed and not request.stream and request.messages:
        reply.quirks["stream_for_json"] = "a request for one JSON body was answered with a stream"
    return reply


def _check_structure(request: Request, reply: Reply) -> None:
    """Of the texts that the checks will parse."""
    check_call_count(len(reply.calls))
    for call in reply.calls:
        if call.name not in request.tools or not request.tools[call.name].free_text:
            jsonio.check_structure(call.arguments)
    if request.wants_json:
        jsonio.check_structure(reply.content)


def _refusal(exchange: Exchange) -> Reply:
    try:
        body = Decoder(header(exchange.response_headers, "content-encoding"), 1 << 20).feed(exchange.response_body)
    except Undecodable:
        body = b""
    reply = Reply()
    try:
        reply.take_error(jsonio.loads_bounded(body))
    except (ValueError, RecursionError):
        reply.error = body[:1000].decode(errors="replace")
    reply.error = f"HTTP {exchange.status}" + (f": {reply.error}" if reply.error and reply.error.strip() else "")
    return reply
