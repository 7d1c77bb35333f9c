from typing import Any

import click

from captures.search.hits import search
from captures.search.indexing import bring_up_to_date
from captures.search.words import Query
from captures.store import Location, Store
from tachograph.cli.damage import with_store
from tachograph.cli.filters import filter_options, session_filter
from tachograph.cli.options import count, json_option, option, store_options
from tachograph.cli.output import print_json, print_sections, remark

_TABLE_ROWS, _JSON_ROWS = 25, 100


@click.command("search")
@click.argument("words", nargs=-1, required=True)
@filter_options
@count("--limit", f"Default: {_TABLE_ROWS} in a table, {_JSON_ROWS} in JSON.")
@option("--mask/--no-mask", default=True, help="Mask credentials. Default: yes.")
@json_option
@store_options
def command(words: tuple[str, ...], captures: Location, **options: Any) -> int:
    """Find the messages, reasoning, arguments, results and errors that hold all the WORDS, the latest first.

    Order, letter case and accents do not matter. Put -- before a word that starts with a dash.
    """
    query = Query(" ".join(words))
    bring_up_to_date(captures)
    return with_store(captures, lambda store: _search(store, query, options))


def _search(store: Store, query: Query, options: dict[str, Any]) -> None:
    limit = options["limit"] or (_JSON_ROWS if options["as_json"] else _TABLE_ROWS)
    found = search(store, query, limit, session_filter(options), mask=options["mask"])
    if options["as_json"]:
        print_json(found.hits)
    elif found.hits:
        from tachograph.views.search import hits_section

        print_sections([hits_section(found)])
    else:
        remark(f"no text in {store.location} has all of these words")
    if found.has_more:
        remark("there are older hits; add a word or a filter, or raise --limit")
