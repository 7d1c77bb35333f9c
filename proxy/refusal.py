"""Replies that the proxy makes itself, in the shape that OpenAI clients show to their users."""

import time
from dataclasses import dataclass

from captures import jsonio
from captures.exchange import Stop

JSON = "application/json"
EVENTS = "text/event-stream"
# Hermes shows the message of a 422 and does not retry. It retries, or misreads, every other status.
STOP_STATUS = 422


@dataclass(frozen=True, slots=True)
class OwnReply:
    status: int
    content_type: str
    body: bytes


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.message = message
        self.reply = OwnReply(status, JSON, _error(f"tachograph: {message}", "tachograph_error", code))


def stop_reply(stop: Stop) -> OwnReply:
    return OwnReply(STOP_STATUS, JSON, _error(stop.message, "tachograph_stop", stop.code))


def stop_event(stop: Stop) -> bytes:
    return b"data: " + stop_reply(stop).body + b"\n\n"


def stop_as_text(stop: Stop, *, stream: bool) -> OwnReply:
    """An ordinary answer. Any error would move an agent with fallback providers to a backend outside the proxy."""
    head = {"id": "chatcmpl-tachograph", "created": int(time.time()), "model": "tachograph"}
    message = {"role": "assistant", "content": stop.message}
    if not stream:
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return OwnReply(200, JSON, jsonio.dumps({**head, "object": "chat.completion", "choices": [choice]}))
    choices = (
        {"index": 0, "delta": message, "finish_reason": None},
        {"index": 0, "delta": {}, "finish_reason": "stop"},
    )
    events = [jsonio.dumps({**head, "object": "chat.completion.chunk", "choices": [choice]}) for choice in choices]
    return OwnReply(200, EVENTS, b"".join(b"data: " + event + b"\n\n" for event in [*events, b"[DONE]"]))


def _error(message: str, kind: str, code: str) -> bytes:
    return jsonio.dumps({"error": {"message": message, "type": kind, "code": code}})
