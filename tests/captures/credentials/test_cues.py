import random
import re

import pytest

from captures.credentials import assignments, cues, evidence, languages, places
from captures.credentials.cues import Lower

CUED = [assignments._NAME_END, evidence._CUE, places._SCHEME, places._COOKIES]
ALL = sorted(places._PLACE_WORDS.union(languages.ASCII_WORDS, *(cued._cues for cued in CUED)))


@pytest.mark.parametrize("slice_bytes", [5, 1000])
def test_a_cue_is_found_wherever_it_stands(monkeypatch, slice_bytes):
    monkeypatch.setattr(cues, "_SLICE_BYTES", slice_bytes)
    for cue in ALL:
        for text in (f"{'éabcd'[:before]}{cue.upper()}{after}" for before in range(6) for after in ("", "x", "1")):
            assert Lower(text).cues == {one for one in ALL if one in text.lower()}


@pytest.mark.parametrize("most_starts", [3, 1000])
@pytest.mark.parametrize("cued", CUED)
def test_cues_hide_no_match(monkeypatch, cued, most_starts):
    """The texts are made of the pattern's own words, so a word that is added without its cue fails here."""
    monkeypatch.setattr(cues, "_MOST_STARTS", most_starts)
    pieces = [*re.findall("[a-z_]{2,}", cued._pattern.pattern), *cued._cues, *" (-,:", ": a=b", " -b a=b", " abcdefgh"]
    chance, matches = random.Random(1), 0
    for _ in range(60):
        lower = Lower(" ".join("".join(chance.choices(pieces, k=2)) for _ in range(60)))
        plain = [match.span() for match in cued._pattern.finditer(lower.text)]
        assert [match.span() for match in cued.finditer(lower)] == plain
        matches += len(plain)
    assert matches
