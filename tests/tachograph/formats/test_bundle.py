import json
import re
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from unittest import mock

import pytest

from captures.errors import StoreUnavailable
from captures.exchange import Ending, Exchange, Part, Piece, Stop
from captures.recording import POISON, record
from captures.sample import GpuReading, Sample
from captures.store import Store
from captures.zstd import zstd
from tachograph.formats.bundle import VERSION
from tachograph.formats.transfer import intake
from tachograph.formats.transfer.repeats import LONG_BYTES
from tests.support.backend import HANG
from tests.support.bench import Bench, exchange_of
from tests.support.cases import DATA
from tests.support.command import cli, cli_json, patched
from tests.support.foreign_files import saved
from tests.support.recordings import model_server, record_capped_run, record_session
from tests.support.wire import content, ending, request, said, system, text_reply, usage, user

START = 1_790_000_000


@pytest.fixture
def bundle(tmp_path):
    return tmp_path / "moved.tacho"


@pytest.fixture
def recorded(bench):
    record_capped_run(bench)
    record(bench.store, exchange_of(b"", [b"{}"], method="GET", path="/v1/models", started_at=START - 1000))
    bench.put(request(user("No name")), text_reply("Hello."), started_at=START - 999, label="mine")
    bench.put(request(user("No name"), said("Hello."), user("More")), started_at=START - 998)
    with bench.store.db.writing():
        bench.store.catalog.reset("capped", START + 5)
        bench.store.samples.add([Sample(START - 500, 1), Sample(START + 1, 7, gpus=[GpuReading(0, "G", 50)])])
    return bench


def everything(location):
    with Store(location) as store:
        sessions = {
            session: (
                dict(store.db.one("SELECT * FROM sessions WHERE id = ?", (session,))) | {"reset_turn": None},
                store.catalog.head(session),
                store.catalog.launches(session),
            )
            for session in store.catalog.every()
        }
        return sessions, [(e.session, replace(store.raw.load(e.seq), cache=None)) for e in store.raw.entries()]


def unpacked(path):
    return zstd.decompress(path.read_bytes()).decode().splitlines(keepends=True)


def test_nothing_is_lost_and_a_second_import_changes_nothing(recorded, command, lines, bundle, elsewhere, captures):
    command("export", "-o", bundle)
    for added, there in ((12, 0), (0, 12)):
        (taken,) = command("import", bundle, "--json", store=elsewhere)
        assert (taken["format"], taken["added"], taken["already_there"]) == ("bundle", added, there)
        assert everything(elsewhere) == everything(captures)
    assert lines("--raw", store=elsewhere) == lines("--raw")
    for session in ("capped", "mine"):
        assert command("report", session, "--json", store=elsewhere) == command("report", session, "--json")
    with Store(elsewhere) as store:
        assert store.samples.between(0, 2e9) == [Sample(START + 1, 7, gpus=[GpuReading(0, "G", 50)])]
    command("export", "-o", again := bundle.with_name("again.tacho"), store=elsewhere)
    assert list(map(json.loads, unpacked(again))) == list(map(json.loads, unpacked(bundle)))
    command("verify", store=elsewhere)


def test_every_field_and_any_bytes_survive(bench, command, bundle, elsewhere, captures):
    exchange = exchange_of(b"\xff\x00 not JSON", [b"\x80", "\u2028é".encode()], ending=Ending.STOPPED, connect_ns=7)
    exchange.request_headers = exchange.response_headers = [("Server", "a"), ("Server", "\udcff")]
    changes = {"named_session": "é/x", "label": "l", "run": "run-1", "limits": {"max_turns": 2}, "error": "e"}
    changes |= {"overrides": {"seed": 2**70}, "sent_body": b"{}", "stop": Stop("loop", "r"), "suspect": ["s"]}
    changes |= {"held_ns": 3, "unattended_ns": 4, "late_ns": 5, "joins": "gone", "known_reset": 6.0}
    changes |= dict.fromkeys(("history_is_borrowed", "made_by_proxy", "is_undated", "is_foreign"), True)
    changes |= {
        "steady_at": exchange.started_at + 1,
        "clock": "c",
        "uptime_s": 2.5,
        "request_size": 9,
        "response_size": 9,
    }
    exchange = replace(exchange, imported_from="har", cache="warm", missing=[Part.DETAILS], **changes)
    assert all(getattr(exchange, field.name) for field in fields(Exchange))
    record(bench.store, exchange)
    command("export", "-o", bundle)
    command("import", bundle, store=elsewhere)
    assert everything(elsewhere) == everything(captures)


