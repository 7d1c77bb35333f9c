"""What stands around a word: the name before it, its line, the lines nearby, and the signs on either side."""

import re
from collections.abc import Iterator

from captures.credentials.names import word_set
from captures.credentials.topics import NAME, STRONG, TELLING, topics_in
from captures.credentials.vocabulary import is_known
from captures.credentials.words import PROSE

_LINE_REACH, _REACH, _TEXT_REACH, _FILE_REACH = 160, 400, 2000, 20_000
_MOST_USES = 6
# These stand between a name and its value, and say nothing themselves.
_FILLERS = word_set("is are was now still to be es est ist lautet b r u value val default text string byte data new")
_LINE_NUMBER = re.compile(r"^\s*+(?:\d{1,6}(?:[|:→]|  ))?")
# Each is matched against the text read backwards, so that no search is needed.
_LEFT = re.compile(
    r"(?P<line_start>(?: [-*>]| \)?\.?\d\(?)?$)|(?P<password_flag> ?[pPw]-\s)|(?P<flag>[ =][\w-]*[-/]\s)"
    r"|(?P<pair> / |[,%]\w)|(?P<assignment> *+(?:>?=|>-)| ++:)|(?P<colon>:)|(?P<path>[/.@#])|(?P<opening> ?[(\[{])"
    r"|(?P<comma> *+,)|(?P<cell> *+[|│>;]|\s\s)|(?P<verb> (?:si|saw|ot|htiw|gnisu|es[Uu]|yr[Tt]|t?se|tsi|é|tetual)\b)"
    r"|(?P<preposition> (?:rof|sa|fo|ni|no|morf|ta|yb|eht|n?a)\b)"
)
_RIGHT = re.compile(
    r"(?P<line_end>[;,]?\s*$|\s+(?:#|//))|(?P<host>@)|(?P<name>[(\[]|\s?=|:\s|:$|\.\w)|(?P<path>/)"
    r"|(?P<closing>\s?[)\]}])|(?P<punctuation>[.!?,;&:])|(?P<flag>\s[-/]-?\w)|(?P<cell>\s*[|│<>]|\s\s)"
    r"|(?P<word>\s[a-z]+\b)"
)
_QUOTES = ('"', "'", "`")
_AFTER_A_USER = re.compile(r"""(?:\s(?:-[uU]|--user\w*|as|user|login) \S+ (?:-?\w+ )?|@[\w.-]+\W{1,5}(?:and )?)$""")
_SHELL = re.compile(r"^\s*[$>] |\s--?[A-Za-z]+\b")
_CODE_BEFORE = re.compile(r"""\w\([^"')]*$|^\(.*\) = $|\bself\.[^"']*$""")
_AS_A_NAME = re.compile(r"\(|\[|\.[a-z_]| ?=[^=\n]|_")
_DEFINES = ("def ", "class ", "import ", "function ", "self.")
_BEFORE_A_NAME = (".", "/", "_", "@")
_SMALL_WORD = re.compile(r"(?<!\S)[a-zß-ɏ]{3,}+(?![^\s.,])")
# Further off, these topics count alike.
_BROADLY = {"token": "key", "cipher": "login", "mention": "vague", "label": "", "": ""}


