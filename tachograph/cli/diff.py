from itertools import groupby
from typing import TYPE_CHECKING

import click

from captures.masking import mask_everywhere
from captures.output import text
from captures.output.serialise import to_json
from captures.store import Location, Store
from tachograph.cli.damage import with_store
from tachograph.cli.options import json_option, option, session_argument, store_options, switch
from tachograph.cli.output import print_json, print_sections

if TYPE_CHECKING:
    from replay.results.diff import Side
    from replay.results.speed_diff import SpeedDiff


@click.command("diff")
@session_argument("references", metavar="RUN | A B", nargs=-1, required=True)
@option("--repeat", type=click.IntRange(1), default=1, metavar="N", help="Which pass of a run to show. Default: 1.")
@switch("--only-different", "Leave out the turns that agree.")
@json_option
@store_options
def command(references: tuple[str, ...], repeat: int, only_different: bool, as_json: bool, captures: Location) -> int:
    """Compare turn by turn. A and B are each a session, or RUN:BACKEND, where BACKEND may be `recording`.

    RUN alone compares its first two backends, or its only one with the recording. `last` is then the last run.
    Two backends, of one run or of two, also get the ratio of their speeds, its interval and a verdict.
    """
    if len(references) > 2:
        raise click.UsageError("give two things to compare, or one run")
    return with_store(captures, lambda store: _compare(store, references, repeat, only_different, as_json))


def _compare(store: Store, references: tuple[str, ...], repeat: int, only_different: bool, as_json: bool) -> None:
    from replay.results.diff import diff_section, sides_of, turns_side_by_side

    a, b = sides_of(store, references, repeat)
    speed = _speed(store, a, b)
    # That two runs have nothing in common is then said with the other obstacles.
    turns = [] if speed and not speed.comparisons else list(turns_side_by_side(store, a, b))
    shown = [turn for turn in turns if not (only_different and turn.same)]
    if as_json:
        print_json({"a": a.name, "b": b.name, **(to_json(speed) or {}), "turns": shown})
        return
    by_session = ((session, list(own)) for session, own in groupby(shown, lambda turn: turn.session))
    print_sections([diff_section(store.catalog.label_of(s) or s, a.name, b.name, own) for s, own in by_session])
    if turns or not speed:
        print(f"{sum(turn.same for turn in turns)} of {text.plural(len(turns), 'turn')} take the same step")
    if speed:
        print()
        print_sections(speed.sections())


def _speed(store: Store, a: "Side", b: "Side") -> "SpeedDiff | None":
    """A recording ran under other conditions, so only backends of runs have one."""
    if not (a.run and b.run):
        return None
    from replay.kinds import receipt_of
    from replay.results.speed_diff import Measured, speed_diff

    receipts = {run: receipt_of(store, store.runs.resolve(run), mask=False) for run in {a.run, b.run}}
    return mask_everywhere(
        speed_diff(Measured(a.name, receipts[a.run], a.backend), Measured(b.name, receipts[b.run], b.backend))
    )
