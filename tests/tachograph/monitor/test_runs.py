import re
import shlex
from html import unescape
from urllib.parse import parse_qsl, urlsplit

import pytest

from captures.store.runs import Run
from captures.store.writers import WriterLock
from tachograph.monitor.site import page_for
from tests.support.able_model import able_model, says
from tests.support.command import cli, cli_json
from tests.support.processes import local_folder
from tests.support.recordings import agreeing, model_server, record_session
from tests.support.wire import call, call_reply


def page(bench, address=""):
    parts = urlsplit(unescape(address))
    found = page_for(bench.store.location, parts.path, dict(parse_qsl(parts.query)))
    assert found.status == 200, found.body
    return found.body.decode()


def section(html, id):
    return html.partition(f'<section id="{id}"')[2].partition("</section>")[0]


def words(html):
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


def links(html):
    return re.findall(r'href="([^"]+)"', html)


@pytest.fixture
def replayed(bench, backend):
    """Its second turn left the recording, which failed one of its gates."""
    record_session(bench, "one")
    astray = call_reply(call(arguments={"title": "another book"}))
    backend.reply = model_server(lambda turn: astray if turn == 1 else agreeing(turn))
    gates = ("--fail-if", "same_arguments < 90%", "--fail-if", "failed > 0", "--repeats", "1")
    return cli_json("replay", "one", "--backend", f"a={backend.url}", *gates, "--captures", bench.folder, status=3)[
        "run"
    ]


def change(bench, run, **fields):
    stored = bench.store.runs.find(run)
    for name, value in fields.items():
        setattr(stored, name, value)
    with bench.store.db.writing():
        bench.store.runs.save(stored)


def test_home_has_a_failed_gate_and_a_disagreement_links_to_both_turns_and_back(bench, replayed):
    home = page(bench)
    order = re.findall(r'<section id="(now|sessions|runs|rolling)"', home)
    assert order == ["now", "sessions", "runs", "rolling"]
    assert words(section(home, "runs")).endswith("finished a 1 3 FAILED same_arguments < 90%")
    (listed,) = cli_json("runs", "--captures", bench.folder)
    assert listed["failed_gates"] == [{"condition": "same_arguments < 90%", "backend": "a"}]

    (address,) = links(section(home, "runs"))
    recorded, again = (page(bench, link) for link in links(section(page(bench, address), "disagreements")))
    assert ("book 1" in section(recorded, "pane"), "another book" in section(again, "pane")) == (True, True)
    assert (address in links(recorded), address in links(again)) == (False, True)

    # A reader's own gates are not the run's.
    cli("runs", replayed, "--fail-if", "failed > 5", "--captures", bench.folder, status=0)
    assert cli_json("runs", "--captures", bench.folder) == [listed]


@pytest.mark.parametrize(
    ("command", "id"),
    [("tasks cases.yaml", "cases"), ("contract", "cases"), ("probe --depth 200 --skip context", "probes")],
)
def test_a_failed_case_comes_first_and_links_to_its_turn(bench, backend, tmp_path, command, id):
    (tmp_path / "cases.yaml").write_text("- {prompt: Say the weather in Oslo, exact: rain}")
    backend.reply = able_model(lambda asked: says("Sunny, I guess", asked))
    cli("bench", *command.split(), "--backend", backend.url, "--captures", bench.folder, cwd=tmp_path, status=0)
    first = section(page(bench, "run?id=last"), id).partition("<tbody>")[2].partition("</tr>")[0]
    assert "FAILED" in first
    assert "Sunny, I guess" in section(page(bench, links(first)[0]), "pane")


def test_an_interrupted_run_shows_a_command_that_resumes_it_and_never_its_own_start_command(bench, replayed):
    change(bench, replayed, ended_at=None)
    command = words(section(page(bench), "runs")).partition("Resume: ")[2]
    assert command in words(section(page(bench, f"run?id={replayed}"), "verdict"))
    assert f"Resume: {command}" in cli("runs", "--captures", bench.folder).stdout
    cli(*shlex.split(command)[1:], status=0)
    assert "Resume" not in page(bench)

    details = bench.store.runs.find(replayed).details
    details["contract"]["backends"][0]["start"] = "somebody's script"
    change(bench, replayed, ended_at=None, details=details)
    assert f"--resume {replayed} --start a=COMMAND --captures" in words(section(page(bench), "runs"))


def test_a_running_run_opens_home_however_many_are_newer_and_search_finds_it(bench, replayed):
    plan = {"sources": 1, "planned": 1, "contract": {"backends": [{"name": "Über_b"}]}}
    with bench.store.db.writing():
        for number in range(30):
            bench.store.runs.save(Run(f"run-newer{number}", "sweep", 3e9 + number, 4e9, None, plan))
    (lock := WriterLock(local_folder(bench.folder))).hold()
    change(bench, replayed, ended_at=None, writer=lock.id)
    home, own = page(bench), page(bench, f"run?id={replayed}")
    lock.release()
    assert f"{replayed} 3 of 3 · replay on a" in words(section(home, "now"))
    assert "FAILED" not in own
    assert links(section(home, "runs")) == [f"run?id=run-newer{number}" for number in range(29, 19, -1)]
    assert links(section(page(bench, "?q=Replay"), "runs")) == [f"run?id={replayed}"]
    assert len(links(section(page(bench, "?q=über_B"), "runs"))) == 25
