import base64
import codecs
import gzip
import http.client
import io
import itertools
import json
import re
import signal
import zlib
from contextlib import closing, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from captures.store import Store, pacing
from captures.timing import FIGURES, NO_REPLY, UNDATED, UNTIMED
from tachograph.formats.transfer import source
from tests.support.command import cli, cli_json
from tests.support.foreign_files import KEY, har, har_entry, json_lines, saved, tap_record
from tests.support.recordings import model_server, turns_sent
from tests.support.wire import (
    CHAT,
    call,
    call_reply,
    called,
    completion,
    request,
    result,
    said,
    text_reply,
    usage,
    user,
)

FIRST, SECOND = request(user("Find Dune")), request(user("Find Dune"), called(call()), result({"error": "no"}))
COUNTS = {"usage": usage(10, 5)}
FILES = {
    "har": har(
        har_entry(FIRST, call_reply(**COUNTS), second=7), har_entry(SECOND, text_reply("None.", **COUNTS), second=20)
    ),
    "claude-tap": json_lines(
        tap_record(FIRST, json.loads(completion(called(call()), "tool_calls", **COUNTS))),
        tap_record(SECOND, json.loads(completion(said("None."), **COUNTS)), turn=2),
    ),
    "requests": json_lines(FIRST, SECOND),
}


@pytest.fixture
def imported(command, lines, tmp_path):
    def take(content, *flags):
        command("import", saved(tmp_path, content), *flags)
        return lines("--raw")

    return take


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_recognised_and_twice_changes_nothing_however_it_is_saved(command, lines, tmp_path, name):
    text = FILES[name]
    (taken,) = command("import", saved(tmp_path, text), "--json")
    assert (taken["format"], taken["added"], len(taken["sessions"])) == (name, 2, 1)
    before = (lines("--raw"), command("sessions", "--json"))
    assert (before[1][0]["label"], before[1][0]["errors"], before[0][0]["imported_from"]) == ("find-dune", 1, name)
    windows = ("\n" + text + "\n").replace("\n", "\r\n")
    for again in (text, codecs.BOM_UTF8 + windows.encode(), windows.encode("utf-16"), gzip.compress(text.encode())):
        assert command("import", saved(tmp_path, again, "other"), "--json")[0]["already_there"] == 2
    assert (lines("--raw"), command("sessions", "--json")) == before
    command("verify")
    command("reanalyse", "last")
    assert lines("--raw") == before[0]


@pytest.mark.parametrize("name", ["har", "claude-tap"])
def test_only_the_times_that_a_file_has_become_figures(imported, command, tmp_path, name):
    first, second = imported(FILES[name])
    measured = {"duration_s": 2.5, "wall_tok_s": 2}
    assert {figure: first[figure] for figure in FIGURES} == dict.fromkeys(FIGURES) | measured
    assert first["unknown"] == {figure: UNTIMED for figure in FIGURES if figure not in measured}
    assert first["started_at"] == 1772445607 + 0.5 * (name == "claude-tap")
    assert (first["outcome"], first["findings"], first["reads"], first["streamed"]) == ("ok", [], [], True)
    assert (first["tool_calls"][0]["status"], second["content"]) == ("failed", "None.")
    report = command("report", "--json")
    assert (report["figures"]["median_ttft_s"], report["turns"][1]["arrival"]) == (None, [])
    assert UNTIMED in command("show", "--turn", 1)
    command("report", "-o", tmp_path / "a.html")


def test_a_slow_imported_turn_is_not_blamed_on_anything(imported, command):
    imported(har(har_entry(timings={"send": 0, "wait": 100, "receive": 60_000})))
    report = command("report", "--json")
    assert ("cannot be split" in report["notes"][0], report["causes"]) == (True, [])


def test_requests_with_no_reply_are_no_failures_and_can_be_replayed(imported, command, backend, captures):
    for line in imported(FILES["requests"]):
        assert (line["status"], line["error"], line["not_analysed"], line["started_at"]) == (None, None, NO_REPLY, None)
        assert line["unknown"] == dict.fromkeys(FIGURES, NO_REPLY) | {"started_at": UNDATED}
        assert [line[figure] for figure in FIGURES] == [None] * len(FIGURES)
    assert command("report", "--json", "--redact")["verdict"]["title"] == "No reply"
    assert command("check", "--max-backend-errors", 0, "--json")["passed"]
    backend.reply = model_server()
    receipt = cli_json("replay", "last", "--backend", f"a={backend.url}", "--cache", "verbatim", "--captures", captures)
    assert [sent.json["messages"] for sent in turns_sent(backend)] == [FIRST["messages"], SECOND["messages"]]
    assert (receipt["recording"]["failed"], receipt["backends"][0]["turns"]) == (0, 2)
    assert [row["same_decision"] for row in receipt["rows"]] == [None, None]


