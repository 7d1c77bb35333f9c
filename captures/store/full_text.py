"""Each database's own full-text index, the table `words`. It maps terms to the numbers of texts, and holds no text.

A term is the checksum of a word, in hex.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from captures import jsonio
from captures.store.database import Database

_VOCABULARY = "CREATE VIRTUAL TABLE IF NOT EXISTS temp.{0}s USING fts5vocab(main, words, {0})".format
# A tsvector holds 1 MB. A text with more terms gets this one, which every query asks for too.
_MOST_CHARS, _ANY = 700_000, "any"


class FullText(ABC):
    # The numbers of the texts that match the parameter `words`.
    matching: str

    def __init__(self, db: Database) -> None:
        self._db = db

    @abstractmethod
    def query(self, terms: Sequence[str]) -> str:
        """The value of `words` that asks for all of these."""

    @abstractmethod
    def add(self, text: int, terms: str) -> None: ...

    @abstractmethod
    def remove(self, text: int, terms: str) -> None:
        """`terms` come from `terms_of`."""

    @abstractmethod
    def size(self) -> int:
        """In bytes."""

    def terms_of(self, texts: list[int]) -> dict[int, str]:
        """What `remove` needs to know. It takes no lock."""
        return {}

    def compact(self, *, is_first: bool) -> bool:
        """One step in dropping what is left of removed texts. False when there is no more to do."""
        return False

    def count(self) -> int | None:
        """Reads all of it, and counts the terms of all texts. None where the server looks after its own files."""
        return None


class Fts5(FullText):
    matching = "SELECT rowid FROM words WHERE words MATCH :words"

    def query(self, terms: Sequence[str]) -> str:
        return " ".join(terms)

    def add(self, text: int, terms: str) -> None:
        self._db.run("INSERT INTO words (rowid, terms) VALUES (?, ?)", (text, terms))

    def remove(self, text: int, terms: str) -> None:
        self._db.run("INSERT INTO words (words, rowid, terms) VALUES ('delete', ?, ?)", (text, terms))

    def size(self) -> int:
        return self._db.value("SELECT sum(length(block)) FROM words_data") or 0

    def terms_of(self, texts: list[int]) -> dict[int, str]:
        """From the index itself, so that it works when the bodies are gone."""
        self._db.run(_VOCABULARY("instance"))
        chosen = "doc IN (SELECT value FROM json_each(?))"
        query = f"SELECT doc, group_concat(term, ' ') FROM temp.instances WHERE {chosen} GROUP BY doc"
        return {text: terms for text, terms in self._db.all(query, (jsonio.dumps(texts).decode(),))}  # noqa: C416

    def compact(self, *, is_first: bool) -> bool:
        before, pages = self._db.value("SELECT total_changes()"), max(1, self._db.batch_bytes() >> 14)
        # A negative number starts a merge of everything, and a positive one goes on with it.
        self._db.run("INSERT INTO words (words, rank) VALUES ('merge', ?)", (-pages if is_first else pages,))
        return bool(self._db.value("SELECT total_changes()") - before > 1)

    def count(self) -> int | None:
        self._db.run(_VOCABULARY("row"))
        return self._db.value("SELECT sum(doc) FROM temp.rows") or 0


class TsVector(FullText):
    matching = "SELECT rowid FROM words WHERE terms @@ CAST(CAST(:words AS TEXT) AS tsquery)"

    def query(self, terms: Sequence[str]) -> str:
        return f"{' & '.join(terms)} | {_ANY}"

    def add(self, text: int, terms: str) -> None:
        insert = "INSERT INTO words VALUES (?, array_to_tsvector(string_to_array(?, ' ')))"
        self._db.run(insert, (text, terms if len(terms) <= _MOST_CHARS else _ANY))

    def remove(self, text: int, terms: str) -> None:
        self._db.delete("words", "rowid = ?", (text,))

    def size(self) -> int:
        return self._db.value("SELECT sum(pg_column_size(terms)) FROM words") or 0
