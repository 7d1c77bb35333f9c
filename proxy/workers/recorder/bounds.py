"""The most that a request or a reply can add to its session's counts, found quickly enough for the event loop.

Each bound errs upwards. None means that only the recorder can tell.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from captures.agents import text_results
from captures.checks.results import may_have_failed
from captures.exchange import Exchange, header
from captures.jsonio import as_count
from captures.wire.request import Message

# Reading more would make other streams' timestamps late.
_MOST_RESULTS = 16
# In every API, a reply names one of these before the second brace of its first call.
_CALL_MARKS = (b"_call", b"_use")
_TOKEN_COUNT = re.compile(rb'_(?:tokens|count|evaluated|predicted)"\s*:?\s*([^,}\s]*)')
# Either kind usually comes after all of the text, which is then searched only once.
_EITHER = re.compile(rb"_(?:call|use|tokens|count|evaluated|predicted)")
# A letter that is written as an escape would hide from those.
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")
# The completion, and a prompt that is counted as fresh, read from the cache and written to it.
_COUNTS_IN_A_SUM = 4


class Growth(NamedTuple):
    errors: int = 0
    # Each may lengthen a run of identical calls.
    calls: int = 0
    tokens: int = 0


def of_results(messages: Sequence[Message], before: int = 0, *, read: bool = False) -> Growth | None:
    """For a request whose history ends with `messages`, and has `before` results since its last call ahead of those.

    Any result may be an error, unless it is `read`.
    """
    asked_at = next((place for place in reversed(range(len(messages))) if messages[place].calls), None)
    results = [message for message in messages[asked_at:] if message.role == "tool"]
    unread = len(text_results(list(messages[-2:]))) + (before if asked_at is None else 0)
    if read and len(results) > _MOST_RESULTS:
        return None
    return Growth(unread + (sum(map(_may_be_an_error, results)) if read else len(results)), unread + len(results))


def of_reply(exchange: Exchange, body: bytes | bytearray) -> Growth | None:
    """Any of its calls may be invalid."""
    if header(exchange.response_headers, "content-encoding") or (b"\\" in body and _ESCAPED_LETTER.search(body)):
        return None
    start = first.start() if (first := _EITHER.search(body)) else len(body)
    marks = [place for mark in _CALL_MARKS if (place := body.find(mark, start)) >= 0]
    calls = body.count(b"{", min(marks)) + 1 if marks else 0
    with suppress(ValueError):
        values = _TOKEN_COUNT.findall(body, start)
        counts = [as_count(float(value)) or 0 for value in values if value not in (b"", b"null")]
        # Without usage, the estimate is less than a token for each byte.
        return Growth(calls, calls, _COUNTS_IN_A_SUM * max(counts, default=0) + len(body))
    return None


def _may_be_an_error(result: Message) -> bool:
    return bool(result.is_error) or may_have_failed(result.text)
