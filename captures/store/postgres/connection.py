"""One connection to PostgreSQL, with its failures named. No message holds a secret, since the URL holds none."""

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import ceil
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.types.string import TextBinaryLoader

from captures.errors import StoreDamaged, StoreError, StoreRefused, StoreUnavailable
from captures.jsonio import shorten
from captures.store.database import OnAnswer, Parameters, on_failure
from captures.store.location import Location
from captures.store.postgres.dialect import NamedRow, row_maker, translate

Cursor = psycopg.Cursor[NamedRow]

# The URL may set others. With these, each end gives up on a machine that has vanished in 25 s.
_DEFAULTS = {"application_name": "tachograph", "keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
_SETTINGS = (
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;"
    "SET tcp_user_timeout = 25000; SET jit = off; SET default_transaction_isolation = 'read committed'"
)
# A failure to connect has no code. These are mistakes, which waiting will not fix.
_PERMANENT = re.compile(r"authentication failed|does not exist|no password supplied|pg_hba|permission denied|invalid ")
# Lost connections, conflicts, a lack of room, locks and shutdowns; a standby; missing tables or rights.
_WORTH_RETRYING = ("08", "40", "53", "55", "57", "58", "25006", "25P03", "3F000", "42P01", "42501")
_ANSWER_S, _BYTES_A_SECOND = 2, 4 << 20
_CHECK_S = 0.1


class Watchdog:
    """Ends the wait for a server that has stopped answering, and so cannot enforce its own timeouts."""

    def __init__(self, descriptor: int) -> None:
        # By the monotonic clock. None while nothing is awaited.
        self.deadline: float | None = None
        self.has_fired = False
        self._closed = threading.Event()
        # A copy, since the original's number may be used again as soon as the driver closes it.
        self._socket = socket.socket(fileno=os.dup(descriptor))
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._socket.close()

    def _watch(self) -> None:
        while not self._closed.wait(_CHECK_S):
            if (deadline := self.deadline) and time.monotonic() > deadline:
                self.has_fired = True
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                return


class Connection:
    def __init__(self, location: Location, *, write: bool, wait_s: float, on_answer: OnAnswer) -> None:
        """With `on_answer`, a statement that takes a little longer than `wait_s` fails, and each other calls it."""
        self._name, self._wait_s, self._on_answer = str(location), wait_s, on_answer
        self._watchdog: Watchdog | None = None
        self._on_message: Callable[[str], None] | None = None
        try:
            options: dict[str, Any] = _DEFAULTS | {"connect_timeout": max(2, ceil(wait_s))}
            options |= conninfo_to_dict(self._name) | location.secrets | {"client_encoding": "UTF8"}
            self._connection = psycopg.Connection.connect(
                autocommit=True, cursor_factory=psycopg.RawCursor, row_factory=_rows, **options
            )
        except (psycopg.Error, UnicodeError) as error:
            reason = shorten(str(error).partition("\n")[0].rpartition("failed: FATAL:")[2], 300)
            if not isinstance(error, psycopg.OperationalError) or _PERMANENT.search(reason):
                raise StoreRefused(f"cannot use {self._name}: {reason}; check the URL in --captures") from None
            raise StoreUnavailable(f"cannot use {self._name}: {reason}") from None
        self._connection.adapters.register_loader("json", TextBinaryLoader)
        self._cursor = self._connection.cursor(binary=True)
        if on_answer:
            self._watchdog = Watchdog(self._connection.fileno())
        read_only = "" if write else "; SET default_transaction_read_only = on"
        with on_failure(self.close):
            self.script(f"{_SETTINGS}; SET lock_timeout = {ceil(wait_s * 1000)}{read_only}")

    @property
    def in_transaction(self) -> bool:
        return self._connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)

    @property
    def is_lost(self) -> bool:
        return self._connection.closed

    def execute(self, sql: str, parameters: Parameters = (), answer_bytes: int = 0) -> Cursor:
        query, values = translate(sql, parameters)
        size = answer_bytes + sum(len(value) for value in values if type(value) is bytes)
        return self._awaited(lambda: self._cursor.execute(query.encode(), values), size)

    def script(self, statements: str) -> Cursor:
        """Several statements in one round trip. The cursor stands at the result of the last."""
        cursor = self._awaited(lambda: self._cursor.execute(statements.encode(), prepare=False, binary=False), 0)
        while cursor.nextset():
            pass
        return cursor

    def long_script(self, statements: str) -> None:
        """For statements that take as long as the tables are large."""
        watchdog, self._watchdog = self._watchdog, None
        try:
            self.script(statements)
        finally:
            self._watchdog = watchdog

    def listen(self, channel: str, on_message: Callable[[str], None]) -> None:
        self._on_message = on_message
        self._connection.add_notify_handler(lambda notice: on_message(notice.payload))
        self.script(f"LISTEN {channel}")

    def hear(self) -> None:
        if self._on_message:
            # The next statement reports a connection that is lost.
            with suppress(psycopg.Error):
                self._connection.pgconn.consume_input()
            with suppress(psycopg.Error):
                while notice := self._connection.pgconn.notifies():
                    self._on_message(notice.extra.decode())

    def close(self) -> None:
        self.hear()
        if self._watchdog:
            self._watchdog.close()
        self._connection.close()

    def _awaited(self, send: Callable[[], Cursor], size: int) -> Cursor:
        watchdog = self._watchdog
        if watchdog:
            watchdog.deadline = time.monotonic() + self._wait_s + _ANSWER_S + size / _BYTES_A_SECOND
        try:
            cursor = send()
        except psycopg.Error as error:
            raise self._named(error) from error
        except BaseException as error:
            # Ctrl-C can leave the driver between a statement and its answer. The server undoes what was open.
            if not isinstance(error, Exception):
                self._connection.close()
            raise
        finally:
            if watchdog:
                watchdog.deadline = None
        if self._on_answer:
            self._on_answer()
        return cursor

    def _named(self, error: psycopg.Error) -> StoreError:
        if self._watchdog and self._watchdog.has_fired:
            return StoreUnavailable(f"cannot use {self._name}: the server does not answer")
        code, reason = error.sqlstate or "", shorten(str(error).partition("\n")[0])
        if code == psycopg.errors.LockNotAvailable.sqlstate:
            reason = "another writer holds its lock"
        if self._connection.closed or code.startswith(_WORTH_RETRYING):
            return StoreUnavailable(f"cannot use {self._name}: {reason}")
        if code in ("XX001", "XX002"):
            return StoreDamaged(f"{self._name} is damaged ({reason})", "restore it from a backup")
        return StoreError(f"{self._name} refused a statement: {reason}")


def _rows(cursor: psycopg.Cursor[Any]) -> Callable[[Sequence[Any]], NamedRow]:
    result = cursor.pgresult
    return row_maker(tuple(map(result.fname, range(result.nfields))) if result else ())
