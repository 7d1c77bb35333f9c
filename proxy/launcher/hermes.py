"""Works out how to send all of Hermes' model calls through the proxy. It reads Hermes' settings and changes nothing.

setup = HermesSetup.read(command, environment, home)
routing = setup.routing(backends)       # `routing.others` go into the proxy's settings
with applied(routing, proxy_url) as variables: ...
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from captures.errors import TachographError
from captures.hermes_home import active_home
from captures.jsonio import as_text
from proxy.backend import URL_PREFIX, Backend, variable_suffix
from proxy.launcher.hermes_command import HermesCommand
from proxy.launcher.hermes_config import CONFIG, DOTENV, HermesFiles, Place, merged, value_at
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
from proxy.settings import OtherBackend

MANAGED_VARIABLE = "HERMES_MANAGED_DIR"
_URL_VARIABLE = re.compile(rf"\$\{{{URL_PREFIX}(\w+)\}}")
# Values of `api_mode`. Hermes honours the first with `openai-api`, and ignores it with `custom`.
_RESPONSES, _MESSAGES = "codex_responses", "anthropic_messages"


class CannotRoute(TachographError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"Hermes was not started, since nothing would be recorded: {cause}")


@dataclass(frozen=True, slots=True)
class Target:
    # The name of the proxy's backend, or None for the default.
    backend: str | None
    # The server's own URL.
    url: str = field(repr=False)


@dataclass(slots=True)
class Routing:
    """What Hermes has to see in place of its own settings."""

    setup: "HermesSetup" = field(repr=False)
    # Servers that only Hermes' settings name.
    others: list[OtherBackend] = field(default_factory=list)
    config: dict[Place, Target | str] = field(default_factory=dict)
    variables: dict[str, Target] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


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
        managed = HermesFiles.read(Path(environment.get(MANAGED_VARIABLE) or "/etc/hermes"))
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
        """The main model's key, if that is its server. Later versions of Hermes send it to no other URL."""
        return self.main.key if self.main and _is_at(self.main.url, backend) else ""

    def routing(self, backends: Mapping[str, Backend]) -> Routing:
        """`backends` are the proxy's by name, the default first. Raises CannotRoute."""
        routing, endpoints = Routing(self), self.endpoints
        routing.notes += (f"warning: {problem}, so its settings are not routed" for problem in self.own.unreadable)
        default = next(iter(backends.values()))
        main = self._route_main(routing, default)
        for endpoint in (*map(endpoints.at, endpoints.sections()), *endpoints.in_variables()):
            is_main = endpoint.place == main.place if endpoint.place else endpoint.variable == main.variable
            if endpoint.url and not is_main and not self._obstacle(endpoint):
                self._point(routing, endpoint, Target(self._backend_of(endpoint, routing, backends), endpoint.url))
        routing.notes += self._bypasses()
        routing.notes += self._missing_backends(set(map(variable_suffix, backends)))
        if self.is_hermes:
            self._check(routing, main, default)
        return routing

    def _route_main(self, routing: Routing, default: Backend) -> Endpoint:
        main = self.main
        if main is None or self.provider in UNSET:
            # Otherwise Hermes picks a hosted provider, by its config or by the keys that it finds.
            provider = routing.config["model", "provider"] = self._local_provider
            main = replace(main or Endpoint(""), place=("model",))
            main = replace(main, variable=OPENAI_URL if provider == OPENAI else CUSTOM_URL)
            was = "has no provider set" if self.main else f"is set to the provider {self.provider!r}"
            routing.notes.append(f"Hermes {was}, so this run uses `{provider}`")
        elif not (self.command.option("--provider") or self.endpoints.configured_provider):
            # Only some of its commands follow the variable that names it.
            routing.config["model", "provider"] = self.provider
        target = Target(None, main.url or default.url("/v1"))
        if self._follows_variable(routing, main):
            routing.variables[CUSTOM_URL] = target
            return main
        self._point(routing, main, target)
        if main.place == ("model",):
            # A key that Hermes has saved for a provider brings a URL of its own, which only this setting overrides.
            routing.config["model", "base_url"] = target
        return main

    def _follows_variable(self, routing: Routing, main: Endpoint) -> bool:
        """Whether the variable is enough. Hermes drops a managed setting from the user's config when it saves that."""
        endpoints = self.endpoints
        is_plain = self.provider in CUSTOM and endpoints.configured_provider in CUSTOM and not routing.config
        # Later versions apply the size only at the configured URL, and the API may be known by that URL's end.
        has_size = value_at(endpoints.config, ("model", "context_length"))
        return is_plain and main.place == ("model",) and not has_size and not _names_messages(main.url)

    def _point(self, routing: Routing, endpoint: Endpoint, target: Target) -> None:
        if endpoint.variable:
            routing.variables[endpoint.variable] = target
        if place := endpoint.place:
            routing.config |= dict.fromkeys(self.endpoints.url_fields(place), target)
            has_mode = self.endpoints.text(*place, "api_mode") or self.endpoints.text(*place, "transport")
            if _names_messages(endpoint.url) and not has_mode:
                routing.config[*place, "api_mode"] = _MESSAGES

    def _backend_of(self, endpoint: Endpoint, routing: Routing, backends: Mapping[str, Backend]) -> str | None:
        """Adds a backend to `routing.others` if none has that server."""
        (_, default), *named = backends.items()
        main = self.main or Endpoint("")
        server = Backend.parse(endpoint.url)
        is_at_default = _is_at(endpoint.url, default)
        # What shares the main model's server moves with it, unless it has a key of its own for that server.
        if is_at_default or _is_at(main.url, server):
            if not (is_at_default and endpoint.key and main.key and endpoint.key != main.key):
                return None
        elif name := next((name for name, backend in named if _is_at(endpoint.url, backend)), None):
            return name
        other = self._as_backend(endpoint)
        for known in routing.others:
            if replace(known, name=other.name) == other:
                return known.name
        taken = {*backends, *(known.name for known in routing.others)}
        name = other.name if other.name not in taken else f"{other.name}-{len(taken)}"
        routing.others.append(replace(other, name=name))
        return name

    def _as_backend(self, endpoint: Endpoint) -> OtherBackend:
        """It gets the key that it would get without the proxy, though Hermes now sees all servers on one host."""
        endpoints, place = self.endpoints, endpoint.place
        key = "" if endpoint.key else endpoints.key_by_host(endpoint.url)
        has_own = any(value_at(endpoints.config, (*place, name)) for name in ("api_key", "key_env", "api_key_env"))
        borrows = place[:1] not in (("providers",), ("custom_providers",), ("delegation",), ()) and not has_own
        borrows = borrows and endpoints.text(*place, "provider").lower() in (*UNSET, *CUSTOM, "main")
        if borrows and not key:
            is_same_host = self.main and host_of(self.main.url) == host_of(endpoint.url)
            key = endpoints.variables.get("OPENAI_API_KEY") or (self.main.key if self.main and is_same_host else "")
        name = re.sub(r"[^A-Za-z0-9]+", "-", _dotted(place) or endpoint.variable).strip("-").lower()
        return OtherBackend(name, Backend.parse(endpoint.url, key), is_agents_own=True, takes_client_keys=not borrows)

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

    def _bypasses(self) -> Iterator[str]:
        endpoints = self.endpoints
        for place in endpoints.side_sections():
            provider, own = endpoints.text(*place, "provider").lower(), endpoints.at(place)
            endpoint = own if own.url else endpoints.at(endpoints.named_by(place) or place)
            if endpoint.url:
                cause = self._obstacle(endpoint)
            else:
                is_local = provider in (*UNSET, *CUSTOM, *LM_STUDIO, "main") or endpoints.url_fields(endpoint.place)
                cause = None if is_local else f"{provider} is a hosted provider"
            if cause and "fallback" in _dotted(place[:1]):
                yield (
                    f"warning: after any error, a guard's too, {_dotted(place)} moves the run outside the proxy "
                    f"({cause}); --stop-as-text keeps a guard from doing so"
                )
            elif cause:
                yield f"warning: the calls of {_dotted(place)} are not recorded: {cause}"

    def _missing_backends(self, suffixes: set[str]) -> Iterator[str]:
        urls = (value_at(self.endpoints.config, (*place, "base_url")) for place in self.endpoints.sections())
        for suffix in sorted({found[1] for url in urls if (found := _URL_VARIABLE.match(as_text(url)))} - suffixes):
            fix = f"add --backend {suffix.lower()}=URL"
            yield f"warning: Hermes' config uses {URL_PREFIX}{suffix}, and this run has no such backend; {fix}"

    def _check(self, routing: Routing, main: Endpoint, default: Backend) -> None:
        if wrapper := self.command.isolated_by:
            fix = "run tachograph where Hermes runs, or use `tachograph serve`"
            raise CannotRoute(f"`{wrapper}` does not pass on the variables with the proxy's address; {fix}")
        if ("model", "provider") in routing.config and self.command.option("--provider"):
            raise CannotRoute(f"`--provider {self.provider}` is not a local server; leave it out, or name a local one")
        if _is_at(main.url, default) and (cause := self._own_certificates(main)):
            raise CannotRoute(f"{_dotted(main.place)} in {self.config_path}: {cause}")
        if MANAGED_VARIABLE in self.command.assignments:
            raise CannotRoute(f"the command sets {MANAGED_VARIABLE}; set it before `tachograph run` instead")
        fixed = [(DOTENV, name) for name in routing.variables if name in self.managed.dotenv]
        fixed += [(CONFIG, _dotted(place)) for place in routing.config if value_at(self.managed.config, place)]
        for file, name in fixed:
            raise CannotRoute(f"an administrator has set {name} in {self.managed.folder / file}")


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _names_messages(url: str) -> bool:
    """Hermes knows this API by the end of the URL, which the proxy's replaces."""
    return url.rstrip("/").endswith(("/anthropic", "/anthropic/v1"))


def _is_at(url: str, backend: Backend) -> bool:
    try:
        roots = {root.lower().replace("//localhost", "//127.0.0.1") for root in (Backend.parse(url).root, backend.root)}
    except ValueError:
        return False
    return len(roots) == 1
