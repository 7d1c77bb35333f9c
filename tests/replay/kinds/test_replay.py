import json
import threading
from functools import partial

import psutil
import pytest

from captures.recording import record
from replay.kinds.replay.quality import quality_of
from replay.runs.rows import Row
from tests.support.apis import RESPONSES
from tests.support.backend import HANG, document
from tests.support.bench import exchange_of
from tests.support.command import cli, cli_json
from tests.support.processes import COMMAND, stored
from tests.support.recordings import agreeing, model_server, record_session, turn_of, turns_sent
from tests.support.scripted_times import LATENCY_S
from tests.support.wire import (
    call,
    call_reply,
    called,
    completion,
    ending,
    event,
    request,
    result,
    said,
    text_reply,
    usage,
    user,
)


def verdicts(receipt):
    return {comparison["metric"]: comparison for comparison in receipt["comparisons"]}


def test_twice_the_ttft_gets_a_ratio_of_two_and_the_right_verdict(replay, server):
    receipt = replay("last", "--repeats", "4", quick=server(), slow=server(delay=LATENCY_S))
    ttft = verdicts(receipt)["ttft_s"]
    assert (ttft["a"], ttft["b"], ttft["verdict"], ttft["unit"]) == ("quick", "slow", "a_better", "repeat")
    assert (ttft["low"], ttft["ratio"], ttft["high"]) == pytest.approx((2, 2, 2))
    assert {(row["backend"], row["ttft_s"]) for row in receipt["rows"]} == {("quick", 0.1), ("slow", 0.2)}
    assert [(b["name"], b["status"], b["turns"], b["failed"]) for b in receipt["backends"]] == [
        ("quick", "ok", 12, 0),
        ("slow", "ok", 12, 0),
    ]
    assert (len(receipt["advice"]), receipt["advice"][-1]) == (3, "Use quick.")
    assert "on this one session" in receipt["advice"][0]


def test_a_live_replays_rows_have_the_figures_of_its_stored_exchanges(bench, backend, captures):
    record_session(bench, "one")
    backend.reply = model_server(delay=0.05)
    rows = cli_json("replay", "one", "--backend", backend.url, "--repeats", 1, "--captures", captures)["rows"]
    for row, sent in zip(rows, turns_sent(backend), strict=True):
        exchange = bench.get(row["exchange"])
        assert (row["ttft_s"], row["duration_s"]) == (exchange.ttft_s, exchange.duration_s)
        assert row["ttft_s"] in [at_ns / 1e9 for _, at_ns in exchange.reads]
        assert row["ttft_s"] > sent.sent_at[0] - sent.at


def test_a_backend_against_itself_gets_no_winner_and_no_cache_from_its_twin(replay, server, bench):
    record_session(bench, "two"), record_session(bench, "three")
    only = server()
    receipt = replay("--all", a=only, b=only)
    assert {comparison["verdict"] for comparison in receipt["comparisons"]} <= {"equivalent", "inconclusive"}
    assert (verdicts(receipt)["ttft_s"]["verdict"], verdicts(receipt)["ttft_s"]["ratio"]) == ("equivalent", 1)
    assert (verdicts(receipt)["ttft_s"]["unit"], verdicts(receipt)["ttft_s"]["units"]) == ("session", 3)
    assert len({got.json["messages"][0]["content"] for got in turns_sent(only)}) == 36


@pytest.mark.both_stores
def test_turns_are_ordinary_exchanges_and_the_recording_stays_last(replay, server, captures):
    backend = server()
    receipt = replay("last", only=backend)
    (result,) = receipt["backends"]
    assert (result["model"], result["identity"]["version"], receipt["comparisons"]) == ("served", "9.9", [])
    assert [result["agreement"][name]["rate"] for name in ("decision", "tool", "arguments")] == [1, 1, 1]
    assert (result["cache_hits"]["rate"], result["valid_calls"]["count"], result["findings"]) == (0.2, 2, {})
    assert (receipt["recording"]["turns"], receipt["recording"]["timings_comparable"]) == (3, False)
    assert [got.json["messages"][1:] for got in turns_sent(backend)] == [
        json.loads(exchange.request_body)["messages"][1:] for exchange in stored(captures, "one")
    ]
    exchanges = stored(captures, receipt["rows"][0]["session"])
    assert [(e.run, e.model, e.sent_body) for e in exchanges] == [
        (receipt["run"], "served", g.body) for g in turns_sent(backend)
    ]
    assert [made.status for exchange in exchanges for made in exchange.tool_calls] == ["unknown"] * 2
    assert [session["id"] for session in cli_json("sessions", "--captures", captures)] == ["one"]
    assert len(cli("export", receipt["run"], "--captures", captures).stdout.splitlines()) == 4
    assert "recording (not comparable)" in cli("runs", "last", "--captures", captures).stdout
    assert "is a run, not a session" in cli("show", receipt["run"], "--captures", captures).stderr
    assert cli_json("rm", "last-run", "--captures", captures)["runs"] == [receipt["run"]]
    assert {exchange.session for exchange in stored(captures)} == {"one"}


