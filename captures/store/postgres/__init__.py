"""The store in PostgreSQL. Advisory locks stand in for SQLite's one writer, and for the writers' file locks."""

import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from hashlib import sha256

from captures.errors import StoreError, StoreRefused, StoreUnavailable
from captures.store.database import Database, OnAnswer, Parameters, Row, on_failure
from captures.store.location import Location
from captures.store.migration import migrate
from captures.store.postgres.connection import Connection, Cursor
from captures.store.schema import MIGRATIONS, POSTGRESQL, script

_FORMAT_TABLE = "tachograph_format"
_VERSION = f"SELECT max(version) FROM {_FORMAT_TABLE}"
# Tables that an extension brought are nobody's data.
_TABLES = """
SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = current_schema() AND relkind IN ('r', 'p')
    AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE objid = c.oid AND deptype = 'e') ORDER BY 1
"""
# The bytes of one row: its values as stored, with its header and its pointer.
_ROW_BYTES = """
SELECT '28' || string_agg(' + coalesce(pg_column_size(' || quote_ident(attname) || '), 0)', '')
FROM pg_attribute WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped
"""
_IS_HELD = """
SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32) | objid::bigint = ?
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) LIMIT 1
"""
_OWN_TABLES = "sessions runs run_rows launches samples bodies exchanges pieces turns calls findings".split()
_OWN_TABLES += ["texts", "mentions", "words"]
# A frozen replica loses its locks after this. Analysing the largest exchange takes less.
_FROZEN_S = 90
_NO_RIGHT = "42501"
# The other two come from a standby.
_MAY_NOT_WRITE = (_NO_RIGHT, "25006", "0A000")


