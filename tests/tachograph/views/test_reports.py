import csv
import json
import re
from html.parser import HTMLParser

import pytest

from captures.exchange import Ending
from captures.recording import record
from captures.sessions.limits import Limits
from tachograph.monitor.site import answer
from tests.support.backend import document
from tests.support.bench import exchange_of
from tests.support.command import cli, cli_json
from tests.support.recordings import agreeing, model_server, record_capped_run, record_long_session, record_session
from tests.support.wire import call, call_reply, called, content, event, request, result, said, text_reply, usage, user

MARKUP = '<script>alert(1)</script><img src=x onerror=alert(1)>[a](//x)|"'


def reports(bench, reference="last", redact=False, mask=True, endings=(".html", ".md", ".json", ".csv")):
    flags = [f"--{'' if is_on else 'no-'}{name}" for name, is_on in (("redact", redact), ("mask", mask))]
    written = {}
    for ending in endings:
        path = bench.store.folder / f"report{ending}"
        path.parent.mkdir(parents=True, exist_ok=True)
        done = cli("report", reference, *flags, "-o", path, "--captures", bench.folder)
        assert done.returncode == 0, done.stderr
        written[ending] = path.read_text()
    return written


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.pieces = set(), [], []
        self.feed(html.partition("<body>")[2])
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.pieces.append(data)


def test_a_capped_run_is_told_whole(bench):
    record_capped_run(bench)
    written = reports(bench)
    page = Page(written[".html"])
    opening = "Stopped: error cap 4 tool errors, and --max-errors is 3. Expected file report.md: missing Duration"
    assert page.text.startswith(f"Tachograph {opening}")
    told = (
        "Turn 1 waited 2 min 30 s for the first token. It read 12,000 uncached tokens of 12,000.",
        "The backend read 21,000 tokens again in 1 turn",
        "No module named 'tides'",
        "The model wrote a call as text",
        "After 2 failed calls, the next turn's call worked.",
    )
    assert [sentence for sentence in told if sentence not in page.text or sentence not in written[".md"]] == []
    assert re.findall(r"failed \(error (\d)", page.text) == list("1234")
    links = {value[1:] for name, value in page.attributes if name == "href"}
    assert links <= {value for name, value in page.attributes if name == "id"}
    assert not re.search(r"<script|<link rel=.stylesheet|src=|@import|url\(", written[".html"])
    assert json.loads(written[".json"])["hardware"]["gpus"] == []
    assert "Its readings are not available" in written[".md"]


@pytest.mark.parametrize(
    ("chunks", "fields", "title"),
    [
        (text_reply(), {}, "Finished"),
        (call_reply(), {}, "Unfinished"),
        (text_reply(" "), {}, "Unfinished"),
        ([content("a")], {}, "Failed"),
        ([b"busy"], {"status": 503}, "Failed"),
        ([], {"ending": Ending.CLIENT_LEFT, "status": None}, "Failed"),
        ([b'{"status": "queued"}'], {"path": "/v1/responses"}, "Not analysed"),
        ([content("a"), event(finish="max_tokens")], {}, "Unfinished"),
        ([b"{}"], {"path": "/props", "method": "GET"}, "No turns"),
    ],
)
def test_the_verdict_follows_the_last_turn(bench, chunks, fields, title):
    record(bench.store, exchange_of(chunks=chunks, named_session="s", **fields))
    html = reports(bench)[".html"]
    assert f"<h1>{title}</h1>" in html
    assert title in ("Finished", "Unfinished") or "No check found a fault" not in html


def record_with(bench, text):
    made = call(text, {text: text}, text)
    history = [user(text), called(made), result({"error": text}, text)]
    bench.put(
        request(user(text)),
        [event({"reasoning": text}), content(text), *call_reply(made, call(arguments={text: 1}))],
        "s",
    )
    bench.put(request(*history), [json.dumps({"error": text}).encode()], "s", status=500)


def test_captured_text_stays_text(bench):
    record_with(bench, MARKUP)
    bench.put(request(model="=1+1"), session="s")
    written = reports(bench)
    page = Page(written[".html"])
    assert (MARKUP in page.text, page.tags & {"script", "img"}) == (True, set())
    assert not re.search(r"(?<!\\)[<\[]", written[".md"])
    assert [row["model"] for row in csv.DictReader(written[".csv"].splitlines())] == ["m", "m", "'=1+1"]


