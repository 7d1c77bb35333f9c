"""The moment at which each deadline fires, in virtual time."""

import asyncio
import time
from contextlib import suppress

import pytest

from captures.apis import CHAT
from proxy.guards.watch import Alarm, Watch
from proxy.settings import Cuts
from tests.support.virtual_time import run_in_virtual_time
from tests.support.wire import ROLE, content, event, fragment

# The alarm lets the loop read once more, since a token may be waiting in the socket.
LAST_LOOK_MS = 2
COMMENT = b": alive\n\n"
SECOND_CHOICE = content("b").replace(b'"index": 0', b'"index": 1')


def fired(cuts, reads, is_connected=True):
    """A read comes every 0.5 s, and then none. Returns the stop's code, and its time in milliseconds."""

    async def main(clock):
        watch = Watch(cuts, CHAT, time.monotonic_ns)
        watch.is_connected = is_connected
        watch.start(200, [("Content-Type", "text/event-stream")])
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                alarm = Alarm(watch, timeout)
                for data in reads:
                    await asyncio.sleep(0.5)
                    watch.feed(data, clock.ns)
                await asyncio.Event().wait()
        return alarm.stop.code, clock.ns / 1e6

    return run_in_virtual_time(main)


@pytest.mark.parametrize(
    ("cuts", "reads", "code", "due_ms"),
    [
        (Cuts(first_token_timeout=1.2), [], "first_token_timeout", 1200),
        (Cuts(first_token_timeout=1.2), [ROLE, COMMENT, ROLE], "first_token_timeout", 1200),
        (Cuts(first_token_timeout=1.2, stall_timeout=9), [content("a")], "stall_timeout", 9500),
        (Cuts(first_token_timeout=9, stall_timeout=1.2), [content("a")], "stall_timeout", 1700),
        (Cuts(stall_timeout=1.2), [content("a"), COMMENT, ROLE, COMMENT], "stall_timeout", 1700),
        (Cuts(stall_timeout=1.2), [content("a"), content("b")[:30]], "stall_timeout", 1700),
        (Cuts(stall_timeout=1.2, total_timeout=2.2), [content(f"{n}") for n in range(9)], "total_timeout", 2200),
        (Cuts(connect_timeout=0.3, total_timeout=2.2), [], "total_timeout", 2200),
    ],
)
def test_a_deadline_fires_when_it_is_due(cuts, reads, code, due_ms):
    assert fired(cuts, reads) == (code, due_ms + LAST_LOOK_MS)


def test_the_connect_deadline_runs_until_a_connection_is_open():
    cuts = Cuts(connect_timeout=0.3, total_timeout=2.2)
    assert fired(cuts, [], is_connected=False) == ("connect_timeout", 300 + LAST_LOOK_MS)


@pytest.mark.parametrize(
    "token",
    [content("b"), event({"reasoning": "b"}), fragment("", "find_book", "c1"), fragment(" "), SECOND_CHOICE],
    ids=["text", "reasoning", "a call's name", "arguments", "another choice"],
)
def test_every_kind_of_token_moves_the_stall_deadline(token):
    assert fired(Cuts(stall_timeout=0.7), [content("a"), token]) == ("stall_timeout", 1700 + LAST_LOOK_MS)
