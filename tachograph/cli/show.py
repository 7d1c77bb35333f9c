import sys

import click

from captures.errors import NotFound
from captures.output.serialise import to_json
from captures.output.text import safe
from captures.store import Entry, Location, Store
from tachograph.cli.damage import with_store
from tachograph.cli.options import choice, count, json_option, option, session_argument, store_options, switch
from tachograph.cli.output import print_json, print_sections, print_text, remark
from tachograph.library import body_of, load_exchange
from tachograph.views.files import diff_of
from tachograph.views.session import session_facts
from tachograph.views.session_view import session_view
from tachograph.views.turn_view import stored_turn, turn_view


@click.command("show")
@session_argument(default="last")
@count("--turn", "Show this turn in full.")
@choice("--body", "request", "sent", "response", help="With --turn, print that body's exact bytes.")
@switch("--curl", "With --turn, print a command that sends the request again. It holds no key.")
@option("--mask/--no-mask", default=True, help="With --curl, mask credentials in the body. Default: yes.")
@switch("--diff", "Print the diff of the files, from its snapshots: of the whole session, or of --turn.")
@json_option
@store_options
def command(
    session: str,
    turn: int | None,
    body: str | None,
    curl: bool,
    mask: bool,
    diff: bool,
    as_json: bool,
    captures: Location,
) -> int:
    """Show SESSION: `last`, a label, or the start of an id."""
    if (body or curl) and turn is None:
        raise click.UsageError(f"{'--body' if body else '--curl'} needs a turn; add --turn N")
    if body and curl:
        raise click.UsageError("give --body or --curl, not both")
    if diff and (body or curl):
        raise click.UsageError("--diff cannot go with --body or --curl")
    if diff:
        return with_store(captures, lambda store: _print_diff(store, store.catalog.resolve(session), turn, as_json))
    if turn and curl:
        return with_store(captures, lambda store: _print_curl(store, session, turn, mask, as_json))
    return with_store(captures, lambda store: _show(store, store.catalog.resolve(session), turn, body, as_json))


def _show(store: Store, session: str, number: int | None, part: str | None, as_json: bool) -> None:
    if number is None and as_json:
        print_json(session_facts(store, session))
    elif number and part:
        _print_body(store, stored_turn(store, session, number)[0].entry, part)
    elif number and as_json:
        if (exchange := load_exchange(store, stored_turn(store, session, number)[0].entry)) is None:
            raise NotFound(f"turn {number} is still in flight; `--body response` prints what has come so far")
        print_json(to_json(exchange, full=True))
    elif number:
        print_sections(turn_view(store, session, number, sys.maxsize // 2, mask=False).sections)
    else:
        print_sections(session_view(session_facts(store, session)).sections)


def _print_curl(store: Store, session: str, number: int, mask: bool, as_json: bool) -> None:
    from tachograph.views.curl import turn_curl

    curl = turn_curl(store, stored_turn(store, store.catalog.resolve(session), number)[0].entry, mask=mask)
    if as_json:
        print_json({"curl": curl.command, "notes": curl.notes})
        return
    for note in curl.notes:
        remark(note)
    print_text(curl.command + "\n")


def _print_diff(store: Store, session: str, number: int | None, as_json: bool) -> None:
    if number and stored_turn(store, session, number)[0].turn.role != "main":
        raise NotFound(f"turn {number} is no main turn; what a subagent changed is under the main turn before it")
    diff = diff_of(store.folder, session, session_facts(store, session).main_turns, number)
    if as_json:
        print_json({"diff": diff})
    else:
        print(safe(diff) if sys.stdout.isatty() else diff, end="")


def _print_body(store: Store, entry: Entry, part: str) -> None:
    body, whole_size = body_of(store, entry, part)
    if whole_size is not None:
        remark(f"this is only the start of a body of {whole_size} bytes; the rest was not kept")
    if sys.stdout.isatty():
        print(safe(body.decode(errors="backslashreplace")))
    else:
        sys.stdout.buffer.write(body)
