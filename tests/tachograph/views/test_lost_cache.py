import pytest

from proxy.metrics.registry import Metrics
from proxy.metrics.summary import summarise
from tests.support.caching import Talk, lost_caches
from tests.support.command import cli
from tests.support.wire import text_reply, usage, user

KEY = "sk-" + "madeUp0123456789" * 3


def changed(bench, before, after):
    talk = Talk(bench)
    talk.messages[0]["content"] = before
    talk.warm()
    talk.messages[0]["content"] = after
    talk.turn(0)
    return talk


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        (
            "Time: 10:01\nBe exact.",
            "Time: 10:02\nBe exact.",
            ["was: Time: 10:01\\nBe exact.", "now: Time: 10:02\\nBe exact."],
        ),
        ("Be exact.", "Be exact. ", ["was: Be·exact.", "now: Be·exact.·"]),
        ("a\tb", "a\xa0\x1b", ["was: a\\tb", "now: a\\xa0\\x1b"]),
        ("x" * 99 + "1" + "y" * 99, "x" * 99 + "2", [f"was: …{'x' * 24}1{'y' * 43}…", f"now: …{'x' * 24}2"]),
        (f"Use {KEY} 1", f"Use {KEY} 2", ["was: Use [masked] 1", "now: Use [masked] 2"]),
        (f"Use {KEY}a", f"Use {KEY}b", ["both: Use [masked]", "The difference is inside what is masked."]),
    ],
)
def test_the_diff_is_short_masked_and_shows_white_space(bench, before, after, lines):
    changed(bench, before, after)
    (cause,) = lost_caches(bench.folder, "s")
    assert cause["evidence"][1:] == ["It first differs from turn 3 in message 0 (system):", *lines]
    assert (cause["turns"], cause["cause"], cause["lost_tokens"]) == ([4], "history_changed", 4200)
    assert cause["seconds"] == pytest.approx(4.35 * 4200 / 4300)


def test_redaction_keeps_the_cause_and_no_text(bench):
    changed(bench, "Private one", "Private two")
    (cause,) = lost_caches(bench.folder, "s", "--redact")
    assert (cause["cause"], "Private" in str(cause)) == ("history_changed", False)
    assert "Private" not in cli("report", "s", "--redact", "--format", "markdown", "--captures", bench.folder).stdout


def test_show_has_the_cache_columns_and_a_turn_its_diff(bench):
    changed(bench, f"Monday {KEY}", f"Friday {KEY}")
    table = [line.split() for line in cli("show", "s", "--captures", bench.folder).stdout.splitlines()]
    assert any(row[2:5] == ["In", "Cached", "Reread"] for row in table)
    assert any(row[3:6] == ["4,300", "0", "4,200"] for row in table)
    shown = cli("show", "s", "--turn", "4", "--captures", bench.folder).stdout
    assert "was: Monday [masked]\nnow: Friday [masked]" in shown


def test_any_turn_can_be_explained_by_itself(bench):
    talk = Talk(bench).warm()
    for number in range(4):
        talk.messages[0]["content"] = f"Note {number}"
        talk.turn(0)
    assert lost_caches(bench.folder, "s", "--turn", "4")[0]["evidence"][-1] == "now: Note 0"


@pytest.mark.parametrize("counts", [True, False])
def test_an_old_capture_is_explained_from_the_store_alone(bench, counts):
    talk = Talk(bench, counts=counts).warm(20)
    reply = text_reply(usage=usage(900, 2))
    other = bench.put({"messages": [user("Else")]}, reply, "other", started_at=talk.at - 5)
    talk.turn(0)
    (cause,) = lost_caches(bench.folder, "s")
    assert f"turn 1 of session other (main, 900 tokens, request {other.id})" in cause["evidence"][1]
    assert ("A model load" in cause["evidence"][0]) is not counts
    with bench.store.db.writing():
        bench.store.db.run("UPDATE turns SET analyser = 1")
        bench.store.db.run("DELETE FROM findings")
    assert lost_caches(bench.folder, "s") == [cause]


def test_prometheus_has_the_seconds_by_cause(bench):
    talk, metrics = changed(bench, "one", "two"), Metrics([""])
    turn = bench.store.derived.turn(bench.store.raw.find(talk.last.id).seq)
    metrics.count(summarise(bench.store, talk.last, turn))
    lines = [line for line in metrics.render().decode().splitlines() if line.startswith("tachograph_cache_lost")]
    (counted,) = (line for line in lines if not line.endswith(" 0.0"))
    assert (len(lines), 'cause="history_changed",estimate="false"} 4.24' in counted) == (12, True)


def test_a_subagents_loss_has_its_seconds(bench):
    changed(bench, "You are a focused subagent. One", "You are a focused subagent. Two")
    (cause,) = lost_caches(bench.folder, "s")
    assert (bench.overview("s").turns[3].role, cause["seconds"]) == ("subagent", pytest.approx(4.35 * 4200 / 4300))