def test_a_figure_does_not_depend_on_the_other_sessions_of_a_store(bench, command, lines, bundle, elsewhere):
    for name in ("first", "second"):
        bench.put(request(system("long " * 200), user(name)), text_reply(usage=usage(300, 2)), name)
    for name, has_speed in (("second", False), ("first", True)):
        command("export", name, "-o", bundle)
        command("import", bundle, store=elsewhere)
        (line,) = lines(name, store=elsewhere)
        assert (line["prefill_tok_s"] is not None, [line]) == (has_speed, lines(name))


def test_a_run_comes_with_its_rows_sessions_and_recordings(bench, backend, command, bundle, elsewhere, captures):
    record_session(bench, "task")
    record_session(bench, "unrelated")
    backend.reply = model_server()
    run = cli_json("replay", "task", "--backend", f"a={backend.url}", "--captures", captures)["run"]
    command("export", run, "-o", bundle)
    for _ in range(2):
        assert command("import", bundle, "--json", store=elsewhere)[0]["runs"] == [run]
        for words in (("runs", run), ("diff", run), ("report", run), ("sessions", "--run", run)):
            assert command(*words, "--json", store=elsewhere) == command(*words, "--json")
    assert [session["id"] for session in command("sessions", "--json", store=elsewhere)] == ["task"]

    # Its addresses come from a file, so they get no key from the environment.
    unfinished = [line for line in map(json.loads, unpacked(bundle)[:-1]) if "row" not in line]
    next(line for line in unfinished if "run" in line)["run"]["ended_at"] = None
    bundle.write_text("\n".join(map(json.dumps, [*unfinished, {"end": len(unfinished) - 1}])))
    command("import", bundle, store=(third := elsewhere.with_name("third")))
    backend.received.clear()
    done = cli("replay", "--resume", run, "--captures", third, env={"TACHOGRAPH_BACKEND_KEY_A": "secret"})
    assert done.returncode == 0, done.stderr
    assert {received.headers["Authorization"] for received in backend.received} == {None}


def test_a_session_that_has_grown_is_extended(bench, command, bundle, elsewhere, captures):
    bench.put(request(user("One")), text_reply("Yes."), "s")
    for history in ([user("One"), said("Yes."), user("Two")], [user("Three")]):
        command("export", "-o", bundle)
        assert command("import", bundle, "--json", store=elsewhere)[0]["added"] == 1
        assert everything(elsewhere) == everything(captures)
        bench.put(request(*history), session="s")


@pytest.mark.parametrize("has_the_same_name", [False, True])
def test_another_machines_session_of_the_same_name_and_its_telemetry_stay_apart(
    bench, command, lines, bundle, elsewhere, has_the_same_name
):
    other = Bench(elsewhere)
    for machine, at, busy in ((bench, START, 10), (other, START + 0.25, 90)):
        machine.put(request(user("Same words")), session="ci", started_at=at, duration=1)
        with machine.store.db.writing():
            machine.store.samples.add([Sample(at + 0.5, busy)])
    other.store.close()
    command("export", "ci", "-o", bundle)
    renamed = patched({} if has_the_same_name else {"socket.gethostname": partial(str, "desk")})
    for _ in range(2):
        (taken,) = command("import", bundle, "--json", store=elsewhere, under=renamed)
        (moved,) = taken["sessions"]
        assert (taken["renamed"], taken["samples_left_out"]) == ({"ci": moved}, has_the_same_name)
        assert [line["session"] for line in lines(store=elsewhere, under=renamed)] == [moved, "ci"]
    for session, busy in (("ci", 90), (moved, 90 if has_the_same_name else 10)):
        assert (
            command("report", session, "--json", store=elsewhere, under=renamed)["hardware"]["cpu_percent"]["mean"]
            == busy
        )


