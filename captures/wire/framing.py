"""How a stream is divided: into server-sent events, or into lines."""

import re
from enum import StrEnum
from typing import Any

from captures import jsonio

MAX_EVENT_BYTES = 16 << 20
_LONG_READ = 4096
_PLAIN_EVENT = re.compile(rb"(?:event: ([!-~]++)\n)?data: (.*+)\n\n")
_LINE = re.compile(rb"()(\{.*+)\n")
# As a field that is set, or as an object's type.
NAMES_AN_ERROR = re.compile(rb'"error"\s*(?::\s*[{"]|[,}])')
_HOLDS_ERROR = re.compile(NAMES_AN_ERROR.pattern + rb'|\A\{\s*"(?:detail|message)"\s*:\s*["\[]')

# What nearly every event has around its data.
EVENT_START, EVENT_END = b"data: ", b"\n\n"


class Framing(StrEnum):
    """The value is the stream's content type."""

    EVENTS = "text/event-stream"
    LINES = "application/x-ndjson"

    def parser(self) -> "EventParser | LineParser":
        return LineParser() if self is Framing.LINES else EventParser()

    def plain_events(self, stream: bytes) -> list[tuple[bytes, bytes, int]] | None:
        """The name, the data and the end of each event of a whole stream. None unless each has one line of data."""
        pattern, events, end = _LINE if self is Framing.LINES else _PLAIN_EVENT, [], 0
        while event := pattern.match(stream, end):
            events.append((event[1] or b"", event[2], end := event.end()))
        return events if end == len(stream) and b"\r" not in stream else None

    def frame(self, event: jsonio.Json | str) -> bytes:
        """The event as it stands in a stream. A server-sent event is named after its `type`."""
        if self is Framing.LINES:
            return jsonio.dumps(event) + b"\n"
        return event_bytes(jsonio.as_text(jsonio.as_dict(event).get("type")), event)


def event_bytes(name: str, data: Any) -> bytes:
    payload = jsonio.clean(data).encode() if isinstance(data, str) else jsonio.dumps(data)
    head = b"" if name in ("", "message") else b"event: %s\n" % jsonio.shorten(name).encode()
    return head + b"".join(b"data: %s\n" % line for line in payload.splitlines()) + b"\n"


class EventParser:
    """Splits on bytes: a read may end inside a character, and U+2028 is not a line end here."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        # Lines of JSON outside any event. A gateway that has sent 200 already passes on a refusal's body this way.
        self._bare: list[bytes] = []
        self._name = b""
        self._after_cr = False
        self._first_line = True
        # Bytes fed since the last blank line. Whatever came before them ends on an event boundary.
        self.unfinished = 0

    def feed(self, data: bytes) -> list[tuple[bytes, bytes]]:
        """The (name, data) of each event that these bytes complete."""
        if not data:
            return []
        if not (self.unfinished or self._first_line or self._after_cr) and (whole := whole_events(data)):
            return [(b"", payload) for payload in whole]
        if len(data) > _LONG_READ and (first := data.find(b"\n\n") + 2) < (last := data.rfind(b"\n\n") + 2):
            # A long read begins and ends anywhere, with whole events between.
            events = self._feed_lines(data[:first])
            whole = None if self._first_line else whole_events(data[first:last])
            events += [(b"", payload) for payload in whole] if whole else self._feed_lines(data[first:last])
            return events + self._feed_lines(data[last:]) if last < len(data) else events
        return self._feed_lines(data)

    def _feed_lines(self, data: bytes) -> list[tuple[bytes, bytes]]:
        if self._after_cr and data[0] == 10:
            data = data[1:]
            self.unfinished += bool(self.unfinished)
        self._after_cr = data.endswith(b"\r")
        events: list[tuple[bytes, bytes]] = []
        for piece in data.splitlines(keepends=True):
            self.unfinished += len(piece)
            if self.unfinished > MAX_EVENT_BYTES:
                raise ValueError(f"one event is larger than {MAX_EVENT_BYTES >> 20} MB")
            line = piece.rstrip(b"\r\n")
            if len(line) == len(piece):
                self._line += piece
                break
            if self._line:
                line = bytes(self._line) + line
                self._line.clear()
            if line:
                self._take(line)
                continue
            if self._bare:
                if _HOLDS_ERROR.search(body := b"\n".join(self._bare)):
                    events.append((b"error", body))
                self._bare = []
            if self._data:
                events.append((self._name, b"\n".join(self._data)))
            self._name, self._data, self.unfinished = b"", [], 0
        return events

    def close(self) -> list[tuple[bytes, bytes]]:
        """The last event, when the stream ended without a blank line."""
        # The line ends that are added here do not count against the limit.
        self.unfinished = 0
        return self._feed_lines(b"\n\n")

    def _take(self, line: bytes) -> None:
        if self._first_line:
            line, self._first_line = line.removeprefix(b"\xef\xbb\xbf"), False
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data.append(value.removeprefix(b" "))
        elif field == b"event":
            self._name = value.strip()
        elif field == b"error":
            # Older llama.cpp builds report a failure in a field of this name.
            self._name = field
            self._data.append(value.strip())
        elif field and (self._bare or line.startswith((b"{", b"[{"))):
            self._bare.append(line)


def whole_events(data: bytes) -> list[bytes] | None:
    """Nearly every read is whole events of one line each, which need no line-by-line reading. Gives their data."""
    if not (data.startswith(b"data: ") and data.endswith(b"\n\n")) or b"\r" in data or len(data) > MAX_EVENT_BYTES:
        return None
    payloads = data[6:-2].split(b"\n\ndata: ")
    return payloads if data.count(b"\n") == 2 * len(payloads) else None


class LineParser:
    """Splits a stream with one JSON object a line, behind the interface of `EventParser`."""

    def __init__(self) -> None:
        self._line, self.unfinished = bytearray(), 0

    def feed(self, data: bytes) -> list[tuple[bytes, bytes]]:
        *lines, rest = data.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        self.unfinished = len(self._line)
        if self.unfinished > MAX_EVENT_BYTES:
            raise ValueError(f"one line is larger than {MAX_EVENT_BYTES >> 20} MB")
        return [(b"", line) for line in lines if line.strip()]

    def close(self) -> list[tuple[bytes, bytes]]:
        return self.feed(b"\n")
