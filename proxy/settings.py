"""Everything that the user can set about a proxy."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from captures.output.sharing import REDACTED, Keep, Keyword, ModelName, Safe, ToolName
from captures.sessions.limits import Limits
from captures.store.location import Location
from proxy.backend import Backend

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8484
REQUIRED_THEN_AUTO = "required-then-auto"


@dataclass(frozen=True, slots=True)
class Cuts:
    """Guards that end one reply. Times are in seconds; None is no limit."""

    connect_timeout: float | None = None
    first_token_timeout: float | None = None
    stall_timeout: float | None = None
    total_timeout: float | None = None
    cut_loops: bool = False

    @property
    def any_set(self) -> bool:
        return self != _NO_CUTS


@dataclass(frozen=True, slots=True)
class Overrides:
    model: ModelName | None = None
    temperature: float | None = None
    seed: int | None = None
    max_tokens: int | None = None
    include_usage: bool = False
    extra_body: dict[Keyword, Annotated[Any, Keep(lambda *_: REDACTED)]] | None = None
    tool_policy: Safe | None = None
    only_tools: list[ToolName] | None = None

    @property
    def any_set(self) -> bool:
        return self != _NO_OVERRIDES


_NO_CUTS, _NO_OVERRIDES = Cuts(), Overrides()


@dataclass(frozen=True, slots=True)
class Access:
    token: str | None = field(default=None, repr=False)
    allow_origin: tuple[str, ...] = ()
    allow_host: tuple[str, ...] = ()
    # Whoever can reach the address is let in without a token, by the user's choice.
    is_public: bool = False
    # The token only lets other users in. The user's own programs go without it.
    is_token_optional: bool = False

    @property
    def needs_token(self) -> bool:
        return bool(self.token) and not self.is_token_optional


@dataclass(frozen=True, slots=True)
class Capacity:
    max_body: int = 128 << 20
    max_backlog: int = 256 << 20
    # "relay" or "refuse": what becomes of a request while the backlog is full.
    when_backlog_full: str = "relay"
    drain_timeout: float = 5

    @property
    def max_in_flight(self) -> int:
        """Bytes of all large open requests together. Past this, they take turns."""
        return max(3 * self.max_body, 64 << 20)

    @property
    def max_reply(self) -> int:
        """Bytes of one reply that are recorded. Neither database takes a value of a gigabyte."""
        return min(4 * self.max_body, 768 << 20)


@dataclass(frozen=True, slots=True)
class OtherBackend:
    name: str
    backend: Backend
    overrides: Overrides = field(default_factory=Overrides)
    # From the agent's own settings: it is reached by its name only, with the agent's key, and never asked for models.
    is_agents_own: bool = False


@dataclass(frozen=True, slots=True)
class Tracing:
    # The whole URL that spans are posted to.
    endpoint: str = field(repr=False)
    with_text: bool = False
    # Trace headers that stand in for those of a request that has none.
    parent: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        """Safe to show and to log."""
        parts = urlsplit(self.endpoint)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@dataclass(frozen=True, slots=True)
class SnapshotFolder:
    """The working folder, to be kept as it stands at each turn."""

    path: Path
    # Where the agent sees it, if it is a copy that a sandbox puts in another folder's place.
    seen_at: Path | None = None
    # The proxy does not start if the first snapshot fails.
    is_required: bool = False


@dataclass(frozen=True, slots=True)
class Settings:
    # The default backend. `overrides` are for it alone.
    backend: Backend
    captures: Location
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    cuts: Cuts = field(default_factory=Cuts)
    limits: Limits = field(default_factory=Limits)
    stop_as_text: bool = False
    overrides: Overrides = field(default_factory=Overrides)
    access: Access = field(default_factory=Access)
    capacity: Capacity = field(default_factory=Capacity)
    # The session of requests that name none, and its label.
    session: str | None = None
    label: str | None = None
    # The run that `session` belongs to. No request can then name another session, or bring a key of its own.
    run: str | None = None
    # Without a name for the default backend, /b/NAME is a path like any other.
    backend_name: str | None = None
    others: tuple[OtherBackend, ...] = ()
    # A pattern of model names, and the name of its backend. The first match wins.
    routes: tuple[tuple[str, str], ...] = ()
    tracing: Tracing | None = None
    # They are kept for `session`.
    snapshots: SnapshotFolder | None = None
    # What a command that a client is told to run needs, to find the store.
    store_options: tuple[str, ...] = ()

    @property
    def has_backend_key(self) -> bool:
        return any(backend.authorization for backend in (self.backend, *(other.backend for other in self.others)))

    def by_backend(self) -> dict[str, "Settings"]:
        """The settings as each backend has them, the default's first."""
        others = {own.name: replace(self, backend=own.backend, overrides=own.overrides) for own in self.others}
        return {self.backend_name or urlsplit(self.backend.root).netloc: self, **others}
