"""Which turn changed which file, by a session's snapshots."""

from pathlib import Path

from captures.errors import NotFound
from captures.snapshots.reading import Snapshots
from captures.snapshots.records import END, START, Snapshot, SnapshotError
from tachograph.views.facts import ChangedFile, FolderFacts, TurnFacts


def folder_facts(store_folder: Path, session: str, main: list[TurnFacts]) -> FolderFacts | None:
    """None for a session without snapshots."""
    snapshots, numbers = Snapshots(store_folder, session), {turn.id: turn.turn for turn in main}
    if not snapshots.log:
        return None
    log = _of_main_turns(snapshots, numbers)
    taken = [one for one in log if one.commit]
    facts = FolderFacts(
        turns_without=sorted(set(numbers.values()) - {numbers.get(one.before) for one in taken}),
        has_last=bool(taken) and taken[-1] is snapshots.log[-1] and taken[-1].before == END,
        problems=list(dict.fromkeys(one.problem for one in log if one.problem)),
    )
    spans = [span for span in _spans(log, numbers) if span[0] != span[1]]
    try:
        for (*_, turns), changes in zip(spans, snapshots.changes([span[:2] for span in spans]), strict=True):
            first, last = (turns[0], turns[-1]) if turns else (None, None)
            facts.changes += [
                ChangedFile(c.path, c.change, c.lines_added, c.lines_removed, first, last) for c in changes
            ]
        if taken and (commit := taken[-1].commit):
            facts.left_out = snapshots.left_out(commit)
    except SnapshotError as error:
        facts.is_readable = False
        facts.problems.append(str(error))
    return facts


def diff_of(store_folder: Path, session: str, main: list[TurnFacts], turn: int | None) -> str:
    """A unified diff of what changed after that turn, or from the first snapshot to the last. Raises NotFound."""
    snapshots, numbers = Snapshots(store_folder, session), {one.id: one.turn for one in main}
    if not snapshots.log:
        raise NotFound("the session has no snapshots on this machine; record one with `tachograph run --snapshots`")
    if turn is None:
        commits = snapshots.whole_run()
    else:
        spans = _spans(_of_main_turns(snapshots, numbers), numbers)
        commits = next(((earlier, later) for earlier, later, turns in spans if turns == [turn]), None)
    if commits is None:
        raise NotFound(f"the snapshot from before or after {f'turn {turn}' if turn else 'the run'} is missing")
    return snapshots.patch(*commits)


def _of_main_turns(snapshots: Snapshots, numbers: dict[str, int]) -> list[Snapshot]:
    return [one for one in snapshots.log if one.before in numbers or one.before in (START, END)]


def _spans(log: list[Snapshot], numbers: dict[str, int]) -> list[tuple[str, str, list[int]]]:
    """From each commit to the next of the same run, with the turns in between: more than one if a snapshot failed."""
    spans: list[tuple[str, str, list[int]]] = []
    earlier, turns = None, list[int]()
    for one in log:
        if one.before == START:
            earlier = None
        if one.commit:
            spans += [(earlier, one.commit, turns)] if earlier else []
            earlier, turns = one.commit, []
        if one.before in numbers:
            turns.append(numbers[one.before])
    return spans
