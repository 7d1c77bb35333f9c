"""Finds the call that started a subagent: one of its arguments is the task with which the subagent opens."""

import re
from collections.abc import Iterator
from contextlib import suppress

from captures import jsonio
from captures.agents import AGENTS
from captures.sessions.conversation import DIGEST_BYTES, Conversation, digest
from captures.sessions.lineage import SIDE_CALL_WINDOW_S
from captures.sessions.records import Call, CallStatus, History, Task, Turn
from captures.wire.request import Request, ToolCall

_DELEGATION_TOOLS = tuple(name for agent in AGENTS for name in agent.delegation_tools)
# An agent may be offered as a tool of any name. The others hold a task only in a tool that is known to delegate.
_TASK_FIELDS = ("goal", "task", "prompt", "input", "instruction", "instructions", "request")
_VAGUE_FIELDS = ("description", "message", "query")
# Not parsed as JSON, because agents repair arguments that are not.
_FIELD = re.compile(
    rf'"({"|".join((*_TASK_FIELDS, *_VAGUE_FIELDS))}|tasks|context)"\s*:\s*("[^"\\]*(?:\\.[^"\\]*)*")', re.DOTALL
)
_MOST_TASKS = 200
# Strangers may well ask the same in fewer characters.
_DISTINCT_CHARS = 20
# A task that runs in the background starts at about the time of its call's result. Another may wait for earlier ones.
_BACKGROUND_S = 120
_WAITING_S = 6 * 3600
_JUST_NOW_S = 30


def task_key(text: str) -> str:
    return digest(*text.split()).hex()


def tasks_of(call: ToolCall) -> list[Task]:
    """What the call may hand to subagents."""
    delegates, fields = _delegates(call.name), list(_fields(call.arguments))[:_MOST_TASKS]
    lines = [text.strip().rpartition("\n")[2] for name, text in fields if name == "context" and text.strip()]
    context = task_key(lines[0]) if lines else ""
    return [
        Task(task_key(text), context)
        for name, text in fields
        if name != "context" and text.strip() and (delegates or (name in _TASK_FIELDS and len(text) >= _DISTINCT_CHARS))
    ]


def find_starter(
    history: History, request: Request, conversation: Conversation, session: str | None, now: float, *, is_marked: bool
) -> Call | None:
    """For a request that continues no turn. `is_marked` if its prompt says that it is a subagent's."""
    if conversation.answers or not (request.tools or conversation.preamble):
        return None
    own = [message.text for message in conversation.messages if message.role == "user"]
    # Some agents put their notes before the task.
    texts = [text.rpartition("</system-reminder>")[2] for text in own[-2:]]
    found: list[tuple[Call, Turn]] = []
    for text in texts:
        key = task_key(text)
        for call in history.calls_with_task(key, session):
            maker = history.turn(call.turn)
            if not (maker and _is_open(history, call, maker, now, is_marked)):
                continue
            is_likely = is_marked or _looks_started_by(call, maker, request, conversation, text)
            if is_likely and _started(history, call, conversation) < sum(task.key == key for task in call.tasks):
                found.append((call, maker))
    if len(found) < 2:
        return found[0][0] if found else None
    lines = {task_key(line) for message in conversation.messages for line in message.text.splitlines()}

    def rank(call: Call, maker: Turn) -> tuple[bool, bool, int, int]:
        # Agents that have just asked for the same start in their order. An older call's agent may be gone.
        is_new = now - (maker.ended_at or now) < _JUST_NOW_S
        has_context = any(task.context in lines for task in call.tasks)
        return has_context, is_new, -call.turn if is_new else call.turn, -(call.position or 0)

    return max(found, key=lambda pair: rank(*pair))[0]


def find_unfinished_starter(history: History, now: float) -> str | None:
    """The session of the only agent whose reply is still coming. It may have acted on a call before the reply's end."""
    last_turns = (history.last_main_turn(one.session) for one in history.recent_agents(now - SIDE_CALL_WINDOW_S, None))
    sessions = [turn.session for turn in last_turns if turn and turn.has_tools and turn.outcome is None]
    return sessions[0] if len(sessions) == 1 else None


def _delegates(tool: str) -> bool:
    return tool.lower().startswith(_DELEGATION_TOOLS) or "agent" in tool.lower()


def _fields(arguments: str) -> Iterator[tuple[str, str]]:
    for name, spelled in _FIELD.findall(arguments):
        with suppress(ValueError):
            text = jsonio.loads(spelled.replace("\n", "\\n").replace("\t", "\\t"))
            # Models send a list as a string of JSON, and agents accept it.
            yield from _fields(text) if name == "tasks" else [(name, text)]


def _is_open(history: History, call: Call, maker: Turn, now: float, is_marked: bool) -> bool:
    """Whether the call may still start something."""
    if call.has_result and (call.status is CallStatus.FAILED or not _delegates(call.name)):
        return False
    settler = history.turn(call.settled_by) if call.settled_by and not is_marked else None
    return now - settler.started_at < _BACKGROUND_S if settler else now - maker.started_at < _WAITING_S


def _looks_started_by(call: Call, maker: Turn, request: Request, conversation: Conversation, task: str) -> bool:
    """Tells a subagent from another client that opens with the same words."""
    is_awaited = call.settled_by is None and len(task) >= _DISTINCT_CHARS
    if not request.tools:
        return is_awaited and not call.name.lower().startswith(_DELEGATION_TOOLS)
    if call.name not in request.tools:
        return True
    # It could delegate in turn, as another copy of the same agent could.
    if any(task.strip() in message.text for message in conversation.messages[: conversation.preamble]):
        return len(task) >= _DISTINCT_CHARS
    return is_awaited and not maker.digests.startswith(conversation.digests[:DIGEST_BYTES])


def _started(history: History, call: Call, conversation: Conversation) -> int:
    """How many subagents with this opening the call has started already."""
    alike = history.turns_with_request(conversation.request_key, call.session)
    return sum((turn.report.starter_turn, turn.report.starter_call) == (call.turn, call.position) for turn in alike)
