"""The command, and the other outputs that open with its causes."""

import pytest

import tachograph
from tests.support.command import cli, cli_json
from tests.support.talk import Talk

KEY = "ghp_" + "madeUp0" * 5 + "x"


@pytest.fixture
def talk(bench):
    talk = Talk(bench).runs(f"GITHUB_TOKEN={KEY} make hush", pause=30).runs("ls", think=20)
    return talk.turn(("terminal", {}, {"exit_code": 2, "output": "hush"})).refused(500, "hush: out of memory")


def test_the_command_and_the_api_give_the_same_causes(bench, talk):
    causes = cli_json("explain", "--no-mask", "--captures", bench.folder)["causes"]
    assert [cause["kind"] for cause in causes] == ["backend_error", "slow_tool", "long_reasoning", "tool_error"]
    with tachograph.open(bench.folder) as captures:
        assert [cause.message for cause in captures.explain()] == [cause["message"] for cause in causes]
        assert [cause.kind for cause in captures.explain("s", turn=2)] == ["long_reasoning"]


def test_a_reports_json_says_of_each_turn_why_it_was_slow(bench, talk):
    report = cli_json("report", "--captures", bench.folder)
    said = {cause["kind"]: cause["message"] for cause in report["causes"]}
    assert [turn["slow_because"] for turn in report["turns"][:3]] == [said["slow_tool"], said["long_reasoning"], None]


def test_one_turn_gets_its_own_causes(bench, talk):
    causes = cli_json("explain", "--turn", 1, "--captures", bench.folder)["causes"]
    assert [(cause["kind"], cause["turns"]) for cause in causes] == [("slow_tool", [1])]
    absent = cli("explain", "--turn", 9, "--captures", bench.folder)
    assert (absent.returncode, "no turn 9" in absent.stderr) == (2, True)


@pytest.mark.parametrize("words", [["show"], ["report", "-o", "r.md"], ["report", "-o", "r.html"]])
def test_other_views_open_with_the_first_three(bench, talk, tmp_path, words):
    shown = cli(*words, "--captures", bench.folder, cwd=tmp_path).stdout
    opening = ((tmp_path / words[-1]).read_text() if words[1:] else shown).rpartition("Where the time went")[0]
    places = [opening.find(name) for name in ("1. backend_error", "2. slow_tool", "3. long_reasoning", "4. tool_error")]
    assert (0 < places[0] < places[1] < places[2], places[3]) == (True, -1)


@pytest.mark.parametrize("form", ["--json", "--no-json"])
def test_credentials_are_masked_and_redaction_keeps_the_fix(bench, talk, form):
    masked, redacted = (cli("explain", form, *more, "--captures", bench.folder).stdout for more in ([], ["--redact"]))
    assert ("make hush" in masked, "madeUp" in masked) == (True, False)
    assert ("hush" in redacted, "smaller quantisation" in redacted, "of terminal took" in redacted) == (
        False,
        True,
        True,
    )
