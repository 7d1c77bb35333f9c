"""What `replay` and the benchmarks share: their common options, going back to an earlier run, and executing one."""

import os
import shlex
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from captures.masking import MASK
from captures.sessions.limits import Limits
from captures.store import Location, Store
from captures.store.runs import Run
from proxy.settings import Cuts
from replay.runs import defaults
from tachograph.cli.options import choice, command_line, count, option, source_of, store_options, together
from tachograph.cli.output import remark
from tachograph.cli.proxy_options import group_from, guard_options
from tachograph.cli.run_output import conditions_from, deliver, output_options
from tachograph.cli.statuses import INTERRUPTED
from tachograph.cli.targets import named_urls, start_commands, targets_from, with_key
from tachograph.cli.values import DURATION, POSITIVE

if TYPE_CHECKING:
    from replay.runs.engine import RunInputs
    from replay.runs.state import RunState

Options = dict[str, Any]
_READY_TIMEOUTS = "3s; 2m while it loads; 5m after its start command"
# What may be given beside --resume and --receipt, whose plan is fixed.
_NOT_THE_PLAN = (
    *("resume", "receipt", "backend", "start", "captures", "config"),
    *("fail_if", "save_receipt", "junit", "markdown", "as_json", "weights", "anchors", "baseline"),
)


run_options = together(
    count("--warmup", "Unmeasured requests to start, and one after each change of backend. Default: 1.", least=0),
    choice("--order", "alternate", "blocks", help="With blocks, backends that share a GPU load only once."),
    option("--ready-timeout", type=DURATION, help=f"Wait this long for a backend. Default: {_READY_TIMEOUTS}."),
    option("--margin", type=POSITIVE, metavar="PERCENT", help="Speeds within this are `equivalent`. Default: 5."),
    guard_options,
    option("--resume", metavar="RUN", help="Complete an interrupted run: `last`, or an id from `tachograph runs`."),
    option("--receipt", type=click.Path(path_type=Path), metavar="FILE", help="Run a receipt's contract again."),
    output_options,
    store_options,
)


def execute_run(
    kind: str,
    options: Options,
    plan: Callable[[Options, Store], Options],
    equip: Callable[[Options, Any], list[str]] = lambda options, engine: [],
    not_the_plan: tuple[str, ...] = (),
    *,
    needs_backend: bool = True,
) -> int:
    """Starts a run, or goes back to an earlier one, and returns the exit status.

    `plan` gives what a new run of this kind adds to the common fields. `equip` hands the engine what only the user
    can give, from the options in `not_the_plan`, and returns the words that a resume needs again.
    """
    from replay.kinds import kind_of
    from tachograph.cli.progress import execute

    captures, own = options["captures"], kind_of(kind)
    with Store(captures) as store:
        if options["resume"] or options["receipt"]:
            run, urls = _earlier_run(kind, store, options, not_the_plan)
        else:
            run, urls = _new_run(kind, store, options, plan, needs_backend)
    run.fail_if = conditions_from(options) or run.fail_if
    assert own.engine
    engine = own.engine(captures, run, _inputs(run, urls, options))
    starts = [word for name, start in options["start"] for word in ("--start", f"{name}={start}" if name else start)]
    again = shlex.join(["--resume", run.id, *starts, *equip(options, engine)])
    was_left_alone = execute(engine)
    if not was_left_alone and not _is_stored(captures, run.id):
        return INTERRUPTED
    receipt, status = deliver(captures, run.id, options, is_new=True)
    if receipt.status != "finished":
        remark(f"the run is not finished; what is done is kept. Go on with: tachograph {own.command} {again}")
        return status or 1 if was_left_alone else INTERRUPTED
    return status or int(not receipt.has_results)


def _is_stored(captures: Location, run: str) -> bool:
    with Store(captures) as store:
        return store.runs.find(run) is not None


