"""What the span of a stored turn says. Names follow the GenAI conventions, and ours start with `tachograph.`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from captures import jsonio
from captures.apis import api_of
from captures.apis.base import Api
from captures.apis.reader import request_bytes
from captures.checks.finding import INVALID_CALL, OF_HISTORY, Finding
from captures.exchange import Exchange, header
from captures.masking import Masker
from captures.reading import read_bodies
from captures.session_secrets import learn_exchange
from captures.sessions.records import Call, Outcome, Turn
from captures.store import Store
from captures.timing import ALL_FIGURES
from captures.wire.reply import Reply
from captures.wire.request import Message, Request, ToolCall

Attributes = dict[str, Any]
# A name, a time in nanoseconds since 1970, and attributes.
Event = tuple[str, int, Attributes]

_MAX_NAME_CHARS = 200
# By the field of the request, with the type that the conventions give it.
_SAMPLING = {
    "temperature": ("gen_ai.request.temperature", float),
    "top_p": ("gen_ai.request.top_p", float),
    "top_k": ("gen_ai.request.top_k", float),
    "frequency_penalty": ("gen_ai.request.frequency_penalty", float),
    "presence_penalty": ("gen_ai.request.presence_penalty", float),
    "seed": ("gen_ai.request.seed", int),
    "n": ("gen_ai.request.choice.count", int),
}
# These hold or quote a conversation, and are sent only when the user asks for text.
_INPUT_MESSAGES = "gen_ai.input.messages"
_OUTPUT_MESSAGES = "gen_ai.output.messages"
_TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
_OMITTED_MESSAGES = "tachograph.input.omitted_messages"
_LABEL = "tachograph.session.label"
_MESSAGE = "tachograph.message"
_TEXT = frozenset({_INPUT_MESSAGES, _OUTPUT_MESSAGES, _TOOL_ARGUMENTS, _OMITTED_MESSAGES, _LABEL, _MESSAGE})
_ALREADY_CUT = (_INPUT_MESSAGES, _OUTPUT_MESSAGES)
# A conversation is cut to a size that collectors take.
MAX_PART_CHARS = 8_000
MAX_INPUT_BYTES = 64_000
_MAX_CALLS = 32
_FINISH_REASONS = {"tool_calls": "tool_call"}


@dataclass(slots=True)
class TurnSpan:
    name: str
    start_ns: int
    end_ns: int
    traceparent: str
    attributes: Attributes
    events: list[Event]
    # The description of an error status.
    error: str | None


def span_of(store: Store, exchange_id: str, backend: str, *, with_text: bool) -> TurnSpan | None:
    """Builds the span of a stored turn. None when the turn has been removed meanwhile."""
    with store.db.reading():
        entry = store.raw.find(exchange_id)
        if entry is None or (turn := store.derived.turn(entry.seq)) is None:
            return None
        exchange, label = store.raw.load(turn.seq), store.catalog.label_of(turn.session)
        findings, calls = store.derived.findings_of(turn.seq), store.derived.calls_of(turn.seq)
        earlier = store.derived.calls_of(turn.parent) if turn.parent else []
    request, reply = read_bodies(exchange, turn)
    request = request or Request()
    api = api_of(exchange.method, exchange.path)
    assert api
    masker = Masker()
    if with_text:
        learn_exchange(masker, exchange, reply)
        masker.learn_label(label)
    attributes = _identity(exchange, api, turn, backend) | _asked(exchange, api, request)
    attributes |= _answered(exchange, turn, reply)
    attributes |= {_LABEL: label, "tachograph.findings": sorted({finding.kind for finding in findings})}
    if with_text and request.messages:
        attributes[_INPUT_MESSAGES], omitted = input_messages(request.messages, masker)
        attributes[_OMITTED_MESSAGES] = omitted or None
    if with_text:
        attributes[_OUTPUT_MESSAGES] = output_messages(reply, masker)

    start_ns = int(exchange.started_at * 1e9)
    sent_ns = start_ns + exchange.held_ns + (exchange.connect_ns or 0)
    end_ns = sent_ns + (exchange.duration_ns or 0)
    events = [_result_event(call, start_ns) for call in earlier if call.settled_by == turn.seq]
    if (ttft_s := turn.report.ttft_s) is not None:
        events.append(
            ("tachograph.first_token", sent_ns + int(ttft_s * 1e9), {"tachograph.suspect": turn.report.suspect})
        )
    events += [_call_event(call, made, end_ns) for call, made in zip(calls, reply.calls, strict=False)]
    events += [_finding_event(finding, start_ns if finding.kind in OF_HISTORY else end_ns) for finding in findings]
    if turn.stop:
        events.append(("tachograph.stop", end_ns, {"tachograph.stop.code": turn.stop.code, _MESSAGE: turn.stop.reason}))
    return TurnSpan(
        f"{attributes['gen_ai.operation.name']} {request.model or ''}".strip(),
        start_ns,
        end_ns,
        header(exchange.request_headers, "traceparent"),
        _sendable(attributes, with_text, masker),
        [
            (name, at_ns, _sendable(own, with_text, masker))
            for name, at_ns, own in sorted(events, key=lambda event: event[1])
        ],
        _error(exchange, turn, with_text, masker),
    )


def _identity(exchange: Exchange, api: Api, turn: Turn, backend: str) -> Attributes:
    server = urlsplit(exchange.backend)
    return {
        "gen_ai.operation.name": api.operation,
        "gen_ai.provider.name": api.provider,
        "gen_ai.conversation.id": turn.session,
        "server.address": server.hostname,
        "server.port": server.port or (443 if server.scheme == "https" else 80),
        "tachograph.backend": backend,
        "tachograph.exchange.id": exchange.id,
        "tachograph.api": api.name,
        "tachograph.role": turn.role.value,
    }


def _asked(exchange: Exchange, api: Api, request: Request) -> Attributes:
    """As the backend was asked, so with any overrides."""
    attributes: Attributes = {
        "gen_ai.request.model": request.model,
        "gen_ai.request.stream": request.stream or None,
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.output.type": "json" if request.wants_json else None,
    }
    with suppress(ValueError):
        fields = jsonio.as_dict(jsonio.loads(request_bytes(exchange)))
        if api.sampling_field:
            fields = jsonio.as_dict(fields.get(api.sampling_field)) | fields
        for key, (name, kind) in _SAMPLING.items():
            value = fields.get(key, "")
            if type(value) in (int, kind) and -(2**63) <= value < 2**63:
                attributes[name] = kind(value)
    return attributes


def _answered(exchange: Exchange, turn: Turn, reply: Reply) -> Attributes:
    report = turn.report
    # Collectors make metrics of this one, and know nothing of our mark.
    first_chunk_s = report.first_byte_s if reply.streamed and not report.suspect else None
    return {
        "tachograph.outcome": turn.outcome and turn.outcome.value,
        "http.response.status_code": None if exchange.made_by_proxy else exchange.status,
        "error.type": _error_type(exchange, turn),
        "tachograph.stop.code": turn.stop and turn.stop.code,
        "gen_ai.response.model": reply.model,
        "gen_ai.response.finish_reasons": [reply.finish_reason] if reply.finish_reason else None,
        # The conventions count from the start of the call, and our figures from the end of connecting.
        "gen_ai.response.time_to_first_chunk": first_chunk_s and first_chunk_s + (exchange.connect_ns or 0) / 1e9,
        "gen_ai.usage.input_tokens": turn.prompt_tokens,
        "gen_ai.usage.output_tokens": turn.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": report.cached_tokens,
        "gen_ai.usage.reasoning.output_tokens": report.reasoning_tokens,
        **{f"tachograph.{figure}": getattr(report, figure) for figure in ALL_FIGURES},
        "tachograph.estimated": sorted(report.estimated),
        "tachograph.suspect": report.suspect,
        "tachograph.held_s": report.held_s or None,
    }


def _error_type(exchange: Exchange, turn: Turn) -> str | None:
    if turn.outcome in (Outcome.OK, None):
        return None
    if turn.stop:
        return turn.stop.code
    if (exchange.status or 0) >= 300 and not exchange.made_by_proxy:
        return str(exchange.status)
    return str(turn.outcome if turn.reached_backend or turn.outcome is not Outcome.BACKEND_ERROR else "unreachable")


def _error(exchange: Exchange, turn: Turn, with_text: bool, masker: Masker) -> str | None:
    """A backend's message can quote the prompt, and a guard's the reply. The proxy's own errors quote neither."""
    if (kind := _error_type(exchange, turn)) is None:
        return None
    if turn.stop:
        return shareable(masker, turn.stop.message) if with_text else f"Stopped by tachograph: {kind}"
    plain = exchange.error or (f"HTTP {kind}" if kind.isdigit() else kind)
    return shareable(masker, turn.report.error or plain) if with_text else plain


