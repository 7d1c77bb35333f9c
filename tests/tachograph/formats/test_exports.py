import csv
import gzip
import io
import json
import os
import re
import resource
import stat
import tracemalloc
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from unittest import mock

import duckdb
import pytest

from captures.exchange import Ending, Stop
from captures.recording import analyse_again, record
from captures.store import Store
from captures.store.raw import Raw
from captures.timing import FIGURES
from tachograph import formats
from tests.support.bench import exchange_of
from tests.support.command import cli, patched, without
from tests.support.foreign_files import KEY
from tests.support.recordings import record_capped_run, record_session
from tests.support.terminal import HOSTILE, on_a_terminal
from tests.support.wire import (
    CHAT,
    call,
    call_reply,
    called,
    content,
    ending,
    event,
    request,
    result,
    said,
    system,
    text_reply,
    tool,
    usage,
    user,
)

WRITERS = formats.able_to("write")
READABLE = [name for name in WRITERS if name != "bundle"]


@pytest.fixture
def exported(command, tmp_path):
    """All that the file says, as text."""

    def export(name, *flags):
        path = tmp_path / f"out{WRITERS[name].ENDINGS[0]}"
        command("export", "-o", path, *flags)
        return repr(duckdb.read_parquet(str(path)).fetchall()) if name == "parquet" else path.read_text()

    return export


def test_several_sessions_come_oldest_first_and_once(bench, lines):
    for session, at in (("a", 3), ("b", 2), ("c", 4), ("a", 1)):
        bench.put(session=session, started_at=at)
    assert [line["started_at"] for line in lines("b", "a", "b")] == [1, 2, 3]
    assert "imported_from" not in lines()[0]


def test_duckdb_reads_the_parquet(bench, command, lines, tmp_path):
    record_capped_run(bench)
    twice = [("Server", "a"), ("Server", "b")]
    odd = [content("\ud83d"), ending(timings={"predicted_n": 2, "predicted_ms": 1.5}), b"\xff"]
    bench.put(chunks=odd, session="odd", response_headers=twice, started_at=2e9)
    command("export", "--raw", "-o", path := tmp_path / "all.parquet")
    table = duckdb.read_parquet(str(path))
    same = ("id", "started_at", "status", "stop", "content", "tool_calls", "unknown", "streamed", *FIGURES)
    assert table.select(*(f'"{name}"' for name in same)).fetchall() == [tuple(map(e.get, same)) for e in lines()]
    failed = "SELECT c.name, count(*) FROM (SELECT unnest(tool_calls) c FROM t) WHERE c.status = 'failed' GROUP BY 1"
    assert dict(table.query("t", failed).fetchall()) == {"find_book": 3, "run_python": 1}
    changed = (
        "SELECT f.details->>'message_index' FROM (SELECT unnest(findings) f FROM t) WHERE f.kind = 'prefix_changed'"
    )
    assert table.query("t", changed).fetchall() == [("3",)]
    raw = "SELECT response_body, response_headers['server'], server_timings['predicted_n'] FROM t WHERE session = 'odd'"
    assert table.query("t", raw).fetchall() == [(b"".join(odd), "a, b", 2)]


@pytest.mark.parametrize("name", WRITERS)
def test_an_empty_store_gives_a_valid_file(command, tmp_path, name):
    command("export", "--format", name, "-o", path := tmp_path / "out")
    is_empty = {
        "parquet": lambda: duckdb.read_parquet(str(path)).select("ttft_s").types == ["DOUBLE"],
        "csv": lambda: path.read_text().startswith("id,session,"),
        "har": lambda: json.loads(path.read_text())["log"]["entries"] == [],
        "sharegpt": lambda: json.loads(path.read_text()) == [],
        "bundle": lambda: path.stat().st_size > 0,
    }
    assert is_empty.get(name, lambda: path.read_text() == "")()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.sqlite_only
def test_a_missing_extra_is_named(bench, captures, tmp_path):
    done = cli("export", "-o", tmp_path / "a.parquet", "--captures", captures, under=without("pyarrow"))
    assert (done.returncode, "'.[parquet]'" in done.stderr, list(tmp_path.glob("*.parquet"))) == (1, True, [])


