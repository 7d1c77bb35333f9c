"""What the commands do with a run's results: show them, check them against gates, and write files."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from captures.errors import StoreError
from captures.store import Location, Store
from tachograph.cli.options import json_option, option, together
from tachograph.cli.output import print_json, print_sections, write_private
from tachograph.cli.statuses import GATE_FAILED
from tachograph.cli.values import ANCHORS, GATE, NAME, WEIGHTS

if TYPE_CHECKING:
    from replay.results.receipt import Receipt


def writable(_context: click.Context, _parameter: click.Parameter, value: str | None) -> Path | None:
    """Checked before a long run, and not after it."""
    path = Path(value) if value else None
    if path and (
        path.is_dir() or not path.parent.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise click.BadParameter(f"cannot write {path}; name a file in a folder that exists")
    return path


output_options = together(
    option("--fail-if", type=GATE, multiple=True, help="Exit 3 if so: 'ttft > 10% worse', 'valid_calls < 98%'."),
    option("--save-receipt", metavar="FILE", callback=writable, help="Write the receipt, which --json prints too."),
    option("--junit", metavar="FILE", callback=writable, help="Write the gates as JUnit XML."),
    option("--markdown", metavar="FILE", callback=writable, help="Write the results as Markdown."),
    json_option,
)
ranking_options = together(
    option("--weights", type=WEIGHTS, help="Of fitness. Default: chat=0.5,speed=0.3,shortform=0.2."),
    option("--anchors", type=ANCHORS, help="Score speed between these, or `fixed`, and not within the field."),
    option("--baseline", type=NAME, help="The backend that the others' losses are against. Default: the first."),
)


def ranking_from(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("weights", "anchors", "baseline") if options.get(name)}


def conditions_from(options: dict[str, Any]) -> list[str]:
    return [gate.text for gate in options["fail_if"]]


def deliver(
    captures: Location, reference: str, options: dict[str, Any], *, is_new: bool = False
) -> tuple["Receipt", int]:
    """Prints a run's results, and writes the files that were asked for. Also returns the status of the given gates.

    `is_new` is for the command that made the run, whose gates are the run's own.
    """
    from replay.kinds import keep_failed_gates, receipt_of
    from tachograph.render.junit import junit
    from tachograph.render.markdown import markdown
    from tachograph.views.run import RunFacts, run_view

    with Store(captures) as store:
        run = store.runs.resolve(reference)
        receipt = receipt_of(store, run, ranking=ranking_from(options), gates=options["fail_if"])
    if is_new and receipt.gates:
        # The results are safe already, and must still be printed.
        with suppress(StoreError), Store(captures, write=True) as store:
            keep_failed_gates(store, receipt)
    files: dict[str, Callable[[], str]] = {
        "save_receipt": lambda: json.dumps(receipt.document(), indent=1) + "\n",
        "junit": lambda: junit(run_view(RunFacts(receipt)), " ".join(receipt.advice.sentences)),
        "markdown": lambda: markdown(run_view(RunFacts(receipt))),
    }
    for name, text in files.items():
        if options[name]:
            write_private(options[name], text())
    if options["as_json"]:
        print_json(receipt.document())
    else:
        print_run(receipt)
    return receipt, GATE_FAILED if options["fail_if"] and receipt.failed_gates else 0


def print_run(receipt: "Receipt") -> None:
    from tachograph.views.run import RunFacts, run_view

    # The gates and the verdict last, where the eye ends up.
    sections = run_view(RunFacts(receipt)).sections
    print_sections(sorted(sections, key=lambda section: (section.tone is not None, section.id == "gates")))