@pytest.fixture
def score(command, tmp_path):
    def attach(rows, **where):
        command("scores", "import", saved(tmp_path, f"task,category,score\n{rows}\n", "scores.csv"), "ci", **where)

    return attach


def rates(command, session, **where):
    scores = command("show", session, "--json", **where).get("scores")
    return scores and {name: rate["rate"] for name, rate in scores["categories"].items()}


def test_a_session_brings_its_scores_and_later_ones_are_added(bench, command, score, bundle, elsewhere):
    bench.put(session="ci")
    score("a,web,1\nb,shell,0")
    command("export", "ci", "-o", bundle)
    command("import", bundle, store=elsewhere)
    assert command("show", "ci", "--json", store=elsewhere)["scores"] == command("show", "ci", "--json")["scores"]

    score("c,there,1", store=elsewhere)
    score("b,shell,1\nd,db,1")
    command("export", "ci", "-o", (later := bundle.with_name("later.tacho")))
    receipts = []
    for path in (later, later, bundle):
        command("import", path, store=elsewhere)
        assert rates(command, "ci", store=elsewhere) == {"web": 1, "shell": 1, "db": 1, "there": 1}
        receipts.append(command("runs", "last-run", "--json", store=elsewhere))
    assert receipts == [receipts[0]] * 3


@pytest.mark.parametrize("references", [[], ["ci"], ["last-run"]], ids=["store", "session", "run"])
def test_scores_follow_a_renamed_session_and_not_its_namesake(bench, command, score, bundle, elsewhere, references):
    other = Bench(elsewhere)
    other.put(request(user("Theirs")), session="ci", started_at=START)
    other.store.close()
    bench.put(request(user("Ours")), session="ci", started_at=START + 60)
    score("a,web,1")
    command("export", *references, "-o", bundle)
    (taken,) = command("import", bundle, "--json", store=elsewhere)
    assert rates(command, "ci", store=elsewhere) is None
    assert rates(command, taken["renamed"]["ci"], store=elsewhere) == {"web": 1}
    assert command("runs", *taken["runs"], "--json", store=elsewhere)["backends"][0]["session"] == taken["sessions"][0]


def test_a_benchmarks_run_moves_and_a_spoilt_run_is_refused(backend, command, bundle, elsewhere, captures):
    backend.reply = model_server()
    sizes = ("--depth", 0, "--prompt", 8, "--output", 4, "--runs", 1)
    run = cli_json("bench", "sweep", "--backend", f"a={backend.url}", *sizes, "--captures", captures)["run"]
    command("export", run, "-o", bundle)
    text = "".join(unpacked(bundle))
    command("import", bundle, store=elsewhere)
    assert command("runs", run, "--json", store=elsewhere) == command("runs", run, "--json")
    bundle.write_text(text.replace('"contract":', '"other":'))
    assert re.search(
        r"line \d+: this run or its rows cannot be read", command("import", bundle, store=elsewhere, status=2)
    )


