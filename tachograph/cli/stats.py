import click

from captures.masking import mask_everywhere
from captures.store import Location, Store
from captures.store.stats import GROUPINGS, By, stats
from tachograph.cli.damage import with_store
from tachograph.cli.filters import since_option
from tachograph.cli.options import choice, json_option, store_options
from tachograph.cli.output import print_json, print_sections, remark
from tachograph.views.stats import stats_section


@click.command("stats")
@choice("--by", *GROUPINGS, default="model", help="What a row is about. Default: model.")
@since_option
@json_option
@store_options
def command(by: By, since: float | None, as_json: bool, captures: Location) -> int:
    """Sum up the recorded turns: tokens, speed, cache hits, failed calls and lost time."""
    return with_store(captures, lambda store: _print(store, by, since, as_json))


def _print(store: Store, by: By, since: float | None, as_json: bool) -> None:
    found = mask_everywhere(stats(store.db, by, since))
    if as_json:
        print_json(found)
    elif found.rows:
        print_sections([stats_section(found)])
    else:
        remark(
            f"no {'call' if by == 'tool' else 'turn'} is recorded in {store.location}{' in that time' if since else ''}"
        )
