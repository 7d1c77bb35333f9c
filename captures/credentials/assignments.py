"""A value that follows a telling name: in an env file, YAML, JSON, XML, code, a header, a flag or a sentence."""

import re
import string
from collections.abc import Iterator

from captures.credentials.cues import CuedPattern, Lower
from captures.credentials.names import Meaning, meaning_of, words_of
from captures.credentials.values import Span, is_credential, is_mixed, is_noise, looks_random
from captures.credentials.words import PROSE, is_a_variable, is_another_setting, is_said_of_a_password

_QUOTE = r"""\\{0,7}["'`]"""
_NAME_CHARS = string.ascii_letters + string.digits + "_.-"
# Every name that surely gives a credential holds one of these.
_HINTS = "pass|pw|psk|secret|key|token|auth|cookie|pin|mnemonic|seed"
_NAME_END = CuedPattern(_HINTS, rf"(?:{_HINTS})[\w.-]{{0,60}}+")
# White space, and the number that a tool puts before each line of a file.
_GAP = r"\s{0,40}+(?:\d{1,6}[|:\t→]\s{0,40}+)?"
_OTHER_FIELD = rf"""{_QUOTE}(?i:type|sensitive){_QUOTE}:[ ]?[\w"'\\]{{1,40}}+"""
_TYPE = r":[ ]?&?(?:str|string)(?=[ ]?=)|:[ ][A-Z][\w\[\]|? .]{0,30}?(?=[ ]=[ ])|:[ ]str[ ]\|[ ]None(?=[ ]=)"
# What stands between the name and the value. The group's name says which form it is.
_BETWEEN = re.compile(
    rf"""(?P<pair>(?:{_QUOTE})?(?:,|:?[ ]?\{{)?{_GAP}(?:{_OTHER_FIELD},{_GAP}){{0,3}}
          (?:{_QUOTE})?(?:value|default|(?:Parameter)?Value)(?:{_QUOTE})?[ ]?[:=][ ]?)
    |(?P<below>(?:[ ]is)?:[ ]?\n{_GAP}(?=[^\s:=]{{6,200}}+(?:\n|$|")))
    |(?P<sign>(?:{_QUOTE})?\]?\*{{0,2}}(?:{_TYPE})?(?:[ ]\d(?=:))?[ \t]{{0,40}}
          (?::=|=>|\?=|(?:<-|[=!]==?)(?=[ ]?{_QUOTE})|=(?!=)|:-(?=\w)
          |:(?!:|//|\?[a-z ]{{1,60}}\}})|\uff1a)(?:\*\*[ ])?[ \t]{{0,40}})
    |(?P<fallback>(?:{_QUOTE}[)\]])?[ ](?:\|\||\?\?|or)[ ](?={_QUOTE}))
    |(?P<tag>(?:[ ][\w:]{{1,20}}={_QUOTE}[^\s"'\\]{{0,200}}+{_QUOTE})?>(?:<!\[CDATA\[)?)
    |(?P<element>(?:{_QUOTE}>|</key>{_GAP}<string>|</[nN]ame>{_GAP}<[vV]alue>)(?=[^<\s]{{1,200}}+</))
    |(?P<setter>\((?={_QUOTE}))
    |(?P<list>{_QUOTE},\s{{0,40}}(?={_QUOTE}))
    |(?P<sentence>[ ](?:(?:(?:is[ ])?(?:generated|provided|created|set)[ ])?
          (?:for|of|to|on)(?:[ ][^\s:,]{{1,40}}){{1,4}}?(?::|[ ]is|[ ]to)
          |is[ ]now|is:?|are:?|was|to|--(?:body|value))[ ])
    |(?P<space>[ \t]{{1,40}})""",
    re.VERBOSE,
)
_SCHEME = re.compile(
    r"(?i:bearer|basic|token|bot|apikey|api-key|key|negotiate|ntlm|oauth|ssws|splunk|client-id) +(?=[^\s=])"
)
_OPENING = re.compile(
    rf"(?:\[\]byte\(|[\[(]{_GAP}|(?:Secret\w{{0,8}}|String::from|Buffer\.from|new String)\()?"
    rf"[bru@]?(?:(?:{_QUOTE}){{2}}(?={_QUOTE}\w))?({_QUOTE})"
)
_NEXT_IN_LIST = re.compile(rf"{_QUOTE},\s{{0,40}}(?={_QUOTE})")
_BLOCK = re.compile(r"[|>][-+]?\n{1,8}[ ]{1,40}")
# A quote or a semicolon is inside a value only if the value plainly goes on after it.
_BARE = re.compile(r"""(?:[^\s"'`\\;<\u3001\u3002\uff0c]|\\++(?!["'])|["'`](?=\w)|;(?![\w ]{1,30}=|\s|$)|<(?!/))++""")
_REST_OF_LINE = re.compile(r"""(?:[ ]{1,3}[^\s"'\\#=(){}|/&-][^\s"'\\=(){}/]{0,40}+){1,24}+(?=[ ]*+(?:\n|$|#|\\*"))""")
_CALL_OR_MEMBER = re.compile(r"[*&!(\[{-]{0,3}[A-Za-z_][\w.:>-]*+[(\[](?!\w*[)\]]\w).*|[(\[{](?!\w*[)\]}]\w).*")
_FLAG = re.compile("--[A-Za-z][A-Za-z\\d_.-]*|-[a-z_-]+")
# The start of a JSON string, a shell's `export`, or the line number that grep prints.
_OPENS_A_LINE = re.compile(r'(?:"|export |:\d+:)$')
# Calls whose arguments are a setting's name and its value.
_SETS_BY_NAME = re.compile(
    r"(?i)(?:define|[gs]etenv|env|environ\.get|setdefault|setProperty|\.put|\.set|header\.(?:set|add)|header)\( ?\\*.$"
)
# Commands whose next two words are a variable and its value.
_SETS_A_VARIABLE = re.compile(r"\b(?:ENV|setenv|setx|set(?: -\w+)?) $")
_LAST_WORD = re.compile(r"""[^\s"'=(]{6,200}+(?=\n|$|")""")
_IDENTIFIER = re.compile(r"[A-Za-z_]+(?:\.[A-Za-z_]+)*")
_CLAUSE_END = re.compile(r"""[.,;!)]?(?:[ ]*+(?:\n|$)|\\*["'])|[.,;!] | (?:and|but|so|if|for|on|now|please)\b| [-(]""")
_LETTERS = re.compile(rf"(?:{_QUOTE})?[A-Za-z]{{8,200}}+(?![\w.(\[-])")
# As people make up a password, unless it names an algorithm, an encoding or another field.
_NAMED_WITH_DIGITS = "(?i:argon|pbkdf|latin|oauth|python|float|token|field)"
_WORD_AND_DIGITS = re.compile(rf"(?:{_QUOTE})?(?!{_NAMED_WITH_DIGITS}\d)[A-Za-z]{{5,60}}+\d\w{{0,60}}+(?![(\[=-]|\.\w)")
_LONGEST_QUOTED = 8000


