"""What the module of a server provides. The defaults are true of any server."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from captures import jsonio
from captures.jsonio import Json, as_count, as_text, shorten
from captures.servers.observation import MODELS_PATH, Observation, Question, Send
from captures.wire.reply import Reply

FEWER_THOUGHTS = "or choose a model that thinks less."
NO_THINKING_IN_TEMPLATE = (
    f"Send chat_template_kwargs with enable_thinking false (--extra-body does it), {FEWER_THOUGHTS}"
)


Value = TypeVar("Value")


class CannotCount(Exception):
    """Why a backend gave no count of a prompt."""


class Remedies(NamedTuple):
    """What to change on a server for each problem, as a sentence."""

    thinking: str = f"Turn the model's thinking down in the server's settings, {FEWER_THOUGHTS}"
    tools: str = "Turn on tool calling in the server, with a model whose chat template has tools."
    context: str = "Raise the context size that the server loads the model with."
    concurrency: str = "Raise the number of requests that the server runs or queues at once."
    cache_counts: str = "If the server can report cached tokens in its usage, turn that on."
    loading: str = "Have the server keep the model loaded between requests, and load it before the run."
    memory: str = "Use a smaller quantisation or context size, or unload other models."
    template: str = "Check that the server uses this model's own chat template, and upgrade the server."
    repetition: str = "Use the sampling settings of the model's card; a temperature near 0 invites loops."
    models: str = "Use a name that the backend lists at /v1/models (--model overrides the agent's)."
    log: str = "Read the server's log for that moment."
    # Another request took the cache's place; and the cache was lost with no such cause.
    cache_room: str = "Give the server room to cache several conversations, in more slots or more memory."
    cache: str = "Turn on the server's prefix cache, and keep the model loaded. Its log may say why it read all again."


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelFacts:
    """What a server's lookups said of one model. None is unknown."""

    is_loaded: bool | None = None
    # What one request may fill, as the model is loaded.
    context_tokens: int | None = None
    # The most that its settings will give it, which is known before it is loaded.
    most_context_tokens: int | None = None
    # The model's own maximum, where the server tells clients that in place of the loaded size.
    advertised_context_tokens: int | None = None
    # How many requests it runs at once.
    slots: int | None = None
    # Whether its chat template shows tools to the model.
    supports_tools: bool | None = None


class Mark:
    """Patterns of which one must be found. The key that each starts with is looked for first, as that is quicker."""

    def __init__(self, *patterns: bytes) -> None:
        self._patterns = [(b"".join(re.findall(rb'\A"\w+":', pattern)), re.compile(pattern)) for pattern in patterns]

    def is_in(self, data: bytes) -> bool:
        for key, pattern in self._patterns:
            if (start := _place_of(key, data)) >= 0 and pattern.search(data, start):
                return True
        return False


@lru_cache(32)
def _place_of(key: bytes, data: bytes) -> int:
    """Several servers' marks have the same key."""
    return data.find(key)


class Server:
    # As a receipt gives it, and as a sentence does.
    name, title = "unknown", "the server"
    # The `owned_by` of the models in its list.
    owner: str | None = None
    # What only its replies hold, near their start or their end.
    reply_mark = Mark()
    # Words of its errors, which a server that is built on it may pass on.
    error_mark = Mark()
    # What to ask a backend to see whether it is this server.
    known_at: tuple[str, ...] = ()
    version_path: str | None = None
    version_field = "version"
    # It passes on the replies of other servers, with their marks.
    is_gateway = False
    # A request may leave this off a model's name.
    default_tag = ""
    # A name that reaches the model that it was started with, where it would fetch a model of another name.
    own_model: str | None = None
    # Fields with which a request is read without the prefix cache.
    uncached: ClassVar[Json] = {}
    # How many requests it runs at once unless it is told otherwise, if that is fixed.
    usual_slots: int | None = None
    # A request may have to wait while it loads the model.
    loads_on_demand = True
    # A reply that reused nothing has no cache count, where its other replies have one.
    omits_zero_cached = False
    remedies = Remedies()

    def is_shown_by(self, answer: Observation) -> bool:
        """Whether no other server would have answered so."""
        if self.reply_mark.is_in(answer.reply_ends):
            return True
        return self.owner is not None and any(entry.get("owned_by") == self.owner for entry in answer.models)

    def is_suggested_by(self, answer: Observation) -> bool:
        """Whether it answers so, as servers that imitate it do too."""
        return bool(self.version_in(answer)) or self.error_mark.is_in(answer.reply_ends)

    def version_in(self, answer: Observation) -> str:
        return as_text(answer.document.get(self.version_field)) if answer.route == self.version_path else ""

    def aliases_in(self, entry: Json) -> list[str]:
        """The other names of a model in the list."""
        name = as_text(entry.get("id"))
        return [name.removesuffix(self.default_tag)] if self.default_tag and name.endswith(self.default_tag) else []

    def entry_of(self, answer: Observation, model: str | None) -> Json:
        """The model's entry in a list. With no name, that of the only model."""
        if model is None:
            return answer.models[0] if len(answer.models) == 1 else {}
        return next((one for one in answer.models if model in (one.get("id"), *self.aliases_in(one))), {})

    def facts_in(self, answer: Observation, model: str | None) -> ModelFacts:
        return ModelFacts(context_tokens=as_count(self.entry_of(answer, model).get("max_model_len")) or None)

    def questions(self, model: str | None, listing: Observation) -> Iterator[Question]:
        """What tells more of the model than `listing`, its list of models, does. None of them may load it."""
        return iter(())

    def loading_question(self, facts: ModelFacts) -> Question | None:
        """What to ask again, while a request loads the model, until the answer has changed."""
        return Question(MODELS_PATH) if facts.is_loaded is False else None

    async def count_tokens(self, send: Send, body: Json, facts: ModelFacts) -> int:
        """Of a chat completion's prompt, with the model's template. It loads no model. Raises CannotCount."""
        raise CannotCount(f"{self.title} is not known to render and tokenise a prompt, as llama-server and vLLM do")


async def posted(send: Send, path: str, body: Json, field: str, kind: type[Value]) -> Value:
    """A field of the answer. Raises CannotCount."""
    if not (exchange := await send(Question(path, jsonio.dumps(body)))):
        raise CannotCount(f"{path} did not answer in time")
    document, refusal = {}, Reply()
    with suppress(ValueError, RecursionError):
        document = jsonio.as_dict(jsonio.loads(exchange.response_body))
    if exchange.status == 200 and isinstance(value := document.get(field), kind):
        return value
    refusal.take_error(document or f"it has no `{field}`")
    raise CannotCount(f"{path.partition('?')[0]} answered HTTP {exchange.status}: {shorten(refusal.error or '')}")


class Answerer(Protocol):
    """What answered a turn. Finding out takes reading, so a check asks only when it has to."""

    @property
    def server(self) -> Server: ...

    @property
    def denies_tools(self) -> bool:
        """The server's own word that the model's chat template has no place for tools."""
