"""Reads the one number that a reply gives as its answer.

Units are ignored and never converted. 75% stands for both 75 and 0.75. 1,234 is over a thousand, and 1.234 is not.
"""

import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction

from replay.cases import final_answer, magnitudes

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_UNITS = {word: value for value, word in enumerate(_SMALL)} | {word: 20 + 10 * at for at, word in enumerate(_TENS)}
_UNIT, _SCALE = "|".join(_UNITS), magnitudes.SCALE
_PARTS = "half|halves|(?:third|quarter|fourth|fifth|sixth|seventh|eighth|ninth|tenth)s?"
_WORDS = re.compile(
    rf"(?i)(?<!no )(?<!the )(?<![\w-])(?:{_UNIT})(?:[- ](?:{_UNIT})\b| (?:{_SCALE})(?: and(?= ))?)*\b(?!-)"
    rf"(?P<fraction> point(?: (?:{_UNIT})\b)+|(?: and)?(?: a)? (?:{_PARTS})\b)?",
    re.ASCII,
)
_A_SCALE = re.compile(rf"(?i)\b(?:(half a|a half)|(?<!of )(?<!quarter )a)(?= (?:{_SCALE})\b)")
_MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
_DAY_OF_A_YEAR = re.compile(rf"(?:\b\d\d?(?:st|nd|rd|th)? {_MONTH}|{_MONTH} \d\d?(?:st|nd|rd|th)?),?(?= \d{{3,4}}\b)")
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_NUMBER = re.compile(
    rf"""(?<![\w^./{{])(?<!\d:)(?<!\^-)(?<![A-Za-z][-(])
    (?P<sign>-|minus\ |negative\ )?(?P<currency>(?:US)?[$€£¥₹]|(?:USD|EUR|GBP)\ )?(?P<late_sign>(?<=[$€£¥₹])-)?
    (?:(?:(?P<whole>\d{{1,30}})\ (?:and\ )?)?
        (?P<over>\d{{1,30}}(?:\.\d{{1,30}})?)\ ?/\ ?(?P<under>\d{{1,30}}(?:\.\d{{1,30}})?)
      |(?P<grouped>[1-9]\d{{0,2}}(?P<mark>[,\ ])\d{{3}}(?:(?P=mark)\d{{3}}){{0,30}}(?:\.\d{{1,99}})?)(?!\d)
      |(?P<plain>\d{{1,99}}(?:[.,]\d{{1,99}})?|\.\d{{1,99}}))
    (?:(?:e|\ ?[x×*·]\ ?10\^)(?P<exponent>[-+]?\d{{1,3}})|\^(?P<power>-?\d{{1,2}}))?
    (?!\d|[.,:a-f]\d|(?<=\b0)x[\da-f])
    {magnitudes.PATTERN}(?P<percent>\ ?(?:%|per\ ?cent\b))?
    (?P<below>(?:\ ?°[CF]?|\ degrees)?\ below\ zero)?""",
    re.VERBOSE | re.IGNORECASE,
)
_UNFINISHED_AFTER = re.compile(
    r" ?(?:[-+*×/^÷] ?[\d(]|x \d|to \d|(?:[*×/÷] ?)?(?:π|√|\\?pi\b|\\?sqrt))|\^[{a-z]|/[enx]\b|! ?=|, [\d.]+(?:[,)]|$)"
    r"| (?:plus|minus|point|(?:divided|multiplied) by) \d| (?:times|over) \d+(?!\d|[.,]\d| ?[a-z])"
    r"| (?:factorial|baker's dozen|(?:raised )?to the (?:power|\d+(?:nd|rd|th)(?! (?!power)[a-z])))"
    rf"|\+(?! ?\w)|i\b| or (?:more|less|fewer)\b|[- ][a-z]*illions?\b| and (?:a|{_UNIT})[- ](?:{_PARTS})\b"
)
# "5 hours 30 minutes" and "5 million 200 thousand" are one quantity, and neither of their numbers.
_LARGER = (
    rf"(?:{_SCALE}|years?|weeks?|days?|hours?|hrs?|h|minutes?|mins?|feet|foot|ft|pounds?|lbs?|dollars?|euros?|kg|km|m)"
)
_SMALLER = (
    rf"(?:{_SCALE}|months?|days?|hours?|minutes?|mins?|seconds?|secs?|inch(?:es)?|in|ounces?|oz|cents?|pence|g|c?m|s)"
)
_COMPOUND = re.compile(
    rf"""(?i)\d ?{_LARGER},? ?(?:and )?[1-9]\d? ?{_SMALLER}\b"""
    rf"""|\d (?:{_SCALE}) (?:and )?\d|\d' ?[1-9]\d?"|\d ?{_LARGER} and a half"""
)
_UNFINISHED_BEFORE = re.compile(
    r"(?:\d ?[-+*×/÷] ?|\d x |\d to |√\(?|sqrt ?[({]?|(?:\b(?:more|less|fewer|greater) than|between|between \S+ and) "
    r"|\d (?:plus|minus|times|over|point|(?:divided|multiplied) by) |\b(?:[Hh]alf|root|square|power) of |\b[Tt]wice "
    r"|(?:^|\s)[<>≤≥] ?)$"
)
_RESULT_FOLLOWS = re.compile(r"(?i)[=≈]|\b(?:is|are|was|were|be|equals|gives|get|so)\b|:(?!\d)")
_CIRCUMSTANCE = re.compile(r"(?i)\b(?:for|in|after|per|with|of|on|over|from|at|all|the|each|step) $")
_ASIDE = re.compile(r"(?<=\S) \([^()]*\)|,? (?:because|since|which|rounded to)\b.*")


