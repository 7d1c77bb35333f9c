"""Moves what waits in the journal into the store. Storing twice changes nothing, so any process may do it."""

import logging
from collections.abc import Callable
from contextlib import suppress

from captures.errors import NotFound, StoreDamaged, StoreRefused, StoreUnavailable
from captures.exchange import Ending
from captures.journal.files import MOST_STRIKES, POISON_STRIKES, JournalFile, Strikes
from captures.journal.frames import Unreadable
from captures.ordering import record_in_order
from captures.recording import POISON, record
from captures.store import Store, disk
from captures.store.pacing import Pacer
from captures.store.writers import forget_dead

log = logging.getLogger("tachograph")

CRASHES_EVEN_UNREAD = f"it crashed the recorder {MOST_STRIKES} times, even without analysis"
_FILES_A_SYNC = 64


def take_in(store: Store, files: list[JournalFile], is_dead: Callable[[str], bool]) -> int:
    """Returns how many stay because the store is damaged. A live writer's files are stored, and left to it."""
    strikes, pacer, kept = Strikes(store.folder), Pacer(), 0
    stored: list[JournalFile] = []
    last_of = {file.key: file for file in files}
    for file in files:
        has_ended = is_dead(file.writer)
        try:
            is_damaged = _store(store, file, strikes, has_ended=has_ended, is_last=last_of[file.key] is file)
            problem = "it is damaged, and only what came before the damage is stored" if is_damaged else None
        except FileNotFoundError:
            continue
        except StoreDamaged:
            kept += 1
            continue
        except (StoreUnavailable, StoreRefused):
            _discard(store, stored)
            raise
        except Exception as error:
            problem = str(error)
        if has_ended and problem:
            log.error("The exchange in %s could not be stored: %s", file.set_aside(), problem)
        elif has_ended:
            stored.append(file)
            strikes.forget(file.path.stem)
        if len(stored) >= _FILES_A_SYNC:
            _discard(store, stored)
        pacer.pause_if_due()
    _discard(store, stored)
    return kept


def settle_interrupted(store: Store, is_dead: Callable[[str | None], bool]) -> None:
    """Ends the exchanges that dead proxies left in flight, and of which no journal here has more."""
    strikes = Strikes(store.folder)
    for entry in store.raw.unfinished():
        if is_dead(entry.writer) and (count := strikes.against(str(entry.seq))) < MOST_STRIKES:
            with suppress(StoreDamaged, NotFound), strikes.attempt(str(entry.seq)):
                exchange = store.raw.load(entry.seq)
                exchange.ending = exchange.ending or Ending.INTERRUPTED
                record(store, exchange, raw_because=POISON if count >= POISON_STRIKES else None)
            strikes.forget(str(entry.seq))
    forget_dead(store.folder)


def _discard(store: Store, stored: list[JournalFile]) -> None:
    if stored and disk.sync_log(store.folder):
        for file in stored:
            file.discard()
    stored.clear()


def _store(store: Store, file: JournalFile, strikes: Strikes, *, has_ended: bool, is_last: bool) -> bool:
    """Returns whether the file is damaged."""
    if (count := strikes.against(file.path.stem)) >= MOST_STRIKES:
        raise Unreadable(CRASHES_EVEN_UNREAD)
    with strikes.attempt(file.path.stem):
        exchange, is_damaged, is_poison = file.load()
        if exchange:
            exchange.ending = exchange.ending or (Ending.INTERRUPTED if has_ended else None)
            # Sessions with no name cannot be told apart in the journal, so each of their exchanges finds its own place.
            reorder = None if exchange.named_session is None else is_last
            is_poison = is_poison or count >= POISON_STRIKES
            record_in_order(store, exchange, file.writer, is_poison=is_poison, reorder=reorder)
    return is_damaged