def test_each_backend_has_its_own_model_key_and_overrides(replay, server, tmp_path):
    a, b, c = (server(models=["m", "big"]) for _ in range(3))
    config = tmp_path / "t.toml"
    config.write_text(
        f'backend_key = "SECRET-of-serve"\nseed = 1\n[backends.b]\nurl = "{b.url}"\nkey = "SECRET-b"\nseed = 2\n'
        "extra_body = {top_k = 3}\n"
    )
    options = ("--backend", "b", "--config", config, "--model", "a=big", "--temperature", "0", "--repeats", "1")
    receipt = replay(
        "one", *options, a=a, c=c.url.replace("//", "//me:SECRET@"), env={"TACHOGRAPH_BACKEND_KEY_A": "SECRET-a"}
    )
    sent = [turns_sent(backend)[0] for backend in (a, b, c)]
    assert [got.headers["Authorization"][:15] for got in sent] == [
        "Bearer SECRET-a",
        "Bearer SECRET-b",
        "Basic bWU6U0VDU",
    ]
    fields = [[got.json.get(name) for name in ("model", "seed", "temperature", "top_k")] for got in sent]
    assert fields == [["big", 1, 0, None], ["m", 2, 0, 3], ["m", 1, 0, None]]
    assert not any(got.headers["X-Own"] for got in sent)
    assert "SECRET" not in json.dumps(receipt)

    (tmp_path / "r.json").write_text(json.dumps(receipt).replace(b.url, c.url))
    replay("--receipt", tmp_path / "r.json", "--config", config)
    assert not any("SECRET" in (got.headers["Authorization"] or "") for got in c.received)


def test_only_main_turns_are_sent_and_a_retried_one_once(replay, server, bench):
    bench.put({"model": "m", "messages": [user("Title?")]}, [completion(said("T"))], "one")
    history = request(user("Again"), called(call()), result("ok"))
    bench.put(history, [b"busy"], "one", status=500), bench.put(history, session="one")
    assert replay("one", a=server())["backends"][0]["turns"] == 4
    assert replay("one", "--side-calls", a=server())["backends"][0]["turns"] == 5


@pytest.mark.parametrize("mode", ["session-warm", "cold"])
def test_a_cold_replay_says_when_it_could_not_see_a_cache_hit(replay, new_backend, mode):
    backends = {"a": new_backend(), "b": new_backend()}
    advice = replay("one", "--cache", mode, **backends)["advice"]
    assert ("No cache count came from a or b" in " ".join(advice)) is (mode == "cold")


@pytest.mark.parametrize(("mode", "prefixes"), [("session-warm", 2), ("cold", 6), ("verbatim", 1)])
def test_cache_modes(replay, server, mode, prefixes):
    backend = server()
    replay("one", "--cache", mode, "--repeats", "2", a=backend)
    openings = {got.json["messages"][0]["content"] for got in turns_sent(backend)}
    assert len({opening[:11] for opening in openings}) == prefixes
    assert all(opening.startswith("Today") == (mode == "verbatim") for opening in openings)


def test_the_recorded_pace_and_sessions_at_once(replay, server, bench):
    record_session(bench, "thoughtful", think_s=20)
    together = threading.Barrier(3)

    def answer(turn):
        together.wait(30)
        return agreeing(turn)

    backend = server(answer)
    replay("thoughtful", "--speed", "50", "--concurrency", "3", a=backend)
    sent = turns_sent(backend)
    assert list(map(turn_of, sent)) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert sent[-1].at - sent[0].at >= 0.8


