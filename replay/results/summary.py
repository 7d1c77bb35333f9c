"""One backend's figures."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from captures.output.sharing import Hidden, Safe
from captures.wire.reply import whole_prompt
from replay.results.statistics import Distribution, Share, distribution, share, share_true
from replay.runs.rows import Row

Metric = Literal["ttft_s", "decode_tok_s", "duration_s"]
METRICS: dict[Metric, str] = {"ttft_s": "TTFT", "decode_tok_s": "decode tok/s", "duration_s": "time per turn"}


@dataclass(frozen=True, slots=True)
class Agreements:
    """With the recording."""

    decision: Share
    tool: Share
    arguments: Share
    step: Share


@dataclass(kw_only=True)
class Summary:
    turns: int
    failed: int
    failures: dict[Safe, int]
    first_failure: Hidden | None
    ttft_s: Distribution | None
    decode_tok_s: Distribution | None
    duration_s: Distribution | None
    ttft_first_turns_s: Distribution | None
    ttft_later_turns_s: Distribution | None
    # Of the turns whose server said that it was loading the model. Their TTFT includes it.
    load_s: Distribution | None = None
    estimated_decode_turns: int
    suspect_turns: int
    suspect_reasons: dict[Safe, int] = field(default_factory=dict)
    cache_hit_turns: int = 0
    prompt_tokens: int | None
    completion_tokens: int | None
    cache_hits: Share
    valid_calls: Share
    findings: dict[Safe, int]
    agreement: Agreements


def timed(row: Row, metric: Metric) -> float | None:
    """None for a time that no figure may use. A turn that ran out of time counts with the time that it was given."""
    if row.is_suspect or (row.is_cache_hit and metric != "decode_tok_s"):
        return None
    if row.ran_out_of_time and metric != "decode_tok_s":
        return row.duration_s if metric == "duration_s" or row.ttft_s is None else row.ttft_s
    value: float | None = getattr(row, metric)
    return None if row.has_failed else value


def summarise(rows: list[Row]) -> Summary:
    failed = [row for row in rows if row.has_failed]
    counted = [row for row in rows if row.cached_tokens is not None and row.prompt_tokens]
    prompts = sum(whole_prompt(row.prompt_tokens, row.cached_tokens) for row in counted)
    return Summary(
        turns=len(rows),
        failed=len(failed),
        failures=dict(Counter(row.stop or row.outcome for row in failed)),
        first_failure=failed[0].error if failed else None,
        ttft_s=distribution(timed(row, "ttft_s") for row in rows),
        decode_tok_s=distribution(timed(row, "decode_tok_s") for row in rows),
        duration_s=distribution(timed(row, "duration_s") for row in rows),
        ttft_first_turns_s=distribution(timed(row, "ttft_s") for row in rows if row.is_first),
        ttft_later_turns_s=distribution(timed(row, "ttft_s") for row in rows if not row.is_first),
        load_s=distribution(row.load_s for row in rows if not row.is_suspect),
        estimated_decode_turns=sum(row.decode_is_estimate for row in rows),
        suspect_turns=sum(row.is_suspect for row in rows),
        suspect_reasons=dict(Counter(reason for row in rows for reason in row.suspect)),
        cache_hit_turns=sum(row.is_cache_hit for row in rows),
        prompt_tokens=_total(row.prompt_tokens for row in rows),
        completion_tokens=_total(row.completion_tokens for row in rows),
        cache_hits=share(sum(row.cached_tokens or 0 for row in counted), prompts),
        valid_calls=share(sum(row.valid_calls for row in rows), sum(row.calls for row in rows)),
        findings=dict(sum((Counter(row.findings) for row in rows), Counter[str]())),
        agreement=Agreements(
            share_true(row.same_decision for row in rows),
            share_true(row.same_tool for row in rows),
            share_true(row.same_arguments for row in rows),
            share_true(not row.difference for row in rows if row.same_decision is not None),
        ),
    )


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
