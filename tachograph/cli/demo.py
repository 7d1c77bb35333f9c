from pathlib import Path

import click

from captures.store import Store
from tachograph.cli.options import json_option, store_options
from tachograph.cli.show import print_overview
from tachograph.overview import overview_of
from tachograph.terminal.output import remark


@click.command("demo", short_help="Record a short conversation with a simulated backend.")
@json_option
@store_options
def command(as_json: bool, captures: Path) -> None:
    """Record a small tool-using agent through the real proxy, and show the result.

    The backend is simulated: it follows a script at a set pace, and no model runs.
    """
    from proxy.server import run_loop
    from tachograph.demo import record_demo

    remark("recording against a SIMULATED backend: the figures are measured, but they describe a script, not a model")
    session = run_loop(record_demo(captures))
    with Store(captures) as store:
        print_overview(overview_of(store, session), as_json)
    remark("to record a real agent: tachograph run --backend http://127.0.0.1:11434 -- hermes chat")
