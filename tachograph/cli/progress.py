"""Executes a run with a progress bar on stderr. Ctrl-C stops it, and keeps what finished."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from captures.output.text import one_line, plural
from proxy.listening.listener import run_loop
from replay.runs.engine import Engine
from tachograph.cli.listening import on_signal
from tachograph.cli.live_log import LiveLog
from tachograph.cli.output import remark


def progress_bar() -> Progress:
    """It is disabled unless stderr is a terminal."""
    out = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    # Redrawn between turns and not by a thread, which would make timestamps late. Turns can take minutes each.
    style: dict[str, Any] = {"transient": True, "auto_refresh": False, "speed_estimate_period": 3600}
    return Progress(*columns, console=out, disable=not out.is_terminal, **style)


def execute(engine: Engine) -> bool:
    """False if it was interrupted."""
    bar = progress_bar()
    task = bar.add_task("starting", total=engine.planned or None, completed=engine.settled)
    drawn_at = 0.0

    def show(doing: str, turns: int) -> None:
        nonlocal drawn_at
        bar.update(task, description=one_line(doing)[:50], advance=turns)
        if not turns or bar.get_time() - drawn_at > 0.2:
            drawn_at = bar.get_time()
            bar.refresh()

    engine.on_progress = show
    if engine.planned:
        left = engine.planned - engine.settled
        remark(f"{engine.run.id}: {plural(left, engine.plan.unit_name)} to {engine.plan.unit_verb}")
    with bar, LiveLog():
        return run_loop(until_interrupted(engine.execute()))


async def until_interrupted(job: Coroutine[Any, Any, None]) -> bool:
    work = asyncio.create_task(job)
    # Once only: a second signal must not cut short the storing of what finished, or the stopping of a backend.
    on_signal(lambda: work.cancelling() or work.cancel())
    await asyncio.wait([work])
    if not work.cancelled():
        work.result()
    return not work.cancelled()
