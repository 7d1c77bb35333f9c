"""A search. Turns that the index does not have yet are read directly, so the answer is never behind the store."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from captures.errors import NotFound
from captures.masking import Masker
from captures.output.sharing import Safe
from captures.search.copies import Copies
from captures.search.indexing import BATCH
from captures.search.snippets import Snippets
from captures.search.texts import Place, Text, TurnTexts, texts_of
from captures.search.words import Query
from captures.store import Store
from captures.store.filters import SessionFilter
from captures.store.index import Candidate, by_session
from captures.store.migration import REPORT_EVERY_S

log = logging.getLogger("tachograph")


@dataclass(frozen=True, slots=True)
class Hit:
    session: Safe
    label: str | None
    # The replay or benchmark that made the session.
    run: Safe | None
    turn: int
    # The turn that shows the text. A result stands with its call, in the turn before.
    shown_at: int
    started_at: float | None
    place: Place
    tool: str | None
    snippet: str


@dataclass(slots=True)
class Found:
    """The recordings' hits come first, then those of runs, each from the latest turn back."""

    hits: list[Hit] = field(default_factory=list)
    has_more: bool = False
    # The time ran out, so some turns were not searched.
    is_cut_short: bool = False


def search(
    store: Store,
    query: Query,
    limit: int,
    wanted: SessionFilter,
    *,
    mask: bool = True,
    within_s: float | None = None,
    keeps: Callable[[str], bool] = lambda _: True,
) -> Found:
    """`keeps` is asked about each session that `wanted` lets through."""
    reader, found, keeps = _Reader(store, query, Masker() if mask else None), Found(), cache(keeps)
    began = reported_at = time.monotonic()
    with store.db.reading():
        for read, page in enumerate(_pages(store.index.candidates(query.terms, wanted), limit + 1)):
            if read and within_s is not None and time.monotonic() - began > within_s:
                found.is_cut_short = True
                break
            if time.monotonic() - reported_at > REPORT_EVERY_S and within_s is None:
                reported_at = time.monotonic()
                log.warning("Searching: %d found so far", len(found.hits))
            found.hits += reader.hits([one for one in page if keeps(one.session)])
            if len(found.hits) > limit:
                found.hits, found.has_more = found.hits[:limit], True
                break
    return found


def _pages(candidates: Iterator[Candidate], first: int) -> Iterator[list[Candidate]]:
    """Most candidates are hits, so the first page is no longer than what is asked for."""
    page, size = list[Candidate](), min(first, 2 * BATCH)
    for candidate in candidates:
        if len(page) >= size and candidate.seq != page[-1].seq:
            yield page
            page, size = [], BATCH
        page.append(candidate)
    yield page


class _Reader:
    def __init__(self, store: Store, query: Query, masker: Masker | None) -> None:
        self._store, self._query, self._snippets = store, query, Snippets(masker)
        self._copies = Copies(store)
        self._numbers = cache(store.raw.numbers_by_seq)

    def hits(self, page: Sequence[Candidate]) -> list[Hit]:
        """In the order of the page."""
        messages: dict[int, list[int | None]] = {}
        for candidate in page:
            messages.setdefault(candidate.seq, []).append(candidate.message)
        hits: dict[int, list[Hit]] = {}
        for seqs in by_session(page):
            with suppress(NotFound):
                for source in texts_of(self._store, seqs):
                    hits[source.turn.seq] = list(self._hits_in(source, messages[source.turn.seq]))
        return [hit for seq in messages for hit in hits.get(seq, [])]

    def _hits_in(self, source: TurnTexts, messages: list[int | None]) -> Iterator[Hit]:
        turn, indexed = source.turn, sorted(number for number in messages if number is not None)
        for number, is_history in [(number, False) for number in indexed] or source.new_messages():
            if indexed and self._copies.has_only_copies(source, number):
                continue
            for text in self._copies.without_copies(source, number):
                if (place := self._query.place_in(readable := text.readable)) is None:
                    continue
                if is_history and self._was_said(source, text):
                    continue
                self._copies.note_listed(text)
                snippet = self._snippets.around(source, readable, place)
                if head := self._store.catalog.head(turn.session):
                    yield Hit(
                        turn.session,
                        self._snippets.label(head.label, source),
                        head.run,
                        self._numbers(turn.session)[turn.seq],
                        self._numbers(turn.session)[source.shown_at(number)],
                        turn.record("", []).started_at,
                        text.place,
                        self._snippets.masked(text.tool) or None,
                        snippet,
                    )

    def _was_said(self, source: TurnTexts, text: Text) -> bool:
        """Whether an earlier turn brought it, as the index would decide."""
        terms, previous = text.terms(), source.turn.previous
        return self._store.index.was_said(terms, source.turn) or any(
            earlier.terms() == terms
            for before in texts_of(self._store, [previous] if previous else [])
            for earlier in before.texts(before.turn.length)
        )
