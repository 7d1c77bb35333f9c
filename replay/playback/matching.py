"""Reduces a request to the parts that decide its reply, without what changes by itself from one day to the next."""

import json
import re
from collections.abc import Sequence
from typing import Any

from captures import jsonio
from captures.agents import AGENTS
from captures.apis import api_of
from captures.apis.base import Api
from captures.sessions.conversation import digest
from captures.wire.request import Message

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?:Z|[+-]\d\d:?\d\d)?"
# An agent writes these into its prompt and its tools' results.
_ANYWHERE = (
    rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}",
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    *(pattern for agent in AGENTS for pattern in agent.ids),
    r'"(?:duration|elapsed)(?:_s|_ms|_seconds)?": ?[\d.e-]+',
    r"/tmp/[\w.-]+(?=/)",
)
# In a tool's result these would be data. In the prompt they only say when and where the agent runs.
_IN_THE_PROMPT = (
    r"\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b",
    rf"\b{_MONTH} \d{{1,2}}(?:st|nd|rd|th)?,? \d{{4}}|\b\d{{1,2}} {_MONTH},? \d{{4}}",
    r"\b\d{4}[-/]\d\d[-/]\d\d\b|\b\d{1,2}[./]\d{1,2}[./]\d{4}\b",
    _CLOCK,
    rf"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? {_MONTH} +\d{{1,2}} {_CLOCK} \w{{3,5}} \d{{4}}",
    r"(?:/private)?(?:/tmp|/var/folders)(?:/[\w.-]+)+",
)
# The agent's own folders, as its prompt names them. They are masked wherever they occur.
_OWN_FOLDERS = [re.compile(pattern) for agent in AGENTS for pattern in agent.own_folders]
_LINES = "|".join(pattern for agent in AGENTS for pattern in agent.environment_lines)
_ENVIRONMENT = re.compile(rf"(?m)^(?:{_LINES}).*")
_BLANK_LINES = re.compile(r"\n{2,}")
_MASK = "…"
_UNCOMPARED = ("user", "metadata", "prompt_cache_key", "safety_identifier", "keep_alive")


class Matcher:
    """Reduces a request to the parts that decide its reply."""

    def __init__(self, ignored: Sequence[re.Pattern[str]] = ()) -> None:
        self._ignored = ignored
        self._in_results = re.compile("|".join(_ANYWHERE))
        self._in_prompt = re.compile("|".join((*_ANYWHERE[:-1], *_IN_THE_PROMPT)))

    def parts(self, method: str, path: str, body: bytes) -> list[tuple[str, str]]:
        """Named texts. Two requests match when all their parts are equal."""
        parts = [("the route", f"{method} {path}")]
        try:
            document, api = jsonio.loads(body), api_of(method, path)
            if not isinstance(document, dict) or not (api and api.can_be_a_turn):
                return [*parts, ("the body", self._masked(_spelled(document), self._in_results))]
            return parts + self._turn_parts(api, document)
        except (ValueError, RecursionError):
            return [*parts, ("the body", body.decode("latin-1"))]

    def _turn_parts(self, api: Api, document: dict[str, Any]) -> list[tuple[str, str]]:
        left_out = (*_UNCOMPARED, api.prompt_field, api.system_field)
        settings = {name: value for name, value in document.items() if name not in left_out}
        tools = self._masked(_spelled(settings.pop("tools", None)), self._in_prompt)
        request = api.read_request(document)
        # One client spells out the default, and another leaves it out.
        messages, settings["stream"] = request.messages, request.stream
        prompts = [message.text for message in messages if message.is_system]
        folders = {folder for text in prompts for pattern in _OWN_FOLDERS for folder in pattern.findall(text)}
        for folder in sorted(folders, key=len, reverse=True):
            for message in messages:
                message.text = message.text.replace(folder, _MASK) if message.role != "user" else message.text
        return [
            ("the settings", self._masked(_spelled(settings), None)),
            ("the tools", tools),
            *((f"message {index} ({message.role})", self._message(message)) for index, message in enumerate(messages)),
        ]

    def _message(self, message: Message) -> str:
        # What the person typed is never masked: another date there is another question.
        volatile = self._in_prompt if message.is_system else self._in_results if message.role == "tool" else None
        text = message.text_without_thinking
        if message.is_system:
            # Such a line comes and goes with the blank lines around it.
            text = _BLANK_LINES.sub("\n", _ENVIRONMENT.sub("", text))
        lines = [text.strip(), *(f"{call.name} {_arguments(call.arguments)}" for call in message.calls)]
        lines += [f"attachment {digest(_spelled(part)).hex()}" for part in message.attachments]
        lines += ["marked as an error"] if message.is_error else []
        return self._masked("\n".join(lines), volatile)

    def _masked(self, text: str, volatile: re.Pattern[str] | None) -> str:
        for pattern in (*self._ignored, *filter(None, [volatile])):
            text = pattern.sub(_MASK, text)
        return text


def _spelled(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _arguments(text: str) -> str:
    try:
        return _spelled(jsonio.loads(text or "{}"))
    except ValueError:
        return text