def test_an_imported_sweep_has_no_finding_for_its_own_limit(backend, command, lines, bundle, elsewhere, captures):
    backend.reply = lambda received: [content("word"), ending("length", usage=usage(len(received.body) // 4, 4))]
    sizes = ("--depth", 0, "--prompt", 8, "--output", 4, "--runs", 1)
    plain = ("--extra-body", '{"ignore_eos": false, "min_tokens": 0}')
    run = cli_json("bench", "sweep", "--backend", f"a={backend.url}", *sizes, *plain, "--captures", captures)["run"]
    command("export", run, "-o", bundle)
    command("import", bundle, store=elsewhere)
    assert {(line["finish_reason"], len(line["findings"])) for line in lines(store=elsewhere)} == {("length", 0)}


def test_what_a_dead_proxy_or_a_failed_analysis_left_reads_the_same(bench, command, lines, bundle, elsewhere):
    record(bench.store, exchange_of(named_session="s"), raw_because=POISON)
    cut = exchange_of(chunks=[content("half")], named_session="s", ending=None)
    record(bench.store, cut, "dead")
    with bench.store.db.writing():
        bench.store.raw.add_piece(Piece(cut.id, "s", 0, cut.response_body, cut.reads, cut))
    command("export", "-o", bundle)
    command("import", bundle, store=elsewhere)
    moved = lines(store=elsewhere)
    assert [(line["not_analysed"], line["content"]) for line in moved] == [(POISON, ""), (None, "half")]
    assert moved == lines()


def test_a_reply_in_flight_is_left_out_and_said_to_be(serve, backend, bundle, captures):
    backend.reply, proxy = [content("so far"), HANG, ending()], serve("--max-turns", "9")
    connection = proxy.open(session="s")
    response = connection.getresponse()
    done = cli("export", "-o", bundle, "--captures", captures)
    response.close()
    connection.close()
    assert (done.returncode, "left out 1 exchange still in flight" in done.stderr) == (0, True)
    assert not any('"exchange"' in line for line in unpacked(bundle))


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-1], r"line \d\d: the bundle breaks off"),
        (lambda text: text[:4] + text[5:], "count of its lines is wrong"),
        (lambda text: ['{"tachograph_bundle":9}\n', *text[1:]], "line 1: a bundle of version 9 is from a newer"),
        (lambda text: [text[0], *text[2:]], "line 2: this machine belongs to nothing"),
        (lambda text: [line.replace('"status":422', '"status":[]') for line in text], r"line 1\d: exchange.status"),
        (lambda text: [line.replace('"status":422', '"mood":1') for line in text], "has `mood`, which would be lost"),
        (lambda text: [line.replace('"reads":[[2,', '"reads":[[3,') for line in text], "reads that do not add up"),
        (lambda text: [line.replace('"state":"missing"', '"state":1') for line in text], "does not say how it ended"),
        (lambda text: [line.replace('"ended_at":1', '"ended_at":"","at":1') for line in text], "how it ended"),
        (lambda text: [line.replace('"max_errors":3', '"max_errors":"3"') for line in text], "has limits that"),
        (lambda text: [line.replace("//127.0.0.1", "//[") for line in text], "has a malformed backend"),
        (lambda text: [line.replace('"POST"', '"post"') for line in text], "is not an HTTP method"),
        (lambda text: [line.replace('"error_kinds"', '"kinds"') for line in text], "has limits that"),
    ],
)
def test_a_spoilt_bundle_is_refused_whole(recorded, command, bundle, elsewhere, spoil, message):
    command("export", "-o", bundle)
    bundle.write_text("".join(spoil(unpacked(bundle))))
    assert re.search(message, command("import", bundle, store=elsewhere, status=2))
    assert not elsewhere.exists()


@pytest.mark.sqlite_only
def test_a_cut_or_flipped_file_is_refused_whole(recorded, command, bundle, elsewhere):
    command("export", "-o", bundle)
    whole = bundle.read_bytes()
    for spoilt in (whole[:-2], whole[:900], whole[:-1] + bytes([whole[-1] ^ 1])):
        bundle.write_bytes(spoilt)
        assert re.search("damaged or cut short", command("import", bundle, store=elsewhere, status=2))
    assert not elsewhere.exists()


@contextmanager
def disk_that_fills(after, before_undo):
    calls, undo = iter(range(after)), intake.Intake.undo

    def failing(*arguments, **options):
        if next(calls, None) is None:
            raise StoreUnavailable("the disk is full")
        record(*arguments, **options)

    with (
        mock.patch.object(intake, "record", failing),
        mock.patch.object(intake.Intake, "undo", lambda self: (before_undo and before_undo(), undo(self))[1]),
    ):
        yield


@pytest.fixture
def import_that_fails(command, bundle, elsewhere):
    """Returns its stderr."""

    def run(*, after, meanwhile=None):
        told = command("import", bundle, store=elsewhere, status=1, under=partial(disk_that_fills, after, meanwhile))
        assert "the disk is full" in told
        return told

    return run


