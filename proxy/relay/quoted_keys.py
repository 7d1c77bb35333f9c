"""Takes the keys that a backend quotes in an error reply out of the record. The client has had the reply as it came."""

from captures.exchange import Ending, header
from captures.wire.encoding import Decoder, Undecodable
from proxy.http.headers import masked, without
from proxy.workers.recorder.capture import OTHER_BYTES, Capture

# A fault costs all that its step would have given.
_STEPS = 256


def mask_quoted_keys(capture: Capture) -> None:
    """A compressed reply that has a key, or may have one, is kept decoded, as far as it can be."""
    exchange, body, keys = capture.exchange, bytes(capture.body), capture.keys()
    if not (body and keys):
        return
    if coding := header(exchange.response_headers, "content-encoding"):
        text, is_all = _decoded(body, coding)
        is_checked = is_all and exchange.ending is Ending.COMPLETE and exchange.response_size is None
        safe = masked(text, keys)
        # What is text in spite of its label can be masked as it stands.
        if not ((is_checked and safe == text) or (not is_all and _is_text(body))):
            exchange.response_headers = without(exchange.response_headers, "content-encoding", "content-length")
            capture.replace_reply(safe, is_whole=is_all)
            return
    capture.body = bytearray(masked(body, keys))


def _decoded(body: bytes, coding: str) -> tuple[bytes, bool]:
    """As much as can be decoded, and whether that is all."""
    parts, step = [], len(body) // _STEPS + 1
    try:
        decoder = Decoder(coding, OTHER_BYTES)
        for start in range(0, len(body), step):
            parts.append(decoder.feed(body[start : start + step]))
    except Undecodable:
        return b"".join(parts), False
    return b"".join(parts), True


def _is_text(body: bytes) -> bool:
    return body.decode(errors="replace").encode() == body
