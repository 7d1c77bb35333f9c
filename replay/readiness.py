"""Whether a backend is up, what it is, and which of its models to ask for."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from captures import jsonio
from captures.exchange import Exchange, header
from captures.wire.reader import read_reply
from captures.wire.request import Request
from replay.sender import Line

# A server that refuses connections is most likely off. One that answers 503 is loading its model.
PATIENCE_WHEN_DOWN_S = 3
PATIENCE_WHEN_LOADING_S = 120
_PROBE_S = 10
# Where Ollama, llama.cpp and vLLM tell their versions.
_VERSIONS = (("/api/version", "version"), ("/props", "build_info"), ("/version", "version"))


@dataclass(slots=True)
class Readiness:
    # "ok" or "startup_failure".
    status: str
    reason: str | None = None
    ready_s: float | None = None
    # None leaves each request's own.
    model: str | None = None
    identity: dict[str, Any] = field(default_factory=dict)
    warmup_failure: str | None = None


async def probe(
    line: Line, session: str, wanted: str | None, recorded: list[str], timeout_s: float | None
) -> Readiness:
    started = time.monotonic()
    while True:
        answer = await _get(line, session, "/v1/models", min(_PROBE_S, timeout_s or _PROBE_S))
        is_down = answer is None or answer.made_by_proxy
        if answer and not is_down and answer.status not in (502, 503, 504):
            break
        if time.monotonic() - started >= (timeout_s or (PATIENCE_WHEN_DOWN_S if is_down else PATIENCE_WHEN_LOADING_S)):
            return Readiness("startup_failure", _problem(answer))
        await asyncio.sleep(0.25)
    if answer.status in (401, 403):
        return Readiness("startup_failure", f"{_problem(answer)}; it needs a key of its own")
    ready_s = time.monotonic() - started
    listed = map(jsonio.as_dict, jsonio.as_list(_document(answer).get("data")))
    served = [jsonio.clean(model["id"]) for model in listed if isinstance(model.get("id"), str)]
    identity = {"server": header(answer.response_headers, "server") or None, "models": served[:100]}
    identity["version"] = await _version(line, session)
    model = wanted or (served[0] if len(served) == 1 else None)
    if model is None and served and not all({name, f"{name}:latest"} & set(served) for name in recorded):
        reason = f"it serves {', '.join(served[:8])}, but not the recorded model; choose one with --model NAME=MODEL"
        return Readiness("startup_failure", reason, ready_s, identity=identity)
    return Readiness("ok", None, ready_s, model, identity)


async def _get(line: Line, session: str, path: str, timeout_s: float) -> Exchange | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            return await line.send(session, None, path)
    return None


async def _version(line: Line, session: str) -> str | None:
    for path, name in _VERSIONS:
        answer = await _get(line, session, path, 2)
        if answer and (version := jsonio.as_text(_document(answer).get(name))):
            return jsonio.shorten(version, 80)
    return None


def _document(answer: Exchange) -> dict[str, Any]:
    with suppress(ValueError):
        return jsonio.as_dict(jsonio.loads(answer.response_body)) if answer.status == 200 else {}
    return {}


def _problem(answer: Exchange | None) -> str:
    if answer is None:
        return "it did not answer /v1/models in time"
    return jsonio.shorten(answer.error or read_reply(answer, Request()).error or "it is not ready", 300)