def test_csv_cells_are_safe_and_an_unknown_figure_is_empty(bench, exported):
    for text in ("=1+1", " @SUM(A1)", "-2", 'a,"b"\nc', "\t+3"):
        bench.put(request(model="=cmd"), text_reply(text))
    rows = list(csv.DictReader(io.StringIO(exported("csv"))))
    assert [row["content"] for row in rows] == ["'=1+1", "' @SUM(A1)", "'-2", 'a,"b"\\nc', "' +3"]
    first = rows[0]
    assert (first["model"], first["ttft_s"], first["decode_tok_s"], first["streamed"]) == ("'=cmd", "0.02", "", "true")
    assert json.loads(first["unknown"])["decode_tok_s"] == "the reply came in one burst"


def test_har_has_decoded_bodies_and_times_that_add_up(bench, exported):
    body, zipped = json.dumps(request()), [("Content-Encoding", "gzip")]
    packed = [gzip.compress(chunk) for chunk in text_reply()]
    fields = {"request_headers": zipped, "response_headers": zipped, "path": "/v1/chat/completions?beta=true"}
    bench.put(gzip.compress(body.encode()), packed, times=[1, 2, 3], connect_ns=5_000_000, started_at=86400.5, **fields)
    (entry,) = json.loads(exported("har"))["log"]["entries"]
    assert (entry["startedDateTime"], entry["time"]) == ("1970-01-02T00:00:00.500000+00:00", 3005)
    assert [entry["timings"][name] for name in ("connect", "send", "wait", "receive")] == [5, 0, 1000, 2000]
    assert (entry["request"]["postData"]["text"], entry["_tachograph"]["ttft_s"]) == (body, 2)
    assert entry["request"]["queryString"] == [{"name": "beta", "value": "true"}]
    assert entry["response"]["content"]["text"] == b"".join(text_reply()).decode()


def test_a_har_of_ours_keeps_sessions_and_outcomes(bench, command, lines, tmp_path, elsewhere):
    record_capped_run(bench)
    bench.put(chunks=[content("a")], session="cut", ending=Ending.CLIENT_LEFT)
    bench.put(chunks=[content("a")], session="cut", ending=Ending.STOPPED, stop=Stop("loop", "r"))
    bench.put(chunks=[], session="cut", ending=Ending.UNREACHABLE, status=None, error="refused")
    command("export", "-o", tmp_path / "a.har")
    assert len(command("import", tmp_path / "a.har", "--json", store=elsewhere)[0]["sessions"]) == 2
    same = ("outcome", "stop", "error", "content", "tool_calls", "findings", "duration_s")
    ours, imported = lines(), lines(store=elsewhere)
    # A HAR has no time for the first token, from which a lost cache gets its seconds.
    loss = ours[5]["findings"][1]
    loss |= {"lost_s": None, "message": loss["message"].replace(", in about 2 min 53 s", "")}
    assert [[e[name] for name in same] for e in imported] == [[e[name] for name in same] for e in ours]


def test_a_whole_error_in_a_har_of_ours_is_not_taken_for_a_broken_connection(bench, command, tmp_path, elsewhere):
    error = [b'{"error": {"message": "No."}}']
    bench.put(request(user("One")), error, "s", status=500)
    bench.put(request(user("Two")), [b"data: %s\n\n" % error[0]], "s")
    bench.put(request(user("Three")), error, "s", status=502, ending=Ending.UNREACHABLE, made_by_proxy=True)
    command("export", "-o", tmp_path / "a.har")
    command("import", tmp_path / "a.har", store=elsewhere)
    with Store(elsewhere) as store:
        assert [entry.ending for entry in store.raw.entries()] == [Ending.COMPLETE, Ending.COMPLETE, Ending.UNREACHABLE]


