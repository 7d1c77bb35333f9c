"""A replay's plan, and the recorded turns that it sends again, read one at a time."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field

from captures import jsonio
from captures.apis import CHAT, api_of
from captures.apis.fields import model_of
from captures.apis.reader import request_bytes
from captures.apis.tool_lists import offered_tools
from captures.checks.finding import INVALID_CALL
from captures.errors import REPAIR, BadInput, NotFound, StoreDamaged
from captures.jsonio import Json
from captures.output.sharing import Hidden, Safe
from captures.reading import read_bodies, read_turn
from captures.sessions.records import Outcome, Turn
from captures.store import Store
from captures.store.usage import session_totals
from captures.wire.reply import Reply
from captures.wire.request import Request
from replay.kinds.replay.edited import read_edited
from replay.results.summary import Summary, summarise
from replay.runs.plan import Plan, Positive, Strict
from replay.runs.rows import row_of
from replay.runs.state import RunState

log = logging.getLogger("tachograph")

# Stands among the fields by which turns are left out.
DAMAGE = "damage"


class Source(Strict):
    session: Safe
    label: str | None = None
    # Fixed when the run starts, since the session may go on growing.
    turns: Annotated[int, Field(ge=1)]
    # The recorded run is known to have failed, so taking its steps is no merit.
    has_failed: bool = False


class OneTurn(Strict):
    # As `show` numbered it.
    number: Annotated[int, Field(ge=1)]
    exchange: Safe
    # Sent in the place of the recorded one.
    request: Hidden | None = None


class ReplayPlan(Plan):
    sources: Annotated[list[Source], Field(min_length=1)]
    # How many recorded turns are not sent, by the field through which they depend on the recorded server's state.
    left_out: dict[Safe, Annotated[int, Field(ge=1)]] = Field(default_factory=dict)
    follow: bool = False
    side_calls: bool = False
    cache: Literal["session-warm", "cold", "verbatim"] = "session-warm"
    pace: Literal["back-to-back", "recorded"] = "back-to-back"
    speed: Positive = 1
    # If set, only this turn of the only source is sent.
    turn: OneTurn | None = None

    @property
    def is_cold(self) -> bool:
        return self.cache == "cold"

    def name_sources(self) -> list[str]:
        return [source.session for source in self.sources]

    @property
    def size(self) -> int:
        return self.repeats * sum(source.turns for source in self.sources)


class Step(NamedTuple):
    seq: int
    # How long the agent took before it sent this request.
    think_s: float
    edited: str | None = None


@dataclass(slots=True)
class Recorded:
    id: str
    path: str
    # As the backend got it.
    body: bytes
    request: Request
    # None when the recording has no whole reply to agree with.
    reply: Reply | None
    is_sound: bool


@dataclass(kw_only=True)
class ReplayState(RunState):
    # Copied at the start, so that the results outlive the recording.
    recorded_models: list[str] = field(default_factory=list)
    recording: Summary = field(default_factory=lambda: summarise([]))

    @classmethod
    def start(cls, store: Store, kind: str, plan: Plan, command: list[str]) -> Self:
        assert isinstance(plan, ReplayPlan)
        run = super().start(store, kind, plan, command)
        rows = [
            row_of(store, step.seq, backend="", source=source.session, repeat=1, turn=number)
            for source in plan.sources
            for number, step in enumerate(planned_steps(store, plan, source), 1)
        ]
        steps = (step for source in plan.sources for step in planned_steps(store, plan, source))
        plan.check_only_tools(offered_tools(fields_in(load_step(store, step).body)) for step in steps)
        models = [model for source in plan.sources for model in session_totals(store, source.session).models]
        if plan.turn:
            body = load_step(store, planned_steps(store, plan, plan.sources[0])[0]).body
            models = list(filter(None, [model_of(fields_in(body))]))
        run.recorded_models, run.recording = list(dict.fromkeys(models)), summarise(rows)
        return run


def fields_in(body: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        return jsonio.as_dict(jsonio.loads(body))
    return {}


def survey(store: Store, sessions: list[str], *, side_calls: bool, follow: bool) -> tuple[list[Source], Counter[str]]:
    """The sessions that have something to replay, and the turns that are left out. Warns of those."""
    sources, all_left_out = [], Counter[str]()
    for session in sessions:
        (steps, left_out), label = _steps(store, session, side_calls, follow), store.catalog.label_of(session)
        if steps:
            sources.append(Source(session=session, label=label, turns=len(steps), has_failed=_failed(store, session)))
        all_left_out += left_out
        for cause, count in left_out.items():
            total, name = len(steps) + left_out.total(), label or session
            log.warning("%d of the %d turns of %s cannot be replayed: %s", count, total, name, _reason(cause))
    return sources, all_left_out


def _failed(store: Store, session: str) -> bool:
    launch = store.catalog.final_launch(session, session_totals(store, session).last_at)
    last = store.derived.last_main_turn(session)
    return bool(last and last.stop) or bool(launch and launch.has_failed)


def _reason(cause: str) -> str:
    if cause == DAMAGE:
        return f"they are damaged, or their requests were not kept whole; {REPAIR}"
    advice = "Record the agent while it sends its whole history"
    return f"by {cause}, a request depends on state of the recorded server. {advice}"


def _steps(store: Store, session: str, side_calls: bool, only_answered: bool) -> tuple[list[Step], Counter[str]]:
    """Also counts the turns that depend on a server's state, by the field. Another server would answer them blind."""
    steps, left_out, ended_at = [], Counter[str](), float("inf")
    for span in store.derived.replayable_turns(session, side_calls=side_calls, only_answered=only_answered):
        turn = read[0] if (read := read_turn(store, store.raw.entry(span.seq), in_brief=True)) else None
        if turn and turn.report.server_state:
            left_out[turn.report.server_state] += 1
        elif not turn or not store.raw.load_what_is_left(span.seq, response=False).has_whole_request:
            left_out[DAMAGE] += 1
        else:
            steps.append(Step(span.seq, max(0, span.started_at - ended_at)))
        ended_at = span.ended_at
    return steps, left_out