def test_redaction_leaves_the_figures_and_no_text(bench):
    record_with(bench, "hushhush")
    plain, redacted = reports(bench), reports(bench, redact=True)
    assert all("hushhush" in text for text in plain.values())
    assert [ending for ending, text in redacted.items() if "hushhush" in text] == []
    before, after = (json.loads(written[".json"]) for written in (plain, redacted))
    assert (after["figures"], after["time"], after["session"]["findings"]) == (
        before["figures"],
        before["time"],
        before["session"]["findings"],
    )


KEYS = [
    "sk-" + "a1B2" * 10,
    "ghp_" + "a1B2" * 9,
    "AKIA" + "A1B2" * 4,
    "hf_" + "aBcD" * 8,
    "eyJ" + "a1B2" * 5 + ".a1B2.a1B2",
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:3])
def test_keys_are_masked_by_default(bench, key):
    record_with(bench, f"use {key}\n{key}")
    assert [ending for ending, text in reports(bench).items() if key[:12].lower() in text.lower()] == []
    assert key in reports(bench, mask=False)[".html"]


def every_output(bench):
    """As plain text, in which a table's cells are set apart by single spaces."""
    written = reports(bench)
    shown = {".txt": cli("show", "--captures", bench.folder).stdout, ".md": written[".md"].replace("|", " ")}
    shown[".html"] = Page(written[".html"].replace("</td>", " ").replace("</dt>", " ")).text
    return {ending: " ".join(text.split()) for ending, text in shown.items()}


def leak_until_stopped(bench):
    kinds, history = frozenset({"tool_error", "leaked_call"}), [user("Go")]
    leak = '<tool_call>{"name": "find_book", "arguments": {"title": "tides"}}</tool_call>'
    fields = {"limits": Limits(3, kinds).to_json()}
    while not bench.guarded(request(*history), text_reply(leak), "s", fields, max_errors=3, error_kinds=kinds):
        history += [said(leak), user("Again")]


def test_every_output_counts_errors_as_the_cap_does(bench):
    leak_until_stopped(bench)
    for text in every_output(bench).values():
        assert "4 tool errors, and --max-errors is 3" in text
        assert re.search(r"(4 errors|Errors 4) \(cap 3\)", text)
        assert re.findall(r"leaked_call \(error (\d)", text) == list("1234")
    assert (bench.session().errors, bench.session().calls) == (4, 0)
    assert "4 (cap 3)" in cli("sessions", "--captures", bench.folder).stdout


def test_the_monitors_filter_follows_that_count(bench):
    leak_until_stopped(bench)
    record_capped_run(bench)
    cli("reset", "capped", "--captures", bench.folder)
    page = answer(bench.store, "", {"show": "with errors"}).body.decode()
    assert re.findall(r'href="session\?id=(\w+)', page) == ["s"]


def test_a_turn_in_full_has_its_messages_by_number_and_the_call_that_it_answers(bench):
    opening = [user("First"), said("Earlier"), user("Second")]
    bench.put(request(*opening), call_reply(), "s")
    bench.put(request(*opening, called(call()), result("shelf 4")), session="s")
    first, second = (cli("show", "--turn", turn, "--captures", bench.folder).stdout for turn in (1, 2))
    assert re.findall(r"message (\d)]\n(\w+)", first) == [("0", "First"), ("1", "Earlier"), ("2", "Second")]
    assert re.findall(r"message (\d)]\n(\w+)", second) == [("3", "find_book"), ("4", "shelf")]


def test_the_bars_of_a_short_session_are_shares_too(bench):
    bench.put(chunks=[content("a"), *text_reply("b")], times=[0.03, 0.04, 0.04, 0.04], duration=0.04)
    assert list(map(len, re.findall("█+", cli("show", "--captures", bench.folder).stdout))) == [18, 6]


def test_a_reset_starts_the_count_again_and_is_said_to(bench):
    record_capped_run(bench)
    cli("reset", "capped", "--captures", bench.folder)
    for text in every_output(bench).values():
        assert "The session has been reset since" in text and "(error 1)" not in text
        assert re.search(r"(0 errors|Errors 0) since the reset \(cap 3\)", text)


def test_kinds_that_the_cap_leaves_out_are_no_errors(bench):
    history = [user("Go"), called(call()), result({"error": "no"})]
    bench.put(request(*history[:1]), call_reply(), "s")
    bench.put(request(*history), session="s", limits=Limits(error_kinds=frozenset({"unknown_tool"})).to_json())
    assert (bench.session().errors, bench.statuses()) == (0, ["failed"])


