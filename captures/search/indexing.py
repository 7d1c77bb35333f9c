"""Adds ended turns to the index, in batches. Reading them holds no lock, and can be put off after each turn."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from captures.errors import NotFound, StoreDamaged, StoreError
from captures.search.texts import Text, TurnTexts, texts_of
from captures.store import Location, Store
from captures.store.index import IndexedTurn, Mention, by_session
from captures.store.migration import REPORT_EVERY_S
from captures.store.pacing import Pacer

log = logging.getLogger("tachograph")

BATCH = 64
# These bound how long one transaction holds the lock.
_BATCH_TERMS = 20_000
_SHARED_CHARS = 200_000
_BRIEF_WAIT_S = 2


def index_steps(store: Store, most_chars: int | None = None, left_out: set[int] | None = None) -> Iterator[int]:
    """Yields after each small step how many turns it wrote.

    A turn that cannot be read, or has over `most_chars` of new text, is added to `left_out` and not tried again.
    """
    left_out = set() if left_out is None else left_out
    after, read, size = 0, list[IndexedTurn](), 0
    while waiting := store.index.waiting(after, BATCH):
        after = waiting[-1].seq
        for seqs in by_session(one for one in waiting if one.seq not in left_out):
            unread = set(seqs)
            for turn in _read(store, seqs, most_chars):
                unread.remove(turn.turn.seq)
                read.append(turn)
                size += sum(mention.terms.size for mention in turn.mentions)
                yield 0
                if size > _BATCH_TERMS:
                    yield store.index.add(read)
                    read, size = [], 0
            left_out |= unread
        yield store.index.add(read)
        read, size = [], 0


def _read(store: Store, seqs: list[int], most_chars: int | None) -> Iterator[IndexedTurn]:
    # What is removed or damaged meanwhile must not keep other sessions out. A search reads such turns for itself.
    with suppress(NotFound, StoreDamaged):
        for source in texts_of(store, seqs):
            if (mentions := _mentions(source, most_chars)) is not None:
                yield IndexedTurn(source.turn, mentions)


def _mentions(source: TurnTexts, most_chars: int | None) -> list[Mention] | None:
    new = [(number, is_history, text) for number, is_history in source.new_messages() for text in source.texts(number)]
    if most_chars and sum(len(text.written) for *_, text in new) > most_chars:
        return None
    return [
        Mention(number, (_remembered if len(text.written) < _SHARED_CHARS else Text.terms)(text), is_history)
        for number, is_history, text in new
    ]


# A reply comes again as history, and a system prompt with every session.
_remembered = lru_cache(maxsize=16)(Text.terms)


def bring_up_to_date(location: Location) -> None:
    """Indexes all that waits, and reports its progress when that takes long. If it cannot, a search is only slower."""
    with suppress(StoreError):
        with Store(location) as store:
            total = store.index.count_waiting()
        if not total or not (location.is_shared or os.access(location.folder, os.W_OK)):
            return
        with Store(location, write=True, wait_s=_BRIEF_WAIT_S) as store:
            done, reported_at, pacer = 0, time.monotonic(), Pacer()
            for written in index_steps(store):
                done += written
                if written:
                    pacer.pause_if_due()
                if time.monotonic() - reported_at > REPORT_EVERY_S:
                    reported_at = time.monotonic()
                    log.warning("Indexing for search: %d of %d turns. Interrupting keeps what is done", done, total)
