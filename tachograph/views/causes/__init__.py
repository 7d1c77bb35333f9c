"""Why a run was slow or failed. Each finder has a file here, and a place in `FINDERS`.

A finder reads no store: it writes its sentences from the facts that `--redact` and masking have left.
"""

from collections.abc import Callable, Iterable

from tachograph.records import Cause
from tachograph.views.causes import large_prompt, model_load
from tachograph.views.causes.scope import Scope
from tachograph.views.facts import SessionFacts

Finder = Callable[[Scope], Iterable[Cause]]

# Seconds that two causes could claim go to the earlier one.
FINDERS: tuple[Finder, ...] = (model_load.find, large_prompt.find)


def causes_of(facts: SessionFacts, turn: int | None = None) -> list[Cause]:
    """Of the session or of one turn: what ended the run first, then the most costly, then those of unknown cost."""
    scope = Scope(facts, turn)
    causes = [cause for find in FINDERS for cause in find(scope)]
    return sorted(causes, key=lambda cause: (not cause.ended_run, cause.seconds is None, -(cause.seconds or 0)))
