"""The recorder's hold on the store. In an outage a thread waits for it, so that verdicts do not."""

import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from captures.errors import StoreDamaged, StoreError
from captures.store import Location, Store
from captures.store.catalog import Reset
from captures.store.resets import ResetWatch
from proxy.workers.process import spawn

# In a shared database a lock is longer in coming, since its holder has a network to cross.
LOCK_WAIT_S, SHARED_LOCK_WAIT_S = 0.5, 2
_RETRY_S = 0.25
# A shorter outage is just another writer's turn.
_REPORT_AFTER_S = 0.5


class StoreAccess:
    def __init__(self, location: Location, writer: str, on_answer: Callable[[], None]) -> None:
        self._location, self._writer, self._on_answer = location, writer, on_answer
        self._wait_s = SHARED_LOCK_WAIT_S if location.is_shared else LOCK_WAIT_S
        self._store: Store | None = None
        self._resets = ResetWatch()
        self._waiter: threading.Thread | None = None
        self._error: StoreError | None = None
        self._failed_at = 0.0
        self._may_rebuild = not location.is_shared
        self._rebuilder: subprocess.Popen[bytes] | None = None

    @property
    def is_out(self) -> bool:
        return self._waiter is not None

    @property
    def trouble(self) -> str | None:
        return str(self._error) if self._error and time.monotonic() - self._failed_at > _REPORT_AFTER_S else None

    @property
    def is_damaged(self) -> bool:
        return isinstance(self._error, StoreDamaged)

    def to_write(self) -> Store:
        if self._store is None:
            self._store = Store(self._location, write=True, wait_s=self._wait_s, on_answer=self._on_answer)
            self._store.db.mark_alive(self._writer)
            self._resets.follow(self._store)
        return self._store

    def new_resets(self) -> list[Reset]:
        return self._resets.news(self._store)

    def last_reset(self, session: str) -> float | None:
        return self._resets.last(session)

    def to_read(self) -> Store | None:
        """Returns a store to read, which often works when writing does not. None if its server does not answer."""
        if self._store is None and not self._location.is_shared:
            self._store = Store(self._location, wait_s=self._wait_s)
        if self._store and self._location.is_shared:
            try:
                self._store.db.ping()
            except StoreError:
                self.close()
        return self._store

    def note_success(self) -> None:
        self._error = None

    def note_failure(self, error: StoreError, parts: list[str]) -> None:
        """Starts a thread that waits until it can take `parts`, the locks that the failed write wanted."""
        if self._error is None:
            self._failed_at = time.monotonic()
        self._error = error
        self._waiter = threading.Thread(target=self._wait_for_lock, args=(parts,), daemon=True)
        self._waiter.start()

    def start_rebuild(self) -> None:
        """One try in a recorder's life: a disk that goes on damaging the store must not be filled with its copies."""
        if self._may_rebuild:
            self._may_rebuild = False
            with suppress(OSError):
                self._rebuilder, connection = spawn("proxy.workers.recorder.rebuild", self._location)
                connection.close()

    def has_recovered(self) -> bool:
        """True once, when it is worth writing again: an outage or a rebuild has ended."""
        if self._rebuilder and self._rebuilder.poll() is not None:
            self._rebuilder = None
            return True
        if self._waiter is None or self._waiter.is_alive():
            return False
        self._waiter = None
        # A connection that was opened on a read-only or a deleted file stays that way.
        self.close()
        return True

    def close(self) -> None:
        if self._store:
            with suppress(StoreError):
                self._store.close()
        self._store = None

    def _wait_for_lock(self, parts: list[str]) -> None:
        while True:
            time.sleep(_RETRY_S)
            try:
                store = Store(self._location, write=True, wait_s=self._wait_s, on_answer=lambda: None)
                with store, store.db.writing(*parts):
                    return
            except StoreError as error:
                self._error = error
