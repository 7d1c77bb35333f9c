"""What the store asks of a database. There is one set of queries, and each database runs all of it.

A query is SQL that SQLite and PostgreSQL both read, with `?`, `?1` or `:name` for its parameters. Flags are booleans,
JSON is parsed in Python, and a query whose order matters says so.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, Protocol

from captures.errors import StoreDamaged, StoreError, StoreRefused
from captures.store.location import Location
from captures.store.writers import holds_lock, live_writers

Parameters = Sequence[Any] | Mapping[str, Any]
# Called each time that the database shows that it is at work.
OnAnswer = Callable[[], None] | None

# The largest integer that both databases hold. They have no common way to write `LIMIT ALL`.
NO_LIMIT = 2**63 - 1

# The parts of a store that a writer can lock. They are always locked in the order of their names.
INDEX_PART = "0 index"
# A request that names no session may belong to any that has no name, so those take turns.
UNNAMED_PART = "1 unnamed"
LABELS_PART = "3 labels"


def session_part(session: str) -> str:
    return f"2 session {session}"


def insert_into(table: str, columns: Collection[str]) -> str:
    """Returns a statement that takes its values by the names of the columns."""
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(':' + name for name in columns)})"


def insert_in_order(table: str, columns: Collection[str]) -> str:
    """As `insert_into`, with the values in the order of the columns, which SQLite binds much faster."""
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' for _ in columns)})"


def update_in_order(table: str, columns: Collection[str], key: str) -> str:
    """Returns a statement that takes the values of the columns, and then that of the key."""
    return f"UPDATE {table} SET {', '.join(f'{column} = ?' for column in columns)} WHERE {key} = ?"


def upsert(table: str, columns: Collection[str], key: Collection[str]) -> str:
    """As `insert_into`, but it updates a row that has the same `key`."""
    changes = ", ".join(f"{column} = excluded.{column}" for column in columns if column not in key)
    return f"{insert_into(table, columns)} ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"


class Row(Protocol):
    """Its values come by name and by place."""

    def __getitem__(self, key: Any, /) -> Any: ...
    def __iter__(self) -> Iterator[Any]: ...
    def keys(self) -> list[str]: ...


class Loss(NamedTuple):
    """Something that does not read back."""

    message: str
    # None if it may be of any.
    session: str | None = None

    def __str__(self) -> str:
        return f"session {self.session}: {self.message}" if self.session else self.message


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Around code that turns rows into objects, where a value of the wrong form can only be damage."""
    try:
        yield
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError) as error:
        raise StoreDamaged(f"{what} cannot be read") from error