def _call_event(call: Call, made: ToolCall, at_ns: int) -> Event:
    own = {"tachograph.call.valid": INVALID_CALL.isdisjoint(call.kinds), _TOOL_ARGUMENTS: made.arguments}
    return "tachograph.tool_call", at_ns, {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id, **own}


def _result_event(call: Call, at_ns: int) -> Event:
    """An event and not an `execute_tool` span, since the wire does not show when a tool started or ended."""
    own = {"tachograph.call.status": call.status.value, _MESSAGE: call.detail}
    return "tachograph.tool_result", at_ns, {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id, **own}


def _finding_event(finding: Finding, at_ns: int) -> Event:
    own = {"tachograph.finding.kind": finding.kind, "tachograph.finding.fault": finding.fault}
    more = {"gen_ai.tool.name": finding.details.get("tool"), _MESSAGE: finding.message}
    return "tachograph.finding", at_ns, own | more


def _sendable(attributes: Attributes, with_text: bool, masker: Masker) -> Attributes:
    """The one gate for text. What is unknown is left out."""
    return {
        name: _brief(name, value, masker)
        for name, value in attributes.items()
        if value not in (None, "", []) and (with_text or name not in _TEXT)
    }


def _brief(name: str, value: Any, masker: Masker) -> Any:
    if isinstance(value, list):
        return [_brief(name, item, masker) for item in value]
    if not isinstance(value, str) or name in _ALREADY_CUT:
        return value
    return shareable(masker, value) if name in _TEXT else jsonio.clean(value[:_MAX_NAME_CHARS])