class Postgres(Database):
    is_a_server = True

    def __init__(self, location: Location, *, write: bool, wait_s: float, on_answer: OnAnswer) -> None:
        super().__init__(location, str(location))
        self.machine = socket.gethostname()
        self._connect = partial(Connection, location, write=write, wait_s=wait_s, on_answer=on_answer)
        self._write, self._is_closed, self._is_on_a_copy = write, False, False
        self._on_answer = on_answer
        # The parts that the open transaction began with. With none, it has locked everything.
        self._parts: Sequence[str] = ()
        self._bytes_of: Callable[[str], str] = cache(lambda table: self.value(_ROW_BYTES, (table,)))
        self._deleted_bytes: int | None = None
        self._connection = self._connect()
        with on_failure(self.close):
            self._open()

    def run(self, sql: str, parameters: Parameters = ()) -> int:
        return self._connection.execute(sql, parameters).rowcount

    def insert(self, sql: str, parameters: Parameters, key: str) -> int:
        return int(self._connection.execute(f"{sql} RETURNING {key}", parameters).fetchall()[0][0])

    def all(self, sql: str, parameters: Parameters = (), answer_bytes: int = 0) -> Sequence[Row]:
        return self._afresh(lambda: self._connection.execute(sql, parameters, answer_bytes)).fetchall()

    def delete(self, table: str, condition: str, parameters: Parameters = ()) -> int:
        if self._deleted_bytes is None:
            return super().delete(table, condition, parameters)
        gone = f"DELETE FROM {table} WHERE {condition} RETURNING {self._bytes_of(table)} AS bytes"
        count, size = self.all(f"WITH gone AS ({gone}) SELECT count(*), sum(bytes) FROM gone", parameters)[0]
        self._deleted_bytes += size or 0
        return int(count)

    def announce(self, message: str) -> None:
        self.run("SELECT pg_notify(?, ?)", (self._channel, message))

    def listen(self, on_message: Callable[[str], None]) -> None:
        self._connection.listen(self._channel, on_message)

    def hear(self) -> None:
        self._connection.hear()

    def writing(self, *parts: str) -> AbstractContextManager[None]:
        if self._is_within:
            for part in parts:
                self.claim(part)
        return self._transaction(lambda: self._begin_writing(parts))

    def claim(self, part: str) -> None:
        if self._parts and part not in self._parts:
            self.run("SELECT pg_advisory_xact_lock(?)", (self._key("part", part),))

    def reading(self) -> AbstractContextManager[None]:
        return self._transaction(lambda: self._begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"))

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    def is_alive(self, writer: str | None) -> bool:
        """On its own machine a writer's file lock tells, even while its recorder is not connected."""
        return super().is_alive(writer) or bool(writer and self.value(_IS_HELD, (self._key("writer", writer),)))

    def has_a_writer(self) -> bool:
        return super().has_a_writer() or bool(self.value(_IS_HELD, (self._key("writer"),)))

    def mark_alive(self, writer: str) -> None:
        # Shared, because the server may not have noticed yet that the last recorder's connection is gone.
        for key in (self._key("writer", writer), self._key("writer")):
            self.run("SELECT pg_advisory_lock_shared(?)", (key,))

    def used_bytes(self) -> int:
        """Of the rows. The files are larger: they hold indexes too, and keep the room of deleted rows for new ones."""
        return sum(self.value(f"SELECT sum({self._bytes_of(table)}) FROM {table}") or 0 for table in _OWN_TABLES)

    def start_removing(self) -> Callable[[], int]:
        used, self._deleted_bytes = self.used_bytes(), 0
        return lambda: used - (self._deleted_bytes or 0)

    def work_on_a_copy(self) -> None:
        """A temporary table hides the one of its name. The connection must not be replaced, or they would be gone."""
        self._is_on_a_copy = True
        self._connection.script("SET default_transaction_read_only = off; SET search_path = pg_temp")
        schema = self.value("SELECT quote_ident(?)", (self._schema,))
        copies = (
            f"CREATE TEMP TABLE {table} (LIKE {schema}.{table} INCLUDING INDEXES);"
            f" INSERT INTO {table} SELECT * FROM {schema}.{table};"
            for table in (*_OWN_TABLES, _FORMAT_TABLE)
        )
        self._connection.script(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {' '.join(copies)} COMMIT")

    def damage(self, tables: Sequence[str] = ()) -> list[str]:
        present = self.column(_TABLES)
        return [f"the table {table} is missing" for table in tables or _OWN_TABLES if table not in present]

    def checkpoint(self, *, wait: bool) -> None:
        """The server does its own."""

    def close(self) -> None:
        self._is_closed = True
        self._connection.close()

    def _open(self) -> None:
        self._schema, encoding = self.all("SELECT current_schema(), current_setting('server_encoding')")[0]
        if self._schema is None:
            raise StoreRefused(f"{self.name} has no schema that this role may use; create the one in its search_path")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreRefused(f"{self.name} is encoded in {encoding}; captures need a database with ENCODING 'UTF8'")
        version = self._inspect()
        self.exists = self._write or version > 0
        if self.exists and version < len(MIGRATIONS):
            self._migrate(version)

    def _inspect(self) -> int:
        """The format version. 0 when there is no store yet."""
        tables = self.column(_TABLES)
        if tables and _FORMAT_TABLE not in tables:
            raise StoreRefused(
                f"{self.name} is not a Tachograph store: it has a table {tables[0]!r}. Choose an empty database,"
                " or an empty schema with ?options=-csearch_path%3DNAME"
            )
        version: int = (self.value(_VERSION) or 0) if tables else 0
        self._refuse_newer(version, len(MIGRATIONS))
        return version

    def _migrate(self, found: int) -> None:
        begin = f"BEGIN READ WRITE; SELECT pg_advisory_xact_lock({self._key('store')})"
        try:
            with self._transaction(lambda: self._begin(begin)):
                # Another replica may have done it while this one waited.
                version = self._inspect()
                if version == 0:
                    self.run(f"CREATE TABLE IF NOT EXISTS {_FORMAT_TABLE} (version INTEGER NOT NULL)")
                migrate(self._connection.long_script, script(POSTGRESQL, version), self.name, self._on_answer)
                self.run(f"DELETE FROM {_FORMAT_TABLE}")
                self.run(f"INSERT INTO {_FORMAT_TABLE} VALUES ({len(MIGRATIONS)})")
        except StoreError as error:
            code = getattr(error.__cause__, "sqlstate", None)
            if found and code in _MAY_NOT_WRITE and not (self._write and code != _NO_RIGHT):
                raise StoreRefused(
                    f"{self.name} has format {found}, and this role cannot upgrade it to {len(MIGRATIONS)}. Run"
                    " `tachograph sessions` once on the primary server, as the role that owns its tables"
                ) from error
            if code == _NO_RIGHT:
                raise StoreRefused(f"{error}; make its role the owner of the database") from error
            raise

    def _begin(self, statements: str) -> Cursor:
        return self._afresh(lambda: self._connection.script(statements))

    def _begin_writing(self, parts: Sequence[str]) -> None:
        locks = [f"pg_advisory_xact_lock{'_shared' if parts else ''}({self._key('store')})"]
        # In one order, so that two writers cannot wait for each other.
        locks += [f"pg_advisory_xact_lock({self._key('part', part)})" for part in sorted(set(parts))]
        limit = f"SET LOCAL idle_in_transaction_session_timeout = '{_FROZEN_S}s';" if parts else ""
        cursor = self._begin(f"BEGIN; {limit} {' '.join(f'SELECT {lock};' for lock in locks)} {_VERSION}")
        self._parts = parts
        self._refuse_newer(cursor.fetchall()[0][0] or 0, len(MIGRATIONS))

    def _commit(self) -> None:
        # After an error that was caught, PostgreSQL answers COMMIT by rolling back.
        if self._connection.script("COMMIT").statusmessage != "COMMIT":
            raise StoreError(f"{self.name} undid a transaction, because one of its statements had failed")

    def _afresh(self, send: Callable[[], Cursor]) -> Cursor:
        """Between transactions, a connection that has died is replaced, so a reader outlives a restart."""
        try:
            return send()
        except StoreUnavailable:
            is_replaceable = self._connection.is_lost and not (self._is_within or self._is_closed or self._is_on_a_copy)
            # The recorder has to hear of an outage at once, and connects again by itself.
            if self._on_answer or not is_replaceable:
                raise
        fresh = self._connect()
        self._connection.close()
        self._connection = fresh
        return send()

    @property
    def _channel(self) -> str:
        return f"tachograph_{self._key('messages')}"

    def _key(self, *names: str) -> int:
        """Advisory locks belong to the database, in which each schema may hold a store."""
        digest = sha256(ascii(("tachograph", self._schema, *names)).encode()).digest()
        return int.from_bytes(digest[:8]) >> 1
