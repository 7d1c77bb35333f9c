"""What the formats of other programs share: they have exchanges with URLs and credentials, and no sessions."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from captures.address import root_of
from captures.apis import api_of
from captures.exchange import Ending, Exchange, Headers
from captures.jsonio import clean, loads
from captures.recording import record
from captures.store import Store
from captures.store.catalog import SessionHead
from proxy.http.headers import end_to_end, split_names, storable, storable_target, without_keys
from proxy.http.refusal import Refusal
from tachograph.formats.transfer.items import LATEST_S, LONGEST_NS, Item, Machine, flaw_of
from tachograph.formats.transfer.packing import session_items
from tachograph.formats.transfer.source import Source

# The files hold bodies decompressed, and often written out again.
_NO_LONGER_TRUE = frozenset({"content-encoding", "content-length", "host"})
# So that no report sets this machine's telemetry beside them.
_NO_KNOWN_MACHINE = Machine("(imported)")


def id_from(*parts: object) -> str:
    """The same each time, so that importing twice changes nothing."""
    return sha256(ascii(parts).encode()).hexdigest()[:16]


def as_ns(milliseconds: Any) -> int | None:
    is_number = isinstance(milliseconds, int | float) and not isinstance(milliseconds, bool)
    return round(milliseconds * 1e6) if is_number and 0 <= milliseconds < LONGEST_NS / 1e7 else None


def moment_of(source: Source, value: Any, name: str) -> float:
    """A time with no zone is read as UTC."""
    try:
        moment = datetime.fromisoformat(value)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (TypeError, ValueError, OverflowError):
        seconds = -1
    if not 0 <= seconds < LATEST_S:
        raise source.problem(f"`{name}` is not a time such as 2026-03-02T10:00:00Z")
    return seconds


def exchange_at(source: Source, url: str, method: str = "POST") -> Exchange | None:
    """With no credentials from the URL. None if it does not ask a model for output."""
    try:
        parts = urlsplit(clean(url))
        path, session, _ = split_names(parts.path, None)
    except (ValueError, Refusal):
        raise source.problem("the URL is malformed") from None
    method = method.strip().upper()
    if not re.fullmatch("[A-Z_-]+", method):
        raise source.problem(f"{method[:20]!r} is not an HTTP method such as POST")
    if api_of(method, path) is None:
        source.left_out["that asked no model for output"] += 1
        return None
    backend = ""
    if parts.netloc:
        # As with --backend, what stands before /v1 belongs to the server's address.
        root, version, rest = path.rpartition("/v1/")
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        backend, path = root_of(origin, root + version), version + rest
    target = storable_target(f"{path}?{parts.query}" if parts.query else path)
    return Exchange(method, target, backend, named_session=session, imported_from=source.format)


def fill_in(
    source: Source, exchange: Exchange, url: str, sent: Headers, status: Any, received: Headers, body: bytes
) -> None:
    """Adds the headers without their credentials, and the response if the file has one."""
    status = 0 if status is None else status
    if isinstance(status, bool) or not isinstance(status, int) or not -1 <= status < 1000:
        raise source.problem("the response's status is not an HTTP status")
    exchange.request_headers = _storable(sent)
    if status < 100 or not (body or status >= 300):
        exchange.ending = Ending.NOT_RECORDED
        return
    exchange.status, exchange.ending, exchange.response_headers = status, Ending.COMPLETE, _storable(received)
    exchange.response_body = without_keys(body, sent, url) if status >= 400 else body
    exchange.reads = [(len(body), exchange.duration_ns or 0)] if body else []


def _storable(headers: Headers) -> Headers:
    # HTTP/2 sends the parts of the URL as headers that start with a colon.
    named = [(clean(name), clean(value)) for name, value in headers if name and not name.startswith(":")]
    return storable(end_to_end(named, _NO_LONGER_TRUE))


def in_sessions(source: Source, exchanges: Iterable[Exchange]) -> Iterator[Item]:
    """Sorts them into conversations as the proxy would, in a store of their own so that none joins a recording."""
    with Store(Path(tempfile.mkdtemp(dir=source.scratch)), write=True) as store:
        for exchange in exchanges:
            name = "all" if source.is_one_session else exchange.named_session
            exchange.named_session = name and id_from(name)
            if flaw := flaw_of(exchange):
                raise source.problem(f"the request {flaw}")
            if not _is_an_object(exchange.request_body):
                source.unreadable += 1
                source.first_unreadable = source.first_unreadable or source.place
            record(store, exchange)
        for session in store.catalog.every():
            # It is named after its first exchange, so that it gets the same id each time. Nothing live joins it.
            own_id = id_from("session", min(store.raw.entries(session)).id)
            for item in session_items(store, session):
                if isinstance(item, SessionHead):
                    item = replace(item, id=own_id, is_named=True, label=None)
                elif isinstance(item, Machine):
                    item = _NO_KNOWN_MACHINE
                elif isinstance(item, Exchange):
                    item.named_session = own_id
                yield item


def _is_an_object(body: bytes) -> bool:
    try:
        return isinstance(loads(body), dict)
    except (ValueError, RecursionError):
        return False
