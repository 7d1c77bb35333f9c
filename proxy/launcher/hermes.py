"""Works out how to send all of Hermes' model calls through the proxy. It reads Hermes' settings and changes nothing.

setup = HermesSetup.read(command, environment, home)
routing = setup.routing(backends)       # `routing.others` go into the proxy's settings
with installed(routing, proxy_url) as variables: ...
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from captures.errors import TachographError
from captures.hermes_home import active_home
from captures.jsonio import as_text
from proxy.backend import URL_PREFIX, Backend, variable_suffix
from proxy.launcher.hermes_command import HermesCommand
from proxy.launcher.hermes_config import CONFIG, HermesFiles, Place, merged, value_at
from proxy.launcher.hermes_endpoints import (
    CUSTOM,
    CUSTOM_URL,
    LM_STUDIO,
    OPENAI,
    OPENAI_URL,
    UNSET,
    Endpoint,
    Endpoints,
    host_of,
    is_hosted,
)
from proxy.launcher.hermes_plugin import spelled
from proxy.settings import OtherBackend

_URL_VARIABLE = re.compile(rf"\$\{{{URL_PREFIX}(\w+)\}}")
# An `api_mode` that Hermes honours with `openai-api`, and ignores with `custom`.
_RESPONSES = "codex_responses"
# `run` sets these for any command. Hermes gets the user's own back.
_URL_VARIABLES = (CUSTOM_URL, OPENAI_URL, "OPENAI_API_BASE")
_KEY_VARIABLE = "OPENAI_API_KEY"
# Its commands that go by the config's provider, whatever `--provider` says.
_SERVICES = ("gateway", "cron", "acp", "dashboard")


class CannotRoute(TachographError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"Hermes was not started, since nothing would be recorded: {cause}")


@dataclass(slots=True)
class Routing:
    """Where Hermes' requests go in one run."""

    setup: "HermesSetup" = field(repr=False)
    # Servers that only Hermes' settings name.
    others: list[OtherBackend] = field(default_factory=list)
    # For each server's URL without /v1, the name of the proxy's backend. None is the default.
    servers: dict[str, str | None] = field(default_factory=dict)
    # What Hermes sees in place of the proxy's address. An empty one is unset.
    variables: dict[str, str] = field(default_factory=dict)
    # Takes the place of the configured one.
    provider: str | None = None
    # The default backend's, for the proxy's own lookups. Empty if Hermes has several for that server.
    key: str = field(default="", repr=False)
    notes: list[str] = field(default_factory=list)
    # After an error, Hermes would go on at a server that the proxy does not stand in for.
    falls_back_outside: bool = False
    # Hermes' own ids for the sessions that came through, once it has ended.
    agent_ids: list[str] = field(default_factory=list)

    def add_server(self, url: str, backend: str | None) -> None:
        with suppress(ValueError):
            self.servers.setdefault(spelled(url).rstrip("/").removesuffix("/v1"), backend)


