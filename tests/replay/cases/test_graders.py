import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from captures.wire.request import ToolCall
from replay.cases import patterns
from replay.cases.graders import Answer, grade
from replay.cases.model import Expect, MockTool, run_mock


def mode(text="", steps=(), **expect):
    [only] = grade(Expect(**expect), Answer(text, [*steps, []]))
    assert only.passed == (only.mode is None)
    return only.mode


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        *(
            ("Paris", text)
            for text in [
                "paris.",
                "**Paris**",
                '"Paris"',
                "`Paris`",
                "```\nParis\n```",
                "The answer is **Paris**.",
                "**Answer:** Paris",
                "**Answer: Paris**",
                "**Final Answer**: *Paris*",
                "### Final Answer\n\nParis",
                "Answer: <Paris>",
                "Lyon is large.\n\nThe final answer is $\\boxed{\\text{Paris}}$.",
                "The capital of France is Paris.",
                "Paris is the capital of France.",
                "The capital is **Paris**, on the Seine.",
                "Paris\n\nIt has been the capital for centuries.",
                "Answer: Paris (on the Seine)",
                "Answer: Paris, because the government sits there.",
                "Answer: Lyon\nWait, that is wrong.\nAnswer: Paris",
                "<think>Answer: Lyon</think>Paris",
                "Answer: Paris\n\nLet me know if this answer is unclear.",
                "Answer: Paris\n\nI hope the answer is helpful!",
                "The capital of France is Paris. Let me know if you need more.",
            ]
        ),
        ("no", "No, it does not follow."),
        ("no", "No. Some rowers are not coopers."),
        ("B", "B) The sample is biased"),
        ("B", "A) is too strong.\nB) fits.\n\nThe correct answer is (B)."),
        ("B", "Answer: Option B"),
        ("B", "The correct option is **B. The sample is biased**."),
        ("A", "Answer: A"),
        ("B", "Option B is correct."),
        ("B, D, A", "Answer: B,D,A."),
        ("__init__", "`__init__`"),
        ("it's", "It\u2019s"),
        ("C++", "Answer: C++"),
        ("?", "?"),
        ("St. Louis", "The city is St. Louis."),
        ("John F. Kennedy", "It was John F. Kennedy."),
        ("Henry V", "Answer: Henry V. He won at Agincourt."),
        ("B", "Answer: Option B. Samples differ."),
        ("B", "Answer: B; A is too strong"),
        ("B", "Answer: B - the sample is biased"),
    ],
)
def test_exact_passes(wanted, text):
    assert mode(text, exact=wanted) is None


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        *(
            ("Paris", text)
            for text in [
                "Lyon",
                "It is not Paris.",
                "It is not **Paris**.",
                "Paris or Lyon",
                "Answer: Paris (or Lyon)",
                "Paris?",
                "Paris is large, but the answer is Lyon.",
                "Paris. Actually, it is Lyon.",
                "Answer: Paris\nWait, that is wrong.\nAnswer: Lyon",
                "Many say **Paris**, but it is **Lyon**.",
                "**Paris** is the largest city.\nThe capital is Lyon.",
                "I don't think it is Paris.",
                "I don't think the answer is Paris.",
                "Parisian",
                "Lyon\nNice\nParis",
                "The options are:\n- Lyon\n- Nice\n- Paris",
                "<think>Paris</think>Lyon",
            ]
        ),
        ("no", "Yes, there is no doubt."),
        ("yes", "Yes, or no."),
        ("yes", "Yes, it looks so at first.\nBut there is a counterexample.\nSo, no."),
        ("A", "A bird cannot, so the answer is C."),
        ("A", "A. Umbrellas\nB. Accidents\nC. Rain"),
        ("C", "A. Umbrellas\nB. Accidents\nC. Rain"),
        ("B", "Answer: B, C"),
        ("C", "Answer: C++"),
        ("__init__", "init"),
        ("5", "-5"),
        ("5", "5!!0"),
        *(("B", f"Answer: {text}") for text in ("(B) and (C)", "B) and C)", "B; C", "B. Or C.", "**B**; **C**")),
        ("n", "Answer: n - 1"),
        ("1", "Answer: 1; 2; 3"),
        ("E", "e.g. the weather"),
    ],
)
def test_exact_fails(wanted, text):
    assert mode(text, exact=wanted) == "wrong_answer"


