"""Each database's own full-text index, the table `words`. It maps terms to the numbers of texts, and holds no text.

A term is the checksum of a word. They come joined, four bytes each, and the top bit of a byte says nothing.
"""

from abc import ABC, abstractmethod

from captures import jsonio
from captures.store.database import Database

_VOCABULARY = "CREATE VIRTUAL TABLE IF NOT EXISTS temp.{0}s USING fts5vocab(main, words, {0})".format
# A tsvector holds 1 MB. A text with more terms gets this one, which every query asks for too.
_MOST_CHARS, _ANY = 700_000, "any"
# FTS5 takes any byte with its top bit set for a letter, so a term needs half the letters that it would in hex.
_LETTERS = bytes(byte | 128 for byte in range(256))


class FullText(ABC):
    # The numbers of the texts that match the parameter `words`.
    matching: str

    def __init__(self, db: Database) -> None:
        self._db = db

    @abstractmethod
    def query(self, terms: bytes) -> str | bytes:
        """The value of `words` that asks for all of these."""

    @abstractmethod
    def add(self, text: int, terms: bytes) -> None: ...

    @abstractmethod
    def remove(self, text: int, terms: bytes) -> None:
        """`terms` come from `terms_of`."""

    @abstractmethod
    def size(self) -> int:
        """In bytes."""

    def terms_of(self, texts: list[int]) -> dict[int, bytes]:
        """What `remove` needs to know. It takes no lock."""
        return {}

    def compact(self, *, is_first: bool) -> bool:
        """One step in dropping what is left of removed texts. False when there is no more to do."""
        return False

    def count(self) -> int | None:
        """Reads all of it, and counts the terms of all texts. None where the server looks after its own files."""
        return None


class Fts5(FullText):
    matching = "SELECT rowid FROM words WHERE words MATCH CAST(:words AS TEXT)"

    def query(self, terms: bytes) -> bytes:
        return _as_words(terms)

    def add(self, text: int, terms: bytes) -> None:
        self._db.run("INSERT INTO words (rowid, terms) VALUES (?, CAST(? AS TEXT))", (text, _as_words(terms)))

    def remove(self, text: int, terms: bytes) -> None:
        self._db.run("INSERT INTO words (words, rowid, terms) VALUES ('delete', ?, CAST(? AS TEXT))", (text, terms))

    def size(self) -> int:
        return self._db.value("SELECT sum(length(block)) FROM words_data") or 0

    def terms_of(self, texts: list[int]) -> dict[int, bytes]:
        """From the index itself, so that it works when the bodies are gone."""
        self._db.run(_VOCABULARY("instance"))
        chosen = "doc IN (SELECT value FROM json_each(?))"
        query = f"SELECT doc, CAST(group_concat(term, ' ') AS BLOB) FROM temp.instances WHERE {chosen} GROUP BY doc"
        return {text: terms for text, terms in self._db.all(query, (jsonio.dumps(texts).decode(),))}  # noqa: C416

    def compact(self, *, is_first: bool) -> bool:
        before, pages = self._db.value("SELECT total_changes()"), max(1, self._db.batch_bytes() >> 14)
        # A negative number starts a merge of everything, and a positive one goes on with it.
        self._db.run("INSERT INTO words (words, rank) VALUES ('merge', ?)", (-pages if is_first else pages,))
        return bool(self._db.value("SELECT total_changes()") - before > 1)

    def count(self) -> int | None:
        self._db.run(_VOCABULARY("row"))
        return self._db.value("SELECT sum(doc) FROM temp.rows") or 0


def _as_words(terms: bytes) -> bytes:
    letters, words = terms.translate(_LETTERS), bytearray(b" " * (len(terms) // 4 * 5))
    for place in range(4):
        words[place::5] = letters[place::4]
    return bytes(words)


class TsVector(FullText):
    matching = "SELECT rowid FROM words WHERE terms @@ CAST(CAST(:words AS TEXT) AS tsquery)"

    def query(self, terms: bytes) -> str:
        return f"{terms.hex('&', 4)} | {_ANY}"

    def add(self, text: int, terms: bytes) -> None:
        insert = "INSERT INTO words VALUES (?, array_to_tsvector(string_to_array(?, ' ')))"
        words = terms.hex(" ", 4)
        self._db.run(insert, (text, words if len(words) <= _MOST_CHARS else _ANY))

    def remove(self, text: int, terms: bytes) -> None:
        self._db.delete("words", "rowid = ?", (text,))

    def size(self) -> int:
        return self._db.value("SELECT sum(pg_column_size(terms)) FROM words") or 0
