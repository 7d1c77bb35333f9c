from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from captures.output.text import plural
from captures.store import Entry, Store
from proxy.backend import Backend
from proxy.settings import Overrides
from replay.runs import defaults
from tachograph.cli.options import count, json_option, option, secret, session_argument, source_of, store_options
from tachograph.cli.output import print_json, print_text, remark, write_private
from tachograph.cli.proxy_options import group_from
from tachograph.cli.run_output import writable
from tachograph.cli.statuses import INTERRUPTED
from tachograph.cli.targets import (
    given_backend,
    parsed_backend,
    with_its_tables_key,
)
from tachograph.cli.values import DURATION, JSON_OBJECT, NAME, TEMPERATURE

if TYPE_CHECKING:
    from replay.kinds.shrink import Shrinker
    from replay.kinds.shrink.report import Shrunk

_BUDGET = 300
_ENDINGS = {
    "out_of_requests": "the requests ran out, so it may shrink further with a higher --max-requests",
    "interrupted": "interrupted; this is the best so far",
    "backend_gone": "this is the best so far",
}


@click.command("shrink")
@session_argument(default="last")
@option(
    "--turn", type=click.IntRange(1), metavar="N", required=True, help="The turn that failed, as `show` numbers it."
)
@option(
    "--backend", multiple=True, metavar="[NAME=]URL", help="Default: the recorded one, if this machine recorded it."
)
@secret("--backend-key")
@option("--output", "-o", metavar="FILE", callback=writable, help="Write the script here, and the Markdown beside it.")
@option("--finding", metavar="KIND", help="Which of the turn's findings to keep. Default: its error, or the gravest.")
@count("--max-requests", f"Send no more than this. Default: {_BUDGET}.")
@option("--model", type=NAME, help="The model to ask for. Default: the recorded one, else the backend's only one.")
@option("--temperature", type=TEMPERATURE, help="Override the temperature.")
@option("--seed", type=int, metavar="N", help="Override the seed.")
@count("--max-tokens", "Override max_tokens, which makes each try quicker.")
@option("--extra-body", type=JSON_OBJECT, help="Merge these fields into the request.")
@option("--total-timeout", type=DURATION, help="Longest time for one reply. Default: 15m.")
@option("--mask/--no-mask", default=True, help="Mask credentials, before the first try. Default: yes.")
@json_option
@store_options
def command(**options: Any) -> int:
    """Reduce a failing turn's request to the smallest that still fails in the same way, for a bug report.

    \b
      tachograph shrink last --turn 7 -o bug.sh

    It prints Markdown with the command in it. Ctrl-C keeps the best so far. No tool is ever run.
    """
    from replay.kinds.shrink import Shrinker
    from replay.kinds.shrink.report import shrunk
    from tachograph.views.turn_view import stored_turn

    number, overrides, budget = options["turn"], group_from(Overrides, options), options["max_requests"] or _BUDGET
    with Store(options["captures"]) as store:
        entry = stored_turn(store, store.catalog.resolve(options["session"]), number)[0].entry
        shrinker = Shrinker(store, entry, number, options["finding"], overrides, budget, mask=options["mask"])
        backend = _backend(options["backend"], options["backend_key"], store, entry)
    remark(f"shrinking turn {number} on {backend.root}, to keep {shrinker.search.symptom.describe()}")
    result = shrunk(shrinker, backend, _execute(shrinker, backend, options["total_timeout"]))
    if result.markdown:
        _tell(result, options["output"])
    elif result.status != "backend_gone" or result.baseline.of:
        _tell_of_no_failure(shrinker, result)
    if options["as_json"]:
        print_json(asdict(result))
    elif result.markdown:
        print_text(result.markdown)
    return INTERRUPTED if result.status == "interrupted" else int(result.status in ("not_reproduced", "backend_gone"))


