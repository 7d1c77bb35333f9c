"""Reads from the store the evidence for a session's lost caches."""

from collections import defaultdict
from heapq import nlargest

from captures.checks.finding import Finding
from captures.masking import Masker
from captures.sessions.cache.past import turns_before, was_read
from captures.sessions.records import Turn
from captures.store import Store
from captures.store.past import StoredPast
from tachograph.views.changes import request_diff
from tachograph.views.facts import CacheEvidence, Evictor, TurnFacts

# Of each cause, the turns that lost most. Evidence takes reading two requests.
_EXAMPLES = 2


def add_cache_evidence(
    store: Store, turns: list[tuple[Turn, TurnFacts]], masker: Masker | None, focus: int | None
) -> None:
    """The turn numbered `focus` gets it in any case."""
    by_cause: dict[object, list[tuple[Turn, TurnFacts, Finding]]] = defaultdict(list)
    for turn, facts in turns:
        if loss := facts.cache_loss:
            by_cause[loss.details["cause"], loss.details.get("is_compression")].append((turn, facts, loss))
    past = StoredPast(store, {turn.seq: turn for turn, _ in turns}.get)
    numbers = {turn.seq: facts.turn for turn, facts in turns}
    for lost in by_cause.values():
        chosen = nlargest(_EXAMPLES, lost, key=lambda one: (one[1].turn == focus, one[2].details["lost_tokens"]))
        for turn, facts, loss in chosen:
            if last := next(filter(was_read, turns_before(past, turn)), None):
                diff = request_diff(store, last, turn, masker) if "evicted_by" not in loss.details else None
                facts.cache_evidence = CacheEvidence(numbers[last.seq], diff, _evictor(store, turn, loss))


def _evictor(store: Store, turn: Turn, loss: Finding) -> Evictor | None:
    """None if its session has been removed since."""
    if not ((entry := store.raw.find(loss.details.get("evicted_by", ""))) and entry.session):
        return None
    other, is_own = store.derived.turn_in_brief(entry.seq), entry.session == turn.session
    name = None if is_own else entry.session
    return Evictor(
        store.raw.numbers_by_seq(entry.session)[entry.seq], is_own, name, other.prompt_tokens if other else None
    )
