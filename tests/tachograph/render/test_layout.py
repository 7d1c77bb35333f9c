import re

import pytest
from rich.text import Text

from captures.output import sections as ui
from captures.wire.request import ToolCall
from replay.cases.arguments import show
from replay.runs.agreement import compare_calls
from tachograph.render.html import html
from tachograph.render.markdown import markdown
from tachograph.render.terminal import print_sections
from tests.support.able_model import able_model, says
from tests.support.command import cli
from tests.support.scripted_times import scripted_times, stamped
from tests.support.wire import call, call_reply, request, user


def view_of(*blocks, **fields):
    return ui.View("View", [ui.Section("one", "Title", list(blocks))], **fields)


@pytest.mark.parametrize(
    "chart",
    [
        ui.Plot("Chart", "s", "turn", {"a": [], "b": [(1, None)]}),
        ui.Plot("Chart", "bytes/s", "turn", {"a": [(1, 0), (2, 0)]}),
        ui.Lanes("Chart", "", []),
        ui.Lanes("Chart", "", [ui.Lane("a")]),
        ui.Stacks("Chart", "s", "turn", {1: [(0, 0)]}),
        ui.Radar("Chart", ["x", "y", "z"], {"a": {}}),
    ],
)
def test_what_has_nothing_in_it_is_left_out_with_its_section(chart):
    view = view_of(ui.Charts([chart]), ui.Table(["Name"], []), ui.Bullets([]))
    assert not re.search("Title|Chart|Name", html(view).partition("<body>")[2] + markdown(view))


def test_a_page_has_failed_rows_first_and_no_blank_column():
    rows = [["1", ui.status("ok"), ""], ["2", ui.status("failed"), ""], ["3", ui.status("ok"), ui.Span("")]]
    written = markdown(view_of(ui.Table(["Turn", "Status", "Detail"], rows, failures_first=True)))
    assert written.endswith("| Turn | Status |\n|---|---|\n| 2 | failed |\n| 1 | ok |\n| 3 | ok |\n")


def test_a_backend_keeps_its_colour_where_another_is_missing_and_lends_it_to_nothing():
    charts = [
        ui.Plot("Own", "s", "turn", {"b": [(1, 1)]}),
        ui.Lanes("", "", [ui.Lane("b", point=1), ui.Lane("clean", "b", [ui.Bar(0, 1)]), ui.Lane("TTFT", point=1)]),
        ui.Plot("Other", "%", "second", {"CPU": [(1, 1)]}),
    ]
    page = html(view_of(ui.Charts(charts), backends=["a", "b"]))
    assert re.findall(r'<(?:g class="|div class="lane )(\w+)', page) == ["c1", "c1", "c1", "grey", "c2"]


@pytest.mark.parametrize(
    "pattern", ["unsloth/Qwen3-Coder-30B-A3B-Instruct-{}", "a-long-way-to-start-any-name-{}" + "-end" * 9]
)
def test_a_terminal_never_cuts_two_names_alike(capsys, pattern):
    rows = [[pattern.format(kind)] for kind in ("Q4_K_M", "Q4_K_S", "Q8_0")]
    print_sections(view_of(ui.Table([ui.Column("Model", "word", most_chars=28)], rows)).sections)
    shown = capsys.readouterr().out.split()[-3:]
    assert [re.search(r"Q\d\w+", name)[0] for name in shown] == ["Q4_K_M", "Q4_K_S", "Q8_0"]
    assert max(map(len, shown)) <= 28


@pytest.mark.parametrize(
    ("other", "shown"),
    [("a  b", "a··b"), ("a b ", "a b·"), (" a b", "·a b"), ("a\xa0b", r"a\u00a0b"), ("a \u200bb", r"a \u200bb")],
)
def test_a_difference_in_white_space_is_visible(other, shown):
    calls = ([ToolCall(id="c", name="edit", arguments=f'{{"text": "{text}"}}')] for text in ("a b", other))
    assert compare_calls(*calls).summary == f'edit $.text: "a b" → "{shown}"'
    assert show(other) == f'"{shown}"'


def test_a_finding_that_recurs_has_one_row(bench):
    for turn in range(7):
        bench.put(request(user(f"Task {turn}")), call_reply(call("absent")), "one")
    shown = cli("show", "one", "--captures", bench.folder, status=0).stdout.partition("\nFindings\n")[2]
    assert (shown.count("unknown_tool"), "(in 7 turns: 1–7)" in shown) == (1, True)


def test_four_cases_give_three_tables_with_the_failed_cases_among_them(new_backend, captures, tmp_path):
    cases = [f"- {{id: case-{n}, category: kind-{n}, prompt: Say, exact: x}}" for n in range(4)]
    (tmp_path / "cases.yaml").write_text("\n".join(cases))
    right, wrong = new_backend(), new_backend()
    right.reply, wrong.reply = (stamped(able_model(lambda asked, word=word: says(word, asked))) for word in "xy")
    options = ("--backend", f"a={right.url}", "--backend", f"b={wrong.url}", "--markdown", tmp_path / "r.md")
    words = ("bench", "tasks", tmp_path / "cases.yaml", *options, "--captures", captures)
    shown = cli(*words, status=0, under=scripted_times).stdout
    titles = re.findall(r"### (.*)\n\n\|", (tmp_path / "r.md").read_text())
    assert titles == ["Ranking", "Cases that did not pass", "Backends"]
    assert all(f"case-{n}" in shown for n in range(4))


@pytest.mark.parametrize("colour", ["", "1"])
def test_a_long_table_looks_as_a_short_one_does(capsys, monkeypatch, colour):
    monkeypatch.setenv("FORCE_COLOR", colour) if colour else monkeypatch.delenv("FORCE_COLOR", raising=False)
    headings = [*ui.figures("Turn", "A long heading"), *ui.words("Outcome"), "Text"]
    rows = [["1", "", ui.status("ok"), "日本"], ["12345", "2", ui.status("stopped"), ["a ", ui.Span("b", "bold")]]]
    shown = []
    for many in (2, 3):
        monkeypatch.setattr("tachograph.render.terminal._MANY_ROWS", many)
        print_sections([ui.Section("one", "", [ui.Table(headings, rows)])])
        lines = Text.from_ansi(capsys.readouterr().out).split()
        shown.append(
            [(line.plain, [(line.plain[s.start : s.end].strip(), s.style) for s in line.spans]) for line in lines]
        )
    quick, usual = ([(text, [span for span in spans if span[0]]) for text, spans in lines] for lines in shown)
    assert quick == usual and len(quick) == 4
