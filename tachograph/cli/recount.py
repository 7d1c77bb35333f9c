"""Has a live backend count the parts of a stored prompt. Nothing is recorded, and no model is loaded."""

import asyncio
from functools import partial

import aiohttp

from captures.apis import CHAT, api_of
from captures.apis.reader import request_bytes
from captures.apis.request_cache import read_object
from captures.errors import BadInput
from captures.exchange import Exchange
from captures.jsonio import Json, shorten
from captures.prompts.exact import measured_sizes
from captures.prompts.parts import Counted, Prompt, exact_prompt
from captures.prompts.sizes import Key, request_sizes
from captures.prompts.stored import stored_request
from captures.reading import StoredTurn
from captures.servers.base import CannotCount
from captures.servers.evidence import Evidence
from captures.servers.observation import Question
from captures.store import Store
from captures.wire.request import Request
from proxy.backend import Backend
from proxy.http.headers import without_keys
from tachograph.cli.output import remark

_TIMEOUT_S, _CONNECT_S = 120, 10
_MAX_BYTES = 64 << 20


def recounted(store: Store, stored: StoredTurn, backend: Backend) -> Prompt | None:
    """None, with a remark, if the backend cannot count it. Raises BadInput if the backend does not answer."""
    if not (request := stored_request(store, stored.turn)):
        return None
    exchange = store.raw.load_what_is_left(stored.turn.seq, response=False)
    body = read_object(request_bytes(exchange)) if api_of(exchange.method, exchange.path) is CHAT else None
    try:
        measured = asyncio.run(_measure(backend, request, body))
    except CannotCount as reason:
        remark(f"the prompt's parts stay estimates: {reason}")
        return None
    return exact_prompt(measured, request_sizes(request), Counted.of(stored))


async def _measure(backend: Backend, request: Request, body: Json | None) -> dict[Key, int]:
    if request.is_bare_prompt:
        raise CannotCount("the request is one text, with no messages to render")
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S, sock_connect=_CONNECT_S)) as client:
        send, evidence = partial(_send, client, backend), Evidence()
        await evidence.learn(send, request.model)
        facts = evidence.about(request.model)
        return await measured_sizes(request, body, partial(facts.server.count_tokens, send, facts=facts))


async def _send(client: aiohttp.ClientSession, backend: Backend, question: Question) -> Exchange:
    method, headers = "GET" if question.body is None else "POST", [("Content-Type", "application/json")]
    headers += [("Authorization", backend.authorization)] if backend.authorization else []
    try:
        async with client.request(
            method, backend.url(question.path), data=question.body, headers=headers, allow_redirects=False
        ) as response:
            body = bytearray()
            while len(body) <= _MAX_BYTES and (data := await response.content.readany()):
                body += data
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = shorten(str(error)) or "no answer came in time"
        raise BadInput(f"{backend.root} cannot be reached ({cause}); start it, or leave out --backend") from error
    if response.status in (401, 403):
        raise BadInput(f"{backend.root} answers HTTP {response.status}; put its key in TACHOGRAPH_BACKEND_KEY")
    exchange = Exchange(method, question.path, backend.root, [], question.body or b"", status=response.status)
    exchange.response_headers = [("server", response.headers.get("server", ""))]
    exchange.response_body = without_keys(bytes(body), headers, "")
    return exchange
