from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from captures.store import Store
from replay.runs import defaults
from tachograph.cli.backends import environment_without_keys
from tachograph.cli.options import count, option, together
from tachograph.cli.output import remark
from tachograph.cli.proxy_options import check_options
from tachograph.cli.running import Options, execute_run, run_options
from tachograph.cli.targets import target_options
from tachograph.cli.values import DURATION, REPEATS, SIZE

if TYPE_CHECKING:
    from replay.kinds.trial.engine import TrialEngine
    from replay.kinds.trial.plan import FirstCause

_MOST_COPIED = 2 << 30
# What only the user can give, also beside --resume and --receipt.
USERS_OWN = ("words", "suite", "check", "expect_file", "copy", "read_only", "max_copy", "no_sandbox")

trial_options = together(
    target_options(),
    option("--repeats", type=REPEATS, metavar="N", help=f"Tries on each backend. Default: {defaults.TRIES}."),
    check_options,
    option("--expect-file", type=click.Path(), multiple=True, help="A file that a try must write. Repeatable."),
    option("--timeout", type=DURATION, help="Longest time for the agent in one try. Default: 30m."),
    count("--in-a-row", f"Give the chance that this many tries all pass. Default: {defaults.IN_A_ROW}."),
    option("--copy", type=click.Path(), multiple=True, help="Give each try its own copy of this too. Repeatable."),
    option("--read-only", type=click.Path(), multiple=True, help="A part of the folder to leave uncopied. Repeatable."),
    option("--max-copy", type=SIZE, default=_MOST_COPIED, help="Refuse to copy more for a try. Default: 2GB."),
    option("--no-sandbox", is_flag=True, help="Work on copies, but let the agent write anywhere."),
    run_options,
    click.argument("words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED),
)


@click.command("trial", context_settings={"allow_interspersed_args": False})
@option("--suite", type=click.Path(path_type=Path), metavar="FILE", help="A YAML file of tasks.")
@trial_options
def command(**options: Any) -> int:
    """Run COMMAND several times on each backend, each time on a fresh copy of this folder, and count what passes.

    \b
      tachograph trial --backend http://127.0.0.1:11434 --model qwen3:8b --model gpt-oss:20b \\
          --check 'pytest -q' -- hermes chat -Q -q "Fix the failing test"

    A try passes when the check exits 0, the expected files are written, and no guard stopped it. A sandbox keeps
    its writes inside the copies. It can still read your files and use the network. {url} and {model} in COMMAND
    stand for the proxy's URL and the try's model.
    """
    return execute_run("trial", options, plan_of, equip, USERS_OWN)


def plan_of(options: Options, _: Store) -> Options:
    from tachograph.cli.trial_tasks import given_tasks

    return {"tasks": given_tasks(options), "in_a_row": options["in_a_row"]}


def equip(options: Options, engine: "TrialEngine") -> list[str]:
    from replay.kinds.trial.engine import TrialInputs
    from replay.kinds.trial.setting import Setting
    from replay.sandbox import system_sandbox
    from replay.sandbox.base import Sandbox
    from tachograph.cli.trial_tasks import approve_tasks

    base = approve_tasks(options, engine.run)
    environment = environment_without_keys(engine.plan.addresses)
    store, most = options["captures"].folder, options["max_copy"]
    sandbox = Sandbox() if options["no_sandbox"] else system_sandbox()
    settings = [Setting.of(task, base, environment, store, most, sandbox) for task in engine.tasks_from(base)]
    if options["no_sandbox"]:
        remark("warning: no sandbox. Each try works on copies, but the agent can change any of your real files")
    else:
        remark(f"{sandbox.name} confines writes to copies; the agent can still read your files and use the network")
    engine.equip(TrialInputs(settings, sandbox, _first_cause))
    again = ["--max-copy", str(most)] if most != _MOST_COPIED else []
    return [*again, "--no-sandbox"] if options["no_sandbox"] else again


def _first_cause(store: Store, session: str) -> "FirstCause | None":
    from replay.kinds.trial.plan import FirstCause
    from tachograph.views.causes import causes_in
    from tachograph.views.causes.scope import Scope
    from tachograph.views.privacy import Privacy
    from tachograph.views.session import session_facts

    # Masked first, since a sentence may quote a part of a credential. What ended a run needs no bodies.
    causes = causes_in(Scope(Privacy().applied_to(session_facts(store, session))))
    return next((FirstCause(cause.kind, cause.message, cause.fix) for cause in causes), None)
