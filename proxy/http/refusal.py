"""Replies that the proxy makes itself, in the shape that each API's clients show to their users."""

from dataclasses import dataclass

from captures import jsonio
from captures.apis import CHAT
from captures.apis.base import Api
from captures.exchange import Stop
from captures.wire.request import Request

JSON = "application/json"
# Hermes shows the message of a 422 and does not retry. It retries, or misreads, every other status.
STOP_STATUS = 422
_STOP = "tachograph_stop"


@dataclass(frozen=True, slots=True)
class OwnReply:
    status: int
    content_type: str
    body: bytes


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.message, self._status, self._code = message, status, code
        self.reply = self.reply_in(None)

    def reply_in(self, api: Api | None) -> OwnReply:
        error = (api or CHAT).error(f"tachograph: {self.message}", "tachograph_error", self._code)
        return OwnReply(self._status, JSON, jsonio.dumps(error))


def stop_reply(stop: Stop, api: Api | None = None) -> OwnReply:
    return OwnReply(STOP_STATUS, JSON, jsonio.dumps((api or CHAT).error(stop.message, _STOP, stop.code)))


def stop_event(stop: Stop, api: Api, stream: bytes) -> bytes:
    """The event that ends `stream`, in the place of any event that it left unfinished."""
    return api.framing.frame(api.error_event(stop.message, _STOP, stop.code, stream))


def stop_as_text(stop: Stop, request: Request, api: Api = CHAT) -> OwnReply:
    """An ordinary answer. Any error would move an agent with fallback providers to a backend outside the proxy."""
    return text_reply(stop.message, request, api)


def text_reply(text: str, request: Request, api: Api) -> OwnReply:
    if request.stream:
        return OwnReply(200, api.framing.value, api.stream(api.answer_events(text, request)))
    return OwnReply(200, JSON, jsonio.dumps(api.answer(text, request)))
