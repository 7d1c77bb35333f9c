"""A stored stream that is read at once gives what it gives read by read."""

import random
from itertools import pairwise

import pytest

from captures.apis import api_of
from captures.apis.reader import ReplyReader
from captures.wire.request import Request
from tests.support.apis import CALLERS
from tests.support.wire import call

ODD = [b"\n", b": note\n\n", b"data: \n\n", b"data:{}\n\n", b"event: error\n", b"{}\n", b"data: {}\r\n\r\n", b"{"]


@pytest.mark.parametrize("speaker", CALLERS, ids=repr)
def test_events_in_any_order_and_reads_of_any_size(speaker):
    chooser, api, ways = random.Random(0), api_of("POST", speaker.path), set()
    events = speaker.stream("One", " two", " é", calls=[call(id="a"), call(id="b")], reasoning="Well.")
    for _ in range(100):
        chosen = [event for event in events for _ in range(chooser.choice([0, 1, 1, 1, 3]))]
        for _ in range(chooser.randrange(3)):
            chosen.insert(chooser.randrange(len(chosen) + 1), chooser.choice(chooser.choice([ODD, events])))
        body = b"".join(chosen)
        ends = [*sorted(chooser.sample(range(1, len(body)), 12)), len(body)]
        quick, plain = (ReplyReader(api, Request(), api.framing) for _ in range(2))
        ways.add(is_at_once := quick.feed_whole(body, [(end, end) for end in ends]))
        for start, end in pairwise([0, *ends]):
            for reader in [plain] if is_at_once else [plain, quick]:
                reader.feed(body[start:end], end)
        assert quick.finish() == plain.finish()
    assert ways == {True, False}
