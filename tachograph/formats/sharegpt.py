"""Whole conversations, for training. Calls and results are tagged text, as in Hermes' own trajectories.

A record has `id`, `session`, `model`, `tools` (JSON text) and `conversations`, up to the last good answer. A subagent
or a rewritten history starts a new record, and other side calls are left out.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from captures import jsonio
from captures.agents.base import Role
from captures.apis.reader import read_reply
from captures.jsonio import Json
from captures.output.sharing import REDACTED
from captures.reading import read_turn
from captures.sessions.conversation import DIGEST_BYTES
from captures.sessions.records import Outcome, Turn
from captures.store import Entry, Store
from captures.wire.request import Message, Request, ToolCall
from tachograph.formats.transfer.export import Export, Exported
from tachograph.library import as_it_is_now

ENDINGS = (".sharegpt.json", ".sharegpt.jsonl")

_SPEAKERS = {"system": "system", "developer": "system", "assistant": "gpt", "tool": "tool"}
_text_of = partial(json.dumps, ensure_ascii=False)


def write(export: Export, out: BinaryIO) -> None:
    """A JSON list, or JSON Lines if the file's name says so."""
    texts = (jsonio.dumps(jsonio.plain(conversation)) for conversation in _conversations(export))
    if export.file_name.endswith(".jsonl"):
        out.writelines(text + b"\n" for text in texts)
        return
    out.write(b"[")
    out.writelines((b",\n" if index else b"\n") + text for index, text in enumerate(texts))
    out.write(b"\n]\n")


def _conversations(export: Export) -> Iterator[Json]:
    for session in export.sessions():
        with export.store.db.reading():
            ends = _last_turns(export.store, session)
        for entry, earlier in ends:
            for item in _last_whole(export, entry, earlier):
                if (state := item.request.server_state) and state.holds_history:
                    export.leave_out("whose history only the server had")
                elif (tools := _tools(export, item.request)) is None:
                    export.leave_out("whose tools are nested too deeply")
                elif spoken := _spoken(export, item, earlier):
                    shown = export.shown_record(item)
                    head = {"id": shown.id, "session": shown.session, "model": export.masked(shown.model)}
                    yield head | {"conversations": spoken, "tools": tools}
                else:
                    export.leave_out("whose conversation holds no answer")


def _last_whole(export: Export, last: Entry, earlier: dict[int, Entry]) -> Iterator[Exported]:
    """If the last turn is damaged, the conversation goes as far as the latest one that is not."""
    for item in export.exchanges([last, *reversed(earlier.values())]):
        if item.raw.has_whole_request and item.record.content is not None:
            yield item
            return
        export.leave_out("whose request or reply was lost")


def _last_turns(store: Store, session: str) -> list[tuple[Entry, dict[int, Entry]]]:
    """Each good turn that no later one holds whole, with the turn that gave each of its answers, by message number."""
    ends: dict[int, tuple[Entry, Turn, dict[int, Entry]]] = {}
    # A failed turn stands for the last good one before it.
    stands_for: dict[int, int | None] = {}
    for entry in sorted(store.raw.entries(session)):
        turn = read[0] if (read := read_turn(store, entry)) else None
        if turn is None or turn.role not in (Role.MAIN, Role.SUBAGENT) or not turn.digests:
            continue
        parent = stands_for.get(turn.parent or 0, turn.parent)
        if turn.outcome not in (Outcome.OK, Outcome.NO_REPLY):
            stands_for[turn.seq] = parent
            continue
        answers: dict[int, Entry] = {}
        # The first message is left out of it, because a system prompt may hold a clock.
        if parent in ends and turn.digests[DIGEST_BYTES:].startswith(ends[parent][1].digests[DIGEST_BYTES:]):
            answered, before, answers = ends.pop(parent)
            answers[before.length] = answered
        ends[turn.seq] = (entry, turn, answers)
    return [(entry, answers) for entry, _, answers in ends.values()]


def _spoken(export: Export, item: Exported, earlier: dict[int, Entry]) -> list[Json]:
    request, record = item.request, item.record
    calls = [ToolCall(call.id, call.name, call.arguments) for call in record.tool_calls]
    answer = [Message("assistant", record.content or "", calls)] if record.content or calls else []
    spoken: list[Json] = []
    for number, message in enumerate(request.messages + answer):
        reasoning = (record.reasoning or "") if number == len(request.messages) else ""
        if message.role == "assistant" and number in earlier and number < len(request.messages):
            # Agents drop it from their history.
            reasoning = _reasoning_of(export, earlier[number], request)
        speaker, value = _SPEAKERS.get(message.role, "human"), _value(export, request, message, reasoning)
        # Trainers want the speakers to alternate.
        if spoken and spoken[-1]["from"] == speaker:
            spoken[-1]["value"] += f"\n{value}"
        else:
            spoken.append({"from": speaker, "value": value})
    while spoken and spoken[-1]["from"] != "gpt":
        spoken.pop()
    return spoken


def _reasoning_of(export: Export, entry: Entry, request: Request) -> str:
    store = export.store
    with store.db.reading():
        exchange = store.raw.load_what_is_left(as_it_is_now(store, entry).seq, request=False)
    return read_reply(exchange, request).reasoning


def _value(export: Export, request: Request, message: Message, reasoning: str) -> str:
    def shown(text: str) -> str:
        return REDACTED if export.privacy.redact and text else export.masked(text)

    text = shown(message.text) + " [attachment]" * len(message.attachments)
    if message.role == "tool":
        return _tagged("tool_response", text)
    parts = [_tagged("think", shown(reasoning.strip())) if reasoning.strip() and "<think>" not in text else "", text]
    for call in message.calls:
        arguments: Any = {} if export.privacy.redact else call.arguments or {}
        with suppress(ValueError):
            arguments = jsonio.plain(jsonio.loads_exact(arguments, strict=True)) if arguments else arguments
        name = export.named(call.name) if call.name in request.tools else shown(call.name)
        parts.append(_tagged("tool_call", _text_of({"name": name, "arguments": export.masked(arguments)})))
    return "\n".join(filter(None, parts))


def _tools(export: Export, request: Request) -> str | None:
    tools = [{"name": t.name, "description": t.description, "parameters": t.schema} for t in request.tools.values()]
    with suppress(ValueError):
        return _text_of([] if export.privacy.redact else export.masked(jsonio.plain(tools)))
    return None


def _tagged(tag: str, text: str) -> str:
    return f"<{tag}>\n{text}\n</{tag}>"