@dataclass(frozen=True, slots=True)
class Number:
    value: Fraction
    is_percentage: bool
    has_magnitude: bool
    written: str


def whole(text: str) -> Number | None:
    """The text as one number and nothing else."""
    found = _NUMBER.fullmatch(_spelled_plainly(final_answer.plain_typography(text)).strip())
    return _value(found) if found else None


def final(reply: str) -> Number | None:
    text = _DAY_OF_A_YEAR.sub("", _spelled_plainly(final_answer.prepared(reply)))
    stated = final_answer.declared(text)
    if stated is not None:
        parts = _numeric(final_answer.sentences(_with_digits(stated)))
        return _in_sentence(parts[0], declared=True) if parts else None
    parts = _numeric(final_answer.sentences(text)) or _numeric(final_answer.sentences(_with_digits(text)))
    if not parts:
        return None
    if bold := _numeric(final_answer.emphasised(parts[-1])):
        return None if _hedges(parts[-1]) else _in_sentence(bold[-1], declared=True)
    if not final_answer.has_second_thoughts(text):
        opening = final_answer.lines(text)[0].strip("*_`$. ")
        first = _NUMBER.match(opening)
        is_alone = first and re.fullmatch(r" ?[^\s\d.)]*", opening[first.end() :])
        if first and is_alone and _is_finished(first) and not whole(parts[-1]):
            return _value(first)
        bold = [span for span in _numeric(final_answer.emphasised(text)) if not re.match(r"(?i)step|\d+\. ", span)]
        if len(bold) == 1 and bold[0] in parts[0]:
            return _in_sentence(bold[0], declared=True)
    return _in_sentence(parts[-1], declared=False)


def _numeric(parts: list[str]) -> list[str]:
    return [part for part in parts if _NUMBER.search(part)]


def _hedges(sentence: str) -> bool:
    """Whether it offers two different numbers. "0.75 or 3/4" offers one."""
    sides = [list(_NUMBER.finditer(side)) for side in re.split(r"\bor\b", sentence.replace("*", ""))]
    if len(sides) < 2 or not (sides[0] and sides[1]):
        return False
    left, right = _value(sides[0][-1]), _value(sides[1][0])
    if left is None or right is None:
        return True
    a, b = (number.value / 100 if number.is_percentage else number.value for number in (left, right))
    # Whole numbers differ or not; a decimal may be a fraction rounded.
    return a != b if a.denominator == b.denominator == 1 else abs(a - b) > abs(a) / 100


def _in_sentence(sentence: str, *, declared: bool) -> Number | None:
    if _hedges(sentence):
        return None
    sentence = sentence.replace("**", "").replace("`", "")
    if _NUMBER.search(shorter := _ASIDE.sub("", sentence)):
        sentence = shorter
    found = [number for number in _NUMBER.finditer(sentence) if not final_answer.NEGATION.search(_before(number))]
    if not found:
        return None
    # "5 km = 5000 m" restates an answer, where "2 + 3 = 5" works towards one.
    if declared and _is_finished(found[0]) and not _is_circumstance(found[0]):
        return _value(found[0])
    links = [link.end() for link in _RESULT_FOLLOWS.finditer(sentence) if link.end() <= found[-1].start()]
    after = [number for number in found if number.start() >= max(links, default=0)]
    main = [number for number in after if not _is_circumstance(number)] or after
    chosen = main[0] if links else main[-1]
    return _value(chosen) if _is_finished(chosen) else None


