"""Cline describes its tools in the prompt, runs calls that come as text, and answers in the user's message."""

import re

from captures.agents.base import Agent, TextResult
from captures.wire.request import ToolCall

_HEAD = re.compile(r"\[(\w{1,100})(?: [^\n]{0,2000}?)?\] Result:\s*")


class Cline(Agent):
    asking_tools = ("ask_followup_question", "plan_mode_respond", "attempt_completion")
    failed = (r"The tool execution failed with the following error", r"Command failed with exit code")
    worked = (r"The content was successfully saved to",)
    not_run = (r"The user denied this operation",)
    tools_without_status = ("execute_command",)

    def is_automatic(self, user_text: str) -> bool:
        return user_text.startswith("[ERROR] You did not use a tool") or bool(_HEAD.match(user_text))

    def text_results(self, asked: str, user_text: str) -> list[TextResult]:
        if not (asked and (head := _HEAD.match(user_text))):
            return []
        call = ToolCall(None, head[1], asked[max(0, asked.find(f"<{head[1]}>")) :])
        return [TextResult(call, user_text[head.end() :].partition("<environment_details>")[0])]
