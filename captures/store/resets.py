"""How a proxy's copies of the counts hear of a reset."""

from contextlib import suppress

from captures import jsonio
from captures.errors import StoreDamaged
from captures.store import Store
from captures.store.catalog import Reset


class ResetWatch:
    """PostgreSQL sends each reset as it is made, so it is known here even if the server is gone the next moment."""

    def __init__(self) -> None:
        self._known: dict[str, Reset] = {}
        self._news: list[Reset] = []
        self._has_read = False

    def follow(self, store: Store) -> None:
        """For each new connection: a reset may have been made while there was none."""
        if store.location.is_shared:
            store.db.listen(lambda message: self._note(Reset(*jsonio.loads(message))))
            self._read(store)

    def news(self, store: Store | None) -> list[Reset]:
        """The resets since the last call. It never waits for a server."""
        if store and store.location.is_shared:
            store.db.hear()
        elif store:
            self._read(store)
        news, self._news = self._news, []
        return news

    def last(self, session: str) -> float | None:
        """The time of the last one that it has heard of, or 0. None if it has never reached the store."""
        return self._known[session].at if session in self._known else 0 if self._has_read else None

    def _read(self, store: Store) -> None:
        # Damage to some sessions must not refuse the others.
        with suppress(StoreDamaged):
            for reset in store.catalog.resets():
                self._note(reset)
            self._has_read = True

    def _note(self, reset: Reset) -> None:
        if self._known.get(reset.session) != reset:
            self._known[reset.session] = reset
            self._news.append(reset)