def find(text: str, plain: str, lower: Lower) -> Iterator[Span]:
    """`plain` is the text with its escapes blanked, and `lower` is that in lower case."""
    done = 0
    for hint in _NAME_END.finditer(lower):
        if hint.start() < done or not (between := _BETWEEN.match(plain, hint.end())):
            continue
        near = plain[max(0, hint.start() - 100) : hint.end()]
        before = near.rstrip(_NAME_CHARS)
        name = near[len(before) :]
        if name.lower() in ("key", "token") and before.endswith(" "):
            name = _with_its_adjective(name, before)
        if name.endswith(".") or not (meaning := meaning_of(name)):
            continue
        spans, done = _values(text, plain, between, name, before, meaning)
        yield from spans


def _with_its_adjective(name: str, before: str) -> str:
    """As in `API key`."""
    joined = f"{before[len(before[:-1].rstrip(string.ascii_letters)) : -1]} {name}"
    return joined if joined.replace(" ", "").isalpha() and meaning_of(joined) is Meaning.KEY else name


def _values(
    text: str, plain: str, between: re.Match[str], name: str, before: str, meaning: Meaning
) -> tuple[list[Span], int]:
    """Also returns where the search for names goes on."""
    form, start = between.lastgroup, between.end()
    is_flag = form != "sentence" and bool(_FLAG.fullmatch(name))
    if _names_something_else(plain, between, name, before):
        return [], 0
    is_netrc = form == "space" and name == "password" and re.search(r"\b(?:login|machine) \S+\s+$", before)
    form = "tag" if form == "element" else form
    is_directive = is_netrc or (form == "space" and _is_a_directive(plain, between, name, before, meaning))
    is_argument = form == "setter" or (form == "list" and _SETS_BY_NAME.search(before))
    is_stated = form in ("sign", "pair", "tag", "fallback") or is_flag or is_directive or is_argument
    is_in_environment = name.isupper() and name.endswith("_KEY") and between[0] in ("=", ": ")
    if is_in_environment and meaning is Meaning.LIKELY and _LETTERS.match(plain, start):
        meaning = Meaning.KEY
    is_made_up = bool(_WORD_AND_DIGITS.match(plain, start))
    if is_made_up and (is_stated or form == "sentence") and name.lower().lstrip("-") in ("pass", "pw", "pwd", "token"):
        meaning = max(meaning, Meaning.KEY)
    if opening := _OPENING.match(plain, start):
        if form == "sign" and (name in ("pw", "pwd") or (name == "pass" and _LETTERS.match(plain, start))):
            meaning = Meaning.PASSWORD
        is_stated = is_stated or (meaning is Meaning.PASSWORD and form != "list" and _is_one_word(plain, opening))
        if not is_stated and form == "list" and not name.isupper():
            return [], 0
        spans = _quoted(text, plain, opening, name, meaning if is_stated else min(meaning, Meaning.LIKELY))
        return spans, spans[-1][1] if spans else 0
    if skipped := _BLOCK.match(plain, start) or ("auth" in name.lower() and _SCHEME.match(plain, start)):
        start, meaning = skipped.end(), max(meaning, Meaning.KEY)
    if not (bare := _BARE.match(plain, start, start + _LONGEST_QUOTED)):
        return [], 0
    value = bare[0].partition("&")[0] if before.endswith(("?", "&", "&amp;")) else bare[0]
    value = _without_punctuation(value, is_stated=bool(is_stated))
    # A long word that is no credential is not read again for each name inside it.
    nothing: tuple[list[Span], int] = [], (start + len(value) if len(value) > 400 else 0)
    is_tight = between[0] == "=" and (name.isupper() or before.endswith(("?", "&", ";", "=")) or "." in name[1:-1])
    starts_line = _starts_a_line(before)
    is_whole_line = starts_line and form == "sign" and plain[bare.end() : bare.end() + 1] in ("", "\n", '"')
    if meaning is Meaning.LIKELY and (is_flag or is_tight or (is_whole_line and name == "token" and ":" in between[0])):
        meaning = Meaning.KEY if len(value) >= 6 and name.lower().endswith(("token", "pass", "pwd")) else meaning
    is_foreign_word = value.isalnum() and not any(map(str.isascii, filter(str.isalpha, value)))
    is_foreign_word = is_foreign_word and not (is_tight or value.isdigit())
    if is_foreign_word or is_another_setting(name, value):
        return nothing
    if not is_stated:
        is_told = form == "sentence" and _is_told(plain, between, name, value, meaning)
        is_beside = is_made_up and form in ("space", "sentence")
        if not (is_told or is_beside or (form == "below" and meaning is Meaning.PASSWORD and is_mixed(value))):
            return nothing
    elif is_flag:
        if value.startswith("-") or (form == "space" and (value in PROSE or _is_metavariable(value, name))):
            return nothing
    elif form != "tag" and not is_directive and not (is_tight and name.isupper() and not _is_call(value)):
        after = plain[start + len(value) : start + len(value) + 1]
        is_yaml = is_whole_line and ":" in between[0] and value == bare[0]
        if _is_code(value) or words_of(name)[-1:] == [value.lower()] or name.startswith(("self.", "this.")):
            return nothing
        is_a_setting = starts_line or is_tight or (between[0] == "=" and before.endswith(" "))
        if _IDENTIFIER.fullmatch(value) and not (is_yaml or _is_word_value(value, after, is_a_setting)):
            return nothing
    if not _is_certain(value, meaning):
        return nothing
    spans = [(start, start + len(value))]
    rest = _REST_OF_LINE.match(plain, bare.end()) if meaning is Meaning.PASSWORD and form == "sign" else None
    if rest and starts_line and not is_flag:
        if PROSE.isdisjoint(rest[0].lower().split()):
            spans.append((start, rest.end()))
        elif value.isalpha() and not is_tight:
            return nothing
    return spans, spans[0][1]


