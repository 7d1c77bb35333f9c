import json
from itertools import cycle

import pytest

from captures.apis import CHAT
from captures.errors import BadInput
from replay.kinds.replay.edited import read_edited
from tests.support.backend import document
from tests.support.command import cli
from tests.support.recordings import model_server, record_session, turns_sent
from tests.support.scripted_times import LATENCY_S
from tests.support.wire import call, call_reply, request, text_reply, user

KEY = "sk-" + "madeup4Tq9" * 4


def refusal(message):
    return document({"error": {"message": message}}, 500)


def counts(receipt):
    return [(r["kind"], r["was_recorded"], r["count"], r["of"]) for r in receipt["turn"]["recurrences"]]


def test_each_reply_is_shown_and_the_finding_is_counted(bench, backend, captures):
    bench.put(request(user("first")), text_reply(), "one", started_at=1)
    bench.put(request(user("second")), call_reply(call("fetch_novel")), "one", started_at=2)
    replies = cycle([call_reply(call("fetch_novel")), text_reply(f"Use {KEY}"), refusal("out of memory")])
    backend.reply = model_server(lambda _: next(replies))

    done = cli(
        "replay", "last", "--turn", 2, "--backend", backend.url, "--repeats", 5, "--captures", captures, status=0
    )

    shown = " ".join(done.stdout.split())
    assert "unknown_tool came back in 2 of 4 tries" in shown and "out of memory) is new, in 1 of 5 tries" in shown
    assert (shown.count("fetch_novel"), shown.count("Use [masked]")) == (3, 2)
    assert [sent.json["messages"] for sent in turns_sent(backend)] == [[user("second")]] * 5
    report = cli("report", "last-run", "--redact", "--json", "--captures", captures, status=0).stdout
    assert "unknown_tool" in report and "fetch_novel" not in report


def test_a_failed_attempt_is_sent_and_only_the_same_error_counts(bench, command, server):
    bench.put(request(), [b'{"error": {"message": "slot 3 crashed"}}'], "one", status=500, started_at=1)
    bench.put(request(), text_reply(), "one", started_at=2)
    replies = cycle([refusal("slot 12 crashed"), refusal("no such template")])
    receipt = command("replay", "one", "--turn", 1, "--repeats", 3, own=server(lambda _: next(replies)))
    assert counts(receipt) == [("backend_error", True, 2, 3), ("backend_error", False, 1, 3)]


def test_an_edited_request_takes_overrides_and_is_in_the_receipt(replay, server, tmp_path):
    backend, edited = server(), tmp_path / "edited.json"
    edited.write_text(json.dumps(request(user("café")), indent=2, ensure_ascii=False), "utf-16", newline="\r\n")
    saved = ("--save-receipt", tmp_path / "receipt.json")
    receipt = replay("one", "--turn", 3, "--request", edited, "--only-tools", "set_lamp", *saved, own=backend)
    edited.unlink()
    replay("--receipt", saved[1])
    assert [row["turn"] for row in receipt["rows"]] == [3]
    assert [(s.json["messages"], len(s.json["tools"])) for s in turns_sent(backend)] == [([user("café")], 1)] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"messages": [],\n// note\n}', "line 3: it is not JSON"),
        ('{"seed": 1, "messages": [], "seed": 2}', "'seed' twice"),
        ('[{"role": "user"}]', "an object with the field `messages`"),
    ],
)
def test_a_slip_in_the_file_is_named(tmp_path, text, cause):
    (path := tmp_path / "edited.json").write_text(text)
    with pytest.raises(BadInput, match=cause):
        read_edited(path, CHAT)


def test_a_turn_that_is_not_there(replay, backend):
    assert "the session has 3 turns" in replay("one", "--turn", 4, own=backend, status=2)
    assert "add --turn N" in replay("one", "--request", "edited.json", own=backend, status=2)


def test_two_runs_get_a_verdict_only_under_the_same_conditions(bench, replay, command, server):
    record_session(bench, "two")
    before = replay("one", "--repeats", 3, srv=server(delay=LATENCY_S))["run"]

    def against_before(*arguments):
        after = replay(*arguments, "--repeats", 3, srv=server())["run"]
        return command("diff", f"{before}:srv", f"{after}:srv")

    upgraded = against_before("one", "--seed", 1)
    ttft = upgraded["comparisons"][0]
    assert (ttft["a"], ttft["verdict"], ttft["pairs"], upgraded["comparable"]) == (f"{before}:srv", "b_better", 9, True)
    assert (ttft["low"], ttft["ratio"], ttft["high"]) == pytest.approx((0.5, 0.5, 0.5))
    assert upgraded["notes"][0] == "The override seed went from none to 1."
    cached = against_before("one", "--turn", 2)
    assert cached["obstacles"] == ["cache went from session-warm to verbatim"]
    assert {one["verdict"] for one in cached["comparisons"]} == {"inconclusive"}
    assert [turn["turn"] for turn in cached["turns"] if turn["b"]] == [2]
    assert against_before("two")["obstacles"] == ["they sent no turn in common"]