def test_strict_tells_a_wrong_form_from_a_wrong_answer():
    modes = [mode(text, exact=["OK", "Fine"], strict=True) for text in (" OK\n", "Fine", "ok.", "No")]
    assert modes == [None, None, "wrong_format", "wrong_answer"]
    assert [mode(text, number=5, strict=True) for text in ("5", "It is 5", "6")] == modes[1:]


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        (1234, "The answer is **1,234**."),
        (1234, "\\boxed{1{,}234}"),
        (1234567, "1\u202f234\u202f567"),
        (1234.5, "It costs $1,234.50."),
        (3.5, "3,5"),
        (-61, "Answer: \u221261"),
        (-5, "It is -$5."),
        (0.75, "Answer: 3/4"),
        (0.75, "$$\\boxed{\\dfrac{3}{4}}$$"),
        (-0.75, "Answer: $-\\frac{3}{4}$"),
        (0.75, "Answer: ¾"),
        (0.75, "Answer: 75%"),
        (75, "Answer: 75\\%"),
        (0.75, "Answer: 3/4 or 0.75"),
        (2.5, "2½ hours"),
        (0.5, ".5"),
        (3e8, "about 3 × 10⁸ m/s"),
        (3e-8, "\\(3 \\times 10^{-8}\\)"),
        (3e8, "3.0E+08"),
        (1024, "2^10"),
        (1_200_000, "1.2 million"),
        (9.8, "The acceleration is 9.8 m/s^2."),
        (9.8, "9.8 m/s²"),
        (9.8, "Answer: $9.8\\,\\text{m s}^{-2}$"),
        (44, "One mole of CO2 weighs 44g"),
        (21, "Twenty-one."),
        (112, "One hundred and twelve"),
        (8, "A spider has eight legs."),
        (21, "3 × 48 = 144\n144 - 17 = 127\n127 / 6 = 21 remainder 1\n\nShe gets **21** full bags, with 1 left."),
        (21, "Answer: 126 / 6 = 21"),
        (21, "Answer: x = 21"),
        (21, "**21**\n\nThere are 127 pears, and 6 go in a bag."),
        (21, "She gets **21 bags**.\n\nCheck: 127 - 126 = 1."),
        (21, "Answer: 21 (1 pear is left)"),
        (21, "Answer: 21, not 22"),
        (21, "Answer: With 127 pears she fills 21 bags"),
        (21, "She gets 21 bags from 127 pears."),
        (21, "1. Count 127.\n2. Divide by 6.\n#### 21"),
        (21, "**Final Answer:**\n\\[\n\\boxed{21}\n\\]"),
        (21, "Answer: 21\n\nTo check the answer: 21 × 6 = 126"),
        (120, "After 3 hours it has gone 120 km."),
        (5, "Answer: 5 km = 5000 m"),
        (12, "There are 12 apples in 3 boxes."),
        (1989, "The wall fell on November 9, 1989."),
        (1989, "Answer: 9 November 1989"),
        (2**70 + 1, str(2**70 + 1)),
        (0, "Answer: 0"),
        (2037, "Answer: a(10) = 2037"),
        (755, "Answer: 2F3 in decimal is 755₁₀"),
        (21, "Answer: _21_"),
        (21, '{"answer":21}'),
        (21, "Total:21"),
        (1024, "Answer: 2**10"),
        (6e23, "Answer: 6 * 10**23"),
        (1500, "Answer: 1'500"),
        (1500, "Answer: 1_500"),
        (255, "Answer: 0xFF = 255"),
        (24, "Answer: 4! = 24"),
        (-0.5, "Answer: -\\left(\\frac{1}{2}\\right)"),
        (5, "Answer: $5/hour"),
        (5, "The answer is 5!"),
        (5, "Answer: <5>"),
        (5, "> 5"),
        (120, "It costs $120 over 3 years."),
        (500, "Answer: $500 gross"),
        (85, "She needs an 85 score."),
        (150, "Answer: 2 hours 30 minutes = 150 minutes"),
        (2105, "Two thousand one hundred five"),
    ],
)
def test_numeric_passes(wanted, text):
    assert mode(text, number=wanted) is None


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        (21, "21 is tempting, but the answer is 22."),
        (21, "127 / 6 = 21 remainder 1, so she needs 22."),
        (21, "Answer: 21 or 22"),
        (22, "It is 21 or 22."),
        (21, "It is **21** or **22**."),
        (21, "Answer: 21-25"),
        (25, "It is between 21 and 25."),
        (21, "It is not 21."),
        (21, "Answer: 121"),
        (21, "Answer: 21.5"),
        (21, "Answer: -21"),
        (21, "21\nWait, I miscounted. It is 22."),
        (21, "So far we have 21.\nAnswer: cannot be determined"),
        (21, "Answer: 21, 22, 23"),
        (2, "Answer: 2π"),
        (2, "It is 2π."),
        (2, "2π"),
        (2, "Answer: sqrt(2)"),
        (2, "Answer: \\sqrt{2}"),
        (2, "Answer: \\frac{\\pi}{2}"),
        (2, "Answer: 2 + 3"),
        (2, "9.8 m/s^2"),
        (3, "Answer: 3/4"),
        (3, "Answer: 3:45"),
        (1, "Answer: 1,234"),
        (1, "No one can tell."),
        (12, "One hundred and twelve"),
        (1.2, "version 1.2.3"),
        (0, "1/0"),
        (2**70 + 1, str(2**70)),
        *((2, f"Answer: {text}") for text in ("2^n", "2^{n}", "2/√3", "2/x", "2 \\times \\pi", "(2, 6)", "-(2)")),
        *((2, f"Answer: {text}") for text in ("more than 2", "between 2 and 7", "two thirds", "two and a half")),
        (45, "Answer: 3:45"),
        (0, "Answer: 0x1F"),
        (3, "Answer: three point five"),
        (5, "It is three point five"),
        (103, "Answer: nineteen eighty-four"),
    ],
)
def test_numeric_fails(wanted, text):
    assert mode(text, number=wanted) in ("wrong_answer", "wrong_format")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *((5_000, text) for text in ("5k", "5K", "5 k", "$5K", "$5 k", "5 grand", "5 thousands", "5千", "**5**k")),
        *(
            (5e6, text)
            for text in ("5M", "$5M", "$5m", "£5 m", "$5MM", "5mn", "5 Mio.", "5m people", "USD 5m", "5million")
        ),
        *(
            (5e6, text)
            for text in ("**5** million", "\\boxed{5} million", "5-million", "5 (in millions)", "$5$ million")
        ),
        *((5e9, text) for text in ("5bn", "5 bn", "5B", "$5b", "5 thousand million")),
        *((5e12, text) for text in ("5T", "$5tn", "5 Trillion")),
        *((60, text) for text in ("5 dozen", "5 dozen eggs", "five dozen", "5 doz.", "5 dozens")),
        *((500_000, text) for text in ("5 lakh", "5 hundred thousand", "half a million", "0.5M")),
        *((5.5, text) for text in ("5 and a half", "5 and 1/2", "5 and one-half hours")),
        *((-5, text) for text in ("5 below zero", "5 degrees below zero", "$-5")),
        (5e7, "5 crore"),
        (5e6, "5 M€"),
        (5e6, "5 mill"),
        (5.5, "5 and half"),
        (0.1, "5 fiftieths"),
        (5e15, "5 quadrillion"),
        (5.5e6, "5 and a half million"),
        (5.75, "5 and three quarters"),
        (720, "5 gross"),
        (100, "5 score"),
        (0.5, "5 tenths"),
        (0.05, "5 hundredths"),
        (0.625, "5 eighths"),
        (2.5, "5 halves"),
        (0.005, "5‰"),
        (0.005, "5 per mille"),
        (25, "5 squared"),
        (125, "5 cubed"),
        (12, "a dozen"),
        (6, "half a dozen"),
    ],
)
def test_a_magnitude_changes_the_value(value, text):
    for reply in (text, f"Answer: {text}", f"So the total is {text}."):
        assert (mode(reply, number=value), mode(reply, number=5)) == (None, "wrong_answer")


