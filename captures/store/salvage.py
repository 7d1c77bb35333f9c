"""Copies every row that can still be read from a damaged SQLite file into a new database of the present format."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from captures import jsonio
from captures.store import schema
from captures.store.database import on_failure
from captures.store.disk import FAILURES, named_errors, private_database
from captures.store.migration import migrate
from captures.store.pages import Cell, Node, Pages
from captures.store.sqlite import APPLICATION_ID, empty_store

_TYPES: dict[str, tuple[type, ...]] = {"TEXT": (str,), "INTEGER": (int,), "REAL": (int, float), "BLOB": (bytes,)}
# The text columns that hold a JSON object.
_JSON = ("details", "report", "readings")
# Far above any that a store gives out. A garbled one would use up the numbers.
_HIGHEST_ROWID = 1 << 40
# It is built again, since nothing would show what a part of it lacks.
_SEARCH_INDEX = ("texts", "mentions", "words")
_SCHEMA_ROW = [str, str, str, int]


class LostRow(TypedDict, total=False):
    """Some of the columns that may be left of a lost row."""

    id: str
    session: str
    run: str
    label: str
    turn: int
    steady_at: float


@dataclass(slots=True)
class Gap:
    """What a table has lost."""

    # By row number: the columns that its indexes still have of each lost row.
    rows: dict[int, LostRow] = field(default_factory=dict)
    # No index is whole, so other rows may be lost too.
    is_open: bool = False


class _Column(NamedTuple):
    place: int
    name: str
    kind: str
    is_required: bool
    default: str | None
    key_place: int


class _Table:
    def __init__(self, connection: sqlite3.Connection, name: str, definition: str) -> None:
        self._connection, self.name = connection, name
        columns = [_Column(*row) for row in connection.execute(f"PRAGMA table_info({name})")]
        key = sorted((column for column in columns if column.key_place), key=lambda column: column.key_place)
        self._has_rowid = "WITHOUT ROWID" not in definition
        # In the order in which a row is stored.
        self.columns = columns if self._has_rowid else key + [column for column in columns if column not in key]
        self._alias = key[0] if self._has_rowid and [column.kind for column in key] == ["INTEGER"] else None
        self.is_whole = True

    def fits(self, cell: Cell) -> bool:
        """A row that is older than a column has no value for it."""
        if (cell.rowid is not None) != self._has_rowid or len(cell.values) > len(self.columns):
            return False
        return (
            0 <= (cell.rowid or 0) < _HIGHEST_ROWID
            and all(not column.is_required or column.default for column in self.columns[len(cell.values) :])
            and all(
                value is None if column is self._alias else _is_of(column, value)
                for column, value in zip(self.columns, cell.values, strict=False)
            )
        )

    def take(self, node: Node) -> None:
        self.is_whole &= node.is_whole
        for cell in node.cells:
            self.is_whole &= self.fits(cell) and self._insert(cell)

    def _insert(self, cell: Cell) -> bool:
        row = {column.name: value for column, value in zip(self.columns, cell.values, strict=False)}
        if not all(_is_object(row[name]) for name in _JSON if isinstance(row.get(name), str)):
            return False
        if self._has_rowid:
            row[self._alias.name if self._alias else "rowid"] = cell.rowid
        insert = f"INSERT OR IGNORE INTO {self.name} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self._connection.execute(insert, list(row.values())).rowcount > 0

    def gap(self, pages: Pages, roots: dict[str, int]) -> Gap:
        gap = Gap(is_open=True)
        if not self._has_rowid:
            return gap
        kept = {rowid for (rowid,) in self._connection.execute(f"SELECT rowid FROM {self.name}")}
        for _, index, _, _, is_partial in self._connection.execute(f"PRAGMA index_list({self.name})").fetchall():
            places = [row[1] for row in self._connection.execute(f"PRAGMA index_info({index})")]
            # One of them is an expression.
            if min(places) < 0:
                continue
            columns, is_whole = [self.columns[place] for place in places], not is_partial
            for node in pages.walk(roots.get(index, 0)):
                is_whole &= node.is_whole
                for _, values in node.cells:
                    if len(values) != len(columns) + 1 or not all(map(_is_of, columns, values)):
                        is_whole = False
                    elif type(rowid := values[-1]) is int and 0 < rowid < _HIGHEST_ROWID and rowid not in kept:
                        known: Any = dict(zip((column.name for column in columns), values, strict=False))
                        gap.rows.setdefault(rowid, {}).update(known)
            gap.is_open &= not is_whole
        return gap


def salvage(path: Path) -> tuple[sqlite3.Connection, dict[str, Gap]]:
    """A private copy of every readable row, and what each table lost. It only reads, and may run beside a writer."""
    with named_errors(path), closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as holder:
        # While a reader stands, nothing newer is moved from the log into the file.
        with suppress(*FAILURES):
            holder.executescript("PRAGMA writable_schema = ON; BEGIN; PRAGMA user_version")
        pages = Pages(path)
        connection = private_database(pages.count * pages.size)
        with on_failure(connection.close):
            return connection, _copy(pages, connection, str(path))


def _copy(pages: Pages, connection: sqlite3.Connection, name: str) -> dict[str, Gap]:
    nodes = list(pages.walk(1))
    if not all(node.is_whole for node in nodes):
        nodes += (node for node in pages.strays() if _objects([node]))
    objects = _objects(nodes)
    version = _version_of(pages, {row[4] for row in objects})
    roots = {row[1]: row[3] for row in objects}
    connection.executescript(f"PRAGMA page_size = {pages.size}; PRAGMA auto_vacuum = INCREMENTAL")
    connection.executescript(f"BEGIN; {schema.script(schema.SQLITE, up_to=version)}")
    listed = connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    tables = [_Table(connection, *row) for row in listed.fetchall() if not row[0].startswith(_SEARCH_INDEX)]
    for table in tables:
        for node in pages.walk(roots.get(table.name, 0)):
            table.take(node)
    broken = [table for table in tables if not table.is_whole]
    for node in pages.strays() if broken else ():
        # A page does not name its table, but no two tables have columns of the same types.
        if owner := next((table for table in broken if 2 * sum(map(table.fits, node.cells)) > len(node.cells)), None):
            owner.take(node)
    gaps = {table.name: table.gap(pages, roots) for table in broken}
    for node in pages.walk(roots.get("sqlite_sequence", 0)):
        for values in (cell.values for cell in node.cells if list(map(type, cell.values)) == [str, int]):
            raised = "UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1 AND ?2 < ?3"
            connection.execute(raised, (*values, _HIGHEST_ROWID))
    migrate(connection.execute, schema.script(schema.SQLITE, version), name)
    connection.execute("UPDATE turns SET is_indexed = FALSE WHERE is_indexed")
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(schema.MIGRATIONS)}")
    connection.execute("COMMIT")
    return {table: gap for table, gap in gaps.items() if gap.rows or gap.is_open}


def _objects(nodes: Iterable[Node]) -> list[list[Any]]:
    """The rows of the file's own list of its tables and indexes."""
    rows = (cell.values for node in nodes for cell in node.cells)
    return [row for row in rows if list(map(type, row[:-1])) == _SCHEMA_ROW and row[0] in ("table", "index")]


def _version_of(pages: Pages, definitions: set[str]) -> int:
    """The format whose tables are most like those found. The header only settles a tie, since it may be damaged."""

    def likeness(version: int) -> tuple[int, bool, int]:
        with closing(empty_store(version)) as model:
            own = {sql for (sql,) in model.execute("SELECT sql FROM sqlite_master")}
        return len(own & definitions), version == pages.user_version, version

    return max(range(1, len(schema.MIGRATIONS) + 1), key=likeness)


def _is_of(column: _Column, value: object) -> bool:
    return not column.is_required if value is None else type(value) in _TYPES[column.kind]


def _is_object(text: str) -> bool:
    try:
        return isinstance(jsonio.loads(text), dict)
    except (ValueError, RecursionError):
        return False
