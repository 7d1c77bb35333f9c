"""Tells when a request cannot reach a limit, whatever it brings, so that it need not wait for a verdict.

The recorder says what a session has used. To that are added bounds on each of its turns that it has yet to count.
Where there is no bound, the answer is no.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from captures.apis.base import Api
from captures.exchange import Exchange
from captures.sessions.limits import DEFAULT_ERROR_KINDS, Limits, Tally
from captures.wire.request import Message
from proxy.workers.recorder.bounds import Growth, of_reply, of_results
from proxy.workers.recorder.capture import Capture
from proxy.workers.recorder.histories import Histories, History, all_messages
from proxy.workers.recorder.messages import Standing, Stored, Verdict

_MOST_SESSIONS = 10_000
# With more of a session unstored than this, its request is not worth bounding.
_MOST_UNSTORED = 64
_NOTHING = Growth()


@dataclass(slots=True, eq=False)
class Unstored:
    """A turn that the store does not have whole."""

    # None if it may join any.
    session: str | None
    # None once it has ended.
    capture: Capture | None
    # Until the verdict.
    history: History | None = None
    request: Growth | None = None
    reply: Growth | None = _NOTHING
    # Its session's standing includes its request.
    is_counted: bool = False
    is_named: bool = False
    # Its reply may show that a session with no name is its subagent, or its title.
    may_merge: bool = False


class Headroom:
    def __init__(self, limits: Limits, home: Path, writer: str) -> None:
        self._limits, self._writers, self._writer = limits, home / "writers", writer
        self._reads_replies = limits.counts_calls or limits.max_session_tokens is not None
        # Only the recorder can tell which findings a turn has.
        self._counts_findings = limits.max_errors is not None and bool(limits.error_kinds - DEFAULT_ERROR_KINDS)
        self._standings: dict[str, Standing] = {}
        self._histories = Histories()
        # By the exchange's id, and by session.
        self._unstored: dict[str, Unstored] = {}
        self._by_session: dict[str | None, set[Unstored]] = {}
        self._writers_changed_ns: int | None = None
        self._is_alone = False

    def add(self, capture: Capture) -> Unstored:
        """Every turn must come here, or to `is_enough`."""
        exchange = capture.exchange
        if (turn := self._unstored.get(exchange.id)) is None:
            is_named = exchange.named_session is not None
            turn = Unstored(exchange.named_session, capture, is_named=is_named, may_merge=not is_named)
            self._unstored[exchange.id] = turn
            self._by_session.setdefault(turn.session, set()).add(turn)
        return turn

    def is_enough(self, capture: Capture) -> bool:
        """Whether the request is sure to stay within the limits. It sets `joins` on one that it recognises."""
        exchange, turn = capture.exchange, self.add(capture)
        if self._counts_findings or not (capture.api and self._has_been_alone()):
            return False
        try:
            messages, before = self._read(capture.api, exchange, turn)
            if not self._limits.counts_calls:
                turn.request = _NOTHING
            elif messages is not None:
                turn.request = of_results(messages, before, read=True) or of_results(messages, before)
                if turn.history and turn.request:
                    turn.history.results = turn.request.calls
        except Exception:
            # Whatever is wrong with the request, the recorder will meet it too, and say so.
            return False
        return self._fits(turn.session, exchange)

    def may_bring_errors(self, exchange_id: str) -> bool:
        """Of a request that had enough."""
        return (request := self._unstored[exchange_id].request) is None or request.errors > 0

    def take_verdict(self, exchange_id: str, verdict: Verdict) -> None:
        if (turn := self._unstored.get(exchange_id)) is None or verdict.session is None:
            return
        self._learn(verdict.session, verdict.standing)
        if verdict.standing is None:
            return
        self._move(turn, verdict.session)
        turn.is_counted = True
        if turn.history:
            turn.history.results = verdict.results
            turn.history.session = turn.history.session or (verdict.session if verdict.is_distinct else None)

    def end(self, capture: Capture) -> bool:
        """Whether another request like this turn's would have room while the reply is not counted."""
        exchange = capture.exchange
        if (turn := self._unstored.get(exchange.id)) is None:
            return True
        turn.capture = turn.history = None
        if turn.may_merge:
            self._move(turn, None)
        if exchange.stop:
            turn.reply = None
        elif self._reads_replies:
            turn.reply = None if (body := capture.whole_body) is None else of_reply(exchange, body)
        return turn.request is not None and self._fits(turn.session, exchange, turn.request)

    def forget(self, exchange_id: str, stored: Stored | None = None) -> None:
        """For a turn that has been stored, or never will be."""
        if (turn := self._unstored.pop(exchange_id, None)) is None:
            return
        self._leave(turn)
        if stored and stored.summary:
            self._learn(stored.summary.session, stored.standing)
        else:
            self.forget_sessions()

    def forget_sessions(self) -> None:
        """After a change that it cannot follow."""
        self._standings.clear()
        self._histories.forget_sessions()
        for turn in self._unstored.values():
            turn.history = None
            if not turn.is_named:
                self._move(turn, None)

    def _read(self, api: Api, exchange: Exchange, turn: Unstored) -> tuple[list[Message] | None, int]:
        """The last messages of the request, and the results before them that may count. None if they are not known."""
        if exchange.named_session is not None and not self._limits.counts_calls:
            return None, 0
        turn.history, earlier, added = self._histories.follow(api, exchange) or (None, None, [])
        if exchange.named_session is None and turn.history and turn.history.session:
            # The recorder is held to this, so that the bound is on the right session.
            exchange.joins = turn.history.session
            self._move(turn, exchange.joins)
            # A title goes with a message from the user.
            turn.may_merge = added[-1].role != "tool"
        elif exchange.named_session is None:
            # It may open a session, for the call of a reply that is still in flight.
            for other in self._unstored.values():
                other.may_merge = not other.is_named
        if earlier and any(message.calls for message in added):
            return added, 0
        # A result in the user's words is read with the message before it. Without a reply among them, the added items
        # may be parts of the last message, and hold results.
        has_reply = any(message.role == "assistant" for message in added)
        if earlier and earlier.results is not None and len(added) > 1 and has_reply:
            return added, earlier.results
        return all_messages(api, exchange) if turn.session and self._limits.counts_calls else None, 0

    def _fits(self, session: str | None, latest: Exchange, more: Growth = _NOTHING) -> bool:
        standing, unstored = self._standings.get(session or ""), self._by_session.get(session, ())
        if standing is None or None in self._by_session or len(unstored) > _MOST_UNSTORED:
            return False
        # A verdict would wait for such a reply, and count it.
        for turn in self._unstored.values():
            if turn.capture and (turn.may_merge or turn.session == session) and turn.capture.is_about_to_end:
                return False
        growths, ended, uncounted = [more], 0, 0
        for turn in unstored:
            request = _NOTHING if turn.is_counted else turn.request
            if request is None or turn.reply is None:
                return False
            growths += request, turn.reply
            ended, uncounted = ended + (turn.capture is None), uncounted + (not turn.is_counted)
        errors, calls, tokens = map(sum, zip(*growths, strict=True))
        used = standing.used
        worst = Tally(
            errors=used.errors + used.unsettled_errors + errors,
            backend_errors=used.backend_errors + ended,
            turns=used.turns + uncounted,
            tokens=used.tokens + tokens,
            wall_s=used.wall_s + max((latest.uptime_s or 0) - standing.uptime_s, latest.order - standing.steady_at),
            repeats=used.repeats + calls,
        )
        return self._limits.allow(worst)

    def _move(self, turn: Unstored, session: str | None) -> None:
        self._leave(turn)
        turn.session = session
        self._by_session.setdefault(session, set()).add(turn)

    def _leave(self, turn: Unstored) -> None:
        self._by_session[turn.session].remove(turn)
        if not self._by_session[turn.session]:
            del self._by_session[turn.session]

    def _learn(self, session: str, standing: Standing | None) -> None:
        self._standings.pop(session, None)
        if standing:
            self._standings[session] = standing
        if len(self._standings) > _MOST_SESSIONS:
            del self._standings[next(iter(self._standings))]

    def _has_been_alone(self) -> bool:
        """Whether this is the store's only proxy. Another may add to any session, so a change clears the standings."""
        changed_ns = None
        with suppress(OSError):
            changed_ns = self._writers.stat().st_mtime_ns
        if changed_ns is None or changed_ns != self._writers_changed_ns:
            self._writers_changed_ns, self._is_alone = changed_ns, False
            self._standings.clear()
            with suppress(OSError):
                self._is_alone = os.listdir(self._writers) == [self._writer]  # noqa: PTH208
        return self._is_alone
