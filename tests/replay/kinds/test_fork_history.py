"""What a fork makes of a fresh agent's requests, in each API that has a history."""

import gzip
import json
from itertools import product
from types import SimpleNamespace

import pytest

from captures.apis import api_of
from captures.exchange import Exchange
from captures.snapshots.records import Snapshot
from proxy.http.refusal import Refusal
from replay.kinds.fork.history import History
from replay.kinds.fork.loss import Loss, find_loss
from replay.kinds.fork.point import Answered, ForkPoint
from replay.results.statistics import share
from tests.support.apis import MESSAGES, OLLAMA_CHAT, RESPONSES
from tests.support.wire import CHAT, call, called, request, result, said, system, user

CHATS = SimpleNamespace(name="chat", path=CHAT, request=request)
OPENING = [system("It is Tuesday."), user("Do it")]


def step(name, output="fine"):
    return [called(call(arguments={"title": name}, id=name)), result(output, name)]


RECORDED = [system("It is Monday."), user("Do it"), *step("old1", "x" * 1000), *step("old2", {"error": "no"})]


class Fork:
    def __init__(self, speaker, recorded=RECORDED, folder="/work", finished=()):
        self.speaker, self.api = speaker, api_of("POST", speaker.path)
        body, snapshot = speaker.request(*recorded), Snapshot("x", 0, "/work")
        point = ForkPoint(3, self.api, body, None, None, snapshot, True, list(finished), set())
        self.history = History(point, folder, [])

    def sent(self, *messages, **fields):
        body = json.dumps(self.speaker.request(*messages, **fields)).encode()
        self.exchange = Exchange("POST", self.speaker.path, "", [("Content-Encoding", "gzip")], gzip.compress(body))
        before, self.answer = self.exchange.request_body, self.history.edit(self.exchange)
        return None if self.exchange.request_body is before else json.loads(self.exchange.request_body)

    def assert_sends(self, own, expected, **fields):
        """It is the request with those messages, but for the note at the end of the system prompt."""
        sent = json.dumps(self.sent(*own, **fields), sort_keys=True)
        start, _, note = sent.partition("\\n\\n[Note from tachograph: ")
        assert "`cd`" in note
        assert json.loads(start + note.partition("]")[2]) == self.speaker.request(*expected, **fields)


@pytest.fixture(params=[CHATS, RESPONSES, MESSAGES, OLLAMA_CHAT], ids=lambda speaker: speaker.name)
def speaker(request):
    return request.param


@pytest.fixture
def fork(speaker):
    fork = Fork(speaker)
    fork.assert_sends(OPENING, RECORDED)
    return fork


def test_retries_and_later_turns_follow_the_recorded_history(fork):
    fork.assert_sends(OPENING, RECORDED)
    assert fork.exchange.history_is_borrowed
    fork.assert_sends([*OPENING, *step("new1")], [*RECORDED, *step("new1")])
    assert not fork.exchange.history_is_borrowed
    later = [*step("new1"), said("Done."), user("And more")]
    fork.assert_sends([*OPENING, *later], [*RECORDED, *later])


def test_what_the_agent_adds_to_its_opening_comes_after_the_history(fork):
    sent = fork.sent(OPENING[0], user("Do it\n\n[System: Go on]"))

    assert sent[fork.api.prompt_field][-1] == user("[System: Go on]")
    assert "old2" in json.dumps(sent)


def test_an_opening_that_changes_at_each_turn_is_still_replaced(fork):
    for minute, own in enumerate([step("new1"), [*step("new1"), *step("new2")]]):
        fork.assert_sends([OPENING[0], user(f"10:0{minute} Do it"), *own], [*RECORDED, *own])


def test_side_calls_and_subagents_go_as_they_are(fork):
    marked, unmarked = system("You are a focused subagent"), [system("You help"), user("Count")]

    assert fork.sent(system("You name chat sessions"), user("Do it"), tools=[]) is None
    assert fork.sent(marked, user("Do it")) is None
    assert fork.sent(marked, user("Do it"), *step("sub1")) is None
    assert fork.sent(*unmarked) is None
    assert fork.sent(*unmarked, *step("sub2")) is None
    fork.assert_sends([*OPENING, *step("new1")], [*RECORDED, *step("new1")])


