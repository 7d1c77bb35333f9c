"""The APIs that ask a model for output. Each has a module here, and a place in `APIS`. Nothing here does I/O."""

from functools import lru_cache

from captures.apis.base import Api
from captures.apis.chat import Chat
from captures.apis.completions import Completions
from captures.apis.embeddings import Embeddings, OllamaEmbed
from captures.apis.messages import Messages
from captures.apis.ollama import OllamaChat, OllamaGenerate
from captures.apis.responses import Responses

# The one that benchmarks speak.
CHAT = Chat()
# The more particular come first: the first that fits a path or a body is taken. A body that shows no API is
# taken for the last with its prompt field.
APIS = (Messages(), OllamaChat(), OllamaEmbed(), OllamaGenerate(), CHAT, Completions(), Embeddings(), Responses())


@lru_cache(maxsize=32)
def api_of(method: str, path: str) -> Api | None:
    """None for lookups and everything else that is not inference."""
    if method != "POST":
        return None
    path = path.partition("?")[0].rstrip("/")
    for api in APIS:
        if path.endswith(api.path_endings):
            return api
    return None
