import re
from functools import lru_cache

from captures.agents.base import OPENING_CHARS, Agent, AgentRemedies, FewerTools, Role, SameResult
from captures.jsonio import Json, as_text
from captures.wire.request import Request, last_from_user

_AUTOMATIC = ("[System: ", "You just executed tool calls")
_WRAPPER = re.compile(r"<untrusted_tool_result\b[^>]*>")
_NOTE = re.compile(r"\[hermes-agent:[^\n]*\n+")
_LOOP_NOTES = ("\n\n[Tool loop ", "\n[hermes note: ")
_SAME = r"\[hermes note: [^\n]{0,200}?byte-identical"
_SAME_RESULT = re.compile(_SAME + r"(?:[^\n]{0,300}?tool_call_id ([^\s)\]]{1,200}))?")

# What `hermes -t` takes. Those that only join others, or serve one messaging platform, are left out.
_TOOLSETS = {
    "browser": "browser_navigate browser_snapshot browser_click browser_type browser_scroll browser_back browser_press "
    "browser_get_images browser_vision browser_console browser_cdp browser_dialog web_search",
    "clarify": "clarify",
    "code_execution": "execute_code",
    "computer_use": "computer_use",
    "cronjob": "cronjob",
    "delegation": "delegate_task",
    "file": "read_file write_file patch search_files",
    "homeassistant": "ha_list_entities ha_get_state ha_list_services ha_call_service",
    "image_gen": "image_generate",
    "memory": "memory",
    "session_search": "session_search",
    "skills": "skills_list skill_view skill_manage",
    "terminal": "terminal process read_terminal close_terminal",
    "todo": "todo",
    "tts": "text_to_speech",
    "video": "video_analyze",
    "video_gen": "video_generate xai_video_edit xai_video_extend",
    "vision": "vision_analyze",
    "web": "web_search web_extract",
    "x_search": "x_search",
}
TOOLSETS = {name: frozenset(tools.split()) for name, tools in _TOOLSETS.items()}
# `web_search` is in two, and the later one is the smaller.
_TOOLSET_OF = {tool: name for name, tools in TOOLSETS.items() for tool in tools}
# With a system prompt of the user's own, two of these show that the agent is Hermes.
_OWN_TOOLS = {"cronjob", "delegate_task", "session_search", "skill_manage", "skill_view", "skills_list"}
_BASIC_TOOLSETS = ("file", "terminal")
# The words with which the system prompt starts and ends what it says only beside a tool.
_GUIDANCE = (
    ("memory", "You have persistent memory", "not memory."),
    ("session_search", "When the user references something", "repeat themselves."),
    ("skill_manage", "After completing a complex task", "liabilities."),
    ("skill_view", "## Skills (mandatory)", "</available_skills>"),
)


class Hermes(Agent):
    name, title, signature = "hermes", "Hermes", r"You (?:are|run on) Hermes Agent"
    remedies = AgentRemedies(
        timeout="Raise Hermes' HERMES_LOCAL_STREAM_STALE_TIMEOUT and HERMES_API_TIMEOUT, in seconds. A provider's "
        "stale_timeout_seconds and request_timeout_seconds in its config.yaml win over them.",
        side_calls="In Hermes' config.yaml, set auxiliary.title_generation.enabled to false, "
        "or give the side call a base_url of its own under auxiliary.",
        max_tokens="Set model.max_tokens in Hermes' config.yaml, or override it with --max-tokens.",
        context="Hermes needs 64,000 tokens or more, and the real size as model.context_length in its config.yaml.",
        compression="In Hermes' config.yaml, give auxiliary.compression a quicker model, or a longer timeout.",
        max_turns="Raise agent.max_turns in Hermes' config.yaml, or split the task.",
        same_model="In Hermes, start a new session in place of /model, and see whether a fallback took over.",
        same_tools="Give Hermes its toolsets and MCP servers before the session starts, and keep to them.",
        rarer_compression="Raise compression.threshold in Hermes' config.yaml, so that it compresses less often.",
        reasoning="Hermes sends reasoning back only to the providers that demand it.",
        subagents="In Hermes' config.yaml, give subagents another server with delegation.base_url.",
    )
    asking_tools = ("clarify",)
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
    summary_starts = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY")
    quoted_ids = (r"(?<=\[TOOL RESULT )[^\s\]]{1,200}",)

    def has_sent(self, request: Request, user_agent: str) -> bool:
        return super().has_sent(request, user_agent) or len(_OWN_TOOLS & request.tools.keys()) >= 2

    def side_call(self, request: Request) -> Role | None:
        messages, first = request.messages, request.messages[0]
        opening = first.text[:OPENING_CHARS]
        last_user = asked.text if (asked := last_from_user(messages)) else ""
        if request.tools:
            if first.is_system and _is_for_a_subagent(first.text):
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

    def fewer_tools(self, request: Request, called: set[str]) -> FewerTools | None:
        system = request.messages[0].text if request.messages[0].is_system else ""
        offered = {_TOOLSET_OF[tool] for tool in request.tools if tool in _TOOLSET_OF}
        needed = {_TOOLSET_OF[tool] for tool in called if tool in _TOOLSET_OF}
        # An empty list would mean all of them.
        kept = needed or offered.intersection(_BASIC_TOOLSETS)
        dropped = {tool for tool in request.tools.keys() & _TOOLSET_OF if all(tool not in TOOLSETS[k] for k in kept)}
        if not (kept and dropped):
            return None
        sentence = f"Start Hermes with `hermes -t {','.join(sorted(kept))}`"
        if not called:
            sentence += ", or with the toolsets that the task needs"
        elif called - _TOOLSET_OF.keys():
            sentence += ", and add to that list the MCP servers and other toolsets whose tools it called"
        guidance = (_passage(system, start, end) for tool, start, end in _GUIDANCE if tool in dropped)
        return FewerTools(f"{sentence}.", dropped, " ".join(filter(None, guidance)))

    def is_automatic(self, user_text: str) -> bool:
        # It joins adjacent user messages, so the person's own words may follow its note.
        last_part = user_text.rpartition("]\n\n" if user_text.startswith("[") else "\n\n")[2]
        return user_text.startswith(_AUTOMATIC) and (last_part.startswith(_AUTOMATIC) or not last_part.strip())

    def unwrap(self, result: str) -> str:
        if not result.endswith("]") and not result.startswith(("<", "[")):
            return result
        for _ in range(2):  # The note may be inside the wrapper or after it.
            for start in _LOOP_NOTES:
                if result.endswith("]") and start in result:
                    result = result.rpartition(start)[0].rstrip()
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


@lru_cache(1)
def _is_for_a_subagent(system_prompt: str) -> bool:
    """It is long, and comes again with each turn."""
    return "You are a focused subagent" in system_prompt


def _passage(text: str, start: str, end: str) -> str:
    inner, found, _ = text.partition(start)[2].partition(end)
    return start + inner + end if found else ""
