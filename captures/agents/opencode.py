"""opencode sends a failed call's message as plain text, with no flag."""

from captures.agents.base import Agent, AgentRemedies, Role
from captures.wire.request import Request

_TASK = r'<task id="[^"\n]{1,100}" state="'


class Opencode(Agent):
    name, title, signature = "opencode", "opencode", r"(?i:You are opencode|\Aopencode/)"
    remedies = AgentRemedies(
        timeout="Raise headerTimeout and chunkTimeout, and timeout if it is set, in the provider's options in "
        "opencode.json. They are in milliseconds.",
        side_calls="Set small_model in opencode.json to a model on another backend.",
        max_tokens="Set the model's limit.output in opencode.json, or override it with --max-tokens.",
        context="Set the model's limit.context in opencode.json to the real size, so that it compresses in time.",
    )
    asking_tools = ("question",)
    delegation_tools = ("task",)
    failed = (
        r"(?:Error: )?(?:"
        r"The arguments provided to the tool are invalid"
        r"|The \S{1,100} tool was called with invalid arguments"
        r"|Model tried to call unavailable tool"
        r"|Invalid (?:input|arguments) for tool "
        r"|File not found: |File [^\n]{1,500} (?:not found(?:\n|\Z)|has been modified since it was last read)"
        r"|Could not find oldString|oldString (?:not found|found multiple|and newString (?:must be|are))"
        r"|Found multiple matches for oldString|No changes to apply: "
        r"|You must read (?:the )?file [^\n]{1,500} before"
        r"|Path is a directory, not a file|Cannot read binary file: |Offset \d+ is out of range"
        r"|Request failed with status code|Unknown agent type: |ripgrep failed"
        r"|The user (?:rejected permission|has specified a rule which prevents)"
        r"|E[A-Z]{3,12}: [a-z]"
        r")",
        r"(?s:.*)<(?:bash|shell)_metadata>\s{0,4}(?:bash|shell) tool terminated command",
        _TASK + 'error">',
    )
    worked = (
        r"<path>[^\n]{0,2000}</path>\s{0,4}<type>|<file>\n",
        r"(?:Wrote file|Edit applied) successfully",
        r"Found \d+ matches|No files found\Z",
        # A list of paths, a subagent's answer and a skill, any of which may hold words of failure.
        r"/[^\s:]{1,2000}(?:\n|\Z)|task_id: \S{1,100} \(for resuming|<skill_content ",
        _TASK + '(?:completed|running)">',
    )
    not_run = (r"Tool execution aborted\Z", r"\[Tool execution was interrupted\]")
    placeholders = (r"\[Old tool result content cleared\]",)
    tools_without_status = ("bash",)
    ids = (r"\bses_[0-9A-Za-z]{26}\b",)
    own_folders = (r"Workspace root folder: (/\S{3,})",)
    environment_lines = (r" *Is directory a git repo: ", r" *Platform: (?:linux|darwin|win32)$", r" *Today's date: ")

    def side_call(self, request: Request) -> Role | None:
        if request.tools or not request.messages[0].is_system:
            return None
        if request.messages[0].text.startswith("You are a context summarization agent. You are given a conversation"):
            return Role.COMPRESSION
        asked = next((message.text for message in request.messages if not message.is_system), "")
        is_title = request.messages[0].text.startswith("You are a title generator")
        return Role.TITLE if is_title and asked.startswith("Generate a title for this conversation") else None
