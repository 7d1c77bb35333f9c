"""Captured text and figures, as every output writes them."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from os.path import commonprefix

UNKNOWN = "–"
ESTIMATE = "~"
SUSPECT = "?"
_LONG_START = 12

# Control characters, the marks that reorder text, and surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Runs of spaces, one beside a quotation's end, and whatever is not plain ASCII.
_EASILY_MISSED = re.compile(r' {2,}|(?<=^") | (?="\Z)|[^ -~]')


def safe(text: str) -> str:
    """Shows as an escape whatever could move the cursor, retitle the window or reorder a line."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return safe(text).replace("\n", "\\n").replace("\t", " ")


def visible(quoted: str) -> str:
    """For a value that is set against another: shows the white space that a page or a reader would pass over."""

    def mark(match: re.Match[str]) -> str:
        return match[0].replace(" ", "·") if match[0].isprintable() else json.dumps(match[0])[1:-1]

    return _EASILY_MISSED.sub(mark, quoted)


def last_line(output: str) -> str:
    """Where a program says why it failed."""
    line = output.rstrip().rpartition("\n")[2].strip()
    return line if len(line) <= 200 else f"{line[:199]}…"


def seconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value < 0.9995:
        return f"{value * 1000:.0f} ms"
    if value < 120:
        return f"{value:.2f} s" if value < 10 else f"{value:.1f} s"
    minutes, rest = divmod(round(value), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def rate(value: float | None, is_estimate: bool = False) -> str:
    return UNKNOWN if value is None else f"{ESTIMATE if is_estimate else ''}{value:,.1f}"


def marked(figure: str, suspect: object) -> str:
    """A time or a rate as text, with the mark if there is a reason to distrust it."""
    return figure + SUSPECT if suspect and figure != UNKNOWN else figure


def decimal(value: float | None, places: int) -> str:
    return UNKNOWN if value is None else f"{value:.{places}f}"


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    return UNKNOWN if share is None else f"{_in_percent(share, _decimals(share))}%"


def percent_within(share: float, low: float, high: float) -> str:
    """With its interval. All three are rounded alike, so the share stays between the ends."""
    decimals = max(_decimals(share), _decimals(low) if low > 0.5 else 0, _decimals(high) if high < 0.5 else 0)
    middle, start, end = (_in_percent(value, decimals) for value in (share, low, high))
    return f"{middle}% ({start}–{end})"


def _decimals(share: float) -> int:
    """The fewest that keep it from reading as all or as none."""
    return next((n for n in range(7) if round(100 * share, n) not in (0, 100)), 0)


def _in_percent(share: float, decimals: int) -> str:
    return f"{100 * share:.{decimals}f}".rstrip("0").rstrip(".") if decimals else f"{100 * share:.0f}"


def why_suspect(reasons: Iterable[str]) -> str:
    """The commonest reason, in brackets, to follow a sentence on suspect timing. They may come as a tally."""
    for reason, _ in Counter(reasons).most_common(1):
        return f" ({reason}{', as it does when the machine has no core to spare' if reason.endswith('late') else ''})"
    return ""


def count(value: int | None, estimate: int | None = None) -> str:
    return f"{value:,}" if value is not None else f"{ESTIMATE}{estimate:,}" if estimate else UNKNOWN


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else re.sub('(?<=[^aeiou])y$', 'ie', noun) + 's'}"


def ranges(numbers: list[int]) -> list[str]:
    """Rising numbers, with those that follow each other joined."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return [f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]


def told_apart(names: list[str]) -> list[str]:
    """Names that start with the same long run of words, as quantisations of one model do, are told by the rest."""
    shared = commonprefix(names)  # noqa: RUF071 (these are not paths)
    start = max(shared.rfind("-"), shared.rfind(".")) + 1
    return [f"…{name[start:]}" for name in names] if start > _LONG_START else names


def size(value: int) -> str:
    return f"{value / (1 << 20):,.1f} MB" if value >= 1 << 20 else f"{value / 1024:,.0f} KB"


def moment(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def short_id(session: str) -> str:
    """Enough of a random id to name its session in a command."""
    return session[:8] if re.fullmatch("[0-9a-f]{16}", session) else session


def listed(parts: Iterable[object], between: str = ", ") -> str:
    """Leaves out the parts that are empty or false."""
    return between.join(str(part) for part in parts if part)


def tallies(counts: dict[str, int]) -> str:
    return ", ".join(name if number == 1 else f"{name} ×{number}" for name, number in counts.items())