def test_requests_are_what_the_backend_got_one_a_line_and_of_one_api(bench, captures):
    exact = b'{"messages": [{"role": "user", "content": "\xe2\x80\xa8"}], "seed": 123456789012345678901234567890}'
    bench.put(b'{"input": "a"}', [b"{}"], path="/v1/embeddings")
    bench.put(exact)
    bench.put(request(), sent_body=json.dumps(request(seed=1), indent=1).encode())
    bench.put(request(user("\ud83d")))
    bench.put(b"not JSON")
    done = cli("export", "--format", "requests", "--captures", captures, text=False)
    first, second, third, _ = done.stdout.split(b"\n")
    assert (first, json.loads(second), json.loads(third)) == (exact, request(seed=1), request(user("\ufffd")))
    assert "1 exchange of the API embeddings" in done.stderr
    assert "1 exchange whose request is not a JSON object" in done.stderr
    assert (
        cli("export", "--format", "requests", "--api", "embeddings", "--captures", captures).stdout
        == '{"input": "a"}\n'
    )


def test_sharegpt_has_each_conversation_once(bench, command, exported, tmp_path):
    first, both = [system("At 10:00."), user("Find")], [call(), call("set_lamp", "{oops", "c2")]
    bench.put(request(*first), [event({"reasoning": "Hm."}), content("Looking."), *call_reply(*both)], "s")
    history = [
        system("At 10:01."),
        user("Find"),
        called(*both) | {"content": "Looking."},
        result("A"),
        result("B", "c2"),
    ]
    bench.put(request(*history), [b"{}"], "s", status=500)
    bench.put(request(*history), text_reply("Found."), "s")
    bench.put(request(user("Summary so far"), said("Found."), user("Thanks")), text_reply("Welcome."), "s")
    bench.put(request(system("Give a descriptive title"), user("Find"), tools=[], stream=False), session="s")
    before, after = json.loads(exported("sharegpt"))
    calls = (
        '<tool_call>\n{"name": "find_book", "arguments": {"title": "Dune"}}\n</tool_call>\n'
        '<tool_call>\n{"name": "set_lamp", "arguments": "{oops"}\n</tool_call>'
    )
    assert [(said["from"], said["value"]) for said in before["conversations"]] == [
        ("system", "At 10:01."),
        ("human", "Find"),
        ("gpt", f"<think>\nHm.\n</think>\nLooking.\n{calls}"),
        ("tool", "<tool_response>\nA\n</tool_response>\n<tool_response>\nB\n</tool_response>"),
        ("gpt", "Found."),
    ]
    assert [described["name"] for described in json.loads(before["tools"])] == ["find_book", "set_lamp"]
    assert [said["value"] for said in after["conversations"]] == ["Summary so far", "Found.", "Thanks", "Welcome."]
    command("export", "-o", path := tmp_path / "a.sharegpt.jsonl")
    assert list(map(json.loads, path.read_text().splitlines())) == [before, after]


@pytest.mark.parametrize("name", READABLE)
def test_deeply_nested_arguments_do_not_end_an_export(bench, exported, name):
    made = call(arguments="[" * 600 + "]" * 600)
    bench.put(request(user("Nest"), called(made), result("ok")), call_reply(made))
    assert "[" * 600 in exported(name)


@pytest.mark.parametrize("name", READABLE)
def test_redaction_leaves_no_text(bench, exported, name):
    made = [call("zebra_tool", {"zebra": 1}, "zebra_id"), call(arguments={"title": 77007, "zebra": "zebra"}, id="c2")]
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "zebra"}}], "name": "zebra"}
    tools = [tool("find_book", {"title": {"type": "string", "description": "zebra"}})]
    extras = {"tools": tools, "user": "zebra", "zebra": 1, "stop": ["zebra"], "metadata": {"type": "zebra"}}
    history = [system("zebra"), user("zebra"), picture]
    chunks = [event({"reasoning": "zebra"}), content("zebra"), *call_reply(*made, usage=usage(4321, 5))]
    bench.put(request(*history, **extras), chunks, "s", overrides={"extra_body": {"a": "zebra"}, "seed": 1})
    history += [called(*made), result({"error": "zebra"}, "zebra_id"), result("zebra", "c2")]
    bench.put(request(*history, **extras), text_reply("zebra"), "s")
    bench.put(request(*history, said("zebra"), user("zebra")), [b'{"error": "zebra"}'], "s", status=500)
    blocks = [
        {"type": "text", "model": "zebra"},
        {"type": "tool_use", "id": "t", "name": "zebra", "input": {"text": "zebra", "model": "zebra"}},
    ]
    messages = {"system": "zebra", "messages": [user("zebra"), {"role": "assistant", "content": blocks}]}
    bench.put(messages, [b"zebra"], "t", path="/v1/messages")
    assert "zebra" in exported(name, "--raw")
    text = exported(name, "--raw", "--redact") + exported(name, "--redact", "--api", "messages")
    assert ("zebra" in text, '\\"title\\"' in text, "find_book" in text) == (False, False, True)
    assert "4321" in text or name in ("requests", "sharegpt")


