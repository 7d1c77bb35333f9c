"""The facts and the view of whichever session or run a name stands for."""

from collections.abc import Callable
from typing import NamedTuple

from captures.jsonio import Json, plain
from captures.output.sections import View
from captures.output.serialise import to_json
from captures.store import Store
from tachograph.views.privacy import Privacy
from tachograph.views.session import session_facts
from tachograph.views.session_view import session_view


class Report(NamedTuple):
    """Each is made only when it is wanted, since a long session's are large."""

    document: Callable[[], Json]
    view: Callable[[], View]


def report_of(store: Store, reference: str, privacy: Privacy, ranking: Json | None = None) -> Report:
    if store.names_a_run(reference):
        # It loads the kinds of run, which a session's report can do without.
        from tachograph.views.run import run_facts, run_view

        run = run_facts(store, store.runs.resolve(reference), privacy, ranking)
        return Report(lambda: plain(run.document()), lambda: run_view(run))
    facts = session_facts(store, store.catalog.resolve(reference), privacy)
    return Report(lambda: plain(to_json(facts, full=True)), lambda: session_view(facts))