@pytest.mark.parametrize("kept", [[user("Do it"), *step("new1")], []], ids=["its head", "nothing"])
def test_after_a_compression_the_summary_stays_and_recorded_results_are_short(fork, kept):
    fork.sent(*OPENING, *step("new1"), *step("new2"), *step("new3"))
    assert fork.sent(user("You are an agent creating a context checkpoint"), tools=[]) is None
    short = [*RECORDED[:2], *step("old1", "x" * 400 + "\n[600 more characters left out]"), *RECORDED[4:]]

    for own in ([user("Summary")], [user("Summary"), *step("new4")]):
        fork.assert_sends([OPENING[0], *kept, *own], [*short, *kept[1:], *own])


def test_a_resumed_agent_loses_its_own_longer_history(speaker):
    fork, resumed = Fork(speaker), [*RECORDED, *step("later"), said("Done."), user("Again")]

    fork.assert_sends(resumed, RECORDED)
    fork.assert_sends([*resumed, *step("new1")], [*RECORDED, *step("new1")])


def test_the_first_turn_is_sent_exactly_as_recorded(speaker):
    assert Fork(speaker, RECORDED[:2]).sent(*OPENING) == speaker.request(*RECORDED[:2])


def test_without_a_system_prompt_the_note_is_one(speaker):
    fork = Fork(speaker, RECORDED[1:])

    note, *rest = fork.api.read_request(fork.sent(*OPENING)).messages

    assert (note.role, "after your reply number 2" in note.text) == ("system", True)
    assert [message.text for message in rest if message.role == "user"] == ["Do it"]


def test_a_task_that_was_finished_gets_its_recorded_answer(speaker):
    fork = Fork(speaker, finished=[Answered("Prepare", "All prepared.")])

    assert fork.sent(user("Prepare")) is None
    assert b"All prepared." in fork.answer.body
    fork.assert_sends(OPENING, RECORDED)


def test_paths_lead_to_the_copy_where_it_cannot_stand_at_the_recorded_path():
    def history(folder):
        return [system(f"In {folder}."), user(f"See\n{folder}/a, /workshop, /my/work"), *step(f"{folder}/b", folder)]

    Fork(CHATS, history("/work"), "/tmp/é").sent(*OPENING)
    sent = Fork(CHATS, history("/work"), "/tmp/copy").sent(*OPENING)

    assert sent["messages"][1:] == history("/tmp/copy")[1:]
    assert sent["messages"][0]["content"].startswith("In /tmp/copy.")


def test_an_agent_that_speaks_another_api_is_refused():
    fork = Fork(CHATS)
    fork.speaker = MESSAGES

    with pytest.raises(Refusal):
        fork.sent(*OPENING)
    assert "speaks /v1/messages" in fork.history.problem


def loss_among(passes, tries=5):
    return find_loss({turn: share(count, tries) for turn, count in enumerate(passes, 1)})


def test_a_loss_is_placed_only_as_closely_as_the_tries_show():
    assert loss_among([5, 5, 0, 0, 0, 0]) == Loss(2, 3)
    assert loss_among([5, 3, 0]) == Loss(1, 3)
    assert loss_among([3, 0], tries=3) == Loss(1, 2)
    assert [loss_among(passes) for passes in ([4, 1], [0, 5], [0, 0], [5, 5], [5])] == [None] * 5
    assert loss_among([1, 1, 0], tries=1) is None


@pytest.mark.parametrize("rate", [0.2, 0.5, 0.8])
def test_chance_alone_shows_a_loss_in_under_5_percent_of_forks(rate):
    ways = [1, 5, 10, 10, 5, 1]
    chances = [ways[count] * rate**count * (1 - rate) ** (5 - count) for count in range(6)]
    found = (counts for counts in product(range(6), repeat=3) if loss_among(counts))

    assert 0 < sum(chances[a] * chances[b] * chances[c] for a, b, c in found) < 0.05
