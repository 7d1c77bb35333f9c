from typing import Any
from urllib.parse import urlsplit

import click

from proxy.settings import DEFAULT_HOST, DEFAULT_PORT, Settings
from tachograph.cli.options import option, secret, store_options, switch
from tachograph.cli.proxy_options import proxy_options, settings_from
from tachograph.cli.values import NAME, ORIGIN


@click.command("serve", short_help="Run the proxy, for any client.")
@option("--backend", metavar="URL", help="The model server, with or without /v1.")
@option("--host", type=NAME, default=DEFAULT_HOST, show_default=True, help="The address to listen on.")
@option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    default=DEFAULT_PORT,
    help="Default: 8484. 0 picks a free one.",
)
@proxy_options
@secret("--token")
@option("--allow-no-token", is_flag=True, help="Listen beyond loopback without TACHOGRAPH_TOKEN.")
@option("--allow-origin", type=ORIGIN, multiple=True, help="A web page that may use the proxy. Repeatable.")
@option("--allow-host", type=NAME, multiple=True, help="A host name that clients reach the proxy by. Repeatable.")
@switch("--quiet", "Log problems only, not each turn.")
@store_options
def command(host: str, port: int, allow_no_token: bool, quiet: bool, **options: Any) -> int:
    """Relay every request to the backend, and record it.

    A key for the backend comes from TACHOGRAPH_BACKEND_KEY; without one, the client's is passed on.
    Guards and overrides are off unless set.
    """
    from proxy.access import is_loopback
    from proxy.server import run_loop

    if not options["backend"]:
        raise click.UsageError("no backend is set; give one, such as --backend http://127.0.0.1:11434")
    if not (is_loopback(host) or options["token"] or allow_no_token):
        raise click.UsageError(
            f"other machines could use a proxy on {host}; set TACHOGRAPH_TOKEN, or add --allow-no-token"
        )
    options["allow_host"] = tuple(name.lower() for name in options["allow_host"])
    settings = settings_from(options, host=host, port=port)
    target = urlsplit(settings.backend.root)
    if target.port == port and (target.hostname == host or (target.hostname == "localhost" and is_loopback(host))):
        raise click.UsageError("the backend is this proxy's own address; choose another --port")
    return run_loop(_serve(settings, quiet))


async def _serve(settings: Settings, quiet: bool) -> int:
    import asyncio
    import signal

    from proxy.server import Proxy
    from tachograph.terminal.live_log import LiveLog

    with LiveLog() as log:
        proxy = Proxy(settings, lambda turn: None if quiet and not turn.stop else log.turn(turn))
        leave = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, a closed terminal must not end the proxy.
            if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(
                    number, lambda: (proxy.hurry if leave.is_set() else leave).set()
                )
        async with proxy:
            for line in _welcome(settings, proxy.port):
                log.line(line)
            await leave.wait()
            log.line(f"tachograph: finishing open replies for up to {settings.capacity.drain_timeout:g} s")
        if proxy.dropped:
            log.line(f"tachograph: {proxy.dropped} exchanges were relayed but not recorded")
    return 1 if proxy.dropped else 0


def _welcome(settings: Settings, port: int) -> list[str]:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    root = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    return [
        f"Relaying {root} to {settings.backend.root}, and recording in {settings.captures}",
        "",
        f"  Hermes:         CUSTOM_BASE_URL={root}/v1 OPENAI_BASE_URL={root}/v1 hermes chat --provider custom",
        f"  Other clients:  export OPENAI_BASE_URL={root}/v1",
        f"  Name a session: {root}/s/NAME/v1",
        f"  Metrics:        {root}/metrics",
        *(["  Clients must send the token as their API key."] if settings.access.token else []),
        "",
    ]
