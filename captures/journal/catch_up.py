"""What a command does before it reads a store: take in what ended proxies left in the journal."""

import logging
import os

from captures.errors import StoreError, StoreUnavailable
from captures.journal.files import files_in, left_behind
from captures.store import LOCK_WAIT_S, Location, Store
from captures.store.writers import holds_lock

log = logging.getLogger("tachograph")

_BRIEF_WAIT_S = 2
# Fewer than this are in before anybody wonders.
_REPORT_FROM = 200


def catch_up(location: Location, *, is_needed: bool = False) -> None:
    """Says so if something has to stay.

    With `is_needed` it also takes what running proxies have yet to store, waits for the lock as any write does, and
    raises StoreUnavailable if the store is locked or full.
    """
    home = location.folder
    files = files_in(home) if is_needed else left_behind(home)
    if not files:
        return
    from captures.journal.take_in import take_in

    folder, kept, reason = files[-1].path.parent, len(files), "it cannot be written"
    if os.access(folder, os.W_OK):
        if len(files) >= _REPORT_FROM:
            log.warning("Storing the %d exchanges that wait in %s", len(files), folder)
        try:
            with Store(location, write=True, wait_s=LOCK_WAIT_S if is_needed else _BRIEF_WAIT_S) as store:
                kept = take_in(store, files, lambda writer: not holds_lock(home, writer))
            reason = "the store is damaged; `tachograph verify --repair` rebuilds it"
        except StoreError as error:
            if is_needed and isinstance(error, StoreUnavailable):
                raise
            kept, reason = sum(file.path.exists() for file in files), str(error)
    if kept:
        log.warning("%d exchanges wait in %s, and are not in the store yet: %s", kept, folder, reason)
