from pathlib import Path
from typing import Any

import click

from captures.errors import NotFound
from captures.output.text import plural
from captures.store import Location, Store
from tachograph.cli.options import command_line, option, session_argument, store_options
from tachograph.cli.output import remark
from tachograph.cli.run_output import conditions_from, deliver, output_options, ranking_options
from tachograph.cli.values import NAME, POSITIVE


@click.group("scores")
def command() -> None:
    """Put the scores of an outside suite beside the timing and the findings of its traffic.

    \b
      tachograph run --backend http://127.0.0.1:8080 -- tool-eval-bench run --base-url {url} --json-file scores.json
      tachograph scores import scores.json
    """


@command.command("import", short_help="Attach a file of scores to a session.")
@click.argument("file", type=click.Path(path_type=Path))
@session_argument(required=False)
@option("--alone", is_flag=True, help="Attach it to no session: each model in the file is ranked by its scores alone.")
@option("--only-model", type=NAME, help="Take only this model's rows.")
@option("--name", type=NAME, help="What the ranking calls it. Default: the model.")
@option("--out-of", type=POSITIVE, help="The full score, where it is not 1 or a percentage.")
@ranking_options
@output_options
@store_options
def import_scores(file: Path, session: str | None, alone: bool, captures: Location, **options: Any) -> int:
    """Read tool-eval-bench's JSON, or a table of task, category and score, into SESSION (default: last).

    A task that the session has a score for already gets the new one, and its other tasks stay.
    """
    from replay.cases.scores import read_scores
    from replay.kinds.suite import Asked, attach, without_session

    read, wanted = read_scores(file, options["out_of"]), options["only_model"]
    scores = read.scores
    for note in read.notes:
        remark(note)
    models = list(dict.fromkeys(score.model or "(none)" for score in scores))
    if wanted and not (scores := [score for score in scores if score.model == wanted]):
        raise click.UsageError(f"{file} has no model {wanted!r}; it has {', '.join(models)}")
    if alone and session:
        raise click.UsageError("give a session or --alone, but not both")
    if len(models) > 1 and not (alone or wanted):
        fix = "choose this session's with --only-model, or rank them all with --alone"
        raise click.UsageError(f"{file} has the scores of {', '.join(models)}; {fix}")
    with Store(captures) as store:
        if not (alone or session or store.catalog.exact("last")):
            raise NotFound(f"no session is recorded in {captures}; --alone imports the scores without one")
        session = None if alone else store.catalog.resolve(session or "last")
    with Store(captures, write=True) as store:
        if session:
            run = attach(store, session, scores, options["name"], Asked(command_line(), conditions_from(options)))
            remark(f"attached {plural(len(scores), 'score')} to {store.catalog.label_of(session) or session}")
        else:
            run = without_session(store, scores, options["name"], Asked(command_line(), conditions_from(options)))
    return deliver(captures, run.id, options, is_new=True)[1]


@command.command("rank", short_help="Rank sessions by their attached scores.")
@session_argument("references", metavar="SESSION_OR_RUN...", nargs=-1, required=True)
@ranking_options
@output_options
@store_options
def rank(references: tuple[str, ...], captures: Location, **options: Any) -> int:
    """Put the scores of several sessions, or of earlier imports, side by side in a new run."""
    from replay.kinds.suite import Asked, combine
    from replay.ranking.scores import suite_of

    with Store(captures) as store:
        runs = {}
        for reference in references:
            is_run = store.names_a_run(reference)
            run = store.runs.resolve(reference) if is_run else suite_of(store, store.catalog.resolve(reference))
            if run is None:
                fix = f"attach some with `tachograph scores import FILE {reference}`"
                raise NotFound(f"{reference} has no scores; {fix}")
            runs[run.id] = run
    with Store(captures, write=True) as store:
        run = combine(store, list(runs.values()), Asked(command_line(), conditions_from(options)))
    return deliver(captures, run.id, options, is_new=True)[1]
