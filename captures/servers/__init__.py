"""The servers that are known. Each has a module here, and a place in `SERVERS`. They do no I/O: callers fetch."""

from captures.jsonio import Json, as_text
from captures.servers.base import Server
from captures.servers.llama_server import LlamaServer
from captures.servers.llama_swap import LlamaSwap
from captures.servers.lm_studio import LmStudio
from captures.servers.mlx_lm import MlxLm
from captures.servers.ollama import Ollama
from captures.servers.sglang import Sglang
from captures.servers.vllm import Vllm

# A backend that is not known yet is asked the routes of each, in this order.
SERVERS = (LlamaSwap(), Ollama(), LlamaServer(), Vllm(), Sglang(), LmStudio(), MlxLm())
UNKNOWN = Server()


def server_named(name: str | None) -> Server:
    return next((server for server in SERVERS if server.name == name), UNKNOWN)


def remedies_for(problem: str) -> dict[str, str]:
    """A field of `Remedies`, by the name of each server, the unknown one included."""
    return {server.name: getattr(server.remedies, problem) for server in (*SERVERS, UNKNOWN)}


def names_of(entry: Json) -> set[str]:
    """The names by which a request reaches a model in a list, whichever server's list it is."""
    return {as_text(entry.get("id")), *(alias for server in SERVERS for alias in server.aliases_in(entry))} - {""}