def _before(number: re.Match[str]) -> str:
    return number.string[max(0, number.start() - 12) : number.start()]


def _is_circumstance(number: re.Match[str]) -> bool:
    """Such as the 3 of "12 apples in 3 boxes"."""
    return _CIRCUMSTANCE.search(_before(number)) is not None


def _is_finished(number: re.Match[str]) -> bool:
    """False for a term of an expression, a bound, an end of a range, or a part of a quantity in two units."""
    text, start = number.string, number.start()
    compounds = _COMPOUND.finditer(text, max(0, start - 24), number.end() + 32)
    if any(one.start() < number.end() and start < one.end() for one in compounds):
        return False
    return not (_UNFINISHED_AFTER.match(text, number.end()) or _UNFINISHED_BEFORE.search(text, start - 24, start))


def _value(found: re.Match[str]) -> Number | None:
    try:
        if found["over"]:
            value = int(found["whole"] or 0) + Fraction(found["over"]) / Fraction(found["under"])
        elif found["grouped"]:
            value = Fraction(found["grouped"].replace(found["mark"], ""))
        else:
            value = Fraction(found["plain"].replace(",", "."))
        value = value ** int(found["power"] or 1) * Fraction(10) ** int(found["exponent"] or 0)
    except ZeroDivisionError:
        return None
    value = magnitudes.applied(value, found)
    is_negative = found["sign"] or found["late_sign"] or found["below"]
    return Number(-value if is_negative else value, bool(found["percent"]), bool(found["scale"]), found[0])


def _spelled_plainly(text: str) -> str:
    text = re.sub(r"[₀-₉]+|(?<!\w)_+|_+(?!\S)", "", text)
    raised = str.maketrans(_SUPERSCRIPTS, "0123456789-")
    text = re.sub(f"[{_SUPERSCRIPTS}]+", lambda run: "^" + run[0].translate(raised), text)
    text = unicodedata.normalize("NFKC", re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)).replace("\u2044", "/")
    text = re.sub(r"(?<=\d)(?=\\[dt]?frac)", " ", text)
    text = re.sub(r"\\[dt]?frac(?:\{(-?[\d.]+)\}\{([\d.]+)\}|(\d)(\d))", r"\1\3/\2\4", text)
    text = re.sub(r"\^[{(]([-+]?\d+)[})]", r"^\1", text).replace("^\\circ", "°").replace("^{\\circ}", "°")
    text = re.sub(r"(?<![*\d])(\d+)\*\*(?=-?\d)", r"\1^", text)
    text = re.sub(r"(?<=\d)['_](?=\d{3}(?!\d))", ",", text)
    text = re.sub(r"(?<![\w)])-\(([\d./]+)\)", r"-\1", text)
    text = re.sub(r"\\(?:times|cdot)\b", "×", text).replace("\\approx", "≈")
    # The dollar signs of LaTeX are no currency: `$5 m$` is five metres.
    text = re.sub(r"\$(?=\d[^$\n]{0,60}(?<! )\$(?!\d))", "", text)
    # A quotation's mark and the brackets of `Answer: <5>` are no bounds.
    text = re.sub(r"(?m)^> |<(?=[-$\d][^<>\n]{0,40}>)", "", text)
    return magnitudes.joined(re.sub(r"\\boxed\{(?=[-\d.$])", r"\\boxed{ ", text))


def _with_digits(text: str) -> str:
    """Numbers in words count only where there are none in digits: "one" is too common a word."""

    def digits(found: re.Match[str]) -> str:
        """Fractions, and years said in pairs, stay words: to read a part of one would give another number."""
        if found["fraction"]:
            return found[0]
        total = group = 0
        words = re.split("[- ]", found[0].lower())
        # "Five million" keeps its magnitude, as "5 million" does.
        kept = [words.pop()] if [word for word in words if word in magnitudes.SCALES] == words[-1:] else []
        for word in words:
            if word in ("dozen", "hundred"):
                group *= magnitudes.SCALES[word]
            elif word in magnitudes.SCALES:
                total, group = total + group * magnitudes.SCALES[word], 0
            elif group % 100 and word in _UNITS and not (group % 100 in range(20, 100, 10) and _UNITS[word] < 10):
                return found[0]
            else:
                group += _UNITS.get(word, 0)
        return " ".join([str(total + group), *kept])

    if _NUMBER.search(text):
        return text
    return _WORDS.sub(digits, _A_SCALE.sub(lambda found: "0.5" if found[1] else "one", text))
