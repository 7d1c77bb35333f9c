import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captures.errors import BadInput
from captures.search.texts import Place, Text
from captures.search.words import _CAMEL_CASE, Query, _names_in, terms_of

# A text, words that find it, and words that do not.
CASES = [
    ("Deploy FAILED twice", ["failed deploy", "TWICE", '"deploy failed"', "twice."], ["dep", "deploy*", "deploy gone"]),
    ("数据库连接失败了", ["连接", "失败 数据库", "库"], ["接连", "连失"]),
    ("デプロイにしっぱいしましたERROR", ["しっぱい", "ﾃﾞﾌﾟﾛｲ", "error"], ["しっはい"]),
    ("การเชื่อมต่อล้มเหลว", ["เชื่อมต่อ", "ล้มเหลว"], ["สำเร็จ"]),
    ("배포가 실패했습니다", ["배포", "실패"], ["성공"]),
    ("İSTANBUL ISPARTA", ["istanbul", "\u0131sparta", "İstanbul"], ["stanbul"]),
    ("Straße ÖSTERREICH", ["STRASSE", "österreich", "STRAẞE"], ["strase"]),
    ("ΟΔΟΣ ΣΦΆΛΜΑ", ["οδός", "σφάλμα"], ["οδο"]),
    ("ОШИБКА МОЙ", ["ошибка", "мой"], ["мои", "ошиб"]),
    (unicodedata.normalize("NFD", "café naïve"), ["café", "NAÏVE", "cafe"], ["caf", "nai"]),
    ("café—crème", [unicodedata.normalize("NFD", "CAFÉ"), "crème"], ["cr"]),
    ("नमस्ते दुनिया", ["दुनिया"], ["द"]),
    ("open /etc/nginx/nginx.conf with read_file", ["/etc/nginx", "nginx.conf", "read_file", "file"], ["file_read"]),
    (
        "getUserName: HTTPError, ConnectionRefusedError",
        ["UserName", "http error", "refused connection"],
        ["getname", "ser"],
    ),
    ("this AND that NEAR(it) OR NOT", ["and", "NEAR(it)", "not OR", "AND this"], ["this OR other", "NOT other"]),
    ("100% of *.py --force C++ ❌", ["100%", "%", "*", "*.py", "--force", "-", "c++", "❌"], ["py%", "_", "-of", "✅"]),
    ('a\0b it\'s "said" \ud800', ["a\0b", "b", "it's", '"', "\ud800"], ["ab", "'; --", "a:*", "{b}", "^a"]),
    ('{"out": "one\\ntwo caf\\u00e9 \\ud83d\\ude00 a\\/b"}', ["two", "café", "😀", "a/b"], ["ntwo", "u00e9"]),
    ('{"out": "{\\"log\\": \\"x\\\\nnested\\"}", "p": "C:\\\\new"}', ["nested", "C:\\new"], ["nnested", "ew"]),
    ('<result>{"cut": "short\\nhere', ["here"], ["nhere"]),
    ("C:\\temp\\new \x1b[31merror\x1b[0m", ["temp", "new", "error"], ["emp", "31merror"]),
    ("x" * 5000 + " end", ["x" * 5000], ["x" * 4999]),
]


def is_found(words, written):
    query, text = Query(words), Text(Place.USER, written).readable
    is_in_text = query.place_in(text) is not None
    assert not is_in_text or set(query.terms) <= set(terms_of(text))
    return is_in_text


@pytest.mark.parametrize(("text", "finding", "missing"), CASES, ids=range(len(CASES)))
def test_what_finds_a_text(text, finding, missing):
    assert [words for words in finding + missing if is_found(words, text)] == finding


@given(st.text(), st.data())
def test_the_index_lets_through_whatever_the_text_would_confirm(text, data):
    start = data.draw(st.integers(0, len(text)))
    try:
        is_found(text[start : start + data.draw(st.integers(1, 8))], text)
    except BadInput:
        assert not text[start : start + 1].isalnum() or not terms_of(text[start])


@given(st.text("aAbB1_é "))
def test_no_name_in_camel_case_is_passed_over(text):
    assert list(_names_in(text)) == _CAMEL_CASE.findall(text)


def test_the_place_is_that_of_the_text_as_written():
    text = "ß" * 300 + " ﬃ e\u0301 needle"
    assert text[Query("NEEDLE").place_in(text) :] == "needle"