def test_no_view_shows_a_time_that_a_requests_file_lacks(imported, command, tmp_path):
    imported(FILES["requests"])
    report = command("report", "--json")
    assert (report["wall_s"], report["turns"][1]["at_s"], report["turns"][1]["started_at"]) == (None, None, None)
    for name in ("a.html", "a.md"):
        command("report", "-o", tmp_path / name)
        assert "0 ms" not in (tmp_path / name).read_text()
    assert "0 ms" not in command("show")
    for flag in ("--max-wall-time", "--total-timeout"):
        assert "cannot be shown to hold" in command("check", flag, 60, status=3)


def test_an_imported_reply_is_not_split_and_check_uses_only_its_whole_time(imported, command):
    imported(FILES["har"])
    spent = {name: seconds for name, seconds in command("show", "--json")["time"].items() if seconds}
    assert spent == {"untimed_s": 5, "tools_s": pytest.approx(10.45)}
    assert "waiting for the first token" not in command("show")
    assert "passed" in command("check", "--first-token-timeout", 3, "--stall-timeout", 3, "--total-timeout", 3)
    assert "cannot be shown to hold" in command("check", "--stall-timeout", 1, status=3)
    assert "the reply took 2.55 s" in command("check", "--total-timeout", 1, status=3)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("name", FILES)
def test_playback_gives_the_official_client_what_the_file_holds(imported, listen, name):
    imported(FILES[name])
    with openai.OpenAI(base_url=f"{listen('playback', 'last').url}/v1", api_key="k", max_retries=0) as client:
        if name == "requests":
            with pytest.raises(openai.UnprocessableEntityError, match="turn 1, whose reply was not recorded"):
                client.chat.completions.create(**FIRST)
        else:
            chunks = client.chat.completions.create(**SECOND)
            assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "None."


def test_an_import_never_joins_a_recording_and_equal_lines_all_count(bench, imported, command):
    bench.put(FIRST, call_reply())
    recording = command("show", "--json")
    assert len(imported(json_lines(SECOND, FIRST, FIRST))) == 4
    assert command("show", recording["session"]["id"], "--json") == recording
    assert len(command("sessions", "--json")) == 4


def test_a_file_can_be_one_session(imported):
    assert len({line["session"] for line in imported(json_lines(FIRST, request(), FIRST), "--one-session")}) == 1


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("bodies", "flags", "path"),
    [
        ([{"messages": [user("a")]}], [], CHAT),
        ([{"messages": [user("a")], "max_tokens": 9}, {"messages": [user("b")], "system": "s"}], [], "/v1/messages"),
        ([{"messages": [user("a")], "options": {}}], [], "/api/chat"),
        ([{"messages": [user("a")]}], ["--api", "ollama_chat"], "/api/chat"),
        ([{"input": "a"}], [], "/v1/responses"),
        ([{"input": ["a", "b"]}, {"input": [[1, 2]]}], [], "/v1/embeddings"),
        ([{"input": "a", "truncate": True}, {"input": ["a"], "keep_alive": 0}], [], "/api/embed"),
        ([{"prompt": "a"}], [], "/v1/completions"),
        ([{"prompt": "a", "context": [1]}, {"prompt": "a", "raw": True}], [], "/api/generate"),
        ([{"custom_id": "1", "method": "POST", "url": "/v1/embeddings", "body": {"input": "a"}}], [], "/v1/embeddings"),
    ],
)
def test_a_request_is_given_its_api(imported, bodies, flags, path):
    assert {line["path"] for line in imported(json_lines(*bodies), *flags)} == {path}


@pytest.mark.parametrize("layout", ["whole", "chunks", "hexadecimal chunks"])
@pytest.mark.parametrize("encoding", ["identity", "gzip", "deflate"])
def test_a_har_that_keeps_bodies_as_they_were_sent(imported, layout, encoding):
    body = {"identity": bytes, "gzip": gzip.compress, "deflate": zlib.compress}[encoding](b"".join(text_reply()))
    entry, chunks = har_entry(), [body[:10], body[10:]]
    entry["response"]["headers"].append({"name": "content-encoding", "value": encoding})
    entry["response"]["content"] = {
        "whole": {"encoding": "base64", "text": base64.b64encode(body).decode()},
        "chunks": {"encoding": "base64", "text": json.dumps([base64.b64encode(one).decode() for one in chunks])},
        "hexadecimal chunks": {"_isBinary": True, "text": json.dumps([one.hex() for one in chunks])},
    }[layout]
    assert [(line["outcome"], line["content"]) for line in imported(har(entry))] == [("ok", "Fine.")]


