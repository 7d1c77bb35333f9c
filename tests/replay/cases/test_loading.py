import json
import re

import pytest

from captures.errors import BadInput
from replay.cases.loading import load_cases
from tests.support.cases import ROOT


@pytest.fixture
def load(tmp_path):
    def load(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_cases([tmp_path / name])

    return load


def expected(case):
    return case.turns[-1].expect.model_dump(exclude_defaults=True)


TABLE = 'id,category,prompt,answer,tolerance\na,sums,"Half of 5,\nplease?",2.5,0.1\n007,words,Café?,no,\n'
CLEAN = [
    ("a", "sums", "Half of 5,\nplease?", {"number": 2.5, "tolerance": 0.1}),
    ("007", "words", "Café?", {"exact": ["no"]}),
]
ROWS = [
    {"id": "a", "category": "sums", "prompt": "Half of 5,\nplease?", "answer": 2.5, "tolerance": 0.1},
    {"ID": "007", "Category": "words", "Question": "Café?", "expect": {"exact": "no"}, "notes": "x", "system": None},
]
SAVED = {
    "plain.csv": TABLE,
    "bom.csv": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "wide.csv": TABLE.encode("utf-16"),
    "title.csv": 'My "cases", v2\n\n' + TABLE.replace("\n007", "\n,,,,\n\n# more\n007"),
    "german.csv": "sep=;\n ID ;Category;Question;Expected Answer;Tolerance;Remarks\n"
    'a;sums;"Half of 5,\nplease?";2,5;0,1;easy\n'
    "007;words;Café?;no\n",
    "tabs.tsv": 'id\tcategory\tprompt\tanswer\ttolerance\na\tsums\t"Half of 5,\nplease?"\t2.5\t.1\n'
    "007\twords\tCafé?\tno",
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig"),
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"cases": ROWS}),
    "cases.yaml": 'category: sums\ncases:\n- {id: a, prompt: "Half of 5,\\nplease?", number: 2.5, tolerance: 1e-1}\n'
    "- id: 007\n  category: words\n  turns:\n  - user: Café?\n    expect: no\n",
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_cases(load, name):
    assert [(c.id, c.category, c.turns[0].user, expected(c)) for c in load(name, SAVED[name])] == CLEAN


def test_yaml_keeps_what_was_written(load):
    [case] = load(
        "c.yml",
        """
        id: 1.10
        prompt: 2024-01-02
        tools: [{name: f}]
        exact: [no, 1.10, 007, 12:30, null, True, 0x1F]
        calls: [{name: f, arguments: {on: no, zip: 01234, day: 2024-01-02, n: 1.10, b: true, s: '5', z: null}}]
        """,
    )
    assert (case.id, case.turns[0].user) == ("1.10", "2024-01-02")
    assert expected(case)["exact"] == ["no", "1.10", "007", "12:30", "null", "True", "0x1F"]
    wanted = {"on": "no", "zip": "01234", "day": "2024-01-02", "n": 1.1, "b": True, "s": "5", "z": None}
    assert expected(case)["calls"][0]["arguments"] == wanted


def test_a_grader_column_says_how_to_read_the_answer(load):
    rows = ["1.10,Exact", "007,", "007,numeric", "a+,regex", '"{""type"": ""array""}",schema', "Is kind,judge"]
    cases = load("c.csv", "prompt,answer,grader\n" + "".join(f"q,{row}\n" for row in rows))
    assert [case.id for case in cases[:2]] == ["c-1", "c-2"]
    assert list(map(expected, cases)) == [
        {"exact": ["1.10"]},
        {"exact": ["007"]},
        {"number": 7},
        {"pattern": ["a+"]},
        {"schema": {"type": "array"}},
        {"judge": "Is kind"},
    ]


def test_a_markdown_rule_is_no_case(load):
    assert [expected(case) for case in load("c.md", "|prompt|answer|\n|-|--:|\n|q|a|")] == [{"exact": ["a"]}]


def test_a_tolerance_may_be_a_tiny_share(load):
    assert expected(load("c.csv", "prompt,answer,tolerance\nq,1,0.00001%")[0])["tolerance"] == "1e-05%"


@pytest.mark.parametrize(
    ("rows", "number"), [("q;1,234\nq;0,5", 1.234), ("q;1,234\nq;0.5", 1234), ("q;1.234\nq;0,5", 1234)]
)
def test_other_cells_settle_the_decimal_mark(load, rows, number):
    assert expected(load("c.csv", f"prompt;answer\n{rows}")[0]) == {"number": number}


