from typing import Any

from captures.agents.base import Agent, AgentRemedies
from captures.jsonio import Json, as_dict

# The lines that stand before a command's output, as far as its exit code.
_HEAD = r"(?:(?:Chunk ID|Wall time): [^\n]{0,80}\n){0,2}(?:Exit code:|Process exited with code) "


class Codex(Agent):
    name, title, signature = "codex", "Codex", r"running in the Codex CLI|\Acodex_\w+/"
    remedies = AgentRemedies(
        timeout="Raise the provider's stream_idle_timeout_ms in Codex's config.toml.",
        context="Set model_context_window in Codex's config.toml to the real size, so that it compresses in time.",
    )
    asking_tools = ("request_user_input",)
    failed = (
        r"unsupported (?:custom tool )?call: ",
        r"failed to parse function arguments",
        r"apply_patch verification failed",
        r"(?:exec_command|write_stdin) failed",
        r"execution error: |failed in sandbox",
        _HEAD + r"-?[1-9]",
    )
    worked = (_HEAD + r"0\b", r"Success\. Updated the following files", r"Plan updated\Z")
    not_run = (r"(?:exec command|patch) rejected by user", r"aborted(?: by user|\Z)")

    def exit_code(self, result: Json) -> Any:
        return as_dict(result.get("metadata")).get("exit_code") if "output" in result else None
