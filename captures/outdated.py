"""Works out, without writing, the findings that an older analyser did not know and that explain a run."""

from collections import Counter
from collections.abc import Iterator

from captures.checks.context import check_context
from captures.checks.finding import Finding
from captures.reading import read_bodies
from captures.sessions.cache.loss import cache_lost
from captures.sessions.cache.past import cached_of
from captures.sessions.records import Outcome, Turn
from captures.store import Store
from captures.store.past import StoredPast
from captures.store.servers import TurnServer


def add_newer_findings(store: Store, session: str, turns: list[tuple[Turn, list[Finding]]]) -> Counter[str]:
    """Changes the turns, given oldest first, and their findings. Returns the change in each kind's count."""
    change = Counter[str]()
    if not (outdated := store.derived.outdated_turns(session)):
        return change
    by_seq = {turn.seq: turn for turn, _ in turns}
    past = StoredPast(store, by_seq.get)
    for turn, findings in turns:
        if turn.seq not in outdated:
            continue
        change.subtract(one.kind for one in findings)
        turn.report.cached_tokens = cached_of(turn)
        if earlier := by_seq.get(turn.previous or 0):
            turn.report.opened_by = earlier.conversation
        if ignored := list(_tools_ignored(store, turn, findings)):
            findings[:] = [*(one for one in findings if one.kind != "context_truncated"), *ignored]
        findings += cache_lost(past, turn)
        change.update(one.kind for one in findings)
    return change


def _tools_ignored(store: Store, turn: Turn, findings: list[Finding]) -> Iterator[Finding]:
    if not (turn.has_tools and turn.outcome is Outcome.OK and not turn.report.not_analysed):
        return
    answerer = TurnServer(store, turn, store.raw.read(turn.seq, request=False)[0])
    if any(one.kind == "context_truncated" for one in findings) or answerer.denies_tools:
        request, reply = read_bodies(store.raw.read(turn.seq)[0], turn)
        found = check_context(request, reply, answerer) if request else ()
        yield from (one for one in found if one.kind == "tools_ignored")
