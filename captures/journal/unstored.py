"""Tells whose exchanges the journal holds, so that a removal takes them too even if they cannot be stored first."""

from contextlib import suppress

from captures.errors import NotFound, StoreDamaged
from captures.journal.files import MOST_STRIKES, POISON_STRIKES, JournalFile, Strikes, files_in
from captures.journal.frames import Unreadable
from captures.store import Store
from captures.store.copying import Scratch
from captures.store.upkeep import Unstored
from captures.store.writers import holds_lock


class JournalSessions:
    def __init__(self, store: Store) -> None:
        self._store, self._strikes = store, Strikes(store.folder)
        self._ahead = Scratch()
        self.by_session: dict[str, Unstored] = {}
        for file in files_in(store.folder):
            with suppress(FileNotFoundError, Unreadable, StoreDamaged):
                self._add(file)

    def resolve(self, reference: str) -> str:
        """As the store's catalog would, once it had the journal."""
        stored, ahead = self._store.catalog, self._ahead.catalog
        found = {
            session: each.steady_at(session) or 0 for each in (stored, ahead) if (session := each.exact(reference))
        }
        if reference in found:
            return reference
        if found:
            return max(found, key=found.__getitem__) if reference == "last" else next(iter(found))
        if not stored.with_prefix(reference):
            with suppress(NotFound):
                return ahead.resolve(reference)
        return stored.resolve(reference)

    def _add(self, file: JournalFile) -> None:
        from captures.journal.projection import project

        if (strikes := self._strikes.against(file.path.stem)) >= MOST_STRIKES:
            return
        with self._strikes.attempt(file.path.stem):
            exchange, _, is_poison = file.load()
            if exchange is None:
                return
            turn = project(self._store, self._ahead, exchange, is_poison=is_poison or strikes >= POISON_STRIKES)
        if (session := turn.session if turn else exchange.named_session) is None:
            return
        unstored, is_live = self.by_session.setdefault(session, Unstored()), holds_lock(self._store.folder, file.writer)
        unstored.last_at = max(unstored.last_at, exchange.started_at if turn else 0)
        unstored.is_streaming |= is_live and exchange.ending is None
        unstored.exchanges += self._store.raw.find(exchange.id) is None
        unstored.discards.append(file.empty if is_live else file.discard)
