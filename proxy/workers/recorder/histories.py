"""Recognises by its bytes a request that is an earlier one with more messages, so that only those need be parsed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from captures import jsonio
from captures.apis.base import Api, ListApi
from captures.edits import common_start
from captures.exchange import Exchange, header
from captures.recent import Recent
from captures.wire.request import Message

_KEPT_BYTES, _KEPT_REQUESTS = 4 << 20, 128
# Parsing or searching more would make other streams' timestamps late.
_MOST_ADDED_BYTES, _MOST_WHOLE_BYTES, _MOST_SEARCHES = 64 << 10, 8 << 10, 8
_LIST_END = re.compile(rb"\s*\]")


@dataclass(slots=True, eq=False)
class History:
    """The latest request of a conversation."""

    api: Api
    named_session: str | None
    body: bytes
    # Where its last message ends. It is found by comparing two requests, so a conversation's first has none.
    end: int | None = None
    # For a request with no name: the one session that has this history, if that is known.
    session: str | None = None
    # At most this many results follow its last call, if that is known.
    results: int | None = None


class Histories:
    def __init__(self) -> None:
        self._recent: Recent[History, History] = Recent(_KEPT_BYTES, _KEPT_REQUESTS)

    def follow(self, api: Api, exchange: Exchange) -> tuple[History, History | None, list[Message]] | None:
        """Returns the request's history, and the one that it extends with the added messages, if there is one.

        None for a request that cannot be compared.
        """
        body = plain_body(exchange)
        # A longer one may be too complex for the recorder to read.
        if not isinstance(api, ListApi) or body is None or len(body) > jsonio.SAFE_LENGTH:
            return None
        own, name = History(api, exchange.named_session, body), exchange.named_session
        alike = [each for each in self._recent.newest_first() if each.api is api and each.named_session == name]
        earlier, end = _extended(alike, body)
        added = _messages_in(api, body[end + 1 : end + len(body) - len(earlier.body)]) if earlier else []
        if earlier and added:
            self._recent.drop(earlier)
            own.end = end + len(body) - len(earlier.body)
            # A history that grows with no reply in it may be another agent's opening.
            own.session = earlier.session if any(message.role == "assistant" for message in added) else None
        # Two agents have the same history, so nothing tells which of them sends the next request.
        if twin := next((each for each in alike if each.body == body), None):
            self._recent.drop(twin)
        self._recent.put(kept := History(api, name, body, own.end) if twin and name is None else own, kept, len(body))
        return own, earlier if added else None, added

    def forget_sessions(self) -> None:
        for history in self._recent.newest_first():
            history.session = None


def plain_body(exchange: Exchange) -> bytes | None:
    """What the backend gets, unless that is compressed."""
    if exchange.sent_body is not None:
        return exchange.sent_body
    return None if header(exchange.request_headers, "content-encoding") else exchange.request_body


def all_messages(api: Api, exchange: Exchange) -> list[Message] | None:
    """Of a request that is short enough to be read whole. Raises ValueError."""
    if (body := plain_body(exchange)) is None or len(body) > _MOST_WHOLE_BYTES:
        return None
    return api.read_request(jsonio.as_dict(jsonio.loads(body))).messages


def _extended(alike: Iterable[History], body: bytes) -> tuple[History | None, int]:
    """The history at the end of whose list `body` has more, with nothing else changed, and where that end is."""
    shorter = [each for each in alike if 0 < len(body) - len(each.body) <= _MOST_ADDED_BYTES]
    for each in shorter:
        if each.end is not None and _is_extended_at(each.end, each.body, body):
            return each, each.end
    for each in islice((each for each in shorter if each.end is None), _MOST_SEARCHES):
        if _is_extended_at(end := common_start(each.body, body), each.body, body):
            return each, end
    return None, 0


def _is_extended_at(end: int, old: bytes, new: bytes) -> bool:
    if not (new.startswith(b"},", end - 1) and _LIST_END.match(old, end)):
        return False
    view = memoryview(old)
    return new.startswith(view[:end]) and new.endswith(view[end:])


def _messages_in(api: ListApi, items: bytes) -> list[Message]:
    """Raises ValueError."""
    return api.messages_of({api.prompt_field: jsonio.loads(b"[%s]" % items)})
