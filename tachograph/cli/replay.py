import math
from pathlib import Path
from typing import Any

import click

from captures.errors import NotFound
from captures.store import Store
from replay.runs import defaults
from tachograph.cli.options import choice, count, option, session_argument, switch
from tachograph.cli.running import execute_run, run_options
from tachograph.cli.targets import named_urls, target_options
from tachograph.cli.values import POSITIVE, REPEATS


@click.command("replay")
@session_argument("references", metavar="[SESSION]...", nargs=-1)
@option("--all", "every", is_flag=True, help="Replay every recorded session.")
@count("--turn", "Send only this turn, as `show` numbers it, and count how often its faults come back.")
@option("--request", type=click.Path(path_type=Path), metavar="FILE", help="With --turn, send this JSON in its place.")
@target_options()
@switch("--follow", "Feed each backend its own replies for as long as its calls match the recording.")
@switch("--side-calls", "Also replay title, compression and subagent requests.")
@option("--repeats", type=REPEATS, metavar="N", help="Passes over each session. Default: 1 to 6, by their length.")
@choice("--cache", "session-warm", "cold", "verbatim", help="Default: session-warm, or verbatim with --turn.")
@choice("--pace", "back-to-back", "recorded", help="Whether to keep the agent's think time.")
@option("--speed", type=POSITIVE, help="With the recorded pace, go this many times as fast.")
@count("--concurrency", "Sessions at once. Default: 1.")
@run_options
def command(**options: Any) -> int:
    """Send each recorded request of SESSION to each backend, and say which is better. No tool is ever run.

    \b
      tachograph replay last --backend ollama=http://127.0.0.1:11434 --backend llama=http://127.0.0.1:8080
      tachograph replay last --turn 7 --backend http://127.0.0.1:8080 --repeats 5

    An override is for all backends, or for one as NAME=VALUE. A backend's key comes from
    TACHOGRAPH_BACKEND_KEY_<NAME> or the config file. Deadlines are on: 10s to connect, 5m to the first token or
    between tokens, and 15m for a reply.
    """
    return execute_run("replay", options, _plan)


def _plan(options: dict[str, Any], store: Store) -> dict[str, Any]:
    from replay.kinds.replay.sources import survey

    references, every = options["references"], options["every"]
    if bool(references) == every:
        raise click.UsageError("name the sessions to replay, such as `last`, or give --all, but not both")
    if options["turn"] or options["request"]:
        return _plan_of_one_turn(options, store)
    sessions = store.catalog.newest()[::-1] if every else list(dict.fromkeys(map(store.catalog.resolve, references)))
    sources, left_out = survey(store, sessions, side_calls=options["side_calls"], follow=options["follow"])
    empty = set(sessions) - {source.session for source in sources}
    if not sources or (empty and not every):
        place = f"session {min(empty)}" if not every else str(store.location)
        raise NotFound(f"{place} has no {'answered ' if options['follow'] else ''}turn to replay; record one first")
    is_compared = _is_compared(options)
    units = (defaults.LEAST_UNITS if is_compared else 1) * (options["concurrency"] or 1)
    for_turns = math.ceil(defaults.LEAST_TURNS / sum(source.turns for source in sources)) if is_compared else 1
    return {
        **{name: options[name] for name in ("follow", "side_calls", "cache", "speed", "concurrency")},
        "pace": options["pace"] or (options["speed"] and "recorded"),
        "repeats": max(math.ceil(units / len(sources)), min(for_turns, defaults.MOST_REPEATS)),
        "sources": sources,
        "left_out": left_out,
    }


def _is_compared(options: dict[str, Any]) -> bool:
    return len(named_urls(options["backend"])) > 1 or len(options["model"]) > 1


def _plan_of_one_turn(options: dict[str, Any], store: Store) -> dict[str, Any]:
    from replay.kinds.replay.sources import Source, one_turn
    from tachograph.views.turn_view import stored_turn

    if not (number := options["turn"]):
        raise click.UsageError("--request takes the place of one turn; add --turn N")
    if len(options["references"]) != 1 or options["follow"]:
        raise click.UsageError("--turn needs exactly one session, and cannot go with --follow")
    session = store.catalog.resolve(options["references"][0])
    return {
        "sources": [Source(session=session, label=store.catalog.label_of(session), turns=1)],
        "turn": one_turn(store, stored_turn(store, session, number)[0].turn, number, options["request"]),
        # A nonce would make it another request.
        "cache": options["cache"] or "verbatim",
        "concurrency": options["concurrency"],
        "repeats": (defaults.MOST_REPEATS if _is_compared(options) else 1) * (options["concurrency"] or 1),
    }
