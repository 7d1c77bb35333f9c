"""From a backend's answers to which server it is, and what it said of a model."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from captures.jsonio import as_text, shorten
from captures.servers import SERVERS, UNKNOWN
from captures.servers.base import ModelFacts, Server
from captures.servers.observation import MODELS_PATH, Observation, Question, Send


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerFacts(ModelFacts):
    # `UNKNOWN` where nothing shows which it is. Its remedies are then true of any.
    server: Server = UNKNOWN
    version: str | None = None


class Evidence:
    """The answers of one backend, oldest first. Where they disagree, the later one holds."""

    def __init__(self, answers: Iterable[Observation] = ()) -> None:
        self._answers = list(answers)
        self._asked: set[Question] = set()

    @property
    def server(self) -> Server:
        answers = self._answers[::-1]
        shown = [server for answer in answers for server in SERVERS if server.is_shown_by(answer)]
        suggested = (server for server in SERVERS for answer in answers if server.is_suggested_by(answer))
        return max(shown, key=lambda server: server.is_gateway, default=None) or next(suggested, UNKNOWN)

    def about(self, model: str | None) -> ServerFacts:
        server, listing, version = self.server, self._listing, ""
        known: dict[str, Any] = {}
        # A lookup may name the model by another of its names.
        entry = server.entry_of(listing, model)
        names = {as_text(entry.get("id")), *server.aliases_in(entry)}
        for answer in self._answers:
            version = server.version_in(answer) or version
            said = asdict(server.facts_in(answer, answer.model if answer.model in names else model))
            known |= {name: value for name, value in said.items() if value is not None}
        return ServerFacts(server=server, version=shorten(version, 80) or None, **known)

    async def identify(self, send: Send) -> None:
        """Asks until the server and its version are known, or nothing is left to ask."""
        await self._ask_all(send, self._identifying)

    async def learn(self, send: Send, model: str | None) -> None:
        """Identifies the server, and asks what it has to say of the model. This loads no model."""
        await self.identify(send)
        await self._ask_all(send, lambda: self.server.questions(model, self._listing))

    async def ask(self, send: Send, question: Question) -> None:
        self._asked.add(question)
        if (exchange := await send(question)) and (answer := Observation.of_lookup(exchange)) not in self._answers[-1:]:
            self._answers.append(answer)

    @property
    def _listing(self) -> Observation:
        return next((answer for answer in reversed(self._answers) if answer.models), Observation())

    def _identifying(self) -> Iterator[Question]:
        if all(answer.route != MODELS_PATH for answer in self._answers):
            yield Question(MODELS_PATH)
        if (server := self.server) is UNKNOWN:
            yield from (Question(path) for one in SERVERS for path in one.known_at)
        elif server.version_path:
            yield Question(server.version_path)

    async def _ask_all(self, send: Send, questions: Callable[[], Iterator[Question]]) -> None:
        # Each answer may change what is left to ask.
        while question := next((one for one in questions() if one not in self._asked), None):
            await self.ask(send, question)
