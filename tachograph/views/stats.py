"""The figures of many sessions, by model, backend, tool or day."""

from urllib.parse import urlencode

from captures.output import sections as ui
from captures.output import text
from captures.store.stats import Counts, Stats, ToolStats, TurnStats

# The filter that lists the sessions of a row in the monitor.
_FILTERS = {"model": "model", "tool": "failed_tool"}


def stats_section(stats: Stats) -> ui.Section:
    """Has no blocks if there is no row."""
    columns = [ui.Column(stats.by.capitalize(), "word", most_chars=40), *ui.figures("Sessions", drop=3)]
    rows: list[list[ui.Line]] = [[_name(stats, row), text.count(row.sessions), *_figures(row)] for row in stats.rows]
    if stats.by == "tool":
        columns += ui.figures("Turns", "Calls", "Failed", "Unknown")
    else:
        columns += [*ui.figures("Turns"), *ui.figures("Tokens in", "Tokens out", drop=1)]
        columns += [
            *ui.figures("TTFT", "Tok/s", "Cache hits"),
            *ui.figures("Calls", drop=2),
            *ui.figures("Failed", "Lost"),
        ]
    turns = [row for row in stats.rows if isinstance(row, TurnStats)]
    return ui.table_section("stats", "", ui.Table(columns, rows), _note(turns) if turns else "")


def _name(stats: Stats, row: Counts) -> ui.Span:
    has_link = row.key and stats.by in _FILTERS and (stats.by != "tool" or row.failed_calls)
    return ui.Span(row.key or text.UNKNOWN, link=f"./?{urlencode({_FILTERS[stats.by]: row.key})}" if has_link else "")


def _figures(row: TurnStats | ToolStats) -> list[str]:
    if isinstance(row, ToolStats):
        return list(map(text.count, (row.turns, row.calls, row.failed_calls, row.unknown_calls)))
    return [
        *map(text.count, (row.turns, row.prompt_tokens, row.completion_tokens)),
        text.seconds(row.median_ttft_s),
        text.rate(row.median_decode_tok_s, row.decode_is_estimate),
        text.percent(row.cache_hit_rate),
        *map(text.count, (row.calls, row.failed_calls)),
        (text.ESTIMATE if row.lost_is_estimate else "") + text.seconds(row.lost_s),
    ]


def _note(rows: list[TurnStats]) -> str:
    suspect, uncounted = sum(row.suspect_turns for row in rows), sum(row.turns_without_usage for row in rows)
    notes = [
        "TTFT and tok/s are medians. Lost is the time spent reading a prompt again after its cache was lost.",
        suspect and f"The medians leave out {text.plural(suspect, 'turn')} with suspect timing.",
        uncounted and f"The tokens leave out {text.plural(uncounted, 'turn')} that the backend did not count.",
        any(row.decode_is_estimate or row.lost_is_estimate for row in rows) and f"{text.ESTIMATE} marks an estimate.",
    ]
    return text.listed(notes, " ")