def test_a_redacted_request_keeps_its_shape_and_its_lengths(bench, exported):
    record_session(bench, "task")
    plain, hollow = (json.loads(exported("requests", *flags).splitlines()[-1]) for flags in ([], ["--redact"]))
    shapes = [[(m["role"], len(m["content"] or "")) for m in body["messages"]] for body in (plain, hollow)]
    assert (shapes[0], hollow["model"], hollow["stream"]) == (shapes[1], "m", True)
    (made,) = hollow["messages"][2]["tool_calls"]
    assert (made["id"], type(json.loads(made["function"]["arguments"]))) == (
        hollow["messages"][3]["tool_call_id"],
        dict,
    )


@pytest.mark.parametrize("name", READABLE)
def test_keys_are_masked_even_when_a_stream_cuts_them_up(bench, exported, name):
    made = call(arguments={"source": KEY, "password": 12345678})
    body = request(user(f"Use\n{KEY}"), called(made), result(KEY))
    bench.put(body, [content(KEY[:2]), content(KEY[2:]), *call_reply(made)])
    assert KEY[2:] not in exported(name)
    assert (KEY[2:] in exported(name, "--raw")) == (name == "jsonl")
    assert KEY[2:] in exported(name, "--no-mask")
    masked = exported(name, "--mask", "--raw")
    assert (KEY[2:] in masked, "[masked]" in masked) == (False, True)
    if name == "requests":
        assert json.loads(masked)["messages"][0] == user("Use\n[masked]")


@pytest.mark.sqlite_only
def test_an_ending_that_names_no_format_is_refused(command, tmp_path):
    assert re.search(
        r"a\.json names no format; give --format, or use \.tacho",
        command("export", "-o", tmp_path / "a.json", status=2),
    )


@contextmanager
def small_files_only():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    yield


def test_a_failed_export_leaves_the_earlier_file(bench, captures, tmp_path):
    for _ in range(3):
        bench.put(chunks=text_reply("word " * 50_000))
    (folder := tmp_path / "out").mkdir()
    (path := folder / "a.csv").write_text("good")
    done = cli("export", "-o", path, "--captures", captures, under=small_files_only)
    assert (done.returncode, done.stderr) == (1, f"tachograph: {path}: File too large\n")
    assert (os.listdir(folder), path.read_text()) == (["a.csv"], "good")  # noqa: PTH208

    with bench.store.db.writing():
        bench.store.db.run("UPDATE bodies SET hash = ? WHERE id = (SELECT max(id) FROM bodies)", (b"0",))
    done = cli("export", "-o", path, "--captures", captures)
    assert (done.returncode, "a.csv.partial" in done.stderr, path.read_text()) == (1, True, "good")
    assert len((folder / "a.csv.partial").read_text().splitlines()) == 4


@pytest.mark.sqlite_only
def test_captured_text_cannot_drive_the_terminal(bench, captures):
    bench.put(json.dumps(request(user(HOSTILE)), ensure_ascii=False).encode())
    shown = on_a_terminal("export", "--format", "requests", "--captures", captures)
    assert ("\x9b" in shown, "\u202e" in shown, "[bold red]" in shown) == (False, False, True)


@contextmanager
def peak_memory_written_to(path, needs_pyarrow):
    small = {"tachograph.formats.parquet._GROUP_BYTES": 200_000, "captures.store.bodies._CACHE_BYTES": 2_000_000}
    if needs_pyarrow:
        # It is slow to import while memory is traced.
        import_module("pyarrow.parquet")

    with patched(small)():
        tracemalloc.start()
        try:
            yield
        finally:
            path.write_text(str(tracemalloc.get_traced_memory()[1]))


