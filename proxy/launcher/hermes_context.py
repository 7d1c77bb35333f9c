"""The context size that Hermes plans with, set against the one that its server has."""

from dataclasses import dataclass

from captures.jsonio import as_count
from captures.servers.evidence import ServerFacts
from proxy.launcher.hermes import HermesSetup
from proxy.launcher.hermes_config import value_at

# Hermes does not start when it believes in less.
LEAST_TOKENS = 64_000


@dataclass(frozen=True, slots=True)
class HermesContext:
    model: str | None
    # None if Hermes asks the server.
    configured_tokens: int | None

    @classmethod
    def of(cls, setup: HermesSetup) -> "HermesContext":
        endpoints = setup.endpoints
        names = (setup.command.option("-m", "--model"), endpoints.text("model", "default"), endpoints.text("model"))
        model = next(filter(None, names), None)
        places = [("model",), (*setup.main.place, "models", model)] if setup.main and model else [("model",)]
        sizes = (value_at(endpoints.config, (*place, "context_length")) for place in places)
        counts = (as_count(int(size) if isinstance(size, str) and size.isdecimal() else size) for size in sizes)
        return cls(model, next(filter(None, counts), None))

    def warning(self, facts: ServerFacts) -> str | None:
        real = facts.context_tokens or facts.most_context_tokens
        believed = self.configured_tokens or facts.advertised_context_tokens or 0
        if not real or real >= max(believed, LEAST_TOKENS):
            return None
        size = f"{real:,}" if facts.context_tokens else f"at most {real:,}"
        has = f"{facts.server.title} gives {self.model or 'its model'} a context of {size} tokens"
        if believed >= LEAST_TOKENS:
            problem = f"{has}, and Hermes believes that it has {believed:,}, so longer prompts will be cut or refused"
        else:
            problem = f"{has}, and Hermes needs {LEAST_TOKENS:,}"
        return f"warning: {problem}. {self._remedy(facts, real)}"

    def _remedy(self, facts: ServerFacts, real: int) -> str:
        if real >= LEAST_TOKENS:
            return f"Set model.context_length to {real} in Hermes' config, or raise the server's context to match."
        if (most := facts.advertised_context_tokens) and most < LEAST_TOKENS:
            return f"The model itself ends at {most:,} tokens, so choose one with a longer context."
        return facts.server.remedies.context
