import json
import time

import pytest

from captures.exchange import Ending, Stop
from tests.support.recordings import record_session, recorded_call
from tests.support.wire import call_reply, called, content, request, result, system, text_reply, usage, user

EVENTS = [("Content-Type", "text/event-stream"), ("Set-Cookie", "[redacted]")]
TOMORROW = system("Today is Tuesday, March 3, 2026.")


@pytest.fixture
def play(listen):
    return lambda *options: listen("playback", "one", *options)


def test_exact_bytes_probes_included_whatever_the_date(bench, play):
    record_session(bench, "one", response_headers=EVENTS)
    bench.put(b"", [b"gone"], "one", method="GET", path="/api/tags", status=404)
    player = play("--pace", "instant")
    answer = player.send(
        request(TOMORROW, user("Task one"), called(recorded_call(0)), result("shelf 0", "recorded_0")), "new"
    )
    assert answer.body == b"".join(call_reply(recorded_call(1), usage=usage(50, 5)))
    assert (answer.headers["Content-Type"], answer.headers["Set-Cookie"]) == ("text/event-stream", None)
    assert (player.get("/api/tags").status, player.get("/api/tags").body) == (404, b"gone")
    assert player.get("/props").error["code"] == "playback_miss"
    assert player.send(headers={"Origin": "https://page.example"}).status == 403
    assert player.stop() == 0


def test_a_miss_shows_the_nearest_request_and_the_difference(bench, play):
    record_session(bench, "one")
    player = play()
    for body, parts in [
        (request(TOMORROW, user("Task two")), ["turn 1", "message 1 (user)", "'Task one'", "'Task two'"]),
        (request(TOMORROW, user("Task one"), model="other"), ["turn 1", "the settings", "other"]),
        (
            request(TOMORROW, user("Task one"), called(recorded_call(0)), result("lost")),
            ["turn 2", "'shelf 0'", "'lost'"],
        ),
        (request(TOMORROW), ["turn 1", "it goes on with message 1"]),
    ]:
        answer = player.send(body)
        assert answer.status == 422
        assert [part for part in parts if part not in answer.error["message"]] == []


def test_a_date_that_the_person_typed_is_not_ignored_unless_asked(bench, play):
    bench.put(request(user("Rain on 2026-03-02?")), session="one")
    assert play().send(request(user("Rain on 2026-03-03?"))).status == 422
    assert play("--ignore", r"\d{4}-\d\d-\d\d").send(request(user("Rain on 2026-03-03?"))).status == 200


def test_faults_and_retries_come_in_their_order(bench, play):
    stop = Stop("stall_timeout", "stalled")
    bench.put(chunks=[content("a")], session="one", ending=Ending.BROKEN)
    bench.put(
        chunks=[content("a"), b"data: {"], session="one", ending=Ending.STOPPED, stop=stop, response_headers=EVENTS
    )
    bench.put(session="one")
    player = play()
    broken, stopped, whole, again = (player.send() for _ in range(4))
    assert (broken.body, broken.is_broken, again.is_broken) == (content("a"), True, True)
    assert (stopped.error["message"], stopped.body.count(b"data:")) == (stop.message, 2)
    assert (whole.body, whole.is_broken) == (b"".join(text_reply()), False)


def test_the_recorded_pace(bench, play):
    bench.put(session="one", times=[1, 600, 600])
    player, started = play("--speed", "600"), time.monotonic()
    assert json.loads(player.send().body.split(b"\n")[0][6:])
    assert time.monotonic() - started >= 1
    assert play("--pace", "instant").send().status == 200


def test_data_is_not_mistaken_for_what_changes_by_itself(bench, play):
    def asked(path, found):
        return request(system(f"Deploy to {path}"), user("Go"), called(recorded_call(0)), result(found))

    ids = [f"{digit * 8}-1111-1111-1111-111111111111" for digit in "ab"]
    for found in (*ids, {"duration_days": 3}):
        bench.put(asked("/srv/test", found), text_reply(str(found)), "one")
    player = play()
    assert ids[1].encode() in player.send(asked("/srv/test", ids[1])).body
    assert player.send(asked("/srv/live", ids[0])).status == 422
    assert player.send(asked("/srv/test", {"duration_days": 300})).status == 422


@pytest.mark.parametrize("is_recorded", [True, False])
def test_lines_about_the_machine_may_come_and_go(bench, play, is_recorded):
    lines = [
        "Python toolchain: python3=3.11, pip=missing.",
        "Host: Linux (6.1)\nSession ID: 20260101_101010_abc123",
        "Workspace (snapshot at session start):\n- Status: clean\n- Recent commits:\n    1a2b3c First",
    ]
    prompts = [f"Be brief.\n\n{line}\n\nBe kind." for line in lines]
    bench.put(request(system(prompts[0] if is_recorded else "Be brief.\n\nBe kind."), user("Go")), session="one")
    player = play()
    for prompt in (*prompts, "Be brief.\n\nBe kind."):
        assert player.send(request(system(prompt), user("Go"))).status == 200
    assert player.send(request(system("Be brief.\n\nHost: staging\n\nBe kind."), user("Go"))).status == 422
    assert player.send(request(system(prompts[0]), user(f"Go\n{lines[0]}"))).status == 422
