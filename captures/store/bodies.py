"""Bodies, each stored as what it adds to an earlier one.

A row's data is a zstd frame with its parent as prefix, or, where that would take time for each byte of a long
history, edits to its parent. Each edit is then a frame, with the bytes before it and those it replaces as prefix.
A frame that has no prefix may use the dictionary of usual replies.
"""

from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from zlib_ng.zlib_ng import adler32, crc32

from captures.edits import MAX_BYTES, Edit, are_edits, edited, find_edits, pack_edits, unpack_edits
from captures.errors import StoreDamaged
from captures.recent import Recent
from captures.store.chains import MAX_DEPTH, Position, position_after
from captures.store.database import Database, Row
from captures.store.packed import USUAL_REPLY
from captures.zstd import zstd

_CACHE_BYTES, _CACHE_BODIES = 8 << 20, 256
_MAX_WINDOW_LOG = 30
# Past this, a body is stored as edits.
_SHORT_BYTES = 32 << 10
# Within this, zstd finds the prefix without its search for distant matches, which takes as long again.
_NEAR_BYTES = 256 << 10
# Shorter prefixes are refused by zstd, and would save nothing.
_MIN_PREFIX = 64
# How much of what stands before an edit is in its prefix. This is part of the store's format.
_CONTEXT_BYTES = 64 << 10
# zstd takes time for each byte of a prefix, so an edit is compressed with only the end of it: so many times its length.
_CONTEXT_FACTOR, _LEAST_CONTEXT_BYTES = 4, 8 << 10
_SHORT_GAP_BYTES = 16 << 10
# A long body has little in common with one that is this many times shorter.
_UNLIKE = 16
_FORMAT_1_HASH_BYTES = 16
QUICK_LEVEL = 1
# Kept, since making a compressor takes as long as compressing a reply.
_QUICK = zstd.ZstdCompressor(QUICK_LEVEL, zstd_dict=USUAL_REPLY)
# Rows of format 1 have no step, and no checkpoint but the whole copy.
_POSITION = "SELECT parent, depth, coalesce(step, depth), next_parent FROM bodies WHERE id = ?"


class _Body(NamedTuple):
    data: bytes
    hash: bytes


class Bodies:
    def __init__(self, db: Database) -> None:
        self._db = db
        # By id and hash, because an id may be used again after a rollback or a removal.
        self._cache: Recent[tuple[int, bytes], _Body] = Recent(_CACHE_BYTES, _CACHE_BODIES)

    def put(self, body: bytes | None, like: int | None = None, *, keep: bool = False, level: int = 3) -> int | None:
        """Stores a body against `like`, an earlier one of its session, and returns its id. `keep` caches it."""
        if not body:
            return None
        position = position_after(like, self._position, is_last=not keep) if like else Position()
        parent, edits = self._parent(position, len(body), keep), None
        if parent and (len(parent.data) > _SHORT_BYTES or not position.step):
            edits = find_edits(parent.data, body, enough=_SHORT_GAP_BYTES)
            # A checkpoint that is mostly new costs little more as a whole copy, which no other row's damage reaches.
            if not position.step and 2 * sum(len(edit.data) for edit in edits) > len(body):
                parent = None
        if parent is None:
            position, data = position.as_whole_copy(), _compress(body, b"", level)
        elif edits is None:
            data = _compress(body, parent.data, level)
        else:
            data = pack_edits([_compressed(edit, parent.data, level) for edit in edits])
        hashed = _Body(body, _hash(body))
        insert = "INSERT INTO bodies (parent, depth, step, next_parent, size, hash, data) VALUES (?, ?, ?, ?, ?, ?, ?)"
        body_id = self._db.insert(insert, (*position, len(body), hashed.hash, data), "id")
        if keep:
            # Only a conversation's latest body is wanted again, so it takes the place of the one before.
            if like and parent and position.step:
                self._cache.drop((like, parent.hash))
            elif like and position.next_parent:
                self._cache.drop((like, self._db.value("SELECT hash FROM bodies WHERE id = ?", (like,))))
            self._cache.put((body_id, hashed.hash), hashed, len(body))
        return body_id

    def get(self, body_id: int | None, *, trust_cache: bool = True) -> bytes:
        """Returns a body. Raises StoreDamaged unless the bytes are those that were put."""
        return b"" if body_id is None else self._read(body_id, trust_cache=trust_cache, keep=True).data

    def only_adds(self, old_id: int, new_id: int) -> bool:
        """Whether the new body is seen to be the old one with bytes put in at one place. No long body is read."""
        row = self._db.one("SELECT parent, size FROM bodies WHERE id = ?", (new_id,))
        if row is None or row["parent"] != old_id:
            return False
        data = self._db.value("SELECT data FROM bodies WHERE id = ?", (new_id,), row["size"])
        if isinstance(data, bytes) and are_edits(data):
            edits = list(unpack_edits(data))
        else:
            edits = find_edits(self.get(old_id), self.get(new_id), enough=MAX_BYTES)
        return len(edits) < 2 and all(edit.start == edit.end for edit in edits)

    def _position(self, body_id: int) -> Position | None:
        with suppress(StoreDamaged):
            if row := self._db.one(_POSITION, (body_id,)):
                return Position(*row)
        return None

    def _parent(self, position: Position, size: int, is_replaced: bool) -> _Body | None:
        """None if it is damaged, or not worth leaning on."""
        if position.parent is None:
            return None
        try:
            parent = self._read(position.parent, trust_cache=True, keep=not is_replaced)
        except StoreDamaged:
            return None
        shorter, longer = sorted((size, len(parent.data)))
        is_unlike = longer > _UNLIKE * max(shorter, _NEAR_BYTES)
        return None if is_unlike or longer >= MAX_BYTES or len(parent.data) < _MIN_PREFIX else parent

    def _read(self, body_id: int, *, trust_cache: bool, keep: bool) -> _Body:
        chain: list[Row] = []
        known, wanted = None, body_id
        while wanted is not None:
            row = self._db.one("SELECT id, parent, size, hash FROM bodies WHERE id = ?", (wanted,))
            if row is None or len(chain) > MAX_DEPTH:
                raise StoreDamaged(f"body {wanted} is missing from {self._db.name}")
            if (trust_cache or chain) and (known := self._cache.get((wanted, row["hash"]))):
                break
            chain.append(row)
            wanted = row["parent"]
        if known and not chain:
            return known
        data: bytes | bytearray = known.data if known else b""
        for row in reversed(chain):
            data = self._unpack(row["id"], row["size"], data, is_last=row is chain[0])
        body = _Body(whole := bytes(data), _hash(whole, like=chain[0]["hash"]))
        if body.hash != chain[0]["hash"]:
            which = f"body {body_id}" if len(chain) == 1 else f"body {body_id}, or one that it is stored against,"
            raise StoreDamaged(f"{which} in {self._db.name} fails its hash")
        if keep:
            if known:
                self._cache.drop((wanted, known.hash))
            self._cache.put((body_id, body.hash), body, len(body.data))
        return body

    def _unpack(self, body_id: int, size: int, parent: bytes | bytearray, *, is_last: bool) -> bytes | bytearray:
        """Edits are made in place, so that a chain does not copy the body at each."""
        data = self._db.value("SELECT data FROM bodies WHERE id = ?", (body_id,), size)
        try:
            if not are_edits(data):
                return _decompress(data, parent, size)
            edits = [
                Edit(edit.start, edit.end, _decompress(edit.data, _prefix(parent, edit, _CONTEXT_BYTES), size))
                for edit in unpack_edits(data)
            ]
            if is_last:
                return edited(parent, edits)
            body = parent if isinstance(parent, bytearray) else bytearray(parent)
            for start, end, new in edits:
                body[start:end] = new
        except (zstd.ZstdError, TypeError, ValueError) as error:
            raise StoreDamaged(f"body {body_id} in {self._db.name} does not decompress") from error
        return body


