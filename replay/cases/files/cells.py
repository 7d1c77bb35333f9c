"""A spreadsheet saves a cell that it takes for a date in its own format, which no model was asked to use.

One that it takes for a formula, such as `-x + 1`, is saved as an error code. A negative number may be saved as
accountants write it, and a missing one as a word.
"""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

from replay.cases.files.tables import is_number

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SAVED = re.compile(
    rf"(\d\d?/\d\d?/\d\d(?:\d\d)?|\d\d?[.-]\d\d?[.-]\d{{4}}|\d\d\.0\d\.\d\d|\d{{4}}/\d\d?/\d\d?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?|\d{{4}}-\d\d-\d\d(?= ))(?: 0?0:00(?::00)?)?"
)
# What becomes of `3/4` and `1-2`.
_WITHOUT_A_YEAR = re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d")
_ERROR_CODE = re.compile(r"#(?:NAME\?|N/A|(?:DIV/0|VALUE|REF|NUM|NULL|ERROR)!)|Err:5\d\d")
_NAMES_A_FORMAT = re.compile(r"(?i)\b(?:yy(?:yy)?[-/. ]mm?|(?:dd?|mm?|mmm|mon)[-/. ]yy(?:yy)?|dd-mmm|mmm-dd)\b")
_ASKS_FOR_A_DATE = re.compile(
    r"(?i)\bwhen (?:did|does|do|is|was|were|will)\b|\b(?:what|which) (?:date|day)\b|yyyy"
    r"|\b(?:what (?:is|was)|give) the date\b"
)
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
_NO_NUMBER = re.compile(r"(?i)-?(?:nan|inf)|n/?a|<na>|null")
# Spreadsheets count days from here. The range is 1927 to 2064.
_DAY_ZERO, _SERIALS = date(1899, 12, 30), range(10_000, 60_000)


def spellings(cell: str, prompt: str) -> list[str]:
    """The answers that a cell stands for. Raises ValueError where what was typed cannot be told for certain."""
    advice = "write it as YYYY-MM-DD in a column formatted as text"
    if len(cell) == 5 and cell.isdecimal() and int(cell) in _SERIALS and _ASKS_FOR_A_DATE.search(prompt):
        day = _DAY_ZERO + timedelta(int(cell))
        raise ValueError(f"{cell} may be how a spreadsheet saved {day}; {advice}, or write the number as {cell}.0")
    if _ERROR_CODE.fullmatch(cell) and not re.search("(?i)error|excel|spreadsheet|#", prompt):
        raise ValueError(f"{cell} is a spreadsheet's error code; type the answer again in a column formatted as text")
    is_asked_for = _NAMES_A_FORMAT.search(prompt) and "yyyy-mm-dd" not in prompt.lower()
    if is_asked_for or cell in prompt or "version" in prompt.lower():
        return [cell]
    if _WITHOUT_A_YEAR.fullmatch(cell):
        advice = "type it again in a column formatted as text, or name its format in the prompt, such as DD-MMM"
        raise ValueError(f"{cell} looks like a fraction or a range that a spreadsheet made into a date; {advice}")
    if not (saved := _SAVED.fullmatch(cell)) or not (days := _readings(saved[1])):
        return [cell]
    if len(days) > 1:
        choices = " or ".join(map(str, sorted(days)))
        raise ValueError(f"{cell} could be {choices}; {advice}, or name its format in the prompt, such as MM/DD/YYYY")
    return [cell, str(*days)]


def check_number(cell: str, *, is_among_numbers: bool) -> None:
    """Raises ValueError for what would be graded as text, and may stand for a number or for the lack of one."""
    as_text = "or set `grader` to exact if that text is the answer"
    number = next(filter(None, found.groups())) if (found := _NEGATIVE.fullmatch(cell)) else ""
    # Among texts, `(2)` is an option and `(1,2)` is a pair.
    if is_number(number) and (is_among_numbers or re.search(r"\.\d+\Z", number)):
        raise ValueError(f"{cell} may be how a spreadsheet saved a negative number; write -{number}, {as_text}")
    if is_among_numbers and _NO_NUMBER.fullmatch(cell):
        raise ValueError(f"{cell} stands among numbers, and may mark a missing one; fill it in, {as_text}")


def _readings(text: str) -> set[date]:
    orders = ["%Y %m %d", "%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y"]
    # Where dates have points, the day comes first.
    orders += [] if "." in text else ["%m %d %Y", "%m %d %y"]
    days = set()
    for order in orders:
        with suppress(ValueError):
            day = datetime.strptime(re.sub("[-/.]", " ", text), order).date()
            days |= {day.replace(year=century + day.year % 100) for century in (1900, 2000)} if "%y" in order else {day}
    return days
