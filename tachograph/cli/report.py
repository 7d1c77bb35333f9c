import re
from pathlib import Path
from typing import Any

import click

from captures.output.text import one_line
from captures.store import Location, Store
from tachograph.cli.damage import with_store
from tachograph.cli.options import json_option, option, session_argument, store_options, switch
from tachograph.cli.output import json_pieces, print_json, write_private
from tachograph.cli.run_output import ranking_from, ranking_options, writable
from tachograph.views.privacy import Privacy


@click.command("report")
@session_argument("reference", metavar="[SESSION_OR_RUN]", default="last")
@option("--output", "-o", metavar="FILE", callback=writable, help="Ends in .html (the default), .md, .json or .csv.")
@switch("--redact", "Leave out all conversation text, and keep the figures.")
@option("--mask/--no-mask", default=True, help="Mask credentials. Default: yes.")
@ranking_options
@json_option
@store_options
def command(output: Path | None, captures: Location, **options: Any) -> int:
    """Write a self-contained report on a session or a run. The last run is `last-run`."""
    if output and output.suffix.lower() not in (".html", ".htm", ".md", ".markdown", ".json", ".csv"):
        raise click.UsageError(f"the ending of {output.name} names no format; use .html, .md, .json or .csv")
    return with_store(captures, lambda store: _write(store, output, options))


def _write(store: Store, output: Path | None, options: dict[str, Any]) -> None:
    from tachograph.render.csv import csv_text
    from tachograph.render.html import html_pieces
    from tachograph.render.markdown import markdown
    from tachograph.views.report import report_of

    privacy, as_json = Privacy(options["redact"], options["mask"]), options["as_json"]
    report = report_of(store, options["reference"], privacy, ranking_from(options))
    if output and output.suffix.lower() == ".json":
        write_private(output, json_pieces(report.document(), indent=1))
    elif output or not as_json:
        view = report.view()
        output = output or Path("tachograph-" + re.sub(r"[^\w-]+", "-", view.title)[:60] + ".html")
        lay_out = {".md": markdown, ".markdown": markdown, ".csv": csv_text}.get(output.suffix.lower())
        write_private(output, lay_out(view) if lay_out else html_pieces(view))
    if as_json:
        print_json(report.document())
    else:
        print(one_line(str(output)))
