import os
import shlex
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from captures.agent_names import learn_names
from captures.errors import StoreError, TachographError
from captures.exchange import new_id
from captures.journal.catch_up import catch_up
from captures.sessions.records import CheckResult, CheckState, FileState, Launch
from captures.store import Location, Store
from proxy.backend import URL_PREFIX, variable_suffix
from proxy.launcher.expected_files import Earlier, ExpectedFiles
from proxy.settings import Access, Settings, SnapshotFolder
from replay.runs.defaults import CHECK_TIMEOUT_S
from tachograph.cli.agent_routing import routed_settings, why_nothing_came
from tachograph.cli.backends import backend_options, environment_without_keys
from tachograph.cli.options import option, secret, store_options_without_catch_up, switch
from tachograph.cli.output import remark
from tachograph.cli.proxy_options import check_options, proxy_options, settings_from
from tachograph.cli.statuses import CHECK_FAILED, MISSING_FILE, NO_TRAFFIC, STOPPED_BY_GUARD
from tachograph.cli.values import NAME
from tachograph.places import options_for

if TYPE_CHECKING:
    from proxy.launcher.check_files import Version
    from proxy.launcher.hermes import Routing
    from proxy.server import Proxy

# Anything shorter is more likely a new name than the start of an id.
_SHORTEST_PREFIX = 4