def features_of(text: str, start: int, end: int, is_under_a_credential: bool) -> Iterator[str]:
    above, _, before = text[max(0, start - _REACH) : start].replace("\\", "").rpartition("\n")
    after, _, below = text[end : end + _LINE_REACH].replace("\\", "").partition("\n")
    before = _LINE_NUMBER.sub("", before[-_LINE_REACH:])
    yield from _of_other_uses(text, start, end)
    is_bare = not before.endswith(_QUOTES)
    if not is_bare:
        is_whole = after[:1] == before[-1]
        yield "quoted" if is_whole else "opens a string"
        before, after = before.rstrip("\"'`"), after.lstrip("\"'`")
    elif after.startswith(_QUOTES):
        yield "closes a string"
        after = after[1:]
    left, right = (_side(_LEFT, before[:-41:-1]), _side(_RIGHT, after))
    yield from (f"left {left}", f"right {right}")
    yield from _of_line(before, after, left)
    if is_bare and _CODE_BEFORE.search(before):
        yield "unquoted in code"
    lines = [line for line in above.split("\n") if line.strip(" -=+|")]
    is_alone = not NAME.search(before + after)
    if is_alone:
        yield "alone"
        # The items of a list share its heading.
        while lines and len(lines[-1].split()) <= 2 and abs(len(lines[-1].strip(" -,\"'")) - (end - start)) <= 1:
            if not STRONG.isdisjoint(topics_in(lines[-1])):
                break
            lines.pop()
    if lines:
        # A value is named by the line above if that opens a block, or if its own line says nothing.
        is_heading = is_alone or lines[-1].rstrip(' "').endswith((":", "{", "[", "(", "]"))
        if is_heading:
            yield from (f"heading {topic}" for topic in _broadly(topics_in(lines[-1])))
        elif is_under_a_credential and not STRONG.isdisjoint(topics_in(lines[-1])):
            yield "next under a credential"
        if is_under_a_credential:
            yield "alone under a credential" if is_alone else "under a credential"
    if is_alone and not STRONG.isdisjoint(topics_in(below.lstrip("\n").partition("\n")[0])):
        yield "alone over a credential"


def is_defined(text: str, start: int, end: int) -> bool:
    """Whether code in the same text defines, calls or assigns to the word."""
    word, at = text[start:end], max(0, start - _FILE_REACH)
    for _ in range(_MOST_USES if word.isidentifier() else 0):
        if (at := text.find(word, at, end + _FILE_REACH)) < 0:
            break
        is_whole = not text[at - 1 : at].isalnum()
        if is_whole and (text.endswith(_DEFINES, 0, at) or text.startswith(("(", " = "), at + len(word))):
            return True
        at += len(word)
    return False


def _side(pattern: re.Pattern[str], text: str) -> str:
    return (match.lastgroup if (match := pattern.match(text)) else None) or "other"


def _of_other_uses(text: str, start: int, end: int) -> Iterator[str]:
    word, at = text[start:end], max(0, start - _TEXT_REACH)
    for _ in range(_MOST_USES):
        if (at := text.find(word, at, end + _TEXT_REACH)) < 0:
            return
        if at != start:
            is_a_name = _AS_A_NAME.match(text, at + len(word)) or text.endswith(_BEFORE_A_NAME, 0, at)
            yield "a name elsewhere" if is_a_name else "repeated"
        at += len(word)


def _of_line(before: str, after: str, left: str) -> Iterator[str]:
    names, topics = NAME.findall(before), topics_in(before)
    topics = tuple(topic for name, topic in zip(names, topics, strict=True) if name.lower() not in _FILLERS)
    is_named = left in ("assignment", "flag", "verb")
    if topics:
        yield f"{'named' if is_named else 'after'} {topics[-1] or 'other'}"
    # What was spoken of before the last credential no longer counts against it.
    last = max((at for at, topic in enumerate(topics) if topic in STRONG), default=0)
    yield from (f"earlier {topic}" for topic in _broadly(topics[:-1]) & TELLING | _broadly(topics[last:-1]))
    if not STRONG.isdisjoint(topics):
        yield "credential close before" if len(topics) - last <= 3 else "credential far before"
    yield from (f"later {topic}" for topic in _broadly(topics_in(after[:80])))
    if _AFTER_A_USER.search(before[-60:]):
        yield "after a user's name"
    line = f"{before} {after}"
    if _SHELL.search(line):
        yield "in a command"
    elif len(PROSE.intersection(line.lower().split())) > 1:
        yield "in prose"
    elif not all(map(is_known, _SMALL_WORD.findall(line))):
        yield "among strange words"
    if "://" in before.rpartition(" ")[2]:
        yield "in a URL"
    if before.count("(") > before.count(")"):
        yield "in brackets"


def _broadly(topics: tuple[str, ...]) -> set[str]:
    return {_BROADLY.get(topic, topic) for topic in topics} - {""}
