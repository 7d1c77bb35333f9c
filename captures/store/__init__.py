"""The SQLite store. Raw tables are the record; derived tables can be rebuilt from them."""

from pathlib import Path
from types import TracebackType
from typing import Self

from captures.store.catalog import Catalog
from captures.store.database import Database
from captures.store.derived import Derived
from captures.store.raw import Raw
from captures.store.runs import LAST_RUN, RUN_PREFIX, Runs
from captures.store.samples import Samples


class Store:
    def __init__(self, folder: Path, *, write: bool = False, wait_s: float = 10) -> None:
        """A reader creates and changes nothing, except to migrate an older format."""
        self.folder = folder
        self.db = Database(folder, write=write, wait_s=wait_s)
        self.raw = Raw(self.db)
        self.derived = Derived(self.db)
        self.catalog = Catalog(self.db)
        self.runs = Runs(self.db)
        self.samples = Samples(self.db)

    def names_a_run(self, reference: str) -> bool:
        return reference.startswith((RUN_PREFIX, LAST_RUN)) and not self.catalog.exact(reference)

    def close(self) -> None:
        self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
