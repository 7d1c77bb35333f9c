"""Builds each request of a replay from the recorded one."""

import json
from typing import Any

from captures.sessions.conversation import answer_key, call_digest
from captures.wire.reply import Reply
from captures.wire.request import Message
from replay.agreement import pair_calls
from replay.sources import Recorded


class Follower:
    """Puts a backend's own replies in the place of the recorded ones, and keeps the recorded results."""

    def __init__(self) -> None:
        # By the recorded message: what takes its place, and the new id of each of its calls.
        self._replacements: dict[bytes, tuple[dict[str, Any], dict[str | None, str]]] = {}
        self._pending: dict[bytes, tuple[Reply, Reply]] = {}
        self._last: tuple[Reply, Reply] | None = None

    def note(self, recorded: Reply, own: Reply) -> None:
        self._last = self._pending[answer_key(recorded.calls, recorded.content)] = (recorded, own)

    def learn(self, messages: list[Message]) -> None:
        """A reply is known by the form that the agent gave it, which shows only in the next request."""
        answer = next((message for message in reversed(messages) if message.role == "assistant"), None)
        if answer is None:
            return
        pair = self._pending.pop(answer_key(answer.calls, answer.text), None)
        if (
            pair is None
            and self._last
            and answer.calls
            and [c.id for c in self._last[0].calls] == [None] * len(answer.calls)
        ):
            pair = self._last
        if pair and len(pair[0].calls) == len(answer.calls):
            # The same words may be recorded twice. The first replacement stays, so that history is not rewritten.
            self._replacements.setdefault(_key(answer), _replacement(answer, *pair))

    def rewrite(self, parsed: list[Message], messages: list[Any]) -> list[Any]:
        rewritten: list[Any] = []
        new_ids: dict[str | None, str] = {}
        for message, item in zip(parsed, (item for item in messages if isinstance(item, dict)), strict=True):
            if message.role == "assistant":
                item, new_ids = self._replacements.get(_key(message), (item, {}))
            elif message.call_id in new_ids and message.role == "tool":
                item = item | {"tool_call_id": new_ids[message.call_id]}
            rewritten.append(item)
        return rewritten


def build_body(recorded: Recorded, nonce: str | None, follower: Follower | None) -> bytes:
    if nonce is None and follower is None:
        return recorded.body
    # The standard library, because it keeps long integers exact.
    body = json.loads(recorded.body.decode("utf-8-sig", "replace"))
    if follower:
        follower.learn(recorded.request.messages)
        body["messages"] = follower.rewrite(recorded.request.messages, body["messages"])
    if nonce:
        add_nonce(body["messages"], nonce)
    return json.dumps(body, separators=(",", ":")).encode()


def add_nonce(messages: list[Any], nonce: str) -> None:
    """At the very start, where it makes the whole prompt new to a prefix cache."""
    index = next(index for index, item in enumerate(messages) if isinstance(item, dict))
    content, mark = messages[index].get("content"), f"[{nonce}]\n"
    marked = [{"type": "text", "text": mark}, *content] if isinstance(content, list) else f"{mark}{content or ''}"
    messages[index] = messages[index] | {"content": marked}


def assistant_message(reply: Reply) -> dict[str, Any]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}}
        for call in reply.calls
    ]
    return {"role": "assistant", "content": reply.content or (None if calls else "")} | (
        {"tool_calls": calls} if calls else {}
    )


def _key(message: Message) -> bytes:
    return answer_key(message.calls, message.text) + b"".join(map(call_digest, message.calls))


def _replacement(answer: Message, recorded: Reply, own: Reply) -> tuple[dict[str, Any], dict[str | None, str]]:
    new_ids = {}
    in_history = {id(call): kept for call, kept in zip(recorded.calls, answer.calls, strict=True)}
    for theirs, mine in pair_calls(recorded.calls, own.calls):
        old_id = in_history[id(theirs)].id
        mine.id = mine.id or old_id
        new_ids[old_id] = mine.id or ""
    return assistant_message(own), new_ids
