"""The contract of a run: everything that decides what is sent. It holds no key, so it can be published."""

from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_validator,
)

from captures.sessions.limits import Limits
from proxy.backend import Backend
from proxy.settings import Cuts, Overrides
from replay import defaults

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Target(_Strict):
    name: Annotated[str, Field(pattern=f"^{defaults.BACKEND_NAME}$")]
    url: str
    overrides: Overrides = Overrides()

    @field_validator("name")
    @classmethod
    def _is_not_reserved(cls, name: str) -> str:
        if name == "recording":
            raise ValueError("`recording` names the recording itself; give the backend another name")
        return name

    @field_validator("url")
    @classmethod
    def _without_credentials(cls, url: str) -> str:
        return Backend.parse(url).root


class Source(_Strict):
    session: str
    label: str | None = None
    # Fixed when the run starts, since the session may go on growing.
    turns: Annotated[int, Field(ge=1)]


class Plan(_Strict):
    sources: Annotated[list[Source], Field(min_length=1)]
    backends: Annotated[list[Target], Field(min_length=1)]
    follow: bool = False
    side_calls: bool = False
    repeats: Annotated[int, Field(ge=1, le=10_000)] = 1
    warmup: Annotated[int, Field(ge=0)] = 1
    order: Literal["alternate", "blocks"] = "alternate"
    cache: Literal["session-warm", "cold", "verbatim"] = "session-warm"
    pace: Literal["back-to-back", "recorded"] = "back-to-back"
    speed: Positive = 1
    concurrency: Annotated[int, Field(ge=1)] = 1
    ready_timeout: Positive | None = None
    margin_percent: Positive = defaults.MARGIN_PERCENT
    cuts: Cuts = defaults.CUTS
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        for kind, names in (
            ("backend", [b.name for b in self.backends]),
            ("session", [s.session for s in self.sources]),
        ):
            if twice := {name for name in names if names.count(name) > 1}:
                raise ValueError(f"the {kind} {min(twice)!r} is given twice")
        return self

    @field_serializer("limits", mode="wrap", when_used="json")
    def _in_a_fixed_order(self, limits: Limits, serialise: SerializerFunctionWrapHandler) -> object:
        return serialise(limits) | {"error_kinds": sorted(limits.error_kinds)}

    @property
    def turns_a_backend(self) -> int:
        return self.repeats * sum(source.turns for source in self.sources)
