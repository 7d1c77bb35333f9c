"""llama.cpp's server. In router mode it starts one of itself for each model that is asked for."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import ClassVar
from urllib.parse import urlencode

from captures.jsonio import Json, as_count, as_dict, as_list
from captures.servers.base import FEWER_THOUGHTS, CannotCount, Mark, ModelFacts, Remedies, Server, posted
from captures.servers.observation import Observation, Question, Send

_PROPS = "/props"
_IN_PROPS = frozenset({"default_generation_settings", "chat_template_caps"})


class LlamaServer(Server):
    name, title = "llama.cpp", "llama-server"
    owner = "llamacpp"
    reply_mark = Mark(rb'"system_fingerprint": ?"b\d+-\w+"', rb'"timings": ?\{[^{}]{0,400}"predicted_per_second"')
    known_at = (_PROPS,)
    version_path, version_field = _PROPS, "build_info"
    uncached: ClassVar[Json] = {"cache_prompt": False}
    error_mark = Mark(rb'"type": ?"exceed_context_size_error"')
    remedies = Remedies(
        thinking=f"Limit the thinking with --reasoning-budget, {FEWER_THOUGHTS}",
        tools="Start llama-server with --jinja, and a chat template that has tools.",
        context="Raise llama-server's -c (ctx-size in a router's preset). Each -np slot may get only its share of it.",
        concurrency="Raise -np, and -c with it.",
        cache_room="Give llama-server more slots (-np, and -c with it), or more --cache-ram for idle prompts.",
        cache="Leave cache_prompt on. For a sliding-window model add --swa-full, and for a hybrid one "
        "raise --ctx-checkpoints. See whether llama-server was restarted or went to sleep.",
        cache_counts="Upgrade llama-server; its newer builds count cached tokens with no flag.",
        loading="In router mode, raise --models-max so that each model stays loaded. Leave --sleep-idle-seconds off.",
        memory="Lower llama-server's -c or -ngl, quantise the cache (-ctk q8_0 -ctv q8_0), or use a smaller model.",
        template="Upgrade llama-server, and give it --jinja and this model's own template (--chat-template-file).",
        repetition="Use the sampling settings of the model's card, and try llama-server's --presence-penalty 1.",
        log="Read llama-server's output for that moment.",
    )

    def is_shown_by(self, answer: Observation) -> bool:
        has_props = answer.route.endswith(_PROPS) and not _IN_PROPS.isdisjoint(answer.document)
        return answer.server_header == "llama.cpp" or has_props or super().is_shown_by(answer)

    def aliases_in(self, entry: Json) -> list[str]:
        return [alias for alias in as_list(entry.get("aliases")) if isinstance(alias, str)]

    def entry_of(self, answer: Observation, model: str | None) -> Json:
        """Outside router mode, any name reaches the one model."""
        return super().entry_of(answer, model if _is_router(answer) else None)

    def facts_in(self, answer: Observation, model: str | None) -> ModelFacts:
        if answer.route in (_PROPS, f"/v1{_PROPS}"):
            return facts_in_props(answer.document) if answer.model in (None, model) else ModelFacts()
        entry = self.entry_of(answer, model)
        arguments = pairwise(as_list(as_dict(entry.get("status")).get("args")))
        size = next((str(value) for name, value in arguments if name in ("--ctx-size", "-c")), "")
        return ModelFacts(
            is_loaded=is_loaded(entry),
            context_tokens=as_count(as_dict(entry.get("meta")).get("n_ctx")) or None,
            most_context_tokens=int(size) if re.fullmatch(r"[1-9][0-9]{0,9}", size) else None,
        )

    def questions(self, model: str | None, listing: Observation) -> Iterator[Question]:
        if is_loaded(entry := self.entry_of(listing, model)):
            # Without `autoload`, a router that has unloaded the model meanwhile would load it again.
            yield Question(f"{_PROPS}?{urlencode({'model': entry.get('id'), 'autoload': 'false'})}")

    async def count_tokens(self, send: Send, body: Json, facts: ModelFacts) -> int:
        return await count_at(send, "{}?autoload=false", body, facts)


async def count_at(send: Send, route: str, body: Json, facts: ModelFacts) -> int:
    """`route` has a place for each of llama-server's own paths."""
    if facts.is_loaded is False:
        raise CannotCount("the model is not loaded; send it a request first")
    prompt = await posted(send, route.format("/apply-template"), body, "prompt", str)
    # A router chooses the model by this field.
    text = {"model": body.get("model"), "content": prompt, "add_special": True, "parse_special": True}
    return len(await posted(send, route.format("/tokenize"), text, "tokens", list))


def facts_in_props(props: Json) -> ModelFacts:
    """A router's own have a size of 0, and nothing else of a model."""
    supports_tools = as_dict(props.get("chat_template_caps")).get("supports_tools")
    return ModelFacts(
        context_tokens=as_count(as_dict(props.get("default_generation_settings")).get("n_ctx")) or None,
        slots=as_count(props.get("total_slots")) or None,
        supports_tools=supports_tools if isinstance(supports_tools, bool) else None,
    )


def is_loaded(entry: Json) -> bool | None:
    status = as_dict(entry.get("status")).get("value")
    return None if status is None else status in ("loaded", "sleeping")


def _is_router(listing: Observation) -> bool:
    return len(listing.models) > 1 or any("status" in entry for entry in listing.models)