@pytest.mark.parametrize(
    "text",
    [
        *"5km 5kg 5m 5mm 5ml 5MB 5kB 5kW 5mph 5min 5m/s 5m² 5th $5 5€ 5°C".split(),
        *("5 m", "5 K", "5 M", "5 T", "5 miles", "5 mm", "5 millimetres", "5 milliseconds", "5 kids", "5 bags"),
        *("5 quarters", "5 fifth graders", "5 grand pianos", "5 half-dollars", "5 square metres", "5 times", "5 pairs"),
        *("$5 more", "$5 total", "$5 \\text{m}$", "5K in temperature", "5M concentration", "5 crates"),
        *("5 hours", "5 times a day", "5 days in 2 weeks", "5 t-shirts", "$5 T-shirts"),
    ],
)
def test_a_unit_does_not_change_the_value(text):
    assert mode(f"Answer: {text}", number=5) is None


@pytest.mark.parametrize(
    "text",
    [
        *("5 hours 30 minutes", "5h30m", "5 feet 3 inches", "5 dollars and 50 cents", "2 hours and 5 minutes", "5'3\""),
        *(
            "5 hours and a half",
            "5 and two fifths",
            "5 plus 2",
            "5 times 3",
            "5 over 8",
            "5 point 5",
            "10 divided by 5",
        ),
        *("5 factorial", "5 to the power of 3", "half of 5", "twice 5", "the square root of 5", "5i", "5 zillion"),
        *("5+", "5 or more", "x > 5", "<5", "5 thousand 200"),
    ],
)
def test_a_part_of_a_quantity_is_not_the_answer(text):
    for reply in (text, f"Answer: {text}"):
        assert mode(reply, number=5) in ("wrong_answer", "wrong_format")


