"""A stored turn as a curl command."""

from typing import NamedTuple

from captures.address import url_of
from captures.apis import CHAT, api_of
from captures.apis.reader import request_bytes
from captures.errors import NotFound
from captures.exchange import Exchange, header
from captures.masking import Masker
from captures.output.curl import curl_command
from captures.session_secrets import learn_sessions
from captures.store import Entry, Store
from captures.wire.encoding import Undecodable
from proxy.backend import Backend
from proxy.http.headers import without_credentials

# The others are about one connection or one attempt.
_MEANINGFUL = ("content-type", "accept", "anthropic-version", "anthropic-beta", "openai-beta")
_UNKNOWN_BACKEND = "http://127.0.0.1:8080"


class Curl(NamedTuple):
    command: str
    # What the reader should know before running it.
    notes: list[str]


def turn_curl(store: Store, entry: Entry, *, mask: bool = True, informed: Masker | None = None) -> Curl:
    """The request that the backend got, decompressed. Raises NotFound if it was not kept whole.

    An `informed` masker has read the session already.
    """
    exchange, notes = store.raw.load_what_is_left(entry.seq, response=False), list[str]()
    if not exchange.has_whole_request:
        raise NotFound("that turn's request was not kept whole, so it cannot be sent again")
    target, headers = without_credentials(exchange.path, exchange.request_headers)
    needed = [("Content-Type", "application/json"), *(api_of("POST", target) or CHAT).required_headers]
    headers = [(name, value) for name, value in headers if name.lower() in _MEANINGFUL]
    headers += [(name, value) for name, value in needed if not header(headers, name.lower())]
    try:
        body = request_bytes(exchange)
    except Undecodable:
        if mask:
            raise NotFound("that request cannot be decompressed, and so not masked; --no-mask prints it") from None
        body = exchange.request_body
        headers.append(("Content-Encoding", header(exchange.request_headers, "content-encoding")))
    url = _url(exchange, target, notes)
    if mask:
        masker = informed or Masker()
        learn_sessions(masker, store, [entry.session] if entry.session and not informed else [])
        masker.learn_body(body)
        if (masked := (masker.text(url), masker.body(body))) != (url, body):
            notes.append("what looks like a key is masked, so the request differs there; --no-mask keeps it")
            url, body = masked
    key_header = "x-api-key:" if header(exchange.request_headers, "x-api-key") else "Authorization: Bearer"
    if is_foreign := not store.raw.was_recorded_here(entry.seq):
        notes.append("this machine did not record that turn, so check the command's address before you run it")
    return Curl(curl_command(url, headers, body, None if is_foreign else key_header), notes)


def _url(exchange: Exchange, target: str, notes: list[str]) -> str:
    """An imported address may be anything, and curl speaks more than HTTP."""
    try:
        url = url_of(Backend.parse(exchange.backend).root, "/" + target.removeprefix("/"))
    except ValueError:
        url = ""
    if url and url.isprintable():
        return url
    notes.append(f"the turn has no usable address, so the command has {_UNKNOWN_BACKEND}")
    return _UNKNOWN_BACKEND + (api_of("POST", target) or CHAT).path
