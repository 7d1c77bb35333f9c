"""One backend's scores. The case is the unit: its repeats are averaged first, since they are not independent."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Annotated

from captures.output.sharing import NOTHING, Safe
from captures.output.text import percent_within
from captures.store import Store
from captures.store.runs import Run, suite_id
from replay.cases.score import key_of
from replay.results.choice import Lead
from replay.results.statistics import paired_difference, wilson_interval
from replay.runs.rows import Result, load_results

# Speed may name a winner too, so the pass rate gets 3% of the errors, and not the 5% of its interval.
_BEYOND_THE_INTERVAL = 0.11
# With few cases any gap is too close to call, but speed makes up for none that is wider than this.
_WIDEST_TIE = 0.1 + 1e-9


@dataclass(frozen=True, slots=True)
class Rate:
    rate: float
    low: float
    high: float
    cases: int
    points: float

    def __str__(self) -> str:
        return percent_within(self.rate, self.low, self.high)


@dataclass(frozen=True, slots=True)
class Change:
    difference: float
    low: float
    high: float
    cases: int
    verdict: Safe


@dataclass(frozen=True, slots=True)
class FailureMode:
    mode: Safe
    count: int
    share: float


@dataclass(frozen=True, slots=True)
class Concentration:
    category: Safe
    share_of_failures: float
    share_of_cases: float


def with_one_spelling(results: Iterable[Result]) -> list[Result]:
    """`Math` and `math` are one category, spelt as it first was."""
    spelling: dict[str, str] = {}
    return [replace(r, category=spelling.setdefault(key_of(r.category or ""), r.category or "")) for r in results]


class Scores:
    def __init__(self, results: list[Result]) -> None:
        self._failures = [result for result in results if result.passed is False]
        repeats: dict[tuple[str, str], list[float]] = {}
        for result in results:
            if result.score is not None:
                repeats.setdefault((result.category or "", result.source), []).append(result.score)
        self.by_case = {case: fmean(scores) for case, scores in repeats.items()}
        self.unscored = len({(result.category or "", result.source) for result in results} - repeats.keys())

    def rate(self, categories: Collection[str] | None = None) -> Rate | None:
        """None without a case."""
        if not (scores := list(self._within(categories).values())):
            return None
        return Rate(fmean(scores), *wilson_interval(fmean(scores), len(scores)), len(scores), sum(scores))

    def rates(self, categories: Iterable[str]) -> dict[str, Rate]:
        return {name: rate for name in categories if (rate := self.rate([name]))}

    def minus(self, other: "Scores", categories: Collection[str] | None = None) -> Change | None:
        """Over the cases that both have."""
        own = self._within(categories)
        differences = [score - other.by_case[case] for case, score in own.items() if case in other.by_case]
        if not differences:
            return None
        low, high = paired_difference(differences)
        verdict = "better" if low > 0 else "worse" if high < 0 else "inconclusive"
        return Change(fmean(differences), low, high, len(differences), verdict)

    def lead_over(self, other: "Scores") -> Lead:
        own, theirs, change = self.rate(), other.rate(), self.minus(other)
        if not (own and theirs and change):
            # With no case in common, neither may win.
            return Lead.POSSIBLE
        if change.verdict == "better":
            reach = (change.high - change.low) / 2
            is_clear = change.high == 1 or change.low > _BEYOND_THE_INTERVAL * reach
            return Lead.SHOWN if is_clear and own.rate > theirs.rate else Lead.LIKELY
        if max(change.difference, own.rate - theirs.rate) > _WIDEST_TIE:
            return Lead.POSSIBLE
        return Lead.IDENTICAL if self.by_case == other.by_case else Lead.NONE

    def failure_modes(self) -> list[FailureMode]:
        modes = Counter(result.mode or "failed" for result in self._failures)
        return [FailureMode(mode, count, count / modes.total()) for mode, count in modes.most_common()]

    def concentration(self) -> list[Concentration]:
        """Each category's share of the lost points beside its share of the cases, the heaviest first."""
        lost: dict[str, float] = {}
        for (category, _), score in self.by_case.items():
            lost[category] = lost.get(category, 0) + 1 - score
        cases, total = Counter(category for category, _ in self.by_case), sum(lost.values())
        heaviest = sorted(filter(lost.get, lost), key=lambda name: -lost[name])
        return [Concentration(name, lost[name] / total, cases[name] / cases.total()) for name in heaviest]

    def _within(self, categories: Collection[str] | None) -> dict[tuple[str, str], float]:
        return {case: score for case, score in self.by_case.items() if categories is None or case[0] in categories}


@dataclass(slots=True)
class AttachedScores:
    """The outside scores of a session."""

    run: Safe
    overall: Rate
    categories: dict[Safe, Rate]
    # They are another program's text.
    failure_modes: Annotated[list[FailureMode], NOTHING]


def suite_of(store: Store, session: str) -> Run | None:
    """The run that holds the session's scores."""
    return store.runs.find(suite_id(session))


def scores_of(store: Store, session: str) -> AttachedScores | None:
    if (run := suite_of(store, session)) is None:
        return None
    scores = Scores(with_one_spelling(load_results(store, run.id, Result)))
    overall, categories = scores.rate(), scores.rates(dict.fromkeys(category for category, _ in scores.by_case))
    return AttachedScores(run.id, overall, categories, scores.failure_modes()) if overall else None
