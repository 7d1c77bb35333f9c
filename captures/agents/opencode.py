"""opencode sends a failed call's message as plain text, with no flag."""

from captures.agents.base import Agent


class Opencode(Agent):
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
    )
    worked = (
        r"<path>[^\n]{0,2000}</path>\s{0,4}<type>|<file>\n",
        r"(?:Wrote file|Edit applied) successfully",
        r"Found \d+ matches|No files found\Z",
        # A list of paths, a subagent's answer and a skill, any of which may hold words of failure.
        r"/[^\s:]{1,2000}(?:\n|\Z)|task_id: \S{1,100} \(for resuming|<skill_content ",
    )
    not_run = (r"Tool execution aborted\Z", r"\[Tool execution was interrupted\]")
    placeholders = (r"\[Old tool result content cleared\]",)
    tools_without_status = ("bash",)
