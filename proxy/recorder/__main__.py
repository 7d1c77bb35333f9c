"""The recorder process. It keeps nothing between messages, so a new one can take over at any moment.

It ends when the proxy closes the socket. The signals that a terminal sends to both are blocked in it from the start.
"""

import pickle
import select
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from captures.errors import StoreDamaged, StoreError, StoreRefused, StoreUnavailable
from captures.jsonio import shorten
from captures.recording import POISON, admit, record, settle_interrupted
from captures.spool import adopt_spools
from captures.store import Store
from proxy.recorder.messages import LENGTH, Done, Progress, Record, Status, frame
from proxy.recorder.summary import summarise

LOCK_WAIT_S = 1
RETRY_S = 0.5
# A commit survives a killed process at once, and a power cut after the next checkpoint.
CHECKPOINT_IDLE_S = 0.8
CHECKPOINT_BUSY_S = 10


class Recorder:
    def __init__(self, channel: socket.socket, folder: Path, writer: str) -> None:
        self._channel, self._folder, self._writer = channel, folder, writer
        self._store: Store | None = None
        self._unsynced_since: float | None = None

    def serve(self, *, recover: bool) -> None:
        self._persist(_recover if recover else lambda _: Done())
        self._send(Status(None))
        while message := self._receive():
            done = self._persist(partial(self._handle, message))
            # If the proxy has died, what it had already sent is still worth storing.
            with suppress(OSError):
                self._send(done)
            # Telemetry alone is not worth keeping a laptop's disk awake for.
            if isinstance(message, Record) or message.pieces:
                self._unsynced_since = self._unsynced_since or time.monotonic()
        if self._store:
            with suppress(StoreError):
                settle_interrupted(self._store, also_of=self._writer)
                self._store.db.checkpoint(wait=False)
            self._store.close()

    def _handle(self, message: Record | Progress, store: Store) -> Done:
        if isinstance(message, Progress):
            with store.db.writing():
                if message.samples:
                    store.samples.add(message.samples)
                for piece, first_read in message.pieces:
                    if (entry := store.raw.find(piece.id)) and entry.ending is None:
                        store.raw.add_piece(entry.seq, piece, first_read)
            return Done()
        exchange = message.exchange
        turn = record(store, exchange, self._writer, raw_because=POISON if message.is_poison else None)
        if turn and exchange.ending:
            return Done(summary=summarise(store, exchange, turn))
        return (
            Done(True, admit(store, turn, message.limits, hold=not exchange.run)) if turn and message.limits else Done()
        )

    def _persist(self, work: Callable[[Store], Done]) -> Done:
        """Tries until the store can be written. Meanwhile the backlog waits in the proxy, which bounds it."""
        had_trouble = False
        while True:
            try:
                self._store = self._store or Store(self._folder, write=True, wait_s=LOCK_WAIT_S)
                done = work(self._store)
            except (StoreUnavailable, StoreRefused, StoreDamaged) as error:
                had_trouble = True
                self._send(Status(str(error)))
                # A connection that was opened on a read-only or a deleted file stays that way.
                if self._store:
                    self._store.close()
                    self._store = None
                time.sleep(RETRY_S)
                continue
            except Exception as error:
                done = Done(failure=shorten(f"{type(error).__name__}: {error}"))
            if had_trouble:
                self._send(Status(None))
            return done

    def _receive(self) -> Record | Progress | None:
        if self._unsynced_since and self._store:
            is_overdue = time.monotonic() - self._unsynced_since > CHECKPOINT_BUSY_S
            if is_overdue or not select.select([self._channel], [], [], CHECKPOINT_IDLE_S)[0]:
                self._unsynced_since = None
                with suppress(StoreError):
                    self._store.db.checkpoint(wait=False)
        try:
            (length,) = LENGTH.unpack(self._read(LENGTH.size))
            message: Record | Progress = pickle.loads(self._read(length))
        except (EOFError, ConnectionError):
            return None
        return message

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self._channel.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return data

    def _send(self, message: Done | Status) -> None:
        self._channel.sendall(b"".join(frame(message)))


def _recover(store: Store) -> Done:
    adopt_spools(store)
    settle_interrupted(store)
    return Done()


if __name__ == "__main__":
    descriptor, folder, writer, recover = sys.argv[1:]
    with suppress(ConnectionError):
        Recorder(socket.socket(fileno=int(descriptor)), Path(folder), writer).serve(recover=recover == "recover")
