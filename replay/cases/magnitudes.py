"""The words and suffixes after a number that change its value. Any other word there is a unit, which does not."""

import re
from fractions import Fraction

SCALES = {
    "dozen": 12,
    "hundred": 10**2,
    "thousand": 10**3,
    "lakh": 10**5,
    "million": 10**6,
    "crore": 10**7,
    "billion": 10**9,
    "trillion": 10**12,
    "quadrillion": 10**15,
    "quintillion": 10**18,
    "sextillion": 10**21,
}
_SHORT = (
    dict.fromkeys(("thou", "thous"), 10**3)
    | dict.fromkeys(("mn", "mln", "mio", "mil"), 10**6)
    | dict.fromkeys(("bn", "bln", "bil", "mrd"), 10**9)
    | dict.fromkeys(("tn", "trn", "tln"), 10**12)
    | {"doz": 12, "kk": 10**6, "lac": 10**5, "lacs": 10**5, "cr": 10**7}
)
# These are also adjectives and nouns: "5 grand pianos", "an 85 score", "$500 gross".
_IDIOMS = {"score": 20, "gross": 144, "grand": 10**3, "mill": 10**6}
_LETTERS = {"k": 10**3, "m": 10**6, "mm": 10**6, "b": 10**9, "t": 10**12}
_SIGNS = {"百": 100, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_PARTS = (
    dict(zip("third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth".split(), range(3, 13), strict=True))
    | {f"{stem}teenth": value for value, stem in enumerate("thir four fif six seven eigh nine".split(), 13)}
    | {f"{stem}tieth": 10 * value for value, stem in enumerate("twen thir for fif six seven eigh nine".split(), 2)}
    | {f"{word}th": SCALES[word] for word in SCALES if word not in ("dozen", "lakh", "crore")}
)
_FACTORS: dict[str, int | Fraction] = {
    **SCALES,
    **{f"{word}s": value for word, value in SCALES.items()},
    **{word + end: Fraction(1, value) for word, value in _PARTS.items() for end in ("", "s")},
    **_SHORT,
    **_IDIOMS,
    **_LETTERS,
    **_SIGNS,
    **dict.fromkeys(("half", "halves"), Fraction(1, 2)),
    **dict.fromkeys(("‰", "mille"), Fraction(1, 1000)),
}
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3}

SCALE = "|".join(SCALES)
_PART = "|".join(_PARTS)
_WORD = rf"(?:(?:{SCALE})s?|{'|'.join(_SHORT)})(?![a-z])"
_NO_NOUN = r"(?![a-z]|[- ](?!(?:of|in|a|an|per|and|each|years)\b)[a-z])"
_MONEY = "dollars|euros|pounds|usd|eur|gbp"
_COUNTED = rf"(?=[€£]|\ (?:{_MONEY}|people|users|residents|inhabitants|views|copies|units|tokens|parameters|years)\b)"

# Follows the digits, in a pattern that ignores case and has the group `currency`. SI puts a space before a unit, so
# `5K` is 5,000 and `5 K` is 5 kelvin. `5m` is metres, but money and people come in no such unit.
PATTERN = (
    r"(?:\ and\ (?:(?P<count>a|one|two|three)[-\ ]|(?=half\b(?!\ of)))(?P<part>half|quarter|third)s?\b)?"
    rf"(?P<scale>(?:[-\ ]?{_WORD}"
    rf"|[-\ ](?:(?:{_PART})s\b|halves\b|(?:half|{_PART}|grand|mill|(?<!\d\d\ )score|(?(currency)(?!)|gross))"
    rf"{_NO_NOUN})"
    rf"|\ ?(?:[‰{''.join(_SIGNS)}]|per\ ?mille\b)"
    rf"|(?(currency)\ ?(?:mm|[kmbt])(?!\w|-[a-z])"
    rf"|(?:(?-i:\ ?k|[KMBT]|MM|b)(?![\w^]|-\d)|\ ?[kmb]{_COUNTED}))"
    r"){1,3})?"
    r"(?:\ (?P<raised>squared|cubed)\b(?!\ (?:units?|[a-z]*met(?:er|re)s?|feet|inches)\b))?"
)
_TERM = re.compile("|".join(sorted(_FACTORS, key=len, reverse=True)))
_OUTSIDE_MARKUP = re.compile(rf"(?i)(?<=\d)([*}}$`]{{1,4}})( ?{_WORD}|(?-i:[kKMB])\b)")
_IN_BRACKETS = re.compile(rf"(?i)(?<=\d) \((?:in )?({_WORD})\)")
_ATTACHED_UNITS = (
    (re.compile(r"(?i)\b(?:kelvins?|temperature)\b"), re.compile(r"(?<=\d)(?=K\b)")),
    (re.compile(r"(?i)\b(?:mol|moles?|molar|molarity|concentration)\b"), re.compile(r"(?<=\d)(?=M\b)")),
    (re.compile(r"(?i)\b(?:teslas?|magnetic)\b"), re.compile(r"(?<=\d)(?=T\b)")),
)
_IN_MONEY = rf"(?:(?:US)?[$€£¥₹] ?|(?:{_MONEY}) )"
_ASKED = re.compile(
    rf"(?i)(?:(?<!not )\bin (?:units of (?:an? |one )?)?{_IN_MONEY}?|\b(?:how many|number of) |\({_IN_MONEY}?)"
    rf"({SCALE}|mn|bn)s?\b|(?:\bin |\(){_IN_MONEY}(mm|[kmb])\b"
)


def asked_in(prompt: str) -> set[int | Fraction]:
    """The magnitudes that a prompt counts in, as with "in millions", "how many dozen" or "($bn)"."""
    return {_FACTORS.get((found[1] or found[2]).lower(), 1) for found in _ASKED.finditer(prompt)}


def joined(text: str) -> str:
    """Moves each magnitude next to its number, as in `**5** million`, and sets apart a unit that looks like one."""
    for subject, place in _ATTACHED_UNITS:
        if subject.search(text):
            text = place.sub(" ", text)
    return _OUTSIDE_MARKUP.sub(r"\2\1", _IN_BRACKETS.sub(r" \1", text))


def applied(value: Fraction, found: re.Match[str]) -> Fraction:
    """The value of digits together with what `PATTERN` found after them."""
    if found["part"]:
        value += Fraction(_COUNTS[(found["count"] or "a").lower()], {"h": 2, "t": 3, "q": 4}[found["part"][0].lower()])
    for term in _TERM.findall((found["scale"] or "").lower()):
        value *= _FACTORS[term]
    return value ** {"squared": 2, "cubed": 3}.get((found["raised"] or "").lower(), 1)
