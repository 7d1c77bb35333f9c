"""The search index: each distinct text once, and the turns that brought it. All of it can be derived again.

A mention counts only while its turn has `is_indexed`, so a turn that is derived afresh is indexed afresh.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from hashlib import sha256
from heapq import merge
from typing import NamedTuple, Self

from captures.sessions.records import Turn
from captures.store.database import INDEX_PART, NO_LIMIT, Database, session_part
from captures.store.filters import SessionFilter
from captures.store.full_text import Fts5, FullText, TsVector

_PAGE = 1000
# With fewer texts than this it is quicker to sort their mentions than to go through all from the last.
_FEW_TEXTS = 2000
# The text itself decides about the rest.
_MOST_TERMS = 64
# Bounds the memory that removing takes.
_TERMS_AT_ONCE = 2_000_000
_WAITING = "FROM turns WHERE NOT is_indexed AND outcome IS NOT NULL"
_WAS_SAID = """
SELECT 1 FROM mentions m CROSS JOIN turns t
WHERE m.text = (SELECT id FROM texts WHERE key = ?1) AND t.seq = m.turn AND t.is_indexed AND t.session || '' = ?2
    AND m.turn BETWEEN (SELECT min(seq) FROM turns WHERE session = ?2) AND ?3 LIMIT 1
"""
_MARK = "UPDATE turns SET is_indexed = TRUE WHERE seq = ? AND NOT is_indexed AND outcome = ? AND ended_at = ?"
_MENTION = "INSERT INTO mentions VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
_OF_SESSION = "EXISTS (SELECT 1 FROM sessions s WHERE s.id = t.session AND {})"
_NOT_INDEXED = f"""
SELECT seq, session, NULL FROM turns t WHERE NOT is_indexed AND seq < :turn AND {_OF_SESSION}
ORDER BY seq DESC LIMIT {_PAGE}
"""
_MENTIONS = f"""
SELECT m.turn, t.session, m.message FROM mentions m CROSS JOIN turns t
WHERE {{}} AND (m.turn, m.message) < (:turn, :message) AND t.seq = m.turn AND t.is_indexed AND {_OF_SESSION}
ORDER BY m.turn DESC, m.message DESC LIMIT {_PAGE}
"""
_MENTIONS_IN = """
SELECT m.turn, m.message FROM mentions m CROSS JOIN turns t
WHERE m.text IN ({}) AND m.turn >= :since AND t.seq = m.turn AND t.is_indexed AND t.session || '' = :session
    AND m.turn BETWEEN (SELECT min(seq) FROM turns WHERE session = :session)
        AND (SELECT max(seq) FROM turns WHERE session = :session)
"""
_OWN_TURNS = "turn IN (SELECT seq FROM turns WHERE session = ?1 AND seq >= ?2)"
_OWN_TERMS = f"""
SELECT sum(terms) FROM texts WHERE id IN (SELECT text FROM mentions WHERE {_OWN_TURNS})
    AND NOT EXISTS (SELECT 1 FROM mentions WHERE text = texts.id AND NOT {_OWN_TURNS})
"""
_STALE = "NOT EXISTS (SELECT 1 FROM turns WHERE seq = mentions.turn AND is_indexed)"
_UNUSED = "NOT EXISTS (SELECT 1 FROM mentions WHERE text = texts.id)"


class Terms(NamedTuple):
    """The checksums of a text's words, in order. Texts with the same words are one text to the index."""

    packed: bytes

    @classmethod
    def of(cls, checksums: Sequence[int]) -> Self:
        return cls(struct.pack(f">{len(checksums)}I", *checksums))

    @property
    def size(self) -> int:
        return len(self.packed) // 4

    @property
    def key(self) -> bytes:
        return sha256(self.packed).digest()[:10]


class Mention(NamedTuple):
    message: int
    terms: Terms
    # It is left out if its session has had this text before.
    is_history: bool


class IndexedTurn(NamedTuple):
    turn: Turn
    mentions: list[Mention]


class Candidate(NamedTuple):
    seq: int
    session: str
    # None if the turn is not indexed.
    message: int | None = None


