"""A store, opened for reading."""

import logging
import os
from collections.abc import Iterator
from typing import Self, TypeVar

from captures.errors import REPAIR
from captures.journal.catch_up import catch_up
from captures.reading import despite_damage
from captures.recovery import open_readable
from tachograph.library import load_exchange, load_session, load_sessions
from tachograph.places import captures_location
from tachograph.records import Cause, Exchange, Session

log = logging.getLogger("tachograph")
Item = TypeVar("Item")


class Captures:
    """Get one from `tachograph.open`. It is safe to read while a proxy writes."""

    def __init__(self, captures: str | os.PathLike[str] | None = None) -> None:
        location = captures_location(captures)
        catch_up(location)
        self._store = open_readable(location)
        self._has_warned = False

    @property
    def damage(self) -> list[str]:
        """What could not be read so far, a line for each thing. Empty for a sound store."""
        return list(map(str, self._store.db.losses))

    def sessions(self) -> Iterator[Session]:
        """The recordings, the most recently used first."""
        return self._with_warning(load_sessions(self._store))

    def session(self, reference: str) -> Session:
        """By `last`, a label, an id or the start of an id."""
        session = load_session(self._store, self._store.catalog.resolve(reference))
        self._warn_of_damage()
        return session

    def exchanges(self, session: Session | str | None = None) -> Iterator[Exchange]:
        """The inference exchanges that have ended, oldest first: of one session, or of all."""
        entries = self._store.raw.entries(None if session is None else self._id_of(session))
        loaded = (load_exchange(self._store, entry) for entry in entries)
        return self._with_warning(exchange for exchange in loaded if exchange)

    def explain(self, session: Session | str = "last", turn: int | None = None) -> list[Cause]:
        """Why it was slow or failed: what ended it first, then the most costly. Credentials are not masked."""
        from tachograph.views.explanation import explanation_of
        from tachograph.views.session import session_facts

        facts = despite_damage(self._store, lambda: session_facts(self._store, self._id_of(session)))
        self._warn_of_damage()
        return explanation_of(facts, turn).causes

    def _id_of(self, session: Session | str) -> str:
        return session.id if isinstance(session, Session) else self._store.catalog.resolve(session)

    def _with_warning(self, items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            self._warn_of_damage()
            yield item
        self._warn_of_damage()

    def _warn_of_damage(self) -> None:
        if self._store.db.losses and not self._has_warned:
            self._has_warned = True
            log.warning("%s is damaged, and `Captures.damage` says what is missing; %s", self._store.location, REPAIR)

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open(captures: str | os.PathLike[str] | None = None) -> Captures:
    """Opens the folder or postgresql:// URL given, else that in TACHOGRAPH_CAPTURES, else the default folder."""
    return Captures(captures)