@contextmanager
def on_failure(clean_up: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        clean_up()
        raise


class Database(ABC):
    location: Location
    # For messages.
    name: str
    # False for the empty stand-in that a reader gets where there is no store yet.
    exists = True
    is_a_server = False
    # Telemetry is kept apart by this. It is empty in a store that serves one machine.
    machine = ""
    # Inside `writing` or `reading`, even if the database has ended the transaction meanwhile.
    _is_within = False
    # Given a failure that damage may have caused, it says whether a sound copy now stands in for the store.
    recover: Callable[[Exception], bool] | None = None

    def __init__(self, location: Location, name: str) -> None:
        self.location, self.name = location, name
        # What its readers have had to leave out, in the order in which they met it.
        self.losses: dict[Loss, None] = {}

    def note(self, loss: Loss) -> None:
        self.losses[loss] = None

    @abstractmethod
    def run(self, sql: str, parameters: Parameters = ()) -> int:
        """Returns how many rows it changed."""

    @abstractmethod
    def insert(self, sql: str, parameters: Parameters, key: str) -> int:
        """Returns the number that the database gave the new row, in the column `key`."""

    @abstractmethod
    def all(self, sql: str, parameters: Parameters = (), answer_bytes: int = 0) -> Sequence[Row]:
        """A server is given time to send `answer_bytes`."""

    def one(self, sql: str, parameters: Parameters = ()) -> Row | None:
        rows = self.all(sql, parameters)
        return rows[0] if rows else None

    def value(self, sql: str, parameters: Parameters = (), answer_bytes: int = 0) -> Any:
        rows = self.all(sql, parameters, answer_bytes)
        return rows[0][0] if rows else None

    def column(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        return [row[0] for row in self.all(sql, parameters)]

    def ping(self) -> None:
        """Raises StoreError unless the database answers."""
        self.all("SELECT 1")

    def announce(self, message: str) -> None:  # noqa: B027
        """Sends a message, at the commit, to the connections that `listen`. Only a server carries any."""

    def listen(self, on_message: Callable[[str], None]) -> None:  # noqa: B027
        """Messages are passed on during any statement, by `hear`, and at the close."""

    def hear(self) -> None:  # noqa: B027
        """Passes on the messages that have come, without waiting, even if the server has gone since."""

    def delete(self, table: str, condition: str, parameters: Parameters = ()) -> int:
        return self.run(f"DELETE FROM {table} WHERE {condition}", parameters)

    @abstractmethod
    def writing(self, *parts: str) -> AbstractContextManager[None]:
        """A transaction, or more of the one that is open.

        It excludes every other writer. One that names the `parts` it touches may run beside those that name others.
        """

    @abstractmethod
    def claim(self, part: str) -> None:
        """Adds a part to those of the open transaction."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[None]:
        """Queries inside see one moment, whatever is being written."""

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Part of a transaction that is undone if it raises."""
        self.run("SAVEPOINT attempt")
        try:
            yield
        except BaseException:
            if self.in_transaction:
                self.run("ROLLBACK TO attempt")
            raise
        finally:
            if self.in_transaction:
                self.run("RELEASE attempt")

    def is_alive(self, writer: str | None) -> bool:
        return holds_lock(self.location.folder, writer)

    def has_a_writer(self) -> bool:
        return bool(live_writers(self.location.folder))

    def mark_alive(self, writer: str) -> None:  # noqa: B027
        """Shows other machines that this writer is alive, for as long as the connection stands."""

    @abstractmethod
    def used_bytes(self) -> int: ...

    @abstractmethod
    def start_removing(self) -> Callable[[], int]:
        """Returns a cheap way to follow `used_bytes` while rows are deleted."""

    def batch_bytes(self) -> int:
        """About how much one transaction of a removal should delete."""
        return 1 << 20

    def after_batch(self) -> None:  # noqa: B027
        """Makes room for the next transaction of a removal."""

    def shrink(self) -> bool:
        """Gives some free pages back to the disk, and says whether it gave any."""
        return False

    @abstractmethod
    def work_on_a_copy(self) -> None:
        """From here on it works on a copy that nobody else sees."""

    @abstractmethod
    def damage(self, tables: Sequence[str] = ()) -> list[str]:
        """What the database's own check finds, in these tables or in all."""

    @abstractmethod
    def checkpoint(self, *, wait: bool) -> None:
        """Does the housekeeping that the database leaves to its user."""

    @abstractmethod
    def close(self) -> None: ...

    def _transaction(self, begin: Callable[[], object]) -> AbstractContextManager[None]:
        return nullcontext() if self._is_within else self._new_transaction(begin)

    @contextmanager
    def _new_transaction(self, begin: Callable[[], object]) -> Iterator[None]:
        try:
            begin()
            self._is_within = True
            yield
            self._commit()
        finally:
            self._is_within = False
            if self.in_transaction:
                with suppress(StoreError):
                    self.run("ROLLBACK")

    def _commit(self) -> None:
        self.run("COMMIT")

    def _refuse_newer(self, version: int, known: int) -> None:
        if version > known:
            raise StoreRefused(
                f"{self.name} has format {version}, from a newer Tachograph; this one reads up to {known}. "
                "Upgrade, or choose another store with --captures"
            )
