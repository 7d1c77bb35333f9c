"""`search`, the filters of `sessions` and `stats`, on the command line and in the monitor."""

import json
import re
import shutil
import time

import pytest

from captures.checks.finding import Finding
from captures.store import Store
from tachograph.monitor.site import page_for
from tests.captures.store.test_older_format import zero
from tests.support.cases import DATA
from tests.support.command import cli, cli_json, patched
from tests.support.processes import eventually
from tests.support.wire import call, call_reply, called, request, result, text_reply, tool, usage, user

DAY = 86400
TOOLS = [tool("deploy"), tool("build")]


def attempt(bench, session, name, outcome, model="m", **fields):
    ask, made = user(f"Please deploy service {session}"), call(name, "{}")
    bench.put(request(ask, tools=TOOLS, model=model), call_reply(made), session, **fields)
    bench.put(request(ask, called(made), result(outcome), tools=TOOLS, model=model), None, session, **fields)


def page(captures, route="", **query):
    return page_for(captures, route, query).body.decode()


def test_the_one_session_among_300_in_which_deploy_failed(bench, captures):
    with bench.store.db.writing():
        for number in range(300):
            if number == 137:
                attempt(bench, "s137", "deploy", {"error": "Quota exceeded in \x1b]0;zone <b>"})
            else:
                attempt(bench, f"s{number}", *(("deploy", {"ok": True}) if number % 6 else ("build", {"error": "no"})))
    where = ("--captures", captures)
    (hit,) = cli_json("search", "EXCEEDED", "quota", *where)
    assert (hit["session"], hit["turn"], hit["place"], hit["tool"]) == ("s137", 2, "result", "deploy")
    assert '"Quota exceeded in \\x1b]0;zone <b>"' in cli("search", "quota", *where).stdout
    assert [one["id"] for one in cli_json("sessions", "--failed-tool", "deploy", *where)] == ["s137"]
    assert {one["session"] for one in cli_json("search", "deploy", "--failed-tool", "deploy", *where)} == {"s137"}
    assert "older hits" in cli("search", "deploy", *where).stderr
    assert [(row["tool"], row["calls"], row["failed_calls"]) for row in cli_json("stats", "--by", "tool", *where)] == [
        ("deploy", 250, 1),
        ("build", 50, 50),
    ]
    shown = page(captures, q="quota exceeded")
    assert (set(re.findall(r'href="(turn[^"]+)', shown)), "&lt;b&gt;" in shown) == ({"turn?id=s137&amp;n=1"}, True)
    assert set(re.findall(r"\?id=(\w+)", page(captures, q="deploy", failed_tool="deploy"))) == {"s137"}
    assert 'href="./?failed_tool=deploy"' in page(captures, "stats", by="tool")
    assert "hits=40" in page(captures, q="deploy", show="with errors", hits="x")


def test_the_filters_of_sessions(bench, captures):
    attempt(bench, "old", "build", {"error": "no"}, "Qwen3", started_at=time.time() - 9 * DAY)
    attempt(bench, "new", "absent", "ok", "Qwen3-Coder")

    def listed(*filters, **options):
        return [one["id"] for one in cli_json("sessions", *filters, "--captures", captures, **options)]

    assert listed("--since", "7d") == listed("--finding", "unknown_tool") == listed("--model", "coder") == ["new"]
    assert listed("--model", "Qwen3") == listed("--failed-tool", "build", "--finding", "tool_error") == ["old"]
    assert listed("--model", "qwen") == listed(env={"TACHOGRAPH_MODEL": "other"}) == ["new", "old"]
    assert listed("--model", "%") == listed("--since", "1d", "--failed-tool", "build") == []
    assert "no session meets" in cli("sessions", "--model", "x", "--captures", captures).stderr
    assert "unknown_tool" in cli("sessions", "--finding", "typo", "--captures", captures, status=2).stderr
    assert "no word" in cli("search", " ", "--captures", captures, status=2).stderr


