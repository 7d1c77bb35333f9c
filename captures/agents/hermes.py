import re

from captures.agents.base import OPENING_CHARS, Agent, Role, SameResult
from captures.jsonio import Json, as_text
from captures.wire.request import Request

_AUTOMATIC = ("[System: ", "You just executed tool calls")
_WRAPPER = re.compile(r"<untrusted_tool_result\b[^>]*>")
_NOTE = re.compile(r"\[hermes-agent:[^\n]*\n+")
_LOOP_NOTES = ("\n\n[Tool loop ", "\n[hermes note: ")
_SAME = r"\[hermes note: [^\n]{0,200}?byte-identical"
_SAME_RESULT = re.compile(_SAME + r"(?:[^\n]{0,300}?tool_call_id ([^\s)\]]{1,200}))?")


class Hermes(Agent):
    delegation_tools = ("delegate",)
    failed = (
        r"Tool '[^\n]{0,200}' does not exist",
        r"Error: Invalid JSON arguments",
        r"\[TOOL_ERROR\]",
        r"Tool execution failed:",
        r"Tool call rejected: the tool name was empty",
    )
    # It abridges no result that it takes for a failure.
    worked = (_SAME,)
    not_run = (r"Skipped: (?:an)?other tool call", r"\[Tool execution (?:cancelled|skipped)")
    previews = (r"<persisted-output>",)
    placeholders = (r"\[Result unavailable",)
    ids = (r"\b\d{8}_\d{6}(?:_[0-9a-f]+)?\b",)
    own_folders = (r"(?i:home|working) directory: (/\S{3,})",)
    environment_lines = (
        r"Python toolchain: ",
        r"Host: (?:Linux|macOS|Windows|WSL|Darwin|\w{1,9}BSD) \(",
        r"Session ID: \d{8}_",
        r"Provider: [\w:.-]{1,100}$",
        r"Workspace \(snapshot at session start.*(?:\n(?:- |  ).*)*",
    )
    quoted_ids = (r"(?<=\[TOOL RESULT )[^\s\]]{1,200}",)

    def side_call(self, request: Request) -> Role | None:
        messages, first = request.messages, request.messages[0]
        opening = first.text[:OPENING_CHARS]
        last_user = next((message.text for message in reversed(messages) if message.role == "user"), "")
        if request.tools:
            if first.is_system and "You are a focused subagent" in first.text:
                return Role.SUBAGENT
            is_review = last_user.startswith("Review the conversation above")
            return Role.REVIEW if is_review and any(m.role == "assistant" for m in messages) else None
        if "maximum number of tool-calling iterations" in last_user[:OPENING_CHARS]:
            return Role.SUMMARY
        if len(messages) > 2:
            return None
        is_title = "short, descriptive title" in opening and last_user.startswith("User: ")
        if first.is_system and (is_title or opening.startswith("You name chat sessions")):
            return Role.TITLE
        # It streams these in its Responses and Messages modes. People's own prompts stream too, so more must fit.
        is_checkpoint = "agent creating a context checkpoint" in last_user[:OPENING_CHARS]
        is_summariser = not request.stream and not first.is_system and "You are a summarization agent" in opening
        return Role.COMPRESSION if is_checkpoint or is_summariser else None

    def is_automatic(self, user_text: str) -> bool:
        # It joins adjacent user messages, so the person's own words may follow its note.
        last_part = user_text.rpartition("]\n\n" if user_text.startswith("[") else "\n\n")[2]
        return user_text.startswith(_AUTOMATIC) and (last_part.startswith(_AUTOMATIC) or not last_part.strip())

    def unwrap(self, result: str) -> str:
        for _ in range(2):  # The note may be inside the wrapper or after it.
            for start in _LOOP_NOTES:
                head, note, tail = result.rpartition(start)
                if note and tail.endswith("]"):
                    result = head.rstrip()
            if opening := _WRAPPER.match(result):
                inner = result[opening.end() :].rsplit("</untrusted_tool_result>", 1)[0].strip()
                result = inner if inner.startswith(("{", "[")) else (inner.partition("\n\n")[2] or inner).strip()
        note_line = _NOTE.match(result)
        return result[note_line.end() :] if note_line else result

    def same_result(self, result: str) -> SameResult | None:
        return SameResult(found[1]) if (found := _SAME_RESULT.match(result)) else None

    def accepts_exit_code(self, result: Json, code: int) -> bool:
        meaning = as_text(result.get("exit_code_meaning"))
        return "not an error" in meaning or (bool(meaning) and code == 1)
