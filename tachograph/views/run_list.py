"""The list of runs, for `runs` and the monitor."""

import shlex
from collections.abc import Iterator

from captures.errors import BadInput
from captures.masking import mask_everywhere
from captures.output import sections as ui
from captures.output import text
from captures.output.addresses import run_address
from captures.store import Store
from captures.store.runs import ListedRun, Run
from tachograph.places import options_for_clients


def runs_blocks(store: Store, runs: list[Run]) -> Iterator[ui.Block]:
    """Their table, and then how to go on with each that was interrupted."""
    listed = [store.runs.listed(run) for run in runs]
    names = ui.words("Run", "Kind", "Started", "Status")
    columns: list[ui.Heading] = [*names, "Backends", *ui.figures("Sessions or cases", drop=1), *ui.figures("Done")]
    yield ui.Table([*columns, "Gates"], list(map(_row, mask_everywhere(listed))))
    for run, one in zip(runs, listed, strict=True):
        if one.status == "interrupted" and (command := resume_command(store, run)):
            yield ui.Paragraph(["Resume: ", ui.Span(command, "code")])


def running_lines(store: Store) -> Iterator[ui.Paragraph]:
    for one in mask_everywhere([store.runs.listed(run) for run in store.runs.running()]):
        about = ui.Span(f" · {one.kind} on {_backends(one)}", "note")
        yield ui.Paragraph([_link(one), " ", *progress(one.turns, one.planned_turns), about])


def resume_command(store: Store, run: Run) -> str:
    """Empty for a kind of run that this version does not know."""
    # It loads the kinds of run, which a list of finished ones can do without.
    from replay.kinds import resume_words

    try:
        return shlex.join(["tachograph", *resume_words(run), *options_for_clients(store.location)])
    except BadInput:
        return ""


def progress(done: int, planned: int) -> list[ui.Meter | str]:
    return [ui.Meter(done, planned), f"{done} of {planned}"]


def _link(one: ListedRun) -> ui.Span:
    return ui.Span(one.run, link=run_address(one.run))


def _backends(one: ListedRun) -> str:
    return ", ".join([*one.backends[:1], *text.told_apart(one.backends)[1:]])


def _row(one: ListedRun) -> list[ui.Line]:
    done: ui.Line = str(one.turns) if one.status == "finished" else progress(one.turns, one.planned_turns)
    started, backends = text.moment(one.started_at), _backends(one)
    return [_link(one), one.kind, started, ui.status(one.status), backends, str(one.sessions), done, _gates(one)]


def _gates(one: ListedRun) -> ui.Line:
    if not one.fail_if:
        return ""
    if one.failed_gates is None:
        return ui.status("unknown" if one.status == "finished" else "pending")
    failed = [gate.condition + (f" ({gate.backend})" if one.backends[1:] else "") for gate in one.failed_gates]
    return [ui.status("FAILED"), " ", *ui.parts_of(ui.stacked(failed))] if failed else ui.status("passed")