def test_every_table_has_a_tools_error_at_the_turn_of_its_call(bench):
    record_capped_run(bench)
    for text in every_output(bench).values():
        assert re.findall(r"(\d) tool_error (?:model|tool)", text) == list("2368")
        assert re.findall(r"(\d) \w+ \{[^}]*\} failed", text) == list("2368")
    rows = csv.DictReader(reports(bench)[".csv"].splitlines())
    assert [row["turn"] for row in rows if "tool_error" in row["findings"]] == list("2368")


def test_every_timeline_has_each_turns_duration(bench):
    bench.put(chunks=[b"busy"], status=503, duration=7)
    assert [e for e, text in every_output(bench).items() if not re.search(r"– – 7\.00 s .*backend_error", text)] == []


def test_a_reply_that_was_not_kept_whole_has_a_verdict(bench):
    record(bench.store, exchange_of(chunks=text_reply("One ", "two")[:2], response_size=9_000_000))
    assert "<h1>Not analysed</h1>" in reports(bench)[".html"]


def test_a_stall_is_not_explained_as_writing(bench):
    bench.put(chunks=[content("a"), content("b")], times=[0.2, 0.3], duration=30)
    assert "After its last token, nothing came for 29.7 s." in reports(bench)[".md"]


def test_redaction_drops_a_made_up_name_even_in_a_reply_that_broke_off(bench):
    bench.put(chunks=call_reply(call("hushhush"), call(id="c2"))[:-1])
    assert json.loads(reports(bench, redact=True)[".json"])["turns"][0]["calls"] == ["[redacted]", "find_book"]


def test_a_long_session_does_not_repeat_its_history(bench):
    record_long_session(bench, "long", 500)
    html = reports(bench, endings=[".html"])[".html"]
    assert len(html.encode()) < 5_000_000
    assert html.count("Go on for a long time") == 1
    assert html.count("Token arrival <span>") == 500


def test_the_report_of_a_run(bench, new_backend, tmp_path, monkeypatch):
    record_session(bench, "one")
    good, bad, locked = new_backend(), new_backend(), new_backend()
    good.reply, locked.reply = model_server(), document({}, 401)
    steps = [call_reply(call(arguments={"title": "hushhush"})), document({"error": "hushhush"}, 400), agreeing(2)]
    bad.reply = model_server(steps.__getitem__)
    backends = [f"--backend={name}={url}" for name, url in (("good", good.url), ("bad", bad.url), ("off", locked.url))]
    extra = ("--extra-body", '{"system": "hushhush"}', """--extra-body=bad={"suffix": "hushhush"}""")
    run = cli_json("replay", "task-one", *backends, *extra, "--captures", bench.folder)["run"]

    monkeypatch.chdir(tmp_path)
    done = cli("report", run, "--captures", bench.folder)

    page = Page((tmp_path / done.stdout.strip()).read_text())
    assert page.text.startswith("Tachograph Use good")
    told = (
        "startup_failure",
        "backend_error 33%",
        '$.title: "book 0" → "hushhush"',
        "95% interval",
        "tachograph replay task-one",
    )
    assert [part for part in told if part not in page.text] == []
    assert [
        e for e, text in reports(bench, "last-run", redact=True).items() if re.search("hushhush|task-one|book 0", text)
    ] == []


def test_an_ending_that_names_no_format(bench, tmp_path):
    bench.put()
    done = cli("report", "-o", tmp_path / "r.pdf", "--captures", bench.folder)
    assert (done.returncode, ".html, .md" in done.stderr, (tmp_path / "r.pdf").exists()) == (2, True, False)


def test_redaction_covers_why_analysis_failed(bench):
    record(bench.store, exchange_of(), raw_because="analysis failed: KeyError: 'hushhush'")
    assert [ending for ending, text in reports(bench, redact=True).items() if "hushhush" in text] == []


def test_redaction_covers_the_label_that_scores_were_attached_by(bench, tmp_path):
    bench.put(request(user("Hushhush")))
    (tmp_path / "s.csv").write_text("task,category,score\na,web,1\n")
    cli("scores", "import", tmp_path / "s.csv", "hushhush", "--captures", bench.folder)
    assert "hushhush" in reports(bench, "last-run")[".html"]
    assert [ending for ending, text in reports(bench, "last-run", redact=True).items() if "hushhush" in text] == []


def test_a_cache_count_above_the_prompts_is_added_to_it(bench):
    """Some servers leave cached tokens out of the prompt's count."""
    bench.put(chunks=text_reply(usage=usage(100, 2, cached=900)), times=[20, 20.1, 20.2])
    facts = json.loads(reports(bench)[".json"])
    assert facts["figures"]["cache_hit_rate"] == 0.9
    assert "It read 100 uncached tokens of 1,000." in facts["notes"][0]
