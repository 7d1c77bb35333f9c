"""The journal's exchanges as the recorder sees them: which wait to be stored, in what order, and how each is read."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from captures.exchange import Ending, Piece
from captures.journal.files import FOLDER, MOST_STRIKES, POISON_STRIKES, JournalFile, Loaded, Strikes, files_in
from captures.journal.frames import Frame, Kind, Unreadable, bytes_in, head_in, reply_in
from captures.journal.take_in import CRASHES_EVEN_UNREAD
from captures.store.writers import live_writers
from proxy.workers.recorder.messages import Notice

# Past this, a reply in flight grows in the journal alone.
_MOST_STREAMED_BYTES = 16 << 20


@dataclass(slots=True)
class Streamed:
    """How much of a reply in flight the store has."""

    exchange_id: str
    named_session: str | None
    # Of the journal file.
    size: int
    reads: int = 0


@dataclass(slots=True, eq=False)
class Waiting:
    file: JournalFile
    key: str
    size: int = 0
    unwritten: list[Frame] = field(default_factory=list)
    has_ended: bool = False
    # An ended proxy left it.
    is_adopted: bool = False
    # Another proxy may have stored later turns of its session meanwhile.
    is_late: bool = False
    # A running proxy will store it. It is only counted here.
    is_foreign: bool = False
    has_begun: bool = False
    streamed: Streamed | None = None
    # From its verdict. Its file has it only with the next head.
    known_reset: float | None = None

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def progress(self) -> int:
        """Changes when it is worth counting again. Nothing says when another proxy's has ended."""
        return self.size if self.is_foreign else self.has_ended

    @property
    def bytes(self) -> int:
        return self.size + bytes_in(self.unwritten)

    def next_piece(self) -> Piece | None:
        """What its reply has gained since the last piece."""
        streamed = self.streamed
        if streamed is None or self.size > _MOST_STREAMED_BYTES:
            return None
        try:
            frames, is_damaged = self.file.frames(streamed.size, self.size)
        except (OSError, Unreadable):
            return None
        if is_damaged or not frames:
            return None
        head = dict(frames).get(Kind.HEAD) if not streamed.reads else None
        data, reads = reply_in(frames)
        first_read, streamed.size, streamed.reads = streamed.reads, self.size, streamed.reads + len(reads)
        exchange = head_in(head) if head else None
        return Piece(streamed.exchange_id, streamed.named_session, first_read, data, reads, exchange)