@pytest.mark.sqlite_only
@pytest.mark.parametrize("name", WRITERS)
def test_memory_does_not_grow_with_the_file(bench, command, tmp_path, name):
    """Between the two sizes a file grows by 2 MB or more. The store's cache is full at the smaller."""

    def peak_kb(*arguments, **options):
        traced = partial(peak_memory_written_to, tmp_path / "peak", str(arguments[-1]).endswith(".parquet"))
        command(*arguments, **options, under=traced)
        return int((tmp_path / "peak").read_text()) >> 10

    for number in range(115):
        # Few words, because tracing each allocation is slow.
        text = f"{number} " + "lorem".ljust(40) * 1050
        exchange = exchange_of(request(user(text)), named_session="small" if number < 65 else "rest")
        record(bench.store, exchange)
    small, large = (tmp_path / f"{size}{WRITERS[name].ENDINGS[0]}" for size in ("small", "large"))
    flags = ("--no-mask", "--raw", "-o")
    assert peak_kb("export", *flags, large) - peak_kb("export", "small", *flags, small) < 800
    if hasattr(WRITERS[name], "read"):
        assert peak_kb("import", large, store=f"{large}.store") - peak_kb("import", small, store=f"{small}.store") < 800


@pytest.mark.parametrize("name", READABLE)
def test_redaction_covers_why_analysis_failed(bench, exported, name):
    record(bench.store, exchange_of(), raw_because="analysis failed: KeyError: 'zebra'")
    assert "zebra" not in exported(name, "--redact")


@pytest.mark.parametrize("flags", [["--raw"], ["--redact"]], ids=str)
@pytest.mark.parametrize("name", READABLE)
def test_a_deeply_nested_request_does_not_end_an_export(bench, exported, name, flags):
    for depth in (150, 600, 1000):
        nested = b'{"content":' * depth + b"1" + b"}" * depth
        body = json.dumps(request(user("Deep"), said("@"), user("Deeper"), tools=[tool("dig", schema="@")])).encode()
        bench.put(body.replace(b'"@"', nested))
    bench.put(request(user("Plain"), model="the-last"))
    assert "the-last" in exported(name, *flags)


@pytest.mark.parametrize("name", READABLE)
def test_a_key_is_masked_as_a_name_and_in_a_url_or_a_header(bench, exported, name):
    made = call(arguments={KEY: 1})
    body = request(user("Use it"), called(made), result("ok"), metadata={KEY: 1})
    bench.put(body, call_reply(made), path=f"{CHAT}?user={KEY}", request_headers=[("User-Agent", KEY)])
    assert KEY not in exported(name, "--mask", "--raw")


def test_sharegpt_goes_on_past_an_earlier_reply_that_is_damaged(bench, command, tmp_path):
    bench.put(request(user("One")), text_reply("Yes."), "s")
    bench.put(request(user("One"), said("Yes."), user("Two")), text_reply("No."), "s")
    bench.put(request(user("Other")), session="t")
    with bench.store.db.writing():
        bench.store.db.run("UPDATE exchanges SET details = ? WHERE seq = (SELECT min(seq) FROM exchanges)", (b"0",))
    command("export", "-o", tmp_path / "a.sharegpt.json", status=1)
    assert "Other" in (tmp_path / "a.sharegpt.json.partial").read_text()


@contextmanager
def moved_once_listed(captures, exchange_id):
    listed = Raw.entries

    def listed_and_then_moved(raw, session=None):
        entries = list(listed(raw, session))
        with Store(captures, write=True) as store, store.db.writing():
            seqs = [store.raw.find(exchange_id).seq]
            analyse_again(store, "s", seqs, moved=seqs)
        return iter(entries)

    with mock.patch.object(Raw, "entries", listed_and_then_moved):
        yield


@pytest.mark.parametrize("name", WRITERS)
def test_a_session_that_is_put_in_order_meanwhile_loses_no_exchange(bench, captures, tmp_path, name):
    """A replica gives exchanges new numbers when it stores an earlier turn late."""
    last = bench.put(request(model="the-moved"), session="s")
    moving = partial(moved_once_listed, captures, last.id)
    done = cli("export", "--format", name, "-o", tmp_path / "out", "--captures", captures, status=0, under=moving)
    assert "holds no exchange" not in done.stderr
