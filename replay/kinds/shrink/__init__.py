"""Reduces a failing request. Its tries go through the pipeline into a store of their own, which is then removed."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from captures import jsonio
from captures.apis import CHAT, api_of
from captures.apis.reader import request_bytes
from captures.errors import BadInput, StoreError, TachographError
from captures.exchange import Ending, Exchange, new_id
from captures.jsonio import Json
from captures.masking import Masker
from captures.session_secrets import learn_sessions
from captures.sessions.limits import Limits
from captures.store import Entry, Location, Store
from captures.store.runs import RUN_PREFIX
from proxy.backend import Backend
from proxy.relay.overrides import apply_overrides
from proxy.settings import Cuts, Overrides
from replay.kinds.shrink.search import Search
from replay.kinds.shrink.symptom import Symptom, chosen_symptom, symptoms_of
from replay.runs.readiness import NOT_READY, Identity, check_readiness
from replay.runs.sender import RunContext

# A server that the request crashed may be started again by its supervisor.
_RESTART_S = 30


class BackendGone(TachographError):
    pass


class Shrinker:
    def __init__(
        self,
        store: Store,
        entry: Entry,
        number: int,
        kind: str | None,
        overrides: Overrides,
        budget: int,
        *,
        mask: bool,
    ) -> None:
        """Raises BadInput if the turn has nothing to shrink."""
        exchange = store.raw.load_what_is_left(entry.seq, response=False)
        symptom = chosen_symptom(symptoms_of(store, entry.seq), kind, number, exchange.ending)
        self.api, self.masker = api_of(exchange.method, exchange.path) or CHAT, Masker() if mask else None
        body = self._body_of(exchange, number, overrides)
        self._whole = self.api.read_request(body)
        if state := self._whole.server_state:
            raise BadInput(f"by {state.field}, turn {number} depends on its server's state, which a script lacks")
        if self.masker:
            learn_sessions(self.masker, store, filter(None, [entry.session]))
            self.masker.learn(body)
            symptom = symptom.masked(self.masker)
        self.search = Search(self.api, body, symptom, budget, self._send, self.masked)
        self.was_masked, self.identity = self.search.original.body != body, Identity()
        self._has_own_model, self._recorded_root = bool(overrides.model), exchange.backend

    def _body_of(self, exchange: Exchange, number: int, overrides: Overrides) -> Json:
        if not exchange.has_whole_request:
            raise BadInput(f"the request of turn {number} was not kept whole")
        try:
            copy = Exchange("POST", self.api.path, "", request_body=request_bytes(exchange))
            apply_overrides(overrides, copy, self.api)
            body = jsonio.as_dict(jsonio.loads_exact(request_bytes(copy)))
            jsonio.plain(body)
        except ValueError as error:
            raise BadInput(f"the request of turn {number} has no structure to cut by: {error}") from None
        return body

    def masked(self, body: Json) -> Json:
        return self.masker.json(body) if self.masker else body

    async def execute(self, backend: Backend, cuts: Cuts) -> None:
        """Raises BackendGone."""
        cuts = replace(cuts, cut_loops=cuts.cut_loops or self.search.symptom.kind == "loop")
        with tempfile.TemporaryDirectory(prefix="tachograph-shrink-") as folder:
            async with RunContext(Location(Path(folder)), RUN_PREFIX + new_id()[:8], cuts, Limits()) as self._context:
                self._client = self._context.client_for(backend, Overrides())
                await self._connect(backend)
                await self.search.run()

    async def _connect(self, backend: Backend) -> None:
        model = self._whole.model
        # The recorded server took that name, whatever it lists.
        wanted = model if self._has_own_model or backend.root == self._recorded_root else None
        readiness = await check_readiness(self._client, new_id(), wanted, [model] if model else [], None)
        if readiness.status != "ok":
            raise BackendGone(f"{backend.root} cannot be used: {readiness.reason}".replace("NAME=MODEL", "MODEL"))
        self.identity = readiness.identity
        if model and readiness.model:
            self.search.original.body = self.masked(self.search.original.body | {"model": readiness.model})

    async def _send(self, body: Json) -> list[Symptom]:
        exchange = await self._client.send(new_id(), jsonio.dumps(body), self.api.path, is_borrowed=True, is_ours=False)
        seen = await self._context.with_store(partial(self._symptoms, exchange))
        is_expected = exchange.ending is Ending.COMPLETE and self.search.symptom.among(seen)
        if not is_expected and (exchange.ending in (Ending.UNREACHABLE, Ending.BROKEN) or exchange.status in NOT_READY):
            # Otherwise every cut would now look like a cure.
            readiness = await check_readiness(self._client, new_id(), self._whole.model or "any", [], _RESTART_S)
            if readiness.status != "ok":
                raise BackendGone(f"the backend went away: {readiness.reason}")
        return seen

    def _symptoms(self, exchange: Exchange, store: Store) -> list[Symptom]:
        if not (entry := store.raw.find(exchange.id)):
            raise StoreError("a reply could not be stored in the temporary folder")
        seen = symptoms_of(store, entry.seq, self._whole)
        return [one.masked(self.masker) for one in seen] if self.masker else seen
