"""What the commands that listen have in common."""

import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from captures.address import is_loopback
from proxy.settings import DEFAULT_HOST, DEFAULT_PORT, Access
from tachograph.cli.options import option, secret, together
from tachograph.cli.values import NAME, ORIGIN, PORT

if TYPE_CHECKING:
    import asyncio


listening_options = together(
    option("--host", type=NAME, default=DEFAULT_HOST, show_default=True, help="The address to listen on."),
    option("--port", type=PORT, metavar="PORT", default=DEFAULT_PORT, help="Default: 8484. 0 picks a free one."),
    secret("--token"),
    option("--allow-no-token", is_flag=True, help="Listen beyond loopback without TACHOGRAPH_TOKEN."),
    option("--allow-origin", type=ORIGIN, multiple=True, help="A web page that may send requests. Repeatable."),
    option("--allow-host", type=NAME, multiple=True, help="A host name that clients use. Repeatable."),
)


def access_from(options: dict[str, Any]) -> Access:

    is_public = not (is_loopback(options["host"]) or options["token"])
    if is_public and not options["allow_no_token"]:
        fix = "set TACHOGRAPH_TOKEN, or add --allow-no-token"
        raise click.UsageError(f"other machines could reach {options['host']}; {fix}")
    hosts = tuple(name.lower() for name in options["allow_host"])
    return Access(options["token"], options["allow_origin"], hosts, is_public)


def address_of(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def on_signal(handler: Callable[[], object]) -> None:
    """Has the running loop call it on Ctrl-C, a kill or a closed terminal."""
    import asyncio

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, a closed terminal must not end it.
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, handler)


def until_signalled(on_second: Callable[[], object] = lambda: None) -> "asyncio.Event":
    import asyncio

    leave = asyncio.Event()
    on_signal(lambda: on_second() if leave.is_set() else leave.set())
    return leave
