"""The backend of the guides: it answers as llama-server does, from a script."""

import json
from os.path import commonprefix

from tests.support.backend import document
from tests.support.wire import CHAT, ROLE, call, call_reply, content, ending, usage

_BYTES_A_TOKEN = 4
_ERROR = {"code": 500, "message": "Failed to apply the chat template: unexpected escape", "type": "server_error"}


class SimulatedServer:
    """Each keyword is a model, with the commands that it runs, one a turn. It keeps the last prompt in a cache."""

    def __init__(self, prompt_tok_s=100_000, **models):
        self.prompt_tok_s, self.models, self.cached = prompt_tok_s, models, ""

    def __call__(self, received):
        if received.path == "/v1/models":
            return document({"object": "list", "data": [{"id": name, "owned_by": "llamacpp"} for name in self.models]})
        if received.path != CHAT:
            return document({"error": "not found"}, 404)
        sent = received.json
        results = [message["content"] for message in sent["messages"] if message["role"] == "tool"]
        # The bug that a guide hunts down: a terminal's colour code in a result.
        if any("\\u001b" in result for result in results):
            return document({"error": _ERROR}, 500)
        wait_s, counts = self._read(json.dumps([sent["messages"][:1], sent.get("tools"), sent["messages"][1:]]))
        if commands := self.models[sent["model"]][len(results) :]:
            return [wait_s, *call_reply(call("shell", {"command": commands[0]}, f"call_{len(results) + 1}"), **counts)]
        return [wait_s, ROLE, content("Done."), ending(**counts)]

    def _read(self, prompt):
        """Returns the time that the part outside the cache takes, and the counts of the reply."""
        shared = commonprefix([self.cached, prompt])  # noqa: RUF071
        tokens, cached = len(prompt) // _BYTES_A_TOKEN, len(shared) // _BYTES_A_TOKEN
        self.cached, wait_s = prompt, (tokens - cached) / self.prompt_tok_s
        timings = {"cache_n": cached, "prompt_n": tokens - cached, "prompt_ms": wait_s * 1000}
        timings |= {"predicted_n": 12, "predicted_ms": 0.1, "predicted_per_second": 120_000}
        return wait_s, {"usage": usage(tokens, 12, cached), "timings": timings}
