"""Conditions that fail a CI job. One that cannot be measured fails too."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from captures.output.text import why_suspect

if TYPE_CHECKING:
    from replay.results.receipt import BackendResults, Receipt

_TIMED = {"ttft": "ttft_s", "decode": "decode_tok_s", "duration": "duration_s"}
_RATES = {
    "valid_calls": ("valid_calls", "rate"),
    "pass_rate": ("passed", "rate"),
    "cache_hits": ("cache_hits", "rate"),
    "same_decision": ("agreement", "decision", "rate"),
    "same_tool": ("agreement", "tool", "rate"),
    "same_arguments": ("agreement", "arguments", "rate"),
}
# A request that failed has failed its case, so these need no other gate beside them.
_OF_CASES = ("passed", "fit")
_NUMBER = r"(\d+(?:\.\d+)?)"
_RELATIVE = re.compile(rf"({'|'.join(_TIMED)})\s*>\s*{_NUMBER}\s*%\s*worse")
_SPEED = re.compile(rf"({'|'.join(_TIMED)})_(p50|p95|p99|max)\s*([<>])\s*{_NUMBER}\s*(ms|s)?")
_RATE = re.compile(rf"({'|'.join(_RATES)})\s*([<>])\s*{_NUMBER}\s*%")
_FAILED = re.compile(r"failed\s*>\s*(\d+)")


@dataclass(frozen=True, slots=True)
class Gate:
    text: str
    # Where the figure is in a backend's results. For a relative gate, the metric of the comparison.
    path: tuple[str, ...]
    fails_above: bool
    limit: float
    is_percent: bool = False
    is_relative: bool = False


@dataclass(frozen=True, slots=True)
class GateResult:
    condition: str
    backend: str
    passed: bool
    detail: str


def parse_gate(written: str) -> Gate:
    text = " ".join(written.lower().split())
    if match := _RELATIVE.fullmatch(text):
        return Gate(text, (_TIMED[match[1]],), True, float(match[2]), is_percent=True, is_relative=True)
    if (match := _SPEED.fullmatch(text)) and not (match[1] == "decode" and match[5]):
        limit = float(match[4]) / (1000 if match[5] == "ms" else 1)
        return Gate(text, (_TIMED[match[1]], match[2]), match[3] == ">", limit)
    if match := _RATE.fullmatch(text):
        return Gate(text, _RATES[match[1]], match[2] == ">", float(match[3]), is_percent=True)
    if match := _FAILED.fullmatch(text):
        return Gate(text, ("failed",), True, int(match[1]))
    if text == "unfit":
        return Gate(text, ("fit",), False, 1)
    examples = "'ttft > 10% worse', 'valid_calls < 98%', 'pass_rate < 90%', 'duration_p95 > 30s' or 'failed > 0'"
    raise ValueError(f"{written!r} is not a condition; write one such as {examples}")


def apply_gates(gates: list[Gate], receipt: "Receipt") -> list[GateResult]:
    """A relative gate compares each later backend with the first."""
    failures_are_gated = any(gate.path == ("failed",) for gate in gates)
    return [
        GateResult(gate.text, backend.name, *_check(gate, receipt, backend, failures_are_gated))
        for gate in gates
        for backend in (gate.is_relative and receipt.backends[1:]) or receipt.backends
    ]


def _check(gate: Gate, receipt: "Receipt", backend: "BackendResults", failures_are_gated: bool) -> tuple[bool, str]:
    if backend.status != "ok":
        return False, f"the backend did not start: {backend.reason}"
    if receipt.status != "finished":
        return False, "the run is not finished"
    if backend.failed and gate.path[0] not in _OF_CASES and not failures_are_gated:
        return False, f"{backend.failed} turns failed; a gate such as 'failed > 2' allows some"
    if gate.path[0] == "passed" and (undecided := getattr(backend, "undecided", 0)):
        return False, f"{undecided} of its cases stayed undecided"
    if (value := _worsening(gate, receipt, backend.name) if gate.is_relative else _figure(gate, backend)) is None:
        is_timed = gate.path[0] in _TIMED.values()
        return False, "it could not be measured" + (why_suspect(backend.suspect_reasons) if is_timed else "")
    passed = not (value > gate.limit if gate.fails_above else value < gate.limit)
    if gate.path == ("fit",):
        return passed, "it is fit" if passed else "it is not fit"
    against = f" against {receipt.backends[0].name}" if gate.is_relative else ""
    return passed, f"measured {value:.4g}{'%' if gate.is_percent else ''}{against}"


def _figure(gate: Gate, found: Any) -> float | None:
    """None for a figure that this kind of run does not have."""
    for step in gate.path:
        found = getattr(found, step, None)
    return None if found is None else round(float(found) * (100 if gate.is_percent else 1), 9)


def _worsening(gate: Gate, receipt: "Receipt", backend: str) -> float | None:
    wanted = (gate.path[0], receipt.backends[0].name, backend)
    ratio = next((c.ratio for c in receipt.comparisons if (c.metric, c.a, c.b) == wanted), None)
    return None if ratio is None else 100 * (1 - ratio if gate.path[0] == "decode_tok_s" else ratio - 1)