def _is_certain(value: str, meaning: Meaning) -> bool:
    """Under a name that only hints at a credential, the evidence decides."""
    return (meaning >= Meaning.KEY or (meaning is Meaning.PIN and value.isdigit())) and is_credential(value, meaning)


def _is_told(plain: str, between: re.Match[str], name: str, value: str, meaning: Meaning) -> bool:
    """Letters alone or digits alone, as in "my password is sunshine" and "the PIN is 4839"."""
    if not value.isalnum():
        return False
    if value.isdigit():
        is_one = meaning in (Meaning.PASSWORD, Meaning.PIN) and len(value) >= 4
    else:
        is_one = meaning is Meaning.PASSWORD and "pass" in name.lower() and not is_said_of_a_password(value)
    is_linked = between[0].endswith((" is ", " is: ", " now ", " was ", " to ", ": "))
    return is_one and is_linked and bool(_CLAUSE_END.match(plain, between.end() + len(value)))


def _names_something_else(plain: str, between: re.Match[str], name: str, before: str) -> bool:
    """A file, a test's outcome, the working folder, or a function that takes no credential."""
    form, following = between.lastgroup, plain[between.end() : between.end() + 20]
    if form == "tag":
        return not re.search(r"<(?:\w{1,20}:)?$", before)
    if form == "element":
        return not (between[0].startswith("</") or re.search(r"\b(?:name|key)=\\*.$", before))
    if form == "setter":
        return words_of(name.rpartition(".")[2])[:1] not in (["set"], ["with"])
    if before.endswith("/") and between[0].startswith(":"):
        return name == "passwd" or following.startswith(("Permission denied", "No such", "Is a dir"))
    if name == "PASS":
        return form == "space" or (":" in between[0] and following.lower().startswith("test"))
    return name in ("PWD", "OLDPWD") and following.startswith("/") and not before.endswith(";")


