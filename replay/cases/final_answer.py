"""Finds what a reply gives as its answer, among working, markdown and LaTeX.

Nothing here knows the expected answer, so a reply cannot pass by mentioning it somewhere.
"""

import re
import unicodedata
from collections.abc import Iterator

from replay.cases.formulas import one_spelling

# Longer replies are read at both ends only, which bounds every search below.
_WINDOW = 4_000
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
    | dict.fromkeys("\u200b\ufeff\ufe0f\r", "")
)
_BOXED = re.compile(r"\\(?:boxed|fbox)\s?\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}|<answer>([^<]*)</answer>")
_MARKER = re.compile(
    r"\banswer[*_]{0,2}(?: (?:is|would be|should be|must be)\b[*_]{0,2} ?:?| ?[:=]|(?= *\n))|^#### (?=[-$\d.,]+$)",
    re.IGNORECASE | re.MULTILINE,
)
_LABEL = re.compile(r"(?i)(?:^\W*|\b(?:final|correct|right) )$")
_NOT_ITS_OWN = re.compile(
    r"(?i)\b(?:wrong|incorrect|tempting|naive|intuitive|obvious|common|your|this|that"
    r"|(?:don't think|hope|if|say) the) $"
)
_PLEASANTRY = re.compile(r"(?i)\W*(?:let me know|(?:i )?hope |feel free|would you like|do you |is there anything)")
_BULLET = re.compile(r"(?:[-*•]|\d+[.)]) ")
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf|texttt|mbox|operatorname)\{([^{}]*)\}")
_LATEX_NOISE = re.compile(r"\\[()\[\]!]|\$\$|\\(?:left|right|displaystyle)\b")
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\*[A-J]\.)[*\"]{0,2} +(?=[A-Z*(])|\n")
# A title or an initial in a name, unless what follows is a word that opens sentences.
_WITHIN_A_NAME = re.compile(
    r"\b((?:St|Dr|Mrs?|Ms|Mt)\.|(?!Option|Answer|Choice)[A-Z][a-z]+(?: [A-Z]\.)+) "
    r"(?!(?:The|Th[ia][st]|They|Its?|S?[Hh]e|His|Her|In|So|Let|A|I)\b)"
)
_SECOND_THOUGHTS = re.compile(r"(?i)\b(?:actually|wait|correction|on second thought|i mean|scratch that)\b")
NEGATION = re.compile(r"(?i)(?:\b(?:not|never|neither|nor|cannot|rather than|instead of)|n't)\b")
HEDGE = re.compile(r"(?i)\b(?:or|maybe|perhaps|possibly|either)\b")
_LINK = re.compile(r"(?i)\b(?:is|are|was|were|be|it's|so|therefore|thus|hence)\b[,:]? |: ")
_SUBJECT_IS_IT = re.compile(r"(?:is|was) (?:the\b|(?:correct|right)\W*$)")
_OPTION = re.compile(r"(?im)^[*( ]{0,3}(?:option )?([a-j])[*]{0,2}[.):](?![a-z]\.)")
_SEVERAL_OPTIONS = re.compile(r"[*(]*[A-J][*).]*(?:[,;]|,? (?i:and|or|&)) [*(]*[A-J](?:[*).,;]|$)")
_WRAPPED = re.compile(r"(\*{1,3}|_{1,2}|`{1,3}|\$|\"|')(.+)\1|\((.+)\)|\[(.+)\]|<(.+)>")
# Without a word after it, a dash is a minus and a semicolon makes a list.
_EXPLANATION = re.compile(
    r"[,;]? (?:\(|because\b|since\b|which\b)| ?\u2014|[,;] (?:as|not)\b|(?:,? -|;) (?=.*[a-z]{2})"
)
_CONTRAST = re.compile(r"(?i)\b(?:but|however|though|although|wrong|incorrect|is not|isn't)\b")
_VERDICTS = ("yes", "no", "true", "false")
_YES_OR_NO = re.compile(rf"(?i)\W{{0,3}}({'|'.join(_VERDICTS)})\**[,:;] ")


def visible(text: str) -> str:
    """Without reasoning that the server left in the content. A block that never closes holds no answer."""
    text = text.rpartition("</think>")[2].strip()
    return "" if text.startswith("<think>") else text


def plain_typography(text: str) -> str:
    return text.translate(_TYPOGRAPHY)


def prepared(text: str) -> str:
    if len(text) > 2 * _WINDOW:
        text = f"{text[:_WINDOW]}\n{text[-_WINDOW:]}"
    text = _LATEX_NOISE.sub("", _LATEX_TEXT.sub(r"\1", plain_typography(text)))
    text = re.sub(r"\\[,;: ]", " ", text).replace("{,}", ",").replace("\\%", "%").replace("\\$", "$")
    return re.sub(r"[ \t]+", " ", re.sub(r"(?m)^```\w*$", "", text)).strip()