def _hash(data: bytes, like: object = None) -> bytes:
    """Two quick checksums, since only damage has to show. `like` is a stored hash, whose size tells its kind."""
    if isinstance(like, bytes) and len(like) == _FORMAT_1_HASH_BYTES:
        return sha256(data).digest()[:_FORMAT_1_HASH_BYTES]
    return (crc32(data) << 32 | adler32(data)).to_bytes(8)


def _compressed(edit: Edit, parent: bytes, level: int) -> Edit:
    """A frame counts back from the end of its prefix, so it reads the same with a longer one."""
    context = min(_CONTEXT_BYTES, max(_LEAST_CONTEXT_BYTES, _CONTEXT_FACTOR * len(edit.data)))
    return Edit(edit.start, edit.end, _compress(edit.data, _prefix(parent, edit, context), level))


def _prefix(parent: bytes | bytearray, edit: Edit, context_bytes: int) -> bytes | bytearray:
    prefix = parent[max(0, edit.start - context_bytes) : edit.end]
    return prefix if len(prefix) >= _MIN_PREFIX else b""


def _compress(data: bytes, prefix: bytes | bytearray, level: int) -> bytes:
    if not prefix:
        return _QUICK.compress(data, _QUICK.FLUSH_FRAME) if level == QUICK_LEVEL else zstd.compress(data, level)
    dictionary = zstd.ZstdDict(prefix, is_raw=True).as_prefix
    if len(prefix) + len(data) <= _NEAR_BYTES:
        return zstd.compress(data, level, zstd_dict=dictionary)
    options: dict[int, int] = {
        zstd.CompressionParameter.compression_level: level,
        zstd.CompressionParameter.enable_long_distance_matching: int(len(prefix) > _NEAR_BYTES),
        zstd.CompressionParameter.window_log: min(_MAX_WINDOW_LOG, max(10, (len(prefix) + len(data)).bit_length())),
    }
    return zstd.compress(data, options=options, zstd_dict=dictionary)


def _decompress(data: bytes, prefix: bytes | bytearray, most: int) -> bytes:
    return zstd.ZstdDecompressor(
        zstd.ZstdDict(prefix, is_raw=True).as_prefix if prefix else USUAL_REPLY,
        {zstd.DecompressionParameter.window_log_max: _MAX_WINDOW_LOG},
    ).decompress(data, most + 1)