def _backend(given: tuple[str, ...], key: str | None, store: Store, entry: Entry) -> Backend:
    """The config file's `backend` is for the proxy too, so the recorded one comes before it."""
    is_chosen = bool(given) and source_of("backend") is not ParameterSource.DEFAULT_MAP
    if is_chosen and len(given) > 1:
        raise click.UsageError("a request is shrunk on one backend; give --backend once")
    # The file's key belongs to the file's backend.
    key = None if is_chosen and source_of("backend_key") is ParameterSource.DEFAULT_MAP else key
    known = [given_backend(word, None if place else key) for place, word in enumerate(given)]
    if not is_chosen and store.raw.was_recorded_here(entry.seq):
        # A recorded address gets a key only where the user has set one for that same address.
        recorded = parsed_backend(store.raw.load_what_is_left(entry.seq, request=False, response=False).backend)
        return next((one for one in known if one.root == recorded.root), None) or with_its_tables_key(recorded)
    if not known:
        raise click.UsageError("this machine did not record that turn, so its address is not used; give --backend URL")
    return known[0]


def _execute(shrinker: "Shrinker", backend: Backend, total_timeout: float | None) -> str | None:
    """Returns why it ended early, if it did."""
    from captures import jsonio
    from proxy.listening.listener import run_loop
    from replay.kinds.shrink import BackendGone
    from tachograph.cli.live_log import LiveLog
    from tachograph.cli.progress import progress_bar, until_interrupted

    search, cuts = shrinker.search, replace(defaults.CUTS, total_timeout=total_timeout or defaults.CUTS.total_timeout)
    bar, doing = progress_bar(), ""
    task = bar.add_task("starting", total=search.budget)

    def show() -> None:
        nonlocal doing
        state = f"{search.doing}, at {len(jsonio.dumps(search.best.body)):,} bytes"
        bar.update(task, description=state, completed=search.sent, refresh=True)
        if bar.disable and (search.doing != doing or search.sent % 25 == 0):
            remark(f"request {search.sent} of at most {search.budget}: {state}")
        doing = search.doing

    search.on_progress = show
    try:
        with bar, LiveLog():
            return None if run_loop(until_interrupted(shrinker.execute(backend, cuts))) else "interrupted"
    except BackendGone as error:
        remark(str(error))
        return "backend_gone"


def _tell(result: "Shrunk", path: Path | None) -> None:
    sizes = f"{result.bytes_before:,} to {result.bytes_after:,} bytes in {plural(result.requests_sent, 'request')}"
    small, whole = (f"{one.count} of {one.of}" for one in (result.reproduced, result.baseline))
    remark(f"from {sizes}; it failed {small} tries, and the whole request {whole}")
    if result.status in _ENDINGS:
        remark(_ENDINGS[result.status])
    if path:
        _write(result, path)
    remark("read it before you publish it: masking finds credentials, and not what else is private")


def _write(result: "Shrunk", path: Path) -> None:
    from replay.kinds.shrink.report import SIGNATURE

    write_private(path, result.script or "")
    if not path.is_file() or path.is_symlink():
        return
    with suppress(PermissionError):
        path.chmod(0o700)
    beside = path.with_name(f"{path.name}.md") if path.suffix == ".md" else path.with_suffix(".md")
    # The user did not name this file, so only one that ends as we left it is replaced.
    last_line = beside.read_bytes().strip().rpartition(b"\n")[2] if beside.is_file() else b""
    if beside.exists() and not last_line.startswith(SIGNATURE.encode()):
        remark(f"wrote {path}; {beside} is there already, and is left as it is")
    else:
        write_private(beside, result.markdown or "")
        remark(f"wrote {path} and {beside}")


def _tell_of_no_failure(shrinker: "Shrinker", result: "Shrunk") -> None:
    instead = "; ".join(f"{what} ({times}×)" for what, times in shrinker.search.instead.most_common(3))
    tries, is_final = plural(result.baseline.of, "try"), result.status == "not_reproduced"
    what = f"{result.finding} did not come back in {tries}"
    remark(f"{what if is_final else f'ended after {tries}, before {result.finding} came back'}, so nothing is written")
    if instead:
        remark(f"the tries gave: {instead}")
    if is_final and shrinker.was_masked:
        remark("what looks like a key in the request was masked; if the failure needs that text, use --no-mask")
