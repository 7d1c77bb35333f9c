from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from captures.store import Store
from tachograph.cli.options import option
from tachograph.cli.running import Options, execute_run
from tachograph.cli.targets import backend_tables, named_urls, parsed_backend, targets_from
from tachograph.cli.trial import USERS_OWN, equip, trial_options
from tachograph.cli.values import COUNTS

if TYPE_CHECKING:
    from replay.kinds.fork.point import ForkPoint

_EXAMPLE = 'tachograph fork last --turn 6 --check ./verify.sh -- hermes chat -Q -q "Write report.md"'


class _Fork(click.Command):
    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        """Click drops the `--`, which alone tells the session from the command."""
        context.meta["command_words"] = len(words) - words.index("--") - 1 if "--" in words else 0
        return super().parse_args(context, words)

    def collect_usage_pieces(self, context: click.Context) -> list[str]:
        return ["[SESSION]", *super().collect_usage_pieces(context)]


@click.command("fork", cls=_Fork)
@option(
    "--turn", type=COUNTS, multiple=True, help="The first turn to ask anew, as `show` numbers it. Or several: 2,4,6."
)
@option("--control/--no-control", default=True, help="Also try the recorded backend, if it answers. Default: yes.")
@trial_options
def command(**options: Any) -> int:
    """Go on live from a turn of SESSION, with the files and the history of that turn, and count what passes.

    \b
      tachograph run --snapshots -- hermes chat -Q -q "Write report.md"
      tachograph fork last --turn 6 --backend big=http://127.0.0.1:8080 --check ./verify.sh \\
          -- hermes chat -Q -q "Write report.md"

    COMMAND is the one that was recorded. No earlier tool runs again, and each try works on copies, as in a trial.
    A shell's `cd` and `export` cannot be restored, and the model is told so.
    """
    split = len(options["words"]) - click.get_current_context().meta["command_words"]
    references, options["words"] = options["words"][:split], options["words"][split:]
    if references[1:]:
        raise click.UsageError(f"give one session, and put the command after --, as in `{_EXAMPLE}`")
    if references and (options["resume"] or options["receipt"]):
        raise click.UsageError("an earlier run's contract is fixed, so a session cannot be given")
    options["session"] = references[0] if references else "last"
    return execute_run("fork", options, _plan, equip, USERS_OWN, needs_backend=False)


def _plan(options: Options, store: Store) -> Options:
    from replay.kinds.fork.plan import ForkTurn
    from replay.kinds.fork.point import Recording
    from tachograph.cli.trial_tasks import given_tasks

    session = store.catalog.resolve(options["session"])
    recording = Recording(store, session)
    if not (numbers := sorted({number for given in options["turn"] for number in given})):
        raise click.UsageError(f"no turn is given; add --turn N, which `tachograph show {options['session']}` lists")
    points = list(map(recording.point, numbers))
    if not options["words"]:
        raise click.UsageError(f"no command is given; put the recorded one after --, as in `{_EXAMPLE}`")
    return {
        "session": session,
        "turns": [ForkTurn(number=point.number, exchange=point.exchange.id) for point in points],
        "tasks": given_tasks(options),
        "in_a_row": options["in_a_row"],
        **_control(options, points),
    }


def _control(options: Options, points: list["ForkPoint"]) -> Options:
    """The plan's fields for it, and its target unless one that the user gave is the same."""
    from replay.kinds.fork.control import is_listening, recorded_overrides

    urls, url = named_urls(options["backend"]), points[0].exchange.backend
    overrides = asdict(recorded_overrides(points[0], include_usage=options["include_usage"]))
    given = targets_from(options, urls, {}) if urls else []
    # With the key and the start command of the same server.
    configured = [(name, table["url"]) for name, table in backend_tables().items() if "url" in table]
    server = next((name for name, known in urls + configured if parsed_backend(known).root == url), None)
    if not options["control"]:
        lack = "--no-control was given"
    elif not all(point.is_recorded_here for point in points):
        lack = "the session was not recorded on this machine"
    elif len({(point.exchange.backend, point.body.get("model")) for point in points}) > 1:
        lack = "the turns were recorded on different backends or models"
    elif same := [
        one for one in given if one["url"] == url and one["overrides"] in (overrides, overrides | {"model": None})
    ]:
        return {"control": same[0]["name"]}
    elif server in dict(urls) or is_listening(url):
        taken = {*dict(urls), *(target["name"] for target in given)}
        name = next(name for n in range(len(taken) + 1) if (name := f"control{n or ''}") not in taken)
        return {
            "control": name,
            "more_backends": [{"name": name, "url": url, "server": server, "overrides": overrides}],
        }
    else:
        lack = "the recorded backend does not answer"
    if not urls:
        raise click.UsageError(f"no backend is set, and {lack}; give one, such as --backend big=http://127.0.0.1:8080")
    return {"no_control": lack}