OK = "- {prompt: q, exact: a}\n"
BOMB = "x_0: &a0 [x]\n" + "".join(f"x_{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"),
    [
        ("c.yaml", OK + "- prompt: q\n  exact: a\n  exact: b", 4, "`exact` is given twice"),
        ("c.yaml", OK + "- prompt: q\n  expect:\n    exatc: a", 4, "did you mean `exact`"),
        ("c.yaml", OK + "- prompt: q\n  expect:\n    pattern: '(a'", 4, "not a regular expression"),
        ("c.yaml", OK + '- prompt: q\n  pattern: "\\bx"', 3, "backspace"),
        ("c.yaml", OK + "- prompt: q\n  schema: {type: text}", 3, "not a usable JSON Schema"),
        ("c.yaml", OK + "- prompt: q\n  number: many", 3, "'many' is not a number"),
        ("c.yaml", OK + "- prompt: q\n  number: 1\n  tolerance: -1", 4, "neither a distance"),
        ("c.yaml", OK + "- prompt: q", 2, "expects nothing"),
        ("c.yaml", OK + "- exact: a", 2, "no `prompt`"),
        ("c.yaml", OK + "- prompt: q\n  calls: [f]", 2, "not among its tools"),
        ("c.yaml", OK + "- prompt: q\n  calls: [{name: f, arguments: {x: {$anyof: [1]}}}]", 3, "$any_of"),
        ("c.yaml", OK + "- prompt: Note: this\n  exact: a", 2, "single quotes"),
        ("c.yaml", OK + "- prompt: q\n  exact: !important", 3, "YAML tag"),
        ("c.yaml", "- turns:\n  - hi\n  - prompt: q\n    order: sideways", 4, "turns.2.expect.order"),
        ("c.yaml", "- {id: a, prompt: q, exact: a}\n" * 2, 2, "already used at"),
        ("c.yaml", OK + "- turns: 3", 2, "valid list"),
        ("c.yaml", OK + "- {prompt: q, answer: a, grader: [exact]}", 2, "not a grader"),
        ("c.yaml", "- &a [*a]", None, "alias holds itself"),
        ("c.yaml", BOMB, ..., "aliases expand"),
        ("c.yaml", "# nothing yet", None, "no cases"),
        ("c.jsonl", '{"prompt": "q", "exact": "a"}\n{"prompt": "q"\n{}', 2, "not valid JSON"),
        ("c.json", '[\n{"prompt": "q", "exact": "a"},\n{"prompt": "q", "prompt": "r"}]', 3, "given twice"),
        ("c.csv", "", None, "empty"),
        ("c.csv", "a,b\n1,2", 1, "no header"),
        ("c.csv", "title\nprompt,answer,tolerence\nq,1,", 2, "did you mean `tolerance`"),
        ("c.csv", 'prompt,answer\n"q\nq",a\nq,2,5', 4, "more cells"),
        ("c.csv", 'prompt,answer\n"q,a\nq,b', 2, "quoted cell"),
        ("c.csv", "prompt;answer\nq;1,234", 2, "could be 1.234 or 1234"),
        ("c.csv", "prompt;answer\nq;1.234", 2, "could be 1.234 or 1234"),
        ("c.csv", "prompt,answer,grader\nq,a,fuzzy", 2, "not a grader"),
        ("c.csv", "prompt,answer\nq,café".encode("cp1252"), 2, "save it as UTF-8"),
        ("c.xlsx", b"PK\x03\x04", None, "save the sheet as CSV"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_an_error_names_file_line_and_cause(load, tmp_path, name, content, line, cause):
    with pytest.raises(BadInput) as caught:
        load(name, content)
    where = {None: ": ", ...: ", line "}.get(line, f", line {line}: ")
    assert str(caught.value).startswith(f"{tmp_path / name}{where}")
    assert cause in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_folder_is_read_in_order_and_each_file_once(tmp_path):
    (tmp_path / "sub").mkdir()
    with pytest.raises(BadInput, match="no case files"):
        load_cases([tmp_path])
    for name in ("sub/b.YAML", "a.yml", ".hidden.yaml", "README.md"):
        (tmp_path / name).write_text(OK)
    assert [case.id for case in load_cases([tmp_path, tmp_path / "a.yml"])] == ["a-1", "b-1"]
    with pytest.raises(BadInput, match="No such file"):
        load_cases([tmp_path / "missing.csv"])


def test_the_manuals_examples_load(load):
    manual = (ROOT / "docs" / "cases.md").read_text()
    examples = re.findall(r"```(yaml|csv|jsonl)\n(.*?)```", manual, re.DOTALL)
    assert [len(load(f"example.{kind}", text)) for kind, text in examples] == [3, 3, 1, 1]


@pytest.mark.parametrize(
    "cell", ["25/03/2031", "3/25/2031", "25.03.2031", "2031/03/25", "25 Mar 2031", "2031-03-25 00:00:00"]
)
def test_a_date_that_a_spreadsheet_rewrote_passes_as_it_was_typed(load, cell):
    [case] = load("a.csv", f"prompt,answer\nWhen did it open?,{cell}\n")
    assert expected(case) == {"exact": [cell, "2031-03-25"]}


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("3/9/2031", "could be 2031-03-09 or 2031-09-03"),
        ("9-Mar-31", "could be 1931-03-09 or 2031-03-09"),
        ("#NAME?", "is a spreadsheet's error code"),
        ("4-Mar", "looks like a fraction or a range"),
        ("47916", "may be how a spreadsheet saved 2031-03-09"),
    ],
)
def test_a_rewritten_answer_in_doubt_is_an_error(load, cell, cause):
    with pytest.raises(BadInput, match=re.escape(f"line 2: `answer`: {cell} {cause}")):
        load("a.csv", f"prompt,answer\nWhen did it open?,{cell}\n")


