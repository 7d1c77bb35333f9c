"""Fits the masker's weights by logistic regression, to the sets and to the tuning part of the ordinary text.

python -m benchmarks.masking.fit
"""

import argparse
import json
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from benchmarks.masking import sets
from benchmarks.masking.corpora import texts
from benchmarks.masking.values import filled
from captures import credentials
from captures.credentials import evidence
from captures.credentials.languages import FOREIGN, in_english
from captures.credentials.shapes import Family
from captures.credentials.topics import TELLING, topics_in
from captures.credentials.values import Span

# A word's family, its features, and whether it is a credential.
Example = tuple[Family, tuple[str, ...], bool]
Weights = dict[tuple[str, str], float]

_DRAWS, _ROUNDS = 32, 25
# What a credential and a word of ordinary text count for, where a word of a harmless text in a set counts for 1.
_CREDENTIAL, _ORDINARY = 3.0, 2.0
# A weight is the sum of a part that all families share and a part of its own. Both are pulled towards zero.
_PULL_SHARED, _PULL_OWN = 0.1, 0.4
_STEP = 0.5
_SPEAKS_FOR = re.compile(r" (?:password|key|token|login|cipher|code|vague|likely)$|credential|user's name|favourite")
_SPEAKS_AGAINST = re.compile(r" (?:id|public|label|code word)$|strange|in code|a name|a variable|inflected|known words")
_PASSWORDS = "<pw> <pw> <word> <word> <short> <short> <lower> <snake> <mixed8> <mixed16> <alpha12> <digits8>".split()
_KEYS = ["<hex32>", "<hex40>", "<hex64>", "<uuid>", "<mixed20>", "<mixed32>", "<base40>", "<upper24>"]
_PASSWORD = re.compile("<(?:pw|word|lower|snake)>")
_QUOTED_PASSWORD = re.compile(f"""(?<=["']){_PASSWORD.pattern}(?=["'])""")
_KEY = re.compile(r"<(?:uuid|hex32|(?:mixed|base|upper)[2-9]\d)>")


def examples_in(text: str, values: list[Span], within: Span) -> Iterator[Example]:
    plain, lower = credentials.searchable(text)
    for (start, end), family, features in evidence.candidates(plain, lower):
        shared = max((min(end, last) - max(start, first) for first, last in values), default=0)
        if within[0] <= start < within[1] and (shared <= 0 or shared * 2 >= end - start):
            yield family, features, shared > 0


def examples_of(form: str, has_credentials: bool, others: list[str]) -> Counter[Example]:
    """Some draws are in a JSON string, stand among the `others`, or come twice, as real output does."""
    chooser, counts = random.Random(form), Counter[Example]()
    form = FOREIGN.sub(in_english, form)
    for draw in range(_DRAWS):
        text, values = filled(_swapped(form, chooser) if draw % 4 > 1 else form, chooser)
        pieces = [text[start:end] for start, end in values] if has_credentials else []
        above, below = (filled(other, chooser)[0] for other in chooser.sample(others, 2))
        above, below = chooser.choice([("", ""), ("", ""), (f"{above}\n", f"\n{below}"), ("", f"\n{text}")])
        whole, own = above + text + below, (len(above), len(above + text))
        if draw % 2:
            own = len(_as_json(above)) - 2, len(_as_json(above + text)) - 2
            whole = _as_json(whole)
        values = [(at := whole.index(piece, own[0]), at + len(piece)) for piece in pieces]
        for example in examples_in(whole, values, own):
            counts[example] += (_CREDENTIAL if example[2] else 1) / _DRAWS
    return counts


def _swapped(form: str, chooser: random.Random) -> str:
    """Where one kind of password or key stands, another could."""
    if TELLING.isdisjoint(topics_in(_PASSWORD.sub("", form))):
        # Here the value's look is the only evidence.
        return form
    form = _QUOTED_PASSWORD.sub(lambda mark: chooser.choice(["<phrase>", *[mark[0]] * 5]), form)
    form = _PASSWORD.sub(lambda _: chooser.choice(_PASSWORDS), form)
    return _KEY.sub(lambda _: chooser.choice(_KEYS), form)


def _as_json(text: str) -> str:
    return json.dumps({"output": text}, ensure_ascii=False)


def ordinary_examples() -> Counter[Example]:
    packages = islice(texts("purelib", "**/*.py", True), 0, None, 6)
    files = chain(texts("stdlib", "**/*.py", True), texts("purelib", "*.dist-info/[MR]E*", True), packages)
    counts = Counter(example for text in files for example in examples_in(text, [], (0, len(text))))
    return Counter({example: _ORDINARY * math.sqrt(count) for example, count in counts.items()})


def fit(parts: Iterable[Counter[Example]]) -> Weights:
    """By AdaGrad."""
    counts = Counter[Example]()
    for part in parts:
        counts.update(part)
    places: dict[tuple[str, str], int] = defaultdict(lambda: len(places))
    rows = [
        ([places[feature, column] for feature in features for column in ("", family)], is_one, count)
        for (family, features, is_one), count in sorted(counts.items())
    ]
    uses = Counter(chain.from_iterable(row[0] for row in rows))
    pulls = [(_PULL_OWN if column else _PULL_SHARED) / uses[at] for (_, column), at in places.items()]
    weights, squares, chooser = [0.0] * len(places), [0.1] * len(places), random.Random(0)
    for _ in range(_ROUNDS):
        chooser.shuffle(rows)
        for used, is_one, count in rows:
            error = count * (0.5 + 0.5 * math.tanh(sum(map(weights.__getitem__, used)) / 2) - is_one)
            for at in used:
                slope = error + pulls[at] * weights[at]
                squares[at] += slope * slope
                weights[at] -= _STEP * slope / math.sqrt(squares[at])
        for (feature, column), at in sorted(places.items()):
            shared = weights[places[feature, ""]] if column else 0
            if (weights[at] + shared) * _sign_of(feature) < 0:
                weights[at] = -shared
    fitted = {key: weights[at] for key, at in places.items()}
    return {
        (feature, family): round(fitted[feature, ""] + fitted.get((feature, family), 0), 1)
        for feature, column in fitted
        if not column
        for family in Family
    }


def _sign_of(feature: str) -> int:
    """The sets are small, so a weight is not left to find its direction by chance where that is plain."""
    return 1 if _SPEAKS_FOR.search(feature) else -1 if _SPEAKS_AGAINST.search(feature) else 0


def table_of(weights: Weights) -> str:
    lines = [f"{'feature':28}" + "".join(f"{family:>8}" for family in Family)]
    for feature in sorted({feature for feature, _ in weights}):
        lines.append(f"{feature:28}" + "".join(f"{weights[feature, family] + 0:8.1f}" for family in Family))
    return "\n".join(lines) + "\n"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    every = sets.every_set()
    others = [text for one in every for text in (*one.forms, *one.ordinary)]
    parts = [examples_of(form, True, others) for one in every for form in one.forms]
    parts += [examples_of(text, False, others) for one in every for text in one.ordinary]
    Path(evidence.__file__).with_name("weights.txt").write_text(table_of(fit([*parts, ordinary_examples()])))


if __name__ == "__main__":
    main()