def test_space_around_a_method_loses_no_request(imported):
    entry = har_entry()
    entry["request"]["method"] = " post "
    assert [line["content"] for line in imported(har(entry))] == ["Fine."]


def test_a_browsers_har(imported, command, tmp_path):
    encoded, page = har_entry(second=1), har_entry(url="https://models.example/app.js")
    encoded["response"]["content"] = {"text": base64.encodebytes(b"".join(text_reply())).decode(), "encoding": "base64"}
    encoded["response"]["headers"] = [{"name": "Content-Encoding", "value": "br"}, {"name": ":status", "value": "200"}]
    entries = [page, encoded, encoded, har_entry(chunks=[], second=2), har_entry(second=3, time=-1, timings={})]
    for second, error in ((4, "net::ERR_CONNECTION_REFUSED"), (5, "net::ERR_ABORTED")):
        entries.append(har_entry(chunks=[], status=0, second=second))
        entries[-1]["response"]["_error"] = error
    entries.append(har_entry(chunks=[], status=503, second=6, url=f"http://h/s/abc/api{CHAT}"))
    lines = imported(har(*entries))
    assert [(line["outcome"], line["content"], line["not_analysed"], line["duration_s"]) for line in lines] == [
        *[("ok", "Fine.", None, 2.5)] * 2,
        ("no_reply", "", NO_REPLY, 2.5),
        ("ok", "Fine.", None, None),
        ("backend_error", "", None, 2.5),
        ("client_left", "", None, 2.5),
        ("backend_error", "", None, 2.5),
    ]
    assert (lines[-1]["backend"], lines[-1]["path"], lines[0]["response_headers"]) == ("http://h/api", CHAT, [])
    assert command("import", tmp_path / "file", "--json")[0]["left_out"] == {"that asked no model for output": 1}


@pytest.mark.parametrize("name", ["har", "claude-tap"])
def test_a_request_that_is_not_json_is_kept_and_warned_of(captures, command, tmp_path, name):
    entry = har_entry(second=1)
    entry["request"]["postData"]["text"] = '{"messages": [{"role": "us'
    files = {
        "har": har(har_entry(), entry),
        "claude-tap": json_lines(tap_record(FIRST, {}), tap_record([1], {}, turn=2)),
    }
    path = saved(tmp_path, files[name])
    (taken,) = command("import", path, "--json")
    assert (taken["added"], taken["unreadable"]) == (2, 1)
    assert re.search(
        r"1 request .* not a JSON object.*(entry|line) 2", cli("import", path, "--captures", captures, status=0).stderr
    )


def test_credentials_are_not_stored(imported):
    url = f"https://me:{KEY}@models.example{CHAT}?key={KEY}&beta=true#{KEY}"
    entry = har_entry(chunks=[b'{"error": "bad key %s"}' % KEY.encode()], url=url, status=401)
    names = ("Authorization", "Cookie", "Set-Cookie", "X-Anything", ":path", "Referer")
    for side in ("request", "response"):
        entry[side]["headers"] = [{"name": name, "value": f"Bearer {KEY}"} for name in names]
    record = tap_record(FIRST, None, f"{CHAT}?key={KEY}") | {"upstream_base_url": f"https://me:{KEY}@models.example/v1"}
    record["request"]["headers"] = {"X-Goog-Api-Key": KEY}
    imported(har(entry))
    lines = imported(json_lines(record))
    assert (KEY in json.dumps(lines), {line["backend"] for line in lines}) == (False, {"https://models.example"})
    assert [line["path"] for line in lines] == [f"{CHAT}?key=[redacted]&beta=true", f"{CHAT}?key=[redacted]"]


def test_a_stream_that_claude_tap_saw_cut_reads_as_truncated(imported):
    (line,) = imported(json_lines(tap_record(FIRST, json.loads(completion(said("Ha"), None)))))
    assert (line["outcome"], line["content"]) == ("truncated", "Ha")


