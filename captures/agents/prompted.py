"""The common ways in which any agent answers a call that came as text: tags, or ReAct's observation."""

import re

from captures.agents.base import Agent, TextResult
from captures.wire.request import ToolCall

_TAG = re.compile(r"<(tool_response|tool_result|function_results?)\b[^>\n]{0,300}>")
_OBSERVATION = "Observation:"
_CALL = re.compile(
    r"""(?:["'](?:name|action|tool)["']\s{0,9}:\s{0,9}["']|^Action: {0,9}"""
    r"""|<function=|<invoke name="|<tool_call>\s{0,9})"""
    r"([A-Za-z_][\w.-]{0,99})",
    re.MULTILINE,
)


class Prompted(Agent):
    def is_automatic(self, user_text: str) -> bool:
        return bool(_TAG.match(user_text))

    def text_results(self, asked: str, user_text: str) -> list[TextResult]:
        if tag := _TAG.match(user_text):
            parts = (part.strip() for part in user_text.split(f"</{tag[1]}>"))
            texts = [part[opening.end() :] for part in parts if (opening := _TAG.match(part))]
        elif user_text.startswith(_OBSERVATION):
            texts = [user_text.removeprefix(_OBSERVATION)]
        else:
            return []
        found = list(_CALL.finditer(asked))
        # An argument that is called `name` looks like one more call, so only the first is sure.
        if len(found) != len(texts):
            found = found[:1]
        ends = [*(later.start() for later in found[1:]), len(asked)]
        calls = [ToolCall(None, one[1], asked[one.end() : end]) for one, end in zip(found, ends, strict=False)]
        if calls or tag:
            calls += [ToolCall(None, "", text) for text in texts[len(calls) :]]
        return [TextResult(call, text) for call, text in zip(calls, texts, strict=False)]
