"""HTTP Archive 1.2, as browsers and debugging proxies read and write it."""

import base64
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from http.client import responses
from importlib.metadata import version
from typing import Any, BinaryIO
from urllib.parse import parse_qsl

from captures import jsonio
from captures.address import url_of
from captures.exchange import Ending, Exchange, Headers, Part, Stop, header
from captures.jsonio import Json, as_count, as_dict, as_list, as_text
from captures.wire.encoding import Decoder, Undecodable
from proxy.http.headers import without
from tachograph.formats.transfer.export import Export, Exported
from tachograph.formats.transfer.foreign import as_ns, exchange_at, fill_in, id_from, moment_of
from tachograph.formats.transfer.source import Source

ENDINGS = (".har",)

# It holds what HAR has no place for, and the true nulls where HAR demands a number.
_OURS = "_tachograph"
_IN_THE_BODY = ("content", "reasoning")
_ENDINGS = {
    "client_left": Ending.CLIENT_LEFT,
    "interrupted": Ending.INTERRUPTED,
    "stopped": Ending.STOPPED,
    "incomplete": Ending.COMPLETE,
}


def write(export: Export, out: BinaryIO) -> None:
    creator = jsonio.dumps({"name": "tachograph", "version": version("tachograph")})
    out.write(b'{"log":{"version":"1.2","creator":%s,"entries":[' % creator)
    for index, item in enumerate(export.exchanges()):
        out.write((b",\n" if index else b"\n") + jsonio.dumps(jsonio.plain(_entry(export, item))))
    out.write(b"\n]}}\n")


def _entry(export: Export, item: Exported) -> Json:
    raw, record, shown = item.raw, item.record, export.shown_record(item)
    request_body, response_body = export.shown_bodies(item)
    connect, total = (raw.connect_ns or 0) / 1e6, (record.duration_s or 0) * 1000
    wait = total if record.first_byte_s is None else record.first_byte_s * 1000
    receive = max(0, total - wait)
    timings: Json = {"connect": connect if raw.connect_ns else -1, "send": 0, "wait": wait, "receive": receive}
    timings["comment"] = record.unknown.get("first_byte_s", "wait includes sending, and ends at the first body byte")
    if record.suspect:
        timings["comment"] += f"; suspect: {'; '.join(record.suspect)}"
    if blocked := raw.held_ns / 1e6:
        timings["blocked"] = blocked
    request_type = header(shown.request_headers, "content-type") or "application/json"
    request_size = -1 if item.sent is None else raw.request_size or len(raw.sent_body or raw.request_body)
    response_size = -1 if record.response_body is None else raw.response_size or len(raw.response_body)
    posted = {"mimeType": request_type, "text": ""} | _text(request_body, "_encoding")
    request = {
        "method": raw.method,
        # An import may not say where its requests went.
        "url": export.masked(url_of(shown.backend or "http://unknown.invalid", shown.path)),
        "queryString": export.masked(_named(parse_qsl(shown.path.partition("?")[2]))),
        **_common(export.masked(shown.request_headers), request_size),
        "postData": posted | _caveat(request_size, raw.request_size),
    }
    content_type = header(shown.response_headers, "content-type")
    content = {"size": raw.response_size or len(response_body or raw.response_body), "mimeType": content_type}
    response = {
        "status": raw.status or 0,
        "statusText": responses.get(raw.status or 0, ""),
        "redirectURL": "",
        **_common(export.masked(shown.response_headers), response_size),
        "content": content | _text(response_body, "encoding") | _caveat(response_size, raw.response_size),
    }
    return {
        "startedDateTime": datetime.fromtimestamp(raw.started_at, UTC).isoformat(timespec="microseconds"),
        "time": blocked + connect + wait + receive,
        "request": request,
        "response": response,
        "cache": {},
        "timings": timings,
        _OURS: {name: value for name, value in export.line(item).items() if name not in _IN_THE_BODY},
    }


def _common(headers: Headers, size: int) -> Json:
    named = _named(without(headers, "cookie", "set-cookie"))
    return {"httpVersion": "HTTP/1.1", "cookies": [], "headers": named, "headersSize": -1, "bodySize": size}


def _caveat(size: int, relayed: int | None) -> Json:
    if size < 0:
        return {"comment": "missing: it was lost to damage in the store"}
    return {} if relayed is None else {"comment": f"only the start of {relayed} bytes was kept"}


def _named(pairs: Headers) -> list[Json]:
    return [{"name": name, "value": value} for name, value in pairs]


def _text(body: bytes | None, encoding_key: str) -> Json:
    if body is None:
        return {"comment": "left out, so that the file can be shared"}
    try:
        return {"text": body.decode()}
    except UnicodeDecodeError:
        return {"text": base64.b64encode(body).decode(), encoding_key: "base64"}


def recognises(keys: set[str]) -> bool:
    return "log" in keys