def declared(text: str) -> str | None:
    """What follows the last "Answer:" or stands in the last box; failing that, what follows "the answer is"."""
    found = [(box.start(), True, box[1] or box[2] or "") for box in _BOXED.finditer(text)]
    for marker in _MARKER.finditer(text):
        before = text[max(0, marker.start() - 40) : marker.start()].rpartition("\n")[2]
        following = next(iter(lines(text[marker.end() : marker.end() + _WINDOW // 4])), ":")
        if not _NOT_ITS_OWN.search(before) and not following.endswith(":"):
            # Bold that opened before the marker may close just after it.
            found.append((marker.start(), bool(_LABEL.search(before)), re.sub(r"^\*+ ", "", following)))
    answer, labelled_at = None, None
    for start, is_label, place in sorted(found):
        if is_label or labelled_at is None or has_second_thoughts(text[labelled_at:start]):
            answer, labelled_at = place.strip(), start if is_label else None
    return answer


def last_box(text: str) -> str | None:
    return next((box[1] or box[2] for box in reversed(list(_BOXED.finditer(text)))), None)


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if re.search(r"[^\s*_`$:#=-]", line)]


def sentences(text: str) -> list[str]:
    parts = (part for line in lines(text) for part in _SENTENCE_END.split(_WITHIN_A_NAME.sub("\\1\u00a0", line)))
    return [part.replace("\u00a0", " ") for part in parts if part and not _PLEASANTRY.match(part)]


def has_second_thoughts(text: str) -> bool:
    return _SECOND_THOUGHTS.search(text) is not None


def emphasised(text: str) -> list[str]:
    """Bold spans that are neither headings nor denied."""
    return [
        span[1]
        for span in _BOLD.finditer(text)
        if not span[1].endswith(":")
        and text[span.end() : span.end() + 1] != ":"
        and not NEGATION.search(text[max(0, span.start() - 16) : span.start()])
    ]


def fold(text: str) -> str:
    """The form in which two texts are compared."""
    text = " ".join(unicodedata.normalize("NFKC", plain_typography(text)).casefold().split())
    text = re.sub(r" ?, ?", ",", text)
    return one_spelling(text.removeprefix("the ").rstrip(".!")) or text


def candidates(reply: str) -> list[str]:
    """Each reading of the reply's answer, the likeliest first."""
    text = prepared(reply)
    stated = declared(text)
    places = _readings(stated) if stated is not None else _undeclared(text)
    return [form for place in (*places, text, reply) for form in _unwrapped(place)]


def _undeclared(text: str) -> Iterator[str]:
    parts = sentences(text)
    # A list of options has no answer, though each of its ends looks like one.
    is_word_list = all(len(part.split()) == 1 for part in parts) and len(set(map(fold, parts))) > 1
    if not parts or is_word_list or (len(_OPTION.findall(text)) > 1 and _OPTION.match(lines(text)[-1])):
        return
    ends_in_list = sum(bool(_BULLET.match(line)) for line in lines(text)[-2:]) == 2
    closing = [] if ends_in_list else list(_in_sentence(parts[-1], alone=len(parts) == 1))
    yield from closing
    # The answer may come first and its reasons after, unless the reply goes on to another verdict.
    concludes = any(fold(reading).strip("*") in _VERDICTS for reading in closing)
    if len(parts) > 1 and not concludes and not has_second_thoughts(text) and len(_OPTION.findall(text)) < 2:
        yield from _readings(parts[0])
        if len(bold := emphasised(text)) == 1 and parts[0].rstrip(".!*").endswith(bold[0].rstrip(".!")):
            yield from _in_sentence(parts[0], alone=False)


def _in_sentence(sentence: str, *, alone: bool) -> Iterator[str]:
    yield from _readings(sentence)
    if HEDGE.search(sentence):
        return
    links = list(_LINK.finditer(sentence))
    if links and not NEGATION.search(sentence[: links[-1].start()]):
        yield from _readings(sentence[links[-1].end() :])
        if alone and _SUBJECT_IS_IT.match(sentence, links[0].start()) and not _CONTRAST.search(sentence):
            yield sentence[: links[0].start()]
    if len(bold := set(emphasised(sentence))) == 1 and not _CONTRAST.search(sentence.rpartition("**")[2]):
        yield from _readings(bold.pop())


def _readings(place: str) -> Iterator[str]:
    """The place whole, then without the explanation that may follow the answer in it."""
    yield place
    if opening := _YES_OR_NO.match(place):
        if not HEDGE.match(place[opening.end() :]) and not has_second_thoughts(place):
            yield opening[1]
        return
    first = next(iter(sentences(place)), place)
    if HEDGE.search(first) or has_second_thoughts(place) or _SEVERAL_OPTIONS.match(place):
        return
    yield first
    yield _EXPLANATION.split(first)[0]
    if option := _OPTION.match(place):
        yield option[1]
        yield place[option.end() :]


def _unwrapped(text: str) -> Iterator[str]:
    """Each layer in turn, since the answer may itself look like markup, as `__init__` does."""
    for _ in range(6):
        text = text.strip()
        yield text
        inner = re.sub(r"(?i)^(?:#+ |> |- |option )", "", text).rstrip(".! \u2705\u2714")
        if wrapped := _WRAPPED.fullmatch(inner):
            inner = wrapped[2] or wrapped[3] or wrapped[4] or wrapped[5]
        elif inner == text:
            inner = text.replace("**", "")
        if inner == text:
            return
        text = inner