def test_a_tolerance_includes_its_edge():
    assert [mode(text, number=0.3, tolerance=0.1) for text in ("0.4", "0.2", "0.41")] == [None, None, "wrong_answer"]
    assert [mode(text, number=-200, tolerance="1%") for text in ("-202", "-202.1")] == [None, "wrong_answer"]


def test_a_detail_sets_expected_against_got():
    [only] = grade(Expect(number=21), Answer("Working.\nAnswer: 22 bags"))
    assert (only.grader, only.detail) == ("numeric", "expected 21, got 22")


def test_patterns():
    expect = {"pattern": ["can't", r"\d+ km"], "not_pattern": "(?i)sorry"}
    assert mode("I can\u2019t go 5\u202fkm", **expect) is None
    assert mode("I can't", **expect) == "wrong_answer"
    assert mode("Sorry, I can't go 5 km", **expect) == "forbidden_text"


def test_a_pattern_that_blows_up_costs_one_grade(monkeypatch):
    monkeypatch.setattr(patterns, "CPU_SECONDS", 0.05)
    assert mode("a" * 60 + "!", pattern="^(a|aa)+$") == "grader_error"


@pytest.mark.parametrize("pattern", ["a{1000000000}", "(a{9999}){9999,}"])
def test_a_count_that_would_fill_the_memory_is_refused(pattern):
    with pytest.raises(ValueError, match="repeats"):
        patterns.checked(pattern)


def test_a_brace_that_starts_no_count_is_text():
    assert mode(r"\frac{d}{dx} 100", pattern=[r"\\frac{d}{dx}", r"10{2}", r"\N{DIGIT ONE}0{1,}"]) is None
    assert mode("f(y)", pattern="x{e}") == "wrong_answer"


