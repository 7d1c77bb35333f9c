"""An agent's command, with all that leads its requests to the proxy."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from proxy.launcher.child import Command, routed_environment
from proxy.launcher.hermes import Routing
from proxy.launcher.hermes_install import installed


@contextmanager
def routed(command: Command, root: str, routing: Routing | None) -> Iterator[Command]:
    """`root` is the proxy's URL, without `/v1`."""
    is_hermes = bool(routing and routing.setup.is_hermes)
    environment = routed_environment(command.environment, f"{root}/v1", is_hermes=is_hermes)
    with ExitStack() as stack:
        environment |= stack.enter_context(installed(routing, root)) if routing else {}
        yield Command([word.replace("{url}", f"{root}/v1") for word in command.words], environment)
