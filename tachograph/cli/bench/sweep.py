from typing import Any

import click
from click.core import ParameterSource

from tachograph.cli.options import choice, option, source_of
from tachograph.cli.running import execute_run, run_options
from tachograph.cli.targets import target_options
from tachograph.cli.values import COUNTS, COUNTS_FROM_ZERO, REPEATS

_NEAREST_FIRST = (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT, ParameterSource.DEFAULT_MAP)


@click.command("sweep", short_help="Measure speed over depth, prompt, output and concurrency.")
@target_options("model", "temperature", "seed", "extra_body")
@option("--depth", type=COUNTS_FROM_ZERO, default="0", help="Tokens of context before the prompt. Default: 0.")
@option("--prompt", type=COUNTS, default="2048", help="Tokens of prompt. Default: 2048.")
@option("--output", type=COUNTS, default="128", help="Tokens of output. Default: 128.")
@option("--concurrency", type=COUNTS, default="1", help="Requests at once. Default: 1.")
@option("--repeats", type=REPEATS, default=3, metavar="N", help="Measurements of each cell. Default: 3.")
@option("--runs", type=REPEATS, metavar="N", help="Another name for --repeats.")
@choice("--cache", "cold", "warm", help="warm sends the depth ahead, to be cached. Default: cold.")
@run_options
def command(**options: Any) -> int:
    """Measure each combination of the four sizes. Each takes a list, such as 0,4096,16k.

    \b
      tachograph bench sweep --backend llama=http://127.0.0.1:8080 --depth 0,8k,32k --concurrency 1,4
    """
    sizes = {"depths": "depth", "prompts": "prompt", "outputs": "output", "concurrencies": "concurrency"}
    plan = {name: options[given] for name, given in (sizes | {"cache": "cache"}).items()}
    # Whichever was given nearer to the command line counts.
    given = [name for source in _NEAREST_FIRST for name in ("runs", "repeats") if source_of(name) is source]
    options["repeats"] = options[given[0] if given else "repeats"]
    return execute_run("sweep", options, lambda *_: plan)
