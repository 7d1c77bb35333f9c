from pathlib import Path

import click

from captures.store import Store
from captures.store.upkeep import Removal, remove
from tachograph.cli.options import json_option, session_argument, store_options
from tachograph.records import to_json
from tachograph.terminal.output import print_json, remark
from tachograph.terminal.text import plural, size


@click.command("rm", short_help="Remove sessions for good.")
@session_argument("references", metavar="SESSION...", nargs=-1, required=True)
@json_option
@store_options
def command(references: tuple[str, ...], as_json: bool, captures: Path) -> int:
    """Remove sessions, and give their space back. If one name is wrong, none is removed."""
    with Store(captures) as store:
        sessions = list(dict.fromkeys(store.catalog.resolve(reference) for reference in references))
    with Store(captures, write=True) as store:
        removal = remove(store, sessions)
    print_removal(removal, as_json)
    return int(bool(removal.in_use))


def print_removal(removal: Removal, as_json: bool) -> None:
    for session in removal.in_use:
        remark(f"session {session} is kept, because a reply is streaming into it; try again when it ends")
    if as_json:
        print_json(to_json(removal))
    else:
        removed = f"{plural(len(removal.sessions), 'session')} ({plural(removal.exchanges, 'exchange')})"
        print(f"Removed {removed}, which freed {size(removal.freed_bytes)}")
