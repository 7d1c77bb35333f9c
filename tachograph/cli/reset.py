import time

import click

from captures.agent_names import learn_names
from captures.journal.catch_up import catch_up
from captures.output.text import one_line
from captures.store import Location, Store
from captures.store.database import UNNAMED_PART, session_part
from tachograph.cli.options import json_option, session_argument, store_options_without_catch_up
from tachograph.cli.output import print_json


@click.command("reset")
@session_argument()
@json_option
@store_options_without_catch_up
def command(session: str, as_json: bool, captures: Location) -> None:
    """Reset SESSION's error counts and budgets to zero, at once even in a running proxy. Its record is kept."""
    # The reset covers the turns that are on their way to the store too.
    catch_up(captures, is_needed=True)
    learn_names(captures, [session])
    with Store(captures) as store:
        exists = store.db.exists
    # Looked up only once the store can be written: on a full disk a proxy may have the session in memory alone.
    with Store(captures, write=exists) as store, store.db.writing(UNNAMED_PART):
        session = store.catalog.resolve(session)
        store.db.claim(session_part(session))
        store.catalog.reset(session, time.time())
        name = store.catalog.label_of(session) or session
    if as_json:
        print_json({"session": session, "reset": True})
    else:
        print(one_line(f"{name} may go on: its counts start again from zero"))
