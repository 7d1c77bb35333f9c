"""A request that the proxy refuses before it has the whole of it still leaves a record."""

import asyncio

from captures.exchange import Ending
from captures.store import Store
from captures.store.location import Location
from proxy.backend import Backend
from proxy.relay import downstream
from proxy.server import Proxy
from proxy.settings import Settings
from tests.support.ports import dead_url
from tests.support.wire import CHAT


def test_one_that_is_too_large_is_stored_with_its_size_and_counts_as_no_error(serve):
    proxy = serve("--max-body", "1MB", "--max-errors", 0, "--max-backend-errors", 0)
    assert proxy.send(b"", "s", headers={"Content-Length": str(2 << 20)}).status == 413
    assert proxy.send(iter([bytes(1 << 19)] * 3), "s").status == 413
    declared, chunked = proxy.exchanges(2)
    for each in (declared, chunked):
        assert (each.session, each.status, each.outcome, each.made_by_proxy) == ("s", 413, "interrupted", True)
        assert "--max-body" in each.error
    assert (declared.request_size, 1 << 20 < chunked.request_size <= 3 << 19) == (2 << 20, True)
    assert proxy.send(session="s").status == 200


def test_one_that_stalls_is_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(downstream, "TIMEOUT_S", 0)
    location = Location(tmp_path / "captures")

    async def main():
        async with Proxy(Settings(Backend.parse(dead_url()), location, port=0)) as proxy:
            reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
            writer.write(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{{".encode())
            assert await reader.readline() == b"HTTP/1.1 408 Request Timeout\r\n"
            writer.close()

    asyncio.run(main())
    with Store(location) as store:
        (exchange,) = [store.raw.load(entry.seq) for entry in store.raw.entries()]
    assert (exchange.status, exchange.ending, exchange.request_size) == (408, Ending.INTERRUPTED, 99)
