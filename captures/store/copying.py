"""Copies what is derived from a session between stores, row for row, and a store in memory to copy it into."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from captures import jsonio
from captures.store import Location, Store
from captures.store.bodies import Bodies
from captures.store.catalog import Reset
from captures.store.database import Database, Row, insert_into
from captures.store.schema import MIGRATIONS
from captures.store.sqlite import Empty

# A scratch store numbers its own exchanges from here, after any that are copied into it.
_FIRST_OWN = 1 << 40
_FLAGS = frozenset(re.findall(r"(\w+) \{flag\}", "".join(MIGRATIONS)))
_SINCE = "session = ? AND seq >= ?"
_TURNS = f"SELECT seq FROM turns WHERE {_SINCE}"
_DERIVED = {
    "turns": f"SELECT * FROM turns WHERE {_SINCE} ORDER BY seq",
    "calls": f"SELECT * FROM calls WHERE turn IN ({_TURNS}) ORDER BY seq",
    "findings": f"SELECT * FROM findings WHERE turn IN ({_TURNS}) ORDER BY rowid",
}
_HEAD = "seq, id, session, started_at, steady_at, method, path, backend, api, ending, machine"
_COUNTED = {"exchanges": f"SELECT {_HEAD} FROM exchanges WHERE seq IN ({_TURNS})", **_DERIVED}
_BLANKS: dict[str, Mapping[str, Any]] = {
    "sessions": {"label": None, "opening": ""},
    "exchanges": {"details": b""},
    "calls": {"arguments": "", "detail": ""},
    "findings": {"message": ""},
}


class _NoBodies(Bodies):
    def put(self, *_: object, **__: object) -> None:
        return None


class Scratch(Store):
    """Derives all that a store does, in memory, and keeps no bodies."""

    def __init__(self) -> None:
        super().__init__(Empty(Location(Path("memory"))))
        self.raw.bodies = _NoBodies(self.db)
        self.db.run("INSERT INTO sqlite_sequence VALUES ('exchanges', ?)", (_FIRST_OWN,))


def copy_derived(source: Store, target: Store, session: str) -> None:
    """Replaces the session's turns, calls and findings in `target`, and gives it its opening words if it has none."""
    target.derived.forget(session)
    for table, query in _DERIVED.items():
        _insert(target.db, table, source.db.all(query, (session, 0)))
    if opening := source.db.value("SELECT opening FROM sessions WHERE id = ?", (session,)):
        target.catalog.describe(session, opening)


def copy_counts(source: Store, target: Store, session: str) -> None:
    """Brings up to date all that `target` needs to place and count the session's next turns."""
    with source.db.reading(), target.db.writing():
        since = (session, _first_changed(source.db, target.db, session))
        forget_counts(target, *since)
        found = {"sessions": source.db.all("SELECT * FROM sessions WHERE id = ?", (session,))}
        found |= {table: source.db.all(query, since) for table, query in _COUNTED.items()}
        for row in found["exchanges"]:
            # It had a session of its own, which has since been joined to this one.
            if (entry := target.raw.find(row["id"])) and entry.session not in (None, session):
                forget_counts(target, str(entry.session))
        for table, rows in found.items():
            _insert(target.db, table, [_without_text(table, row) for row in rows])


def copy_reset(target: Store, reset: Reset) -> bool:
    """Brings a reset into a copy of counts. False if the copy had it already, or does not have the session."""
    update = "UPDATE sessions SET reset_at = ?2, reset_turn = ?3 WHERE id = ?1 AND reset_at IS NOT ?2"
    with target.db.writing():
        return bool(target.db.run(update, reset))


def forget_counts(store: Store, session: str, from_turn: int = 0) -> None:
    store.db.delete("exchanges", f"seq IN ({_TURNS})", (session, from_turn))
    store.derived.forget(session, from_turn)
    store.db.delete("sessions", "id = ?", (session,))


def _first_changed(source: Database, target: Database, session: str) -> int:
    """A turn changes until it ends, and its calls until a later turn settles them."""
    last = target.value("SELECT max(seq) FROM turns WHERE session = ?", (session,))
    if last is None or not source.value("SELECT 1 FROM turns WHERE seq = ?", (last,)):
        # It is new here, or it has been removed or put in order since.
        return 0
    first_open = target.value("SELECT min(seq) FROM exchanges WHERE session = ? AND ending IS NULL", (session,))
    query = f"SELECT min(coalesce(parent, seq)) FROM turns WHERE {_SINCE}"
    return source.value(query, (session, first_open or last)) or 0


def _without_text(table: str, row: Row) -> dict[str, Any]:
    """Counting needs none of the captured text, which must not outlive an `rm` in a copy."""
    values = dict(row) | dict(_BLANKS.get(table, {}))
    if table == "turns":
        values["report"] = jsonio.dumps(jsonio.loads(values["report"]) | {"error": None}).decode()
    elif table == "findings":
        values["details"] = jsonio.dumps({"call": jsonio.loads(values["details"]).get("call")}).decode()
    return values


def _insert(db: Database, table: str, rows: Sequence[Row | dict[str, Any]]) -> None:
    # Nothing refers to a call or a finding by its number, and another session's may have that number here.
    numbers = ("rowid", "seq") if table == "calls" else ("rowid",)
    for row in rows:
        values = {name: value for name, value in dict(row).items() if name not in numbers}
        values |= {name: bool(values[name]) for name in _FLAGS.intersection(values)}
        db.run(insert_into(table, values), values)
