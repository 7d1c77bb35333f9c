"""Puts the recorded history into a fresh agent's requests, in the place of its opening messages.

The agent knows only its opening and what has come since, so it runs no earlier call again.
"""

import json
import re
from contextlib import suppress
from typing import Any

from captures.agents import role_of
from captures.agents.base import Role
from captures.apis import api_of
from captures.apis.base import ListApi
from captures.exchange import Exchange
from captures.jsonio import Json
from captures.sessions.conversation import message_digest
from captures.wire.request import Request
from proxy.http.refusal import STOP_STATUS, OwnReply, Refusal, text_reply
from replay.kinds.fork.point import ForkPoint, last_prompt, sent_by_agent

# What is left of a recorded result once the agent has compressed its own history.
_ABRIDGED_CHARS = 400
_MOST_NAMED = 10


def note_for_model(replies: int, lacking: list[str]) -> str:
    """Empty if all is as it was."""
    restarted = (
        f"This conversation was restored after your reply number {replies}. The files are as they were at that point, "
        "and the calls up to it need no repeating. But the shell was restarted there, in the original working folder: "
        "an earlier `cd`, `export` or activated environment no longer holds, and background processes and subagents "
        "from before are gone."
    )
    missing = f"These paths may be missing or incomplete: {', '.join(lacking[:_MOST_NAMED])}."
    sentences = [*([restarted] if replies else []), *([missing] if lacking else [])]
    return f"[Note from tachograph: {' '.join(sentences)}]" if sentences else ""


class Item:
    """An entry of a request's list, with the messages that it reads as."""

    def __init__(self, api: ListApi, value: Any) -> None:
        self.value, self.messages = value, api.messages_of({api.prompt_field: [value]})
        self.digest = b"".join(map(message_digest, self.messages))

    def has(self, *roles: str) -> bool:
        return any(message.role in roles for message in self.messages)

    @property
    def marks(self) -> set[str | bytes]:
        """What shows in a later history that the model said this, however the agent has edited it."""
        answers = [message for message in self.messages if message.role == "assistant"]
        ids: set[str | bytes] = {call.id for message in answers for call in message.calls if call.id}
        return ids or {message_digest(message) for message in answers if message.calls or message.text}

    @property
    def text(self) -> str:
        return "".join(message.text for message in self.messages)


