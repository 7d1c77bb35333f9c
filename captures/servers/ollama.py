"""Ollama. It loads a model when a request comes, and only then tells the context size that it chose."""

import re
from collections.abc import Iterator

from captures import jsonio
from captures.jsonio import Json, as_count, as_dict, as_text, objects_in
from captures.servers.base import FEWER_THOUGHTS, Mark, ModelFacts, Remedies, Server
from captures.servers.observation import Observation, Question

_LOADED, _SHOW = "/api/ps", "/api/show"
_NUM_CTX = re.compile(r"^num_ctx[ \t]+([0-9]{1,10})$", re.MULTILINE)


class Ollama(Server):
    name, title = "ollama", "Ollama"
    owner = "library"
    reply_mark = Mark(rb'"system_fingerprint": ?"fp_ollama"', rb'"load_duration": ?\d')
    known_at = ("/api/version", _LOADED)
    version_path = "/api/version"
    default_tag = ":latest"
    error_mark = Mark(
        rb'\A\{"error":.{0,300}(?:registry\.ollama\.ai|(?:llama|model) runner|more system memory|try pulling it)'
    )
    usual_slots = 1
    remedies = Remedies(
        thinking=f'Send reasoning_effort "none" or "low" (--extra-body does it), {FEWER_THOUGHTS}',
        tools="Choose a model for which `ollama show` lists the tools capability.",
        context="Set OLLAMA_CONTEXT_LENGTH=65536 or more for the server and restart it, "
        "or set PARAMETER num_ctx in the model's Modelfile, which wins over that.",
        concurrency="Raise OLLAMA_NUM_PARALLEL and OLLAMA_MAX_QUEUE.",
        cache_room="Raise OLLAMA_NUM_PARALLEL, or OLLAMA_MAX_LOADED_MODELS if the other request is for another model.",
        cache="Set OLLAMA_KEEP_ALIVE=-1 so that the model stays loaded, and OLLAMA_CONTEXT_LENGTH above the "
        "prompt's size, since a prompt that is cut starts differently each time.",
        cache_counts="Ollama has no setting that gives one.",
        loading="Set OLLAMA_KEEP_ALIVE=-1 for the server, so that the model stays loaded.",
        memory="Lower OLLAMA_CONTEXT_LENGTH or OLLAMA_NUM_PARALLEL, unload other models (`ollama ps` lists them), "
        "or pull a smaller quantisation.",
        template="Upgrade Ollama and pull the model again. For an imported GGUF, check `ollama show --template`.",
        repetition="Use the sampling settings of the model's card, and try a presence_penalty in a Modelfile.",
        models="Use a name from `ollama list` (--model overrides the agent's), or fetch the model with `ollama pull`.",
        log="Read Ollama's log for that moment: `journalctl -u ollama`, or ~/.ollama/logs/server.log on a Mac.",
    )

    def is_suggested_by(self, answer: Observation) -> bool:
        field = {_LOADED: "models", "/api/tags": "models", _SHOW: "model_info"}.get(answer.route)
        return field in answer.document or super().is_suggested_by(answer)

    def facts_in(self, answer: Observation, model: str | None) -> ModelFacts:
        if answer.route == _SHOW and answer.document and self._is_same(answer.model, model):
            return _facts_in_show(answer.document)
        if answer.route != _LOADED or "models" not in answer.document:
            return ModelFacts()
        loaded = objects_in(answer.document["models"])
        meant = [one for one in loaded if model is None or self._is_same(as_text(one.get("name")), model)]
        size = as_count(meant[0].get("context_length")) if len(meant) == 1 else None
        return ModelFacts(is_loaded=bool(meant), context_tokens=size or None)

    def questions(self, model: str | None, listing: Observation) -> Iterator[Question]:
        if model:
            yield Question(_SHOW, jsonio.dumps({"model": model}))
        yield Question(_LOADED)

    def loading_question(self, facts: ModelFacts) -> Question | None:
        return Question(_LOADED) if facts.is_loaded is False else None

    def _is_same(self, one: str | None, other: str | None) -> bool:
        return len({(name or "").lower().removesuffix(self.default_tag) for name in (one, other)}) == 1


def _facts_in_show(shown: Json) -> ModelFacts:
    info, capabilities = as_dict(shown.get("model_info")), shown.get("capabilities")
    trained = next((as_count(size) for name, size in info.items() if name.partition(".")[2] == "context_length"), None)
    chosen = _NUM_CTX.search(as_text(shown.get("parameters")))
    return ModelFacts(
        # Ollama cuts any setting down to the size that the model was trained for.
        most_context_tokens=min(filter(None, (trained, int(chosen[1]) if chosen else None)), default=None),
        advertised_context_tokens=trained or None,
        supports_tools="tools" in capabilities if isinstance(capabilities, list) else None,
    )
