from typing import Any

import click

from captures.output.sections import Section
from captures.store import Location, Store
from tachograph.cli.options import store_options
from tachograph.cli.output import print_json, print_sections, remark
from tachograph.cli.run_output import deliver, output_options, ranking_options
from tachograph.views.run_list import runs_blocks


@click.command("runs")
@click.argument("run", required=False)
@ranking_options
@output_options
@store_options
def command(run: str | None, captures: Location, **options: Any) -> int:
    """List runs, the newest first. With RUN (`last` or the start of an id), show its results and apply any gates."""
    if not run and any(options[name] for name in ("fail_if", "junit", "markdown", "save_receipt")):
        raise click.UsageError("gates and files are for one run; name it, as in `tachograph runs last`")
    if run:
        return deliver(captures, run, options)[1]
    with Store(captures) as store:
        runs = store.runs.newest()
        if options["as_json"]:
            print_json([store.runs.listed(found) for found in runs])
        elif not runs:
            remark(f"no run is stored in {captures}; start one with `tachograph replay last --backend NAME=URL`")
        else:
            print_sections([Section("runs", "", list(runs_blocks(store, runs)))])
    return 0
