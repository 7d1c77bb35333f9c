"""Large requests take turns, and all get through."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from captures.store import Store
from proxy.relay.memory import FREE_BYTES, MemoryBudget
from tests.support.processes import eventually
from tests.support.wire import request, text_reply, user


def test_shares_go_out_in_order_and_a_request_that_leaves_takes_none_with_it():
    async def main():
        memory = MemoryBudget(10)
        await memory.take(6)
        large, small, last = (asyncio.create_task(memory.take(size)) for size in (9, 2, 8))
        await asyncio.sleep(0)
        assert (small.done(), memory.take_if_free(1)) == (False, False)
        large.cancel()
        await small
        memory.give_back(6)
        last.cancel()
        await asyncio.wait([last])
        assert (memory.take_if_free(8), memory.take_if_free(1)) == (True, False)

    asyncio.run(main())


def test_requests_past_the_memory_for_all_wait_and_the_wait_is_the_proxys(serve, backend):
    may_end = threading.Event()
    backend.reply = lambda got: (len(got.body) < 1000 or may_end.wait(60)) and text_reply()
    proxy, body = serve("--max-body", "21MB"), json.dumps(request(user("Go"))).encode().ljust(20 << 20)
    begun = []

    def in_two_parts():
        yield body[: FREE_BYTES + 1]
        begun.append(True)
        yield body[FREE_BYTES + 1 :]

    with ThreadPoolExecutor(5) as pool:
        try:
            answers = [pool.submit(proxy.send, body, "early") for _ in range(3)]
            eventually(lambda: len(backend.received) == 3)
            for headers in ({"Content-Length": str(len(body))}, {}):
                answers.append(pool.submit(proxy.send, in_two_parts(), "late", headers=headers))
            eventually(lambda: len(begun) == 2)
            assert [proxy.send(session="small").status for _ in range(3)] == [200] * 3
            waiting_at = time.monotonic_ns()
            proxy.exchanges(3)
            assert len(backend.received) == 6
            waited_ns = time.monotonic_ns() - waiting_at
        finally:
            may_end.set()
        assert [answer.result().status for answer in answers] == [200] * 5
    assert [got.body == body for got in backend.received].count(True) == 5
    proxy.exchanges(8)
    with Store(proxy.captures) as store:
        late = [store.raw.load(entry.seq, request=False) for entry in store.raw.turn_entries("late")]
    assert [each.held_ns >= waited_ns for each in late] == [True] * 2


def test_requests_that_hold_a_part_finish_before_a_new_one_that_waits_for_it():
    async def main():
        memory = MemoryBudget(10)
        await memory.take(3)
        await memory.take(6)
        new = asyncio.create_task(memory.take(9))
        under_way = asyncio.create_task(memory.take(4, is_under_way=True))
        await asyncio.sleep(0)
        memory.give_back(6)
        await under_way
        assert not new.done()
        memory.give_back(7)
        await new

    asyncio.run(main())


def test_large_requests_that_hang_part_way_hold_up_no_other(serve):
    proxy, body = serve("--max-body", "21MB"), json.dumps(request(user("Go"))).encode().ljust(20 << 20)
    go_on, begun = threading.Event(), []

    def hanging():
        # More than the sockets between can hold, so the proxy has begun to read it.
        yield body[: 10 << 20]
        begun.append(True)
        go_on.wait(60)
        yield body[10 << 20 :]

    with ThreadPoolExecutor(4) as pool:
        try:
            answers = [pool.submit(proxy.send, hanging()) for _ in range(4)]
            eventually(lambda: len(begun) == 4)
            assert (proxy.send(body).status, any(answer.done() for answer in answers)) == (200, False)
        finally:
            go_on.set()
        assert [answer.result().status for answer in answers] == [200] * 4