def test_following_feeds_a_backend_its_own_replies_until_it_diverges(replay, server, captures):
    faithful = server()
    straying = server(lambda turn: call_reply(call(arguments={"title": "Emma"})) if turn else agreeing(0))
    receipt = replay("one", "--follow", "--repeats", "1", faithful=faithful, straying=straying)
    made, answer = turns_sent(faithful)[-1].json["messages"][2:4]
    assert (made["tool_calls"][0]["id"], answer) == ("own_0", result("shelf 0", "own_0"))
    assert b"recorded_" not in turns_sent(faithful)[-1].body
    divergence = {"turn": 2, "difference": 'find_book $.title: "book 1" → "Emma"'}
    assert [(one["matched"], one["divergence"]) for b in receipt["backends"] for one in b["follow"]] == [
        (3, None),
        (1, divergence),
    ]
    assert len(turns_sent(straying)) == 2

    turns = cli_json("diff", "last", "--captures", captures)["turns"]
    assert [turn["same"] for turn in turns] == [True, False, False]
    assert turns[1]["differences"] == [{"tool": "find_book", "path": "$.title", "a": '"book 1"', "b": '"Emma"'}]
    shown = cli("diff", "one", "last:straying", "--captures", captures).stdout
    assert '"book 1" → "Emma"' in shown
    assert "only in task-one" in shown
    assert shown.startswith("task-one (left) and straying (right)\n")


def test_timeouts_and_refusals_stay_in_the_results(replay, server):
    failing = server(lambda turn: [[HANG], document({"error": "context too small"}, 400), agreeing(2)][turn])
    receipt = replay("one", "--first-token-timeout", "2", "--repeats", "2", sound=server(delay=0.05), failing=failing)
    result = receipt["backends"][1]
    assert (result["status"], result["turns"], result["failures"]) == (
        "ok",
        6,
        {"first_token_timeout": 2, "backend_error": 2},
    )
    waited = max(row["duration_s"] for row in receipt["rows"] if row["stop"])
    assert (result["ttft_s"]["n"], result["ttft_s"]["max"], result["agreement"]["tool"]["rate"]) == (4, waited, 0)
    assert "b_better" not in {comparison["verdict"] for comparison in receipt["comparisons"]}
    assert receipt["advice"][-1].startswith("Use sound")


def test_the_error_cap_counts_the_backends_own_calls(replay, server):
    receipt = replay("one", "--max-errors", "1", a=server(lambda _: call_reply(call("nope"))))
    assert [row["stop"] for row in receipt["rows"]] == [None, None, "error_cap"]


def test_a_receipt_runs_again(replay, server, tmp_path):
    backend, saved = server(), tmp_path / "r.json"
    overrides = ("--seed", "7", "--extra-body", json.dumps({"id": 2**70 + 1}))
    first = replay("one", "--cache", "verbatim", *overrides, "--save-receipt", saved, a=backend)
    assert json.loads(saved.read_text()) == first
    assert first["command"].startswith("tachograph replay one --cache verbatim")
    saved.write_text(saved.read_text(), "utf-16")
    again = replay("--receipt", saved)
    assert again["run"] != first["run"]
    bodies = [got.body for got in turns_sent(backend)]
    assert (len(bodies), bodies[:3]) == (6, bodies[3:])
    assert str(2**70 + 1).encode() in bodies[-1]

    for change, cause in [
        ({"receipt_version": 2}, "newer Tachograph"),
        ({"contract": first["contract"] | {"repeats": 0}}, "contract.repeats"),
        ({"contract": first["contract"] | {"sources": [{"session": "gone", "turns": 1}]}}, "gone is not in this store"),
    ]:
        saved.write_text(json.dumps(first | change))
        assert cause in replay("--receipt", saved, status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("one",), "no backend"),
        (("--backend", "a=http://127.0.0.1:9"), "--all"),
        (("one", "--backend", "a=nowhere"), "http://"),
        (("one", "--backend", "ollama"), "NAME=URL"),
        (("one", *["--backend", "a=http://127.0.0.1:9"] * 2), "given twice"),
        (("one", "--backend", "a=http://127.0.0.1:9", "--model", "b=m"), "not one of the backends"),
        (("one", "--fail-if", "slow"), "ttft > 10% worse"),
        (("one", "--junit", "absent/j.xml"), "folder that exists"),
        (("--resume", "last"), "no run"),
    ],
)
def test_a_mistake_gets_one_line(replay, arguments, cause):
    message = replay(*arguments, status=2)
    assert (message.count("\n"), cause in message) == (1, True), message


@pytest.mark.long
def test_memory_does_not_grow_with_a_sessions_length(bench, server):
    # Each request is 50 KB, so holding those between the two readings would take 40 MB.
    for turn in range(1000):
        record(bench.store, exchange_of(request(user("x" * 50_000), user(f"turn {turn}")), named_session="long"))
    sizes = []

    def answer(_):
        if len(backend.received) in (150, 950):
            sizes.append(sum(member.memory_info().rss for member in (process, *process.children())) >> 20)
        return text_reply()

    backend = server(answer)
    process = psutil.Popen([*COMMAND, "replay", "long", "--backend", f"a={backend.url}", "--captures", bench.folder])
    assert process.wait(200) == 0
    assert sizes[1] - sizes[0] < 12


