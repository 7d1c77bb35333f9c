"""What is stored depends on no cache, nor on whether an exchange came in one step or two."""

import json
import random
from dataclasses import replace

import pytest

from captures.apis import reader, request_cache
from captures.recording import record
from captures.store import Store, bodies
from tests.captures.apis.common.test_request_cache import WRITERS, change
from tests.support.apis import SPEAKERS
from tests.support.bench import exchange_of
from tests.support.wire import CHAT, call, call_reply, system, user


def exchanges_of(chooser, path):
    speaker = next((speaker for speaker in SPEAKERS if speaker.path == path), None)
    documents = [WRITERS[path](system("Be exact."), user(task)) for task in "ab"]
    for turn in range(25):
        change(chooser, path, document := chooser.choice(documents))
        body = json.dumps(document, separators=chooser.choice([None] * 9 + [(",", ":")])).encode()
        body = body[:-9] if chooser.random() < 0.05 else body
        if path == CHAT:
            yield exchange_of(body, call_reply(call(id=f"c{turn}")))
        else:
            yield exchange_of(body, speaker.stream("Fine."), **speaker.recorded)


def all_that_is_stored(store, exchanges):
    """Rollbacks use up numbers in PostgreSQL, so turns are told by their places."""
    seqs = [store.raw.find(exchange.id).seq for exchange in exchanges]
    places = {seq: place for place, seq in enumerate(seqs)}
    for seq in seqs:
        turn = store.derived.turn(seq)
        report = replace(
            turn.report, opened_by=places.get(turn.report.opened_by), follows=places.get(turn.report.follows)
        )
        yield store.raw.load(seq), replace(turn, seq=0, parent=places.get(turn.parent), report=report)
        yield store.derived.findings_of(seq)
        yield [
            replace(c, seq=0, turn=0, settled_by=places.get(c.settled_by)) for c in store.derived.calls_shown_at(seq)
        ]


@pytest.mark.parametrize("path", WRITERS)
def test_a_warm_recorder_stores_what_a_cold_one_does(bench, tmp_path, monkeypatch, path):
    monkeypatch.setattr(request_cache, "_LONG_BYTES", 0)
    monkeypatch.setattr(bodies, "_SHORT_BYTES", 0)
    chooser = random.Random(path)
    exchanges = list(exchanges_of(chooser, path))
    for exchange in exchanges:
        if chooser.random() < 0.2:
            with pytest.raises(ZeroDivisionError), bench.store.db.writing():
                record(bench.store, exchanges[-1])
                raise ZeroDivisionError
        record(bench.store, exchange)
    for exchange in exchanges:
        for step in (replace(exchange, ending=None, status=None, response_body=b"", reads=[]), exchange):
            monkeypatch.setattr(reader, "_REQUESTS", request_cache.RequestCache())
            with Store(tmp_path / "cold", write=True) as cold:
                record(cold, step)
    with Store(bench.folder) as warm, Store(tmp_path / "cold") as cold:
        assert list(all_that_is_stored(warm, exchanges)) == list(all_that_is_stored(cold, exchanges))
