"""Why a run was slow or failed. Each finder has a file here, and a place in `FINDERS`.

A finder reads no store: it writes its sentences from the facts that `--redact` and masking have left.
"""

from collections.abc import Callable, Iterable

from tachograph.records import Cause
from tachograph.views.causes import (
    cache_lost,
    client_timeout,
    command,
    findings,
    large_prompt,
    long_reasoning,
    model_load,
    outcomes,
    queued,
    slow_tool,
    stops,
    throttled,
    tools_ignored,
)
from tachograph.views.causes.scope import Scope

Finder = Callable[[Scope], Iterable[Cause]]

# Seconds that two causes could claim go to the earlier one.
FINDERS: tuple[Finder, ...] = (
    queued.find,
    model_load.find,
    cache_lost.find,
    tools_ignored.find,
    long_reasoning.find,
    command.find_deadline,
    client_timeout.find,
    stops.find,
    outcomes.find,
    large_prompt.find,
    findings.find,
    throttled.find,
    slow_tool.find,
    command.find,
)
# A model that did not get its prompt or its tools goes wrong in other ways, which only follow from that.
_ROOTS = ("context_truncated", "tools_ignored")


def causes_in(scope: Scope) -> list[Cause]:
    """What ended the run first, then the most costly, then those of unknown cost."""
    for find in FINDERS:
        scope.causes += list(find(scope))
    endings = sorted((cause for cause in scope.causes if cause.ended_run), key=lambda cause: cause.kind not in _ROOTS)
    for symptom in endings[1:]:
        symptom.ended_run = False
    return sorted(scope.causes, key=lambda cause: (not cause.ended_run, cause.seconds is None, -(cause.seconds or 0)))
