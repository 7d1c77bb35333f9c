"""What the module of an agent provides, and the roles that a request can have."""

import re
from enum import StrEnum
from typing import Any, NamedTuple

from captures.jsonio import Json
from captures.wire.request import Request, ToolCall

# A prompt says what it is for within this many characters.
OPENING_CHARS = 300


class Role(StrEnum):
    MAIN = "main"
    TITLE = "title"
    COMPRESSION = "compression"
    SUMMARY = "summary"
    REVIEW = "review"
    SUBAGENT = "subagent"
    AUXILIARY = "auxiliary"


class TextResult(NamedTuple):
    """A tool's result that came in a user's message."""

    call: ToolCall
    text: str
    # None if the agent does not say.
    is_error: bool | None = None


class SameResult(NamedTuple):
    # The earlier call, if the agent names it.
    call_id: str | None


class FewerTools(NamedTuple):
    """An agent's own way to leave out tools that it did not call."""

    # It holds no captured text.
    sentence: str
    dropped: set[str]
    # What its system prompt then loses too.
    guidance: str


class AgentRemedies(NamedTuple):
    """What to change in an agent for each problem, as a sentence."""

    timeout: str = "Raise the client's timeout above the time that the prompt takes to read."
    side_calls: str = "Give the agent's side calls a backend of their own, or turn them off."
    max_tokens: str = "Set the limit in the agent, or override it with --max-tokens."
    context: str = "Tell the agent the real context size, so that it compresses in time."
    compression: str = "Give the agent a quicker model to compress with, or a larger context."
    max_turns: str = "Raise the agent's own limit on steps, or split the task."
    same_model: str = "Keep one model for a conversation, since each has its own cache."
    same_tools: str = "Have the agent send the same tools in the same order at every turn."
    rarer_compression: str = "Have the agent compress later, and so less often."
    reasoning: str = "Have the agent send all reasoning back."
    subagents: str = "Give the agent's subagents a backend of their own."


class Agent:
    name, title = "unknown", "the agent"
    # A pattern for how its system prompt or its User-Agent header names it.
    signature: str | None = None
    remedies = AgentRemedies()
    # Its tools that wait for the person's answer.
    asking_tools: tuple[str, ...] = ()
    # How the names of its tools that start a subagent begin.
    delegation_tools: tuple[str, ...] = ()
    # Patterns for how its text in place of a tool's output begins: the call failed, was not run,
    # has only a preview of its result, or has lost its result.
    failed: tuple[str, ...] = ()
    not_run: tuple[str, ...] = ()
    previews: tuple[str, ...] = ()
    placeholders: tuple[str, ...] = ()
    # Patterns for how a result begins that shows that the call worked.
    worked: tuple[str, ...] = ()
    # Tools whose text looks the same whether they worked or not, such as a shell without its exit code.
    tools_without_status: tuple[str, ...] = ()
    # Patterns for what playback ignores: its ids, and the folders that its prompt names, as a pattern's one group.
    ids: tuple[str, ...] = ()
    own_folders: tuple[str, ...] = ()
    # Patterns for the lines of its prompt that describe the machine or the run. Playback drops them.
    environment_lines: tuple[str, ...] = ()
    # Patterns, without groups, for a call's id where a side call quotes the history.
    quoted_ids: tuple[str, ...] = ()
    # How the message begins that stands for the history which it has compressed.
    summary_starts: tuple[str, ...] = ()

    def has_sent(self, request: Request, user_agent: str) -> bool:
        texts = [user_agent, *(message.text for message in request.messages[:2] if message.is_system)]
        return self.signature is not None and any(re.search(self.signature, text) for text in texts)

    def side_call(self, request: Request) -> Role | None:
        """The role of a request with messages, if it is one of this agent's side calls."""
        return None

    def fewer_tools(self, request: Request, called: set[str]) -> FewerTools | None:
        """For a request that it has sent. None unless it can do without some of the other tools."""
        return None

    def is_automatic(self, user_text: str) -> bool:
        """Whether the agent wrote this in the person's place, to make the model go on."""
        return False

    def unwrap(self, result: str) -> str:
        """A tool's result without what the agent put around it."""
        return result

    def same_result(self, result: str) -> SameResult | None:
        """Set if an unwrapped result only says that it equals that of the same call before."""
        return None

    def text_results(self, asked: str, user_text: str) -> list[TextResult]:
        """The latest results in a user's message. `asked` is the assistant's text before it."""
        return []

    def appended_at(self, user_text: str) -> int:
        """Where the part begins that the agent added to a message it had sent before, or 0."""
        return 0

    def exit_code(self, result: Json) -> Any:
        """The exit code, if the agent keeps it in a place of its own."""
        return None

    def accepts_exit_code(self, result: Json, code: int) -> bool:
        """Whether the result says that this code, though not zero, is no failure."""
        return False
