"""vLLM. It lists a model once for each --served-model-name."""

from captures.jsonio import Json
from captures.servers.base import NO_THINKING_IN_TEMPLATE, Mark, ModelFacts, Remedies, Server, posted
from captures.servers.observation import Send


class Vllm(Server):
    name, title = "vllm", "vLLM"
    owner = "vllm"
    reply_mark = Mark(rb'"system_fingerprint": ?"vllm-', rb'"prompt_logprobs":', rb'"stop_reason": ?\w+, ?"token_ids":')
    known_at = ("/version",)
    version_path = "/version"
    error_mark = Mark(rb'\A\{"(?:error|object)":.{0,300}(?:--enable-auto-tool-choice|max_model_len)')
    usual_slots, loads_on_demand = 256, False
    omits_zero_cached = True
    remedies = Remedies(
        thinking=NO_THINKING_IN_TEMPLATE,
        tools="Start vLLM with --enable-auto-tool-choice and the --tool-call-parser of this model.",
        context="Raise vLLM's --max-model-len.",
        concurrency="Raise --max-num-seqs.",
        cache_room="Give vLLM's cache more room: raise --gpu-memory-utilization, or set --kv-cache-dtype fp8.",
        cache="Start vLLM with --enable-prefix-caching, and send the same cache_salt in each turn, or none.",
        cache_counts="Start vLLM with --enable-prompt-tokens-details.",
        memory="Lower vLLM's --max-model-len or --max-num-seqs, or serve a quantised model.",
        template="Check that vLLM's --chat-template, --tool-call-parser and --reasoning-parser are this model's.",
        models="Use the name in vLLM's --served-model-name (--model overrides the agent's).",
    )

    async def count_tokens(self, send: Send, body: Json, facts: ModelFacts) -> int:
        # Without a name it takes its one model, whatever that is served as.
        return await posted(send, "/tokenize", body | {"model": None}, "count", int)
