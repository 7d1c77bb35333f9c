import gzip
import json
import re
import shlex
import time
from contextlib import closing
from html import unescape

import psutil
import pytest

from captures import credentials
from captures.exchange import Ending
from captures.recording import record
from captures.search.indexing import index_steps
from captures.store.derived import Derived
from captures.store.writers import WriterLock
from tachograph.monitor.site import Site
from tachograph.views.prefill import Size, fitted_ttft
from tests.support.bench import exchange_of
from tests.support.command import cli
from tests.support.processes import eventually, local_folder
from tests.support.recordings import record_capped_run, record_session, recorded_call
from tests.support.wire import call, call_reply, called, content, event, request, result, said, text_reply, user

SECRET = "made" + "Up42" + "Secret77x"


@pytest.fixture
def site(bench):
    with closing(Site(bench.store.location)) as site:
        yield site


def page(site, route="turn", **query):
    return site.page(route, {"id": "s"} | {name: str(value) for name, value in query.items()}).body.decode()


def words(html):
    return " ".join(unescape(re.sub("<[^>]*>", " ", html.partition("</head>")[2] or html)).split())


def calls_in(html):
    return [words(one) for one in re.findall(r"<article.*?</article>", html, re.DOTALL)]


class Tab:
    """Polls as the page's script does."""

    def __init__(self, site, **query):
        self.site, self.query = site, {"have": ""} | query

    def poll(self):
        if not (answer := page(self.site, "session", **self.query)):
            return {}
        update = json.loads(answer)
        self.query |= {"have": update["stamp"]} | {f"have-{n}": part["stamp"] for n, part in update["parts"].items()}
        return {name: part["html"] for name, part in update["parts"].items()}


@pytest.mark.parametrize("ids", [("c1", "c2"), ("same", "same")])
def test_each_call_stands_with_its_own_result_and_not_with_an_earlier_error(bench, site, ids):
    first, history = call(arguments={"title": "Emma"}, id="c0"), [user("Go")]
    pair = [call(arguments={"title": title}, id=id) for title, id in zip(("Dune", "Ulysses"), ids, strict=True)]
    bench.put(request(*history), call_reply(first), "s", started_at=1000, duration=1)
    history += [called(first), result({"error": "an earlier fault"}, "c0")]
    bench.put(request(*history), call_reply(*pair), "s", started_at=1002, duration=1)
    history += [called(*pair), result({"shelf": 4}, ids[0]), result({"error": "lent out"}, ids[1])]
    bench.put(request(*history), text_reply("Sorry."), "s", started_at=1005.5)

    shown = page(site, n=2)
    good, bad = calls_in(shown)
    assert re.fullmatch(r"find_book ok ~2.50 s with 1 other call.* title Dune Result, sent in turn 3 shelf 4", good)
    assert re.fullmatch(r"find_book failed error 2 .* title Ulysses Result, sent in turn 3 error lent out", bad)
    pane = words(shown.partition('id="pane"')[2].partition(">")[2])
    assert pane.startswith("Turn 2 call failed")
    assert "earlier fault" not in pane
    assert "lent out" not in page(site, n=3).partition('id="pane"')[2]
    assert "sent in turn 3]\n" + '{"error": "lent out"}' in cli("show", "--turn", 2, "--captures", bench.folder).stdout


def test_the_list_filters_failures_and_shows_a_reset(bench, site):
    record_capped_run(bench, "s")
    assert re.findall(r'id="row-(\d+)"', page(site, show="failures")) == ["2", "3", "5", "6", "8", "9"]
    assert "session reset here" not in page(site)
    cli("reset", "s", "--captures", bench.folder)
    shown = page(site, n=3)
    assert "session reset here" in shown.partition('id="row-9"')[2]
    assert "reset after turn 9" in shown
    assert "0 errors since the reset" in shown
    assert "error_cap" in json.loads(page(site, "causes"))["parts"]["causes"]["html"]


def test_a_poll_sends_and_reads_only_what_has_changed(bench, site, monkeypatch):
    history = [user("Go")]

    def add(turn):
        record(bench.store, exchange_of(request(*history), call_reply(recorded_call(turn)), named_session="s"))
        history.extend([called(recorded_call(turn)), result({"shelf": turn}, f"recorded_{turn}")])

    for turn in range(300):
        add(turn)
    reader, follower = Tab(site, n=5), Tab(site)
    assert set(reader.poll()) == set(follower.poll()) == {"verdict", "progress", "rows", "pane"}
    read, turns = set(), Derived._turns
    monkeypatch.setattr(Derived, "_turns", lambda *a: [read.add(turn.seq) or turn for turn in turns(*a)])
    assert (reader.poll(), follower.poll(), read) == ({}, {}, set())
    add(300)
    read.clear()
    news = follower.poll()
    assert (news["rows"].count('role="option"'), "book 300" in news["pane"]) == (80, True)
    assert len(read) < 90
    assert "pane" not in reader.poll()
    assert "301 turns" in (news.get("verdict") or eventually(lambda: follower.poll().get("verdict")))


def test_a_late_turn_and_a_session_made_anew_are_numbered_afresh(bench, site):
    late = bench.put(request(user("second")), session="s", started_at=2000)
    assert "second" in page(site, n=1).partition('id="pane"')[2]
    bench.put(request(user("first")), session="s", started_at=1000)
    assert "first" in page(site, n=1).partition('id="pane"')[2]
    assert "<h2>Turn 2</h2>" in page(site, exchange=late.id)
    assert json.loads(page(site, n=3, have=""))["kind"] == "missing"
    cli("rm", "s", "--captures", bench.folder)
    assert json.loads(page(site, have=""))["kind"] == "missing"
    bench.put(request(user("third")), session="s")
    assert re.findall(r'class="asked">(\w+)', page(site)) == ["third"]


