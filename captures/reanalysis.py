"""Derives a session afresh beside a running proxy: in memory first, so that the store is locked only for the swap."""

from captures.recording import analyse_again, derive_stored
from captures.store import Entry, Store
from captures.store.copying import Scratch, copy_derived
from captures.store.database import session_part

# Each round reads the turns that ended during the one before.
_ROUNDS = 3


def reanalyse(store: Store, session: str) -> int:
    """Rebuilds a session's derived data, all or nothing. Its exchanges stay in it. Returns how many were read."""
    done: list[Entry] = []
    with Scratch() as scratch:
        scratch.catalog.ensure(session, 0, is_named=True)
        for _ in range(_ROUNDS):
            for entry in sorted(store.raw.turn_entries(session))[len(done) :]:
                if entry.ending is None:
                    break
                with scratch.db.writing():
                    derive_stored(store, scratch, entry.seq, session, store.derived.turn_in_brief(entry.seq))
                done.append(entry)
        with store.db.writing(session_part(session)):
            turns = sorted(store.raw.turn_entries(session))
            if turns[: len(done)] != done:
                # Another proxy has put the session in order meanwhile.
                analyse_again(store, session, [entry.seq for entry in turns], spare_poison=False)
                return len(turns)
            rest = {entry.seq: store.derived.turn_in_brief(entry.seq) for entry in turns[len(done) :]}
            copy_derived(scratch, store, session)
            for seq, before in rest.items():
                derive_stored(store, store, seq, session, before)
    return len(turns)