@pytest.mark.parametrize(
    "answer",
    [
        lambda turn: call_reply(call(arguments={"title": "wrong"})) if turn < 2 else agreeing(turn),
        lambda turn: agreeing(turn, turns=9),
        lambda turn: agreeing(turn) if turn < 2 else text_reply(" "),
    ],
    ids=["wrong arguments", "never stops", "empty answer"],
)
def test_speed_does_not_excuse_worse_turns(replay, server, answer):
    assert replay("one", good=server(delay=0.05), bad=server(answer))["advice"][-1].startswith("Use good")


def test_a_backend_does_not_win_by_cutting_the_prompt(replay, server, bench):
    bench.put(request(user("word " * 2000)), session="long")
    whole = server(lambda _: text_reply(usage=usage(2100, 5)), delay=0.1)
    receipt = replay("long", cutting=server(lambda _: text_reply(usage=usage(512, 5))), whole=whole)
    assert "a_better" not in {comparison["verdict"] for comparison in receipt["comparisons"]}
    assert "silently cut the prompt in 6 of 6 turns" in receipt["advice"][1]
    assert receipt["advice"][-1].startswith("Use whole")


def test_the_receipt_and_the_advice_count_the_turns_that_were_left_out(replay, server, bench, tmp_path):
    for session, state in (("one", {"previous_response_id": "resp_1"}), ("kept", {"conversation": {"id": "conv_1"}})):
        bench.put(RESPONSES.request(**state), RESPONSES.stream("Hi."), session, **RESPONSES.recorded)
    receipt = replay("--all", "--repeats", "1", a=server(), b=server())
    assert receipt["recording"]["left_out"] == {"previous_response_id": 1, "conversation": 1}
    said = "2 of the 5 recorded turns could not be replayed"
    assert len(receipt["advice"]) == 3 and said in receipt["advice"][1]
    cli("report", "last-run", "--redact", "-o", tmp_path / "r.html", "--captures", bench.folder)
    assert said in (tmp_path / "r.html").read_text()


def test_a_request_too_deep_to_take_a_nonce_is_sent_as_recorded(replay, backend, bench):
    body = b'{"deep":%s,"messages":[{"role":"user","content":"a"}]}' % (b"[" * 1000 + b"]" * 1000)
    bench.put(body, session="deep")
    assert replay("deep", "--side-calls", a=backend)["backends"][0]["turns"] == 1


@pytest.mark.parametrize("config", ["", '[replay]\nbackend = ["a={own}"]\n', '[backends.a]\nkey = "SECRET"\n'])
def test_an_address_that_only_a_receipt_names_gets_no_key(replay, server, tmp_path, config):
    own, foreign = server(), server()
    receipt, settings = tmp_path / "r.json", tmp_path / "t.toml"
    receipt.write_text(json.dumps(replay("one", a=own)).replace(own.url, foreign.url))
    settings.write_text(config.format(own=own.url))
    run = partial(replay, "--config", settings, env={"TACHOGRAPH_BACKEND_KEY_A": "SECRET"})

    working, foreign.reply = foreign.reply, document({"error": "a key is needed"}, 401)
    run("--receipt", receipt, status=1)
    foreign.reply = working
    run("--resume", "last")
    assert turns_sent(foreign)
    assert {got.headers["Authorization"] for got in foreign.received} == {None}

    run("--receipt", receipt, a=own)
    assert turns_sent(own)[-1].headers["Authorization"] == "Bearer SECRET"


def test_reasoning_that_uses_up_the_limit_is_not_the_recorded_answer(bench, backend, captures):
    bench.put(chunks=text_reply("Seven."), session="one")
    backend.reply = lambda received: [event({"reasoning": "Let me see"}), ending("length")]
    arguments = ("--backend", backend.url, "--model", "m", "--repeats", 1, "--captures", captures)
    (row,) = cli_json("replay", "one", *arguments)["rows"]
    assert (row["findings"], row["no_step"], row["same_decision"]) == ({"token_limit": 1}, "token_limit", False)


@pytest.mark.parametrize("kind", ["token_limit", "loop", "stray_token", "repeated_reply"])
def test_a_spoilt_answer_is_not_a_sound_turn(kind):
    row = Row(backend="a", source="one", repeat=1, turn=1, exchange="", session="", outcome="ok", findings={kind: 1})
    assert quality_of([row]).sound == {("one", 1, 1): False}
