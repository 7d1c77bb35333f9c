"""Which turns waited for their backend to finish another request, of any session."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from urllib.parse import urlsplit

from captures.address import is_loopback
from captures.servers import server_named
from captures.sessions.records import Outcome, Turn
from captures.store import Store
from captures.store.derived import Served
from tachograph.views.facts import Queue, ServedModel, TurnFacts

# A slot is free a moment before its last reply has ended, and requests that start together may swap places.
_SLACK_S = 0.1
# Where the slots are not known, the other request must have lasted this share of the wait; more if the server batches.
_LIKELY, _LIKELY_IN_A_BATCH = 0.5, 0.9


def add_queues(
    store: Store, turns: list[tuple[Turn, TurnFacts]], traffic: list[Served], served: list[ServedModel]
) -> None:
    own = {turn.seq: (turn, facts) for turn, facts in turns}
    timed = {seq for seq, (turn, facts) in own.items() if not (turn.report.imported_from or facts.suspect)}
    overlaps = [
        (one, ahead)
        for one, running in _running_at_each_start(traffic, timed)
        if (ahead := [it for it in running if not _is_same_conversation(own, one, it)])
    ]
    # A first token while earlier requests still ran shows that the server has that many slots.
    seen = defaultdict[str | None, int](int)
    for one, ahead in overlaps:
        if own[one.seq][1].ttft_s is not None:
            beside = [it for it in ahead if it.started_at < one.started_at - _SLACK_S and it.model == one.model]
            until = _waited_until(*own[one.seq]) + _SLACK_S
            seen[one.model] = max(seen[one.model], 1 + sum(it.ended_at > until for it in beside))

    numbers = cache(store.raw.numbers_by_seq)
    models, shared = {one.model: one for one in served}, {one.seq for one, _ in overlaps}
    alone = [one.spans.waiting_s for _, one in turns if one.seq not in shared and one.ttft_s and one.role == "main"]
    least_wait_s = min(alone, default=0)
    for one, ahead in overlaps:
        turn, facts = own[one.seq]
        model = models.get(one.model) or ServedModel(one.model, None, None, None, None)
        if found := _queue(turn, facts, ahead, model, seen[one.model], least_wait_s):
            other, seconds, is_inferred = found
            number = numbers(other.session).get(other.seq)
            facts.circumstances.queue = Queue(
                seconds, other.session, number, other.role, other.model, len(ahead), model.slots, is_inferred
            )


def _running_at_each_start(traffic: list[Served], wanted: set[int]) -> Iterator[tuple[Served, list[Served]]]:
    by_backend = defaultdict(list)
    for one in traffic:
        by_backend[_address(one.backend, one.machine)].append(one)
    for requests in by_backend.values():
        running, taken = list[Served](), 0
        for one in (one for one in requests if one.seq in wanted):
            while taken < len(requests) and requests[taken].started_at <= one.started_at + _SLACK_S:
                running.append(requests[taken])
                taken += 1
            running = [other for other in running if other.ended_at > one.started_at + _SLACK_S]
            yield one, running


def _address(backend: str, machine: str) -> tuple[str, str]:
    """Loopback has several names, and each machine has its own."""
    url = urlsplit(backend)
    return (machine, url.netloc.rpartition(":")[2] + url.path) if is_loopback(url.hostname or "") else ("", backend)


def _is_same_conversation(own: dict[int, tuple[Turn, TurnFacts]], one: Served, other: Served) -> bool:
    return other.seq in own and own[other.seq][0].conversation == own[one.seq][0].conversation


def _waited_until(turn: Turn, facts: TurnFacts) -> float:
    return turn.started_at + facts.spans.proxy_s + facts.spans.load_s + _wait_s(facts)


def _wait_s(facts: TurnFacts) -> float:
    return facts.spans.waiting_s + facts.spans.not_streamed_s


def _queue(
    turn: Turn, facts: TurnFacts, ahead: list[Served], model: ServedModel, seen_slots: int, least_wait_s: float
) -> tuple[Served, float, bool] | None:
    """The request that it waited for, how long, and whether only the times show it."""
    server, until, wait_s = server_named(model.server), _waited_until(turn, facts), _wait_s(facts)
    has_one_model = all(other.model == turn.model for other in ahead)
    # A gateway lets other models' requests end before it swaps, whatever slots this model has.
    slots = 1 if server.is_gateway and not has_one_model else model.slots or max(seen_slots, 1)
    was_answered = facts.ttft_s is not None or turn.outcome is Outcome.OK
    ahead = [other for other in ahead if other.started_at <= turn.started_at or other.ended_at <= until]
    if len(ahead) < slots or not wait_s:
        return None
    other = sorted(ahead, key=lambda one: one.ended_at)[-slots]
    if was_answered and other.ended_at > until + _SLACK_S:
        return None
    seconds = min(other.ended_at - turn.started_at - facts.spans.proxy_s, wait_s)
    if (prefill_s := facts.circumstances.prefill_s) is not None and facts.ttft_s is not None:
        return other, min(seconds, wait_s - prefill_s), False
    if model.slots:
        return other, seconds, False
    if server.usual_slots == 1 and has_one_model:
        return other, seconds, True
    share = _LIKELY_IN_A_BATCH if (server.usual_slots or 1) > 1 else _LIKELY
    # Replies that come whole and end together may have run side by side.
    seconds = 0 if facts.spans.not_streamed_s else min(seconds, wait_s - least_wait_s)
    return (other, seconds, True) if seconds >= share * wait_s else None