def by_session(candidates: Iterable[Candidate]) -> list[list[int]]:
    seqs: dict[str, set[int]] = {}
    for candidate in candidates:
        seqs.setdefault(candidate.session, set()).add(candidate.seq)
    return list(map(sorted, seqs.values()))


class Index:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._words: FullText = TsVector(db) if db.is_a_server else Fts5(db)

    def waiting(self, after: int, limit: int) -> list[Candidate]:
        """Ended turns that are not indexed, oldest first."""
        rows = self._db.all(f"SELECT seq, session {_WAITING} AND seq > ? ORDER BY seq LIMIT ?", (after, limit))
        return [Candidate(*row) for row in rows]

    def count_waiting(self) -> int:
        return int(self._db.value(f"SELECT count(*) {_WAITING}"))

    def not_indexed_in(self, session: str, since: int) -> list[int]:
        """A session's turns from `since` on, with those in flight, oldest first."""
        query = "SELECT seq FROM turns WHERE session = ? AND seq >= ? AND NOT is_indexed ORDER BY seq"
        return self._db.column(query, (session, since))

    def mentions_in(self, session: str, checksum: int, since: int) -> list[tuple[int, int]]:
        """The turn and the message of each of a session's indexed texts with this term, from the turn `since` on."""
        values = {"words": self._words.query(Terms.of([checksum]).packed), "session": session, "since": since}
        return [(turn, message) for turn, message in self._db.all(_MENTIONS_IN.format(self._words.matching), values)]

    def keys_at(self, turn: int, message: int) -> list[bytes]:
        """The `key` of each text that a message brought."""
        query = "SELECT key FROM mentions m JOIN texts ON id = m.text WHERE m.turn = ? AND m.message = ?"
        return self._db.column(query, (turn, message))

    def add(self, turns: list[IndexedTurn]) -> int:
        """Returns how many it wrote. One that has changed since it was read, or that another has indexed, is not."""
        if not turns:
            return 0
        db = self._db
        with db.writing(INDEX_PART, *{session_part(turn.session) for turn, _ in turns}):
            marked = [one for one in turns if db.run(_MARK, (one.turn.seq, one.turn.outcome, one.turn.ended_at))]
            db.delete("mentions", f"turn IN ({', '.join(str(turn.seq) for turn, _ in marked) or 'NULL'})")
            numbers, new, first_said = dict[Terms, int](), dict[int, Terms](), dict[tuple[str, Terms], int]()
            for turn, mentions in marked:
                for message, terms, is_history in mentions:
                    is_repeated = first_said.setdefault((turn.session, terms), turn.seq) < turn.seq
                    if terms.size and not (is_history and (is_repeated or self.was_said(terms, turn))):
                        number = numbers[terms] = numbers.get(terms) or self._number_of(terms, new)
                        db.run(_MENTION, (turn.seq, message, number))
            # Together, since other statements would make FTS5 write a segment for each.
            for text, terms in new.items():
                self._words.add(text, terms.packed)
        return len(marked)

    def was_said(self, terms: Terms, turn: Turn) -> bool:
        """Whether an earlier turn of its session brought a text with these terms."""
        return bool(self._db.value(_WAS_SAID, (terms.key, turn.session, turn.seq - 1)))

    def _number_of(self, terms: Terms, new: dict[int, Terms]) -> int:
        number: int | None = self._db.value("SELECT id FROM texts WHERE key = ?", (key := terms.key,))
        if number is None:
            number = self._db.insert("INSERT INTO texts (key, terms) VALUES (?, ?)", (key, terms.size), "id")
            new[number] = terms
        return number

    def candidates(self, checksums: Sequence[int], wanted: SessionFilter) -> Iterator[Candidate]:
        """The messages with all these terms, and the turns that are not indexed: of recordings and then of runs."""
        sql, values = wanted.condition(self._db)
        values["words"] = self._words.query(Terms.of(checksums[:_MOST_TERMS]).packed)
        few = self._db.column(f"{self._words.matching} LIMIT {_FEW_TEXTS}", values) if checksums else []
        matches = f"m.text IN ({', '.join(map(str, few)) or 'NULL'})"
        if len(few) == _FEW_TEXTS:
            # As an expression, it cannot tempt SQLite to the index on it.
            matches = f"m.text{'' if self._db.is_a_server else ' + 0'} IN ({self._words.matching})"
        for which in ("s.run IS NULL", "s.run IS NOT NULL"):
            queries = (_NOT_INDEXED.format(f"{which} AND {sql}"), _MENTIONS.format(matches, f"{which} AND {sql}"))
            yield from merge(*(self._paged(query, values) for query in queries), key=lambda one: -one.seq)

    def _paged(self, query: str, values: dict[str, object]) -> Iterator[Candidate]:
        last, size = Candidate(NO_LIMIT, ""), _PAGE
        while size == _PAGE:
            rows = self._db.all(query, values | {"turn": last.seq, "message": last.message or 0})
            size = len(rows)
            for row in rows:
                if (candidate := Candidate(*row)) != last:
                    yield (last := candidate)

    def damage(self) -> list[str]:
        with self._db.reading():
            if not self.exists or self._words.count() in (None, self._all_terms()):
                return []
        return ["the search index is not whole"]

    # Removing, which may meet a store of format 1.

    @cached_property
    def exists(self) -> bool:
        return self._db.is_a_server or bool(self._db.value("SELECT 1 FROM sqlite_master WHERE name = 'mentions'"))

    def forget(self, session: str, from_turn: int) -> int:
        """Call it before the turns go. Returns about how many bytes `sweep` will free for them."""
        if not self.exists:
            return 0
        terms = self._db.value(_OWN_TERMS, (session, from_turn)) or 0
        self._db.delete("mentions", _OWN_TURNS, (session, from_turn))
        return round(terms * self._bytes_a_term)

    def sweep(self, writing: Callable[[str], AbstractContextManager[None]]) -> None:
        """Removes the texts that no turn mentions, in small transactions. If it is interrupted, the next goes on."""
        db = self._db
        if not self.exists:
            return
        stale = db.column(f"SELECT DISTINCT turn FROM mentions WHERE {_STALE} ORDER BY 1")
        for start in range(0, len(stale), _PAGE):
            with writing(INDEX_PART):
                db.delete("mentions", f"turn BETWEEN ? AND ? AND {_STALE}", (stale[start], stale[: start + _PAGE][-1]))
        unused = [(text, size) for text, size in db.all(f"SELECT id, terms FROM texts WHERE {_UNUSED} ORDER BY id")]
        for lot in _lots([one for one in unused if one[1]], _TERMS_AT_ONCE):
            terms = self._words.terms_of([text for text, _ in lot])
            for batch in _lots(lot, db.batch_bytes() // 32):
                with writing(INDEX_PART):
                    # The row stays for now, as the sign that `words` is still to be compacted.
                    empty = f"UPDATE texts SET key = NULL, terms = 0 WHERE id = ? AND terms > 0 AND {_UNUSED}"
                    for text in [text for text, _ in batch if db.run(empty, (text,))]:
                        self._words.remove(text, terms.get(text, b""))
        is_due = is_first = bool(unused)
        while is_due:
            with writing(INDEX_PART):
                is_due, is_first = self._words.compact(is_first=is_first), False
        for batch in _lots([(text, 1) for text, _ in unused], db.batch_bytes() // 512):
            with writing(INDEX_PART):
                db.delete("texts", "id BETWEEN ? AND ? AND terms = 0", (batch[0][0], batch[-1][0]))

    @cached_property
    def _bytes_a_term(self) -> float:
        return self._words.size() / (self._all_terms() or 1)

    def _all_terms(self) -> int:
        return self._db.value("SELECT sum(terms) FROM texts") or 0


def _lots(sized: list[tuple[int, int]], most: int) -> Iterator[list[tuple[int, int]]]:
    lot, total = list[tuple[int, int]](), 0
    for text, size in sized:
        if lot and total + size > most:
            yield lot
            lot, total = [], 0
        lot.append((text, size))
        total += size
    if lot:
        yield lot
