from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

import click

from captures.address import is_loopback
from captures.output.text import listed
from proxy.settings import Settings
from tachograph.cli.backends import backend_options, configured_names
from tachograph.cli.listening import access_from, address_of, listening_options, until_signalled
from tachograph.cli.options import store_options_without_catch_up, switch
from tachograph.cli.proxy_options import proxy_options, settings_from
from tachograph.places import options_for


@click.command("serve")
@backend_options("Without one: those in the config file.")
@listening_options
@proxy_options
@switch("--quiet", "Log problems only, not each turn.")
@store_options_without_catch_up
def command(quiet: bool, **options: Any) -> int:
    """Relay every request to the backend, and record it.

    A key for the backend comes from TACHOGRAPH_BACKEND_KEY; without one, the client's is passed on.
    A backend with a name has its key in TACHOGRAPH_BACKEND_KEY_<NAME>, and is also reached at /b/NAME/v1.
    Guards and overrides are off unless set.
    """
    from proxy.http.tls import import_aiohttp_without_authorities

    import_aiohttp_without_authorities()
    from proxy.listening.listener import run_loop

    options["backend"] = options["backend"] or configured_names()
    if not options["backend"]:
        raise click.UsageError("no backend is set; give one, such as --backend http://127.0.0.1:11434")
    host, port = options["host"], options["port"]
    settings = settings_from(options, host=host, port=port, access=access_from(options))
    for target in (urlsplit(own.backend.root) for own in settings.by_backend().values()):
        if target.port == port and (target.hostname == host or (target.hostname == "localhost" and is_loopback(host))):
            raise click.UsageError("the backend is this proxy's own address; choose another --port")
    return run_loop(_serve(settings, quiet))


async def _serve(settings: Settings, quiet: bool) -> int:
    from proxy.server import Proxy
    from tachograph.cli.live_log import LiveLog
    from tachograph.monitor.link import Monitor

    monitor = Monitor(settings.captures, settings.access, settings.host)
    with LiveLog(names_backends=bool(settings.others), store_options=options_for(settings.captures)) as log:
        proxy = Proxy(settings, lambda turn: None if quiet and not turn.stop else log.turn(turn), monitor.handle)
        monitor.trouble = lambda: proxy.recorder.delay
        leave = until_signalled(proxy.hurry.set)
        async with proxy:
            for line in _welcome(settings, address_of(settings.host, proxy.port)):
                log.line(line)
            await leave.wait()
            log.line(f"tachograph: finishing open replies for up to {settings.capacity.drain_timeout:g} s")
        await monitor.close()
        if proxy.recorder.dropped:
            log.line(f"tachograph: {proxy.recorder.dropped} exchanges were relayed but not recorded")
        if proxy.recorder.damage:
            log.line(f"tachograph: {proxy.recorder.damage}")
    return 1 if proxy.recorder.dropped or proxy.recorder.damage else 0


def _welcome(settings: Settings, root: str) -> Iterator[str]:
    from captures.timing import NO_KERNEL_TIMES
    from proxy.relay.tap import kernel_stamps_reads

    yield f"Relaying {root} to {settings.backend.root}, and recording in {settings.captures}"
    yield ""
    yield f"  Hermes:         CUSTOM_BASE_URL={root}/v1 OPENAI_BASE_URL={root}/v1 hermes chat --provider custom"
    yield f"  Other clients:  export OPENAI_BASE_URL={root}/v1"
    yield f"  Name a session: {root}/s/NAME/v1"
    yield f"  Monitor:        {root}/_tachograph/"
    yield f"  Metrics:        {root}/metrics"
    if settings.tracing:
        yield f"  Spans:          {settings.tracing}{', with text' if settings.tracing.with_text else ''}"
    for name, own in settings.by_backend().items() if settings.backend_name else ():
        models = listed(pattern for pattern, routed in settings.routes if routed == name)
        # A table that was written for replays changes live requests too, which must not come as a surprise.
        changed = listed(
            key for key, value in asdict(own.overrides).items() if value is not None and value is not False
        )
        notes = [name == settings.backend_name and "the default", models and f"for {models}"]
        address = f"  Backend:        {root}/b/{name}/v1 is {own.backend.root}"
        yield listed([address, *notes, changed and f"overrides {changed}"], "; ")
    if settings.access.token:
        yield "  Clients must send the token as their API key."
    if not kernel_stamps_reads():
        yield f"  {NO_KERNEL_TIMES}"
    yield ""
