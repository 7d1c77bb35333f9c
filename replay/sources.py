"""The recorded turns that a run sends again, read one at a time."""

from dataclasses import dataclass
from typing import NamedTuple

from captures.checks.finding import INVALID_CALL, NO_STEP
from captures.errors import NotFound
from captures.exchange import header
from captures.reading import read_bodies
from captures.sessions.records import Outcome
from captures.store import Store
from captures.wire.apis import CHAT
from captures.wire.encoding import Decoder
from captures.wire.reply import Reply
from captures.wire.request import Request
from replay.plan import Plan, Source

_UNSOUND = INVALID_CALL.union(NO_STEP)
_REPLAYABLE = """
SELECT t.seq, t.started_at, t.ended_at FROM turns t JOIN exchanges e USING (seq)
WHERE t.session = :session AND e.api = :api AND t.outcome IS NOT NULL AND length(t.digests) > 0
    AND (:side_calls OR t.role = 'main')
    AND (t.outcome = 'ok' OR NOT :only_answered)
    -- A guard refused it, so no model ever saw it.
    AND (t.reached_backend OR t.outcome != 'stopped')
    -- A failed attempt that the agent sent again counts once.
    AND NOT (t.invites_retry AND EXISTS (
        SELECT 1 FROM turns r WHERE r.parent = t.seq AND r.is_retry AND (r.reached_backend OR r.outcome != 'stopped')
    ))
ORDER BY t.started_at, t.seq
"""


class Step(NamedTuple):
    seq: int
    # How long the agent took before it sent this request.
    think_s: float


@dataclass(slots=True)
class Recorded:
    id: str
    # As the backend got it.
    body: bytes
    request: Request
    # None when the recording has no whole reply to agree with.
    reply: Reply | None
    is_sound: bool


def steps_of(store: Store, session: str, *, side_calls: bool = False, only_answered: bool = False) -> list[Step]:
    parameters = {"session": session, "api": CHAT.name, "side_calls": side_calls, "only_answered": only_answered}
    steps, ended_at = [], float("inf")
    for row in store.db.all(_REPLAYABLE, parameters):
        steps.append(Step(row["seq"], max(0, row["started_at"] - ended_at)))
        ended_at = row["ended_at"]
    return steps


def planned_steps(store: Store, plan: Plan, source: Source) -> list[Step]:
    steps = steps_of(store, source.session, side_calls=plan.side_calls, only_answered=plan.follow)
    if len(steps) < source.turns:
        raise NotFound(f"session {source.session} is not in this store, or not whole; name its store with --captures")
    return steps[: source.turns]


def load_recorded(store: Store, seq: int) -> Recorded:
    with store.db.reading():
        exchange, turn = store.raw.load(seq), store.derived.turn(seq)
        kinds = {finding.kind for finding in store.derived.findings_of(seq)}
    assert turn
    request, reply = read_bodies(exchange, turn)
    body = exchange.sent_body or Decoder(header(exchange.request_headers, "content-encoding")).feed(
        exchange.request_body
    )
    is_whole = turn.outcome is Outcome.OK and not reply.unreadable
    return Recorded(exchange.id, body, request or Request(), reply if is_whole else None, kinds.isdisjoint(_UNSOUND))
