"""Reading a session costs what its turns add, and not their histories again. Work is counted, not timed."""

import io
import json
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from captures import long_lists, masking, session_secrets
from captures.prompts import sizes
from captures.prompts.stored import prompt_of
from captures.recording import record
from captures.store import Store, bodies
from captures.zstd import zstd
from tachograph import formats
from tachograph.formats.transfer import repeats
from tachograph.formats.transfer.export import Export
from tachograph.views.conversation import add_words
from tachograph.views.privacy import Privacy
from tachograph.views.session import session_facts, stored_turns
from tests.captures.store.test_growth import session_of
from tests.support.wire import request, said, system, text_reply, tool, user

SHORT, LONG = 20, 80
CLOCKS = {"plain": "system", "clock": "system", "task": "user", "tools": "tools"}


def scale_down(patch):
    """So that short bodies are stored and read as long ones are."""
    patch.setattr(bodies, "_SHORT_BYTES", 2000)
    patch.setattr(bodies, "_SHORT_GAP_BYTES", 1000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, Store(tmp_path_factory.mktemp("store"), write=True) as store:
        scale_down(patch)
        for turns in (SHORT, LONG):
            for kind, place in CLOCKS.items():
                for exchange in session_of(turns, f"{kind}{turns}", has_clock=kind != "plain", clock_in=place):
                    record(store, exchange)
        return store.folder


@pytest.fixture
def work(monkeypatch):
    """Counts the texts that are searched for credentials, and the frames that are decompressed."""
    counts = Counter()

    def count(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: counts.update([name]) or real(*given))

    count(masking, "_spans")
    count(bodies, "_decompress")
    monkeypatch.setattr(long_lists, "_LONG_BYTES", 1000)
    monkeypatch.setattr(long_lists, "_STRETCH_BYTES", 1000)
    monkeypatch.setattr(long_lists, "_SETTLED_BYTES", 3000)
    return counts


def exported(store, session, name, *, raw=False, redact=False):
    privacy, out = Privacy(redact, name != "bundle"), io.BytesIO()
    formats.load(name).write(Export(store, [session], privacy, raw=raw, api=None, file_name=""), out)
    return out.getvalue()


READERS = {
    "report": lambda store, session: session_facts(store, session, Privacy()),
    **{name: lambda *given, name=name: exported(*given, name) for name in ("jsonl", "har", "requests", "sharegpt")},
    "raw": lambda *given: exported(*given, "jsonl", raw=True),
    "hollow": lambda *given: exported(*given, "requests", redact=True),
}


# In ShareGPT, each wording of the task is a conversation of its own.
@pytest.mark.parametrize(
    ("reader", "kind"), [pair for pair in product(READERS, CLOCKS) if pair != ("sharegpt", "task")]
)
def test_four_times_the_turns_take_about_four_times_the_work(folder, work, kind, reader):
    counted = []
    for turns in (SHORT, LONG):
        with Store(folder) as store:
            READERS[reader](store, f"{kind}{turns}")
        counted.append(work.copy())
        work.clear()
    short, long = counted
    assert len(short) == 2 and all(long[name] < 6 * short[name] for name in short), counted


@pytest.mark.parametrize("kind", CLOCKS)
def test_a_report_sizes_only_what_changes_and_takes_its_words_from_few_requests(folder, monkeypatch, kind):
    counts, add, read_bodies = Counter(), sizes._add, session_secrets.read_bodies
    monkeypatch.setattr(sizes, "_add", lambda *given: counts.update(["sized"]) or add(*given))
    monkeypatch.setattr(session_secrets, "read_bodies", lambda *given: counts.update(["read"]) or read_bodies(*given))
    with Store(folder) as store:
        session_facts(store, f"{kind}{LONG}", Privacy())
    assert counts["sized"] < 5 * LONG and counts["read"] <= 3, counts


def test_a_request_that_the_next_one_only_adds_to_is_not_searched_for_credentials(folder, monkeypatch):
    masker, learnt = masking.Masker(), []
    monkeypatch.setattr(masker, "learn_body", learnt.append)
    with Store(folder) as store:
        session_secrets.learn_sessions(masker, store, [f"plain{LONG}"])
    # The last one, and the one before a checkpoint.
    assert sum(map(bool, learnt)) == 2


@pytest.mark.parametrize("kind", CLOCKS)
def test_each_turn_is_shown_and_sized_as_it_is_alone(folder, kind):
    with Store(folder) as store:
        facts = session_facts(store, f"{kind}{SHORT}", Privacy())
        for stored, shown, parts in zip(
            stored_turns(store, f"{kind}{SHORT}"), facts.turns, facts.prompts.by_turn, strict=True
        ):
            add_words(store, [(stored.turn, alone := replace(shown))], 4000, None)
            assert alone.words == shown.words
            if kind != "tools":
                assert sum(part.tokens for part in prompt_of(store, stored).parts) == sum(parts.tokens.values())


@pytest.mark.parametrize("size", [100, 40_000])
@pytest.mark.parametrize("place", ["system", "user", "tools", "metadata"])
@pytest.mark.parametrize("reader", ["report", "jsonl"])
def test_a_credential_that_only_one_request_gives_away_is_masked(bench, reader, place, size):
    history = [said("x" * size), user("Go on")]
    for turn in range(6):
        own = {place: "password: plum-orchard7"} if turn == 3 else {}
        tools = [tool("timer", schema={"description": own.get("tools", "")})]
        opening = system(own.get("system", "Be brief.")), user(own.get("user", "Hello"))
        body = request(*opening, *history, tools=tools, metadata={"note": own.get("metadata", "")})
        bench.put(body, text_reply(answer := f"Step {turn} uses plum-orchard7 here."), "s")
        history += [said(answer), user("Go on")]
    output = str(READERS[reader](bench.store, "s"))
    assert "Step 0 uses [masked] here." in output and "plum-orchard7" not in output


def test_the_turns_of_a_session_do_not_each_hold_their_history(folder):
    with Store(folder) as store:
        turns = [row.turn for row in stored_turns(store, f"plain{SHORT}")]
        assert not any(turn.digests for turn in turns)
        assert store.derived.digests_of(turns[-1]) == store.derived.turn(turns[-1].seq).digests != b""


@pytest.mark.parametrize("kind", ["plain", "clock"])
def test_a_bundle_holds_a_long_history_once(folder, monkeypatch, kind):
    monkeypatch.setattr(repeats, "LONG_BYTES", 1000)
    with Store(folder) as store:
        short, long = (zstd.decompress(exported(store, f"{kind}{turns}", "bundle")) for turns in (SHORT, LONG))
    assert len(long) < 5 * len(short)
    assert json.loads(long.splitlines()[-2])["exchange"]["request_body"]["back"] == 1
