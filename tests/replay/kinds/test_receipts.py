"""What holds for the receipt and the reports of every kind of run."""

import csv
import re
from dataclasses import replace

import pytest

from replay.kinds import KINDS, kind_of
from replay.kinds.trial.engine import TrialEngine
from tests.support.able_model import calls, results_in, says
from tests.support.command import cli, cli_json
from tests.support.forks import Forks
from tests.support.ports import dead_url
from tests.support.recordings import agreeing, record_session, recorded_call
from tests.support.trials import CHECK, WRONG, Trials
from tests.support.wire import call_reply, called, request, result, system, text_reply, user

MARKER = "Hush9"
# Names, ids and words from fixed lists. Every other string is planted with the marker.
SHARED = {
    *"name backend server url model models version resembles id source session category exchange".split(),
    *"recorded_exchange recorded_models outcome status stop mode finish_reason check skipped fix error_kinds".split(),
    *"host versions order cache pace tool_policy type kind change sandboxes no_control".split(),
}
OFTEN_UNSET = {*"start reason warmup_failure first_failure error difference detail label labelled_by system".split()}
CASES = "- {id: one, system: Be brief, prompt: Write, judge: It must rhyme., exact: Lima}"
ARGUMENTS = {
    "replay": ["replay", "one", "--follow"],
    "contract": ["bench", "contract"],
    "probe": ["bench", "probe", "--depth", "200", "--skip", "context"],
    "sweep": ["bench", "sweep", "--prompt", "64", "--output", "4", "--runs", "1"],
    "tasks": ["bench", "tasks", "cases.yaml", "--judge", "judge={url}"],
    "suite": ["scores", "import", "scores.csv", "one"],
}


def planted(value, name=""):
    if name in SHARED:
        return value
    if isinstance(value, dict):
        return {key: planted(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [planted(item) for item in value]
    return f"{value} {MARKER}" if isinstance(value, str) or (value is None and name in OFTEN_UNSET) else value


def reports(captures, folder, *flags):
    paths = [folder / f"report.{ending}" for ending in ("html", "md", "json", "csv")]
    for path in paths:
        cli("report", "last-run", *flags, "-o", path, "--captures", captures, status=0)
    return {path.suffix: path.read_text() for path in paths}


def has_an_agent(kind):
    return issubclass(kind_of(kind).engine or object, TrialEngine)


@pytest.fixture
def run_of(bench, command, model, new_backend, tmp_path, monkeypatch):
    def with_an_agent(kind):
        setting = (tmp_path, bench.folder, new_backend())
        if kind == "trial":
            trials = Trials(*setting, "--no-sandbox")
            return trials.receipt(*trials.words(*CHECK, wrong=WRONG))
        forks = Forks(*setting, new_backend(), "--no-sandbox")
        forks.record(WRONG)
        return forks.receipt("last", "--turn", 2, *CHECK, "--no-control", steps=WRONG)

    def with_requests(kind):
        record_session(bench, "one")
        monkeypatch.chdir(tmp_path)
        (tmp_path / "cases.yaml").write_text(CASES)
        (tmp_path / "scores.csv").write_text("task,score,detail\nt1,0,wrong\n")
        backend = model(lambda received: says("No idea"))
        sent = [] if kind == "suite" else ["--backend", f"a={backend.url}", "--extra-body", '{"suffix": "text"}']
        return command(*(word.format(url=backend.url) for word in ARGUMENTS[kind]), *sent)

    return lambda kind: (with_an_agent if has_an_agent(kind) else with_requests)(kind)["run"]


@pytest.mark.parametrize("kind", KINDS)
def test_redaction_keeps_no_text_that_is_not_declared_safe(kind, run_of, bench, tmp_path):
    run = run_of(kind)
    runs = bench.store.runs
    assert runs.has_an_agent(run) == has_an_agent(kind)
    with bench.store.db.writing():
        runs.save(replace(stored := runs.resolve(run), details=planted(stored.details)))
        for row in list(runs.rows(run)):
            runs.add_row(run, planted(row))
    assert MARKER in cli("report", run, "--json", "--captures", bench.folder, status=0).stdout
    assert [ending for ending, text in reports(bench.folder, tmp_path, "--redact").items() if MARKER in text] == []


def test_a_start_command_and_its_error_are_redacted(replay, server, bench, tmp_path):
    receipt = replay("one", "--start", f"b=echo {MARKER}; exit 7", "--repeats", "1", a=server(), b=dead_url())
    assert MARKER in receipt["advice"][-1] and MARKER in receipt["command"]
    written = reports(bench.folder, tmp_path, "--redact")
    assert [ending for ending, text in written.items() if MARKER in text] == []
    assert "b did not start: [redacted]." in written[".html"] and "--start [redacted] --repeats 1" in written[".html"]


@pytest.fixture
def session_with_side_calls(bench):
    """Its main turns are 1, 3 and 5."""
    history = [system("Be brief."), user("Find books")]
    for turn in range(3):
        bench.put(request(*history), call_reply(recorded_call(turn)), "side", started_at=100 + 2 * turn)
        title = request(system("Give a descriptive title"), user(f"Title {turn}"), tools=[], stream=False)
        bench.put(title, session="side", started_at=101 + 2 * turn)
        history += [called(recorded_call(turn)), result({"error": "gone"}, f"recorded_{turn}")]
    return "side"


def test_a_replay_numbers_turns_as_show_does(session_with_side_calls, command, server, bench, tmp_path):
    straying = server(lambda turn: text_reply() if turn == 1 else agreeing(turn))
    receipt = command("replay", session_with_side_calls, "--follow", a=straying)
    numbers = {turn["id"]: turn["turn"] for turn in command("show", session_with_side_calls)["turns"]}
    assert [row["turn"] for row in receipt["rows"]] == [numbers[row["recorded_exchange"]] for row in receipt["rows"]]
    (followed,) = receipt["backends"][0]["follow"]
    assert (followed["matched"], followed["of"], followed["divergence"]["turn"]) == (1, 3, 3)
    written = reports(bench.folder, tmp_path)
    assert [row["turn"] for row in csv.DictReader(written[".csv"].splitlines())] == ["1", "3"]
    assert "turn 3: find_book → no call" in written[".md"] and "| 3 | 1 | find_book → no call |" in written[".md"]
    assert [turn["turn"] for turn in command("diff", "last")["turns"]] == [1, 3]

    # With the recording gone, only the order of the turns is known.
    cli("rm", session_with_side_calls, "--captures", bench.folder, status=0)
    assert [row["turn"] for row in command("runs", "last")["rows"]] == [1, 2]


def test_diff_gives_each_sessions_number_and_an_error_at_its_call(session_with_side_calls, bench):
    record_session(bench, "one")
    arguments = ("diff", session_with_side_calls, "one", "--captures", bench.folder)
    assert re.findall(r"^ *(\d(?: / \d)?)  ", cli(*arguments).stdout, re.MULTILINE) == ["1", "3 / 2", "5 / 3"]
    assert [turn["a"]["findings"] for turn in cli_json(*arguments)["turns"]] == [["tool_error"], ["tool_error"], []]


def test_a_case_that_fails_names_the_turn_that_show_takes(command, model, tmp_path):
    case = "- {tools: [{name: stock}], turns: [Look it up, {prompt: How many, number: 37}]}"
    (path := tmp_path / "cases.yaml").write_text(case)
    receipt = command("bench", "tasks", path, a=model(lambda got: says("5") if results_in(got) else calls("stock")))
    assert receipt["results"][0]["detail"].startswith("turn 3: ") and receipt["rows"][-1]["turn"] == 3
