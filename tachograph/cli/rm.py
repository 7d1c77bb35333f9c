import click

from captures.errors import StoreDamaged
from captures.journal.files import discard_unreadable
from captures.journal.unstored import JournalSessions
from captures.output.serialise import to_json
from captures.output.text import plural, size
from captures.recovery import open_readable
from captures.store.elsewhere import with_room
from captures.store.location import Location
from captures.store.replacement import kept_copies
from captures.store.upkeep import Removal, remove
from tachograph.cli.damage import name_losses
from tachograph.cli.options import json_option, session_argument, store_options
from tachograph.cli.output import print_json, remark


@click.command("rm")
@session_argument("references", metavar="SESSION_OR_RUN...", nargs=-1, required=True)
@json_option
@store_options
def command(references: tuple[str, ...], as_json: bool, captures: Location) -> int:
    """Remove sessions or runs, and free their disk space. If one name is wrong, none is removed."""
    with open_readable(captures) as store:
        runs = {run.id: run for run in map(store.runs.resolve, filter(store.names_a_run, references))}
        journal = JournalSessions(store)
        sessions = {journal.resolve(reference): None for reference in references if not store.names_a_run(reference)}
        name_losses(store)
    if store.db.losses:
        raise StoreDamaged("nothing is removed, because the store is damaged")
    removal = Removal()
    with_room(
        captures, lambda store: remove(store, list(sessions), list(runs.values()), None, removal, journal.by_session)
    )
    discard_unreadable(captures.folder, removal.sessions)
    print_removal(removal, captures, as_json)
    return int(bool(removal.in_use))


def print_removal(removal: Removal, captures: Location, as_json: bool, *, dry_run: bool = False) -> None:
    for session in removal.in_use:
        remark(f"{session} is kept, because it is being written; try again when that ends")
    copies = list(map(str, kept_copies(captures.folder))) if removal.sessions or removal.runs else []
    for copy in copies:
        remark(f"What is removed may still be read in {copy}, which a repair kept; delete that file too")
    if as_json:
        print_json(
            to_json(removal) | ({"damaged_copies": copies} if copies else {}) | ({"dry_run": True} if dry_run else {})
        )
    else:
        removed = f"{plural(len(removal.sessions), 'session')} ({plural(removal.exchanges, 'exchange')})"
        runs = f"{plural(len(removal.runs), 'run')} and " if removal.runs else ""
        samples = f" and {plural(removal.samples, 'telemetry sample')}" if removal.samples else ""
        verb, effect = ("Would remove", "would free") if dry_run else ("Removed", "freed")
        print(f"{verb} {runs}{removed}{samples}, which {effect} {size(removal.freed_bytes)}")
