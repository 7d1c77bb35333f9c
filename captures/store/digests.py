"""The digests of a turn's messages, stored as what they add to those of an earlier turn of its session."""

from contextlib import suppress
from typing import NamedTuple

from captures.edits import GrowingHash, edited, find_edits, pack_edits, unpack_edits
from captures.errors import StoreDamaged
from captures.recent import Recent
from captures.sessions.records import Turn
from captures.store.chains import MAX_DEPTH, Position, position_after
from captures.store.database import Database, Row

_CACHE_BYTES, _CACHE_TURNS = 4 << 20, 512
# So few take no more room than edits would.
_FEW_BYTES = 48
_SHORT_GAP_BYTES = 96
_HASH = GrowingHash()


class StoredDigests(NamedTuple):
    """Columns of `turns`. Without a parent, `digests` holds them all."""

    digests: bytes
    digests_hash: bytes | None
    digests_parent: int | None
    digests_depth: int
    digests_step: int
    digests_next_parent: int | None


_EARLIER = f"SELECT {', '.join(StoredDigests._fields)} FROM turns WHERE seq = ? AND session = ?"
_LATEST = "SELECT seq FROM turns WHERE session = ? AND seq < ? AND role = ? ORDER BY seq DESC LIMIT 1"


class Digests:
    def __init__(self, db: Database) -> None:
        self._db = db
        # By hash, because a turn's number may be used again after a rollback, and with other messages.
        self._cache: Recent[bytes, bytes] = Recent(_CACHE_BYTES, _CACHE_TURNS)

    def stored(self, turn: Turn) -> StoredDigests:
        """It leans only on earlier turns of its session, so a session's last turns can be deleted."""
        digests, position = turn.digests, Position()
        if len(digests) <= _FEW_BYTES:
            return StoredDigests(digests, None, *position)
        like = turn.parent or self._db.value(_LATEST, (turn.session, turn.seq, turn.role))
        row = self._row(like, turn.session) if like and like < turn.seq else None
        if like and row:
            position = position_after(like, lambda seq: _position(row if seq == like else self._row(seq, turn.session)))
        if position.parent != like:
            row = self._row(position.parent, turn.session)
        # A checkpoint reads the rows themselves, so that damage which the cache has hidden goes no further.
        parent = self._read(row, turn.session, trust_cache=bool(position.step))
        key = _hash(digests)
        self._cache.put(key, digests, len(digests))
        if parent and len(edits := pack_edits(find_edits(parent, digests, enough=_SHORT_GAP_BYTES))) < len(digests):
            return StoredDigests(edits, key, *position)
        return StoredDigests(digests, key, *position.as_whole_copy())

    def of(self, row: Row) -> bytes:
        """Empty if a row that they lean on is damaged. The rest of the turn is sound, and `reanalyse` restores them."""
        return row["digests"] if row["digests_parent"] is None else self._read(row, row["session"], trust_cache=True)

    def _row(self, seq: int | None, session: str) -> Row | None:
        with suppress(StoreDamaged):
            return self._db.one(_EARLIER, (seq, session)) if seq else None
        return None

    def _read(self, row: Row | None, session: str, *, trust_cache: bool) -> bytes:
        chain: list[Row] = []
        known = None
        while row is not None and len(chain) <= MAX_DEPTH and isinstance(row["digests"], bytes):
            if row["digests_parent"] is None:
                known = row["digests"] if row["digests_hash"] in (None, _hash(row["digests"])) else None
                break
            if trust_cache and (known := self._cache.get(row["digests_hash"])):
                break
            chain.append(row)
            row = self._row(row["digests_parent"], session)
        if not known:
            return b""
        for row in reversed(chain):
            known = edited(known, list(unpack_edits(row["digests"])))
            if _hash(known) != row["digests_hash"]:
                return b""
            # Each one, since a report reads its turns from the last to the first.
            self._cache.put(row["digests_hash"], known, len(known))
        return known


def _position(row: Row | None) -> Position | None:
    return None if row is None else Position(*tuple(row)[2:])


def _hash(digests: bytes) -> bytes:
    return _HASH.of(digests)[:8]