def planned_steps(store: Store, plan: ReplayPlan, source: Source) -> list[Step]:
    if plan.turn:
        entry = store.raw.find(plan.turn.exchange)
        steps = [Step(entry.seq, 0, plan.turn.request)] if entry else []
    else:
        steps, _ = _steps(store, source.session, plan.side_calls, plan.follow)
    if len(steps) < source.turns:
        raise NotFound(f"session {source.session} is not in this store, or not whole; name its store with --captures")
    return steps[: source.turns]


def one_turn(store: Store, turn: Turn, number: int, edited: Path | None) -> OneTurn:
    """Raises BadInput for a turn that cannot be sent again."""
    exchange = store.raw.load_what_is_left(turn.seq, response=False)
    if turn.outcome is None or not store.raw.entry(turn.seq).ending:
        raise BadInput(f"turn {number} has not ended yet")
    if not exchange.has_whole_request:
        raise BadInput(f"turn {number} cannot be replayed: its request is damaged, or was not kept whole")
    if turn.report.server_state and not edited:
        raise BadInput(f"turn {number} cannot be replayed: {_reason(turn.report.server_state)}, or give --request")
    request = read_edited(edited, api_of(exchange.method, exchange.path) or CHAT) if edited else None
    return OneTurn(number=number, exchange=exchange.id, request=request)


def load_step(store: Store, step: Step) -> Recorded:
    """The recorded turn, with the body that is to be sent."""
    recorded = load_recorded(store, step.seq)
    return replace(recorded, body=step.edited.encode()) if step.edited else recorded


def load_recorded(store: Store, seq: int) -> Recorded:
    with store.db.reading():
        exchange, turn = store.raw.load_what_is_left(seq), store.derived.turn(seq)
        is_sound = not any(one.kind in INVALID_CALL or one.is_no_step for one in store.derived.findings_of(seq))
    assert turn
    if not exchange.has_whole_request:
        raise StoreDamaged(f"the request of exchange {exchange.id} can no longer be read")
    request, reply = read_bodies(exchange, turn)
    path, body = (api_of(exchange.method, exchange.path) or CHAT).path, request_bytes(exchange)
    whole_reply = reply if turn.outcome is Outcome.OK and not reply.unreadable else None
    return Recorded(exchange.id, path, body, request or Request(), whole_reply, is_sound)