def input_messages(messages: list[Message], masker: Masker) -> tuple[str, int]:
    """The newest messages that fit, in the conventions' format, and how many are left out."""
    kept: list[bytes] = []
    room = MAX_INPUT_BYTES
    for message in reversed(messages):
        encoded = jsonio.dumps({"role": shareable(masker, message.role), "parts": _parts(message, masker)})
        if (room := room - len(encoded)) < 0 and kept:
            break
        kept.append(encoded)
    return f"[{b','.join(reversed(kept)).decode()}]", len(messages) - len(kept)


def output_messages(reply: Reply, masker: Masker) -> str | None:
    parts = [_text("reasoning", reply.reasoning, masker)] if reply.reasoning else []
    parts += _parts(Message("assistant", reply.content, reply.calls), masker)
    reason = reply.finish_reason or ("stop" if reply.finished else "error")
    message = {
        "role": "assistant",
        "parts": parts,
        "finish_reason": shareable(masker, _FINISH_REASONS.get(reason, reason)),
    }
    return jsonio.dumps([message]).decode() if parts else None


def shareable(masker: Masker, text: str) -> str:
    masked = jsonio.clean(masker.text(text))
    return masked if len(masked) <= MAX_PART_CHARS else masked[:MAX_PART_CHARS] + "…"


def _parts(message: Message, masker: Masker) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "tool_call_response", "id": message.call_id, "response": shareable(masker, message.text)}]
    calls = [_call(call, masker) for call in message.calls[:_MAX_CALLS]]
    return [_text("text", message.text, masker), *calls] if message.text else calls


def _text(kind: str, text: str, masker: Masker) -> dict[str, Any]:
    return {"type": kind, "content": shareable(masker, text)}


def _call(call: ToolCall, masker: Masker) -> dict[str, Any]:
    # As the model wrote them, since they may not be JSON.
    return {
        "type": "tool_call",
        "id": call.id,
        "name": shareable(masker, call.name),
        "arguments": shareable(masker, call.arguments),
    }
