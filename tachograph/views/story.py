"""A session in sentences. Each is put together from its facts."""

from collections.abc import Iterator
from itertools import pairwise

from captures.output.text import percent, plural
from tachograph.views.causes import causes_in
from tachograph.views.causes.notes import notes_in
from tachograph.views.causes.scope import Scope
from tachograph.views.facts import SessionFacts
from tachograph.views.verdict import verdict_of


def add_conclusions(facts: SessionFacts) -> None:
    scope = Scope(facts)
    facts.verdict, facts.causes, facts.notes = verdict_of(facts), causes_in(scope), notes_in(scope)
    facts.strengths, facts.weaknesses = [*_strengths(facts)], [cause.message for cause in facts.causes]
    slowed = {number: cause.message for cause in reversed(facts.causes) if cause.seconds for number in cause.turns}
    for turn in facts.turns:
        turn.slow_because = slowed.get(turn.turn)


def _strengths(facts: SessionFacts) -> Iterator[str]:
    calls = facts.calls
    worked = [call.status == "ok" and not call.is_unread for call in calls]
    if good := sum(worked):
        yield f"{good} of {plural(len(calls), 'call')} had valid arguments and a good result."
    steps = zip(pairwise(calls), worked[1:], strict=True)
    if recovered := sum(a.status == "failed" and b_worked and b.turn > a.turn for (a, b), b_worked in steps):
        yield f"After {plural(recovered, 'failed call')}, the next turn's call worked."
    if (hits := facts.figures.cache_hit_rate or 0) >= 0.5:
        yield f"The backend's cache held {percent(hits)} of the prompt tokens."
    all_ended_well = {(turn.outcome, turn.not_analysed) for turn in facts.turns} == {("ok", None)}
    if all_ended_well and not (facts.session.findings or facts.unread_results):
        yield "No check found a fault."
