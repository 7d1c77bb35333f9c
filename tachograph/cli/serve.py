from typing import Any
from urllib.parse import urlsplit

import click

from proxy.settings import Settings
from tachograph.cli.listening import access_from, address_of, listening_options, until_signalled
from tachograph.cli.options import option, store_options, switch
from tachograph.cli.proxy_options import proxy_options, settings_from


@click.command("serve", short_help="Run the proxy, for any client.")
@option("--backend", metavar="URL", help="The model server, with or without /v1.")
@listening_options
@proxy_options
@switch("--quiet", "Log problems only, not each turn.")
@store_options
def command(quiet: bool, **options: Any) -> int:
    """Relay every request to the backend, and record it.

    A key for the backend comes from TACHOGRAPH_BACKEND_KEY; without one, the client's is passed on.
    Guards and overrides are off unless set.
    """
    from proxy.access import is_loopback
    from proxy.listener import run_loop

    if not options["backend"]:
        raise click.UsageError("no backend is set; give one, such as --backend http://127.0.0.1:11434")
    host, port = options["host"], options["port"]
    settings = settings_from(options, host=host, port=port, access=access_from(options))
    target = urlsplit(settings.backend.root)
    if target.port == port and (target.hostname == host or (target.hostname == "localhost" and is_loopback(host))):
        raise click.UsageError("the backend is this proxy's own address; choose another --port")
    return run_loop(_serve(settings, quiet))


async def _serve(settings: Settings, quiet: bool) -> int:
    from proxy.server import Proxy
    from tachograph.pages.monitor.link import Monitor
    from tachograph.terminal.live_log import LiveLog

    monitor = Monitor(settings.captures, has_token=bool(settings.access.token))
    with LiveLog() as log:
        proxy = Proxy(settings, lambda turn: None if quiet and not turn.stop else log.turn(turn), monitor.handle)
        leave = until_signalled(proxy.hurry.set)
        async with proxy:
            for line in _welcome(settings, address_of(settings.host, proxy.port)):
                log.line(line)
            await leave.wait()
            log.line(f"tachograph: finishing open replies for up to {settings.capacity.drain_timeout:g} s")
        await monitor.close()
        if proxy.dropped:
            log.line(f"tachograph: {proxy.dropped} exchanges were relayed but not recorded")
    return 1 if proxy.dropped else 0


def _welcome(settings: Settings, root: str) -> list[str]:
    return [
        f"Relaying {root} to {settings.backend.root}, and recording in {settings.captures}",
        "",
        f"  Hermes:         CUSTOM_BASE_URL={root}/v1 OPENAI_BASE_URL={root}/v1 hermes chat --provider custom",
        f"  Other clients:  export OPENAI_BASE_URL={root}/v1",
        f"  Name a session: {root}/s/NAME/v1",
        f"  Monitor:        {root}/_tachograph/",
        f"  Metrics:        {root}/metrics",
        *(["  Clients must send the token as their API key."] if settings.access.token else []),
        "",
    ]