@pytest.mark.parametrize(
    ("prompt", "cell", "wanted"),
    [
        ("What date is it in MM/DD/YYYY?", "03/09/2031", {"exact": ["03/09/2031"]}),
        ("Which is first: 3/9/2031 or 3/9/2032?", "3/9/2031", {"exact": ["3/9/2031"]}),
        ("How many seats are there?", "47916", {"number": 47916}),
        ("When it is full how many seats are taken?", "47916", {"number": 47916}),
        ("What is half of 3/2?", "3/4", {"exact": ["3/4"]}),
    ],
)
def test_an_answer_that_the_prompt_explains_stays(load, prompt, cell, wanted):
    [case] = load("a.csv", f"prompt,answer\n{prompt},{cell}\n")
    assert expected(case) == wanted


SUMS = "question,answer\nOne and one?,2\nTwo and two?,4\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.csv", SUMS + "One less four?,(3)", "line 4: .*negative number; write -3,"),
        ("c.csv", SUMS + "One less four?,3-", "line 4: .*negative number; write -3,"),
        ("c.csv", 'question,answer\nThe loss?,"(1,234.50)"', "line 2: .*negative number; write -1,234.50,"),
        *[("c.csv", SUMS + f"And then?,{cell}", "line 4: .*a missing one") for cell in ("NaN", "inf", "n/a", "NA")],
        ("c.csv", SUMS + "Total,6", "line 4: it looks like a total"),
        ("c.yaml", "cases:\n\t- prompt: Hi", "line 2: .*not tabs"),
        ("c.yaml", "prompt:\xa0Hi\nexact: Hello", "line 2: .*no-break space"),
        ("c.yaml", "```yaml\nprompt: Hi\n```", "line 1: .*remove the lines"),
    ],
)
def test_what_a_sheet_or_a_web_page_left_is_named(load, name, content, cause):
    with pytest.raises(BadInput, match=cause):
        load(name, content)


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ('question,answer\nWhere?,Lima\nThe point?,"(1,2)"', {"exact": ["(1,2)"]}),
        ("question,answer\nWhere?,Lima\nZero over zero?,NaN", {"exact": ["NaN"]}),
        (SUMS.replace("answer", "answer,grader") + "Zero over zero?,NaN,exact", {"exact": ["NaN"]}),
        (SUMS.replace("answer", "answer,grader") + "Total,6,number", {"number": 6}),
        (f"```csv\n{SUMS}```\n", {"number": 4}),
    ],
)
def test_what_only_resembles_that_is_read_as_written(load, content, wanted):
    assert expected(load("c.csv", content)[-1]) == wanted


@pytest.mark.parametrize("cell", ["2,000", "2.000", "2 000", "2.00E+03", "2.000E+03", "2000.0"])
def test_a_count_may_have_a_spreadsheets_format(load, cell):
    assert load("c.csv", f'prompt,answer,max_tokens\nHi,Hello,"{cell}"')[0].max_tokens == 2000
