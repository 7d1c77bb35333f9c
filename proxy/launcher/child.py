"""Runs the user's command beside the proxy. The terminal, and Ctrl-C, belong to the command."""

import asyncio
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from captures.errors import StoreRefused, TachographError
from captures.store.location import is_url, split_url
from proxy.backend import KEY_PREFIX

# As shells report them.
CANNOT_RUN, NOT_FOUND = 126, 127
PLACEHOLDER_KEY = "not-needed"
_SECRETS = ("TACHOGRAPH_BACKEND_KEY", "TACHOGRAPH_TOKEN")
# Their URLs may hold a user's name and password.
_ADDRESSES = ("TACHOGRAPH_BACKEND", "TACHOGRAPH_OTLP_ENDPOINT")


class Command(NamedTuple):
    words: list[str]
    environment: dict[str, str]


class NotStarted(TachographError):
    def __init__(self, program: str, error: OSError) -> None:
        is_missing = isinstance(error, FileNotFoundError)
        fix = "install it or give its full path" if is_missing else "check that it is an executable program"
        super().__init__(f"cannot run {program!r}: {(error.strerror or 'it failed').lower()}; {fix}")
        self.exit_status = NOT_FOUND if is_missing else CANNOT_RUN


def routed_environment(environment: Mapping[str, str], base_url: str, *, is_hermes: bool = False) -> dict[str, str]:
    routed = without_secrets(environment)
    # Hermes follows CUSTOM_BASE_URL, the official clients OPENAI_BASE_URL, and older libraries OPENAI_API_BASE.
    routed |= dict.fromkeys(("CUSTOM_BASE_URL", "OPENAI_BASE_URL", "OPENAI_API_BASE"), base_url)
    # The official clients refuse to start without a key.
    routed["OPENAI_API_KEY"] = routed.get("OPENAI_API_KEY") or PLACEHOLDER_KEY
    # Hermes needs none of these, and they would reach the tools that it runs.
    if not is_hermes:
        routed |= dict.fromkeys(("ANTHROPIC_BASE_URL", "OLLAMA_HOST"), base_url.removesuffix("/v1"))
        # Not ANTHROPIC_API_KEY, which an agent would take for an account that it may fall back on.
        if not (routed.get("ANTHROPIC_API_KEY") or routed.get("ANTHROPIC_AUTH_TOKEN")):
            routed["ANTHROPIC_AUTH_TOKEN"] = PLACEHOLDER_KEY
    if any(name.lower() in ("http_proxy", "all_proxy") for name in routed):
        exempt = ",".join(filter(None, (routed.get("no_proxy") or routed.get("NO_PROXY"), "127.0.0.1")))
        routed |= {"no_proxy": exempt, "NO_PROXY": exempt}
    return routed


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    """Without Tachograph's own keys and passwords."""
    return {name: value for name, value in environment.items() if not _is_secret(name, value)}


def _is_secret(name: str, value: str) -> bool:
    if name == "TACHOGRAPH_CAPTURES" and is_url(value):
        try:
            return bool(split_url(value)[1])
        except StoreRefused:
            return True
    if name in _ADDRESSES:
        return "@" in value
    return name in _SECRETS or name.startswith(KEY_PREFIX)


async def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The exit status as a shell gives it: 128 plus the number of a signal that killed it."""
    loop = asyncio.get_running_loop()
    # The terminal sends these to the child as well, so the proxy only has to survive them.
    for number in (signal.SIGINT, signal.SIGQUIT):
        loop.add_signal_handler(number, lambda: None)
    try:
        # Descriptors that the user passed in, as with `<(...)`, stay open. The proxy's own are not inheritable.
        child = subprocess.Popen(command, env=environment, close_fds=False)  # noqa: ASYNC220
    except OSError as error:
        raise NotStarted(command[0], error) from error
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, child.send_signal, number)
    status = await asyncio.to_thread(child.wait)
    return status if status >= 0 else 128 - status
