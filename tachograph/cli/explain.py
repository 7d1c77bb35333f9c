from typing import Any

import click

from captures.store import Location, Store
from tachograph.cli.damage import with_store
from tachograph.cli.options import count, json_option, option, session_argument, store_options, switch
from tachograph.cli.output import print_json, print_sections
from tachograph.views.explanation import explanation_of, explanation_view
from tachograph.views.privacy import Privacy
from tachograph.views.session import session_facts


@click.command("explain")
@session_argument(default="last")
@count("--turn", "Explain this turn alone.")
@switch("--redact", "Leave out all conversation text, and keep the figures.")
@option("--mask/--no-mask", default=True, help="Mask credentials. Default: yes.")
@json_option
@store_options
def command(captures: Location, **options: Any) -> int:
    """Say why SESSION was slow or failed, and what to change."""
    return with_store(captures, lambda store: _explain(store, options))


def _explain(store: Store, options: dict[str, Any]) -> None:
    session = store.catalog.resolve(options["session"])
    facts = session_facts(store, session, Privacy(options["redact"], options["mask"]))
    explanation = explanation_of(facts, options["turn"])
    if options["as_json"]:
        print_json(explanation)
    else:
        print_sections(explanation_view(facts, explanation).sections)
