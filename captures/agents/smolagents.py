"""smolagents sends results as the user's messages, and joins messages of one role that stand in a row."""

import re

from captures.agents.base import Agent, TextResult
from captures.wire.request import ToolCall

_RETRY = "\nNow let's retry: take care not to repeat previous errors!"
_OBSERVATION = "Observation:\n"
_ERROR = re.compile(r"(?m)^(?:Call id: ([^\n]{1,200})\n)?Error:\n")
_TOOL_ERROR = re.compile(r"(?:Call id: ([^\n]{1,200})\n)?(?:Error:\s{0,4})?(?=Error executing tool\b)")
_NO_CALL = ("Error while parsing tool call", "Error in code parsing", "Error while generating", "Error in generating")
_LISTED = re.compile(r"\{'id': '([^']{1,200})', 'type': 'function', 'function': \{'name': '([^']{1,200})'")
_NAMED = re.compile(r"[Tt]ool '?([\w.-]{1,100})")


class Smolagents(Agent):
    def is_automatic(self, user_text: str) -> bool:
        return user_text.startswith(_OBSERVATION) or _last_error(user_text) is not None

    def appended_at(self, user_text: str) -> int:
        error = _last_error(user_text)
        return error.start() if error else 0

    def text_results(self, asked: str, user_text: str) -> list[TextResult]:
        listing = asked.partition("Calling tools:\n")[2]
        listed = [ToolCall(found[1], found[2], _arguments(listing, found)) for found in _LISTED.finditer(listing)]
        if error := _last_error(user_text):
            text = user_text[error.end() :].partition(_RETRY)[0]
            if text.startswith(_NO_CALL):
                return []
            # After a call that raised, the history may not list it.
            named = _NAMED.search(text[:300])
            call = next((call for call in listed if call.id == error[1]), None)
            return [TextResult(call or ToolCall(error[1], named[1] if named else "", text), text, is_error=True)]
        if not user_text.startswith(_OBSERVATION):
            return []
        return [TextResult(call, user_text.removeprefix(_OBSERVATION), is_error=False) for call in listed]


def _arguments(listing: str, found: re.Match[str]) -> str:
    end = listing.find("{'id': '", found.end())
    return listing[found.end() : end if end >= 0 else None].removeprefix(", 'arguments': ")


def _last_error(user_text: str) -> re.Match[str] | None:
    end = user_text.rfind(_RETRY, max(0, len(user_text) - 300))
    if end < 0:
        return _TOOL_ERROR.match(user_text)
    return _ERROR.search(user_text, max(0, user_text.rfind(_RETRY, 0, end)))
