"""The kinds of run. Each is a module or a folder here that defines `KIND`, and its name in `KINDS`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from captures import jsonio
from captures.errors import BadInput
from captures.jsonio import Json
from captures.masking import Masker
from captures.output.serialise import from_json
from captures.session_secrets import learn_sessions
from captures.store import Store
from captures.store.runs import FAILED_GATES, Run
from captures.textfile import read_text
from replay.results.gates import Gate
from replay.results.receipt import RECEIPT_VERSION, Receipt
from replay.runs.engine import Engine
from replay.runs.plan import Plan, Target
from replay.runs.state import RunState

KINDS = ("replay", "contract", "probe", "sweep", "tasks", "suite", "trial", "fork")


class Kind(NamedTuple):
    # The words after `tachograph` that start one.
    command: str
    plan: type[Plan]
    # None if it sends no requests.
    engine: type[Engine] | None
    receipt: Callable[[Store, Any], Receipt]
    state: type[RunState] = RunState
    # From its stored plan, the options that only the user can give again, with placeholders for their values.
    to_resume: Callable[[Json], list[str]] = lambda plan: []


def kind_of(name: str) -> Kind:
    if name not in KINDS:
        raise BadInput(f"a run of the kind {name!r} is from a newer Tachograph; upgrade to read it")
    kind: Kind = import_module(f"{__name__}.{name}").KIND
    return kind


def checked_plan(kind: str, fields: Any, place: str = "") -> Plan:
    """Raises BadInput, which names `place` and the first field that is wrong."""
    try:
        return kind_of(kind).plan.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join([place, *map(str, first["loc"])]).lstrip(".")
        message = first["msg"].removeprefix("Value error, ")
        raise BadInput(f"{where}: {message}" if where else message) from error


def plan_from_receipt(path: Path, kind: str) -> Plan:
    try:
        receipt = jsonio.as_dict(jsonio.loads_exact(read_text(path)))
    except ValueError as error:
        raise BadInput(f"{path} is not JSON ({error}); make a receipt with `tachograph runs RUN --json`") from error
    version = jsonio.as_count(receipt.get("receipt_version"))
    own = jsonio.as_text(receipt.get("kind"))
    if not version or own not in KINDS or not kind_of(own).engine:
        advice = "make one with `tachograph runs RUN --json`"
        raise BadInput(f"{path} is not a replay's receipt, nor a benchmark's; {advice}")
    if own != kind:
        advice = f"run it with `tachograph {kind_of(own).command} --receipt`"
        raise BadInput(f"{path} is the receipt of another command; {advice}")
    if version > RECEIPT_VERSION:
        raise BadInput(f"{path} is a version {version} receipt, from a newer Tachograph; upgrade to run it")
    plan = checked_plan(kind, receipt.get("contract"), f"{path}: contract")
    backends = map(jsonio.as_dict, jsonio.as_list(receipt.get("backends")))
    used = {jsonio.as_text(one.get("name")): jsonio.as_text(one.get("model")) for one in backends}
    for target in plan.backends:
        # A model that was chosen because it was the only one is part of what was run.
        target.overrides = replace(target.overrides, model=target.overrides.model or used.get(target.name) or None)
    return plan


def load_run(run: Run) -> RunState:
    plan = checked_plan(run.kind, run.details["contract"], run.id)
    return from_json(kind_of(run.kind).state, run.details | {"head": run, "plan": plan})


def resume_words(run: Run) -> list[str]:
    """Those after `tachograph`. A stored run may be anybody's, so none of its own commands is among them."""
    kind, plan = kind_of(run.kind), run.details["contract"]
    launched = {target.server_name: None for target in map(Target.model_validate, plan["backends"]) if target.start}
    starts = [word for name in launched for word in ("--start", f"{name}=COMMAND")]
    return [*kind.command.split(), "--resume", run.id, *starts, *kind.to_resume(plan)]


def keep_failed_gates(store: Store, receipt: Receipt) -> None:
    """Stores how a finished run did at its own gates, so that a list of runs need not work out any results."""
    places = {backend.name: place for place, backend in enumerate(receipt.backends)}
    with store.db.writing():
        if (run := store.runs.find(receipt.run)) and run.ended_at:
            run.details[FAILED_GATES] = [
                [one.condition, places[one.backend]] for one in receipt.gates if not one.passed
            ]
            store.runs.save(run)


def receipt_of(
    store: Store, run: Run, *, mask: bool = True, ranking: Json | None = None, gates: Sequence[Gate] = ()
) -> Receipt:
    """`ranking` has the settings that the reader has changed. Any `gates` take the place of the run's own."""
    receipt = kind_of(run.kind).receipt(store, load_run(run))
    receipt.fail_if = [gate.text for gate in gates] or receipt.fail_if
    receipt.rank(ranking or {})
    receipt.conclude()
    if not mask:
        return receipt
    learn_sources(masker := Masker(), store, receipt)
    return masker.record(receipt)


def learn_sources(masker: Masker, store: Store, receipt: Receipt) -> None:
    """A receipt quotes pieces of exchanges. Only the whole ones show which pieces are of a credential."""
    quoting = (row for row in receipt.rows if row.error or row.difference or row.differing_arguments)
    sessions = {row.session for row in quoting} | {row.source for row in receipt.rows if row.recorded_exchange}
    learn_sessions(masker, store, sorted(sessions | receipt.quoted_sessions))


def built_in_cases(kind: str) -> Any:
    text = files(f"{__name__}.{kind}").joinpath(f"{kind}.yaml").read_text(encoding="utf-8")
    return yaml.load(text, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)
