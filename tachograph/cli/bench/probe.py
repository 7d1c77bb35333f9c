from typing import Any

import click

from captures.store import Store
from tachograph.cli.options import option
from tachograph.cli.running import execute_run, run_options
from tachograph.cli.targets import target_options
from tachograph.cli.values import COUNT, NAMES


@click.command("probe", short_help="Find out whether an endpoint is fit for Hermes.")
@target_options("model", "temperature", "seed", "max_tokens", "extra_body")
@option("--depth", type=COUNT, help="Tokens over which the sentinel must be recalled. Default: 60000.")
@option("--skip", type=NAMES, help="Probes to leave out, such as recall,context.")
@run_options
def command(**options: Any) -> int:
    """Try what Hermes needs of a backend, and say what to change for each failure.

    \b
      tachograph bench probe --backend http://127.0.0.1:11434 --model qwen3:8b --fail-if unfit
    """
    return execute_run("probe", options, _plan)


def _plan(options: dict[str, Any], _: Store) -> dict[str, Any]:
    from replay.kinds import built_in_cases

    probes, skipped = {probe["id"]: probe for probe in built_in_cases("probe")}, options["skip"] or []
    if unknown := [name for name in skipped if name not in probes]:
        raise click.UsageError(f"there is no probe {unknown[0]!r}; choose from {', '.join(probes)}")
    return {
        "probes": [probe for name, probe in probes.items() if name not in skipped],
        "skipped": [name for name in skipped if probes[name].get("essential", True)],
        "depth": options["depth"],
        "overrides": {"temperature": 0},
        "cuts": {"cut_loops": True},
    }
