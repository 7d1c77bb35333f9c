"""A store that exchanges are put into directly, with no network, to test what is derived from them."""

import json
from itertools import accumulate

from captures.admission import admit
from captures.apis.reader import read_reply, read_request
from captures.exchange import Ending, Exchange
from captures.recording import record
from captures.sessions.limits import Limits
from captures.store import Store
from tachograph.library import load_exchange, load_session
from tachograph.views.session import session_facts
from tests.support.wire import CHAT, request, text_reply


def exchange_of(body=None, chunks=None, times=None, duration=None, backend="http://127.0.0.1:9", **fields):
    """`times` are in seconds; by default a chunk comes every 10 ms."""
    body = request() if body is None else body
    chunks = text_reply() if chunks is None else chunks
    times = times or [0.01 * (index + 1) for index in range(len(chunks))]
    defaults = {"method": "POST", "path": CHAT, "status": 200, "ending": Ending.COMPLETE, "connect_ns": 0}
    return Exchange(
        backend=backend,
        request_body=body if isinstance(body, bytes) else json.dumps(body).encode(),
        response_body=b"".join(chunks),
        reads=list(zip(accumulate(map(len, chunks)), (round(at * 1e9) for at in times), strict=True)),
        duration_ns=round((duration or max(times, default=0.01)) * 1e9),
        **(defaults | fields),
    )


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.store = Store(folder, write=True)

    def put(self, body=None, chunks=None, session=None, **fields):
        exchange = exchange_of(body, chunks, named_session=session, **fields)
        record(self.store, exchange)
        return self.get(exchange.id)

    def get(self, exchange_id):
        return load_exchange(self.store, self.store.raw.find(exchange_id))

    def guarded(self, body, chunks=None, session=None, fields=None, **limits):
        """Goes through the guards as the proxy does. Returns the stop, if there is one."""
        exchange = exchange_of(body, chunks, named_session=session, **(fields or {}))
        ending, exchange.ending = exchange.ending, None
        stop = admit(self.store, record(self.store, exchange), Limits(**limits))
        exchange.ending = ending
        if stop:
            exchange.stop, exchange.ending, exchange.made_by_proxy, exchange.connect_ns = (
                stop,
                Ending.STOPPED,
                True,
                None,
            )
        record(self.store, exchange)
        return stop

    def session(self, reference="last"):
        return load_session(self.store, self.store.catalog.resolve(reference))

    def overview(self, reference="last"):
        return session_facts(self.store, self.store.catalog.resolve(reference))

    def statuses(self, reference="last"):
        return [call.status for call in self.overview(reference).calls]


def kinds(exchange):
    return sorted({finding.kind for finding in exchange.findings})


def reading(body, chunks, **fields):
    """The reply without its times, which depend on how it was split."""
    exchange = exchange_of(body, chunks, **fields)
    reply = read_reply(exchange, read_request(exchange))
    reply.deltas = [(delta.channel, delta.text) for delta in reply.deltas]
    reply.load = reply.load and reply.load._replace(until_ns=0)
    return reply
