"""One request body a line, which is aiperf's `raw_payload`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Any, BinaryIO

import orjson

from captures import jsonio
from captures.apis import APIS, api_of
from captures.apis.base import Api
from captures.exchange import Ending, Exchange
from captures.jsonio import as_list
from captures.long_lists import Cut, LongLists
from tachograph.formats.transfer.export import Export
from tachograph.formats.transfer.foreign import exchange_at, id_from
from tachograph.formats.transfer.redaction import hollow_request
from tachograph.formats.transfer.source import Source

ENDINGS = (".requests.jsonl", ".payloads.jsonl")

_PROMPTS = list(dict.fromkeys(api.prompt_field for api in APIS))


def write(export: Export, out: BinaryIO) -> None:
    """A line does not name its API, so a file keeps to one."""
    api, lists = export.api, LongLists()
    for item in export.exchanges():
        own = api_of(item.raw.method, item.raw.path)
        api = api or (own.name if own and own.can_be_a_turn else None)
        if item.record.api != api:
            export.leave_out(f"of the API {item.record.api}, which --api {item.record.api} exports")
            continue
        body = item.sent
        if body is None or item.raw.request_size is not None:
            export.leave_out("whose request was lost, or not kept whole")
            continue
        cut = _strictly_cut(lists, body)
        try:
            document, body = (_parsed(cut.rest)[0], body) if cut else _parsed(body)
        except ValueError:
            export.leave_out("whose request is not a JSON object")
            continue
        try:
            body = _hollow(export, document, cut, frozenset(item.request.tools)) if export.privacy.redact else body
        except (ValueError, RecursionError):
            export.leave_out("whose request is nested too deeply")
            continue
        # In JSON a line break can only be white space.
        out.write(export.masked_body(body).replace(b"\r", b"").replace(b"\n", b"") + b"\n")


def _strictly_cut(lists: LongLists, body: bytes) -> Cut | None:
    """None for one that `_parsed` would write again."""
    with suppress(orjson.JSONDecodeError):
        if cut := lists.cut(body):
            orjson.loads(cut.rest)
            for stretch in cut.stretches:
                stretch.once("check", lambda items: bool(orjson.loads(items)))
        return cut
    return None


def _hollow(export: Export, document: jsonio.Json, cut: Cut | None, offered: frozenset[str]) -> bytes:
    """With `cut`, the document is its rest."""
    rest = hollow_request(document, offered, export.named)
    if cut is None:
        return jsonio.dumps(rest)

    def hollow(items: bytes) -> bytes:
        return jsonio.dumps(hollow_request(orjson.loads(items), offered, export.named, cut.name))

    return cut.joined(rest, [stretch.once("hollow", hollow, (cut.name, offered)) for stretch in cut.stretches])


def _parsed(body: bytes) -> tuple[dict[str, Any], bytes]:
    """aiperf refuses a whole file for one lone surrogate or NaN, so such a body is written again without it."""
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = jsonio.plain(jsonio.loads(body))
        body = jsonio.dumps(document)
    if not isinstance(document, dict):
        raise ValueError("not an object")
    return document, body


def recognises(keys: set[str]) -> bool:
    return not keys.isdisjoint(_PROMPTS) or {"url", "body"} <= keys


def read(source: Source) -> Iterator[Exchange]:
    # A line has no id and no time, and may come twice. So it is known by its file's content and its place in that.
    whole, shown_apis = sha256(), set()
    for line, document in source.json_lines():
        whole.update(line.encode() + b"\n")
        if as_list(document.get("messages")):
            shown_apis.add(_api_shown_by(document, "messages"))
    # A conversation's first request may lack the signs that its later ones give.
    with_messages = next(iter(shown_apis - {None})) if len(shown_apis - {None}) == 1 else None
    now = time.time()
    for place, (line, document) in enumerate(source.json_lines()):
        is_batch = isinstance(document.get("body"), dict) and isinstance(document.get("url"), str)
        url = document["url"] if is_batch else _path_of(document, source, with_messages)
        exchange = exchange_at(source, url)
        if exchange is None:
            continue
        exchange.id, exchange.started_at, exchange.is_undated = id_from(whole.hexdigest(), place), now, True
        exchange.request_headers = [("Content-Type", "application/json")]
        exchange.request_body = jsonio.dumps(document["body"]) if is_batch else line.encode()
        exchange.ending = Ending.NOT_RECORDED
        yield exchange


def _path_of(document: dict[str, Any], source: Source, with_messages: Api | None) -> str:
    field = next((name for name in _PROMPTS if name in document), None)
    if field is None:
        *others, last = (f"`{name}`" for name in _PROMPTS)
        raise source.problem(f"not a request: it has no {', '.join(others)} or {last}")
    api = _api_shown_by(document, field)
    if field == "messages":
        messages, api = document["messages"], api or with_messages
        if not (isinstance(messages, list) and messages and all(isinstance(item, dict) for item in messages)):
            raise source.problem("`messages` is not a list of messages")
    api = next((known for known in APIS if known.name == source.api), api)
    return (api or next(known for known in reversed(APIS) if known.prompt_field == field)).path


def _api_shown_by(document: dict[str, Any], field: str) -> Api | None:
    """Several APIs have their prompt in `field`. None if nothing tells them apart."""
    return next((api for api in APIS if api.prompt_field == field and api.recognises(document)), None)