@click.command("run", context_settings={"allow_interspersed_args": False})
@backend_options("Without one: the backend in Hermes' config, else those in the config file.")
@option("--session", type=NAME, help="Continue this session (last, a label or an id), or start one with this id.")
@option("--label", type=NAME, help="A name for the session. Default: its first words.")
@option(
    "--expect-file",
    type=click.Path(),
    multiple=True,
    help="A file that the session must write. Repeatable.",
)
@check_options
@switch("--snapshots", "Keep the working folder as it stands at each turn, for the report and for `fork`.")
@secret("--token")
@proxy_options
@store_options_without_catch_up
@click.argument("words", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(words: tuple[str, ...], label: str | None, expect_file: tuple[str, ...], **options: Any) -> int:
    """Start the proxy on a free port, run COMMAND against it, and print a summary on stderr.

    COMMAND finds the proxy in OPENAI_BASE_URL, and wherever {url} stands in its arguments. It finds a backend
    with a name in TACHOGRAPH_URL_<NAME>, and wherever {url:NAME} stands.

    Exits with the command's status; 3 if a guard ended the run; 4 if the command succeeded but no inference
    request came; 5 if it succeeded but the check did not pass, or an expected file is missing, empty or left from
    before the session.
    """
    from proxy.http.tls import import_aiohttp_without_authorities

    import_aiohttp_without_authorities()
    from proxy.launcher.check import require_runnable
    from proxy.launcher.check_files import Version, own_files
    from proxy.listening.listener import run_loop

    if not words:
        raise click.UsageError("no command is given; put one after --, as in `tachograph run -- hermes chat`")
    if options["check"] is not None:
        require_runnable(options["check"])
    may_continue = options["session"] is not None
    session = _session(options["captures"], options["session"])
    access = Access(options["token"], is_token_optional=True)
    settings, routing = routed_settings(
        words, options, partial(settings_from, port=0, session=session, label=label, access=access)
    )
    settings = _under_callers_trace(settings)
    if options["snapshots"]:
        settings = replace(settings, snapshots=SnapshotFolder(Path.cwd(), is_required=True))
    earlier = _earlier_runs(options["captures"], session) if may_continue and expect_file else []
    started_at = time.time()
    expected = ExpectedFiles(expect_file, started_at, earlier)
    own = own_files(options["check"] or "", words, expect_file, Path.cwd(), lambda path: Version.of(Path(path)))

    environment = environment_without_keys(settings.by_backend())

    own_status, proxy = run_loop(_run(settings, list(words), routing, dict(environment)))

    files, ended_at = expected.states(), time.time()
    check = _check(options, environment, own) if options["check"] and proxy.inference_requests else None
    missing = any(file.state != FileState.PRESENT for file in files)
    status = own_status or (NO_TRAFFIC if not proxy.inference_requests else MISSING_FILE if missing else 0)
    status = status or (CHECK_FAILED if check and check.state != CheckState.PASSED else 0)
    status = STOPPED_BY_GUARD if proxy.final_stop else status
    # The program's name alone, since arguments may hold keys.
    launch = Launch(started_at, ended_at, status, files, program=Path(words[0]).name, check=check)
    if proxy.inference_requests:
        homes, told = ([routing.setup.own.folder], {session: routing.agent_ids}) if routing else (None, None)
        learn_names(settings.captures, [session], homes, wait_s=2, told=told)
        _sum_up(settings, session, launch, proxy)
    else:
        remark(f"NOTHING WAS RECORDED: {why_nothing_came(routing, own_status, has_reached_proxy=proxy.has_relayed)}")
    for file in files:
        remark(f"expected file {file.path}: {file.state}")
    if check:
        remark(str(check))
    return status


def _check(options: dict[str, Any], environment: dict[str, str], own: dict[str, "Version"]) -> CheckResult:
    import asyncio

    from proxy.launcher.check import check_command, result_of
    from proxy.launcher.check_files import Version
    from proxy.launcher.unattended import run_unattended
    from tachograph.cli.listening import until_signalled

    # These are the user's real files, so nothing is put back.
    for path, before in own.items():
        if not (now := Version.of(Path(path))) or now.content != before.content:
            why = f"{path} is part of it, and changed during the run; if that is the task, give --expect-file {path}"
            return CheckResult(CheckState.NOT_STARTED.value, output=why)

    async def run() -> CheckResult:
        check, interrupt = check_command(options["check"], environment), until_signalled()
        ended = await run_unattended(check, Path(), options["check_timeout"] or CHECK_TIMEOUT_S, interrupt)
        return CheckResult(CheckState.INTERRUPTED.value) if interrupt.is_set() else result_of(ended)

    return asyncio.run(run())


def _under_callers_trace(settings: Settings) -> Settings:
    """A traced CI job hands its trace to the programs that it starts in these variables."""
    parent = tuple((name.lower(), os.environ[name]) for name in ("TRACEPARENT", "TRACESTATE") if name in os.environ)
    return replace(settings, tracing=replace(settings.tracing, parent=parent)) if settings.tracing else settings


def _session(captures: Location, wanted: str | None) -> str:
    if wanted is None:
        return new_id()
    catch_up(captures)
    learn_names(captures, [wanted])
    with Store(captures) as store:
        is_prefix = len(wanted) >= _SHORTEST_PREFIX and set(wanted) <= set("0123456789abcdef")
        if store.catalog.exact(wanted) or wanted == "last" or (is_prefix and store.catalog.with_prefix(wanted)):
            return store.catalog.resolve(wanted)
    remark(f"no session is named {wanted!r} yet, so this run starts it")
    return wanted


async def _run(
    settings: Settings, words: list[str], routing: "Routing | None", environment: dict[str, str]
) -> tuple[int, "Proxy"]:
    from proxy.launcher.child import Command, run_child
    from proxy.launcher.hermes_context import HermesContext
    from proxy.launcher.routed import routed
    from proxy.relay.survey import Check
    from proxy.server import Proxy
    from tachograph.cli.live_log import LiveLog
    from tachograph.monitor.link import Monitor

    monitor = Monitor(settings.captures, settings.access, settings.host)
    with LiveLog():
        async with Proxy(settings, pages=monitor.handle) as proxy:
            monitor.trouble = lambda: proxy.recorder.delay
            root = f"http://127.0.0.1:{proxy.port}/s/{quote(settings.session or '', safe='')}"
            for name in settings.by_backend() if settings.backend_name else ():
                url = environment[URL_PREFIX + variable_suffix(name)] = f"{root}/b/{quote(name)}/v1"
                words = [word.replace(f"{{url:{name}}}", url) for word in words]
            if routing and routing.setup.is_hermes:
                context = HermesContext.of(routing.setup)
                proxy.check_backend(Check(context.model, context.warning))
            with routed(Command(words, environment), root, routing) as agent:
                status = await run_child(*agent)
    await monitor.close()
    return status, proxy


def _earlier_runs(captures: Location, session: str) -> list[Earlier]:
    from captures.store.usage import session_totals

    with Store(captures) as store:
        if not store.catalog.exact(session):
            return []
        launches, totals = store.catalog.launches(session), session_totals(store, session)
    # A session that `serve` recorded has no launch, and ran from its first request to its last.
    return list(map(Earlier.of, launches)) or [Earlier(totals.started_at, totals.last_at)]


def _sum_up(settings: Settings, session: str, launch: Launch, proxy: "Proxy") -> None:
    from proxy.guards.advice import reset_advice
    from tachograph.views.explanation import cause_lines
    from tachograph.views.files_view import folder_notes
    from tachograph.views.session import session_facts
    from tachograph.views.session_view import headline

    place = options_for(settings.captures)
    try:
        with Store(settings.captures, write=True, wait_s=2) as store:
            try:
                with store.db.writing():
                    store.catalog.add_launch(session, launch)
            except StoreError as error:
                remark(f"the run's exit status is not stored: {error}")
            facts = session_facts(store, session)
    except TachographError as error:
        remark(proxy.final_stop.message if proxy.final_stop else f"no summary: {error}")
    else:
        for line in (*cause_lines(facts), *headline(facts), *(folder_notes(facts.folder) if facts.folder else ())):
            remark(line)
        more = "explain" if facts.causes else "show"
        remark(f"more: {shlex.join(['tachograph', more, facts.session.label or session, *place])}")
    if proxy.final_stop and (advice := reset_advice(proxy.final_stop, session, *place)):
        remark(advice)
    if proxy.recorder.dropped:
        remark(f"{proxy.recorder.dropped} exchanges were relayed but not recorded")
