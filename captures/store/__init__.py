"""The store, in SQLite or PostgreSQL. Raw tables are the record; derived tables can be rebuilt from them."""

from pathlib import Path
from typing import Self

from captures.errors import MissingExtra, StoreUnavailable
from captures.store.catalog import Catalog
from captures.store.database import Database, OnAnswer
from captures.store.derived import Derived
from captures.store.disk import FILE_NAME
from captures.store.index import Index
from captures.store.location import Location
from captures.store.raw import Entry, Raw
from captures.store.runs import LAST_RUN, RUN_PREFIX, Runs
from captures.store.samples import Samples
from captures.store.sqlite import Empty, Sqlite

__all__ = ["LOCK_WAIT_S", "Entry", "Location", "Store", "prepare_store"]

LOCK_WAIT_S = 10


class Store:
    def __init__(
        self,
        location: Location | Path | Database,
        *,
        write: bool = False,
        wait_s: float = LOCK_WAIT_S,
        on_answer: OnAnswer = None,
        upgrade: bool = True,
    ) -> None:
        """A reader creates and changes nothing, except to migrate an older format.

        `wait_s` is the wait for a lock. With `on_answer`, which is called as a server answers, it bounds every wait.
        Without `upgrade`, an older SQLite file keeps its format, and a writer may only remove from it.
        """
        place = Location(location) if isinstance(location, Path) else location
        self.db = place if isinstance(place, Database) else _open(place, write, wait_s, on_answer, upgrade)
        self.location, self.folder = self.db.location, self.db.location.folder
        self.raw = Raw(self.db)
        self.derived = Derived(self.db)
        self.catalog = Catalog(self.db)
        self.index = Index(self.db)
        self.runs = Runs(self.db)
        self.samples = Samples(self.db)

    def names_a_run(self, reference: str) -> bool:
        return reference.startswith((RUN_PREFIX, LAST_RUN)) and not self.catalog.exact(reference)

    def close(self) -> None:
        self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _open(location: Location, write: bool, wait_s: float, on_answer: OnAnswer, upgrade: bool) -> Database:
    if not location.is_shared:
        return Sqlite(location, write=write, wait_s=wait_s, on_answer=on_answer, upgrade=upgrade)
    try:
        from captures.store.postgres import Postgres
    except ImportError as error:
        raise MissingExtra("a store in PostgreSQL", "postgres") from error
    db = Postgres(location, write=write, wait_s=wait_s, on_answer=on_answer)
    if db.exists:
        return db
    db.close()
    return Empty(location)


def prepare_store(location: Location) -> None:
    """Makes the store before a proxy starts, so that a mistake in its name shows at once."""
    try:
        _open(location, write=True, wait_s=2, on_answer=lambda: None, upgrade=True).close()
    except StoreUnavailable as error:
        # A store that exists may come back, and the recorder reports on it. A folder that cannot be made is a mistake.
        if not location.is_shared and not (location.folder / FILE_NAME).exists():
            raise StoreUnavailable(f"{error}; choose another folder with --captures") from error
    if location.is_shared:
        try:
            location.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (location.folder / "writers").mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            fix = "choose another folder with --spool"
            raise StoreUnavailable(f"cannot keep a journal in {location.folder}: {error.strerror}; {fix}") from error
