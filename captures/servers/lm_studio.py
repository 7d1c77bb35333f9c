"""LM Studio. Its /v1/models may list all that is downloaded; its own lists say what is loaded, and how."""

from collections.abc import Iterator

from captures.jsonio import Json, as_count, as_dict, as_text, objects_in
from captures.servers.base import FEWER_THOUGHTS, ModelFacts, Remedies, Server
from captures.servers.observation import Observation, Question

# The second is the only one before version 0.4.
_LIST, _OLD_LIST = "/api/v1/models", "/api/v0/models"


class LmStudio(Server):
    name, title = "lmstudio", "LM Studio"
    owner = "organization_owner"
    known_at = (_LIST, _OLD_LIST)
    remedies = Remedies(
        thinking=f"Turn off the model's Enable Thinking in LM Studio, if it has that setting, {FEWER_THOUGHTS}",
        tools="Choose a model that LM Studio marks as trained for tool use.",
        context="Load the model again in LM Studio with a larger Context Length: lms load --context-length 65536.",
        concurrency="Load the model again in LM Studio with a higher Max Concurrent Predictions.",
        cache_room="If two models take turns, load both with `lms load`, so that LM Studio does not evict either.",
        cache="Load the model with `lms load`, or raise LM Studio's idle TTL, so that it stays loaded.",
        cache_counts="No setting of LM Studio is known to give one.",
        loading="Load the model before the run with `lms load`, which keeps it loaded, or raise LM Studio's idle TTL.",
        memory="Load the model in LM Studio with a smaller Context Length or GPU Offload, or unload other models.",
        template="Check the model's Prompt Template in LM Studio, in its settings under My Models.",
        models="Use a name from `lms ls` (--model overrides the agent's), and load it with `lms load`.",
        log="Repeat the request while `lms log stream --source server` shows LM Studio's log.",
    )

    def is_shown_by(self, answer: Observation) -> bool:
        in_old_list = answer.route == _OLD_LIST and any("max_context_length" in entry for entry in answer.models)
        return in_old_list or bool(_models(answer)) or super().is_shown_by(answer)

    def facts_in(self, answer: Observation, model: str | None) -> ModelFacts:
        if answer.route == _OLD_LIST and (entry := self.entry_of(answer, model)):
            size = as_count(entry.get("loaded_context_length")) or None
            return ModelFacts(is_loaded=bool(size) or entry.get("state") == "loaded", context_tokens=size)
        models = _models(answer)
        instances = [one for entry in models for one in objects_in(entry["loaded_instances"])]
        named = [entry for entry in models if _is_named(entry.get("key"), model)]
        meant = [one for one in instances if model is None or one.get("id") == model]
        meant = meant or [one for entry in named for one in objects_in(entry["loaded_instances"])]
        if len(meant) != 1:
            return ModelFacts(is_loaded=bool(meant) if named else None)
        config = as_dict(meant[0].get("config"))
        size, slots = (as_count(config.get(name)) or None for name in ("context_length", "parallel"))
        return ModelFacts(is_loaded=True, context_tokens=size, slots=slots)

    def questions(self, model: str | None, listing: Observation) -> Iterator[Question]:
        return map(Question, self.known_at)

    def loading_question(self, facts: ModelFacts) -> Question | None:
        return Question(_LIST) if facts.is_loaded is False else None


def _models(answer: Observation) -> list[Json]:
    listed = objects_in(answer.document.get("models")) if answer.route == _LIST else []
    return [entry for entry in listed if "loaded_instances" in entry]


def _is_named(key: object, model: str | None) -> bool:
    """A request may leave the publisher off a model's key."""
    return model in (key, as_text(key).partition("/")[2])
