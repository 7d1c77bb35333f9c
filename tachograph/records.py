"""The public types. Their fields are the keys of the JSON that the commands print; docs/api.md explains them."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from captures.apis import APIS
from captures.checks.finding import Finding
from captures.exchange import Stop
from captures.output.serialise import IF_SET, IN_FULL
from captures.output.sharing import AS_IT_IS, REDACTED, Hidden, Keep, Keyword, Safe, ToolName, keyword, model_name
from captures.sessions.records import TurnRecord
from captures.store.usage import Session
from captures.timing import FIGURES

__all__ = ["Cause", "Exchange", "Finding", "Session", "Stop", "ToolCall"]

_BODY_HEADER = re.compile(
    r"content-length: \d+|content-encoding: (gzip|deflate|br|zstd|identity)"
    r"|content-type: (application/(json|x-ndjson)|text/(event-stream|plain|html))(; ?charset=utf-8)?"
)


def _of_the_body(headers: list[tuple[str, str]], *_: object) -> list[tuple[str, str]]:
    """Any other header may name a user or a machine, in its name too."""
    return [(name, value) for name, value in headers if _BODY_HEADER.fullmatch(f"{name}: {value}".lower())]


def _route(path: str, *_: object) -> str:
    """Without the query, and without what a gateway has put before the API's own path."""
    own = {"", *(part for api in APIS for part in api.path.split("/"))}
    return "/".join(part if part in own else REDACTED for part in path.partition("?")[0].split("/"))


def _model_and_numbers(overrides: dict[str, Any], *_: object) -> dict[str, Any]:
    kept = {keyword(name): value if isinstance(value, int | float) else REDACTED for name, value in overrides.items()}
    return kept | ({"model": model_name(str(overrides["model"]))} if "model" in overrides else {})


_Headers = Annotated[list[tuple[str, str]], Keep(_of_the_body)]


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str | None
    name: ToolName
    arguments: str
    # "ok", "failed", "repaired" or "unknown".
    status: Safe
    detail: str


@dataclass(slots=True, kw_only=True)
class Exchange(TurnRecord):
    # The order of the columns in CSV and Parquet.
    FIRST_FIELDS: ClassVar = [
        *"id session conversation run started_at role api backend path model status outcome error stop".split(),
        *"made_by_proxy overrides streamed content reasoning finish_reason tool_calls findings prompt_tokens".split(),
        *"completion_tokens cached_tokens reasoning_tokens completion_tokens_estimate".split(),
        *FIGURES,
        *"estimated unknown suspect server_timings not_analysed error_param error_code".split(),
    ]
    session: Safe
    # The id of the exchange that opened its conversation.
    conversation: Safe
    run: Safe | None
    api: Safe
    backend: Safe
    path: Annotated[str, Keep(_route)]
    status: int | None
    outcome: Safe
    made_by_proxy: bool
    overrides: Annotated[dict[str, Any], Keep(_model_and_numbers)]
    streamed: bool
    # None if the reply was lost.
    content: Hidden | None
    reasoning: Hidden | None
    tool_calls: list[ToolCall]
    reasoning_tokens: int | None
    server_timings: dict[Keyword, float] | None
    analyser_version: int | None
    # The format of another program that it came from.
    imported_from: Safe | None = field(metadata=IF_SET)
    # The parts that damage took. A body among them is None.
    missing: list[Safe] = field(metadata=IF_SET)
    # Set when only the start of a body was kept: how many bytes were relayed.
    request_size: int | None = field(metadata=IF_SET)
    response_size: int | None = field(metadata=IF_SET)

    request_headers: _Headers = field(repr=False, metadata=IN_FULL)
    request_body: bytes | None = field(repr=False, metadata=IN_FULL)
    sent_body: bytes | None = field(repr=False, metadata=IN_FULL)
    response_headers: _Headers = field(repr=False, metadata=IN_FULL)
    response_body: bytes | None = field(repr=False, metadata=IN_FULL)
    # The length of the response body after each read, and the read's time in nanoseconds.
    reads: Annotated[list[tuple[int, int]], AS_IT_IS] = field(repr=False, metadata=IN_FULL)


@dataclass(slots=True, kw_only=True)
class Cause:
    """One reason why a run was slow or failed."""

    # A finding's kind, a stop's code, an outcome, or a way to lose time such as `slow_tool`.
    kind: Safe
    turns: list[int]
    # None if the cost is not known. No second is counted under two causes.
    seconds: float | None
    is_estimate: bool = False
    ended_run: bool = False
    # Of a lost cache: its findings' `cause`, and the sum of their `lost_tokens`.
    cause: Safe | None = field(default=None, metadata=IF_SET)
    lost_tokens: int | None = field(default=None, metadata=IF_SET)
    # Its sentences are written after redaction, from what is left.
    message: Safe
    evidence: list[Safe] = field(default_factory=list)
    fix: Safe
