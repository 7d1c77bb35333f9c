"""Totals and medians over the recordings, by model, backend, tool or day."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import median
from typing import Any, Literal, NamedTuple, get_args

from captures import jsonio
from captures.output.serialise import to_json
from captures.store.database import Database, Row, decoding
from captures.wire.reply import whole_prompt

By = Literal["model", "backend", "tool", "day"]
GROUPINGS: tuple[By, ...] = get_args(By)

_PAGE = 5000
_CHOSEN = "t.started_at >= :since AND t.session NOT IN (SELECT id FROM sessions WHERE run IS NOT NULL)"
_KEYS = {"model": "t.model", "backend": "(SELECT backend FROM exchanges WHERE seq = t.seq)", "day": "t.started_at"}
_TURNS = f"""
SELECT t.seq, {{}}, t.role, t.session, t.prompt_tokens, t.completion_tokens, t.report FROM turns t
WHERE t.seq > :after AND {_CHOSEN} ORDER BY t.seq LIMIT {_PAGE}
"""
_CALLS = (
    "SELECT turn, count(*), count(*) FILTER (WHERE status = 'failed') FROM calls WHERE turn BETWEEN ? AND ? GROUP BY 1"
)
_LOSSES = "SELECT turn, details FROM findings WHERE turn BETWEEN ? AND ? AND kind = 'cache_lost'"
_TOOLS = f"""
SELECT nullif(c.name, '') AS key, count(DISTINCT c.session) AS sessions, count(DISTINCT c.turn) AS turns,
    count(*) AS calls, count(*) FILTER (WHERE c.status = 'failed') AS failed_calls,
    count(*) FILTER (WHERE c.status = 'unknown') AS unknown_calls
FROM calls c JOIN turns t ON t.seq = c.turn WHERE {_CHOSEN} GROUP BY c.name
"""


@dataclass(slots=True, kw_only=True)
class Counts:
    # The model, backend, tool or day. None where that is not known.
    key: str | None
    sessions: int = 0
    turns: int = 0
    calls: int = 0
    failed_calls: int = 0


@dataclass(slots=True, kw_only=True)
class ToolStats(Counts):
    # Nothing shows how they went.
    unknown_calls: int


@dataclass(slots=True, kw_only=True)
class TurnStats(Counts):
    """Tokens, speeds and cache hits are of main turns, as in a session's figures."""

    side_calls: int = 0
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    # The sums of tokens lack these.
    turns_without_usage: int = 0
    median_ttft_s: float | None = None
    median_decode_tok_s: float | None = None
    decode_is_estimate: bool = False
    # They are left out of the medians.
    suspect_turns: int = 0
    cached_tokens: int | None = None
    # Among the turns that have a cache count.
    cache_hit_rate: float | None = None
    # None if nothing shows whether a cache was lost, or what that cost.
    lost_s: float | None = None
    lost_is_estimate: bool = False


@dataclass(frozen=True, slots=True)
class Stats:
    by: By
    rows: list[TurnStats] | list[ToolStats]

    def to_json(self) -> list[dict[str, Any]]:
        return [{self.by: row.pop("key")} | row for row in to_json(self.rows)]


class _Loss(NamedTuple):
    seconds: float | None
    is_estimate: bool


@dataclass(slots=True)
class _Group:
    row: TurnStats = field(default_factory=lambda: TurnStats(key=None))
    sessions: set[str] = field(default_factory=set)
    ttfts: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    losses: list[_Loss] = field(default_factory=list)
    # Of the turns that have a cache count.
    whole_prompts: int = 0

    def add_main_turn(self, prompt: int | None, completion: int | None, report: jsonio.Json) -> None:
        row = self.row
        row.turns += 1
        row.turns_without_usage += prompt is None or completion is None
        if prompt is not None:
            row.prompt_tokens = (row.prompt_tokens or 0) + prompt
        if completion is not None:
            row.completion_tokens = (row.completion_tokens or 0) + completion
        if prompt and (cached := report.get("cached_tokens")) is not None:
            row.cached_tokens = (row.cached_tokens or 0) + cached
            self.whole_prompts += whole_prompt(prompt, cached)
        if report.get("suspect"):
            row.suspect_turns += 1
            return
        if "ttft_s" in report:
            self.ttfts.append(report["ttft_s"])
        if "decode_tok_s" in report:
            self.rates.append(report["decode_tok_s"])
            row.decode_is_estimate |= "decode_tok_s" in report.get("estimated", ())

    def finished(self, key: str | None) -> TurnStats:
        row, known = self.row, [loss.seconds for loss in self.losses if loss.seconds is not None]
        row.key, row.sessions = key, len(self.sessions)
        row.median_ttft_s, row.median_decode_tok_s = (
            median(each) if each else None for each in (self.ttfts, self.rates)
        )
        row.cache_hit_rate = (row.cached_tokens or 0) / self.whole_prompts if self.whole_prompts else None
        if known or (self.whole_prompts and not self.losses):
            row.lost_s = sum(known, 0.0)
            row.lost_is_estimate = any(loss.is_estimate or loss.seconds is None for loss in self.losses)
        return row


def stats(db: Database, by: By, since: float | None = None) -> Stats:
    """Of the turns that began at `since` or later. Days come in order, and all else with the most used first."""
    chosen = {"since": float("-inf") if since is None else since}
    if by == "tool":
        tools = [ToolStats(**dict(row)) for row in db.all(_TOOLS, chosen)]
        return Stats(by, sorted(tools, key=lambda tool: (-tool.calls, tool.key or "")))
    groups = defaultdict[str | None, _Group](_Group)
    with db.reading(), decoding("the figures of a turn"):
        for page in _pages(db, _TURNS.format(_KEYS[by]), chosen):
            _add(db, page, by, groups)
    rows = sorted((group.finished(key) for key, group in groups.items()), key=lambda row: row.key or "")
    return Stats(by, rows if by == "day" else sorted(rows, key=lambda row: -row.turns))


def _pages(db: Database, query: str, chosen: dict[str, float]) -> Iterator[list[Row]]:
    after = 0
    while page := list(db.all(query, chosen | {"after": after})):
        after = page[-1][0]
        yield page


def _add(db: Database, page: list[Row], by: By, groups: dict[str | None, _Group]) -> None:
    span = (page[0][0], page[-1][0])
    calls = {turn: (count, failed) for turn, count, failed in db.all(_CALLS, span)}
    losses = {turn: jsonio.loads(details) for turn, details in db.all(_LOSSES, span)}
    for seq, key, role, session, prompt, completion, stored in page:
        report = jsonio.loads(stored)
        if by == "day":
            # An import with no time is stored under the time of the import.
            is_undated = any("started_at" in names for names in report.get("unknown", {}).values())
            key = None if is_undated else _day_of(int(key // 900))
        group = groups[key or None]
        group.sessions.add(session)
        if role == "main":
            group.add_main_turn(prompt, completion, report)
        else:
            group.row.side_calls += 1
        if seq in calls:
            group.row.calls += calls[seq][0]
            group.row.failed_calls += calls[seq][1]
        if loss := losses.get(seq):
            group.losses.append(_Loss(loss.get("lost_s"), bool(loss.get("is_estimate") or report.get("suspect"))))


@lru_cache(maxsize=1)
def _day_of(quarter_hour: int) -> str:
    """In local time. Every time zone is a whole number of quarter hours from another."""
    return time.strftime("%Y-%m-%d", time.localtime(quarter_hour * 900))
