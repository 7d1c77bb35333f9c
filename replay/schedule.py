"""The order in which sessions go to backends."""

from collections.abc import Iterator
from typing import NamedTuple

from replay.plan import Plan, Source


class Unit(NamedTuple):
    """One pass over one session."""

    source: Source
    repeat: int


def batches(plan: Plan, backends: list[str]) -> Iterator[tuple[str, list[Unit]]]:
    """One backend works at a time. A session is never split, since that would lose its cache."""
    units = [Unit(source, repeat) for repeat in range(1, plan.repeats + 1) for source in plan.sources]
    if plan.order == "blocks" or len(backends) < 2:
        yield from ((backend, units) for backend in backends)
        return
    for wave, start in enumerate(range(0, len(units), plan.concurrency)):
        # With an even number of sessions, the same one would otherwise lead on the same backend in every repeat.
        is_in_step = len(plan.sources) % (plan.concurrency * len(backends)) == 0
        lead = wave + (start // len(plan.sources) if is_in_step else 0)
        for offset in range(len(backends)):
            yield backends[(lead + offset) % len(backends)], units[start : start + plan.concurrency]
