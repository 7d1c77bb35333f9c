"""SGLang. Its /server_info is read where a client asked for it, and never asked for: it can hold the server's key."""

from captures.jsonio import Json, as_count, as_text
from captures.servers.base import NO_THINKING_IN_TEMPLATE, Mark, ModelFacts, Remedies, Server
from captures.servers.observation import Observation


class Sglang(Server):
    name, title = "sglang", "SGLang"
    owner = "sglang"
    reply_mark = Mark(rb'"matched_stop":')
    usual_slots, loads_on_demand = 256, False
    omits_zero_cached = True
    remedies = Remedies(
        thinking=NO_THINKING_IN_TEMPLATE,
        tools="Start SGLang with the --tool-call-parser of this model.",
        context="Raise SGLang's --context-length.",
        concurrency="Raise SGLang's --max-running-requests or --max-queued-requests if set, or --mem-fraction-static.",
        cache_room="Give SGLang's cache more room: raise --mem-fraction-static, or add --enable-hierarchical-cache.",
        cache="Start SGLang without --disable-radix-cache.",
        cache_counts="Start SGLang with --enable-cache-report.",
        memory="Lower SGLang's --mem-fraction-static or --chunked-prefill-size, or serve a quantised model.",
        template="Check that SGLang's --chat-template, --tool-call-parser and --reasoning-parser are this model's.",
    )

    def is_shown_by(self, answer: Observation) -> bool:
        return "mem_fraction_static" in _info(answer) or super().is_shown_by(answer)

    def version_in(self, answer: Observation) -> str:
        return as_text(_info(answer).get("version"))

    def entry_of(self, answer: Observation, model: str | None) -> Json:
        """Any name reaches its one model, which is listed before its adapters."""
        return next(iter(answer.models), {})

    def facts_in(self, answer: Observation, model: str | None) -> ModelFacts:
        if not (info := _info(answer)):
            return super().facts_in(answer, model)
        size, slots = (as_count(info.get(name)) or None for name in ("context_length", "max_running_requests"))
        return ModelFacts(context_tokens=size, slots=slots)


def _info(answer: Observation) -> Json:
    return answer.document if answer.route in ("/server_info", "/get_server_info") else {}
