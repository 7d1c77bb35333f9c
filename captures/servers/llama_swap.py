"""llama-swap, which stands before other servers and starts the one of the model that is asked for."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from captures.jsonio import Json, as_count, as_dict, as_list, as_text
from captures.servers.base import FEWER_THOUGHTS, CannotCount, Mark, ModelFacts, Remedies, Server
from captures.servers.llama_server import count_at, facts_in_props, is_loaded
from captures.servers.observation import Observation, Question, Send

_IN_CMD = "In this model's cmd in llama-swap's config,"
_UPSTREAM_PROPS = re.compile(r"/upstream/(.+)/props")


class LlamaSwap(Server):
    name = title = owner = "llama-swap"
    # The first event of its loading notice.
    reply_mark = Mark(r'\Adata: \{"choices": ?\[\{"delta": ?\{"reasoning_content": ?"(?:━|\\u2501)'.encode())
    version_path = "/api/version"
    is_gateway = True
    remedies = Remedies(
        thinking=f"{_IN_CMD} limit the thinking (--reasoning-budget for llama-server), {FEWER_THOUGHTS}",
        tools=f"{_IN_CMD} turn on tool calling (--jinja for llama-server), with a chat template that has tools.",
        context=f"{_IN_CMD} raise the context size (-c for llama-server).",
        concurrency=f"{_IN_CMD} allow more requests at once (-np for llama-server). Raise its concurrencyLimit too.",
        cache_room=f"{_IN_CMD} allow more slots (-np for llama-server). Keep models that take turns loaded.",
        cache="Set this model's ttl to 0 in llama-swap's config. "
        "For a sliding-window model on llama-server, add --swa-full to its cmd.",
        cache_counts=f"{_IN_CMD} have the server report cached tokens; llama-swap passes them on.",
        loading="In llama-swap's config, set this model's ttl to 0. "
        "Put models that a run uses together in one set of its matrix, or in a group with swap: false.",
        memory=f"{_IN_CMD} lower the context size or the layers on the GPU (-c and -ngl for llama-server).",
        template=f"{_IN_CMD} give this model's own chat template (--jinja and --chat-template-file for llama-server).",
        log="Read the server's output at llama-swap's /logs/stream/upstream.",
    )

    def is_shown_by(self, answer: Observation) -> bool:
        # Ollama has the same route, with the version alone.
        has_own_version = answer.route == self.version_path and {"commit", "build_date"} <= answer.document.keys()
        return has_own_version or super().is_shown_by(answer)

    def is_suggested_by(self, answer: Observation) -> bool:
        return False

    def aliases_in(self, entry: Json) -> list[str]:
        meta = as_dict(entry.get("meta"))
        aliases = as_dict(meta.get("llamaswap")).get("aliases") or meta.get("aliases")
        return [alias for alias in as_list(aliases) if isinstance(alias, str)]

    def facts_in(self, answer: Observation, model: str | None) -> ModelFacts:
        upstream = _UPSTREAM_PROPS.fullmatch(answer.route)
        if upstream or answer.route == "/props":
            is_meant = model is not None and model == (upstream[1] if upstream else answer.model)
            return facts_in_props(answer.document) if is_meant else ModelFacts()
        entry = self.entry_of(answer, model)
        # The size in the list is what its config declares.
        return ModelFacts(is_loaded=is_loaded(entry), most_context_tokens=as_count(entry.get("context_length")) or None)

    def questions(self, model: str | None, listing: Observation) -> Iterator[Question]:
        # This route starts a model that is not running.
        if is_loaded(entry := self.entry_of(listing, model)):
            yield Question(f"/upstream/{quote(model or as_text(entry.get('id')))}/props")

    async def count_tokens(self, send: Send, body: Json, facts: ModelFacts) -> int:
        """As llama-server does, which is what it usually starts. These routes would start it too."""
        if facts.is_loaded is None:
            raise CannotCount("llama-swap does not list the model as running; give the address of its own server")
        return await count_at(send, f"/upstream/{quote(as_text(body.get('model')))}{{}}", body, facts)
