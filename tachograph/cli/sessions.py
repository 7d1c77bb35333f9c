from typing import Any

import click

from captures.output.sections import Section
from captures.store import Location, Store
from captures.store.filters import EVERY_SESSION, SessionFilter
from tachograph.cli.damage import with_store
from tachograph.cli.filters import filter_options, session_filter
from tachograph.cli.options import json_option, option, store_options
from tachograph.cli.output import print_json, print_sections, remark
from tachograph.library import load_sessions

_TABLE_ROWS = 30


@click.command("sessions")
@option("--limit", type=click.IntRange(1, 2**31), metavar="N", help=f"Default: {_TABLE_ROWS} in a table, all in JSON.")
@option("--run", metavar="RUN", help="List the sessions that this replay made, instead of the recordings.")
@filter_options
@json_option
@store_options
def command(limit: int | None, run: str | None, as_json: bool, captures: Location, **filters: Any) -> int:
    """List sessions, the most recently used first."""
    return with_store(captures, lambda store: _list(store, limit, run, session_filter(filters), as_json))


def _list(store: Store, limit: int | None, run: str | None, wanted: SessionFilter, as_json: bool) -> None:
    run = run and store.runs.resolve(run).id
    if as_json:
        print_json(list(load_sessions(store, limit, run, wanted)))
        return
    shown = limit or _TABLE_ROWS
    sessions = list(load_sessions(store, shown + 1, run, wanted))
    if not sessions and wanted != EVERY_SESSION and store.catalog.newest(1, run):
        remark("no session meets these filters")
        return
    if not sessions:
        remark(f"no session is recorded in {store.location}; try `tachograph demo`, or `tachograph run -- hermes chat`")
        return
    from tachograph.views.session_view import sessions_table

    print_sections([Section("sessions", "", [sessions_table(sessions[:shown])])])
    if len(sessions) > shown:
        remark("older sessions are not shown; raise --limit")
