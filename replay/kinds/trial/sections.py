"""A trial's tables."""

from typing import TYPE_CHECKING

from captures.output import sections as ui
from captures.output import text
from captures.output.addresses import session_address
from replay.kinds.trial.plan import Try
from replay.results.benchmark import OUTCOMES
from replay.results.sections import PERCENT_TICKS, backends_section, more_in_the_receipt, speed_section
from replay.results.statistics import share_true

if TYPE_CHECKING:
    from replay.kinds.trial.receipt import TrialBackend, TrialReceipt

_MOST_FAILURES, _MOST_TRIES, _MOST_FILES = 30, 500, 5


def sections_of(receipt: "TrialReceipt") -> list[ui.Section]:
    details = [backends_section(receipt.backends), speed_section(receipt, receipt.sides)]
    for section in details:
        section.is_detail = True
    return [_results(receipt), _tasks(receipt), _failures(receipt), _tries(receipt), *details]


def _results(receipt: "TrialReceipt") -> ui.Section:
    def row(one: "TrialBackend") -> list[ui.Line]:
        passed = f"{one.passed.count} of {one.passed.of}" + (f", {one.undecided} undecided" if one.undecided else "")
        counts = (one.try_prompt_tokens, one.try_completion_tokens)
        return [
            one.name,
            passed if one.tries else ui.status(one.status),
            str(one.pass_rate or text.UNKNOWN),
            *([f"{text.ESTIMATE}{one.pass_k}" if one.pass_k else text.UNKNOWN] if in_a_row else []),
            text.marked(text.seconds(one.median_try_s), one.suspect_tries),
            " / ".join(text.count(None if count is None else round(count)) for count in counts),
            str(one.tool_errors) if one.turns else text.UNKNOWN,
        ]

    # One in a row is the pass rate again.
    in_a_row = [f"{receipt.in_a_row} in a row"] if receipt.in_a_row > 1 else []
    figures = ui.figures("Passed", "Pass rate", *in_a_row, "Time", "Tokens in / out", "Tool errors")
    lanes = [
        ui.Lane(one.name, point=100 * rate.value, interval=(100 * rate.low, 100 * rate.high))
        for one in receipt.backends
        if (rate := one.pass_rate)
    ]
    chart = ui.Charts([ui.Lanes("", "percent of tries passed, with its 95% interval", lanes, PERCENT_TICKS)])
    note = " ".join(
        [
            "Brackets hold 95% intervals.",
            *(f'"{name}" estimates the chance that so many tries of a task all pass.' for name in in_a_row),
            "Of the tries, time is the median, tokens are the mean, and tool errors are the sum.",
        ]
    )
    table = ui.Table(["Backend", *figures], list(map(row, receipt.backends)))
    return ui.table_section("results", "Results", table, note, charts=chart, place=ui.Place.TOP)


def _tasks(receipt: "TrialReceipt") -> ui.Section:
    def passes(backend: str, task: str) -> str:
        share = share_true(one.passed for one in receipt.tries_of(backend) if one.source == task)
        return f"{share.count} of {share.of}" if share.of else text.UNKNOWN

    names, tasks = [one.name for one in receipt.backends], receipt.plan.source_names
    rows = [[task, *(passes(name, task) for name in names)] for task in tasks] if len(tasks) > 1 else []
    return ui.table_section("tasks", "Tasks", ui.Table(["Task", *ui.figures(*names)], rows))


def _failures(receipt: "TrialReceipt") -> ui.Section:
    failed = [one for one in receipt.results if not one.passed]
    rows: list[list[ui.Line]] = [
        [one.backend, _name(receipt, one), one.detail or one.mode or "", _cause(one)] for one in failed[:_MOST_FAILURES]
    ]
    session = next(filter(None, (one.facts.get("session") for one in failed)), None)
    notes = [more_in_the_receipt(len(failed[_MOST_FAILURES:])), session and f"More: tachograph explain {session}"]
    table = ui.Table(["Backend", *ui.words("Try"), "Why", "First cause"], rows)
    return ui.table_section("failures", "Tries that did not pass", table, text.listed(notes, " "), place=ui.Place.TOP)


def _tries(receipt: "TrialReceipt") -> ui.Section:
    rows: list[list[ui.Line]] = [
        [
            *(
                one.backend,
                _name(receipt, one),
                ui.status(OUTCOMES[one.passed]),
                text.marked(text.seconds(one.wall_s), one.is_suspect),
            ),
            *(str(len(one.requests)), text.count(one.facts.get("tool_errors")), _changes(one)),
        ]
        for one in receipt.results[:_MOST_TRIES]
    ]
    figures = ui.figures("Time", "Turns", "Tool errors")
    table = ui.Table(["Backend", *ui.words("Try", "Result"), *figures, "Files changed"], rows, failures_first=True)
    return ui.table_section(
        "tries",
        "Tries",
        table,
        more_in_the_receipt(len(receipt.results[_MOST_TRIES:])),
        is_detail=True,
        place=ui.Place.LISTS,
    )


def _name(receipt: "TrialReceipt", one: Try) -> ui.Span:
    session, task = one.facts.get("session"), f"{one.source} " if len(receipt.plan.source_names) > 1 else ""
    return ui.Span(f"{task}#{one.repeat}", link=session_address(session) if session else "")


def _changes(one: Try) -> str:
    if (count := one.facts.get("files_changed")) is None:
        return text.UNKNOWN
    paths = [change.path for change in one.facts.get("changes", [])[:_MOST_FILES]]
    return text.listed([*paths, count > len(paths) and f"{count - len(paths):,} more"]) or "none"


def _cause(one: Try) -> str:
    if cause := one.facts.get("cause"):
        # The column before it has said the rest.
        return text.listed([cause.kind, cause.kind != one.mode and cause.message], ": ")
    return "none found" if one.requests else text.UNKNOWN
