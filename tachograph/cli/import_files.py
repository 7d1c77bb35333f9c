import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from captures.errors import BadInput, StoreError
from captures.output.serialise import to_json
from captures.output.text import one_line, plural
from captures.search.indexing import bring_up_to_date
from captures.store import Location, Store
from tachograph.cli.format_options import api_option, ending_with_cleanup, format_option
from tachograph.cli.options import json_option, store_options, switch
from tachograph.cli.output import print_json, remark

if TYPE_CHECKING:
    from tachograph.formats.transfer.intake import Intake

_SESSIONS_NAMED = 5
# Another import, a prune or a busy proxy may hold the store for a while.
_LOCK_WAIT_S = 60


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(allow_dash=True))
@format_option("read", "Default: by each file's content.")
@switch("--one-session", "Make one session of each file from another program. Default: one for each conversation.")
@api_option("The API of the lines in a requests file. Default: by their fields.")
@json_option
@store_options
def command(files: tuple[str, ...], as_json: bool, captures: Location, **options: Any) -> None:
    """Add the sessions in each FILE to the store; `-` is stdin.

    If any file has a fault, none is imported. Importing a file again changes nothing.
    """
    from tachograph.formats.transfer.intake import Intake, stage, staged_items
    from tachograph.formats.transfer.source import Source

    with ending_with_cleanup(), tempfile.TemporaryDirectory(prefix="tachograph-import-") as scratch:
        staged: list[tuple[Source, Path]] = []
        try:
            for number, name in enumerate(files):
                source = Source(name, Path(scratch), api=options["api"], is_one_session=options["one_session"])
                staged.append((source, Path(scratch, str(number))))
                stage(source, options["format"], staged[-1][1])
        except BadInput as error:
            raise BadInput(f"{error}. Nothing was imported") from error
        with Store(captures, write=True, wait_s=_LOCK_WAIT_S) as store:
            intake = Intake(store)
            try:
                results = [
                    {"file": source.name, "format": source.format, "left_out": dict(source.left_out)}
                    | {"unreadable": source.unreadable}
                    | to_json(intake.take(staged_items(path)))
                    for source, path in staged
                ]
            except BaseException:
                _take_back(intake)
                raise
            if as_json:
                print_json(results)
            else:
                for result in results:
                    _tell(store, result)
        for source in (source for source, _ in staged if source.unreadable):
            remark(
                f"warning: {source.name} has {plural(source.unreadable, 'request')} whose body is not a JSON object,"
                f" kept with no conversation; the first is at {source.first_unreadable}"
            )
    bring_up_to_date(captures)


def _take_back(intake: "Intake") -> None:
    remark("the import did not finish; run it again to finish it")
    try:
        kept = intake.undo()
    except StoreError as error:
        remark(f"what it had stored by then stays, in whole exchanges: {error}")
        return
    remark("the sessions and runs that hold only what it brought are removed again")
    for session, count in list(kept.items())[:_SESSIONS_NAMED]:
        remark(f"session {session} keeps the {plural(count, 'exchange')} that it gained")
    if (more := len(kept) - _SESSIONS_NAMED) > 0:
        remark(f"and likewise {plural(more, 'more session')}")


def _tell(store: Store, result: dict[str, Any]) -> None:
    sessions, there = result["sessions"], result["already_there"]
    counts = f"added {plural(result['added'], 'exchange')}" + (f"; {there:,} already there" if there else "")
    print(one_line(f"{result['file']} ({result['format']}): {counts}"))
    for run in result["runs"]:
        print(one_line(f"  {run}"))
    for session in sessions[:_SESSIONS_NAMED]:
        print(one_line(f"  {session}  {store.catalog.label_of(session) or ''}".rstrip()))
    if more := len(sessions[_SESSIONS_NAMED:]):
        print(f"  and {plural(more, 'more session')}")
    for which, number in result["left_out"].items():
        remark(f"left out {plural(number, 'request')} {which}")
    for theirs, ours in result["renamed"].items():
        remark(f"session {theirs} is {ours} in this store")
    if samples := result["samples_left_out"]:
        remark(
            f"left out {plural(samples, 'telemetry sample')}, because this store has others for that time from a"
            " machine of the same name; import into a store of its own to see them"
        )
