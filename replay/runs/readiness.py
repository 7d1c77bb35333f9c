"""Whether a backend is up, what it is, and which of its models to ask for."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, TypedDict

from captures import jsonio
from captures.apis.reader import read_reply
from captures.exchange import Exchange, header
from captures.output.sharing import Hidden, Keep, ModelName, Safe
from captures.servers import UNKNOWN, names_of, server_named
from captures.servers.evidence import Evidence
from captures.servers.observation import Observation, Question
from captures.wire.request import Request
from replay.runs.launch import Launched
from replay.runs.sender import BackendClient

# A server that refuses connections is most likely off. One that answers 503 is loading its model.
TIMEOUT_WHEN_DOWN_S = 3
TIMEOUT_WHEN_LOADING_S = 120
TIMEOUT_WHEN_LAUNCHED_S = 300
# From a gateway whose server is down, or a server that is loading its model.
NOT_READY = (502, 503, 504)
_REQUEST_TIMEOUT_S = 10


def _version_number(version: str, *_: object) -> str | None:
    """What follows the number may name the machine that it was built on."""
    number = re.match(r"[bv]?\d+(?:\.\d+)*", version)
    return number[0] if number else None


class Identity(TypedDict, total=False):
    """What a server says of itself. Empty until it has answered."""

    server: str | None
    models: list[ModelName]
    version: Annotated[str, Keep(_version_number)] | None
    resembles: Safe | None


@dataclass(slots=True)
class Readiness:
    # "ok", "startup_failure", or "pending" until the run has come to it.
    status: Safe
    reason: Hidden | None = None
    # From the launch, or else from the first request, until it answered.
    ready_s: float | None = None
    # None leaves each request's own.
    model: ModelName | None = None
    identity: Identity = field(default_factory=Identity)
    warmup_failure: Hidden | None = None
    # How long the request that it answered took.
    readiness_probe_s: float | None = None


async def check_readiness(
    client: BackendClient,
    session: str,
    wanted: str | None,
    recorded: list[str],
    timeout_s: float | None,
    server: Launched | None = None,
) -> Readiness:
    started = time.monotonic()
    timeout_s = timeout_s or (TIMEOUT_WHEN_LAUNCHED_S if server else None)
    while True:
        answer = await _get(client, session, "/v1/models", min(_REQUEST_TIMEOUT_S, timeout_s or _REQUEST_TIMEOUT_S))
        is_down = answer is None or answer.made_by_proxy
        if answer and not is_down and answer.status not in NOT_READY:
            break
        if time.monotonic() - started >= (timeout_s or (TIMEOUT_WHEN_DOWN_S if is_down else TIMEOUT_WHEN_LOADING_S)):
            return Readiness("startup_failure", _problem(answer) + (f"; {server.last_lines}" if server else ""))
        if server and (failure := server.failure()):
            return Readiness("startup_failure", failure)
        await asyncio.sleep(0.1 if server else 0.25)
    if answer.status in (401, 403):
        return Readiness("startup_failure", f"{_problem(answer)}; it needs a key of its own")
    ready_s = time.monotonic() - started
    listing = Observation.of_lookup(answer)
    served = [jsonio.clean(model["id"]) for model in listing.models if isinstance(model.get("id"), str)]
    identity = Identity(server=header(answer.response_headers, "server") or None, models=served[:100])
    identity |= await _identify(client, session, listing)
    model = wanted or (served[0] if len(served) == 1 else None)
    if model is None and recorded and not served:
        model = server_named(identity["resembles"]).own_model
    names = {name for entry in listing.models for name in names_of(entry)}
    if model is None and served and not (recorded and names.issuperset(recorded)):
        lack = ", but not the recorded model" if recorded else ""
        reason = f"it serves {', '.join(served[:8])}{lack}; choose one with --model NAME=MODEL"
        return Readiness("startup_failure", reason, ready_s, identity=identity)
    took_s = ((answer.connect_ns or 0) + (answer.duration_ns or 0)) / 1e9
    return Readiness("ok", None, ready_s, model, identity, readiness_probe_s=took_s)


async def is_answering(client: BackendClient, session: str) -> bool:
    answer = await _get(client, session, "/v1/models")
    return answer is not None and not answer.made_by_proxy


async def declared_context(client: BackendClient, session: str, model: str | None) -> int | None:
    """The context size that the server says it has loaded."""
    evidence = Evidence()
    await evidence.learn(partial(_ask, client, session), model)
    return evidence.about(model).context_tokens


async def _get(client: BackendClient, session: str, path: str, timeout_s: float = 2) -> Exchange | None:
    return await _ask(client, session, Question(path), timeout_s)


async def _ask(client: BackendClient, session: str, question: Question, timeout_s: float = 2) -> Exchange | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            return await client.send(session, question.body, question.path)
    return None


async def _identify(client: BackendClient, session: str, listing: Observation) -> Identity:
    evidence = Evidence([listing])
    await evidence.identify(partial(_ask, client, session))
    facts = evidence.about(None)
    return {"version": facts.version, "resembles": None if facts.server is UNKNOWN else facts.server.name}


def _problem(answer: Exchange | None) -> str:
    if answer is None:
        return "it did not answer /v1/models in time"
    return jsonio.shorten(answer.error or read_reply(answer, Request()).error or "it is not ready", 300)
