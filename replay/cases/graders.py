"""Grades one turn's answer without a model.

`exact` ignores case, spacing around commas, a leading "the", markup and a closing . or !, and how a formula is typed,
but accents count. A pattern is case-sensitive, and curly quotes, dashes and no-break spaces also match their plain
forms. Unless it is strict, `schema` tries the whole reply, its last code fence and then its longest object or array,
and repairs nothing.
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any

from captures import jsonio
from captures.checks.schemas import BadSchema, TimeBudget, violations
from captures.wire.request import ToolCall
from replay.cases import final_answer, magnitudes, numbers, patterns
from replay.cases.arguments import mismatch, show
from replay.cases.model import Expect, ExpectedCall

# The case's own pattern or schema was too costly, which says nothing of the answer.
GRADER_ERROR = "grader_error"
_FENCED = re.compile(r"```\w*")
_MOST_JSON_STARTS = 200

# A failure mode and its detail. The mode is None for a pass.
_Verdict = tuple[str | None, str]


@dataclass(frozen=True, slots=True)
class Answer:
    # The visible content of the turn's last reply.
    text: str
    # The calls of each reply of the turn, in order.
    steps: list[list[ToolCall]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Grade:
    grader: str
    passed: bool
    mode: str | None
    detail: str


def grade(expect: Expect, answer: Answer, prompt: str = "") -> list[Grade]:
    """One grade for each grader that the expectation uses. Calls come first: a wrong call explains a wrong text."""
    text = final_answer.visible(jsonio.clean(answer.text))
    grades = [] if expect.calls is None else [_run("calls", _calls, expect, answer.steps)]
    for name, used, grader in (
        ("exact", bool(expect.exact), _exact),
        ("pattern", bool(expect.pattern or expect.not_pattern), _pattern),
        ("numeric", expect.number is not None, partial(_numeric, prompt=prompt)),
        ("schema", expect.schema is not None, _schema),
    ):
        if used:
            silence = Grade(name, False, "no_answer", "expected an answer, got no visible text")
            grades.append(_run(name, grader, expect, text) if text else silence)
    return grades


def _run(name: str, grader: Callable[[Expect, Any], _Verdict], expect: Expect, given: Any) -> Grade:
    try:
        mode, detail = grader(expect, given)
    except patterns.TooCostly as error:
        mode, detail = GRADER_ERROR, str(error)
    except BadSchema as error:
        mode, detail = GRADER_ERROR, f"the case's schema cannot judge this answer: {error}"
    return Grade(name, mode is None, mode, jsonio.shorten(detail, 300))


def _exact(expect: Expect, text: str) -> _Verdict:
    wanted = f"expected {' or '.join(map(show, expect.exact[: 2 if expect.distractors else None]))}"
    if text in (accepted.strip() for accepted in expect.exact):
        return None, f"{wanted}, got {show(text)}"
    readings = final_answer.candidates(text)
    folded = set(map(final_answer.fold, expect.exact))
    known = folded | set(map(final_answer.fold, expect.distractors))
    named = next((reading for reading in readings if final_answer.fold(reading) in known), None)
    right = named if named is not None and final_answer.fold(named) in folded else None
    if expect.strict:
        return "wrong_answer" if right is None else "wrong_format", f"{wanted} and nothing else, got {show(text)}"
    return "wrong_answer" if right is None else None, f"{wanted}, got {show(named or readings[0])}"


def _pattern(expect: Expect, text: str) -> _Verdict:
    spellings = list({text: None, final_answer.plain_typography(text): None})
    hits = {pattern: patterns.search(pattern, *spellings) for pattern in expect.pattern + expect.not_pattern}
    for pattern in expect.pattern:
        if hits[pattern] is None:
            return "wrong_answer", f"expected a match of /{jsonio.shorten(pattern, 120)}/, got {show(text)}"
    for pattern in expect.not_pattern:
        if (hit := hits[pattern]) is not None:
            return "forbidden_text", f"expected no match of /{jsonio.shorten(pattern, 120)}/, got {show(hit)}"
    return None, "every pattern holds"


def _numeric(expect: Expect, text: str, prompt: str) -> _Verdict:
    # Through text, so that 0.1 is one tenth and a value on the edge of the tolerance passes.
    target = Fraction(str(expect.number))
    if isinstance(expect.tolerance, str):
        allowed = abs(target) * Fraction(expect.tolerance.rstrip("% ")) / 100
    else:
        rounding = abs(target) / 10**12 if isinstance(expect.number, float) else Fraction(0)
        allowed = Fraction(str(expect.tolerance)) or rounding
    wanted = f"expected {expect.wanted_number}"
    number = numbers.whole(text) if expect.strict else numbers.final(text)
    if number is None:
        return "wrong_format", f"{wanted}, got no single number in {show(text[-80:])}"
    values = [number.value, number.value / 100] if number.is_percentage else [number.value]
    if number.has_magnitude:
        values += [number.value / unit for unit in magnitudes.asked_in(prompt)]
    passed = any(abs(value - target) <= allowed for value in values)
    return None if passed else "wrong_answer", f"{wanted}, got {number.written}"


def _schema(expect: Expect, text: str) -> _Verdict:
    for source in [text] if expect.strict else [text, *_FENCED.split(text)[1::2][-1:], *_embedded_json(text)]:
        try:
            value = jsonio.loads_exact(source.strip(), strict=True)
        except ValueError:
            continue
        if broken := violations(expect.schema, value, len(source), TimeBudget()):
            return "schema_violation", f"{broken[0].path}: {broken[0].message}; got {show(value)}"
        return None, "valid against the schema"
    return "wrong_format", f"expected JSON{' and nothing else' if expect.strict else ''}, got {show(text)}"


def _embedded_json(text: str) -> list[str]:
    """The longest object or array in prose. A sound part of a broken one does not count."""
    found, position = [], 0
    for _ in range(_MOST_JSON_STARTS):
        if not (opening := re.compile(r"[{\[]").search(text, position)):
            break
        with suppress(RecursionError, ValueError):
            position = json.JSONDecoder().raw_decode(text, opening.start())[1]
            found.append(text[opening.start() : position])
            continue
        if re.compile(r"[{\[]\s*[\"'{\[]").match(text, opening.start()):
            return []
        position = opening.end()
    return sorted(found, key=len)[-1:]


def _calls(expect: Expect, steps: list[list[ToolCall]]) -> _Verdict:
    wanted = expect.calls or []
    steps = steps[:1] if expect.first_step_only else steps
    made = [call for step in steps for call in step]
    summary = f"expected {_names(wanted)}, got {_names(made)}"
    if wanted and not made:
        return "no_call", summary
    reasons = [[_why_not(one, call, expect.loose_text) for call in made] for one in wanted]
    fits = [[index for index, reason in enumerate(row) if reason is None] for row in reasons]
    owners = _pair(fits)
    spare = [index for index in range(len(made)) if index not in owners]
    if unmet := [row for row in range(len(wanted)) if row not in owners.values()]:
        if not Counter(wanted[row].name for row in unmet) - Counter(made[index].name for index in spare):
            name = wanted[unmet[0]].name
            nearest = next(index for index in spare if made[index].name == name)
            return "wrong_arguments", f"{name}: {reasons[unmet[0]][nearest]}"
        if {call.name for call in made} - {one.name for one in wanted}:
            return "wrong_tool", summary
        return "missing_call", summary
    if spare and not expect.other_calls:
        return "needless_call", summary
    if expect.order != "any" and not _in_order(fits):
        shown = ", ".join(f"{call.name}({show(call.parsed_arguments())})" for call in made)
        return "wrong_order", f"expected {_names(wanted)} in the case's order, got {shown}"
    if expect.order == "one_a_step" and (crowded := next((step for step in steps if len(step) > 1), None)):
        return "wrong_order", f"expected one call a reply, got {_names(crowded)} at once"
    return None, "the expected calls" if wanted else "no call, as expected"


def _names(calls: list[ExpectedCall] | list[ToolCall]) -> str:
    return ", ".join("any call" if call.name == "*" else call.name for call in calls) or "no call"


def _why_not(wanted: ExpectedCall, call: ToolCall, loose_text: bool) -> str | None:
    if wanted.name not in (call.name, "*"):
        return "another tool"
    given = call.parsed_arguments()
    if given is None:
        return f"expected a JSON object, got {show(call.arguments)}"
    return None if wanted.arguments is None else mismatch(wanted.arguments, given, loose_text=loose_text)


def _pair(fits: list[list[int]]) -> dict[int, int]:
    """A largest matching, from call to expectation. First come, first served fails when alternatives overlap."""
    owners: dict[int, int] = {}

    def place(row: int, tried: set[int]) -> bool:
        for index in fits[row]:
            if index not in tried:
                tried.add(index)
                if index not in owners or place(owners[index], tried):
                    owners[index] = row
                    return True
        return False

    for row in range(len(fits)):
        place(row, set())
    return owners


def _in_order(fits: list[list[int]]) -> bool:
    last = -1
    for row in fits:
        if not (later := [index for index in row if index > last]):
            return False
        last = later[0]
    return True