def _is_a_directive(plain: str, between: re.Match[str], name: str, before: str, meaning: Meaning) -> bool:
    """A name, a space and a value with nothing after it, as in a Dockerfile, redis.conf or a listing in columns."""
    if meaning < Meaning.KEY or not (value := _LAST_WORD.match(plain, between.end())) or value[0].lower() in PROSE:
        return False
    if _SETS_A_VARIABLE.search(before):
        return name.isupper()
    is_listed = name.isupper() and "_" in name and (len(between[0]) > 1 or is_mixed(value[0]))
    is_listed = is_listed or (name == "password" and not is_said_of_a_password(value[0]))
    return (is_listed or name.lower() in ("requirepass", "masterauth", "rootpw", "bindpw")) and _starts_a_line(before)


def _starts_a_line(before: str) -> bool:
    return not before.rpartition("\n")[2].strip(" \t-+>#|:→0123456789") or bool(_OPENS_A_LINE.search(before[-8:]))


def _quoted(text: str, plain: str, opening: re.Match[str], name: str, meaning: Meaning) -> list[Span]:
    """The value up to the same quote, at the same depth of escaping, and the others of its list."""
    spans, is_list = [], opening[0].startswith("[") and "byte" not in opening[0]
    while True:
        start = opening.end()
        if scheme := _SCHEME.match(plain, start):
            start, meaning = scheme.end(), max(meaning, Meaning.KEY if scheme[0][0] == "B" else meaning)
        end = _closing(text, opening[1], start)
        value = text[start:end]
        # After "Password: " in a prompt, the quote closes a string.
        is_outside = value[:1] in (" ", ")", ",", "}", "]") and not looks_random(value.split(" ")[0])
        is_sentence = value[:1].isupper() and len(PROSE.intersection(value.lower().split())) > 1
        is_caption = value[:1].isupper() and " password" in value.lower()
        is_prose = (is_sentence or is_caption) and not any(map(is_mixed, value.split()))
        is_other = is_outside or is_prose or is_another_setting(name, value)
        if is_noise(value) or (not is_other and _is_certain(value, meaning)):
            spans.append((start, end))
        following = _NEXT_IN_LIST.match(plain, end) if is_list and spans else None
        if not (another := following and _OPENING.match(plain, following.end())):
            return spans
        opening = another


def _closing(text: str, quote: str, start: int) -> int:
    at, most = start, start + _LONGEST_QUOTED
    while (at := text.find(quote, at, most)) > start and text[at - 1] == "\\":
        at += 1
    line_end = text.find("\n", start, most if at < 0 else at)
    return line_end if line_end >= 0 else at if at >= 0 else min(len(text), most)


def _is_one_word(plain: str, opening: re.Match[str]) -> bool:
    return " " not in plain[opening.end() : opening.end() + 80].partition(opening[1])[0]


def _without_punctuation(value: str, *, is_stated: bool) -> str:
    value = value.rstrip("," if is_stated else ",.:?")
    for opens, closes in ("{}", "[]", "()"):
        if opens not in value:
            value = value.rstrip(closes + ":" if closes + ":" in value[-2:] else closes)
    return value


def _is_call(value: str) -> bool:
    return bool(re.fullmatch(r"[a-z_][a-z_.]*[(\[].*", value[:200]))


def _is_code(value: str) -> bool:
    if re.fullmatch(r"[A-Z][A-Za-z]+<[A-Za-z&][\w<>]*>", value[:200]):
        return True
    if re.fullmatch(r"[a-z_]\w*(?:\.[A-Za-z_]+)+", value[:200]):
        return is_a_variable(value[:200])
    head = re.split(r"[(\[]", value[:200])[0]
    return bool(_CALL_OR_MEMBER.fullmatch(value[:200])) and not (
        is_mixed(head) and looks_random(head, 6) and "." not in head
    )


def _is_metavariable(value: str, flag: str) -> bool:
    """As in the help text `--api-key KEY`."""
    return value.isupper() and not {*words_of(value)}.isdisjoint(words_of(flag))


def _is_word_value(value: str, after: str, is_a_setting: bool) -> bool:
    """Letters alone are a credential in a file of settings, and a variable or a word elsewhere."""
    if looks_random(value, 12):
        return True
    if after in (",", ")", ":") or value.lower() in PROSE:
        return False
    if not value.isalpha():
        return is_a_setting and after != ";" and not is_a_variable(value[:200])
    return is_a_setting or len(value) >= 10