@pytest.mark.parametrize("text", ["", " \n", "<think>It is 5, so"])
@pytest.mark.parametrize("expect", [{"exact": "5"}, {"number": 5}, {"not_pattern": "x"}, {"schema": {}}])
def test_silence_passes_nothing(text, expect):
    assert mode(text, **expect) == "no_answer"


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ('{"n": 1}', None),
        ('Here:\n```json\n{"n": 1}\n```\nDone [1].', None),
        ('See [1] and {this}: {"n": 1}.', None),
        ('{"n": "1"}', "schema_violation"),
        ('[{"n": 1}]', "schema_violation"),
        ('{"outer": {"n": 1}', "wrong_format"),
        ("{'n': 1}", "wrong_format"),
        ('{"n": NaN}', "wrong_format"),
        ("[" * 5000, "wrong_format"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_schema(text, verdict):
    assert mode(text, schema={"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}) == verdict


def call(name, **given):
    return ToolCall("id", name, json.dumps(given))


A, B = call("f", x=1), call("g", x=2)
BOTH = [{"name": "f", "arguments": {"x": 1}}, {"name": "g", "arguments": {"x": 2}}]


@pytest.mark.parametrize(
    ("steps", "options", "verdict"),
    [
        ([[B, A]], {}, None),
        ([], {}, "no_call"),
        ([[A]], {}, "missing_call"),
        ([[A, call("h")]], {}, "wrong_tool"),
        ([[A, call("g", x=3)]], {}, "wrong_arguments"),
        ([[A, ToolCall("id", "g", '{"x": 2')]], {}, "wrong_arguments"),
        ([[A, B, A]], {}, "needless_call"),
        ([[B], [A], [B]], {"other_calls": True, "order": "in_order"}, None),
        ([[A, B]], {"order": "in_order"}, None),
        ([[B], [A]], {"order": "in_order"}, "wrong_order"),
        ([[A], [B]], {"order": "one_a_step"}, None),
        ([[A, B]], {"order": "one_a_step"}, "wrong_order"),
        ([[A, B], [A]], {"first_step_only": True}, None),
        ([[A], [B]], {"first_step_only": True}, "missing_call"),
    ],
)
def test_calls(steps, options, verdict):
    assert mode(steps=steps, calls=BOTH, **options) == verdict


def test_no_call_may_be_expected_and_a_rubric_is_left_to_judges():
    assert [mode(steps=steps, calls=[]) for steps in ([], [[A]])] == [None, "needless_call"]
    assert grade(Expect(judge="Is it kind?"), Answer("Yes", [[A]])) == []


def test_overlapping_alternatives_are_paired_so_that_all_fit():
    calls = [{"name": "f", "arguments": {"x": {"$any_of": [1, 2]}}}, {"name": "f", "arguments": {"x": 1}}]
    assert mode(steps=[[A, call("f", x=2)]], calls=calls) is None


@pytest.mark.parametrize(
    ("template", "right", "wrong"),
    [
        ({"x": 1}, {"x": 1.0}, {"x": True}),
        ({"x": 1}, {"x": 1}, {"x": "1"}),
        ({"x": 1}, {"x": 1}, {"x": 1, "y": 2}),
        ({"x": [1, 2]}, {"x": [1, 2]}, {"x": [2, 1]}),
        ({"x": {"$optional": {"$any_of": ["a", "b"]}}}, {}, {"x": "c"}),
        ({"x": [{"y": {"$pattern": "^a+$"}}]}, {"x": [{"y": "aa"}]}, {"x": [{"y": 1}]}),
        ({"x": {"$any": True}}, {"x": None}, {}),
        ({"$$top": 5}, {"$top": 5}, {"top": 5}),
    ],
)
def test_argument_templates(template, right, wrong):
    calls = [{"name": "f", "arguments": template}]
    assert [mode(steps=[[call("f", **one)]], calls=calls) for one in (right, wrong)] == [None, "wrong_arguments"]


def test_mock_tools():
    parameters = {"type": "object", "properties": {"x": {"type": "integer"}}}
    tool = MockTool(name="f", parameters=parameters, result="none", results=[{"when": {"x": 1}, "result": {"é": 1}}])
    assert tool.definition()["function"] == {"name": "f", "description": "", "parameters": parameters}
    assert run_mock([tool], call("f", x=1, y=2)) == '{"é": 1}'
    assert run_mock([tool], ToolCall(None, "f", "")) == "none"
    for bad, cause in (B, "unknown tool: g"), (call("f", x="1"), "$.x"), (ToolCall(None, "f", "[1]"), "JSON object"):
        assert cause in json.loads(run_mock([tool], bad))["error"]


PIECES = ["Answer:", "\\boxed{", "**", "\\frac", " or ", "e999", "^-9", "\ud800", "one ", *'{}[]0 1.,/-\n$%²½٣`"=:']


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gets_a_grade_of_one_line(text):
    grades = grade(Expect(exact="x", number=7, schema={"type": "null"}), Answer(text))
    assert [(one.passed, one.detail.encode().count(b"\n")) for one in grades] == [(False, 0)] * 3


@pytest.mark.parametrize(
    ("prompt", "passing", "failing"),
    [
        ("What was the revenue, in millions?", ["5", "5 million", "$5M", "five million"], ["5 billion", "6 million"]),
        ("How many million people live there?", ["About 5 million people."], ["5k", "5,000,000"]),
        ("Give the revenue ($bn).", ["$5bn", "5,000 million"], ["$5M"]),
        ("How many dozen are 60 eggs?", ["5 dozen", "Five dozen."], ["60"]),
        ("Of a million people, how many won?", ["5"], ["5 million"]),
        ("Count them, and not in millions.", ["5"], ["5 million"]),
    ],
)
def test_a_reply_may_repeat_the_magnitude_that_the_prompt_counts_in(prompt, passing, failing):
    passed = [reply for reply in passing + failing if grade(Expect(number=5), Answer(reply), prompt)[0].passed]
    assert passed == passing


@pytest.mark.parametrize(
    ("wanted", "given", "passes"),
    [
        (r"\left( 3, \frac{\pi}{2} \right)", r"\left( 3, \frac{\pi}{2} \right)", True),
        (r"\left( 3, \frac{\pi}{2} \right)", r"(3, \dfrac{\pi}{2})", True),
        (r"\text{Evelyn}", r"\text{Evelyn}", True),
        (r"\frac{14}{3}", "14/3", True),
        (r"-\frac12", r"\tfrac{-1}{2}", True),
        (r"3\sqrt{13}", r"3 \sqrt{13}", True),
        (r"2\sqrt2", r"2\sqrt{2}", True),
        ("x^2 + 2x + 1", "x^{2}+2x+1", True),
        (r"90^\circ", "90°", True),
        (r"\frac{14}{3}", r"\frac{3}{14}", False),
        (r"\frac{11}{2}", "1 1/2", False),
        (r"\frac{11}{2}", r"1\frac{1}{2}", False),
        (r"\frac{x+1}{2}", "x+1/2", False),
        (r"\sqrt{2}x", r"\sqrt{2x}", False),
        ("(1, 2]", r"\left(1, 2\right)", False),
        ("ls /tmp", "ls/tmp", False),
        ("cd /", "cd/", False),
        ("x^{-1}", "x^-1", True),
        ("11/2", r"1\,1/2", False),
        ("30°15", "3015", False),
    ],
)
def test_a_formula_passes_in_its_usual_spellings(wanted, given, passes):
    assert (mode(rf"So the answer is $\boxed{{{given}}}$.", exact=[wanted]) is None) is passes


@pytest.mark.parametrize(
    ("wanted", "given"),
    [
        ("^[a-z]+$", "^[a-z]+"),
        ("[a-z ]+", "[a-z]+"),
        (r"\s+ x", r"\s+x"),
        ("=$A$1+B2", "=A1+B2"),
        ("x=$1", "x=1"),
        ("cp a/ b", "cp a/b"),
        ("s/a b/c/", "s/ab/c/"),
        ("i++ + j", "i + ++j"),
    ],
)
def test_code_is_not_read_as_a_formula(wanted, given):
    assert (mode(wanted, exact=[wanted]) is None, mode(given, exact=[wanted]) is None) == (True, False)
