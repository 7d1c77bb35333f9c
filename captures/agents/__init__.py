"""The agents that are known. Each has a module here, and a place in `AGENTS`.

A request need not say which agent sent it, so the signs of all are tried on every one.
"""

from captures.agents.base import Agent, FewerTools, Role, SameResult, TextResult
from captures.agents.cline import Cline
from captures.agents.codex import Codex
from captures.agents.goose import Goose
from captures.agents.hermes import Hermes
from captures.agents.openai_agents import OpenAiAgents
from captures.agents.opencode import Opencode
from captures.agents.prompted import Prompted
from captures.agents.pydantic_ai import PydanticAi
from captures.agents.smolagents import Smolagents
from captures.wire.request import Message, Request

AGENTS = (Hermes(), Opencode(), Codex(), Goose(), PydanticAi(), OpenAiAgents(), Smolagents(), Cline(), Prompted())
ASKING_TOOLS = frozenset(name for agent in AGENTS for name in agent.asking_tools)


def _with_own(method: str) -> list[Agent]:
    """Those that do not leave it to the base class, which finds nothing."""
    return [agent for agent in AGENTS if getattr(type(agent), method) is not getattr(Agent, method)]


_WITH_SIDE_CALLS, _WITH_WRAPPERS, _WITH_SAME_RESULTS = map(_with_own, ("side_call", "unwrap", "same_result"))


def agent_named(name: str | None) -> Agent:
    return next((agent for agent in AGENTS if agent.name == name), Agent())


def sender_of(request: Request, user_agent: str = "") -> Agent | None:
    """The agent that a request shows itself to be from. Only advice rests on this."""
    return next((agent for agent in AGENTS if agent.has_sent(request, user_agent)), None)


def role_of(request: Request) -> Role:
    if not request.messages:
        return Role.AUXILIARY if request.only_loads else Role.MAIN
    return next(filter(None, (agent.side_call(request) for agent in _WITH_SIDE_CALLS)), Role.MAIN)


def fewer_tools(request: Request, called: set[str]) -> FewerTools | None:
    return (sender_of(request) or Agent()).fewer_tools(request, called)


def is_automatic(user_text: str) -> bool:
    return any(agent.is_automatic(user_text) for agent in AGENTS)


def unwrap(content: str) -> str:
    text = content.strip()
    for agent in _WITH_WRAPPERS:
        text = agent.unwrap(text)
    return text


def same_result(unwrapped: str) -> SameResult | None:
    return next(filter(None, (agent.same_result(unwrapped) for agent in _WITH_SAME_RESULTS)), None)


def text_results(messages: list[Message]) -> list[TextResult]:
    """The results that the last message brings, if it is in the user's role."""
    if not messages or messages[-1].role != "user":
        return []
    asked = messages[-2].text if len(messages) > 1 and messages[-2].role == "assistant" else ""
    return next(filter(None, (agent.text_results(asked, messages[-1].text) for agent in AGENTS)), [])


def is_summary(text: str) -> bool:
    return any(text.startswith(agent.summary_starts) for agent in AGENTS)