def _new_run(
    kind: str, store: Store, options: Options, plan: Callable[[Options, Store], Options], needs_backend: bool
) -> tuple["RunState", dict[str, str]]:
    from replay.kinds import checked_plan, kind_of

    if not (urls := named_urls(options["backend"])) and needs_backend:
        raise click.UsageError("no backend is set; give one, such as --backend ollama=http://127.0.0.1:11434")
    own = plan(options, store)
    targets = targets_from(options, urls, own.pop("overrides", {}))
    for more in own.pop("more_backends", []):
        targets.append(more)
        urls.insert(0, (more["server"] or more["name"], more["url"]))
    chosen = {name: options.get(name) for name in ("repeats", "warmup", "order", "ready_timeout")}
    chosen |= {"margin_percent": options["margin"]}
    cuts = {name: value for name, value in asdict(group_from(Cuts, options)).items() if value}
    own_cuts = {} if source_of("cut_loops") is not ParameterSource.DEFAULT else own.get("cuts", {})
    whole = {
        **{name: value for name, value in own.items() if value is not None},
        **{name: value for name, value in chosen.items() if value is not None},
        "backends": targets,
        "cuts": asdict(defaults.CUTS) | own_cuts | cuts,
        "limits": group_from(Limits, options),
    }
    return kind_of(kind).state.start(store, kind, checked_plan(kind, whole), command_line()), dict(urls)


def _earlier_run(
    kind: str, store: Store, options: Options, not_the_plan: tuple[str, ...]
) -> tuple["RunState", dict[str, str]]:
    from replay.kinds import kind_of, load_run, plan_from_receipt

    typed = [p for p in click.get_current_context().command.params if source_of(p.name) is ParameterSource.COMMANDLINE]
    changes = [
        p.opts[0] if isinstance(p, click.Option) else f"a {p.human_readable_name.strip('[].').lower()}"
        for p in typed
        if p.name not in (*_NOT_THE_PLAN, *not_the_plan)
    ]
    if changes or (options["resume"] and options["receipt"]):
        what = (changes or ["--receipt"])[0]
        raise click.UsageError(f"an earlier run's contract is fixed, so {what} cannot be given")
    if options["resume"]:
        stored = store.runs.resolve(options["resume"])
        if stored.kind != kind:
            other = kind_of(stored.kind)
            fix = f"resume it with `tachograph {other.command} --resume {stored.id}`" if other.engine else "it is whole"
            raise click.UsageError(f"{stored.id} is a run of the kind {stored.kind}; {fix}")
        refuse_if_running(store, stored)
        run = load_run(stored)
    else:
        run = kind_of(kind).state.start(store, kind, plan_from_receipt(options["receipt"], kind), command_line())
        run.addresses_from_receipt = run.plan.addresses
        if MASK in run.plan.model_dump_json():
            remark(f"what looked like a key in the receipt's contract was masked, and is sent as {MASK}")
    # A backend of an earlier run may be at another address now.
    given = dict(named_urls(options["backend"])) if any(p.name == "backend" for p in typed) else {}
    urls = {target.server_name: target.url for target in run.plan.backends}
    if unknown := [name for name in given if name not in urls]:
        raise click.UsageError(f"the earlier run has no backend {unknown[0]!r}; its backends are {', '.join(urls)}")
    for target in run.plan.backends:
        if target.server_name in given:
            target.url = with_key(target.server_name, given[target.server_name]).root
    run.addresses_from_receipt = [name for name in run.addresses_from_receipt if name not in given]
    return run, urls | given


def refuse_if_running(store: Store, run: Run) -> None:
    if store.runs.status(run) == "running":
        raise click.UsageError(f"{run.id} is still running in another process; `tachograph runs` shows its progress")


def _inputs(run: "RunState", urls: dict[str, str], options: Options) -> "RunInputs":
    from replay.runs.engine import RunInputs

    keyed = {name: with_key(name, url, is_trusted=name not in run.addresses_from_receipt) for name, url in urls.items()}
    if os.environ.get("TACHOGRAPH_BACKEND_KEY") and not any(backend.authorization for backend in keyed.values()):
        remark("TACHOGRAPH_BACKEND_KEY is not sent in a replay or a benchmark; use TACHOGRAPH_BACKEND_KEY_<NAME>")
    given, commands = start_commands(options, urls), {}
    for target in run.plan.backends:
        if target.server_name in given:
            commands[target.name] = target.start = given[target.server_name]
        elif target.start:
            remark(f"{target.name} had a start command, which is never run from a stored run; give it with --start")
    return RunInputs({target.name: keyed[target.server_name] for target in run.plan.backends}, commands)