def test_stats_leave_out_suspect_times_and_say_what_is_unknown(bench, captures):
    def put(model, ttft, *parts, counts=None, **fields):
        chunks = text_reply(*(parts or "abc"), **({"usage": counts} if counts else {}))
        times = [ttft + 0.1 * (n - 1) for n in range(len(chunks))]
        return bench.put(request(user(f"{model} {ttft}"), model=model), chunks, times=times, **fields)

    put("a", 1, counts=usage(100, 3, 0), started_at=10.5 * DAY)
    lossy = put("a", 3, counts=usage(300, 3, 100))
    put("a", 90, counts=usage(100, 3), suspect=["late"])
    put("b", 2), put("replayed", 1, run="run-1", session="of-a-run")
    with bench.store.db.writing():
        loss = Finding("cache_lost", "backend", "", {"lost_s": 2.5, "is_estimate": True})
        bench.store.derived.add_findings(bench.store.raw.find(lossy.id).seq, [loss])
    where = ("--captures", captures)
    names = ("model", "turns", "prompt_tokens", "median_ttft_s", "suspect_turns", "cache_hit_rate", "lost_s")
    rows = cli_json("stats", *where)
    assert [[row[name] for name in names] for row in rows] == [
        ["a", 3, 500, 2, 1, 0.25, 2.5],
        ["b", 1, None, 2, 0, None, None],
    ]
    assert [(row["decode_is_estimate"], row["lost_is_estimate"]) for row in rows] == [(False, True), (True, False)]
    assert rows[0]["median_decode_tok_s"] == pytest.approx(10)
    assert re.search(r"25% .* ~2\.50 s\s+b .* ~10\.0 +– ", cli("stats", *where).stdout)
    first_day = time.strftime("%Y-%m-%d", time.localtime(10.5 * DAY))
    assert [(row["day"], row["turns"]) for row in cli_json("stats", "--by", "day", *where)][:-1] == [(first_day, 1)]
    (recent,) = cli_json("stats", "--by", "backend", "--since", "1d", *where)
    assert (recent["backend"], recent["turns"]) == ("http://127.0.0.1:9", 3)


def test_the_recorder_indexes_when_it_is_idle(serve, captures):
    proxy = serve()
    proxy.send(request(user("unusual words")))
    with Store(captures) as store:
        eventually(lambda: store.db.value("SELECT count(*) FROM turns WHERE is_indexed"))
    assert b"turn?id=" in proxy.get("/_tachograph/?q=UNUSUAL").body


def test_an_import_is_indexed(captures, tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps(request(user("imported words"))))
    cli("import", tmp_path / "in.jsonl", "--captures", captures, status=0)
    with Store(captures) as store:
        assert store.db.column("SELECT count(*) FROM turns WHERE is_indexed") == [1]
    assert [hit["started_at"] for hit in cli_json("search", "imported", "--captures", captures)] == [None]
    assert [row["day"] for row in cli_json("stats", "--by", "day", "--captures", captures)] == [None]


def test_a_released_store_is_searched_as_it_is_when_read_only_and_else_indexed_with_progress(tmp_path):
    folder = tmp_path / "old"
    folder.mkdir()
    before = (stored := shutil.copy(DATA / "format-1" / "captures.db", folder / "captures.db")).read_bytes()
    direct = cli_json("search", "rain", "--captures", folder, under=patched({"os.access": zero}))
    assert (bool(direct), stored.read_bytes()) == (True, before)
    at_once = patched({"captures.search.indexing.REPORT_EVERY_S": 0})
    done = cli("search", "rain", "--json", "--captures", folder, under=at_once)
    assert (json.loads(done.stdout), "Indexing for search" in done.stderr) == (direct, True)


def test_the_monitor_says_when_it_could_not_search_every_turn(bench, captures, monkeypatch):
    monkeypatch.setattr("tachograph.monitor.finder._SEARCH_S", 0)
    for number in range(30):
        bench.put(request(user(f"text {number}")))
    assert "The index lacks 30 turns" in page(captures, q="absent")


def test_a_hit_in_a_result_links_to_the_page_that_shows_it(bench, captures):
    attempt(bench, "s", "deploy", {"error": "quota exceeded"})
    [hit] = cli_json("search", "quota", "--captures", captures)
    assert (hit["turn"], hit["shown_at"]) == (2, 1)
    assert set(re.findall(r"turn\?id=s&amp;n=(\d)", page(captures, q="quota"))) == {"1"}
    assert "quota exceeded" in page(captures, "turn", id="s", n="1").partition("<article")[2]
