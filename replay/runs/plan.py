"""The plan of a run: everything that decides what is sent. It holds no key, so it can be published."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, field_serializer, field_validator, model_validator

from captures.apis.tool_lists import offered_tools
from captures.errors import BadInput
from captures.jsonio import Json
from captures.output.sharing import Hidden, Safe
from captures.sessions.limits import Limits
from proxy.backend import Backend
from proxy.settings import Cuts, Overrides
from replay.runs import defaults

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Strict(BaseModel, extra="forbid"):
    def to_json(self) -> Json:
        return self.model_dump(mode="json")


class Target(Strict):
    name: Annotated[Safe, Field(pattern=f"^{defaults.BACKEND_NAME}$")]
    url: Safe
    overrides: Overrides = Overrides()
    # The backend whose key and start command it uses, when it is one of several models on that backend.
    server: Safe | None = None
    # For the reader alone. It is never run from here.
    start: Hidden | None = None

    @property
    def server_name(self) -> str:
        return self.server or self.name

    @field_validator("name")
    @classmethod
    def _is_not_reserved(cls, name: str) -> str:
        if name == "recording":
            raise ValueError("`recording` names the recording itself; give the backend another name")
        return name

    @field_validator("url")
    @classmethod
    def _without_credentials(cls, url: str) -> str:
        return url and Backend.parse(url).root


class Unit(NamedTuple):
    """One pass over one session, or over one case of a benchmark."""

    # Its place in the plan's `source_names`.
    source: int
    repeat: int


class Plan(Strict):
    """What every kind of run has."""

    # What its `size` counts.
    unit_name: ClassVar[str] = "turn"
    unit_verb: ClassVar[str] = "send"
    backends: Annotated[list[Target], Field(min_length=1)]
    repeats: Annotated[int, Field(ge=1, le=10_000)] = 1
    warmup: Annotated[int, Field(ge=0)] = 1
    order: Literal["alternate", "blocks"] = "alternate"
    concurrency: Annotated[int, Field(ge=1)] = 1
    ready_timeout: Positive | None = None
    margin_percent: Positive = defaults.MARGIN_PERCENT
    cuts: Cuts = defaults.CUTS
    limits: Limits = Limits()

    @cached_property
    def source_names(self) -> list[str]:
        return self.name_sources()

    def name_sources(self) -> list[str]:
        """Its sessions or its cases."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """How many rows each backend will have."""
        return self.repeats * len(self.source_names)

    @property
    def is_cold(self) -> bool:
        """Whether no request may find its prompt cached."""
        return False

    @property
    def addresses(self) -> list[str]:
        """Names each server that it sends to."""
        return [target.server_name for target in self.backends]

    @property
    def units(self) -> list[Unit]:
        sources = range(len(self.source_names))
        return [Unit(source, repeat) for repeat in range(1, self.repeats + 1) for source in sources]

    def check_only_tools(self, offers: Iterable[Iterable[str]]) -> None:
        """`offers` are the tools of each request. Raises BadInput for a name in `only_tools` that none has."""
        wanted = {name for target in self.backends for name in target.overrides.only_tools or []}
        if not wanted:
            return
        offered: dict[str, None] = {}
        for names in chain((offered_tools(target.overrides.extra_body or {}) for target in self.backends), offers):
            offered |= dict.fromkeys(names)
            if wanted <= offered.keys():
                return
        known = f"the tools are {', '.join(offered)}" if offered else "they have no tools"
        raise BadInput(f"--only-tools names {min(wanted - offered.keys())!r}, which no request offers; {known}")

    def batches(self, backends: list[str]) -> Iterator[tuple[str, list[Unit]]]:
        """One backend works at a time. A session is never split, since that would lose its cache."""
        units, sources = self.units, len(self.source_names)
        if self.order == "blocks" or len(backends) < 2:
            yield from ((backend, units) for backend in backends)
            return
        for wave, start in enumerate(range(0, len(units), self.concurrency)):
            # With an even number of sessions, the same one would otherwise lead on the same backend in every repeat.
            is_in_step = sources % (self.concurrency * len(backends)) == 0
            lead = wave + (start // sources if is_in_step else 0)
            for offset in range(len(backends)):
                yield backends[(lead + offset) % len(backends)], units[start : start + self.concurrency]

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        for kind, names in (("the backend ", [b.name for b in self.backends]), ("", self.source_names)):
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"{kind}{twice[0]!r} is given twice")
        return self

    @field_serializer("limits", mode="wrap", when_used="json")
    def _in_a_fixed_order(self, limits: Limits, serialise: SerializerFunctionWrapHandler) -> object:
        return serialise(limits) | {"error_kinds": sorted(limits.error_kinds)}
