"""A run as one JSON document: how it was made, its results, and every row. It can be run again."""

from dataclasses import asdict, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from captures import jsonio
from captures.errors import BadInput
from captures.masking import mask_everywhere
from captures.store import Store
from captures.store.runs import Run
from replay.plan import Plan
from replay.readiness import Readiness
from replay.results.advice import advise
from replay.results.comparison import compare
from replay.results.summary import METRICS, how_far, summarise
from replay.rows import Row

RECEIPT_VERSION = 1


def receipt_of(store: Store, run: Run, *, mask: bool = True) -> dict[str, Any]:
    details, status = run.details, store.runs.status(run)
    plan = Plan.model_validate(details["contract"])
    rows = [Row(**row) for row in store.runs.rows(run.id)]
    own = {target.name: [row for row in rows if row.backend == target.name] for target in plan.backends}
    turns_of = {source.session: source.turns for source in plan.sources}
    backends = [
        {
            "name": target.name,
            "url": target.url,
            **(
                details["readiness"].get(target.name)
                or asdict(Readiness("startup_failure", "the run was interrupted before it was probed"))
            ),
            "overrides": {name: value for name, value in asdict(target.overrides).items() if value is not None},
            **summarise(own[target.name]),
            "follow": how_far(own[target.name], turns_of) if plan.follow else None,
        }
        for target in plan.backends
    ]
    comparisons = [
        {"metric": metric, "a": a, "b": b} | compare(metric, own[a], own[b], plan.margin_percent, plan.concurrency)
        for a, b in combinations([name for name in own if own[name]], 2)
        for metric in METRICS
    ]
    receipt = {
        "receipt_version": RECEIPT_VERSION,
        "run": run.id,
        "kind": run.kind,
        "status": status,
        "started_at": run.started_at,
        "ended_at": run.ended_at,
        **{name: details[name] for name in ("command", "host", "versions", "contract")},
        "advice": advise(backends, comparisons, details["recording"], status),
        "backends": backends,
        "comparisons": comparisons,
        # It ran at another time, with another cache and perhaps under another load.
        "recording": details["recording"] | {"models": details["recorded_models"], "timings_comparable": False},
        "rows": [asdict(row) for row in rows],
    }
    # An extra body field or a backend's error may hold a key.
    return dict(mask_everywhere(receipt)) if mask else receipt


def plan_from_receipt(path: Path) -> Plan:
    try:
        data = path.read_bytes()
        receipt = jsonio.as_dict(
            jsonio.loads(data.decode("utf-16") if data[:2] in (b"\xff\xfe", b"\xfe\xff") else data)
        )
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise BadInput(f"{path} is not JSON ({error}); make a receipt with `tachograph runs RUN --json`") from error
    version = jsonio.as_count(receipt.get("receipt_version"))
    if not version or receipt.get("kind") != "replay":
        raise BadInput(f"{path} is not a replay's receipt; make one with `tachograph runs RUN --json`")
    if version > RECEIPT_VERSION:
        raise BadInput(f"{path} is a version {version} receipt, from a newer Tachograph; upgrade to run it")
    plan = checked_plan(receipt.get("contract"), f"{path}: contract")
    used = {
        jsonio.as_text(b.get("name")): b.get("model")
        for b in map(jsonio.as_dict, jsonio.as_list(receipt.get("backends")))
    }
    for target in plan.backends:
        # A model that was chosen because it was the only one is part of what was run.
        target.overrides = replace(
            target.overrides, model=target.overrides.model or jsonio.as_text(used.get(target.name)) or None
        )
    return plan


def checked_plan(contract: Any, place: str) -> Plan:
    try:
        return Plan.model_validate(contract)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join([place, *map(str, first["loc"])]).lstrip(".")
        message = first["msg"].removeprefix("Value error, ")
        raise BadInput(f"{where}: {message}" if where else message) from error
