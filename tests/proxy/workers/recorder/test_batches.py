from types import SimpleNamespace

import pytest

from captures import recording
from captures.journal.files import JournalFile, session_key
from captures.journal.frames import head_frame, reply_frame, request_frames
from captures.store import Location, Store
from proxy.workers.recorder.messages import Notice, Stored
from proxy.workers.recorder.worker import Recorder
from tests.support.bench import exchange_of


@pytest.mark.sqlite_only
@pytest.mark.parametrize("step", ["read_reply", "close_turn"])
def test_an_analysis_that_fails_in_a_batch_costs_only_its_own_figures(tmp_path, monkeypatch, step):
    exchanges = [exchange_of(named_session=name) for name in "abc"]
    original = getattr(recording, step)

    def failing(*arguments, **options):
        # The second try has no request, and must get through.
        is_faulty = any(getattr(one, "named_session", None) == "b" for one in arguments)
        if is_faulty and any(getattr(one, "messages", None) for one in arguments):
            raise KeyError("a fault")
        return original(*arguments, **options)

    monkeypatch.setattr(recording, step, failing)
    notices, sent = [], []
    for number, exchange in enumerate(exchanges):
        file = JournalFile.named(tmp_path, "writer", 1, number, session_key(exchange.named_session))
        frames = [*request_frames(exchange), reply_frame(exchange.response_body, exchange.reads), head_frame(exchange)]
        notices.append(Notice(file.name, file.append(0, frames), [], has_ended=True, wants_verdict=False))
    news = iter([notices, None])
    channel = SimpleNamespace(
        receive=lambda _: next(news), send=lambda *some: sent.extend(some), pulse=lambda *_: None, report=lambda _: None
    )
    Recorder(channel, Location(tmp_path), "writer", after_crash=False).serve()

    summaries = [message.summary for message in sent if isinstance(message, Stored)]
    assert [(one.session, one.analysis_failed) for one in summaries] == [("a", False), ("b", True), ("c", False)]
    with Store(tmp_path) as store:
        assert [store.raw.load(entry.seq).response_body for entry in store.raw.entries()] == [
            exchange.response_body for exchange in exchanges
        ]
