"""A template's control tokens, or a tokeniser's marks, that reached the answer."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from captures.checks.finding import Finding, found
from captures.checks.prose import prose_of

_CONTROL = (
    r"<[|｜][A-Za-z][\w▁.:/ -]{0,40}[|｜]>",
    r"<\|(?:turn|channel)>|<(?:turn|channel)\|>",
    # Not the name of a group in a regular expression.
    r"(?<!\?P|\\g)<(?:(?:start|end)_of_(?:turn|image)|(?:seed:)?[be]os|pad|unk|unused\d{1,4}|SPECIAL_\d{1,4}|EOT)>",
    r"\[(?:/?INST|/?SYSTEM_PROMPT|/THINK|TOOL_CALLS|/?TOOL_RESULTS|gMASK|PAD\d{1,6})\]|<</?SYS>>|\[\|endofturn\|\]",
    # These are ordinary markup when their opening tag is there.
    r"</(?P<closes>s|think|tool_call|tool_response)>",
)
# Ġ and Ċ are also Maltese capitals, and ▁ is a bar of a chart. Neither of those stands inside a word.
# A ▁ between two single letters is a sign for a blank, so it must join words.
_BYTE_MARKS = (
    r"<0x[0-9A-F]{2}>|(?<=[a-z.,:!?])(?:Ġ(?=\w)|Ċ)"
    r"|(?<=[A-Za-z][a-z.,:!?])▁(?=[A-Za-z]{2})|(?<=[A-Za-z.,:!?])▁(?=[A-Za-z]{1,30}[.,:!?]?▁[A-Za-z])"
)
_TOKEN = re.compile("|".join((*_CONTROL, _BYTE_MARKS)))
# Every token has one of these, and looking for them is far quicker than the pattern.
_SIGNS = "<[ĠĊ▁"
_QUOTATION = re.compile(
    r""""[^"\n]{1,500}"|“[^“”\n]{1,500}”|\u2018[^\u2018\u2019\n]{1,500}\u2019"""
    r"|«[^«»\n]{1,500}»|「[^「」\n]{1,500}」"
    r"""|(?<!\w)'[^'\n]{1,200}'(?!\w)|<code>[^\n]{1,200}?</code>"""
)
# A token that stands as a word of a sentence, of a list or of a table is being named.
_BEFORE_A_NAME = re.compile(r"(?:[\w,:|*-] |[(*]|\d\. )\Z")
_AFTER_A_NAME = re.compile(r"[.,:;?)*]| [^\s<]")
_AFTER_A_SUBJECT = re.compile(r" (?:[a-z]+s|and) ")
# No answer ends on one of these words, so what follows it belongs to the sentence.
_LEADS_TO_A_NAME = re.compile(
    r"(?:(?i:\b(?:an?|the|is|are|be|becomes?|to|as|with|of|by|for|and|or|uses?|tokens?|tags?|string|marker))[:,]? "
    r"|(?i:\b(?:tokens?|tags?|markers?)(?: is| are)?):\n{1,2}"
    r"|(?:\A|\n) {0,4}(?:[-*]|\d{1,2}\.) |\n\| ?|[是为用] ?)\Z"
)
# Between two tokens of a list, or around what a pair of them would enclose.
_JOINS_NAMES = re.compile(r", |\n| ?(?:\.\.\.|…|/) ?")
# The line under a table's heading, and a bar that is not part of a token.
_TABLE_RULE = re.compile(r" {0,3}\|? ?:?-+:? ?\|[-:| ]*")
_CELL_BAR = re.compile(r"(?<![<\\])\|(?!>)")
_MOST_LOOKED_AT = 200


def check_stray_tokens(content: str) -> Iterator[Finding]:
    if not any(sign in content for sign in _SIGNS) or not _TOKEN.search(content):
        return
    prose = _QUOTATION.sub("…", _without_cells(prose_of(content)))
    named_until = 0
    for match in islice(_TOKEN.finditer(prose), _MOST_LOOKED_AT):
        if _is_named(prose, match) or (named_until and _JOINS_NAMES.fullmatch(prose, named_until, match.start())):
            named_until = match.end()
        elif not (match["closes"] and re.search(f"<{match['closes']}[ >]", content)):
            message = f"the answer holds {match[0]}; check the backend's chat template, stop tokens and tokeniser"
            yield found("stray_token", message, token=match[0])
            return


def _without_cells(prose: str) -> str:
    """A table shows its tokens. One that follows the closing bar of a row is outside the table."""
    lines, is_in_table = prose.split("\n"), False
    for number, (line, following) in enumerate(pairwise([*lines, ""])):
        cells = _CELL_BAR.split(line)
        is_in_table = len(cells) > 1 and (is_in_table or bool(_TABLE_RULE.fullmatch(following)))
        if len(cells) > 2 and not cells[0].strip():
            lines[number] = f"…{cells[-1]}"
        elif is_in_table:
            lines[number] = "…"
    return "\n".join(lines)


def _is_named(prose: str, match: re.Match[str]) -> bool:
    if match[0][0] in "<[" and _LEADS_TO_A_NAME.search(prose, max(0, match.start() - 16), match.start()):
        return True
    before = prose[max(0, match.start() - 3) : match.start()]
    if _BEFORE_A_NAME.search(before):
        return bool(_AFTER_A_NAME.match(prose, match.end()))
    return not before[-1:].strip() and bool(_AFTER_A_SUBJECT.match(prose, match.end()))