def read(source: Source) -> Iterator[Exchange]:
    seen: Counter[str] = Counter()
    for entry in source.json_list("log", "entries", noun="entry"):
        if exchange := _exchange(source, entry):
            # Two requests may be alike to the millisecond.
            alike = id_from(entry["startedDateTime"], exchange.path, exchange.request_body, exchange.response_body)
            seen[alike] += 1
            exchange.id = id_from(alike, seen[alike])
            yield exchange


def _exchange(source: Source, entry: Json) -> Exchange | None:
    request, response = as_dict(entry.get("request")), as_dict(entry.get("response"))
    if not (as_text(request.get("url")) and as_text(request.get("method"))):
        raise source.problem("it has no request with a method and a URL")
    exchange = exchange_at(source, request["url"], request["method"])
    if exchange is None:
        return None
    exchange.request_body = _body(source, request, "postData")
    if not exchange.request_body:
        source.left_out["whose request body the file does not hold"] += 1
        return None
    exchange.started_at = moment_of(source, entry.get("startedDateTime"), "startedDateTime")
    _take_times(exchange, entry)
    body = _body(source, response, "content")
    fill_in(source, exchange, request["url"], _pairs(request), response.get("status"), _pairs(response), body)
    error = as_text(response.get("_error") or response.get("_failureText"))
    if ours := as_dict(entry.get(_OURS)):
        _take_ours(exchange, ours, response.get("bodySize"))
    elif error and exchange.ending is Ending.NOT_RECORDED and not response.get("status"):
        exchange.ending = Ending.CLIENT_LEFT if "ABORT" in error.upper() else Ending.UNREACHABLE
        exchange.error = jsonio.shorten(error)
    return exchange


def _take_times(exchange: Exchange, entry: Json) -> None:
    """`wait` ends at the headers, which a stream sends long before its first token. So only the sum is a figure."""
    parts = {name: as_ns(value) or 0 for name, value in as_dict(entry.get("timings")).items()}
    before = sum(parts.get(name, 0) for name in ("blocked", "dns", "connect"))
    total = sum(parts.get(name, 0) for name in ("send", "wait", "receive")) or (as_ns(entry.get("time")) or 0) - before
    exchange.connect_ns, exchange.duration_ns = before or None, total if total > 0 else None


def _take_ours(exchange: Exchange, ours: Json, body_size: Any) -> None:
    exchange.named_session = as_text(ours.get("session")) or None
    exchange.is_undated, exchange.made_by_proxy = ours.get("started_at") is None, ours.get("made_by_proxy") is True
    exchange.request_size, exchange.response_size = map(as_count, (ours.get("request_size"), ours.get("response_size")))
    if Part.RESPONSE in as_list(ours.get("missing")):
        exchange.missing = [Part.RESPONSE]
    if ours.get("suspect"):
        exchange.suspect = ["the file marks its times as suspect"]
    if stop := as_dict(ours.get("stop")):
        exchange.stop = Stop(jsonio.shorten(as_text(stop.get("code"))), jsonio.shorten(as_text(stop.get("reason"))))
    if ours.get("outcome") not in ("ok", "no_reply") and (exchange.response_body or not body_size):
        exchange.ending = _ending_of(exchange, as_text(ours.get("outcome")))
        if exchange.ending is not Ending.COMPLETE:
            exchange.error = jsonio.shorten(as_text(ours.get("error"))) or None


def _ending_of(exchange: Exchange, outcome: str) -> Ending:
    if outcome != "backend_error":
        return _ENDINGS.get(outcome, Ending.BROKEN)
    has_answered = exchange.status is not None and not exchange.made_by_proxy
    return Ending.COMPLETE if has_answered else Ending.UNREACHABLE


def _pairs(message: Json) -> Headers:
    return [(as_text(h.get("name")), as_text(h.get("value"))) for h in map(as_dict, as_list(message.get("headers")))]


def _body(source: Source, message: Json, key: str) -> bytes:
    """HAR asks for bodies decompressed, but some recorders keep them as they went over the wire."""
    body = _bytes(source, as_dict(message.get(key)))
    try:
        body.decode()
    except UnicodeDecodeError:
        with suppress(Undecodable):
            return Decoder(header(_pairs(message), "content-encoding")).feed(body) or body
    return body


def _bytes(source: Source, content: Json) -> bytes:
    text = content.get("text")
    if text is not None and not isinstance(text, str):
        raise source.problem("a body's `text` is not a string")
    encoding = as_text(content.get("encoding") or content.get("_encoding")).strip().lower()
    if encoding != "base64" and content.get("_isBinary") is not True:
        return jsonio.clean(text or "").encode()
    # Polly.JS keeps a JSON list of the chunks, which its older versions wrote in hexadecimal.
    try:
        chunks = jsonio.loads_exact(text) if text and text.lstrip().startswith("[") else [text or ""]
        packed = ["".join(chunk.split()) for chunk in chunks]
        return b"".join(base64.b64decode(one, validate=True) if encoding else bytes.fromhex(one) for one in packed)
    except (ValueError, AttributeError):
        raise source.problem(f"a body is marked as {encoding or 'binary'}, and is not") from None
