"""Forks in bubblewrap: of the real Hermes with scripted models, and of an agent that is not Hermes."""

import json
import shlex

import pytest

from tests.support.command import cli, cli_json
from tests.support.folders import contents, git, write
from tests.support.forks import Forks, counts, requests_to
from tests.support.hermes import USAGE, scripted
from tests.support.trials import CHECK
from tests.support.wire import CHAT, call, call_reply, text_reply, usage, user

pytestmark = pytest.mark.real

TASK, TOOLS = "Write report.md", ("-t", "terminal,delegation")


def shell(command, call_id, counted=USAGE):
    return call_reply(call("terminal", {"command": command}, call_id), usage=counted)


def after_last_call(replies):
    """A model that goes by the id of the last call in its history. The key None is for any other."""

    def reply(received):
        messages = received.json["messages"] if received.path == CHAT else []
        last = next((message["tool_call_id"] for message in reversed(messages) if message["role"] == "tool"), None)
        return scripted(replies.get(last, replies[None]))(received)

    return reply


@pytest.fixture
def other(hermes, new_backend):
    return new_backend()


@pytest.fixture
def record(hermes, backend):
    def record():
        """Returns the messages of each main turn, by its number."""
        assert hermes.run(TASK, "--backend", backend.url, "--snapshots", arguments=TOOLS).returncode == 0
        turns = cli_json("show", "--captures", hermes.captures)["turns"]
        body = ("show", "--captures", hermes.captures, "--body", "request", "--turn")
        main = [turn["turn"] for turn in turns if turn["role"] == "main"]
        return {number: json.loads(cli(*body, number).stdout)["messages"] for number in main}, turns

    return record


@pytest.fixture
def fork(hermes, other):
    def fork(turns, *options, status=0):
        words = ("--turn", ",".join(map(str, turns)), "--backend", f"big={other.url}", "--repeats", 1, "--warmup", 0)
        words += ("--captures", hermes.captures, "--json", *options, "--", *hermes.chat(TASK, *TOOLS))
        done = cli("fork", "last", *words, env=hermes.env, cwd=hermes.work, status=status)
        return done.stderr if status else json.loads(done.stdout)

    return fork


def assert_starts_with(sent, recorded):
    """The system prompt may end with the note."""
    assert sent[1 : len(recorded)] == recorded[1:]
    assert sent[0]["content"].partition("\n\n[Note from tachograph:")[0] == recorded[0]["content"]


def test_a_fork_at_each_of_six_turns(hermes, backend, other, record, fork, tmp_path):
    git(write(hermes.work, {"notes": "0\n"}), "init")
    outside, seen = tmp_path / "outside", []
    commands = [
        "echo 1 >> notes",
        f"echo 2 | tee -a {outside} >> notes; mkdir deep; cd deep",
        "echo 3 > data; exit 1",
        f"rm {hermes.work}/notes",
        f"echo wrong > {hermes.work}/report.md",
    ]
    replies = scripted(*(shell(command, f"call_{n}") for n, command in enumerate(commands)), text_reply("Done."))

    def noting_the_files(received):
        if received.path == CHAT and received.json.get("tools"):
            files = {name: text for name, (_, text) in contents(hermes.work).items() if text and ".git" not in name}
            seen.append(sorted(f"./{name}:{line}" for name, text in files.items() for line in text.decode().split()))
        return replies(received)

    backend.reply = noting_the_files
    recorded, _ = record()
    before, listing = (contents(hermes.work), contents(hermes.home)), "grep -r --exclude-dir=.git '' ."
    writing = shell(f"{listing}; echo right > {hermes.work}/report.md; git add -A", "call_new")
    other.reply = after_last_call({None: writing, "call_new": text_reply("Done.")})

    receipt = fork(recorded, "--no-control", "--max-errors", 0, "--check", "grep -x right report.md")

    assert (counts(receipt["backends"]), len(recorded)) == ([("big", 6, 6)], 6)
    sent = requests_to(other)
    for messages, files, first, second in zip(recorded.values(), seen, sent[::2], sent[1::2], strict=True):
        assert_starts_with(first, messages)
        assert (len(first), second[:-2], "`cd`" in first[0]["content"][-400:]) == (len(messages), first, len(first) > 2)
        assert sorted(json.loads(second[-1]["content"])["output"].split()) == files
    assert ((contents(hermes.work), contents(hermes.home)), outside.read_text()) == (before, "2\n")