class History:
    """For one try."""

    def __init__(self, point: ForkPoint, folder: str, lacking: list[str]) -> None:
        """`folder` is where the agent sees the files now."""
        self._api = api = point.api
        body = _moved(point.body, point.snapshot.folder, folder)
        request = api.read_request(body)
        if note := note_for_model(sum(message.role == "assistant" for message in request.messages), lacking):
            body = api.with_instruction(body, note)
        self._recorded, self._has_tools = body, bool(request.tools)
        self._finished = list(point.finished)
        self._opening: list[Item] | None = None
        self._tools: set[str] = set()
        # The agent's own messages in its last request of this conversation.
        self._last: list[Item] = []
        self._is_compressing = self._has_compressed = self.has_skipped = False
        # Another conversation with the same tools has begun.
        self._has_others = False
        # Why the agent's requests cannot take the history.
        self.problem: str | None = None

    @property
    def has_begun(self) -> bool:
        return self._opening is not None

    def edit(self, exchange: Exchange) -> OwnReply | None:
        """Returns the answer to a request that is not to be sent. Raises Refusal if the agent speaks another API."""
        api = api_of(exchange.method, exchange.path)
        with suppress(ValueError, RecursionError):
            if api and api.can_be_a_turn:
                request = api.read_request(body := sent_by_agent(exchange))
                role = role_of(request)
                if self.has_begun and api is self._api and not request.server_state:
                    self._go_on(exchange, body, request, role)
                elif not self.has_begun and role is Role.MAIN and (request.tools or not self._has_tools):
                    if api is not self._api or request.server_state:
                        speaks = (
                            f"keeps its history on the server at {api.path}"
                            if api is self._api
                            else f"speaks {api.path}"
                        )
                        self.problem = f"the command {speaks}, and the recorded agent sent its own to {self._api.path}"
                        raise Refusal(STOP_STATUS, "cannot_fork", self.problem)
                    return self._begin(exchange, body, request)
        return None

    def _begin(self, exchange: Exchange, body: Json, request: Request) -> OwnReply | None:
        if self._finished and self._finished[0].prompt == last_prompt(request):
            self.has_skipped = True
            return text_reply(self._finished.pop(0).answer, request, self._api)
        self._opening = self._last = self._own_items(body)
        self._tools = set(request.tools)
        self._replace(exchange, body, [])
        return None

    def _go_on(self, exchange: Exchange, body: Json, request: Request, role: Role) -> None:
        self._is_compressing |= role is Role.COMPRESSION
        if role in (Role.SUBAGENT, Role.TITLE, Role.COMPRESSION):
            return
        items = self._own_items(body)
        is_rewritten = [item.digest for item in items[: len(self._last)]] != [item.digest for item in self._last]
        is_compressed = is_rewritten and self._is_compressing and set(request.tools) == self._tools
        added = self._after_opening(items)
        if added is None and not (is_compressed or self._is_same_conversation(items, request)):
            self._has_others |= set(request.tools) == self._tools
            return
        if role is Role.MAIN and bool(request.tools) == bool(self._tools):
            # Not every agent's call for a summary is known by its words.
            is_shorter = len(items) < len(self._last) and is_rewritten and any(item.marks for item in items)
            self._has_compressed |= is_compressed or is_shorter
            self._last, self._is_compressing = items, False
        self._replace(exchange, body, self._without_opening(items) if added is None else added)

    def _own_items(self, body: Json) -> list[Item]:
        """Without the system messages that lead."""
        items = [Item(self._api, value) for value in self._api.items_in(body)]
        return items[next((n for n, item in enumerate(items) if not item.has("system", "developer")), len(items)) :]

    def _after_opening(self, items: list[Item]) -> list[Item] | None:
        """None unless they start with it. An agent may have added to its last message."""
        opening = self._opening or []
        start, rest = items[: len(opening)], items[len(opening) :]
        if len(start) < len(opening) or any(
            a.digest != b.digest for a, b in zip(start[:-1], opening[:-1], strict=True)
        ):
            return None
        if not opening or start[-1].digest == opening[-1].digest:
            return rest
        if opening[-1].text and start[-1].text.startswith(opening[-1].text + "\n"):
            more = start[-1].text.removeprefix(opening[-1].text).strip()
            return [Item(self._api, {"role": "user", "content": more}), *rest]
        return None

    def _is_same_conversation(self, items: list[Item], request: Request) -> bool:
        """Of a request that does not start with the opening, as when the agent puts the time into that."""
        length = len(self._opening or [])
        if said := {mark for item in self._last[0 if self._has_compressed else length :] for mark in item.marks}:
            return any(said & item.marks for item in items)
        return not self._has_others and set(request.tools) == self._tools and any(item.marks for item in items[length:])

    def _without_opening(self, items: list[Item]) -> list[Item]:
        """Of a history that the agent has rewritten. A summary may stand where the opening did, and has to stay."""
        opening = self._opening or []
        if not self._has_compressed:
            return items[len(opening) :]
        digests = {item.digest for item in opening}
        return items[next((n for n, item in enumerate(items) if item.digest not in digests), len(items)) :]

    def _replace(self, exchange: Exchange, body: Json, added: list[Item]) -> None:
        api, recorded = self._api, self._recorded
        history = api.items_in(recorded)
        if self._has_compressed:
            history = [_abridged(value) if Item(api, value).has("tool") else value for value in history]
        body[api.prompt_field] = history + [item.value for item in added]
        if api.system_field:
            body.pop(api.system_field, None)
        body |= {name: recorded[name] for name in ("model", api.system_field) if name and name in recorded}
        exchange.request_body = json.dumps(body, separators=(",", ":")).encode()
        # Results at its end answer the recorded model's calls, and are not this try's errors.
        exchange.history_is_borrowed = not any(item.has("assistant") for item in added)


def _moved(body: Json, recorded: str, folder: str) -> Json:
    """Where a sandbox cannot put the copy at the recorded path, the model would otherwise write to the real files."""
    if recorded == folder:
        return body
    spellings = {recorded: folder, json.dumps(recorded)[1:-1]: json.dumps(folder)[1:-1]}
    paths = "|".join(re.escape(json.dumps(path)[1:-1]) for path in spellings)
    pattern = re.compile(rf"(?:(?<![\w./-])|(?<=\\[nt]))(?:{paths})(?![\w-]|\.\w)")
    text = pattern.sub(lambda found: json.dumps(spellings[json.loads(f'"{found[0]}"')])[1:-1], json.dumps(body))
    return dict(json.loads(text))


def _abridged(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _ABRIDGED_CHARS:
        return f"{value[:_ABRIDGED_CHARS]}\n[{len(value) - _ABRIDGED_CHARS:,} more characters left out]"
    if isinstance(value, dict):
        return value | {name: _abridged(value[name]) for name in ("content", "text", "output") if name in value}
    return list(map(_abridged, value)) if isinstance(value, list) else value