def test_a_store_that_fails_midway_keeps_no_new_session(recorded, command, bundle, elsewhere, import_that_fails):
    command("export", "-o", bundle)
    other = Bench(elsewhere)
    other.put(session="kept")
    other.store.close()
    before = everything(elsewhere)
    assert "keeps" not in import_that_fails(after=5)
    assert everything(elsewhere) == before


def test_what_a_failed_import_leaves_is_named_and_a_second_finishes_it(
    bench, command, lines, bundle, elsewhere, captures, import_that_fails
):
    bench.put(session="grown", started_at=900)
    command("export", "-o", bundle)
    command("import", bundle, store=elsewhere)
    record_session(bench, "grown", turns=4)
    command("export", "-o", bundle)
    told = import_that_fails(after=2)
    assert ("session grown keeps the 2 exchanges that it gained" in told, "run it again" in told) == (True, True)
    assert len(lines(store=elsewhere)) == 3
    command("import", bundle, store=elsewhere)
    assert (everything(elsewhere), lines(store=elsewhere)) == (everything(captures), lines())


def record_live(folder):
    with Store(folder, write=True) as store:
        record(store, exchange_of(request(user("Live"), model="live"), named_session="mine-too"))


def test_taking_an_import_back_removes_nothing_that_a_proxy_recorded(
    recorded, command, lines, bundle, elsewhere, import_that_fails
):
    recorded.put(session="mine-too", started_at=1)
    command("export", "-o", bundle)
    assert "session mine-too keeps the 1 exchange" in import_that_fails(
        after=5, meanwhile=partial(record_live, elsewhere)
    )
    assert [line["model"] for line in lines(store=elsewhere)] == ["m", "live"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("flag", ["--redact", "--mask"])
def test_a_bundle_cannot_be_redacted(recorded, command, bundle, flag):
    assert re.search("exact and whole", command("export", "-o", bundle, flag, status=2))
    assert not bundle.exists()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_bundle_of_each_version_is_read(command, lines, version):
    (taken,) = command("import", DATA / f"bundle-{version}.tacho", "--json")
    assert len(taken["runs"]) == 1
    assert command("runs", taken["runs"][0], "--json")["backends"][0]["turns"] == 3
    report = command("report", "capped", "--json")
    assert (report["verdict"]["title"], report["session"]["errors"], report["exit_status"]) == (
        "Stopped: error cap",
        4,
        3,
    )
    assert (report["turns"][0]["ttft_s"], report["hardware"]["gpus"][0]["name"]) == (150, "G")
    assert [line["content"] for line in lines("mine")] == ["Hello.", "Fine."]


@pytest.fixture
def long_requests(bench):
    """Two conversations take turns. One is sent with an override, and an edit starts inside a character."""
    for turn, last in enumerate("éèé"):
        for task in "ab":
            body = json.dumps(request(user(task * LONG_BYTES + last * turn)), ensure_ascii=False).encode()
            bench.put(body, session="s", sent_body=body.replace(b'"m"', b'"other"') if task == "a" else None)


def test_long_requests_are_written_as_edits_and_come_back_exact(long_requests, command, bundle, elsewhere, captures):
    command("export", "-o", bundle)
    assert sum(map(len, unpacked(bundle))) < 3 * LONG_BYTES
    command("import", bundle, store=elsewhere)
    assert everything(elsewhere) == everything(captures)


@pytest.mark.parametrize(
    "change",
    [{"back": 0}, {"back": 5}, {"back": "1"}, {"edits": [[9, 1, ""]]}, {"edits": [[0, 1 << 30, ""]]}, {"edits": [1]}],
)
def test_edits_that_do_not_fit_are_refused(long_requests, command, bundle, elsewhere, change):
    command("export", "-o", bundle)
    lines = list(map(json.loads, unpacked(bundle)))
    lines[-2]["exchange"]["request_body"] |= change
    bundle.write_text("\n".join(map(json.dumps, lines)))
    assert "its edits fit no earlier request" in cli("import", bundle, "--captures", elsewhere, status=2).stderr
