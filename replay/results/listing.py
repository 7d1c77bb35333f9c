"""A run in one line."""

from typing import Any

from captures.store import Store
from captures.store.runs import Run


def run_line(store: Store, run: Run) -> dict[str, Any]:
    contract = run.details["contract"]
    return {
        "run": run.id,
        "kind": run.kind,
        "started_at": run.started_at,
        "status": store.runs.status(run),
        "backends": [backend["name"] for backend in contract["backends"]],
        "sessions": len(contract["sources"]),
        "turns": store.runs.count_rows(run.id),
        "planned_turns": planned_turns(run),
    }


def planned_turns(run: Run) -> int:
    contract = run.details["contract"]
    turns: int = contract["repeats"] * len(contract["backends"]) * sum(s["turns"] for s in contract["sources"])
    return turns