class Queue:
    """The exchanges that wait, by what they wait for. Each dict here is an ordered set."""

    def __init__(self, home: Path, writer: str) -> None:
        self._folder, self._writer = home / FOLDER, writer
        self._known: dict[str, Waiting] = {}
        # A request or an ending that the store lacks, oldest first.
        self.due: dict[Waiting, None] = {}
        # The same, where damage in the store keeps it out.
        self.stuck: dict[Waiting, None] = {}
        # Both of those, by session key.
        self._by_key: dict[str, dict[Waiting, None]] = {}
        # Replies in flight that have grown.
        self.growing: dict[Waiting, None] = {}
        # Requests that wait for a verdict.
        self.asking: dict[Waiting, None] = {}
        self.adopted = 0

    def take_notice(self, notice: Notice) -> None:
        if (waiting := self._known.get(notice.name)) is None:
            file = JournalFile(str(self._folder), notice.name)
            waiting = self._known[notice.name] = Waiting(file, file.key)
            if notice.wants_verdict:
                self.asking[waiting] = None
        waiting.size, waiting.unwritten, waiting.has_ended = notice.size, notice.unwritten, notice.has_ended
        if notice.has_ended:
            self.asking.pop(waiting, None)
            self.growing.pop(waiting, None)
        if waiting.has_begun and not notice.has_ended:
            self.growing[waiting] = None
        elif waiting not in self.stuck:
            self.due[waiting] = self._by_key.setdefault(waiting.key, {})[waiting] = None

    def adopt(self, files: list[JournalFile]) -> None:
        """Queues the files that ended proxies left, ahead of all that waits."""
        new = []
        for file in (file for file in files if file.name not in self._known):
            with suppress(OSError):
                size = file.path.stat().st_size
                new.append(Waiting(file, file.key, size, has_ended=True, is_adopted=True, is_late=True))
        if new:
            self._known |= {waiting.name: waiting for waiting in new}
            self.adopted += len(new)
            self.due = dict.fromkeys(new) | self.due
            earlier, self._by_key = self._by_key, {}
            for waiting in (*new, *(waiting for own in earlier.values() for waiting in own)):
                self._by_key.setdefault(waiting.key, {})[waiting] = None

    def of(self, key: str) -> dict[Waiting, None]:
        """What the store lacks of the sessions with this key, oldest first."""
        return self._by_key.get(key, {})

    def with_other_proxies(self, key: str) -> list[Waiting]:
        """As `of`, with what the other proxies of this machine have yet to store of those sessions."""
        home, own = self._folder.parent, list(self.of(key))
        if not (others := live_writers(home) - {self._writer}):
            return own
        written_at: dict[Waiting, float] = dict.fromkeys(own, math.inf)
        for file in (file for file in files_in(home) if file.key == key):
            with suppress(OSError):
                stat = file.path.stat()
                waiting = self._known.get(file.name) or Waiting(file, key, stat.st_size, is_foreign=True)
                if waiting in written_at or (waiting.is_foreign and file.writer in others):
                    written_at[waiting] = stat.st_mtime_ns
        return sorted(written_at, key=written_at.__getitem__) if len(written_at) > len(own) else own

    def is_last_late(self, waiting: Waiting) -> bool:
        return next((other for other in reversed(self.of(waiting.key)) if other.is_late), waiting) is waiting

    def has_stuck(self, key: str) -> bool:
        return any(waiting.key == key for waiting in self.stuck)

    def note_stored(self, waiting: Waiting) -> None:
        waiting.has_begun, waiting.is_late = True, False
        self.due.pop(waiting, None)
        self.stuck.pop(waiting, None)
        self.of(waiting.key).pop(waiting, None)
        if not self.of(waiting.key):
            self._by_key.pop(waiting.key, None)
        if waiting.has_ended:
            del self._known[waiting.name]
            self.adopted -= waiting.is_adopted

    def note_stuck(self, waiting: Waiting) -> None:
        self.due.pop(waiting, None)
        self.stuck[waiting] = None

    def try_again(self) -> None:
        """Makes the stuck exchanges due again, after an outage or a repair."""
        self.due, self.stuck = self.stuck | self.due, {}
        for waiting in self.due:
            waiting.is_late = True


class Reader:
    """Loads what waits, and keeps count of the exchanges that kill a recorder."""

    def __init__(self, home: Path, pulse: Callable[[int], None], *, after_crash: bool) -> None:
        self._strikes, self._pulse, self._after_crash = Strikes(home), pulse, after_crash

    def is_suspect(self, waiting: Waiting) -> bool:
        """Whether it may have crashed the last recorder, and so must be worked on alone."""
        return self._after_crash or waiting.is_adopted

    def attempt(self, waiting: Waiting) -> AbstractContextManager[None]:
        self._pulse(waiting.bytes)
        return self._strikes.attempt(waiting.file.path.stem) if self.is_suspect(waiting) else nullcontext()

    def load(self, waiting: Waiting) -> Loaded:
        """Reads an exchange from its journal file. Raises Unreadable and FileNotFoundError."""
        strikes = self._strikes.against(waiting.file.path.stem) if self.is_suspect(waiting) else 0
        if strikes >= MOST_STRIKES:
            raise Unreadable(CRASHES_EVEN_UNREAD)
        with self.attempt(waiting):
            loaded = waiting.file.load(waiting.size, waiting.unwritten)
        if loaded.exchange and waiting.known_reset is not None:
            loaded.exchange.known_reset = waiting.known_reset
        if loaded.exchange and waiting.has_ended:
            loaded.exchange.ending = loaded.exchange.ending or Ending.INTERRUPTED
        return loaded._replace(is_poison=loaded.is_poison or strikes >= POISON_STRIKES)

    def forget(self, waiting: Waiting) -> None:
        if self.is_suspect(waiting):
            self._strikes.forget(waiting.file.path.stem)