def test_a_subagent_before_and_after_the_fork(hermes, backend, other, record, fork):
    def model(name):
        delegating = call_reply(call("delegate_task", {"goal": f"Make the file {name}"}, f"task_{name}"), usage=USAGE)
        waiting = shell(f"for i in $(seq 600); do [ -e {name} ] && break; sleep 0.1; done", f"wait_{name}")
        parent = after_last_call({None: delegating, f"task_{name}": waiting, f"wait_{name}": text_reply("Done.")})
        child = after_last_call({None: shell(f"echo made >> {name}", "make"), "make": text_reply("Made.")})
        return lambda received: (child if b"focused subagent" in received.body else parent)(received)

    backend.reply, other.reply = model("first"), model("second")
    recorded, turns = record()
    last, subagents = max(recorded), [turn["turn"] for turn in turns if turn["role"] == "subagent"]

    receipt = fork([last], "--check", "test $(cat first second | wc -l) = 2")

    assert counts(receipt["backends"]) == [("big", 1, 1), ("control", 0, 1)]
    sent = requests_to(other)
    children = [messages for messages in sent if "focused subagent" in messages[0]["content"]]
    assert children[0][1:] == [user("Make the file second")]
    for messages in (messages for messages in sent if messages not in children):
        assert_starts_with(messages, recorded[last])
    assert "it is a subagent's turn; choose a main turn" in fork(subagents[:1], status=2)


def test_compression_before_and_after_the_fork(hermes, backend, other, record, fork):
    def model(name):
        # Usage near the context's size makes Hermes compress.
        steps = [
            shell(f"seq {n}0000 {n}3000; echo {n} >> {name}", f"{name}_{n}", usage(64_500 if n == 7 else 50_000, 20))
            for n in range(1, 9)
        ]
        return scripted(*steps, text_reply("Done."))

    hermes.configure(compression={"protect_last_n": 2})
    backend.reply, other.reply = model("old"), model("new")
    recorded, turns = record()
    compression = next(turn["turn"] for turn in turns if turn["role"] == "compression")
    after = min(number for number in recorded if number > compression)

    receipt = fork([after], "--no-control", "--check", "test $(cat old new | wc -l) = 15")

    assert counts(receipt["backends"]) == [("big", 1, 1)]
    own = cli_json("show", receipt["results"][0]["session"], "--captures", hermes.captures)["turns"]
    assert "compression" in [turn["role"] for turn in own]
    first, *_, last = requests_to(other)
    assert_starts_with(first, recorded[after])
    ids = [message["tool_call_id"] for message in last if message["role"] == "tool"]
    assert (ids[0], "old_7" in ids, ids[-1], len(ids) == len(set(ids)) < 12) == ("old_1", True, "new_8", True)
    assert (last.count(user(TASK)), json.dumps(last).count("A short title")) == (1, 2)


@pytest.fixture
def forks(tmp_path, captures, backend, new_backend):
    return Forks(tmp_path, captures, backend, new_backend())


def test_several_turns_show_where_the_run_was_lost(forks, captures):
    forks.record(["true", f"rm {forks.work}/prices.txt", "true"])
    forks.backend.close()
    adding = ["true", "true", f"echo $(($(paste -sd+ prices.txt))) > {forks.work}/total.txt"]

    receipt = forks.receipt("--turn", "2,3", "--repeats", 3, *CHECK, steps=adding, cwd=forks.home)

    by_turn = [(one["turn"], counts(one["backends"])) for one in receipt["turns"]]
    assert (by_turn, contents(forks.work)) == ([(2, [("big", 3, 3)]), (3, [("big", 0, 3)])], {})
    advice = " ".join(receipt["advice"])
    assert "For big, the run was lost in turn 2: 3 of 3 passed from turn 2, and 0 of 3 from turn 3." in advice
    assert "There is no control, since the recorded backend does not answer." in advice
    assert cli_json("fork", "--resume", receipt["run"], "--captures", captures)["lost"] == receipt["lost"]


def test_a_turn_in_a_later_conversation_repeats_nothing_of_the_earlier_one(forks):
    agent = shlex.join(forks.agent)
    both = ["sh", "-c", f"{agent} Prepare && {agent} Finish"]
    forks.record(["echo step >> log"], command=both)
    options = ("--turn", 4, "--no-control", "--check", "test $(wc -l < log) = 3")

    for command in (both, [*forks.agent, "Prepare"]):
        receipt = forks.receipt(*options, steps=["echo again >> log", "echo new >> log"], command=command)
        assert counts(receipt["backends"]) == [("big", 1, 1)]
        assert [messages[1] for messages in requests_to(forks.other)] == [user("Finish")] * 2
