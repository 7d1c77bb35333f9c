"""A run that comes from a file: it must be readable, and its addresses are not the user's own."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from captures.errors import BadInput, StoreError
from captures.jsonio import shorten
from captures.store import Store
from captures.store.runs import FAILED_GATES, Run, Runs, suite_id
from tachograph.formats.transfer.items import Item, RunRow
from tachograph.formats.transfer.packing import scored_entries, scored_session, sources_of
from tachograph.formats.transfer.source import Source


def with_runs_checked(source: Source, items: Iterable[Item]) -> Iterator[Item]:
    run, rows, place = None, [], ""
    for item in chain(items, [None]):
        if isinstance(item, RunRow):
            rows.append(item)
        elif run:
            _check(source, run, rows, place)
            run, rows = None, []
        if isinstance(item, Run):
            run, place = item, source.place
        if item:
            yield item


def adopt(run: Run, renamed: dict[str, str]) -> None:
    """As with a receipt, a resume sends no key from the environment to its addresses."""
    from replay.kinds import load_run

    if session := scored_session(run):
        run.id = suite_id(renamed.get(session, session))
    for entry in (*sources_of(run), *scored_entries(run)):
        entry["session"] = renamed.get(entry["session"], entry["session"])
    # Nor does it run a command unasked.
    run.details.pop("signature", None)
    run.writer, run.details["addresses_from_receipt"] = None, load_run(run).plan.addresses


def stored_row(row: RunRow, renamed: dict[str, str]) -> dict[str, Any]:
    source = renamed.get(row.source, row.source)
    return row.details | {"backend": row.backend, "source": source, "repeat": row.repeat, "turn": row.turn}


def merge_scores(runs: Runs, here: Run, theirs: Run, their_rows: list[dict[str, Any]]) -> None:
    """As `scores import` would have done in their order: a task that both have keeps the later score."""
    sides = [(theirs, their_rows), (here, list(runs.rows(here.id)))]
    (_, earlier_rows), (later, later_rows) = sorted(sides, key=lambda side: side[0].started_at)
    tasks, name = {row["source"] for row in later_rows}, scored_entries(later)[0]["name"]
    kept = [row | {"backend": name} for row in earlier_rows if row["source"] not in tasks]
    if later is here and not kept:
        return
    rows = kept + later_rows
    later.details |= {"sources": len({row["source"] for row in rows}), "planned": len(rows)}
    later.details.pop(FAILED_GATES, None)
    runs.forget(here.id)
    runs.save(later)
    for row in rows:
        runs.add_row(later.id, row)


def _check(source: Source, run: Run, rows: list[RunRow], place: str) -> None:
    """Each kind of run has its own details and rows. Making its receipt reads them all."""
    from replay.kinds import receipt_of

    with tempfile.TemporaryDirectory(dir=source.scratch) as folder, Store(Path(folder), write=True) as store:
        try:
            with store.db.writing():
                store.runs.save(run)
                for row in rows:
                    store.runs.add_row(run.id, stored_row(row, {}))
            receipt_of(store, run, mask=False)
        except StoreError:
            raise
        except Exception as error:
            reason = shorten(f"{type(error).__name__}: {error}")
            raise BadInput(f"{source.name}, {place}: this run or its rows cannot be read ({reason})") from error
