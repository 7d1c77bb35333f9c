"""What each server answers beside chat, in the shapes of its source. Each has loaded `m` with 4,096 tokens."""

import json

from tests.support.backend import document
from tests.support.wire import CHAT, text_reply


def listing(*entries):
    return {"object": "list", "data": list(entries)}


PROPS = {
    "default_generation_settings": {"n_ctx": 4096},
    "total_slots": 2,
    "chat_template_caps": {"supports_tools": False},
    "build_info": "b9222-abc",
}
SHOWN = {"model_info": {"llama.context_length": 131072}, "capabilities": ["completion", "tools"]}
LOADED, UNLOADED = ({"status": {"value": value}} for value in ("loaded", "unloaded"))
ROUTES = {
    "llama.cpp": {"/v1/models": listing({"id": "file.gguf", "owned_by": "llamacpp"}), "/props": PROPS},
    "router": {
        "/v1/models": listing(
            {"id": "other", "owned_by": "llamacpp", "meta": {"n_ctx": 9}, **LOADED},
            {"id": "org/big", "aliases": ["m"], "owned_by": "llamacpp", **LOADED},
        ),
        "/props": {"role": "router", "default_generation_settings": {"n_ctx": 0}, "build_info": "b9222-abc"},
        "/props?model=org%2Fbig&autoload=false": PROPS,
    },
    "ollama": {
        "/v1/models": listing({"id": "m:latest", "owned_by": "someone"}),
        "/api/version": {"version": "0.24.0"},
        "/api/show": SHOWN,
        "/api/ps": {"models": [{"name": "x:1b", "context_length": 9}, {"name": "m:latest", "context_length": 4096}]},
    },
    "vllm": {
        "/v1/models": listing({"id": "x", "max_model_len": 9}, {"id": "m", "owned_by": "vllm", "max_model_len": 4096}),
        "/version": {"version": "0.36.0"},
    },
    "sglang": {"/v1/models": listing({"id": "org/any", "owned_by": "sglang", "max_model_len": 4096})},
    "lmstudio": {
        "/v1/models": listing({"id": "org/m"}, {"id": "org/idle"}),
        "/api/v1/models": {
            "models": [
                {"key": "org/idle", "max_context_length": 9, "loaded_instances": []},
                {
                    "key": "org/m",
                    "max_context_length": 131072,
                    "loaded_instances": [{"id": "org/m", "config": {"context_length": 4096, "parallel": 4}}],
                },
            ]
        },
    },
    "llama-swap": {
        "/v1/models": listing(
            {"id": "big", "owned_by": "llama-swap", "meta": {"llamaswap": {"aliases": ["m"]}}, **LOADED}
        ),
        "/api/version": {"version": "257", "commit": "abc", "build_date": "today"},
        "/upstream/m/props": PROPS,
    },
}


def answering(routes, chat=None):
    def reply(received):
        if received.path == CHAT:
            return chat or text_reply()
        return document(routes[received.path]) if received.path in routes else document({"error": "no route"}, 404)

    return reply


def loading(seconds):
    """The steps of llama-swap's notice."""
    texts = ("━━━━━\n", "llama-swap loading model: m\n", "━━━━━\n", " \n")
    events = [
        f"data: {json.dumps({'choices': [{'delta': {'reasoning_content': text}}]})}\n\n".encode() for text in texts
    ]
    return [*events[:2], seconds, *events[2:]]
