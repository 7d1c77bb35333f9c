"""Adds ended turns to the index, in batches. Reading them holds no lock, and can be put off after each turn."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from heapq import merge
from typing import NamedTuple, Self

from captures.errors import NotFound, StoreDamaged, StoreError
from captures.recent import Recent
from captures.search.texts import Text, TurnTexts, texts_of
from captures.sessions.records import Turn
from captures.store import Location, Store
from captures.store.index import IndexedTurn, Mention, Terms, by_session
from captures.store.migration import REPORT_EVERY_S
from captures.store.pacing import Pacer

log = logging.getLogger("tachograph")

BATCH = 64
# These bound how long one transaction holds the lock.
_BATCH_TERMS, _BATCH_TURNS = 30_000, 256
_STEP_S = 0.001
_BRIEF_WAIT_S = 2
# A reply comes again as history, a system prompt with every session, and a file each time that it is read.
_remembered: Recent[int, Terms] = Recent(256 << 10, 1000)
_REMEMBERED_CHARS = 200_000


class NewTexts(NamedTuple):
    """What a turn brought. With each text, the number of its message and whether it may only repeat older text."""

    # Without its digests, which grow with the history.
    turn: Turn
    texts: list[tuple[int, bool, Text]]

    @classmethod
    def of(cls, source: TurnTexts) -> Self:
        texts = [(n, is_history, text) for n, is_history in source.new_messages() for text in source.texts(n)]
        return cls(replace(source.turn, digests=b""), texts)

    @property
    def chars(self) -> int:
        return sum(len(text.written) for _, _, text in self.texts)


def index_steps(
    store: Store,
    most_chars: int | None = None,
    left_out: set[int] | None = None,
    at_hand: Callable[[int], NewTexts | None] = lambda _: None,
) -> Iterator[int]:
    """Yields after each small step how many turns it wrote. It reads only those whose texts are not `at_hand`.

    A turn that cannot be read, or has over `most_chars` of new text, is added to `left_out` and not tried again.
    """
    left_out = set() if left_out is None else left_out
    after, batch, size, step_ends = 0, list[IndexedTurn](), 0, time.monotonic() + _STEP_S
    while waiting := store.index.waiting(after, BATCH):
        after = waiting[-1].seq
        for seqs in by_session(one for one in waiting if one.seq not in left_out):
            unread = set(seqs)
            for new in _new_texts(store, seqs, at_hand):
                if most_chars and new.chars > most_chars:
                    continue
                unread.remove(new.turn.seq)
                mentions = [Mention(number, _terms_of(text), is_history) for number, is_history, text in new.texts]
                batch.append(IndexedTurn(new.turn, mentions))
                size += sum(mention.terms.size for mention in mentions)
                if size > _BATCH_TERMS or len(batch) >= _BATCH_TURNS:
                    yield store.index.add(batch)
                    batch, size = [], 0
                elif time.monotonic() > step_ends:
                    yield 0
                    step_ends = time.monotonic() + _STEP_S
            left_out |= unread
    yield store.index.add(batch)


def _new_texts(store: Store, seqs: list[int], at_hand: Callable[[int], NewTexts | None]) -> Iterator[NewTexts]:
    """Of turns of one session, oldest first."""
    known = {seq: new for seq in seqs if (new := at_hand(seq))}
    others = _read(store, [seq for seq in seqs if seq not in known])
    yield from merge(known.values(), others, key=lambda new: new.turn.seq)


def _read(store: Store, seqs: list[int]) -> Iterator[NewTexts]:
    # What is removed or damaged meanwhile must not keep other sessions out. A search reads such turns for itself.
    with suppress(NotFound, StoreDamaged):
        yield from map(NewTexts.of, texts_of(store, seqs))


def _terms_of(text: Text) -> Terms:
    if len(text.written) > _REMEMBERED_CHARS:
        return text.terms()
    if (terms := _remembered.get(key := hash(text))) is None:
        _remembered.put(key, terms := text.terms(), len(terms.packed))
    return terms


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
