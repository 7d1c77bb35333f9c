"""A limit bounds what is recorded, and never what is relayed."""

import hashlib
import json
import random
import threading
from contextlib import ExitStack, closing

import pytest

from captures.store import Store
from captures.store.upkeep import damage
from tests.support.backend import Head, document
from tests.support.processes import eventually
from tests.support.wire import DONE, completion, content, ending, fragment, request, said, text_reply, user

MB = 1 << 20
BLOCK = random.Random(0).randbytes(MB)


def raw_exchanges(proxy):
    assert proxy.stop() == 0
    with Store(proxy.captures) as store:
        assert list(damage(store)) == []
        return [store.raw.load(entry.seq) for entry in store.raw.entries()]


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.fresh_start
def test_other_bodies_stream_through_both_ways_and_only_their_size_and_start_are_kept(serve, backend, is_chunked):
    proxy, size = serve("--max-body", "1MB"), 150 * MB
    before, peaks, parts = proxy.memory_mb, [], [BLOCK] * (size // MB)

    def watched():
        for part in parts:
            yield part
            peaks.append(proxy.memory_mb)

    backend.reply = lambda _: [Head(200, "application/octet-stream", (), None if is_chunked else size), *parts]
    answer = proxy.send(watched(), path="/api/blobs/x", headers={} if is_chunked else {"Content-Length": size})
    whole = hashlib.sha256(b"".join(parts)).digest()
    assert [hashlib.sha256(body).digest() for body in (backend.received[0].body, answer.body)] == [whole] * 2
    assert max(*peaks, proxy.memory_mb) < before + 75
    (exchange,) = raw_exchanges(proxy)
    assert (exchange.ending, exchange.request_size, exchange.response_size) == ("complete", size, size)
    for start in (exchange.request_body, exchange.response_body):
        assert 0 < len(start) < 5 * MB and (BLOCK * 5).startswith(start)


def test_a_short_body_of_that_kind_is_kept_whole_whatever_the_limit_on_inference(serve, backend):
    proxy, backend.reply = serve("--max-body", "1MB"), document(BLOCK * 3)
    assert proxy.send(BLOCK * 3, path="/v1/files").body == BLOCK * 3
    (exchange,) = raw_exchanges(proxy)
    assert (exchange.request_body, exchange.response_body) == (BLOCK * 3, BLOCK * 3)
    assert (exchange.request_size, exchange.response_size) == (None, None)


LONG = [*(content(f"{n:50000}") for n in range(400)), ending()]
REPLIES = {
    "events": LONG,
    "one event": [content("x" * 20 * MB), ending()],
    "one body": document(completion(said("x" * 20 * MB))),
}


@pytest.mark.parametrize("guards", [(), ("--stall-timeout", "1m")], ids=["plain", "guarded"])
@pytest.mark.parametrize("shape", REPLIES)
def test_a_reply_that_cannot_be_kept_is_relayed_whole_and_recorded_as_incomplete(serve, backend, shape, guards):
    proxy, backend.reply = serve("--max-body", "1MB", "--max-backend-errors", 0, *guards), REPLIES[shape]
    sent = b"".join(step for step in backend.reply if isinstance(step, bytes))
    answer = proxy.send(session="s")
    assert (answer.body == sent, answer.is_broken) == (True, False)
    (exchange,) = proxy.exchanges()
    assert (exchange.outcome, exchange.response_body == sent[: 4 * MB]) == ("incomplete", True)
    assert f"of {len(sent):,} bytes" in exchange.not_analysed
    backend.reply = text_reply()
    assert proxy.send(session="s").status == 200


@pytest.mark.fresh_start
def test_long_replies_go_to_disk_as_they_come_and_are_stored_whole(serve, backend):
    streams, may_end = 8, threading.Event()

    def reply(_):
        yield from LONG[:-1]
        may_end.wait(120)
        yield LONG[-1]

    proxy, backend.reply = serve("--max-body", "8MB"), reply
    before, size = proxy.memory_mb, sum(map(len, LONG[:-1]))
    with ExitStack() as stack:
        stack.callback(may_end.set)
        responses = []
        # One after another, so that no slow client's unread bytes are in the proxy's memory.
        for n in range(streams):
            responses.append(stack.enter_context(closing(proxy.open(request(user(f"{n}"))))).getresponse())
            assert len(responses[-1].read(size)) == size
        eventually(lambda: proxy.metric("recorder_journal_bytes") > streams * size, 100)
        assert (proxy.memory_mb - before) * MB < streams * size / 2
        may_end.set()
        assert all(response.read().endswith(DONE) for response in responses)
    assert [(each.outcome, each.response_body == b"".join(LONG)) for each in proxy.exchanges(8)] == [("ok", True)] * 8


def test_a_key_in_a_long_error_reaches_no_file(serve, backend, tmp_path):
    key, may_end = "sk-a-key-of-the-backend", threading.Event()

    def reply(_):
        yield from (Head(401, "application/json"), json.dumps({"error": key}).encode(), b" " * 3 * MB)
        may_end.wait(60)

    proxy, backend.reply = serve(env={"TACHOGRAPH_BACKEND_KEY": key}), reply
    proxy.recorder.suspend()
    with closing(proxy.open(headers={"Authorization": "Bearer sk-the-clients", "X-Other": "sk-other"})) as connection:
        response = connection.getresponse()
        assert key.encode() in response.read(3 * MB)
        eventually(lambda: proxy.metric("recorder_journal_bytes"))
        may_end.set()
        response.read()
    eventually(lambda: proxy.metric("recorder_journal_bytes") > 3 * MB)
    (file,) = tmp_path.rglob("*.journal")
    assert (b"sk-" in file.read_bytes(), b"*" * len(key) in file.read_bytes()) == (False, True)


@pytest.mark.fresh_start
def test_a_deadline_does_not_keep_a_long_reply_in_memory(serve, backend):
    parts = [fragment("", "find_book", "c1"), *[fragment(BLOCK[:30_000].hex()) * 16] * 60]
    has_read, may_end = threading.Semaphore(), threading.Event()

    def reply(_):
        # In step with the client, so that no unread bytes are in the proxy's memory.
        yield from (part for part in parts if has_read.acquire(timeout=120))
        may_end.wait(120)

    proxy, backend.reply = serve("--stall-timeout", "10m", "--max-body", "1MB"), reply
    before = proxy.memory_mb
    with closing(proxy.open()) as connection, ExitStack() as stack:
        stack.callback(may_end.set)
        response = connection.getresponse()
        for part in parts:
            assert response.read(len(part)) == part
            has_read.release()
        assert proxy.memory_mb - before < 25
