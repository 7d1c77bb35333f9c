import time
from dataclasses import replace

import click

from captures.journal.files import discard_unreadable
from captures.journal.unstored import JournalSessions
from captures.output.text import one_line
from captures.store import Location, Store
from captures.store.elsewhere import with_room
from captures.store.upkeep import Removal, prune
from tachograph.cli.options import json_option, option, store_options, switch
from tachograph.cli.rm import print_removal
from tachograph.cli.values import AGE, STORE_SIZE


@click.command("prune")
@option("--older-than", type=AGE, help="Remove telemetry this old, and sessions not used for this long, such as 30d.")
@option("--max-size", type=STORE_SIZE, help="Remove telemetry, then the least recently used, to fit, such as 500MB.")
@switch("--dry-run", "Show what would go, and change nothing.")
@json_option
@store_options
def command(older_than: float | None, max_size: int | None, dry_run: bool, as_json: bool, captures: Location) -> None:
    """Permanently delete old telemetry and whole sessions, and free their disk space."""
    if older_than is None and max_size is None:
        raise click.UsageError("nothing says what to remove; give --older-than 30d or --max-size 500MB")
    removal, before = Removal(), older_than and time.time() - older_than

    def work(store: Store) -> None:
        prune(store, before=before, max_bytes=max_size, removal=removal, unstored=unstored, dry_run=dry_run)

    with Store(captures, upgrade=False) as store:
        exists, unstored = store.db.exists, JournalSessions(store).by_session
        if exists and dry_run:
            labels = {session: store.catalog.label_of(session) for session in store.catalog.every()}
            unstored = {session: replace(waiting, discards=[]) for session, waiting in unstored.items()}
            store.db.work_on_a_copy()
            work(store)
            for name in () if as_json else (*removal.runs, *removal.sessions):
                print(one_line(f"{name}  {labels.get(name) or ''}".strip()))
    if exists and not dry_run:
        with_room(captures, work)
        discard_unreadable(captures.folder, removal.sessions)
    print_removal(removal, captures, as_json, dry_run=dry_run)
