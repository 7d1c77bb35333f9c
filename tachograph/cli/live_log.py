"""The log of a running proxy. A thread writes it, so a full pipe or a paused terminal cannot stop the relay."""

import logging
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue

from captures.output import text
from proxy.guards.advice import with_reset_advice
from proxy.metrics.summary import Summary

_MAX_WAITING = 1000
_RED, _YELLOW = 31, 33


class LiveLog(logging.Handler):
    def __init__(self, *, names_backends: bool = False, store_options: Sequence[str] = ()) -> None:
        super().__init__(logging.WARNING)
        self._names_backends, self._store_options = names_backends, store_options
        self._lines: SimpleQueue[str | None] = SimpleQueue()
        self._skipped = 0
        self._has_colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
        self._thread = threading.Thread(target=self._write, daemon=True)

    def __enter__(self) -> "LiveLog":
        self._thread.start()
        logging.getLogger().addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger().removeHandler(self)
        self._lines.put(None)
        self._thread.join(1)

    def emit(self, record: logging.LogRecord) -> None:
        self.line(f"tachograph: {record.getMessage()}", _RED if record.levelno >= logging.ERROR else _YELLOW)

    def turn(self, turn: Summary) -> None:
        colour = _RED if turn.outcome != "ok" else _YELLOW if turn.findings else None
        told = describe_turn(turn, self._store_options, with_backend=self._names_backends)
        self.line(f"{time.strftime('%H:%M:%S')}  {told}", colour)

    def line(self, message: str, colour: int | None = None) -> None:
        message = text.one_line(message)
        if colour and self._has_colour:
            message = f"\x1b[{colour}m{message}\x1b[0m"
        if self._skipped:
            message = f"tachograph: {self._skipped} log lines were skipped while nothing read them\n{message}"
        if self._lines.qsize() < _MAX_WAITING:
            self._lines.put(message)
            self._skipped = 0
        else:
            self._skipped += 1

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            data = f"{line}\n".encode(sys.stderr.encoding, "replace")
            # Not through sys.stderr, whose lock a blocked write would hold when Python exits.
            with suppress(OSError):
                while data:
                    data = data[os.write(2, data) :]


def describe_turn(turn: Summary, store_options: Sequence[str], *, with_backend: bool = False) -> str:
    parts = [turn.label or turn.session, turn.model or "unknown model"]
    if with_backend:
        parts[-1] += f" on {turn.backend}"
    if turn.role != "main":
        parts.append(f"({turn.role})")
    if turn.reached_backend:
        parts += [
            f"{text.count(turn.prompt_tokens)} in, {text.count(turn.completion_tokens)} out",
            f"TTFT {text.marked(text.seconds(turn.ttft_s), turn.suspect)}{turn.load_note}",
            f"{text.marked(text.rate(turn.decode_tok_s, turn.decode_is_estimate), turn.suspect)} tok/s",
            f"took {text.marked(text.seconds(turn.duration_s), turn.suspect)}",
        ]
    if turn.calls:
        parts.append(f"calls: {text.tallies(Counter(name for name, _ in turn.calls[:50]))}")
    if turn.findings:
        parts.append(f"findings: {text.tallies(Counter(finding.kind for finding in turn.findings))}")
    if turn.stop:
        parts.append(f"stopped ({turn.stop.code}): {with_reset_advice(turn.stop, turn.session, *store_options).reason}")
    elif turn.outcome != "ok":
        parts.append(f"{turn.outcome}: {turn.error}" if turn.error else str(turn.outcome))
    if turn.suspect and turn.reached_backend:
        parts.append(f"(suspect timing: {turn.suspect[0]})")
    if turn.not_analysed:
        parts.append(f"({turn.not_analysed})")
    return "  ".join(parts)
