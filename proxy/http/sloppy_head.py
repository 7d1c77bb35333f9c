"""Reads a reply's head that httptools refuses and common clients accept, and puts it in good form."""

import re

_STATUS_LINE = re.compile(rb"HTTP/\d(?:\.\d)?[ \t]+([1-9]\d\d)(?!\d)[ \t]*(.*)", re.IGNORECASE)
_NAME = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_LENGTH = re.compile(rb"\+?\d{1,19}")
_CONTENT_LENGTH, _TRANSFER_ENCODING = b"content-length", b"transfer-encoding"

Fields = list[tuple[bytes, bytes]]


class SloppyHead:
    """Passes over any 1xx. Its methods raise ValueError for what is not HTTP, or leaves the body's end in doubt."""

    def __init__(self) -> None:
        self.status, self.reason = 0, b""
        self.fields: Fields = []
        # The field that says where the body ends, as a line. It is empty if the connection's close does.
        self.framing = b""
        self._line = bytearray()
        self._lines: list[bytearray] = []

    def feed(self, data: bytes) -> bytes | None:
        """Returns what follows the head, or None until the head is whole."""
        start = 0
        while end := data.find(b"\n", start) + 1:
            line = bytes(self._line + data[start:end]).rstrip(b"\r\n").replace(b"\r", b" ")
            self._line, start = bytearray(), end
            if self._take(line):
                self._settle_framing()
                return data[end:]
        self._line += data[start:]
        if not (self.status or b"HTTP/".startswith(self._line[:5].upper().rstrip(b"\r"))):
            raise ValueError("no status line")
        return None

    def _take(self, line: bytes) -> bool:
        """Whether the line ends the head."""
        if not self.status:
            if line:
                self._take_status(line)
        elif line.startswith((b" ", b"\t")) and self._lines:
            self._lines[-1] += b" " + line.lstrip()
        elif line:
            self._lines.append(bytearray(line))
        elif self.status < 200:
            self.status, self._lines = 0, []
        else:
            pairs = (bytes(each).split(b":", 1) for each in self._lines if b":" in each)
            self.fields = [(name.strip(), value) for name, value in pairs if _NAME.fullmatch(name.strip())]
            return True
        return False

    def _take_status(self, line: bytes) -> None:
        if not (found := _STATUS_LINE.fullmatch(line)) or found[1] == b"101":
            raise ValueError("no status line")
        self.status, self.reason = int(found[1]), found[2]

    def _settle_framing(self) -> None:
        """Leaves at most one field that says where the body ends. A coding overrides a length (RFC 9112, 6.3)."""
        codings = [coding for coding in self._listed(_TRANSFER_ENCODING) if coding not in (b"", b"identity")]
        lengths = self._listed(_CONTENT_LENGTH)
        self.fields = [field for field in self.fields if field[0].lower() not in (_CONTENT_LENGTH, _TRANSFER_ENCODING)]
        if codings[-1:] == [b"chunked"]:
            self._frame_by(b"Transfer-Encoding", b"chunked")
        elif lengths and not codings:
            if not all(map(_LENGTH.fullmatch, lengths)) or len(set(map(int, lengths))) > 1:
                raise ValueError("no one length")
            self._frame_by(b"Content-Length", b"%d" % int(lengths[0]))

    def _frame_by(self, name: bytes, value: bytes) -> None:
        self.fields.append((name, value))
        self.framing = b"%b: %b\r\n" % (name, value)

    def _listed(self, wanted: bytes) -> list[bytes]:
        values = (value for name, value in self.fields if name.lower() == wanted)
        return [item.strip().lower() for value in values for item in value.split(b",")]