@pytest.mark.parametrize("tab", ["conversation", "request", "commands"])
def test_a_credential_that_only_a_later_turn_gives_away_is_masked(bench, site, tab):
    made, history = call(arguments={"title": SECRET}), [user(f"Try {SECRET} now")]
    bench.put(request(*history), [content(f"With {SECRET}"), *call_reply(made)[1:]], "s")
    history += [called(made), result({"error": f"{SECRET} is wrong"})]
    bench.put(request(*history), text_reply("No."), "s")
    page(site)
    bench.put(request(*history, said("No."), user(f"DB_PASSWORD={SECRET}")), session="s")
    shown = page(site, n=1, tab=tab) + page(site, "causes")
    assert "[masked]" in shown
    assert SECRET.lower() not in shown.lower()


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_credential_that_only_old_reasoning_gives_away_is_masked(bench, site, monkeypatch, is_indexed):
    history, thought = [user("Log in")], [event({"reasoning": f"DB_PASSWORD={SECRET}"})]
    with bench.store.db.writing():
        for turn in range(160):
            bench.put(request(*history), [*thought, *text_reply()], "s")
            history, thought = [*history, said("Fine."), user(f"Errand {turn} of the day")], []
        bench.put(request(*history), text_reply(f"Try {SECRET} now"), "s")
    if is_indexed:
        sum(index_steps(bench.store))
    monkeypatch.setattr("captures.masking._found_in", {})
    searched, find = [], credentials.find
    monkeypatch.setattr(credentials, "find", lambda text: searched.append(text) or find(text))
    assert "Try [masked] now" in words(page(site))
    assert SECRET not in page(site, tab="request")
    # With the index, a text that holds no credential is read only to be shown.
    assert ("Errand 5 of the day" in searched) != is_indexed


def test_a_compressed_body_is_shown_decoded(bench, site):
    body, reply, zipped = (
        json.dumps(request(user("packed"))).encode(),
        b"".join(text_reply()),
        [("Content-Encoding", "gzip")],
    )
    one = bench.put(gzip.compress(body), [gzip.compress(reply)], "s", request_headers=zipped, response_headers=zipped)
    assert [site.page("raw", {"id": one.id, "body": name}).body for name in ("request", "response")] == [body, reply]
    assert gzip.decompress(site.page("raw", {"id": one.id, "body": "response", "encoded": ""}).body) == reply
    assert "user packed assistant Fine." in words(page(site))


@pytest.mark.parametrize("name", ["it's $(a) b", "-x"])
def test_commands_are_quoted_and_name_the_store(bench, site, name):
    bench.put(session=name)
    *lines, curl = map(unescape, re.findall("<pre>(.*?)</pre>", page(site, id=name, tab="commands"), re.DOTALL))
    commands = list(map(shlex.split, lines))
    assert [command[1] for command in commands] == ["show", "replay", "shrink", "fork"]
    assert all(bench.session(command[2]).id == name and "--captures" in command for command in commands)
    assert cli(*commands[0][1:]).stdout.strip() == curl.strip()


def test_an_agent_whose_tool_may_be_running_is_not_unfinished(bench, site):
    record_session(bench, "old", turns=1)
    bench.put(request(), call_reply(), "old", started_at=time.time() - 7200)
    bench.put(request(), call_reply(), "s")
    (proxy := WriterLock(local_folder(bench.folder))).hold()
    assert "<h1>Waiting for a tool</h1>" in page(site)
    assert bench.overview("old").verdict.title == "Unfinished"
    proxy.release()
    assert bench.overview("s").verdict.title == "Unfinished"


def test_a_prefill_shows_its_wait_and_an_estimate_from_the_turns_before(bench, site):
    (proxy := WriterLock(local_folder(bench.folder))).hold()
    history = [user("a" * 10_000)]
    for session in ("first", "s"):
        if session == "s":
            bench.put(request(*history), text_reply("Yes."), "s", times=[10] * len(text_reply("Yes.")))
            history += [said("Yes."), user("b" * 30_000)]
        waiting = exchange_of(request(*history), [], named_session=session, status=None)
        waiting.ending = waiting.duration_ns = None
        record(bench.store, waiting, proxy.id)
    assert re.search(
        r"Turn 2 waiting for the first token, .* so far · expected ~28\.\d s, an estimate", words(page(site))
    )
    assert "expected" not in words(page(site, id="first"))
    proxy.release()
    assert f"Turn 2 {Ending.INTERRUPTED}" in words(page(site))


def test_the_estimate_follows_a_backend_with_a_cache_and_one_without():
    sizes, asked = [Size(1000, 1000), Size(200, 1200), Size(400, 1600)], Size(2000, 3600)
    assert fitted_ttft([(size, 1 + size.new / 100) for size in sizes], asked) == pytest.approx(21)
    assert fitted_ttft([(size, 1 + size.whole / 100) for size in sizes], asked) == pytest.approx(37)


def test_a_page_that_hangs_holds_up_no_other(bench, listen):
    record_session(bench, "slow"), record_session(bench, "s")
    ui = listen("ui")
    ui.get("/_tachograph/session?id=slow")
    (drawer,) = psutil.Process(ui.process.pid).children()
    drawer.suspend()
    with closing(ui.open(path="/_tachograph/session?id=slow", method="GET")) as waiting:
        assert b"Task s" in ui.get("/_tachograph/session?id=s").body
        drawer.resume()
        assert waiting.getresponse().status == 200
