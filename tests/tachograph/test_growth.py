"""Reading a session costs what its turns add, and not their histories again. Work is counted, not timed."""

import io
import json
from collections import Counter

import pytest

from captures import long_lists, masking
from captures.recording import record
from captures.store import Store, bodies
from captures.zstd import zstd
from tachograph import formats
from tachograph.formats.transfer import repeats
from tachograph.formats.transfer.export import Export
from tachograph.views.privacy import Privacy
from tachograph.views.session import session_facts, stored_turns
from tests.captures.store.test_growth import session_of

SHORT, LONG = 20, 80


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("store"), write=True) as store:
        for turns in (SHORT, LONG):
            for exchange in (*session_of(turns, f"plain{turns}"), *session_of(turns, f"clock{turns}", has_clock=True)):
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


@pytest.mark.parametrize("kind", ["plain", "clock"])
@pytest.mark.parametrize("reader", READERS)
def test_four_times_the_turns_take_about_four_times_the_work(folder, work, kind, reader):
    counted = []
    for turns in (SHORT, LONG):
        with Store(folder) as store:
            READERS[reader](store, f"{kind}{turns}")
        counted.append(work.copy())
        work.clear()
    short, long = counted
    assert len(short) == 2 and all(long[name] < 6 * short[name] for name in short), counted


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
