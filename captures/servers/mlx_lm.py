"""mlx_lm.server. It has no setting for the context size, and no route that tells of itself."""

from captures.servers.base import FEWER_THOUGHTS, Mark, Remedies, Server
from captures.servers.observation import MODELS_PATH, Observation


class MlxLm(Server):
    name = title = "mlx-lm"
    # Its version, that of MLX and the platform; or the comment that it sends during a prefill.
    reply_mark = Mark(
        rb'"system_fingerprint": ?"\d+\.\d+[\w.+]{0,40}-\d+\.\d+[\w.+]{0,40}-(?:macOS|Linux)-',
        rb"\A: keepalive \d+/\d+\n",
    )
    own_model = "default_model"
    remedies = Remedies(
        thinking=f"""Start mlx_lm.server with --chat-template-args '{{"enable_thinking": false}}', {FEWER_THOUGHTS}""",
        tools="Choose a model whose chat template has tools, in a format that mlx-lm has a parser for.",
        context="Choose a model with a longer context; mlx-lm has no setting for it.",
        concurrency="Raise --decode-concurrency and --prompt-concurrency.",
        cache_room="Raise mlx_lm.server's --prompt-cache-size.",
        cache="Upgrade mlx-lm. It cannot go back within the cache of a sliding-window or hybrid model.",
        cache_counts="Upgrade mlx-lm; its newer versions count cached tokens with no flag.",
        loading="Start mlx_lm.server with --model, and ask for that model alone; it holds one at a time.",
    )

    def is_suggested_by(self, answer: Observation) -> bool:
        is_list = answer.route == MODELS_PATH and isinstance(answer.document.get("data"), list)
        is_own_list = is_list and all(one.keys() == {"id", "object", "created"} for one in answer.models)
        return is_own_list and answer.server_header.startswith("BaseHTTP/")
