"""How a command that reads the store deals with damage."""

import gc
from collections.abc import Callable

from captures.errors import REPAIR, NotFound
from captures.reading import despite_damage
from captures.recovery import open_readable
from captures.store import Location, Store
from tachograph.cli.output import remark


def with_store(captures: Location, command: Callable[[Store], int | None], *, may_repeat: bool = True) -> int:
    """Runs it on all that is readable. If it met damage, names what was left out and returns 1.

    With `may_repeat`, the command prints only after its reading, so it can be run again on a salvaged copy.
    """
    # A long session is many objects and no garbage, which the collector would otherwise go through again and again.
    gc.set_threshold(50_000)
    with open_readable(captures) as store:
        try:
            status = despite_damage(store, lambda: command(store)) if may_repeat else command(store)
        except NotFound as error:
            if not store.db.losses:
                raise
            remark(str(error))
        name_losses(store)
    if store.db.losses:
        remark(f"the store is damaged, and this is what could be read; {REPAIR}")
        return 1
    return status or 0


def name_losses(store: Store) -> None:
    for loss in store.db.losses:
        remark(str(loss))