GOOD = json.dumps(FIRST) + "\n"


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD + "\n" + GOOD[:40], r"line 3: not JSON \(unterminated string\)|line 3: not JSON \(expecting"),
        ("{oops}\n" + GOOD, "line 1: not JSON"),
        (GOOD + "[1]\n", "line 2: not a JSON object"),
        (GOOD + '{"model": "m"}\n', "line 2: not a request"),
        (GOOD + '{"messages": "hi"}\n', "line 2: `messages` is not a list"),
        (GOOD.encode() + b'{"prompt": "caf\xe9"}\n', "line 2: it is not UTF-8"),
        (GOOD + '{"prompt": ' + "[" * 100_000, r"line 2: not JSON \(nested too deeply"),
        (FILES["claude-tap"] + '{"request": {}}', "line 3: not a claude-tap record"),
        (FILES["claude-tap"].replace("2026-03-02T10:00:20", "noon"), "line 2: `timestamp` is not a time"),
        (FILES["har"].replace("11:00:20.000", "soon"), "line 43, entry 2: `startedDateTime` is not a time"),
        (FILES["har"].replace('"status": 200', '"status": "OK"'), "line 10, entry 1: the response's status"),
        (FILES["har"].replace('"ssl": 10,', '"ssl": 10'), "line 38: not JSON"),
        (FILES["har"][:-4], "the file breaks off here"),
        (FILES["har"] * 2, "more follows the end"),
        (har(har_entry(url="http://[/v1/chat/completions")), "entry 1: the URL is malformed"),
        (har(har_entry(url="http://h/")), "holds no request to a model, only 1 that asked no model"),
        ('{"log": {}}', "has no `log.entries`"),
        ('{"__claude_tap_compact_trace__": {"version": 2}}', "compact trace of version 2"),
        ('{"id": 1}', "does not start like any format"),
        ("\na,b\n1,2\n", "line 2: it starts with 'a'"),
        (f"[{GOOD}]", "line 1: a JSON list cannot"),
        (" \n", "is empty"),
    ],
    ids=lambda value: value[:24] if len(value) < 80 else "file",
)
def test_a_fault_is_named_with_its_line_and_nothing_is_imported(command, lines, tmp_path, content, message):
    assert re.search(
        message, command("import", saved(tmp_path, GOOD, "good"), saved(tmp_path, content, "bad"), status=2)
    )
    assert lines() == []


@pytest.mark.sqlite_only
def test_the_command_reads_stdin_and_refuses_in_one_line(captures, tmp_path):
    done = cli("import", "-", "--format", "claude-tap", "--captures", captures, stdin=GOOD)
    assert (done.returncode, done.stderr.count("\n"), "-, line 1: not a claude-tap" in done.stderr) == (2, 1, True)
    assert "cannot read" in cli("import", tmp_path / "absent", "--captures", captures).stderr
    done = cli("import", "-", "--captures", captures, stdin=GOOD)
    assert ("(requests): added 1 exchange" in done.stdout, "find-dune" in done.stdout) == (True, True)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=60),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.lists(VALUES, max_size=5), st.integers(1, 40), st.sampled_from([None, 1]))
def test_a_document_reads_the_same_wherever_the_reads_end(values, size, indent):
    class Trickle(io.StringIO):
        def read(self, _):
            return super().read(size)

    text = json.dumps(values, indent=indent)
    cursor = source.Cursor("file", Trickle(text))
    assert [cursor.value() for _ in cursor.places()] == values
    assert (cursor.peek(), cursor.line) == ("", text.count("\n") + 1)


def count_sessions(captures):
    with Store(captures) as store:
        return len(store.catalog.every())


@contextmanager
def requests_in_the_pauses_and_then_a_kill(url, captures):
    """Prints the number of sessions after each of three requests."""
    left = iter((False, False, True))

    def pause(_seconds):
        # Taking the import back pauses too.
        if (is_last := next(left, None)) is None:
            return
        # With a guard on, each request waits until the recorder has written it.
        with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
            connection.request("POST", f"/s/live{CHAT}", json.dumps(request()))
            response = connection.getresponse()
            response.read()
        print(response.status, count_sessions(captures))
        if is_last:
            signal.raise_signal(signal.SIGTERM)

    with mock.patch.object(pacing, "time", SimpleNamespace(monotonic=itertools.count().__next__, sleep=pause)):
        yield


def test_a_proxy_records_during_an_import_and_a_kill_takes_the_import_back(serve, captures, tmp_path):
    proxy = serve("--max-turns", "99")
    path = saved(tmp_path, json_lines(*(request(user(f"Task {number}")) for number in range(5))))
    interrupted = partial(requests_in_the_pauses_and_then_a_kill, proxy.url, captures)
    done = cli("import", path, "--captures", captures, status=130, under=interrupted)
    assert "removed again" in done.stderr
    assert done.stdout.splitlines() == ["200 2", "200 2", "200 3"]
    assert ("locked" in proxy.log, count_sessions(captures), len(proxy.exchanges(3))) == (False, 1, 3)