@dataclass(frozen=True)
class HermesSetup:
    command: HermesCommand
    # False for a command in which Hermes cannot be seen. It may still start Hermes.
    is_hermes: bool
    environment: Mapping[str, str] = field(repr=False)
    own: HermesFiles = field(repr=False)
    # An administrator's settings, which win over the user's.
    managed: HermesFiles = field(repr=False)

    @classmethod
    def read(cls, command: Sequence[str], environment: Mapping[str, str], home: Path | None = None) -> "HermesSetup":
        """`home` takes the place of HERMES_HOME."""
        found = HermesCommand.find(command, environment)
        words = found or HermesCommand()
        assigned = {name: os.path.expandvars(value) for name, value in words.assignments.items()}
        environment = {**environment, **assigned, **({"HERMES_HOME": str(home)} if home else {})}
        own = HermesFiles.read(active_home(environment, words.option("--profile", "-p")))
        managed = HermesFiles.read(Path(environment.get("HERMES_MANAGED_DIR") or "/etc/hermes"))
        return cls(words, found is not None, environment, own, managed)

    @property
    def config_path(self) -> Path:
        return self.own.folder / CONFIG

    @cached_property
    def endpoints(self) -> Endpoints:
        variables = {**self.environment, **self.own.dotenv, **self.managed.dotenv}
        return Endpoints(merged(self.own.config, self.managed.config), variables)

    @property
    def provider(self) -> str:
        from_variable = self.endpoints.variables.get("HERMES_INFERENCE_PROVIDER", "")
        return (self.command.option("--provider") or self.endpoints.configured_provider or from_variable).lower()

    @cached_property
    def main(self) -> Endpoint | None:
        """The server of its main model. None for a hosted provider."""
        return self.endpoints.main(self._local_provider if self.provider in UNSET else self.provider)

    @property
    def _local_provider(self) -> str:
        """The one that takes any URL and speaks the configured API."""
        return OPENAI if self.endpoints.text("model", "api_mode") == _RESPONSES else "custom"

    @property
    def why_no_backend(self) -> str:
        if self.own.unreadable:
            return self.own.unreadable[0]
        if self.main is None:
            return f"Hermes' provider {self.provider!r} is not a local server, nor an entry in {self.config_path}"
        return f"{self.config_path} names no backend"

    def key_for(self, backend: Backend) -> str:
        """The main model's key, if that is its server."""
        return self.main.key if self.main and _is_at(self.main.url, backend) else ""

    def routing(self, backends: Mapping[str, Backend]) -> Routing:
        """`backends` are the proxy's by name, the default first. Raises CannotRoute."""
        default, endpoints = next(iter(backends.values())), self.endpoints
        routing = Routing(self, key=self.key_for(default))
        routing.notes += (f"warning: {problem}, so its settings are not routed" for problem in self.own.unreadable)
        main = self._route_main(routing, default)
        for endpoint in (*map(endpoints.at, endpoints.sections()), *endpoints.in_variables()):
            if endpoint.url and not self._obstacle(endpoint):
                self._route_other(routing, endpoint, backends)
        routing.add_server(default.url("/v1"), None)
        self._note_bypasses(routing)
        routing.notes += self._missing_backends(set(map(variable_suffix, backends)))
        if self.is_hermes:
            self._check(routing, main, default)
        return routing

    def _route_main(self, routing: Routing, default: Backend) -> Endpoint:
        main, endpoints = self.main, self.endpoints
        if main is None or self.provider in UNSET:
            # Otherwise Hermes picks a hosted provider, by its config or by the keys that it finds.
            routing.provider = self._local_provider
            variable = OPENAI_URL if routing.provider == OPENAI else CUSTOM_URL
            main = main or Endpoint(endpoints.variables.get(variable, ""), variable=variable)
            was = "has no provider set" if self.main else f"is set to the provider {self.provider!r}"
            routing.notes.append(f"Hermes {was}, so this run uses `{routing.provider}`")
        elif not (self.command.option("--provider") or endpoints.configured_provider):
            # Only some of its commands follow the variable that names it.
            routing.provider = self.provider
        url = _usable(main.url) or default.url("/v1")
        provider = "lmstudio" if self.provider in LM_STUDIO else routing.provider or self.provider
        for one in (url, *self.own.saved_urls(provider)):
            routing.add_server(one, None)
        is_own = bool(_usable(main.url)) and not routing.provider
        is_configured = is_own and self.provider == endpoints.configured_provider
        for name in _URL_VARIABLES:
            is_needed = f"{name}}}" in str(endpoints.config) or (name == main.variable and not is_configured)
            routing.variables[name] = _usable(self.environment.get(name, "")) or (url if is_needed else "")
        if is_own and main.variable != OPENAI_URL:
            # Hermes would send the placeholder to other servers in place of a key of the user's.
            routing.variables[_KEY_VARIABLE] = ""
        return main

    def _route_other(self, routing: Routing, endpoint: Endpoint, backends: Mapping[str, Backend]) -> None:
        """Adds a backend to `routing.others` if none has that server."""
        (_, default), *named = backends.items()
        server = Backend.parse(endpoint.url)
        # What shares the main model's server moves with it.
        if _is_at(endpoint.url, default) or (self.main and _is_at(self.main.url, server)):
            routing.key = routing.key if endpoint.key in ("", routing.key) else ""
            return routing.add_server(endpoint.url, None)
        named += ((other.name, other.backend) for other in routing.others)
        name = next((name for name, backend in named if _is_at(endpoint.url, backend)), None)
        if name is None:
            taken = {*backends, *(other.name for other in routing.others)}
            name = re.sub(r"[^A-Za-z0-9]+", "-", _dotted(endpoint.place) or endpoint.variable).strip("-").lower()
            name = name if name not in taken else f"{name}-{len(taken)}"
            routing.others.append(OtherBackend(name, server, is_agents_own=True))
        return routing.add_server(endpoint.url, name)

    def _obstacle(self, endpoint: Endpoint) -> str | None:
        """Why the proxy cannot stand in for that server."""
        if is_hosted(endpoint.url):
            return f"{host_of(endpoint.url)} is a hosted service"
        try:
            Backend.parse(endpoint.url, endpoint.key)
        except ValueError:
            return "the proxy cannot use its URL or its key"
        return self._own_certificates(endpoint)

    def _own_certificates(self, endpoint: Endpoint) -> str | None:
        section = value_at(self.endpoints.config, endpoint.place) if endpoint.place else None
        is_own = isinstance(section, dict) and (section.get("ssl_ca_cert") or section.get("ssl_verify") is False)
        if is_own and endpoint.url.startswith("https:") and not self.environment.get("SSL_CERT_FILE"):
            return "the proxy does not follow its TLS settings; set SSL_CERT_FILE to the server's certificate"
        return None

    def _note_bypasses(self, routing: Routing) -> None:
        endpoints = self.endpoints
        for place in endpoints.side_sections():
            provider, own = endpoints.text(*place, "provider").lower(), endpoints.at(place)
            endpoint = own if own.url else endpoints.at(endpoints.named_by(place) or place)
            if endpoint.url:
                cause = self._obstacle(endpoint)
            else:
                is_local = provider in (*UNSET, *CUSTOM, *LM_STUDIO, "main") or endpoints.url_fields(endpoint.place)
                cause = None if is_local else f"{provider} is a hosted provider"
            if cause:
                routing.notes.append(f"warning: the calls of {_dotted(place)} are not recorded: {cause}")
                routing.falls_back_outside |= "fallback" in _dotted(place[:1])

    def _missing_backends(self, suffixes: set[str]) -> Iterator[str]:
        urls = (value_at(self.endpoints.config, (*place, "base_url")) for place in self.endpoints.sections())
        for suffix in sorted({found[1] for url in urls if (found := _URL_VARIABLE.match(as_text(url)))} - suffixes):
            fix = f"add --backend {suffix.lower()}=URL"
            yield f"warning: Hermes' config uses {URL_PREFIX}{suffix}, and this run has no such backend; {fix}"

    def _check(self, routing: Routing, main: Endpoint, default: Backend) -> None:
        if wrapper := self.command.isolated_by:
            fix = "run tachograph where Hermes runs, or use `tachograph serve`"
            raise CannotRoute(f"`{wrapper}` does not pass on the variables with the proxy's address; {fix}")
        if routing.provider and self.command.option("--provider"):
            raise CannotRoute(f"`--provider {self.provider}` is not a local server; leave it out, or name a local one")
        if _is_at(main.url, default) and (cause := self._own_certificates(main)):
            raise CannotRoute(f"{_dotted(main.place)} in {self.config_path}: {cause}")
        is_overridden = routing.provider and self.endpoints.configured_provider
        if is_overridden and (service := next((word for word in self.command.arguments if word in _SERVICES), None)):
            fix = "choose a local one with `hermes model`"
            raise CannotRoute(f"`hermes {service}` keeps the provider {self.provider!r} of its config; {fix}")
        changed = {"provider": routing.provider, "base_url": not _is_at(main.url, default)}
        for name in (name for name in changed if changed[name] and value_at(self.managed.config, ("model", name))):
            raise CannotRoute(f"an administrator has set model.{name} in {self.managed.folder / CONFIG}")


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _usable(url: str) -> str:
    """Without its password. Empty if it is no URL."""
    try:
        Backend.parse(url)
    except ValueError:
        return ""
    return re.sub(r"(?<=//)[^/]*@", "", url.strip(), count=1)


def _is_at(url: str, backend: Backend) -> bool:
    try:
        roots = {root.lower().replace("//localhost", "//127.0.0.1") for root in (Backend.parse(url).root, backend.root)}
    except ValueError:
        return False
    return len(roots) == 1
